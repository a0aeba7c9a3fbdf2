use half::{bf16, f16};

use crate::bits::{halves, iq1_m_scale, word_at};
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
        BF16 => bytes.as_chunks().0.iter().position(|&b| !bf16::from_le_bytes(b).is_finite()),
        F8E4M3 => blocks.position(|b| b[0] & 0x7f == 0x7f),
        Q8K => blocks.position(|b| !f32::from_le_bytes([b[0], b[1], b[2], b[3]]).is_finite()),
        MXFP4 => blocks.position(|b| b[0] == 0xff),
        IQ1M => blocks.position(|b| !iq1_m_scale(b).is_finite()),
        F16 => bytes.as_chunks().0.iter().position(|&b| !f16::from_le_bytes(b).is_finite()),
        // Every bit pattern of these decodes to a finite number.
        I8 | I16 | I32 | I64 | NVFP4 => None,
        _ => {
            let places = halves(data_type);
            blocks.position(|b| places.iter().any(|&at| !f16::from_bits(word_at(b, at)).is_finite()))
        }
    };
    bad.map_or(Ok(()), |block| Err(Error::NotFinite { data_type, block }))
}
