use std::io;

use crate::{Isa, MAX_THREADS};

/// Why the CPU device could not be set up as asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No instruction set has this name.
    #[error("unknown instruction set {0:?}; use one of {all}", all = Isa::list(&Isa::ALL))]
    UnknownIsa(String),
    /// The processor lacks the instruction set.
    #[error("this processor does not have {0}; it has {available}", available = Isa::list(&Isa::available()))]
    MissingIsa(Isa),
    /// An option's value is not one that it takes.
    #[error("{value:?} is not {expected}")]
    Value {
        /// What was given.
        value: String,
        /// What would do.
        expected: &'static str,
    },
    /// More threads than any machine can use.
    #[error("{0} threads is more than the limit of {MAX_THREADS}")]
    TooManyThreads(usize),
    /// The system would not start a thread.
    #[error("cannot start a worker thread: {0}; ask for fewer threads")]
    Spawn(io::Error),
    /// The system would not keep threads on the chosen processors.
    #[error("cannot place threads on the chosen CPUs: {0}")]
    Affinity(io::Error),
    /// The system would not change the priority.
    #[error("cannot set the priority: {0}; raising it needs root or CAP_SYS_NICE")]
    Priority(io::Error),
}

impl Error {
    pub(crate) fn value(value: impl ToString, expected: &'static str) -> Self {
        Self::Value { value: value.to_string(), expected }
    }
}
