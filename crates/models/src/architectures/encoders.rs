//! Encoders, alone or with a decoder.

use super::Architecture;

pub const ALL: &[Architecture] = &[];
