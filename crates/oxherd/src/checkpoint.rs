//! Hugging Face checkpoints: used in place, or converted.

use std::{
    fs,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use oxherd_convert::{INPUT_EXTENSIONS, Mix, Rewriter, Types};
use oxherd_gguf::{DataType, LoadMode, Split};
use oxherd_hub::Checkpoint;

use crate::{Contents, Error, LoadOptions, Progress};

/// Writes the safetensors checkpoint in a folder as a GGUF file, which appears whole or not at all.
///
/// `data_type` is F32, F16, BF16 or Q8_0; `None` keeps the checkpoint's precision. Breaking from
/// `progress` ends the call with [`Error::Cancelled`].
pub fn convert(
    checkpoint: &Path,
    output: &Path,
    data_type: Option<DataType>,
    progress: &dyn Fn(Progress) -> ControlFlow<()>,
) -> Result<(), Error> {
    let options = oxherd_convert::Options { data_type, name: None };
    let progress = &mut |done, total| progress(Progress::Converting { done, total });
    Ok(oxherd_convert::convert(checkpoint, output, &options, progress)?)
}

/// Writes a model with random weights as a GGUF file, for tests and for timing. A seed always gives the
/// same bytes.
///
/// `config` is a checkpoint's `config.json`, or a folder with one, whose tokenizer the model then gets.
/// `progress` is as for [`convert`].
pub fn random(
    config: &Path,
    output: &Path,
    types: &Types,
    seed: u64,
    progress: &dyn Fn(Progress) -> ControlFlow<()>,
) -> Result<(), Error> {
    let progress = &mut |done, total| progress(Progress::Writing { done, total });
    Ok(oxherd_convert::random(config, output, types, seed, progress)?)
}

pub fn open(folder: &Path, mode: LoadMode) -> Result<Contents, Error> {
    let (metadata, tensors) = oxherd_convert::open_with(folder, mode)?;
    let list = || fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path())).collect();
    let mut files: Vec<PathBuf> =
        Result::map_err(list(), |cause| Error::Path { path: folder.into(), cause })?;
    files.retain(|file| {
        file.extension().is_some_and(|kind| INPUT_EXTENSIONS.iter().any(|input| kind == *input))
    });
    files.sort();
    Ok(Contents { files, metadata, tensors })
}

/// Downloads and converts a repository's checkpoint, unless its configuration already rules that out.
pub fn derive(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<PathBuf, Error> {
    let mix = checkpoint.quant().map(str::parse::<Mix>).transpose()?;
    if let Some(mix) = mix.filter(|mix| mix.needs_importance()) {
        return Err(Error::Quant(mix));
    }
    oxherd_convert::check_config(&checkpoint.folder())?;
    checkpoint.derive(&mut |progress| options.report(Progress::Fetching(progress)), |folder, output| {
        let mut model = Rewriter::open(folder)?;
        if let Some(mix) = mix {
            let summary;
            (model, summary) = model.quantize(&mix.into())?;
            if summary.warnings.iter().any(|warning| options.report(Progress::Warning(warning)).is_break()) {
                return Err(Error::Cancelled);
            }
        }
        model.write(output, &Split::Whole, &mut |done, total| {
            options.report(Progress::Converting { done, total })
        })?;
        Ok(())
    })
}
