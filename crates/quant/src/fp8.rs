//! The 8-bit floats: E4M3 as a weight and as NVFP4's scale, and MXFP4's power of two.

pub const E4M3_MAX: f32 = 448.0;

/// The low seven bits as four of exponent and three of mantissa, with no pattern set aside for NaN.
fn magnitude(byte: u8) -> f32 {
    match byte & 127 {
        subnormal @ 0..8 => f32::from(subnormal) / 512.0,
        normal => f32::from_bits((u32::from(normal) + (120 << 3)) << 20),
    }
}

pub fn from_e4m3(byte: u8) -> f32 {
    let magnitude = if byte & 127 == 127 { f32::NAN } else { magnitude(byte) };
    f32::from_bits(magnitude.to_bits() | u32::from(byte & 128) << 24)
}

/// Rounds to the nearest, with ties to even. Whatever is larger than [`E4M3_MAX`] becomes that.
#[inline(always)]
pub fn to_e4m3(value: f32) -> u8 {
    let magnitude = value.abs().min(E4M3_MAX);
    let bits = magnitude.to_bits();
    let code = if magnitude < 1.0 / 64.0 {
        // Floats from 2^14 up are spaced as the subnormal codes are.
        (magnitude + 16384.0).to_bits()
    } else {
        ((bits + 0x7_ffff + (bits >> 20 & 1)) >> 20) - (120 << 3)
    };
    code as u8 | (value.to_bits() >> 24) as u8 & 128
}

/// Half of an NVFP4 scale, to suit doubled levels. As in llama.cpp, the sign is ignored and 0x7f is zero.
pub fn nvfp4_scale(byte: u8) -> f32 {
    if byte == 127 { 0.0 } else { 0.5 * magnitude(byte) }
}

/// Half of an MXFP4 scale, to suit doubled levels.
pub fn mxfp4_scale(byte: u8) -> f32 {
    f32::from_bits(if byte < 2 { 0x20_0000 << byte } else { u32::from(byte - 1) << 23 })
}
