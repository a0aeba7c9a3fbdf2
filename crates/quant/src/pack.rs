//! Lays out what a search found, all but a block's f16 factors. Each function undoes its namesake in
//! `decode`, into bytes that start as zeros.

use std::array::from_fn;

use half::f16;

use crate::bits::{pack, set_iq1_m_scale};
use crate::codebooks::{FP4_LEVELS, IQ4_LEVELS};
use crate::fp8::to_e4m3;
use crate::recipes::{IQ1_M, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS};
use crate::search::{Block, codebook::Codebook};

fn codes<const N: usize>(block: &Block, code: impl Fn(i8) -> u8) -> [u8; N] {
    let levels = &block.levels[..N];
    from_fn(|i| code(levels[i]))
}

/// The code of a level that is stored with `zero` added.
fn plus(zero: i8) -> impl Fn(i8) -> u8 {
    move |level| (level + zero).cast_unsigned()
}

/// The first code of a level in a table.
fn among<const N: usize>(block: &Block, table: &[i8; 16]) -> [u8; N] {
    let mut codes = [0; N];
    for (i, &level) in table.iter().enumerate().rev() {
        for (code, &found) in codes.iter_mut().zip(&block.levels[..N]) {
            *code = if found == level { i as u8 } else { *code };
        }
    }
    codes
}

pub fn q1_0(block: &Block, bytes: &mut [u8]) {
    pack::<1, 1>(&codes::<128>(block, |level| u8::from(level > 0)), 0, &mut bytes[2..]);
}

pub fn q2_0(block: &Block, bytes: &mut [u8]) {
    pack::<2, 1>(&codes::<64>(block, plus(1)), 0, &mut bytes[2..]);
}

pub fn q4_0(block: &Block, bytes: &mut [u8]) {
    pack::<4, 16>(&codes::<32>(block, plus(8)), 0, &mut bytes[2..]);
}

pub fn q4_1(block: &Block, bytes: &mut [u8]) {
    pack::<4, 16>(&codes::<32>(block, plus(0)), 0, &mut bytes[4..]);
}

fn five_bits(codes: [u8; 32], bytes: &mut [u8]) {
    pack::<1, 1>(&codes, 4, bytes);
    pack::<4, 16>(&codes, 0, &mut bytes[4..]);
}

pub fn q5_0(block: &Block, bytes: &mut [u8]) {
    five_bits(codes(block, plus(16)), &mut bytes[2..]);
}

pub fn q5_1(block: &Block, bytes: &mut [u8]) {
    five_bits(codes(block, plus(0)), &mut bytes[4..]);
}

pub fn q2_k(block: &Block, bytes: &mut [u8]) {
    pack::<4, 16>(&from_fn::<_, 32, _>(|i| block.codes[i / 16][i % 16]), 0, bytes);
    pack::<2, 32>(&codes::<256>(block, plus(0)), 0, &mut bytes[16..]);
}

pub fn q3_k(block: &Block, bytes: &mut [u8]) {
    let codes = codes::<256>(block, plus(4));
    pack::<1, 32>(&codes, 2, bytes);
    pack::<2, 32>(&codes, 0, &mut bytes[32..]);
    pack::<4, 8>(block.codes[0], 0, &mut bytes[96..]);
    pack::<2, 4>(block.codes[0], 4, &mut bytes[104..]);
}

fn groups_with_minimum(block: &Block, bytes: &mut [u8]) {
    for (field, codes) in block.codes.into_iter().enumerate() {
        for i in 0..4 {
            bytes[4 + 4 * field + i] = codes[i] | (codes[4 + i] >> 4) << 6;
            bytes[12 + i] |= (codes[4 + i] & 15) << (4 * field);
        }
    }
}

pub fn q4_k(block: &Block, bytes: &mut [u8]) {
    groups_with_minimum(block, bytes);
    pack::<4, 32>(&codes::<256>(block, plus(0)), 0, &mut bytes[16..]);
}

pub fn q5_k(block: &Block, bytes: &mut [u8]) {
    groups_with_minimum(block, bytes);
    let codes = codes::<256>(block, plus(0));
    pack::<1, 32>(&codes, 4, &mut bytes[16..]);
    pack::<4, 32>(&codes, 0, &mut bytes[48..]);
}

pub fn q6_k(block: &Block, bytes: &mut [u8]) {
    let codes = codes::<256>(block, plus(32));
    pack::<4, 64>(&codes, 0, bytes);
    pack::<2, 32>(&codes, 4, &mut bytes[128..]);
    for (byte, code) in bytes[192..].iter_mut().zip(block.codes[0]) {
        *byte = code.wrapping_sub(128);
    }
}

pub fn iq4_nl(block: &Block, bytes: &mut [u8]) {
    pack::<4, 16>(&among::<32>(block, &IQ4_LEVELS), 0, &mut bytes[2..]);
}

pub fn iq4_xs(block: &Block, bytes: &mut [u8]) {
    pack::<2, 1>(block.codes[0], 4, &mut bytes[2..]);
    pack::<4, 1>(block.codes[0], 0, &mut bytes[4..]);
    pack::<4, 16>(&among::<256>(block, &IQ4_LEVELS), 0, &mut bytes[8..]);
}

pub fn mxfp4(block: &Block, bytes: &mut [u8]) {
    bytes[0] = ((2.0 * block.factors[0]).to_bits() >> 23) as u8;
    pack::<4, 16>(&among::<32>(block, &FP4_LEVELS), 0, &mut bytes[1..]);
}

