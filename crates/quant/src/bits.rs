//! How small codes lie in bytes.
//!
//! Nearly every field of every type has one form. Its bytes are cut into runs of `RUN`. A run's lowest
//! `BITS` bits hold `RUN` consecutive codes, its next bits the following `RUN`, and so on.

use half::f16;

use crate::DataType;

/// The first `N` codes of the field that starts `bytes`.
#[inline(always)]
pub fn unpack<const BITS: usize, const RUN: usize, const N: usize>(bytes: &[u8]) -> [u8; N] {
    let (mut codes, runs) = ([0; N], bytes.as_chunks::<RUN>().0);
    for (i, codes) in codes.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        for (code, byte) in codes.iter_mut().zip(runs[i * BITS / 8]) {
            *code = byte >> (i * BITS % 8) & ((1 << BITS) - 1);
        }
    }
    codes
}

/// Adds the field that holds `BITS` bits of each code, from bit `from` up, to the start of `bytes`.
#[inline(always)]
pub fn pack<const BITS: usize, const RUN: usize>(codes: &[u8], from: u32, bytes: &mut [u8]) {
    for (codes, run) in codes.chunks_exact(RUN * 8 / BITS).zip(bytes.as_chunks_mut::<RUN>().0) {
        for (i, codes) in codes.as_chunks::<RUN>().0.iter().enumerate() {
            for (byte, code) in run.iter_mut().zip(codes) {
                *byte |= (code >> from & ((1 << BITS) - 1)) << (i * BITS);
            }
        }
    }
}

/// Codes whose lowest `bits` bits come from one field, and the rest from another.
#[inline(always)]
pub fn join<const N: usize>(mut low: [u8; N], bits: u32, high: [u8; N]) -> [u8; N] {
    for (low, high) in low.iter_mut().zip(high) {
        *low |= high << bits;
    }
    low
}

pub fn word_at(block: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([block[at], block[at + 1]])
}

pub fn half_at(block: &[u8], at: usize) -> f32 {
    f16::from_bits(word_at(block, at)).to_f32()
}

/// IQ1_M's scale: its four nibbles lie atop the block's last four 16-bit words.
pub fn iq1_m_scale(block: &[u8]) -> f16 {
    f16::from_le_bytes([block[49] >> 4 | block[51] & 0xf0, block[53] >> 4 | block[55] & 0xf0])
}

pub fn set_iq1_m_scale(block: &mut [u8], scale: f16) {
    for (i, nibble) in unpack::<4, 1, 4>(&scale.to_le_bytes()).into_iter().enumerate() {
        block[49 + 2 * i] = block[49 + 2 * i] & 15 | nibble << 4;
    }
}

/// Where a block keeps its f16 scale, and then its f16 offset if it has one.
pub fn halves(data_type: DataType) -> &'static [usize] {
    use DataType::*;
    match data_type {
        F16 | Q1_0 | Q2_0 | Q4_0 | Q5_0 | Q8_0 => &[0],
        IQ1S | IQ2XXS | IQ2XS | IQ2S | IQ3XXS | IQ3S | IQ4NL | IQ4XS => &[0],
        Q4_1 | Q5_1 | Q8_1 | Q4K | Q5K => &[0, 2],
        Q2K => &[80, 82],
        Q3K => &[108],
        Q6K => &[208],
        TQ1_0 => &[52],
        TQ2_0 => &[64],
        F32 | F64 | BF16 | F8E4M3 | I8 | I16 | I32 | I64 | Q8K | MXFP4 | NVFP4 | IQ1M => &[],
    }
}
