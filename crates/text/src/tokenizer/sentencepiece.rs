//! SentencePiece's BPE: join the neighbours that make the best-scoring piece until none make one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ahash::AHashMap;
use oxherd_gguf::Metadata;

use crate::vocabulary::{Kind, SPACE_MARK, Vocabulary, byte_of_token, read_scores, special_id};
use crate::{Error, Result, keys};

#[derive(Clone, Copy)]
struct Piece {
    id: u32,
    /// An integer that sorts as the piece's score does.
    priority: i32,
}

pub(super) struct SentencePiece {
    pieces: AHashMap<Box<str>, Piece>,
    byte_tokens: [Option<u32>; 256],
    unknown: Option<u32>,
    space_prefix: bool,
    /// Whether no piece runs on from a word into a space. Words can then be encoded one by one, in cache.
    words_are_separate: bool,
}

/// A word cut into symbols. Each symbol is known by the byte offset at which it starts.
#[derive(Default)]
struct Symbols {
    /// Where each symbol ends; zero at offsets that start none.
    end: Vec<u32>,
    previous: Vec<u32>,
    /// Possible joins as (priority, start, end): the best score first, and then the leftmost.
    joins: BinaryHeap<(i32, Reverse<u32>, u32)>,
}

impl SentencePiece {
    pub fn new(metadata: &Metadata, texts: &[String], vocabulary: &Vocabulary) -> Result<Self> {
        let scores = read_scores(metadata, texts.len())?;
        let mut pieces = AHashMap::with_capacity(texts.len());
        let mut byte_tokens = [None; 256];
        let mut words_are_separate = true;
        for (((text, kind), score), id) in texts.iter().zip(&vocabulary.kinds).zip(scores).zip(0..) {
            if let Some(byte) = byte_of_token(text) {
                byte_tokens[usize::from(byte)] = Some(id);
            } else if matches!(kind, Kind::Normal | Kind::UserDefined) {
                // Adding zero turns -0 into +0. Negative floats sort backwards as integers.
                let bits = (score + 0.0).to_bits().cast_signed();
                let priority = if bits < 0 { bits ^ i32::MAX } else { bits };
                pieces.insert(text.as_str().into(), Piece { id, priority });
                words_are_separate &= !text.trim_start_matches(SPACE_MARK).contains(SPACE_MARK);
            }
        }
        let unknown = special_id(metadata, keys::UNKNOWN, texts.len())?;
        Ok(Self { pieces, byte_tokens, unknown, space_prefix: vocabulary.space_prefix, words_are_separate })
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let mut text = text.replace(' ', SPACE_MARK);
        if self.space_prefix {
            text.insert_str(0, SPACE_MARK);
        }
        let mut symbols = Symbols::default();
        let mut rest = text.as_str();
        while !rest.is_empty() {
            let letters = rest.trim_start_matches(SPACE_MARK);
            let next_space = if self.words_are_separate { letters.find('\u{2581}') } else { None };
            let word;
            (word, rest) = rest.split_at(rest.len() - letters.len() + next_space.unwrap_or(letters.len()));
            self.join(word, &mut symbols);
            let mut start = 0;
            while let Some(&end) = symbols.end.get(start) {
                self.push_symbol(&word[start..end as usize], ids)?;
                start = end as usize;
            }
        }
        Ok(())
    }

    /// Cuts `word` into characters and joins them, in O(n log n).
    fn join(&self, word: &str, Symbols { end, previous, joins }: &mut Symbols) {
        let join = |start: u32, end: u32| {
            let piece = self.pieces.get(&word[start as usize..end as usize])?;
            Some((piece.priority, Reverse(start), end))
        };
        end.clear();
        end.resize(word.len(), 0);
        previous.resize(word.len(), 0);
        let mut last = 0;
        for (start, c) in word.char_indices() {
            end[start] = (start + c.len_utf8()) as u32;
            previous[start] = last;
            if start > 0 {
                joins.extend(join(last, end[start]));
            }
            last = start as u32;
        }
        while let Some((_, Reverse(start), stop)) = joins.pop() {
            let middle = end[start as usize] as usize;
            // A join is stale once either side has become part of another.
            if middle == 0 || end.get(middle) != Some(&stop) {
                continue;
            }
            end[start as usize] = stop;
            end[middle] = 0;
            if start > 0 {
                joins.extend(join(previous[start as usize], stop));
            }
            if let Some(&next_end) = end.get(stop as usize) {
                previous[stop as usize] = start;
                joins.extend(join(start, next_end));
            }
        }
    }

    /// Pushes a symbol's token. A character that has none falls back to its bytes, and then to the unknown token.
    fn push_symbol(&self, symbol: &str, ids: &mut Vec<u32>) -> Result<()> {
        let bytes = symbol.bytes().map(|byte| self.byte_tokens[usize::from(byte)]);
        if let Some(piece) = self.pieces.get(symbol) {
            ids.push(piece.id);
        } else if bytes.clone().all(|id| id.is_some()) {
            ids.extend(bytes.flatten());
        } else {
            ids.push(self.unknown.ok_or_else(|| Error::Encode(format!("there is no token for {symbol:?}")))?);
        }
        Ok(())
    }
}