/// NVFP4's groups share nothing, so each comes alone, as part `part` of four.
pub fn nvfp4(group: &Block, part: usize, bytes: &mut [u8]) {
    bytes[part] = to_e4m3(2.0 * group.factors[0]);
    pack::<4, 8>(&among::<16>(group, &FP4_LEVELS), 0, &mut bytes[4 + 8 * part..]);
}

pub fn tq1_0(block: &Block, bytes: &mut [u8]) {
    let codes = codes::<256>(block, plus(1));
    for (run, digits) in [(0..32, 5), (32..48, 5), (48..52, 4)] {
        let (codes, len) = (&codes[5 * run.start..], run.len());
        for (i, byte) in bytes[run].iter_mut().enumerate() {
            let number = (0..digits).fold(0, |number, digit| 3 * number + u32::from(codes[digit * len + i]));
            // Rounding up keeps every digit whole.
            *byte = (256 * number).div_ceil(3u32.pow(digits as u32)) as u8;
        }
    }
}

pub fn tq2_0(block: &Block, bytes: &mut [u8]) {
    pack::<2, 32>(&codes::<256>(block, plus(1)), 0, bytes);
}

/// The low bytes of a block's `N` entries, and their high bytes.
fn entries<const N: usize>(block: &Block, codebook: &Codebook) -> [[u8; N]; 2] {
    let indices: [_; N] = from_fn(|i| codebook.index(&block.levels[i * 256 / N..][..256 / N]));
    [0, 8].map(|shift| indices.map(|index| (index >> shift) as u8))
}

fn signs(block: &Block) -> [u8; 32] {
    let mut signs = [0; 32];
    pack::<1, 1>(&codes::<256>(block, |level| u8::from(level < 0)), 0, &mut signs);
    signs
}

/// For each 32 values, a word of four 7-bit fields of signs and a scale.
fn sign_words(block: &Block) -> [[u8; 4]; 8] {
    let signs = signs(block);
    from_fn(|i| {
        let scale = u32::from(block.codes[0][i]);
        signs[4 * i..][..4]
            .iter()
            .rfold(scale, |word, &signs| word << 7 | u32::from(signs & 127))
            .to_le_bytes()
    })
}

pub fn iq2_xxs(block: &Block, bytes: &mut [u8]) {
    let [low, _] = entries::<32>(block, &IQ2_XXS);
    for (i, word) in sign_words(block).iter().enumerate() {
        bytes[2 + 8 * i..][..4].copy_from_slice(&low[4 * i..][..4]);
        bytes[6 + 8 * i..][..4].copy_from_slice(word);
    }
}

pub fn iq2_xs(block: &Block, bytes: &mut [u8]) {
    let [low, high] = entries::<32>(block, &IQ2_XS);
    for (i, signs) in signs(block).into_iter().enumerate() {
        bytes[2 + 2 * i..][..2].copy_from_slice(&[low[i], high[i] | signs << 1]);
    }
    pack::<4, 1>(block.codes[0], 0, &mut bytes[66..]);
}

pub fn iq2_s(block: &Block, bytes: &mut [u8]) {
    let [low, high] = entries::<32>(block, &IQ2_S);
    bytes[2..34].copy_from_slice(&low);
    bytes[34..66].copy_from_slice(&signs(block));
    pack::<2, 1>(&high, 0, &mut bytes[66..]);
    pack::<4, 1>(block.codes[0], 0, &mut bytes[74..]);
}

pub fn iq3_xxs(block: &Block, bytes: &mut [u8]) {
    bytes[2..66].copy_from_slice(&entries::<64>(block, &IQ3_XXS)[0]);
    bytes[66..].copy_from_slice(sign_words(block).as_flattened());
}

pub fn iq3_s(block: &Block, bytes: &mut [u8]) {
    let [low, high] = entries::<64>(block, &IQ3_S);
    bytes[2..66].copy_from_slice(&low);
    pack::<1, 1>(&high, 0, &mut bytes[66..]);
    bytes[74..106].copy_from_slice(&signs(block));
    pack::<4, 1>(block.codes[0], 0, &mut bytes[106..]);
}

/// 1 if the IQ1 level at `at` was shifted down: it is then an eighth short of a whole number.
fn down(block: &Block, at: usize) -> u8 {
    u8::from(block.levels[at] & 7 == 7)
}

/// Four fields of three bits, below the nibble `top`.
fn triples(fields: &[u8], top: u8) -> [u8; 2] {
    fields[..4].iter().rfold(u16::from(top), |word, &field| word << 3 | u16::from(field)).to_le_bytes()
}

pub fn iq1_s(block: &Block, bytes: &mut [u8]) {
    let [low, high] = entries::<32>(block, &IQ1_M);
    bytes[2..34].copy_from_slice(&low);
    for (i, word) in bytes[34..].as_chunks_mut().0.iter_mut().enumerate() {
        *word = triples(&high[4 * i..], block.codes[0][i] | down(block, 32 * i) << 3);
    }
}

pub fn iq1_m(block: &Block, bytes: &mut [u8]) {
    let [low, high] = entries::<32>(block, &IQ1_M);
    bytes[..32].copy_from_slice(&low);
    pack::<4, 1>(&from_fn::<_, 32, _>(|i| high[i] | down(block, 8 * i) << 3), 0, &mut bytes[32..]);
    for (i, word) in bytes[48..].as_chunks_mut().0.iter_mut().enumerate() {
        *word = triples(&block.codes[0][4 * i..], 0);
    }
    set_iq1_m_scale(bytes, f16::from_f32(block.factors[0]));
}
