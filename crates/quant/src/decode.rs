use std::array::from_fn;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::bits::{half_at, iq1_m_scale, join, unpack, word_at};
use crate::codebooks::*;
use crate::fp8::{from_e4m3, mxfp4_scale, nvfp4_scale};
use crate::{DataType, Error, STAGE_LEN};

/// Decodes `bytes`, at any alignment, into `values`, which must be exactly as many.
pub fn decode(data_type: DataType, bytes: &[u8], values: &mut [f32]) -> Result<(), Error> {
    data_type.expect_bytes(values.len(), bytes.len())?;
    match data_type {
        DataType::F32 => blocks(bytes, values, |b, v| *v = [f32::from_le_bytes(*b)]),
        DataType::F16 => widen(bytes, values, f16::from_le_bytes),
        DataType::BF16 => widen(bytes, values, bf16::from_le_bytes),
        DataType::F8E4M3 => blocks(bytes, values, |&[b], v| *v = [from_e4m3(b)]),
        DataType::Q1_0 => blocks(bytes, values, q1_0),
        DataType::Q2_0 => blocks(bytes, values, q2_0),
        DataType::Q4_0 => blocks(bytes, values, q4_0),
        DataType::Q4_1 => blocks(bytes, values, q4_1),
        DataType::Q5_0 => blocks(bytes, values, q5_0),
        DataType::Q5_1 => blocks(bytes, values, q5_1),
        DataType::Q8_0 => blocks(bytes, values, q8_0),
        DataType::Q2K => blocks(bytes, values, q2_k),
        DataType::Q3K => blocks(bytes, values, q3_k),
        DataType::Q4K => blocks(bytes, values, q4_k),
        DataType::Q5K => blocks(bytes, values, q5_k),
        DataType::Q6K => blocks(bytes, values, q6_k),
        DataType::IQ1S => blocks(bytes, values, iq1_s),
        DataType::IQ1M => blocks(bytes, values, iq1_m),
        DataType::IQ2XXS => blocks(bytes, values, iq2_xxs),
        DataType::IQ2XS => blocks(bytes, values, iq2_xs),
        DataType::IQ2S => blocks(bytes, values, iq2_s),
        DataType::IQ3XXS => blocks(bytes, values, iq3_xxs),
        DataType::IQ3S => blocks(bytes, values, iq3_s),
        DataType::IQ4NL => blocks(bytes, values, iq4_nl),
        DataType::IQ4XS => blocks(bytes, values, iq4_xs),
        DataType::TQ1_0 => blocks(bytes, values, tq1_0),
        DataType::TQ2_0 => blocks(bytes, values, tq2_0),
        DataType::MXFP4 => blocks(bytes, values, mxfp4),
        DataType::NVFP4 => blocks(bytes, values, nvfp4),
        _ => return Err(Error::CannotDecode(data_type)),
    }
    Ok(())
}

fn blocks<const BYTES: usize, const LEN: usize>(
    bytes: &[u8],
    values: &mut [f32],
    decode_block: impl Fn(&[u8; BYTES], &mut [f32; LEN]),
) {
    for (block, values) in bytes.as_chunks().0.iter().zip(values.as_chunks_mut().0) {
        decode_block(block, values);
    }
}

fn widen<H: Copy + Default>(bytes: &[u8], values: &mut [f32], from_bytes: impl Fn([u8; 2]) -> H)
where
    [H]: HalfFloatSliceExt,
{
    let mut stage = [H::default(); STAGE_LEN];
    for (pairs, values) in bytes.as_chunks().0.chunks(STAGE_LEN).zip(values.chunks_mut(STAGE_LEN)) {
        for (half, &pair) in stage.iter_mut().zip(pairs) {
            *half = from_bytes(pair);
        }
        stage[..values.len()].convert_to_f32_slice(values);
    }
}

/// Gives each value `scale * level(code)`, where the scales share the block out equally.
fn scaled<const N: usize, const GROUPS: usize>(
    values: &mut [f32; N],
    scales: [f32; GROUPS],
    codes: [u8; N],
    level: impl Fn(u8) -> f32,
) {
    for (i, scale) in scales.into_iter().enumerate() {
        for at in i * (N / GROUPS)..(i + 1) * (N / GROUPS) {
            values[at] = scale * level(codes[at]);
        }
    }
}

