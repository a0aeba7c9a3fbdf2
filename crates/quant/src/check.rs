use crate::{DataType, Error};

/// Looks for NaNs and infinities among the values, or the blocks' scales, of any type.
pub fn check(data_type: DataType, bytes: &[u8]) -> Result<(), Error> {
    use DataType::*;
    let size = data_type.block_bytes();
    if !bytes.len().is_multiple_of(size) {
        return Err(Error::PartialBlock { data_type, bytes: bytes.len() });
    }
    let mut blocks = bytes.chunks_exact(size);
    let bad = match data_type {
        F32 => bytes.as_chunks().0.iter().position(|&b| !f32::from_le_bytes(b).is_finite()),
        F64 => bytes.as_chunks().0.iter().position(|&b| !f64::from_le_bytes(b).is_finite()),
        BF16 => bytes.as_chunks().0.iter().position(|&b| !half::bf16::from_le_bytes(b).is_finite()),
        F8E4M3 => blocks.position(|b| b[0] & 0x7f == 0x7f),
        Q8K => blocks.position(|b| !f32::from_le_bytes([b[0], b[1], b[2], b[3]]).is_finite()),
        MXFP4 => blocks.position(|b| b[0] == 0xff),
        // The scale's four nibbles lie atop the last four 16-bit words.
        IQ1M => blocks.position(|b| bad_half(&[b[49] >> 4 | b[51] & 0xf0, b[53] >> 4 | b[55] & 0xf0], 0)),
        F16 | Q4_0 | Q5_0 | Q8_0 | Q1_0 | Q2_0 | IQ1S | IQ2XXS | IQ2XS | IQ2S | IQ3XXS | IQ3S | IQ4NL
        | IQ4XS => blocks.position(|b| bad_half(b, 0)),
        Q4_1 | Q5_1 | Q8_1 | Q4K | Q5K => blocks.position(|b| bad_half(b, 0) || bad_half(b, 2)),
        Q3K | Q6K | TQ1_0 | TQ2_0 => blocks.position(|b| bad_half(b, size - 2)),
        Q2K => blocks.position(|b| bad_half(b, size - 4) || bad_half(b, size - 2)),
        // Every bit pattern of these decodes to a finite number.
        I8 | I16 | I32 | I64 | NVFP4 => None,
    };
    bad.map_or(Ok(()), |block| Err(Error::NotFinite { data_type, block }))
}

fn bad_half(block: &[u8], at: usize) -> bool {
    !half::f16::from_le_bytes([block[at], block[at + 1]]).is_finite()
}
