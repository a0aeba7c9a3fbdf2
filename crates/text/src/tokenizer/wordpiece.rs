//! BERT's WordPiece: clean the text, cut it at spaces and punctuation, and take each word's longest pieces.

use std::sync::OnceLock;

use oxherd_gguf::Metadata;
use unicode_categories::UnicodeCategories;
use unicode_normalization::char::decompose_canonical;

use super::trie::Trie;
use super::words::WordCache;
use crate::vocabulary::{Kind, SPACE_MARK, special_id};
use crate::{Error, Result, keys};

/// BERT reads a longer word as the unknown token.
const MAX_WORD_CHARS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Letter,
    Accent,
    Space,
    /// Punctuation and ideographs are words by themselves.
    Alone,
    Dropped,
}

impl Class {
    /// Unicode's tables are slow to search, so each block of 256 characters is classed once, when first met.
    fn of(c: char) -> Self {
        static BLOCKS: [OnceLock<Box<[Class; 256]>>; 0x1100] = [const { OnceLock::new() }; 0x1100];
        let class = |low| char::from_u32(c as u32 & !0xFF | low as u32).map_or(Self::Dropped, Self::search);
        BLOCKS[c as usize >> 8].get_or_init(|| Box::new(std::array::from_fn(class)))[c as usize & 0xFF]
    }

    fn search(c: char) -> Self {
        match u32::from(c) {
            0x09 | 0x0A | 0x0D => Self::Space,
            // The gap before 0x2B920 is in transformers too.
            0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF => Self::Alone,
            0x20000..=0x2A6DF | 0x2A700..=0x2B81F | 0x2B920..=0x2CEAF | 0x2F800..=0x2FA1F => Self::Alone,
            _ if c.is_other() || c == char::REPLACEMENT_CHARACTER => Self::Dropped,
            _ if c.is_whitespace() => Self::Space,
            _ if c.is_ascii_punctuation() || c.is_punctuation() => Self::Alone,
            _ if c.is_mark_nonspacing() => Self::Accent,
            _ => Self::Letter,
        }
    }
}

pub(super) struct WordPiece {
    /// The pieces that begin a word, and those that continue one.
    first: Trie<u32>,
    later: Trie<u32>,
    unknown: u32,
    lowercase: bool,
    strip_accents: bool,
}

impl WordPiece {
    pub fn new(metadata: &Metadata, texts: &[String], kinds: &[Kind]) -> Result<Self> {
        // GGUF marks the pieces that begin a word, where BERT marks the others.
        let (mut first, mut later) = (Vec::new(), Vec::new());
        for ((text, _), id) in texts.iter().zip(kinds).zip(0..).filter(|((_, kind), _)| kind.is_text()) {
            match text.strip_prefix(SPACE_MARK) {
                Some(text) if !text.is_empty() => first.push((text, id)),
                _ => later.push((text.as_str(), id)),
            }
        }
        let lowercase = metadata.get(keys::LOWERCASE)?.unwrap_or(true);
        Ok(Self {
            first: Trie::new(first)?,
            later: Trie::new(later)?,
            unknown: special_id(metadata, keys::UNKNOWN, texts.len())?
                .ok_or_else(|| Error::Vocabulary(format!("{} is missing", keys::UNKNOWN)))?,
            lowercase,
            strip_accents: metadata.get(keys::STRIP_ACCENTS)?.unwrap_or(lowercase),
        })
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let (mut word, mut cache) = (String::new(), WordCache::default());
        let mut runs = text.split([' ', '\n']).filter(|run| !run.is_empty());
        runs.try_for_each(|run| {
            cache.push(run, ids, |ids| {
                for c in run.chars() {
                    if self.strip_accents && !c.is_ascii() {
                        decompose_canonical(c, |part| self.push(part, &mut word, ids));
                    } else {
                        self.push(c, &mut word, ids);
                    }
                }
                self.finish(&mut word, ids);
                Ok(())
            })
        })
    }

    fn push(&self, c: char, word: &mut String, ids: &mut Vec<u32>) {
        match Class::of(c) {
            Class::Dropped => {}
            Class::Accent if self.strip_accents => {}
            Class::Space => self.finish(word, ids),
            Class::Alone => {
                self.finish(word, ids);
                word.push(c);
                self.finish(word, ids);
            }
            Class::Letter | Class::Accent if self.lowercase => word.extend(c.to_lowercase()),
            Class::Letter | Class::Accent => word.push(c),
        }
    }

    /// Encodes and clears the word. If any part of it has no piece, the whole of it is unknown.
    fn finish(&self, word: &mut String, ids: &mut Vec<u32>) {
        let start = ids.len();
        let (mut rest, mut pieces) = (word.as_bytes(), &self.first);
        if word.len() <= MAX_WORD_CHARS || word.chars().count() <= MAX_WORD_CHARS {
            while let Some((length, id)) = pieces.longest_prefix(rest) {
                ids.push(id);
                (rest, pieces) = (&rest[length..], &self.later);
            }
        }
        if !rest.is_empty() {
            ids.truncate(start);
            ids.push(self.unknown);
        }
        word.clear();
    }
}
