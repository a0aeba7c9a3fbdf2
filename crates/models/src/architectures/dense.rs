//! Decoders in which every layer attends to the whole sequence.

mod bitnet;
mod bloom;
mod gpt2;
mod llama;
mod qwen;

use super::Architecture;

pub const ALL: &[Architecture] = &[
    llama::ARCHITECTURE,
    qwen::QWEN2,
    qwen::QWEN3,
    gpt2::ARCHITECTURE,
    bloom::ARCHITECTURE,
    bitnet::ARCHITECTURE,
];
