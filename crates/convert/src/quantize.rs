//! Gives each tensor of a [`Rewriter`] its new type and its importance weights, before any is read.

use std::path::{Path, PathBuf};

use oxherd_gguf::Metadata;

use crate::{
    Error, Importance, Mix, Types,
    mix::{Choice, EMBEDDING, LAYER_EMBEDDING, OUTPUT},
    plan,
    rewriter::{Origin, Rewriter},
    summary::{Change, Summary},
};

const IMPORTANCE_KEYS: [&str; 4] = [
    "quantize.imatrix.file",
    "quantize.imatrix.dataset",
    "quantize.imatrix.entries_count",
    "quantize.imatrix.chunks_count",
];

/// How to quantize. A [`Mix`] converts into it.
#[derive(Clone, Debug)]
pub struct QuantizeOptions {
    /// The type of each matrix.
    pub types: Types,
    /// The file of an importance matrix.
    pub importance: Option<PathBuf>,
    /// If there are any, it is used only for the tensors whose names contain one of these.
    pub weigh_only: Vec<String>,
    /// It is not used for the tensors whose names contain one of these.
    pub weigh_except: Vec<String>,
    /// Whether a tensor that is quantized already may be rounded again. Otherwise, a checkpoint's stays as it
    /// is, and a file's is an error.
    pub requantize: bool,
}

impl From<Mix> for QuantizeOptions {
    fn from(mix: Mix) -> Self {
        let (weigh_only, weigh_except) = Default::default();
        Self { types: mix.into(), importance: None, weigh_only, weigh_except, requantize: false }
    }
}

impl QuantizeOptions {
    fn weighs(&self, name: &str) -> bool {
        let is_in = |parts: &[String]| parts.iter().any(|part| name.contains(part));
        (self.weigh_only.is_empty() || is_in(&self.weigh_only)) && !is_in(&self.weigh_except)
    }
}

impl Rewriter {
    /// Chooses the type of each tensor, and says what it chose. The model must be one that can be run.
    ///
    /// If a type needs an importance matrix and there is none, the summary says so and writing fails.
    pub fn quantize(mut self, options: &QuantizeOptions) -> Result<(Self, Summary), Error> {
        // Its smallest step is a tenth of a usual weight.
        if options.types.mix.base() == oxherd_quant::DataType::F8E4M3 {
            return Err(Error::Unscaled);
        }
        let importance =
            options.importance.as_deref().map(|path| self.importance(path, options)).transpose()?;
        let (quantizable, keep_quantized) = match &self.origin {
            Origin::File(file) => (oxherd_models::quantizable(&self.metadata, file.tensors())?, false),
            Origin::Checkpoint(quantizable) => (quantizable.clone(), !options.requantize),
        };
        let candidates: Vec<_> = self.jobs.iter().map(|job| &job.info).zip(quantizable).collect();
        let choices = options.types.choose(&self.metadata, &candidates, importance.is_some())?;

        let (mix, mut changes) = (options.types.mix, Vec::new());
        for (job, Choice { wanted, mut data_type }) in self.jobs.iter_mut().zip(choices) {
            let (name, before, bytes_before) = (job.info.name.clone(), job.info.data_type, job.size());
            let kept = before != data_type && before.block_len() > 1 && !options.requantize;
            if kept && !keep_quantized {
                return Err(Error::Quantized { name, data_type: before });
            }
            data_type = if kept { before } else { data_type };
            if data_type != before && !data_type.can_encode() {
                return Err(Error::tensor(&name, oxherd_quant::Error::CannotEncode(data_type)));
            }
            // Nothing multiplies by a table, and few matrices cover the output.
            let in_layer = ![OUTPUT, EMBEDDING, LAYER_EMBEDDING].contains(&name.as_str());
            let rounded = data_type != before && data_type.block_len() > 1;
            let source = importance.as_ref().filter(|_| rounded && options.weighs(&name));
            job.importance = source.and_then(|importance| importance.weights(&name, &job.info.shape));
            let lacks = rounded && in_layer && job.importance.is_none();
            if lacks && mix.needs_importance_for(data_type) {
                if importance.is_some() {
                    return Err(Error::NoWeights { name, data_type });
                }
                self.unweighted.get_or_insert((name.clone(), data_type));
            }
            (job.info.data_type, job.checked) = (data_type, true);
            let (shape, bytes, overlooked) = (job.info.shape.clone(), job.size(), lacks && source.is_some());
            changes.push(Change {
                name,
                shape,
                before,
                wanted,
                data_type,
                bytes_before,
                bytes,
                kept,
                overlooked,
            });
        }
        plan::describe_mix(&mut self.metadata, mix);
        let summary = Summary::new(&options.types, changes, self.unweighted.is_some());
        Ok((self, summary))
    }

    /// Reads and checks an importance matrix, and records it in the metadata.
    fn importance(&mut self, path: &Path, options: &QuantizeOptions) -> Result<Importance, Error> {
        let importance = Importance::read(path)?;
        let tensors = self.jobs.iter().map(|job| (job.info.name.as_str(), job.info.shape.as_slice()));
        importance.check(&self.metadata, tensors.clone())?;
        let mut parts = options.weigh_only.iter().chain(&options.weigh_except);
        if let Some(idle) = parts.find(|&part| !tensors.clone().any(|(name, _)| name.contains(part))) {
            return Err(Error::IdlePattern(idle.clone()));
        }
        let entries = importance.iter().filter(|(name, _)| options.weighs(name)).count();
        describe_importance(&mut self.metadata, path, &importance, entries);
        self.protect(path);
        Ok(importance)
    }
}

fn describe_importance(metadata: &mut Metadata, path: &Path, importance: &Importance, entries: usize) {
    // The folders would tell the model's users about its maker's machine.
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    IMPORTANCE_KEYS.into_iter().for_each(|key| metadata.remove(key));
    let [file, dataset, entry_count, chunk_count] = IMPORTANCE_KEYS;
    metadata.insert(file, name(path));
    if let Some(first) = importance.datasets.first() {
        metadata.insert(dataset, name(Path::new(first)));
    }
    metadata.insert(entry_count, entries as u32);
    if importance.chunks > 0 {
        metadata.insert(chunk_count, importance.chunks);
    }
}
