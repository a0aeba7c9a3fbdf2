//! The prefix cache: sequences that no request is extending, kept for later prompts that start alike.
//!
//! An entry is a fork, so entries and requests share the pages of what they have in common. A dense model
//! can start from any length of one. Windows and recurrent state can start only at or near its end.

use std::collections::VecDeque;

use crate::{Engine, Error, SequenceId};

/// Enough for every conversation of a busy server, and few enough to search one by one.
const MOST_ENTRIES: usize = 512;

/// How much of some tokens a sequence has.
#[derive(Clone, Copy, Default)]
pub struct Match {
    /// The length that they have in common.
    pub common: usize,
    /// That length if a fork can start there, and otherwise zero.
    pub usable: usize,
    pub sequence: Option<SequenceId>,
}

impl Match {
    pub fn new(engine: &Engine, sequence: SequenceId, held: &[u32], tokens: &[u32]) -> Self {
        let common = common_length(held, tokens);
        let usable = if engine.can_rewind(sequence, common as u32) { common } else { 0 };
        Self { common, usable, sequence: Some(sequence).filter(|_| usable > 0) }
    }

    /// The one that is more use, with the longer of what they have in common.
    pub fn or(self, other: Self) -> Self {
        Self {
            common: self.common.max(other.common),
            ..if other.usable > self.usable { other } else { self }
        }
    }

    /// A new sequence with the usable tokens.
    pub fn fork(self, engine: &mut Engine) -> Result<SequenceId, Error> {
        let Some(original) = self.sequence else { return Ok(engine.create()) };
        let fork = engine.fork(original)?;
        engine.rewind(fork, self.usable as u32).map(|()| fork)
    }
}

/// How many tokens two texts share from their start.
pub fn common_length(a: &[u32], b: &[u32]) -> usize {
    const STRIDE: usize = 64;
    let start =
        STRIDE * a.chunks_exact(STRIDE).zip(b.chunks_exact(STRIDE)).take_while(|(a, b)| a == b).count();
    start + a[start..].iter().zip(&b[start..]).take_while(|(a, b)| a == b).count()
}

/// The entries, least recently used first.
#[derive(Default)]
pub struct Prefixes(VecDeque<(SequenceId, Vec<u32>)>);

impl Prefixes {
    pub fn find(&self, engine: &Engine, tokens: &[u32]) -> Match {
        let matches = self.0.iter().rev().map(|(sequence, held)| Match::new(engine, *sequence, held, tokens));
        matches.fold(Match::default(), Match::or)
    }

    /// Counts a match's entry, if it is one, as just used.
    pub fn touch(&mut self, found: Match) {
        if let Some(index) = self.0.iter().position(|(sequence, _)| Some(*sequence) == found.sequence) {
            let entry = self.0.remove(index);
            self.0.extend(entry);
        }
    }

    /// Takes over a sequence. Of two entries of which one can stand in for the other, that one stays.
    pub fn insert(&mut self, engine: &mut Engine, sequence: SequenceId, tokens: &[u32]) -> Result<(), Error> {
        let found = self.find(engine, tokens);
        if found.usable == tokens.len() {
            self.touch(found);
            return engine.remove(sequence);
        }
        for index in (0..self.0.len()).rev() {
            let (old, held) = &self.0[index];
            if Match::new(engine, sequence, tokens, held).usable == held.len() {
                engine.remove(*old)?;
                self.0.remove(index);
            }
        }
        self.0.push_back((sequence, tokens.to_vec()));
        if self.0.len() > MOST_ENTRIES {
            self.evict(engine)?;
        }
        Ok(())
    }

    /// Drops the least recently used entry. Says whether there was one.
    pub fn evict(&mut self, engine: &mut Engine) -> Result<bool, Error> {
        self.0.pop_front().map_or(Ok(false), |(sequence, _)| engine.remove(sequence).map(|()| true))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
