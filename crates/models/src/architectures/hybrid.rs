//! Decoders that mix recurrent layers with attention.

pub mod qwen35;

use super::Architecture;

pub const ALL: &[Architecture] = &[qwen35::ARCHITECTURE];
