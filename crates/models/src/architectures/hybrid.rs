//! Decoders that mix recurrent layers with attention.

pub mod qwen35;
pub mod qwen35moe;

use super::Architecture;

pub const ALL: &[Architecture] = &[qwen35::ARCHITECTURE, qwen35moe::ARCHITECTURE];
