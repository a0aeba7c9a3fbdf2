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
    /// A repository holds a checkpoint, and the mix that was named needs an importance matrix.
    #[error(
        "the repository has no GGUF files, and {0} needs an importance matrix; ask for a mix such as Q4_K_M, \
         or quantize the checkpoint with one"
    )]
    Quant(crate::Mix),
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
    /// Generation or logits were asked of an encoder.
    #[error(
        "a {0} model is an encoder, which cannot generate text or give logits; use it to embed or rerank"
    )]
    Encoder(String),
    /// The call is not for an encoder-decoder.
    #[error("an encoder-decoder model cannot {0} in this version; it generates text and gives logits")]
    EncoderDecoder(&'static str),
    /// Tokens were given for a decoder that is the whole model.
    #[error("only an encoder-decoder model takes separate tokens for its decoder")]
    NoEncoder,
    /// Neither the model nor the options name a pooling.
    #[error("the model does not say how its tokens' vectors are pooled; choose a pooling")]
    NoPooling,
    /// Scores were asked of a model that has no classifier, or was loaded to embed.
    #[error("scores need an encoder with a classifier, such as a cross-encoder, and rank pooling")]
    NoScores,
    /// A ranking was asked of a classifier with several labels.
    #[error("the model gives {0} scores for each input, and a ranking needs one")]
    SeveralScores(usize),
    /// An input of an [`Embedder`](crate::Embedder) does not fit.
    #[error(
        "input {number} ({start:?}...) has {tokens} tokens, but the model takes {context}; shorten or truncate it"
    )]
    TooLong {
        /// Which input it is, counting from 1.
        number: usize,
        /// Its first characters.
        start: String,
        /// Its length.
        tokens: usize,
        /// The most that fit.
        context: u32,
    },
    /// The context is longer than a table of learned positions.
    #[error("the model has learned {learned} positions, so its context cannot be {context}")]
    Positions {
        /// The context that was asked for.
        context: u32,
        /// The longest that works.
        learned: usize,
    },
    /// An embedding, a score or a logit is not a number.
    #[error("the model computed a NaN or an infinity; its weights may be damaged")]
    NotFinite,
    /// Rotary settings were overridden for a model that has none.
    #[error("a {0} model has no rotary positions, so the --rope options have no effect; leave them out")]
    NoRotary(String),
    /// The magnitude of attention was overridden where that changes nothing.
    #[error(
        "--yarn-attn-factor has no effect here: it needs rotary positions, and YaRN sets the magnitude itself \
         unless --yarn-ext-factor is 0; leave it out"
    )]
    IdleAttentionFactor,
    /// The name of a benchmark's case is malformed.
    #[error(
        "expected a case such as pp512, tg128, tg32x16 or tg32@4096, with 1 to {} tokens and 1 to {} \
         sequences",
        crate::bench::MAX_TOKENS,
        crate::bench::MAX_SEQUENCES
    )]
    Case,
    /// A text, a file of tasks or a base does not suit a measurement.
    #[error(transparent)]
    Evaluate(#[from] crate::evaluate::Fault),
    /// The system refused another thread.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// A whole reply was asked for while submitted requests were still running.
    #[error("other requests are still running; step until the model is idle, or submit this one too")]
    Busy,
    /// A field of a JSON request has a value that cannot be used.
    #[error("{field}: {problem}")]
    Field {
        /// Its name.
        field: String,
        /// What is wrong.
        problem: String,
    },
    /// A request has both tools and a constraint.
    #[error("a reply cannot follow both a constraint and tools; leave one out")]
    ConstraintWithTools,
    /// The model left its reasoning in a way that the constraint could not follow.
    #[error(
        "the model did not close its reasoning, so the constraint could not apply; give it a reasoning budget"
    )]
    Unconstrained,
    /// A draft head does not fit its model.
    #[error("cannot use the draft head: {0}; the model runs without it if speculation is off")]
    Head(oxherd_models::Error),
    /// A draft model has another vocabulary.
    #[error("the draft model differs from the model in {0} tokens; use a smaller model of the same family")]
    DraftTokens(usize),
    /// A saved state or a lookup cache is damaged, or belongs to another model.
    #[error("cannot use {}: {cause}", path.display())]
    Stored {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: oxherd_engine::Error,
    },
    /// Saving would replace a file of another kind.
    #[error("{} is not a state that Oxherd saved, so it stays; choose another path", .0.display())]
    NotAState(PathBuf),
    /// A sampler's settings or a constraint cannot be used.
    #[error(transparent)]
    Sampling(#[from] oxherd_sampling::Error),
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
