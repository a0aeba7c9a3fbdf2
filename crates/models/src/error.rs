use crate::architectures;

/// Why a model could not be built, or a checkpoint's configuration could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("architecture {0:?} is not supported; this version runs: {list}", list = architectures::names())]
    Architecture(String),
    #[error("checkpoints of kind {0:?} are not supported; this version reads: {list}", list = architectures::classes())]
    Class(String),
    /// `setting` is a metadata key, an option of `config.json` or a command-line option.
    #[error("{setting} is {found}, but must be {expected}")]
    Invalid { setting: String, found: String, expected: String },
    #[error("{setting} asks for {feature}, which this version does not support")]
    Unsupported { setting: String, feature: String },
    #[error("the model lacks tensor {name}, of shape {expected:?}")]
    MissingTensor { name: String, expected: Vec<usize> },
    #[error("tensor {name} has shape {found:?}, but the model's metadata calls for {expected:?}")]
    TensorShape { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error(
        "the model has no use for tensor {name}{}: the file needs a feature that this version lacks, \
         or its metadata is wrong",
        if *others == 0 { String::new() } else { format!(" and {others} more") }
    )]
    UnusedTensor { name: String, others: usize },
    #[error("the file holds no draft head for a {0} model")]
    ForeignHead(String),
    #[error(
        "a {0} file holds only a draft head; run the model that it belongs to, with this as its draft model"
    )]
    OnlyHead(String),
    #[error("{0}")]
    SideFile(String),
    #[error(transparent)]
    Gguf(#[from] oxherd_gguf::Error),
    #[error(transparent)]
    Graph(#[from] oxherd_graph::Error),
    #[error(transparent)]
    Quant(#[from] oxherd_quant::Error),
}

impl Error {
    pub(crate) fn invalid(setting: impl ToString, found: impl ToString, expected: impl ToString) -> Self {
        Self::Invalid {
            setting: setting.to_string(),
            found: found.to_string(),
            expected: expected.to_string(),
        }
    }

    pub(crate) fn unsupported(setting: impl ToString, feature: impl ToString) -> Self {
        Self::Unsupported { setting: setting.to_string(), feature: feature.to_string() }
    }
}
