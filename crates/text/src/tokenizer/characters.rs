//! BPE over characters: join the best pair of neighbours until none is left to join.
//!
//! SentencePiece ranks a pair by the score of the piece that it makes. Gemma 4 and its kind list their merges.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ahash::AHashMap;
use oxherd_gguf::Metadata;

use super::bpe::merges;
use super::pre::{Alphabet, Pre, Whole};
use super::splitter::Splitter;
use super::words::{Boundaries, WordCache};
use crate::vocabulary::{SPACE_MARK, Vocabulary, byte_of_token, read_scores, special_id};
use crate::{Error, Result, keys};

/// The priorities of joins, of which the highest comes first.
enum Priorities {
    /// By the id of the piece that is made.
    Scores(Vec<i32>),
    /// By that id and the length of the left side.
    Merges(AHashMap<(u32, u32), i32>),
}

pub(super) struct CharacterBpe {
    pieces: AHashMap<Box<str>, u32>,
    priorities: Priorities,
    byte_tokens: [Option<u32>; 256],
    unknown: Option<u32>,
    pre: &'static Pre,
    splitter: Splitter,
    boundaries: Boundaries,
}

/// A word cut into symbols. Each symbol is known by the byte offset at which it starts.
#[derive(Default)]
struct Symbols {
    /// Where each symbol ends; zero at offsets that start none.
    end: Vec<u32>,
    previous: Vec<u32>,
    /// Possible joins as (priority, start, middle, end): the best first, and then the leftmost.
    joins: BinaryHeap<(i32, Reverse<u32>, u32, u32)>,
}

impl CharacterBpe {
    /// With no `pre`, this is SentencePiece.
    pub fn new(
        metadata: &Metadata,
        pre: Option<&'static Pre>,
        texts: &[String],
        vocabulary: &Vocabulary,
    ) -> Result<Self> {
        let mut pieces = AHashMap::with_capacity(texts.len());
        let mut byte_tokens = [None; 256];
        let mut spaced = Vec::new();
        for ((text, kind), id) in texts.iter().zip(&vocabulary.kinds).zip(0..) {
            if let Some(byte) = byte_of_token(text) {
                byte_tokens[usize::from(byte)] = Some(id);
            } else if kind.is_text() {
                pieces.insert(text.as_str().into(), id);
                if text.contains('\n') || text.chars().skip(1).any(|c| matches!(c, ' ' | '\u{2581}')) {
                    spaced.push(text.replace(SPACE_MARK, " "));
                }
            }
        }
        let priorities = match pre {
            Some(_) => Priorities::of_merges(metadata, &pieces)?,
            None => Priorities::of_scores(read_scores(metadata, texts.len())?),
        };
        let pre = pre.unwrap_or(&Pre::SENTENCEPIECE);
        Ok(Self {
            pieces,
            priorities,
            byte_tokens,
            unknown: special_id(metadata, keys::UNKNOWN, texts.len())?,
            pre,
            splitter: Splitter::new(pre.patterns)?,
            boundaries: Boundaries::new(spaced.iter()),
        })
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let marks_spaces = self.pre.alphabet == Alphabet::SpaceMarks;
        let unmarked = (marks_spaces && text.contains(SPACE_MARK)).then(|| text.replace(SPACE_MARK, " "));
        let (mut cache, mut symbols, mut marked) = (WordCache::default(), Symbols::default(), String::new());
        self.splitter.split(unmarked.as_deref().unwrap_or(text), &mut |piece| {
            if self.pre.alphabet == Alphabet::NoSpaces && piece.starts_with(char::is_whitespace) {
                return Ok(());
            }
            self.boundaries.split(piece).try_for_each(|word| {
                cache.push(word, ids, |ids| {
                    marked.clear();
                    marked
                        .extend(word.chars().map(|c| if marks_spaces && c == ' ' { '\u{2581}' } else { c }));
                    self.encode_word(&marked, &mut symbols, ids)
                })
            })
        })
    }

    fn encode_word(&self, word: &str, symbols: &mut Symbols, ids: &mut Vec<u32>) -> Result<()> {
        if self.pre.whole == Whole::LineFeeds
            && word.starts_with('\n')
            && let Some(&id) = self.pieces.get(word)
        {
            ids.push(id);
            return Ok(());
        }
        self.join(word, symbols);
        let mut start = 0;
        while let Some(&end) = symbols.end.get(start) {
            self.push_symbol(&word[start..end as usize], ids).ok_or_else(|| Error::no_token(word, start))?;
            start = end as usize;
        }
        Ok(())
    }

    /// Cuts `word` into characters and joins them, in O(n log n).
    fn join(&self, word: &str, Symbols { end, previous, joins }: &mut Symbols) {
        let join = |start: u32, middle: u32, end: u32| {
            let id = *self.pieces.get(&word[start as usize..end as usize])?;
            let priority = match &self.priorities {
                Priorities::Scores(scores) => scores[id as usize],
                Priorities::Merges(merges) => *merges.get(&(id, middle - start))?,
            };
            Some((priority, Reverse(start), middle, end))
        };
        end.clear();
        end.resize(word.len(), 0);
        previous.resize(word.len(), 0);
        let mut last = 0;
        for (start, c) in word.char_indices() {
            end[start] = (start + c.len_utf8()) as u32;
            previous[start] = last;
            if start > 0 {
                joins.extend(join(last, start as u32, end[start]));
            }
            last = start as u32;
        }
        while let Some((_, Reverse(start), middle, stop)) = joins.pop() {
            // A join is stale once either side has become part of another.
            if end[start as usize] != middle || end[middle as usize] != stop {
                continue;
            }
            end[start as usize] = stop;
            end[middle as usize] = 0;
            if start > 0 {
                joins.extend(join(previous[start as usize], start, stop));
            }
            if let Some(&next_end) = end.get(stop as usize) {
                previous[stop as usize] = start;
                joins.extend(join(start, stop, next_end));
            }
        }
    }

    /// Pushes a symbol's token. A character that has none falls back to its bytes, and then to the unknown token.
    fn push_symbol(&self, symbol: &str, ids: &mut Vec<u32>) -> Option<()> {
        let bytes = symbol.bytes().map(|byte| self.byte_tokens[usize::from(byte)]);
        if let Some(&id) = self.pieces.get(symbol) {
            ids.push(id);
        } else if bytes.clone().all(|id| id.is_some()) {
            ids.extend(bytes.flatten());
        } else {
            ids.push(self.unknown?);
        }
        Some(())
    }
}

impl Priorities {
    fn of_scores(scores: Vec<f32>) -> Self {
        // Adding zero turns -0 into +0. Negative floats sort backwards as integers.
        let bits = scores.into_iter().map(|score| (score + 0.0).to_bits().cast_signed());
        Self::Scores(bits.map(|bits| if bits < 0 { bits ^ i32::MAX } else { bits }).collect())
    }

    /// Leaves out a merge that makes no ordinary token.
    fn of_merges(metadata: &Metadata, pieces: &AHashMap<Box<str>, u32>) -> Result<Self> {
        let merges = merges(metadata)?;
        let (mut priorities, mut joined) = (AHashMap::with_capacity(merges.len()), String::new());
        for (merge, rank) in merges.zip(0..i32::MAX) {
            let (left, right) = merge?;
            joined.clear();
            joined.extend([left, right]);
            if let Some(&id) = pieces.get(joined.as_str()) {
                priorities.entry((id, left.len() as u32)).or_insert(-rank);
            }
        }
        Ok(Self::Merges(priorities))
    }
}
