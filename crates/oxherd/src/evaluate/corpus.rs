//! A text as chunks of tokens.

use std::num::NonZeroUsize;

use super::Fault;
use crate::{Error, Text};

/// How a text is cut into chunks.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// The tokens in a chunk. What is left after the last whole chunk is not used.
    pub length: usize,
    /// How many chunks to leave out at the start.
    pub skip: usize,
    /// The most chunks to take.
    pub limit: Option<NonZeroUsize>,
    /// Whether text such as `<|im_end|>` is read as that token.
    pub parse_special: bool,
}

impl Default for Cut {
    fn default() -> Self {
        Self { length: 512, skip: 0, limit: None, parse_special: false }
    }
}

/// Chunks of equal length, each of which a model reads from an empty context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Corpus {
    pub(super) tokens: Vec<u32>,
    length: usize,
    /// Takes the place of each chunk's first token.
    start: Option<u32>,
}

impl Corpus {
    /// Tokenizes a text and cuts it.
    pub fn new(text: &Text, contents: &str, cut: &Cut) -> Result<Self, Error> {
        Self::of_tokens(text, text.tokenize(contents, true, cut.parse_special)?, cut)
    }

    /// Cuts tokens. For a model that wants one, each chunk starts with BOS in place of its first.
    pub fn of_tokens(text: &Text, mut tokens: Vec<u32>, cut: &Cut) -> Result<Self, Error> {
        let &Cut { length, skip, limit, .. } = cut;
        if length < 3 {
            return Err(Fault::ShortChunk(length).into());
        }
        let chunks = (tokens.len() / length).saturating_sub(skip).min(limit.map_or(usize::MAX, usize::from));
        if chunks == 0 {
            let needed = skip.saturating_add(1).saturating_mul(length);
            return Err(Fault::ShortText { tokens: tokens.len(), needed }.into());
        }
        tokens.truncate((skip + chunks) * length);
        tokens.drain(..skip * length);
        let added = text.tokenize("", true, false)?;
        Ok(Self { tokens, length, start: text.tokenizer().bos().filter(|bos| added.first() == Some(bos)) })
    }

    /// The tokens in a chunk.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Each chunk, as the model reads it.
    pub fn chunks(&self) -> impl ExactSizeIterator<Item = Vec<u32>> {
        self.tokens.chunks(self.length).map(|chunk| [&[self.start.unwrap_or(chunk[0])], &chunk[1..]].concat())
    }

    /// Requires that another reading of the text has the same tokens, as far as both go.
    pub fn check_same(&self, other: &Self) -> Result<(), Error> {
        let same = self.start == other.start && self.tokens.iter().zip(&other.tokens).all(|(a, b)| a == b);
        if same { Ok(()) } else { Err(Fault::OtherTokens.into()) }
    }
}

/// The first place of a chunk whose prediction counts. Each that does has half a chunk of context.
pub fn first_scored(length: usize) -> usize {
    length / 2
}
