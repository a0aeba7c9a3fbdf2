use fearless_simd::Level;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::bits::halves;
use crate::fp8::{E4M3_MAX, to_e4m3};
use crate::recipes::{Pack, recipe};
use crate::search::Rows;
use crate::{DataType, Error, STAGE_LEN};

/// Encodes `values` into `bytes`, which must be exactly their size.
///
/// A value that the type cannot come near is an error, not a silent infinity: a finite one past
/// F16's range, or for the smaller types also a NaN or an infinity. F32, F16 and BF16 keep
/// NaNs and infinities.
pub fn encode(data_type: DataType, values: &[f32], bytes: &mut [u8]) -> Result<(), Error> {
    encode_weighted(data_type, values, None, bytes)
}

/// Encodes as [`encode`] does, keeping the error low in the columns that matter most.
///
/// `importance` has a weight for each column: the mean square of the inputs that it multiplies.
/// `values` are whole rows of that many columns. The float types and Q8_0 have no use for it.
pub fn encode_weighted(
    data_type: DataType,
    values: &[f32],
    importance: Option<&[f32]>,
    bytes: &mut [u8],
) -> Result<(), Error> {
    data_type.expect_bytes(values.len(), bytes.len())?;
    if let Some(importance) = importance {
        data_type.row_bytes(importance.len())?;
        if !values.len().is_multiple_of(importance.len()) {
            return Err(Error::ImportanceLength { len: values.len(), columns: importance.len() });
        }
        let valid = |weight: &f32| (*weight >= 0.0) & (*weight <= f32::MAX);
        if !importance.iter().fold(true, |all, weight| all & valid(weight))
            && let Some(column) = importance.iter().position(|weight| !valid(weight))
        {
            return Err(Error::Importance { column, weight: importance[column] });
        }
    }
    match data_type {
        DataType::F32 => {
            for (bytes, value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
                *bytes = value.to_le_bytes();
            }
            Ok(())
        }
        DataType::F16 => f16_values(values, bytes),
        DataType::BF16 => {
            narrow(values, bytes, bf16::to_le_bytes);
            Ok(())
        }
        DataType::F8E4M3 => f8_values(values, bytes),
        DataType::Q8_0 => {
            values.as_chunks().0.iter().zip(bytes.as_chunks_mut().0).try_for_each(|(v, b)| q8_0(v, b))
        }
        _ => searched(Level::new(), data_type, values, importance, bytes),
    }
}

/// Encodes a type whose scales are found by search, on the instruction set `level`.
fn searched(
    level: Level,
    data_type: DataType,
    values: &[f32],
    importance: Option<&[f32]>,
    bytes: &mut [u8],
) -> Result<(), Error> {
    let recipe = recipe(data_type).ok_or(Error::CannotEncode(data_type))?;
    within(data_type, values, recipe.search.capacity())?;
    bytes.fill(0);
    let (size, parts) = (data_type.block_bytes(), data_type.block_len() / recipe.group_len);
    let groups = if let Pack::Blocks(_) = recipe.pack { parts } else { 1 };
    let rows = Rows { values, importance, group_len: recipe.group_len, groups, aim: recipe.aim };
    let (places, mut done) = (halves(data_type), 0);
    recipe.search.run(level, &rows, &mut |block| {
        match recipe.pack {
            Pack::Blocks(pack) => {
                let bytes = &mut bytes[done * size..][..size];
                pack(&block, bytes);
                for (&at, factor) in places.iter().zip(block.factors) {
                    bytes[at..at + 2].copy_from_slice(&f16::from_f32(factor).to_le_bytes());
                }
            }
            Pack::Groups(pack) => pack(&block, done % parts, &mut bytes[done / parts * size..][..size]),
        }
        done += 1;
    });
    Ok(())
}

/// Refuses NaNs, and magnitudes above `largest`.
fn within(data_type: DataType, values: &[f32], largest: f32) -> Result<(), Error> {
    let fits = |value: &f32| value.abs() <= largest;
    // A fold has no early exit, so it vectorizes.
    if !values.iter().fold(true, |all, value| all & fits(value))
        && let Some(&value) = values.iter().find(|value| !fits(value))
    {
        return Err(Error::OutOfRange { data_type, value });
    }
    Ok(())
}

