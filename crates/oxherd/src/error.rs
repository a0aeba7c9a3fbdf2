use std::{io, path::PathBuf, sync::Arc};

/// Why a call failed. Each message is complete by itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A path leads to no model.
    #[error("cannot open {}: {cause}", path.display())]
    Path {
        /// The path.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A name is neither a path that exists nor a well-formed remote name.
    #[error("there is no file or folder {0:?}, and a model to download is named owner/repo[:QUANT]")]
    Name(PathBuf),
    /// A path was given where only a remote model will do.
    #[error("{} is a path on this machine, and the cache holds only downloaded models", .0.display())]
    NotRemote(PathBuf),
    /// A repository holds a checkpoint, which cannot be converted to the QUANT that was named.
    #[error(
        "the repository has no GGUF files, and its checkpoint cannot be converted to {0}; ask for Q8_0, F16, \
         BF16 or F32, or name a repository of GGUF files"
    )]
    Quant(String),
    /// Nothing read these overridden keys, which are probably misspelt.
    #[error("nothing reads the overridden key {}; check its spelling, or leave it out", .0.join(", "))]
    UnusedOverrides(Vec<String>),
    /// A chat was asked of a model that has no template.
    #[error("the model has no chat template")]
    NoTemplate,
    /// A chat was asked of a model whose template does not compile.
    #[error("{0}")]
    Template(Arc<oxherd_text::Error>),
    /// Text was asked of a model that has no tokenizer, or was loaded without it.
    #[error("the model is loaded without a tokenizer, so it works on token ids only")]
    NoText,
    /// The name of a benchmark's case is malformed.
    #[error(
        "expected a case such as pp512, tg128, tg32x16 or tg32@4096, with 1 to {} tokens and 1 to {} \
         sequences",
        crate::bench::MAX_TOKENS,
        crate::bench::MAX_SEQUENCES
    )]
    Case,
    /// The system refused another thread.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// A callback asked to stop.
    #[error("cancelled")]
    Cancelled,
    /// A file or its metadata is unreadable or malformed, or cannot be written.
    #[error(transparent)]
    Gguf(#[from] oxherd_gguf::Error),
    /// The metadata and tensors describe no model that this version runs.
    #[error(transparent)]
    Model(#[from] oxherd_models::Error),
    /// The tokenizer or the chat template failed.
    #[error(transparent)]
    Text(#[from] oxherd_text::Error),
    /// The CPU's options cannot be met.
    #[error(transparent)]
    Cpu(#[from] oxherd_cpu::Error),
    /// A download or the cache failed.
    #[error(transparent)]
    Hub(oxherd_hub::Error),
    /// A checkpoint cannot be read or converted.
    #[error(transparent)]
    Convert(oxherd_convert::Error),
    /// Loading weights or a step failed, or its input does not fit the model.
    #[error(transparent)]
    Engine(oxherd_engine::Error),
}

// Each stage has its own word for being cancelled, and callers should need only one.

impl From<oxherd_hub::Error> for Error {
    fn from(error: oxherd_hub::Error) -> Self {
        if matches!(error, oxherd_hub::Error::Cancelled) { Self::Cancelled } else { Self::Hub(error) }
    }
}

impl From<oxherd_convert::Error> for Error {
    fn from(error: oxherd_convert::Error) -> Self {
        if matches!(error, oxherd_convert::Error::Cancelled) { Self::Cancelled } else { Self::Convert(error) }
    }
}

impl From<oxherd_engine::Error> for Error {
    fn from(error: oxherd_engine::Error) -> Self {
        use oxherd_engine::Error::{Cancelled, Graph};
        match error {
            Cancelled | Graph(oxherd_graph::Error::Cancelled) => Self::Cancelled,
            error => Self::Engine(error),
        }
    }
}