fn add<const N: usize, const GROUPS: usize>(values: &mut [f32; N], offsets: [f32; GROUPS]) {
    for (values, offset) in values.chunks_exact_mut(N / GROUPS).zip(offsets) {
        values.iter_mut().for_each(|value| *value += offset);
    }
}

/// The level of a code that is stored with `zero` added.
fn less(zero: u8) -> impl Fn(u8) -> f32 {
    move |code| f32::from(code.wrapping_sub(zero).cast_signed())
}

fn among(levels: &[i8; 16]) -> impl Fn(u8) -> f32 {
    |code| f32::from(levels[usize::from(code & 15)])
}

/// Groups' scales: the block's factor times each group's own code, less `zero`.
fn times<const GROUPS: usize>(factor: f32, codes: [u8; GROUPS], zero: u8) -> [f32; GROUPS] {
    codes.map(|code| factor * less(zero)(code))
}

fn q1_0(block: &[u8; 18], values: &mut [f32; 128]) {
    scaled(values, [half_at(block, 0)], unpack::<1, 1, _>(&block[2..]), |bit| less(1)(2 * bit));
}

fn q2_0(block: &[u8; 18], values: &mut [f32; 64]) {
    scaled(values, [half_at(block, 0)], unpack::<2, 1, _>(&block[2..]), less(1));
}

fn q4_0(block: &[u8; 18], values: &mut [f32; 32]) {
    scaled(values, [half_at(block, 0)], unpack::<4, 16, _>(&block[2..]), less(8));
}

fn q4_1(block: &[u8; 20], values: &mut [f32; 32]) {
    scaled(values, [half_at(block, 0)], unpack::<4, 16, _>(&block[4..]), f32::from);
    add(values, [half_at(block, 2)]);
}

fn five_bits(bytes: &[u8]) -> [u8; 32] {
    join(unpack::<4, 16, _>(&bytes[4..]), 4, unpack::<1, 1, _>(bytes))
}

fn q5_0(block: &[u8; 22], values: &mut [f32; 32]) {
    scaled(values, [half_at(block, 0)], five_bits(&block[2..]), less(16));
}

fn q5_1(block: &[u8; 24], values: &mut [f32; 32]) {
    scaled(values, [half_at(block, 0)], five_bits(&block[4..]), f32::from);
    add(values, [half_at(block, 2)]);
}

fn q8_0(block: &[u8; 34], values: &mut [f32; 32]) {
    scaled(values, [half_at(block, 0)], from_fn(|i| block[2 + i]), less(0));
}

fn q2_k(block: &[u8; 84], values: &mut [f32; 256]) {
    let scales: [_; 16] = times(half_at(block, 80), from_fn(|i| block[i] & 15), 0);
    let offsets: [_; 16] = times(-half_at(block, 82), from_fn(|i| block[i] >> 4), 0);
    scaled(values, scales, unpack::<2, 32, _>(&block[16..]), f32::from);
    add(values, offsets);
}

fn q3_k(block: &[u8; 110], values: &mut [f32; 256]) {
    let scales = join(unpack::<4, 8, 16>(&block[96..]), 4, unpack::<2, 4, _>(&block[104..]));
    let codes = join(unpack::<2, 32, _>(&block[32..]), 2, unpack::<1, 32, _>(block));
    scaled(values, times(half_at(block, 108), scales, 32), codes, less(4));
}

/// What Q4_K and Q5_K share: two f16 factors, then a 6-bit scale and minimum for each group of 32.
fn groups_with_minimum(block: &[u8], values: &mut [f32; 256], codes: [u8; 256]) {
    // The last four groups keep their top two bits in what the first four leave free.
    let six_bits = |early: &[u8], shift: u8| -> [u8; 8] {
        from_fn(|i| if i < 4 { early[i] & 63 } else { block[8 + i] >> shift & 15 | (early[i - 4] >> 6) << 4 })
    };
    scaled(values, times(half_at(block, 0), six_bits(&block[4..], 0), 0), codes, f32::from);
    add(values, times(-half_at(block, 2), six_bits(&block[8..], 4), 0));
}

