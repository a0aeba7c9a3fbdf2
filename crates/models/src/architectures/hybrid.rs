//! Decoders that mix recurrent layers with attention.

use super::Architecture;

pub const ALL: &[Architecture] = &[];
