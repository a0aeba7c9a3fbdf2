//! Text to token ids.

pub(crate) mod bpe;
mod character_map;
mod characters;
mod model;
pub(crate) mod pre;
mod rewrite;
pub(crate) mod rwkv;
mod special;
mod splitter;
mod trie;
mod unigram;
mod wordpiece;
mod words;

use std::fmt;
use std::sync::Arc;

use oxherd_gguf::Metadata;

use self::model::Model;
use self::special::SpecialTokens;
pub(crate) use self::special::{Piece, TAG_OPENERS};
use crate::vocabulary::{Family, Kind, Vocabulary, special_id};
use crate::{Decoder, Error, Result, keys};

/// Offsets are 32 bits wide, and SentencePiece spells a space with three bytes.
const MAX_TEXT_BYTES: usize = 1 << 30;

/// How [`Tokenizer::encode`] treats special tokens. The default adds none and parses none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EncodeOptions {
    /// Adds BOS and EOS if the model wants them and the text does not already have them in place.
    pub add_special: bool,
    /// Reads the text of a control token, such as `<|im_end|>`, as that token.
    pub parse_special: bool,
}

/// The length of the UTF-8 character that starts with `byte`.
fn char_length(byte: u8) -> usize {
    byte.leading_ones().max(1) as usize
}

/// A model's tokenizer. It can be shared among threads.
pub struct Tokenizer {
    vocabulary: Arc<Vocabulary>,
    special: SpecialTokens,
    model: Model,
    /// The tokens that [`EncodeOptions::add_special`] puts around a text.
    first: Option<u32>,
    last: Option<u32>,
    /// What follows `last` between the texts of a pair.
    separator: Option<u32>,
}

