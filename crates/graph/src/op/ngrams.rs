//! The settings of the look-up by hashed n-grams.

use std::ops::Range;

use crate::{Key, WeightId};

/// Hashes the n-grams that end at each row, and puts the table rows that they pick side by side.
///
/// An n-gram's hash is the exclusive or of its tokens, each times its multiplier, modulo 2^64. The
/// slot holds the earlier tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NGrams {
    /// The table.
    pub table: WeightId,
    /// For the row's own token, then for the one before it, and so on.
    pub multipliers: Vec<u64>,
    /// One for each table row that is looked up.
    pub heads: Vec<NGramHead>,
    /// Stands for every token before the sequence's start, or before an earlier use of itself.
    pub boundary: u32,
    /// The token of a row that is a supplied vector.
    pub vector_token: u32,
}

/// One look-up of an [`NGrams`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NGramHead {
    /// The number of tokens that it hashes.
    pub length: usize,
    /// The hash, modulo their number, picks one of these rows.
    pub rows: Range<usize>,
}

impl NGrams {
    /// The number of tokens that the slot holds.
    pub fn earlier(&self) -> usize {
        self.multipliers.len().saturating_sub(1)
    }

    /// The token that stands for a row.
    pub fn token(&self, row: &crate::Row) -> u32 {
        Key::TokenOr(self.vector_token).of(row) as u32
    }
}
