use std::path::PathBuf;

use crate::keys;
use crate::vocabulary::Family;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why text could not be tokenized, decoded, rendered or converted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A metadata key is missing or has the wrong type.
    #[error(transparent)]
    Metadata(#[from] oxherd_gguf::Error),
    /// The model holds no vocabulary.
    #[error("the model has no tokenizer, so it works on token ids only")]
    NoTokenizer,
    /// The kind of tokenizer is not one that is implemented.
    #[error("the tokenizer {0:?} is not supported; these are: {names}", names = Family::ALL.map(Family::name).join(", "))]
    UnsupportedTokenizer(String),
    /// A BPE vocabulary does not name its pre-tokenizer, or names an unknown one.
    #[error(
        "{}; choose the one that the model was trained with by --override-kv {}=str:NAME, where NAME is one of: {}",
        match .0 {
            Some(name) => format!("the pre-tokenizer {name:?} is not supported"),
            None => "the model does not name its pre-tokenizer".into(),
        },
        keys::PRE,
        crate::tokenizer::pre::names()
    )]
    PreTokenizer(Option<String>),
    /// The vocabulary contradicts itself.
    #[error("the model's vocabulary is malformed: {0}")]
    Vocabulary(String),
    /// A token id is not in the vocabulary.
    #[error("token id {id} is out of range: the vocabulary has {vocab_size} tokens")]
    TokenOutOfRange {
        /// The id.
        id: u32,
        /// The number of tokens.
        vocab_size: usize,
    },
    /// The vocabulary lacks a token for the prefix, the suffix or the middle.
    #[error("the model has no fill-in-the-middle tokens; use a code model that was trained for it")]
    NoFillTokens,
    /// The text cannot be tokenized.
    #[error("cannot tokenize the text: {0}")]
    Encode(String),
    /// The vocabulary cannot spell a character of the text.
    #[error(
        "the model's vocabulary has no token for the character U+{:04X} in {context:?}; remove or replace it",
        u32::from(*character)
    )]
    NoToken {
        /// The character.
        character: char,
        /// A little of the text around it.
        context: String,
    },
    /// The chat template does not compile, or fails on the conversation.
    #[error("the chat template failed: {0}")]
    Template(String),
    /// No built-in template has the name.
    #[error(
        "there is no built-in chat template {0:?}; these are: {names}",
        names = Vec::from_iter(crate::ChatTemplate::names()).join(", ")
    )]
    TemplateName(String),
    /// A chat request is malformed, or asks for what cannot be done.
    #[error("bad chat request: {0}")]
    Request(String),
    /// The model broke its format in the middle of a tool call.
    #[error("the model's call of {name:?} goes wrong near byte {offset} of its reply: {problem}")]
    MalformedCall {
        /// The tool's name.
        name: String,
        /// How much of the reply had been read.
        offset: usize,
        /// What is wrong.
        problem: String,
    },
    /// The reply ended in the arguments of a call of this tool.
    #[error("the reply ends in the middle of a call of {0:?}")]
    UnfinishedCall(String),
    /// A checkpoint's tokenizer file is unreadable, malformed or unsupported.
    #[error("{}: {problem}", path.display())]
    Checkpoint {
        /// The file, or the checkpoint's folder.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
}

impl Error {
    /// For the character of `text` that holds the byte at `offset`.
    pub(crate) fn no_token(text: &str, offset: usize) -> Self {
        const CONTEXT_BYTES: usize = 20;
        let start = text.floor_char_boundary(offset.saturating_sub(CONTEXT_BYTES));
        Self::NoToken {
            character: text[text.floor_char_boundary(offset)..].chars().next().unwrap_or_default(),
            context: text[start..text.ceil_char_boundary(offset + CONTEXT_BYTES)].into(),
        }
    }
}
