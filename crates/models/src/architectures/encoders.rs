//! Encoders, alone or with a decoder.

mod bert;
mod nomic_bert;
mod t5;

use super::Architecture;

pub const ALL: &[Architecture] =
    &[bert::ARCHITECTURE, nomic_bert::DENSE, nomic_bert::EXPERTS, t5::ENCODER_DECODER, t5::ENCODER];