impl Tokenizer {
    /// Builds the tokenizer that the `tokenizer.*` keys describe.
    pub fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let family = Family::of(metadata)?;
        let texts: &[String] = metadata.require(keys::TOKENS)?;
        let vocabulary = Vocabulary::new(metadata, family, texts)?;
        let pre = family.pre(metadata)?;
        let adds_bos = pre.map_or(family == Family::SentencePiece, |pre| pre.adds_bos);
        let added =
            |add_key, default, id_key, id: Option<u32>| match metadata.get(add_key)?.unwrap_or(default) {
                true if id.is_none() => {
                    Err(Error::Vocabulary(format!("{add_key} is true, but {id_key} is missing")))
                }
                add => Ok(id.filter(|_| add)),
            };
        let separator = special_id(metadata, keys::SEPARATOR, texts.len())?;
        let (first, last, separator) = if family == Family::WordPiece {
            // BERT always has both, whatever the file says.
            let missing = |key| Error::Vocabulary(format!("{key} is missing"));
            let first = vocabulary.bos.ok_or_else(|| missing(keys::BOS))?;
            (Some(first), Some(separator.ok_or_else(|| missing(keys::SEPARATOR))?), None)
        } else if family == Family::Rwkv {
            (None, None, None)
        } else {
            let mut first = added(keys::ADD_BOS, adds_bos, keys::BOS, vocabulary.bos)?;
            // Gemma 4 needs its BOS, and early files say otherwise.
            if pre.is_some_and(|pre| pre.names[0] == pre::GEMMA4) {
                first = vocabulary.bos;
            }
            let last = added(keys::ADD_EOS, family == Family::Unigram, keys::EOS, vocabulary.eos)?;
            // RoBERTa's kind, known by having both ends, doubles its separator. Older files do not say so.
            let separates =
                metadata.get(keys::ADD_SEPARATOR)?.unwrap_or(first.is_some() && last == separator);
            (first, last, separator.filter(|_| separates))
        };
        Ok(Self {
            first,
            last,
            separator,
            special: SpecialTokens::new(metadata, texts, &vocabulary.kinds)?,
            model: Model::new(metadata, family, texts, &vocabulary)?,
            vocabulary: Arc::new(vocabulary),
        })
    }

    /// Turns text into token ids. User-defined tokens are matched whatever the options say.
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let mut ids = self.encode_with(text, options.parse_special, &[])?;
        if options.add_special {
            self.add_bos(&mut ids);
            // One token cannot be both ends of a text, even where BOS and EOS share an id.
            let inner = &ids[usize::from(self.first.is_some())..];
            if inner.last() != self.last.as_ref() {
                ids.extend(self.last);
            }
        }
        Ok(ids)
    }

    /// Encodes two texts as one input: `[CLS] a [SEP] b [SEP]` for BERT, and `<s> a </s> </s> b </s>` for RoBERTa.
    ///
    /// Returns the ids and the index at which `b` starts, which is where BERT's second segment does. The text of a
    /// control token stays text.
    pub fn encode_pair(&self, a: &str, b: &str) -> Result<(Vec<u32>, usize)> {
        let mut ids = Vec::from_iter(self.first);
        ids.extend(self.encode(a, EncodeOptions::default())?);
        ids.extend([self.last, self.separator].into_iter().flatten());
        let second = ids.len();
        ids.extend(self.encode(b, EncodeOptions::default())?);
        ids.extend(self.last);
        Ok((ids, second))
    }

    /// The prompt for the text between `prefix` and `suffix`, in which the text of a control token stays text.
    pub fn encode_gap(&self, prefix: &str, suffix: &str, suffix_first: bool) -> Result<Vec<u32>> {
        let [before, after, middle] = self.vocabulary.fill.ok_or(Error::NoFillTokens)?;
        let mut parts = [(before, prefix), (after, suffix)];
        parts.rotate_left(usize::from(suffix_first));
        let mut ids = Vec::from_iter(self.first);
        for (marker, text) in parts {
            ids.push(marker);
            ids.extend(self.encode(text, EncodeOptions::default())?);
        }
        ids.push(middle);
        Ok(ids)
    }

    /// Turns the ids of a whole text back into it, without control tokens. To stream, use a [`Decoder`].
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let mut decoder = Decoder::reply(self);
        let mut text = String::new();
        for &id in ids {
            text += decoder.push(id)?;
        }
        Ok(text + decoder.finish())
    }

    /// The bytes that a token stands for, which may be part of a character. A control token gives its text.
    pub fn token_bytes(&self, id: u32) -> Result<&[u8]> {
        self.vocabulary.bytes(id)
    }

    /// The number of tokens.
    pub fn vocab_size(&self) -> usize {
        self.vocabulary.kinds.len()
    }

    /// The token that begins a sequence. Not every model that has one wants it added.
    pub fn bos(&self) -> Option<u32> {
        self.vocabulary.bos
    }

    /// The token that ends a sequence. To stop a reply, use [`Self::is_end_of_generation`].
    pub fn eos(&self) -> Option<u32> {
        self.vocabulary.eos
    }

    /// Every token that ends a reply.
    pub fn end_of_generation(&self) -> &[u32] {
        &self.vocabulary.ends
    }

    /// Whether the token ends a reply.
    pub fn is_end_of_generation(&self, id: u32) -> bool {
        self.vocabulary.ends.contains(&id)
    }

    /// Whether the token is structure rather than text. The unknown token counts as one.
    pub fn is_control(&self, id: u32) -> bool {
        self.vocabulary.is_control(id)
    }

    pub(crate) fn vocabulary(&self) -> &Arc<Vocabulary> {
        &self.vocabulary
    }

    pub(crate) fn special(&self) -> &SpecialTokens {
        &self.special
    }

    pub(crate) fn user_defined_text(&self, id: u32) -> Option<&str> {
        let bytes =
            self.token_bytes(id).ok().filter(|_| self.vocabulary.kinds[id as usize] == Kind::UserDefined);
        str::from_utf8(bytes?).ok()
    }

    pub(crate) fn control_tokens_in(&self, text: &str) -> Vec<u32> {
        let id = |piece| if let Piece::Token(id) = piece { Some(id) } else { None };
        self.special.split_at_controls(text).into_iter().filter_map(id).collect()
    }

    /// Encodes `text`, taking no special token that starts at one of the ascending offsets in `barred`.
    pub(crate) fn encode_with(&self, text: &str, parse_special: bool, barred: &[usize]) -> Result<Vec<u32>> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::Encode(format!(
                "it has {} bytes, and the limit is {MAX_TEXT_BYTES}",
                text.len()
            )));
        }
        let mut ids = Vec::new();
        for piece in self.special.split(text, parse_special, barred) {
            match piece {
                Piece::Token(id) => ids.push(id),
                Piece::Text(text) => self.model.encode(text, &mut ids)?,
            }
        }
        Ok(ids)
    }

    /// Puts BOS first if the model wants it, unless it is there already with at most white space before it.
    pub(crate) fn add_bos(&self, ids: &mut Vec<u32>) {
        let is_space = |id| self.token_bytes(id).is_ok_and(|bytes| bytes.trim_ascii().is_empty());
        if let Some(bos) = self.first
            && ids.iter().find(|&&id| id == bos || !is_space(id)) != Some(&bos)
        {
            ids.insert(0, bos);
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("vocab_size", &self.vocab_size()).finish_non_exhaustive()
    }
}
