//! Decoders in which every layer attends to the whole sequence.

mod llama;

use super::Architecture;

pub const ALL: &[Architecture] = &[llama::ARCHITECTURE];
