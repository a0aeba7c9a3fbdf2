//! Decoders in which most layers see only a window of the sequence.

mod gemma3;
pub mod gemma4;
pub mod windows;

use super::Architecture;

pub const ALL: &[Architecture] = &[gemma3::ARCHITECTURE, gemma4::ARCHITECTURE];
