use half::f16;

use crate::bits::{halves, set_iq1_m_scale};
use crate::{DataType, Error, encode};

/// The standard deviation of random weights: a row of 1,024 then keeps its input's magnitude.
const DEVIATION: f32 = 1.0 / 32.0;

/// Seeded data for `len_values` values, for tests and random-weight models.
///
/// Codes and group scales cover their full range. The decoded values are finite, with a mean near
/// zero and a standard deviation near 1/32. The bytes are the same on every platform.
pub fn random_blocks(data_type: DataType, len_values: usize, seed: u64) -> Result<Vec<u8>, Error> {
    random_blocks_of_size(data_type, len_values, seed, DEVIATION)
}

/// Like [`random_blocks`], with a standard deviation near `size`.
pub fn random_blocks_of_size(
    data_type: DataType,
    len_values: usize,
    seed: u64,
    size: f32,
) -> Result<Vec<u8>, Error> {
    use DataType::*;
    let mut bytes = vec![0; data_type.row_bytes(len_values)?];
    let mut random = SplitMix64(seed);
    // The deviation of uniform codes under a scale of 1, and the multiple of the scale that centres
    // them, for the types that store an offset.
    let (deviation, centre) = match data_type {
        F32 | F16 | BF16 | F8E4M3 => {
            let bound = size * 3f32.sqrt();
            let values: Vec<f32> = (0..len_values).map(|_| bound * random.signed_unit()).collect();
            return encode(data_type, &values, &mut bytes).map(|()| bytes);
        }
        MXFP4 => {
            // Doubled codes have a deviation of 5.9, so the exponents 120 and 121 give 0.023 and 0.046.
            let lower = (120.0 + (size / DEVIATION).log2()).round().clamp(0.0, 253.0) as u8;
            for block in bytes.as_chunks_mut::<17>().0 {
                block.fill_with(|| random.next() as u8);
                block[0] = lower + u8::from(block[0] < 72);
            }
            return Ok(bytes);
        }
        NVFP4 => {
            // At the usual size, these scales give deviations from 0.011 to 0.046. None is ever zero.
            let mut scales = [0; 7];
            let steps = [2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0].map(|steps| (steps * size / DEVIATION).max(1.0));
            encode(F8E4M3, &steps.map(|steps| steps / 512.0), &mut scales)?;
            for block in bytes.as_chunks_mut::<36>().0 {
                block.fill_with(|| random.next() as u8);
                block[..4].iter_mut().for_each(|scale| *scale = scales[usize::from(*scale % 7)]);
            }
            return Ok(bytes);
        }
        Q1_0 => (1.0, None),
        Q2_0 | TQ2_0 => (1.22, None),
        TQ1_0 => (0.817, None),
        Q4_0 => (4.64, None),
        Q4_1 => (4.61, Some(-7.5)),
        Q5_0 => (9.25, None),
        Q5_1 => (9.23, Some(-15.5)),
        Q8_0 => (73.9, None),
        Q2K => (13.9, Some(1.5)),
        Q3K => (43.4, None),
        Q4K => (258.0, Some(7.5)),
        Q5K => (527.0, Some(15.5)),
        Q6K => (1366.0, None),
        IQ1S | IQ1M => (7.2, None),
        IQ2XXS => (53.5, None),
        IQ2XS => (55.7, None),
        IQ2S => (56.4, None),
        IQ3XXS => (142.0, None),
        IQ3S => (139.0, None),
        IQ4NL => (67.4, None),
        IQ4XS => (1247.0, None),
        _ => return Err(Error::CannotDecode(data_type)),
    };
    for word in bytes.chunks_mut(8) {
        word.copy_from_slice(&random.next().to_le_bytes()[..word.len()]);
    }
    for block in bytes.chunks_exact_mut(data_type.block_bytes()) {
        // Scales of both signs, as real files have, also cancel the bias of codes such as -8..=7.
        let draw = random.signed_unit();
        let scale = size / deviation * (0.75 + 0.5 * draw.abs()).copysign(draw);
        if data_type == IQ1M {
            set_iq1_m_scale(block, f16::from_f32(scale));
        }
        let offset = centre.map(|centre| scale * centre * (1.0 + 0.1 * random.signed_unit()));
        for (&at, value) in halves(data_type).iter().zip([scale].into_iter().chain(offset)) {
            block[at..at + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
        }
    }
    Ok(bytes)
}

/// A small generator whose stream never changes, so that a seed names the same weights for good.
struct SplitMix64(u64);

impl SplitMix64 {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// Uniform in -1..1.
    fn signed_unit(&mut self) -> f32 {
        (self.next() >> 40) as f32 / 8_388_608.0 - 1.0
    }
}
