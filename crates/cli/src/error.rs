use std::{fmt::Display, io, path::PathBuf};

use oxherd::engine;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Usage(clap::Error),
    #[error(transparent)]
    Library(#[from] oxherd::Error),
    #[error("cannot write to standard output: {0}")]
    Stdout(io::Error),
    /// The output file's errors name its path.
    #[error(transparent)]
    Output(io::Error),
    #[error("cannot read {name}: {cause}")]
    Input { name: String, cause: io::Error },
    #[error("{} is the input or one of the model's own files; choose another output path", .0.display())]
    OutputIsInput(PathBuf),
    #[error("{} is a folder; make a GGUF file of a checkpoint with `oxherd convert`", .0.display())]
    Folder(PathBuf),
    #[error("{} is not a file that keeps the model, so the shards stay", .0.display())]
    NotKept(PathBuf),
    #[error("cannot remove {}: {cause}", path.display())]
    Remove { path: PathBuf, cause: io::Error },
    #[error("{0} asks for a GPU, but this build has only the CPU; leave the option out")]
    NoGpu(&'static str),
    #[error("OXHERD_ISA: {0}")]
    Isa(oxherd::cpu::Error),
    #[error("token id {0} is out of range: ids go from 0 to one below the size of the vocabulary")]
    TokenId(i128),
    #[error("the prompt is empty; give one with -p TEXT, with -f FILE or through a pipe")]
    EmptyPrompt,
    #[error("{} holds no Jinja tags, so it is not a chat template", .0.display())]
    NotJinja(PathBuf),
    #[error("there is no input; give some with -p TEXT, with -f FILE or through a pipe")]
    NoInputs,
    #[error("similarities are limited to {0} inputs; write the vectors with -o FILE.npy and compare those")]
    TooManyToCompare(usize),
    #[error("cannot keep the results in a temporary file: {0}")]
    Spool(io::Error),
    #[error("an encoder-decoder model takes no system message; put the instruction in the prompt")]
    SystemMessage,
    #[error("there are no requests; give one a line with -f FILE or through a pipe")]
    NoRequests,
    #[error("line {line} of the requests: {problem}")]
    Request { line: usize, problem: String },
    #[error("{0} of the requests failed; their lines in the output say why")]
    Failed(usize),
    #[error("{} is not the progress of these requests, this model and these options; remove it to start again", .0.display())]
    ForeignProgress(PathBuf),
    #[error("cannot keep the progress in {}: {cause}", path.display())]
    Progress { path: PathBuf, cause: io::Error },
    #[error("{} is not a conversation, so it stays; choose another path", .0.display())]
    NotAChat(PathBuf),
    #[error("{0}")]
    Slash(String),
}

impl Error {
    pub fn usage(kind: clap::error::ErrorKind, message: impl Display) -> Self {
        Self::Usage(clap::Error::raw(kind, format!("{message}\n")))
    }

    /// Whether the reader of standard output has left, as `head` does once it has enough.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Stdout(cause) | Self::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe)
    }

    /// The option that helps, which the library's messages cannot name.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Library(oxherd::Error::NoTemplate) => {
                "; use --raw to continue the prompt as plain text, or name one with --chat-template"
            }
            Self::Library(oxherd::Error::Engine(engine::Error::Context { .. })) => " with -c",
            Self::Library(oxherd::Error::Engine(engine::Error::Memory { .. })) => {
                " (-c, -ctk, -ctv), or raise --memory"
            }
            Self::Library(oxherd::Error::Engine(engine::Error::Keep { .. })) => " with --keep",
            Self::Library(oxherd::Error::Head(_)) => " (--spec off)",
            Self::Library(oxherd::Error::Unconstrained) => " with --reasoning-budget",
            Self::Library(oxherd::Error::Model(oxherd::ModelError::OnlyHead(_))) => " (-md)",
            Self::Library(oxherd::Error::Encoder(_)) => " with `oxherd embed`",
            Self::Library(oxherd::Error::NoPooling) => " with --pooling",
            Self::Library(oxherd::Error::TooLong { .. }) => " with --truncate",
            Self::Library(oxherd::Error::SeveralScores(_)) => {
                "; use --embd-output-format json to get them all"
            }
            Self::Library(oxherd::Error::Convert(error)) => match error {
                oxherd::ConvertError::Quantized { .. } => " with --allow-requantize",
                oxherd::ConvertError::NeedsImportance { .. } => " with --imatrix (see `oxherd imatrix`)",
                oxherd::ConvertError::NoWeights { .. } => " with --tensor-type",
                _ => "",
            },
            _ => "",
        }
    }
}