fn q4_k(block: &[u8; 144], values: &mut [f32; 256]) {
    groups_with_minimum(block, values, unpack::<4, 32, _>(&block[16..]));
}

fn q5_k(block: &[u8; 176], values: &mut [f32; 256]) {
    let codes = join(unpack::<4, 32, _>(&block[48..]), 4, unpack::<1, 32, _>(&block[16..]));
    groups_with_minimum(block, values, codes);
}

fn q6_k(block: &[u8; 210], values: &mut [f32; 256]) {
    let scales: [_; 16] = times(half_at(block, 208), from_fn(|i| block[192 + i]), 0);
    scaled(values, scales, join(unpack::<4, 64, _>(block), 4, unpack::<2, 32, _>(&block[128..])), less(32));
}

fn iq4_nl(block: &[u8; 18], values: &mut [f32; 32]) {
    scaled(values, [half_at(block, 0)], unpack::<4, 16, _>(&block[2..]), among(&IQ4_LEVELS));
}

fn iq4_xs(block: &[u8; 136], values: &mut [f32; 256]) {
    let scales = join(unpack::<4, 1, 8>(&block[4..]), 4, unpack::<2, 1, _>(&block[2..]));
    let codes = unpack::<4, 16, _>(&block[8..]);
    scaled(values, times(half_at(block, 0), scales, 32), codes, among(&IQ4_LEVELS));
}

fn mxfp4(block: &[u8; 17], values: &mut [f32; 32]) {
    scaled(values, [mxfp4_scale(block[0])], unpack::<4, 16, _>(&block[1..]), among(&FP4_LEVELS));
}

fn nvfp4(block: &[u8; 36], values: &mut [f32; 64]) {
    let scales: [_; 4] = from_fn(|i| nvfp4_scale(block[i]));
    scaled(values, scales, unpack::<4, 8, _>(&block[4..]), among(&FP4_LEVELS));
}

/// A byte is a fraction of 256 whose digits in base 3 are codes. They lie in runs, as bits do elsewhere.
fn tq1_0(block: &[u8; 54], values: &mut [f32; 256]) {
    let mut codes = [0; 256];
    let (mut bytes, mut at) = (*block, 0);
    for (run, digits) in [(0..32, 5), (32..48, 5), (48..52, 4)] {
        for _ in 0..digits {
            for byte in &mut bytes[run.clone()] {
                [*byte, codes[at]] = (3 * u16::from(*byte)).to_le_bytes();
                at += 1;
            }
        }
    }
    scaled(values, [half_at(block, 52)], codes, less(1));
}

fn tq2_0(block: &[u8; 66], values: &mut [f32; 256]) {
    scaled(values, [half_at(block, 64)], unpack::<2, 32, _>(block), less(1));
}

/// The IQ types' scales: odd multiples of `factor`.
fn odd<const GROUPS: usize>(factor: f32, codes: [u8; GROUPS]) -> [f32; GROUPS] {
    codes.map(|code| factor * f32::from(2 * code + 1))
}

/// The IQ2 and IQ3 types' levels: entries of a grid, with a sign for each value.
fn signed<const LEN: usize>(
    grid: &[[i8; LEN]],
    entry: impl Fn(usize) -> usize,
    signs: impl Fn(usize) -> u8,
) -> [u8; 256] {
    let mut levels = [0; 256];
    for (i, levels) in levels.as_chunks_mut::<LEN>().0.iter_mut().enumerate() {
        let (magnitudes, signs) = (grid[entry(i)], signs(i * LEN / 8) >> (i * LEN % 8));
        *levels = from_fn(|j| (magnitudes[j] * (1 - 2 * (signs >> j & 1).cast_signed())).cast_unsigned());
    }
    levels
}

/// The signs of the `i`th eight values. Each 32 values have a word of four 7-bit fields and a scale.
fn word_signs(words: &[u8], stride: usize, i: usize) -> u8 {
    let word = u32::from_le_bytes(from_fn(|j| words[i / 4 * stride + j]));
    even_signs((word >> (i % 4 * 7)) as u8)
}

