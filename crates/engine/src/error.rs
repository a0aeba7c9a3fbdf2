/// Why the engine refused or failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device or the graph failed, or a token id is out of range.
    #[error(transparent)]
    Graph(#[from] oxherd_graph::Error),
    /// No token could be sampled.
    #[error(transparent)]
    Sampling(#[from] oxherd_sampling::Error),
    /// The network lacks a graph or an output that the caller named.
    #[error("the model has no {0}")]
    Missing(String),
    /// A sequence would outgrow the context.
    #[error("{needed} tokens do not fit in the context of {context}; shorten the input or raise the context")]
    Context {
        /// The length that the sequence would have.
        needed: usize,
        /// The longest that it may be.
        context: u32,
    },
    /// A run or a prompt has no rows.
    #[error("the input has no tokens")]
    Empty,
    /// Supplied vectors do not have the model's width.
    #[error("{values} values are not whole vectors of the model's width, {width}")]
    Vectors {
        /// The number of values supplied.
        values: usize,
        /// The width of a vector.
        width: usize,
    },
    /// The sequence was removed.
    #[error("the sequence does not exist any more")]
    UnknownSequence,
    /// Two runs of one step name the same sequence.
    #[error("a step may extend each sequence only once")]
    RepeatedSequence,
    /// An encoder's input, or a run that is not causal, was given to a sequence that has already begun.
    #[error("only a new sequence can take an encoder's input")]
    Begun,
    /// Rows were asked to see later ones, in a model that reads them one by one.
    #[error("a model with recurrent layers cannot attend to later tokens; use causal attention")]
    Recurrent,
    /// The state for that length is gone, or never was.
    #[error("a sequence of {length} tokens cannot be rewound to {target}; rewind it to 0 and feed it again")]
    Rewind {
        /// The sequence's length.
        length: u32,
        /// The length that was asked for.
        target: u32,
    },
    /// An interrupted step had already overwritten the sequence's recurrent state.
    #[error("an interrupted step overwrote the sequence's recurrent state; rewind it to 0 and feed it again")]
    StateLost,
    /// A run's draft is all of its rows.
    #[error("a draft must follow at least one row that is certain")]
    Draft,
    /// A request would not fit the memory budget even alone.
    #[error("{needed} tokens need {} MiB of cache, and the budget is {} MiB, which holds {capacity}; \
             use fewer tokens or a smaller cache type", bytes.div_ceil(1 << 20), budget >> 20)]
    Memory {
        /// The length that the sequence would have.
        needed: usize,
        /// The memory that it would take.
        bytes: usize,
        /// The memory that there is.
        budget: usize,
        /// The longest sequence that fits in it.
        capacity: u32,
    },
    /// A context shift would have to keep too much.
    #[error("a shift cannot keep {keep} tokens of a context of {context}; keep at most half")]
    Keep {
        /// The tokens at the start that were to stay.
        keep: usize,
        /// The context.
        context: u32,
    },
    /// The step that a request was in failed, for all its requests.
    #[error(transparent)]
    Step(std::sync::Arc<Self>),
    /// Saved state, or stored n-grams, could not be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// Saved state, or stored n-grams, are not what they should be.
    #[error("{0}")]
    Saved(String),
    /// The caller's callback stopped a step.
    #[error("cancelled")]
    Cancelled,
}
