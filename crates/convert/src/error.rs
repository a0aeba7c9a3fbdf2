use std::path::{Path, PathBuf};

use oxherd_quant::DataType;

use crate::Mix;

/// Why a checkpoint could not be converted or opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot read {}: {reason}", path.display())]
    Read { path: PathBuf, reason: String },
    #[error("{} is not a checkpoint: {reason}", path.display())]
    NotCheckpoint { path: PathBuf, reason: &'static str },
    #[error("cannot convert to {0}: use F32, F16, BF16 or Q8_0")]
    DataType(DataType),
    #[error("{0:?} is not a mix: use one of {known}", known = Mix::ALL.iter().map(|mix| mix.name()).collect::<Vec<_>>().join(", "))]
    Mix(String),
    #[error("bad tensor type {text:?}: {reason}")]
    Pattern { text: String, reason: String },
    #[error("the pattern {0:?} matches no matrix that can be quantized; check its spelling, or leave it out")]
    IdlePattern(String),
    #[error(
        "{name} is {data_type} already, and rounding it again would lose more: start from an unquantized model, or allow it"
    )]
    Quantized { name: String, data_type: DataType },
    #[error(
        "{name} would be {data_type}, which needs an importance matrix: choose a larger mix, or give one"
    )]
    NeedsImportance { name: String, data_type: DataType },
    #[error(
        "{name} would be {data_type}, which needs weights that the importance matrix lacks: give it a larger type"
    )]
    NoWeights { name: String, data_type: DataType },
    #[error("F8_E4M3 is too coarse for weights that were not scaled for it: use Q8_0")]
    Unscaled,
    #[error("the model would have {size} bytes, and the limit is {limit}")]
    TooLarge { size: u64, limit: u64 },
    #[error("{} is one of the input's own files: name another output", .0.display())]
    OutputIsInput(PathBuf),
    #[error("the checkpoint lacks tensor {name}, of shape {expected:?}")]
    MissingTensor { name: String, expected: Vec<usize> },
    #[error("tensor {name} has shape {found:?}, but config.json calls for {expected:?}")]
    TensorShape { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error(
        "the model that config.json describes has no use for tensor {name:?}{}",
        if *others == 0 { String::new() } else { format!(" and {others} more") }
    )]
    UnusedTensor { name: String, others: usize },
    #[error("cannot convert tensor {name}: {reason}")]
    Tensor { name: String, reason: String },
    #[error("the conversion was cancelled")]
    Cancelled,
    #[error("{} is not an importance matrix: {reason}", path.display())]
    NotImportance { path: PathBuf, reason: String },
    #[error("the importance matrix was made for another model: {0}")]
    OtherModel(String),
    #[error("cannot add to the importance of {name}: {reason}")]
    Sums { name: String, reason: String },
    #[error(transparent)]
    Write(std::io::Error),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error(transparent)]
    Model(#[from] oxherd_models::Error),
    #[error(transparent)]
    Tokenizer(#[from] oxherd_text::Error),
    #[error(transparent)]
    Gguf(#[from] oxherd_gguf::Error),
}

impl Error {
    pub(crate) fn read(path: &Path, reason: impl ToString) -> Self {
        Self::Read { path: path.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn tensor(name: &str, reason: impl ToString) -> Self {
        Self::Tensor { name: name.to_owned(), reason: reason.to_string() }
    }
}
