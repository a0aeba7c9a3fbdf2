//! Plain Rust, for any processor. The compiler vectorizes what it can.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::{LANES, Quads, Simd};

#[derive(Clone, Copy)]
pub struct Portable;

/// Defines trait methods lane by lane.
macro_rules! lanes {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = |$lane:pat_param| $body:expr;)*) => {$(
        #[inline]
        fn $name(self, $($argument: $type),*) -> $result {
            from_fn(|$lane| $body)
        }
    )*};
}

fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

fn fold(mut x: [f32; LANES], operation: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            x[i] = operation(x[i], x[i + half]);
        }
    }
    x[0]
}

impl Simd for Portable {
    type F = [f32; LANES];
    type I = [u32; LANES];
    /// The low byte of each half of a word, and the high byte.
    type Codes = [[i16; 2 * LANES]; 2];

    /// Wider loops would take longer to compile than those of all the other sets together.
    const ACCUMULATORS: usize = 1;
    const PREFETCH_DISTANCE: usize = 0;
    /// Without the instruction, a fused multiply-add is a slow library call.
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));
    const RAISES_SIGNED_CODES: bool = false;

    #[inline(never)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    lanes! {
        fn splat(x: f32) -> Self::F = |_| x;
        fn load(x: &[f32; LANES]) -> Self::F = |i| x[i];
        fn load_bf16(x: &[u16; LANES]) -> Self::F = |i| f32::from_bits(u32::from(x[i]) << 16);
        fn load_bytes(x: &[i8; LANES]) -> Self::F = |i| x[i].into();
        fn load_nibbles(table: [i8; 16], x: &[u8; LANES], high: usize) -> Self::F =
            |i| table[usize::from(x[i] >> (4 * high) & 15)].into();
        fn to_array(x: Self::F) -> [f32; LANES] = |i| x[i];
        fn to_f16(x: Self::F) -> [u16; LANES] = |i| f16::from_f32(x[i]).to_bits();
        fn to_bytes(x: Self::F) -> [i8; LANES] = |i| x[i] as i8;

        fn add(a: Self::F, b: Self::F) -> Self::F = |i| a[i] + b[i];
        fn sub(a: Self::F, b: Self::F) -> Self::F = |i| a[i] - b[i];
        fn mul(a: Self::F, b: Self::F) -> Self::F = |i| a[i] * b[i];
        fn div(a: Self::F, b: Self::F) -> Self::F = |i| a[i] / b[i];
        fn mul_add(a: Self::F, b: Self::F, c: Self::F) -> Self::F =
            |i| if Self::FUSED { a[i].mul_add(b[i], c[i]) } else { a[i] * b[i] + c[i] };
        fn max(a: Self::F, b: Self::F) -> Self::F = |i| max(a[i], b[i]);
        fn min(a: Self::F, b: Self::F) -> Self::F = |i| if a[i] < b[i] { a[i] } else { b[i] };
        fn zero_below(x: Self::F, limit: Self::F, value: Self::F) -> Self::F =
            |i| if x[i] < limit[i] { 0.0 } else { value[i] };

        fn splat_word(x: u32) -> Self::I = |_| x;
        fn load_words(x: &[u32; LANES]) -> Self::I = |i| x[i];
        fn as_words(x: Self::F) -> Self::I = |i| x[i].to_bits();
        fn as_floats(x: Self::I) -> Self::F = |i| f32::from_bits(x[i]);
        fn to_floats(x: Self::I) -> Self::F = |i| x[i].cast_signed() as f32;
        fn and(a: Self::I, b: Self::I) -> Self::I = |i| a[i] & b[i];
        fn or(a: Self::I, b: Self::I) -> Self::I = |i| a[i] | b[i];
        fn add_words(a: Self::I, b: Self::I) -> Self::I = |i| a[i].wrapping_add(b[i]);
        fn shift_left(x: Self::I, bits: usize) -> Self::I = |i| x[i] << bits;
        fn shift_right(x: Self::I, bits: usize) -> Self::I = |i| x[i] >> bits;
        fn shift_right_signed(x: Self::I, bits: usize) -> Self::I =
            |i| (x[i].cast_signed() >> bits).cast_unsigned();
        fn dot_finish(_bits: u32, partial: Self::I) -> Self::I = |i| partial[i];
    }

    #[inline]
    fn add_bytes(self, a: Self::I, b: Self::I) -> Self::I {
        let [a, b]: [[u8; 4 * LANES]; 2] = cast([a, b]);
        cast(from_fn::<u8, { 4 * LANES }, _>(|i| a[i].wrapping_add(b[i])))
    }

    #[inline]
    fn thirds(self, x: Self::I) -> Self::I {
        let x: [i8; 4 * LANES] = cast(x);
        cast(x.map(|x| 2 + u8::from(x > 42) - u8::from(x < -42)))
    }

    #[inline]
    fn transpose(self, x: [Self::F; LANES], target: &mut [Self::F; LANES]) {
        *target = from_fn(|lane| from_fn(|vector| x[vector][lane]));
    }

    #[inline]
    fn sum(self, x: Self::F) -> f32 {
        fold(x, |a, b| a + b)
    }

    #[inline]
    fn largest(self, x: Self::F) -> f32 {
        fold(x, max)
    }

    #[inline]
    fn dot_steps(_: u32) -> usize {
        usize::MAX
    }

    // The compiler vectorizes the next four when they stand alone, and not within a kernel.

    #[inline(never)]
    fn load_f16(self, x: &[u16; LANES]) -> Self::F {
        x.map(widen)
    }

    #[inline(never)]
    fn translate(self, table: [u8; 16], x: Self::I) -> Self::I {
        cast(cast::<_, [u8; 4 * LANES]>(x).map(|byte| table[usize::from(byte & 15)]))
    }

    /// Codes of fewer than 8 bits read the same as signed bytes.
    #[inline(never)]
    fn codes(self, _: u32, codes: Self::I) -> Self::Codes {
        let halves: [i16; 2 * LANES] = cast(codes);
        [from_fn(|i| halves[i] << 8 >> 8), from_fn(|i| halves[i] >> 8)]
    }

    /// Two products fit in 16 bits, where every processor multiplies many lanes at once.
    #[inline(never)]
    fn dot(self, _: u32, partial: Self::I, [low, high]: Self::Codes, inputs: &Quads, quad: usize) -> Self::I {
        let inputs = inputs[quad];
        let both = |first: usize| -> [i16; 2 * LANES] {
            cast([cast::<_, u32>([i16::from(inputs[first]), i16::from(inputs[first + 2])]); LANES])
        };
        let (even, odd) = (both(0), both(1));
        let pairs: [i32; LANES] =
            cast(from_fn::<_, { 2 * LANES }, _>(|i| low[i] * even[i] + high[i] * odd[i]));
        from_fn(|i| partial[i].wrapping_add_signed((pairs[i] << 16 >> 16) + (pairs[i] >> 16)))
    }

    #[inline]
    fn prefetch(self, _: *const u8) {}
}

/// F16 to f32 with no branch, so that it vectorizes.
#[inline]
fn widen(half: u16) -> f32 {
    let (sign, magnitude) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff));
    let normal = (magnitude << 13) + ((127 - 15) << 23);
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    let finite = if magnitude < 0x0400 { subnormal } else { normal };
    f32::from_bits(sign | finite | if magnitude >= 0x7c00 { 0x7f80_0000 } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widens_every_half_exactly() {
        for bits in 0..=u16::MAX {
            let (ours, expected) = (widen(bits), f16::from_bits(bits).to_f32());
            assert!(
                ours.to_bits() == expected.to_bits() || (ours.is_nan() && expected.is_nan()),
                "{bits:#x}"
            );
        }
    }
}
