//! Decoders in which most layers attend to a window.

use super::Architecture;

pub const ALL: &[Architecture] = &[];
