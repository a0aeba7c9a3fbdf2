//! A model on its way to new files, with its metadata, types or shards changed.

use std::{
    num::NonZeroUsize,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use oxherd_gguf::{Gguf, LoadMode, Metadata, Shard, Split, Tensor, TensorInfo, Writer};
use oxherd_quant::DataType;

use crate::{
    Error, Options, files,
    job::{Job, Piece},
    parallel,
    plan::Plan,
    view::View,
};

/// A GGUF model or a checkpoint that is about to be written as GGUF. No tensor is read until [`write`](Self::write).
pub struct Rewriter {
    /// The keys that will be written.
    pub metadata: Metadata,
    /// How many threads work on tensors. `None` is one for each core.
    pub threads: Option<NonZeroUsize>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) origin: Origin,
    /// A tensor that cannot be written for lack of importance weights, and its type.
    pub(crate) unweighted: Option<(String, DataType)>,
    inputs: Vec<PathBuf>,
}

pub(crate) enum Origin {
    File(Gguf),
    /// With whether each tensor may be quantized.
    Checkpoint(Vec<bool>),
}

impl Rewriter {
    /// Opens a GGUF file, a split model by its first shard, or a checkpoint's folder in its own precision.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.is_dir() {
            return Self::of_checkpoint(path, &Options::default());
        }
        let file = Gguf::open(path, LoadMode::None)?;
        let job = |tensor: &Tensor| {
            let Tensor { name, data_type, shape, .. } = tensor.clone();
            let job = Job::new(TensorInfo { name, data_type, shape }, View::of(tensor));
            Job { checked: false, ..job }
        };
        let (metadata, inputs) = (file.metadata.clone(), file.paths().to_vec());
        let jobs = file.tensors().iter().map(job).collect();
        Ok(Self { metadata, threads: None, jobs, origin: Origin::File(file), unweighted: None, inputs })
    }

    pub(crate) fn of_checkpoint(folder: &Path, options: &Options) -> Result<Self, Error> {
        let Plan { metadata, jobs, quantizable, mut shards } = Plan::new(folder, options, LoadMode::None)?;
        shards.extend(files::side_inputs(folder));
        let origin = Origin::Checkpoint(quantizable);
        Ok(Self { metadata, threads: None, jobs, origin, unweighted: None, inputs: shards })
    }

    /// The files that are read, none of which will be written over.
    pub fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    /// Counts another file among the [`inputs`](Self::inputs).
    pub fn protect(&mut self, path: &Path) {
        self.inputs.push(path.to_owned());
    }

    /// The split that gives each shard the tensors that it has in the input.
    pub fn same_split(&self) -> Split {
        match &self.origin {
            Origin::File(file) if file.paths().len() > 1 => Split::Counts(file.shard_tensors().to_vec()),
            _ => Split::Whole,
        }
    }

    /// The files that [`write`](Self::write) would make.
    pub fn shards(&self, output: &Path, split: &Split) -> Result<Vec<Shard>, Error> {
        let shards = split.shards(output, &self.tensors())?;
        files::refuse_overwriting(&self.inputs, shards.iter().map(|shard| shard.path.as_path()))?;
        Ok(shards)
    }

    /// Writes the model. Its files appear whole and together, or not at all.
    ///
    /// `progress` is told the bytes of tensor data written so far and in all. Breaking cancels.
    pub fn write(
        &self,
        output: &Path,
        split: &Split,
        progress: &mut dyn FnMut(u64, u64) -> ControlFlow<()>,
    ) -> Result<Vec<Shard>, Error> {
        if let Some((name, data_type)) = self.unweighted.clone() {
            return Err(Error::NeedsImportance { name, data_type });
        }
        let shards = self.shards(output, split)?;
        let mut writer = Writer::create_split(output, &self.metadata, self.tensors(), split)?;
        let (mut done, total) = (0, self.jobs.iter().map(|job| job.size() as u64).sum());
        let pieces: Vec<_> = self.jobs.iter().flat_map(Job::pieces).collect();
        parallel::in_order(self.threads, &pieces, Piece::make, |bytes| {
            writer.write(&bytes)?;
            done += bytes.len() as u64;
            if progress(done, total).is_break() { Err(Error::Cancelled) } else { Ok(()) }
        })?;
        writer.finish()?;
        Ok(shards)
    }

    fn tensors(&self) -> Vec<TensorInfo> {
        self.jobs.iter().map(|job| job.info.clone()).collect()
    }
}
