//! Cuts text into words that can be encoded alone, and encodes each distinct word once.

use std::ops::Range;

use ahash::AHashMap;

use crate::Result;

/// Longer words rarely come twice.
const MAX_CACHED_BYTES: usize = 96;
const MAX_CACHED_WORDS: usize = 200_000;

/// Where the ids of each word so far are in the output. It lives for one text, so threads share nothing.
#[derive(Default)]
pub(super) struct WordCache<'a>(AHashMap<&'a str, Range<usize>>);

impl<'a> WordCache<'a> {
    /// Appends a word's ids: a copy if it has come before, and otherwise what `encode` appends.
    pub fn push(
        &mut self,
        word: &'a str,
        ids: &mut Vec<u32>,
        encode: impl FnOnce(&mut Vec<u32>) -> Result<()>,
    ) -> Result<()> {
        let is_short = word.len() <= MAX_CACHED_BYTES;
        if is_short && let Some(earlier) = self.0.get(word) {
            ids.extend_from_within(earlier.clone());
            return Ok(());
        }
        let start = ids.len();
        encode(ids)?;
        if is_short && self.0.len() < MAX_CACHED_WORDS {
            self.0.insert(word, start..ids.len());
        }
        Ok(())
    }
}

/// The places in a text that no token of a vocabulary spans, among those beside a space or a line feed.
pub(super) struct Boundaries {
    /// For each byte, whether some token has it before a space, before a line feed, and after a line feed.
    before_space: [bool; 256],
    before_line: [bool; 256],
    after_line: [bool; 256],
}

impl Boundaries {
    /// The tokens spell spaces as themselves.
    pub fn new(tokens: impl Iterator<Item = impl AsRef<[u8]>>) -> Self {
        let [mut before_space, mut before_line, mut after_line] = [[false; 256]; 3];
        for token in tokens {
            for pair in token.as_ref().windows(2) {
                before_space[usize::from(pair[0])] |= pair[1] == b' ';
                before_line[usize::from(pair[0])] |= pair[1] == b'\n';
                after_line[usize::from(pair[1])] |= pair[0] == b'\n';
            }
        }
        Self { before_space, before_line, after_line }
    }

    pub fn split<'a>(&self, mut text: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::from_fn(move || {
            let last = text.as_bytes().windows(2).position(|pair| match *pair {
                [before, b' '] => !self.before_space[usize::from(before)],
                [before, b'\n'] => !self.before_line[usize::from(before)],
                [b'\n', after] => !self.after_line[usize::from(after)],
                _ => false,
            });
            let word;
            (word, text) = text.split_at(last.map_or(text.len(), |last| last + 1));
            (!word.is_empty()).then_some(word)
        })
    }
}
