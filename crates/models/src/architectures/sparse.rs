//! Models whose attention sees only the blocks of keys that an indexer chooses.

mod indexer;
mod ngrams;
mod qwen4exp;
mod streams;

use super::Architecture;

pub const ALL: &[Architecture] = &[qwen4exp::ARCHITECTURE];
