//! Hugging Face checkpoints as GGUF: written to a file by [`convert`], or used in place by [`open`]. A
//! [`Rewriter`] quantizes, splits or edits a checkpoint or a GGUF model.
//!
//! This crate moves bytes. What each architecture's options and tensors are called is known to
//! `oxherd-models` alone.

#![forbid(unsafe_code)]

mod error;
mod files;
mod importance;
mod job;
mod mix;
mod parallel;
mod plan;
mod quantize;
mod random;
mod resolve;
mod rewriter;
mod shards;
mod summary;
mod view;

use std::{ops::ControlFlow, path::Path};

use oxherd_gguf::{LoadMode, Metadata, Split, Tensor, TensorData, TensorInfo};
use oxherd_quant::DataType;

pub use error::Error;
pub use importance::{Importance, Sums};
pub use mix::{Mix, Types, TypesByName};
use plan::Plan;
pub use quantize::QuantizeOptions;
pub use random::random;
pub use rewriter::Rewriter;
pub use summary::{Change, Summary};

/// The types that a checkpoint's matrices can be converted to.
pub const TYPES: [DataType; 4] = [DataType::F32, DataType::F16, DataType::BF16, DataType::Q8_0];
/// The extensions of the files of a checkpoint that a conversion may read.
pub const INPUT_EXTENSIONS: [&str; 5] = ["json", "safetensors", "model", "jinja", "txt"];

/// How to convert.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The type of the matrices: F32, F16, BF16 or Q8_0. `None` keeps the checkpoint's precision.
    pub data_type: Option<DataType>,
    /// The model's `general.name`. `None` takes it from the folder.
    pub name: Option<String>,
}

/// Writes the checkpoint in a folder as one GGUF file, which appears whole or not at all.
///
/// `progress` is told the bytes of tensor data written so far and in all. Breaking cancels.
pub fn convert(
    checkpoint: &Path,
    output: &Path,
    options: &Options,
    progress: &mut dyn FnMut(u64, u64) -> ControlFlow<()>,
) -> Result<(), Error> {
    Rewriter::of_checkpoint(checkpoint, options)?.write(output, &Split::Whole, progress).map(drop)
}

/// Whether the folder's `config.json` describes a model that can be converted. It reads no other file.
pub fn check_config(checkpoint: &Path) -> Result<(), Error> {
    plan::recipe(checkpoint).map(drop)
}

/// What [`convert`] would write at the checkpoint's own precision, with no file.
///
/// Tensors that need no change stay in the checkpoint's files, unread.
pub fn open(checkpoint: &Path) -> Result<(Metadata, Vec<Tensor>), Error> {
    open_with(checkpoint, LoadMode::Auto)
}

/// Like [`open`], reading the checkpoint's files in the given way.
pub fn open_with(checkpoint: &Path, mode: LoadMode) -> Result<(Metadata, Vec<Tensor>), Error> {
    let Plan { metadata, jobs, .. } = Plan::new(checkpoint, &Options::default(), mode)?;
    let changed: Vec<_> = jobs.iter().filter(|job| job.unchanged().is_none()).collect();
    let mut made = Vec::new();
    parallel::in_order(
        None,
        &changed,
        |job| job.make(),
        |bytes| {
            made.push(TensorData::from_bytes(bytes));
            Ok(())
        },
    )?;
    let mut made = made.into_iter();
    let tensors = jobs.iter().filter_map(|job| {
        let TensorInfo { name, data_type, shape } = job.info.clone();
        Some(Tensor { name, data_type, shape, data: job.unchanged().or_else(|| made.next())? })
    });
    Ok((metadata, tensors.collect()))
}
