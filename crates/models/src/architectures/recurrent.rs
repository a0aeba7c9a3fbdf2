//! Decoders with no attention, whose state has a fixed size.

mod mamba;
mod mamba2;
mod rwkv6;

use super::Architecture;

pub const ALL: &[Architecture] = &[mamba::ARCHITECTURE, mamba2::ARCHITECTURE, rwkv6::ARCHITECTURE];
