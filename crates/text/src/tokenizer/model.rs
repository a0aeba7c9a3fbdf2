//! Chooses the algorithm for the text between special tokens, and prepares that text for it.

use std::borrow::Cow;

use oxherd_gguf::Metadata;

use super::bpe::Bpe;
use super::characters::CharacterBpe;
use super::pre::Alphabet;
use super::rewrite::Rewrite;
use super::rwkv::Rwkv;
use super::unigram::Unigram;
use super::wordpiece::WordPiece;
use crate::vocabulary::{Family, Vocabulary};
use crate::{Result, keys};

enum Algorithm {
    Bytes(Box<Bpe>),
    Characters(Box<CharacterBpe>),
    WordPiece(Box<WordPiece>),
    Unigram(Box<Unigram>),
    Rwkv(Box<Rwkv>),
}

/// Which texts get a space put before them.
#[derive(Clone, Copy)]
enum Prefix {
    None,
    Every,
    /// The one that begins the input, unless it has one.
    First,
}

pub(super) struct Model {
    algorithm: Algorithm,
    rewrites: Vec<Rewrite>,
    prefix: Prefix,
}

impl Model {
    pub fn new(
        metadata: &Metadata,
        family: Family,
        texts: &[String],
        vocabulary: &Vocabulary,
    ) -> Result<Self> {
        let pre = family.pre(metadata)?;
        let algorithm = match (family, pre) {
            (Family::WordPiece, _) => {
                Algorithm::WordPiece(Box::new(WordPiece::new(metadata, texts, &vocabulary.kinds)?))
            }
            (Family::Unigram, _) => Algorithm::Unigram(Box::new(Unigram::new(metadata, texts, vocabulary)?)),
            (Family::Rwkv, _) => Algorithm::Rwkv(Box::new(Rwkv::new(vocabulary)?)),
            (_, Some(pre)) if pre.alphabet == Alphabet::Bytes => {
                Algorithm::Bytes(Box::new(Bpe::new(metadata, pre, texts, &vocabulary.kinds)?))
            }
            _ => Algorithm::Characters(Box::new(CharacterBpe::new(metadata, pre, texts, vocabulary)?)),
        };
        let mut rewrites = Vec::new();
        if metadata.get(keys::NFC)? == Some(true) {
            rewrites.push(Rewrite::Compose);
        }
        if let Some(pre) = pre {
            rewrites.extend(pre.rewrites);
            if pre.alphabet == Alphabet::NoSpaces && metadata.get(keys::LOWERCASE)? == Some(true) {
                rewrites.push(Rewrite::Lowercase);
            }
        }
        let prefix = match family {
            Family::SentencePiece if vocabulary.space_prefix => Prefix::Every,
            Family::Bpe | Family::Gemma4 if vocabulary.space_prefix => Prefix::First,
            _ => Prefix::None,
        };
        Ok(Self { algorithm, rewrites, prefix })
    }

    /// Appends the ids of `text` to those of the input before it.
    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let text = match self.prefix {
            Prefix::Every => Cow::Owned(format!(" {text}")),
            Prefix::First if ids.is_empty() && !text.starts_with([' ', '\u{2581}']) => {
                Cow::Owned(format!(" {text}"))
            }
            _ => Cow::Borrowed(text),
        };
        let text = self.rewrites.iter().fold(text, |text, rewrite| rewrite.apply(text));
        match &self.algorithm {
            Algorithm::Bytes(algorithm) => algorithm.encode(&text, ids),
            Algorithm::Characters(algorithm) => algorithm.encode(&text, ids),
            Algorithm::WordPiece(algorithm) => algorithm.encode(&text, ids),
            Algorithm::Unigram(algorithm) => algorithm.encode(&text, ids),
            Algorithm::Rwkv(algorithm) => algorithm.encode(&text, ids),
        }
    }
}
