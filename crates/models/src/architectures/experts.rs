//! Decoders with a mixture of experts.

use super::Architecture;

pub const ALL: &[Architecture] = &[];
