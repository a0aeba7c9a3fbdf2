//! SentencePiece's Unigram: of all the ways to cut a text into pieces, the one whose scores have the highest sum.

use std::num::NonZeroU32;

use oxherd_gguf::Metadata;

use super::char_length;
use super::character_map::CharacterMap;
use super::trie::Trie;
use super::words::{Boundaries, WordCache};
use crate::vocabulary::{Kind, SPACE_MARK, Vocabulary, read_scores, special_id};
use crate::{Error, Result, keys};

/// How far below the worst piece a character with no piece scores.
const UNKNOWN_PENALTY: f32 = 10.0;

#[derive(Clone, Copy)]
struct Piece {
    /// The id plus one, which keeps a node of the trie to 16 bytes.
    number: NonZeroU32,
    score: f32,
}

/// The best way found to cut a word up to some byte: its score and its last token.
#[derive(Clone, Copy)]
struct Path {
    score: f64,
    id: u32,
    length: u32,
}

pub(super) struct Unigram {
    pieces: Trie<Piece>,
    boundaries: Boundaries,
    character_map: CharacterMap,
    unknown: u32,
    unknown_score: f32,
    space_prefix: bool,
    collapse_spaces: bool,
}

impl Unigram {
    pub fn new(metadata: &Metadata, texts: &[String], vocabulary: &Vocabulary) -> Result<Self> {
        let scores = read_scores(metadata, texts.len())?;
        let mut pieces = Vec::with_capacity(texts.len());
        for ((&kind, score), id) in vocabulary.kinds.iter().zip(scores).zip(0..) {
            if kind.is_text() {
                let score = if kind == Kind::UserDefined { 0.0 } else { score };
                pieces.push((
                    vocabulary.bytes(id)?,
                    Piece { number: NonZeroU32::MIN.saturating_add(id), score },
                ));
            }
        }
        // The bytes may be stored as signed.
        let map = metadata.get::<Vec<u8>>(keys::CHARACTER_MAP).or_else(|error| {
            let signed = metadata.get::<Vec<i8>>(keys::CHARACTER_MAP).map_err(|_| error);
            signed.map(|bytes| bytes.map(|bytes| bytes.into_iter().map(i8::cast_unsigned).collect()))
        })?;
        Ok(Self {
            boundaries: Boundaries::new(pieces.iter().map(|&(bytes, _)| bytes)),
            character_map: CharacterMap::new(&map.unwrap_or_default())?,
            unknown: special_id(metadata, keys::UNKNOWN, texts.len())?
                .ok_or_else(|| Error::Vocabulary(format!("{} is missing", keys::UNKNOWN)))?,
            unknown_score: pieces.iter().map(|(_, piece)| piece.score).fold(0.0, f32::min) - UNKNOWN_PENALTY,
            pieces: Trie::new(pieces)?,
            space_prefix: vocabulary.space_prefix,
            collapse_spaces: metadata.get(keys::COLLAPSE_SPACES)?.unwrap_or(false),
        })
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let mut normal = String::with_capacity(text.len() + 1);
        if self.space_prefix || self.collapse_spaces {
            normal.push(' ');
        }
        let prefix = normal.len();
        self.character_map.apply(text, &mut normal)?;
        if normal.len() == prefix {
            return Ok(());
        }
        if normal.contains(SPACE_MARK) {
            normal = normal.replace(SPACE_MARK, " ");
        }
        if self.collapse_spaces {
            let mut previous = '\0';
            normal.retain(|c| std::mem::replace(&mut previous, c) != ' ' || c != ' ');
            normal.truncate(normal.trim_end_matches(' ').len());
        }
        let (start, mut paths, mut cache) = (ids.len(), Vec::new(), WordCache::default());
        for word in self.boundaries.split(&normal) {
            cache.push(word, ids, |ids| {
                self.encode_word(word.as_bytes(), &mut paths, ids);
                Ok(())
            })?;
        }
        // A run of unknown characters is one unknown token.
        if ids[start..].contains(&self.unknown) {
            let mut new = ids.split_off(start);
            new.dedup_by(|a, b| *a == self.unknown && a == b);
            ids.append(&mut new);
        }
        Ok(())
    }

    /// The Viterbi algorithm.
    fn encode_word(&self, word: &[u8], paths: &mut Vec<Path>, ids: &mut Vec<u32>) {
        paths.clear();
        paths.resize(word.len() + 1, Path { score: 0.0, id: 0, length: 0 });
        let mut start = 0;
        while let Some(&byte) = word.get(start) {
            let (before, first) = (paths[start].score, char_length(byte));
            let mut offer = |length: usize, id, score: f32| {
                let (best, score) = (&mut paths[start + length], before + f64::from(score));
                if best.length == 0 || score > best.score {
                    *best = Path { score, id, length: length as u32 };
                }
            };
            let mut is_known = false;
            self.pieces.prefixes(&word[start..], |length, piece| {
                is_known |= length == first;
                offer(length, piece.number.get() - 1, piece.score);
            });
            if !is_known {
                offer(first, self.unknown, self.unknown_score);
            }
            start += first;
        }
        let (first_id, mut end) = (ids.len(), word.len());
        while end > 0 {
            ids.push(paths[end].id);
            end -= paths[end].length as usize;
        }
        ids[first_id..].reverse();
    }
}
