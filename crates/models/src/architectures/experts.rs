//! Decoders with a mixture of experts.

pub mod deepseek2;
mod gpt_oss;
mod qwen3moe;

use super::Architecture;

pub const ALL: &[Architecture] = &[deepseek2::ARCHITECTURE, gpt_oss::ARCHITECTURE, qwen3moe::ARCHITECTURE];