fn narrow<H: Copy + Default>(values: &[f32], bytes: &mut [u8], to_bytes: impl Fn(H) -> [u8; 2])
where
    [H]: HalfFloatSliceExt,
{
    let mut stage = [H::default(); STAGE_LEN];
    for (values, pairs) in values.chunks(STAGE_LEN).zip(bytes.as_chunks_mut().0.chunks_mut(STAGE_LEN)) {
        stage[..values.len()].convert_from_f32_slice(values);
        for (pair, &half) in pairs.iter_mut().zip(&stage) {
            *pair = to_bytes(half);
        }
    }
}

fn f16_values(values: &[f32], bytes: &mut [u8]) -> Result<(), Error> {
    // Halfway between the largest f16 and the next power of two, where rounding reaches infinity.
    let overflows = |value: &f32| (65520.0..f32::INFINITY).contains(&value.abs());
    for (values, bytes) in values.chunks(STAGE_LEN).zip(bytes.chunks_mut(2 * STAGE_LEN)) {
        // A fold has no early exit, so it vectorizes.
        if values.iter().fold(false, |any, value| any | overflows(value))
            && let Some(&value) = values.iter().find(|value| overflows(value))
        {
            return Err(Error::OutOfRange { data_type: DataType::F16, value });
        }
        narrow(values, bytes, f16::to_le_bytes);
    }
    Ok(())
}

fn f8_values(values: &[f32], bytes: &mut [u8]) -> Result<(), Error> {
    // Up to half a step above the largest value still rounds to it.
    within(DataType::F8E4M3, values, E4M3_MAX + 16.0)?;
    for (byte, &value) in bytes.iter_mut().zip(values) {
        *byte = to_e4m3(value);
    }
    Ok(())
}

fn q8_0(values: &[f32; 32], block: &mut [u8; 34]) -> Result<(), Error> {
    // Magnitudes order as their bits do, with NaN on top, where `f32::max` would drop it.
    let largest = f32::from_bits(values.iter().fold(0, |top, value| top.max(value.abs().to_bits())));
    let scale = largest / 127.0;
    let stored = f16::from_f32(scale);
    if !stored.is_finite() {
        return Err(Error::OutOfRange { data_type: DataType::Q8_0, value: largest });
    }
    let inverse = Some(scale.recip()).filter(|inverse| inverse.is_finite()).unwrap_or(0.0);
    block[..2].copy_from_slice(&stored.to_le_bytes());
    for (code, value) in block[2..].iter_mut().zip(values) {
        *code = round_to_byte(value * inverse);
    }
    Ok(())
}

/// Rounds halves away from zero, in steps that vectorize on any CPU; `f32::round` is a call on x86-64.
fn round_to_byte(value: f32) -> u8 {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits, with ties to even.
    const SHIFT: f32 = 12_582_912.0;
    let shifted = value.abs() + SHIFT;
    let tie_went_down = value.abs() - (shifted - SHIFT) == 0.5;
    let magnitude = shifted.to_bits().wrapping_add(u32::from(tie_went_down));
    (if value < 0.0 { magnitude.wrapping_neg() } else { magnitude }) as u8
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decode, random_blocks};

    #[test]
    fn every_instruction_set_gives_the_same_bytes() {
        let mut values = vec![0.0; 4096];
        decode(DataType::Q6K, &random_blocks(DataType::Q6K, 4096, 1).unwrap(), &mut values).unwrap();
        let importance: Vec<f32> = values[..512].iter().map(|value| value * value).collect();
        // Zeros of both signs, among other values and alone, and denormals.
        for (i, value) in values[..1024].iter_mut().enumerate() {
            *value =
                [0.0 * *value, value.max(0.0 * *value), value.min(0.0 * *value), 1e-38 * *value][i / 256];
        }
        let best = Level::new();
        let mut others = vec![Level::baseline()];
        #[cfg(target_arch = "x86_64")]
        others.extend(
            [best.as_avx2().map(Level::Avx2), best.as_sse4_2().map(Level::Sse4_2)].into_iter().flatten(),
        );
        others.push(best);
        for data_type in DataType::ALL.into_iter().filter(|&t| recipe(t).is_some()) {
            for importance in [None, Some(&importance[..])] {
                let on = |level| {
                    let mut bytes = vec![0; data_type.row_bytes(values.len()).unwrap()];
                    searched(level, data_type, &values, importance, &mut bytes).unwrap();
                    bytes
                };
                let expected = on(best);
                for &level in &others {
                    assert!(on(level) == expected, "{data_type} on {level:?}");
                }
            }
        }
    }
}
