//! Decoders with no attention.

use super::Architecture;

pub const ALL: &[Architecture] = &[];
