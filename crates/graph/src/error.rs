use std::io;

/// Why a network could not be built, compiled or run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An op was given values, weights or state that do not fit together.
    #[error("the model is inconsistent at {name}: {reason}")]
    Shape {
        /// The value that the op would have made.
        name: String,
        /// What does not fit.
        reason: String,
    },
    /// A tap asked for a value that the graph lacks.
    #[error("the graph has no value named {0}")]
    UnknownValue(String),
    /// A row's token has no embedding.
    #[error("token id {token} is out of range: the vocabulary has {vocabulary} tokens")]
    Token {
        /// The id that was given.
        token: u32,
        /// The number of rows of the embedding table.
        vocabulary: usize,
    },
    /// A batch's rows and page tables do not fit the graph or each other.
    #[error("invalid batch: {0}")]
    Batch(String),
    /// The device has no kernel for a weight's type.
    #[error("tensor {name} has type {data_type}, which this version cannot run; use Q4_K_M, Q8_0 or F16")]
    WeightType {
        /// The weight's name.
        name: String,
        /// Its type.
        data_type: oxherd_quant::DataType,
    },
    /// A name is not that of a cache type.
    #[error("{0:?} is not a cache type; use f32, f16, bf16, q8_0 or q4_0")]
    CacheType(String),
    /// A weight's bytes could not be read.
    #[error("cannot read tensor {name}: {cause}")]
    Read {
        /// The weight's name.
        name: String,
        /// The system's reason.
        cause: io::Error,
    },
    /// The device could not get or lock memory.
    #[error("{0}")]
    Memory(String),
    /// Bytes to import are not those of a page.
    #[error("a saved page does not have this model's size")]
    PageSize,
    /// The progress callback asked to stop.
    #[error("loading was cancelled")]
    Cancelled,
}
