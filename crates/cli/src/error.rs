use std::{io, path::PathBuf};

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
    #[error("{} is one of the model's own files; choose another output path", .0.display())]
    OutputIsInput(PathBuf),
    #[error("{0} asks for a GPU, but this build has only the CPU; leave the option out")]
    NoGpu(&'static str),
    #[error("OXHERD_ISA: {0}")]
    Isa(oxherd::cpu::Error),
    #[error("token id {0} is out of range: ids go from 0 to one below the size of the vocabulary")]
    TokenId(i128),
    #[error("the prompt is empty; give one with -p TEXT, with -f FILE or through a pipe")]
    EmptyPrompt,
}

impl Error {
    /// Whether the reader of standard output has left, as `head` does once it has enough.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Stdout(cause) | Self::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe)
    }

    /// The option that helps, which the library's messages cannot name.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Library(oxherd::Error::NoTemplate) => "; use --raw to continue the prompt as plain text",
            Self::Library(oxherd::Error::Engine(engine::Error::Context { .. })) => " with -c",
            _ => "",
        }
    }
}