fn wide(low: u8, high: u8) -> usize {
    usize::from(u16::from_le_bytes([low, high]))
}

fn iq2_xxs(block: &[u8; 66], values: &mut [f32; 256]) {
    let scales: [_; 8] = odd(half_at(block, 0) / 8.0, from_fn(|i| block[9 + 8 * i] >> 4));
    let entry = |i| usize::from(block[2 + i / 4 * 8 + i % 4]);
    scaled(values, scales, signed(&IQ2_XXS_GRID, entry, |i| word_signs(&block[6..], 8, i)), less(0));
}

fn iq2_xs(block: &[u8; 74], values: &mut [f32; 256]) {
    let scales = odd(half_at(block, 0) / 8.0, unpack::<4, 1, 16>(&block[66..]));
    let entry = |i| usize::from(word_at(block, 2 + 2 * i) & 511);
    scaled(values, scales, signed(&IQ2_XS_GRID, entry, |i| even_signs(block[3 + 2 * i] >> 1)), less(0));
}

fn iq2_s(block: &[u8; 82], values: &mut [f32; 256]) {
    let scales = odd(half_at(block, 0) / 8.0, unpack::<4, 1, 16>(&block[74..]));
    let high = unpack::<2, 1, 32>(&block[66..]);
    scaled(values, scales, signed(&IQ2_S_GRID, |i| wide(block[2 + i], high[i]), |i| block[34 + i]), less(0));
}

fn iq3_xxs(block: &[u8; 98], values: &mut [f32; 256]) {
    let scales: [_; 8] = odd(half_at(block, 0) / 4.0, from_fn(|i| block[69 + 4 * i] >> 4));
    let levels = signed(&IQ3_XXS_GRID, |i| block[2 + i].into(), |i| word_signs(&block[66..], 4, i));
    scaled(values, scales, levels, less(0));
}

fn iq3_s(block: &[u8; 110], values: &mut [f32; 256]) {
    let scales = odd(half_at(block, 0), unpack::<4, 1, 8>(&block[106..]));
    let high = unpack::<1, 1, 64>(&block[66..]);
    scaled(values, scales, signed(&IQ3_S_GRID, |i| wide(block[2 + i], high[i]), |i| block[74 + i]), less(0));
}

/// The IQ1 types' levels, in eighths: entries of their grid, each shifted up or down by one eighth.
fn shifted(entry: impl Fn(usize) -> usize, down: impl Fn(usize) -> bool) -> [u8; 256] {
    let mut levels = [0; 256];
    for (i, levels) in levels.as_chunks_mut().0.iter_mut().enumerate() {
        let shift = if down(i) { -1 } else { 1 };
        *levels = IQ1_GRID[entry(i)].map(|level| (8 * level + shift).cast_unsigned());
    }
    levels
}

/// Each 32 values have a word: the top three bits of four entries, a scale of three bits, and the shift.
fn iq1_s(block: &[u8; 50], values: &mut [f32; 256]) {
    let field = |group: usize, i: usize| (word_at(block, 34 + 2 * group) >> (3 * i) & 7) as u8;
    let scales: [_; 8] = odd(half_at(block, 0) / 8.0, from_fn(|group| field(group, 4)));
    let levels = shifted(|i| wide(block[2 + i], field(i / 4, i % 4)), |i| field(i / 4, 5) == 1);
    scaled(values, scales, levels, less(0));
}

/// Each entry has a nibble: its top three bits, and its shift. Each 16 values have a scale of three bits.
fn iq1_m(block: &[u8; 56], values: &mut [f32; 256]) {
    let codes: [_; 16] = from_fn(|i| (word_at(block, 48 + i / 4 * 2) >> (i % 4 * 3) & 7) as u8);
    let high = unpack::<4, 1, 32>(&block[32..]);
    let levels = shifted(|i| wide(block[i], high[i] & 7), |i| high[i] >= 8);
    scaled(values, odd(iq1_m_scale(block).to_f32() / 8.0, codes), levels, less(0));
}
