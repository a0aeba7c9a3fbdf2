use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::{DataType, Error, STAGE_LEN};

/// Decodes `bytes`, at any alignment, into `values`, which must be exactly as many.
pub fn decode(data_type: DataType, bytes: &[u8], values: &mut [f32]) -> Result<(), Error> {
    data_type.expect_bytes(values.len(), bytes.len())?;
    match data_type {
        DataType::F32 => blocks(bytes, values, |b, v| *v = [f32::from_le_bytes(*b)]),
        DataType::F16 => widen(bytes, values, f16::from_le_bytes),
        DataType::BF16 => widen(bytes, values, bf16::from_le_bytes),
        DataType::Q4_0 => blocks(bytes, values, q4_0),
        DataType::Q4_1 => blocks(bytes, values, q4_1),
        DataType::Q5_0 => blocks(bytes, values, q5_0),
        DataType::Q5_1 => blocks(bytes, values, q5_1),
        DataType::Q8_0 => blocks(bytes, values, q8_0),
        DataType::Q4K => blocks(bytes, values, q4_k),
        DataType::Q5K => blocks(bytes, values, q5_k),
        DataType::Q6K => blocks(bytes, values, q6_k),
        DataType::MXFP4 => blocks(bytes, values, mxfp4),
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

fn half_at(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// Code `i` of a run whose first half lies in the low nibbles of `bytes`, and whose second in the high.
fn nibble(bytes: &[u8], i: usize) -> u8 {
    if i < bytes.len() { bytes[i] & 15 } else { bytes[i - bytes.len()] >> 4 }
}

/// Code `i` of 32, from four bytes of fifth bits followed by sixteen of nibbles.
fn five_bits(bytes: &[u8], i: usize) -> u8 {
    nibble(&bytes[4..], i) | ((bytes[i / 8] >> (i % 8)) & 1) << 4
}

fn fill(values: &mut [f32], value: impl Fn(usize) -> f32) {
    for (i, slot) in values.iter_mut().enumerate() {
        *slot = value(i);
    }
}

fn q4_0(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    fill(values, |i| scale * (f32::from(nibble(&block[2..], i)) - 8.0));
}

fn q4_1(block: &[u8; 20], values: &mut [f32; 32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    fill(values, |i| scale * f32::from(nibble(&block[4..], i)) + offset);
}

fn q5_0(block: &[u8; 22], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    fill(values, |i| scale * (f32::from(five_bits(&block[2..], i)) - 16.0));
}

fn q5_1(block: &[u8; 24], values: &mut [f32; 32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    fill(values, |i| scale * f32::from(five_bits(&block[4..], i)) + offset);
}

fn q8_0(block: &[u8; 34], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    fill(values, |i| scale * f32::from(block[2 + i].cast_signed()));
}

/// A power of two, then 4-bit floats of a sign, two exponent bits and one mantissa bit.
fn mxfp4(block: &[u8; 17], values: &mut [f32; 32]) {
    const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
    let scale = 2f64.powi(i32::from(block[0]) - 128) as f32;
    fill(values, |i| scale * f32::from(DOUBLED[usize::from(nibble(&block[1..], i))]));
}

/// What Q4_K and Q5_K share: two f16 factors, then a 6-bit scale and minimum for each group of 32.
fn groups_with_minimum(block: &[u8], values: &mut [f32; 256], code: impl Fn(usize, usize) -> u8) {
    let (scale_factor, minimum_factor) = (half_at(block, 0), half_at(block, 2));
    let (scales, minimums, late) = (&block[4..8], &block[8..12], &block[12..16]);
    for (group, values) in values.chunks_exact_mut(32).enumerate() {
        // The last four groups keep their top two bits in what the first four leave free.
        let six_bits = |early: &[u8], shift: u8| match group.checked_sub(4) {
            None => early[group] & 63,
            Some(g) => ((late[g] >> shift) & 15) | (early[g] >> 6) << 4,
        };
        let scale = scale_factor * f32::from(six_bits(scales, 0));
        let minimum = minimum_factor * f32::from(six_bits(minimums, 4));
        fill(values, |i| scale * f32::from(code(group, i)) - minimum);
    }
}

/// Each pair of groups shares 32 bytes, the even group in the low nibbles.
fn paired_nibble(bytes: &[u8], group: usize, i: usize) -> u8 {
    (bytes[group / 2 * 32 + i] >> (group % 2 * 4)) & 15
}

fn q4_k(block: &[u8; 144], values: &mut [f32; 256]) {
    groups_with_minimum(block, values, |group, i| paired_nibble(&block[16..], group, i));
}

fn q5_k(block: &[u8; 176], values: &mut [f32; 256]) {
    groups_with_minimum(block, values, |group, i| {
        paired_nibble(&block[48..], group, i) | ((block[16 + i] >> group) & 1) << 4
    });
}

/// Each half of the block has 64 bytes of nibbles and 32 of top bit pairs; scales cover 16 values.
fn q6_k(block: &[u8; 210], values: &mut [f32; 256]) {
    let factor = half_at(block, 208);
    for (group, values) in values.chunks_exact_mut(16).enumerate() {
        let scale = factor * f32::from(block[192 + group].cast_signed());
        let (half, start) = (group / 8, group % 8 * 16);
        let low = &block[half * 64 + start % 64..][..16];
        let high = &block[128 + half * 32 + start % 32..][..16];
        fill(values, |i| {
            let code = ((low[i] >> (start / 64 * 4)) & 15) | ((high[i] >> (start / 32 * 2)) & 3) << 4;
            scale * (f32::from(code) - 32.0)
        });
    }
}
