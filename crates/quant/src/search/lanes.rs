//! Arithmetic on 16 groups of values at once, one in each lane.
//!
//! Only correctly rounded operations appear in the searches, in one order and never fused, so every
//! instruction set gives the same bytes.

use fearless_simd::{f32x16, prelude::*};

pub const LANES: usize = 16;

pub type Lanes<S> = f32x16<S>;

/// `a / b`, or zero where `b` is too small to divide by.
#[inline(always)]
pub fn ratio<S: Simd>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
    b.abs().simd_gt(1e-30).select(a / b, all(a, 0.0))
}

/// `value` in every lane, on the instruction set of `like`.
#[inline(always)]
pub fn all<S: Simd>(like: Lanes<S>, value: f32) -> Lanes<S> {
    Lanes::splat(like.simd, value)
}

/// The nearest whole number from `low` to `high`.
#[inline(always)]
pub fn whole<S: Simd>(value: Lanes<S>, low: f32, high: f32) -> Lanes<S> {
    // Floats of this size have no fraction.
    const SHIFT: f32 = 12_582_912.0;
    value.max(low).min(high) + SHIFT - SHIFT
}

/// Whichever is larger in magnitude, and `a` in a tie.
#[inline(always)]
pub fn larger<S: Simd>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
    b.abs().simd_gt(a.abs()).select(b, a)
}

/// Gives each lane the sum over its block of `groups` lanes.
#[inline(always)]
pub fn block_sum<S: Simd>(value: Lanes<S>, groups: usize) -> Lanes<S> {
    over_blocks::<S, true>(value, groups)
}

/// Gives each lane the value of the largest magnitude in its block of `groups` lanes.
#[inline(always)]
pub fn block_extreme<S: Simd>(value: Lanes<S>, groups: usize) -> Lanes<S> {
    over_blocks::<S, false>(value, groups)
}

#[inline(always)]
fn over_blocks<S: Simd, const SUM: bool>(mut value: Lanes<S>, groups: usize) -> Lanes<S> {
    for _ in 0..groups.ilog2() {
        let (even, odd) = value.deinterleave(value);
        value = if SUM { even + odd } else { larger(even, odd) };
    }
    for _ in 0..groups.ilog2() {
        value = value.zip_low(value);
    }
    value
}

#[inline(always)]
pub fn transpose<S: Simd>(square: &mut [Lanes<S>; LANES]) {
    // Four perfect shuffles exchange the two halves of every value's 8-bit place.
    for _ in 0..4 {
        let old = *square;
        for i in 0..LANES / 2 {
            (square[2 * i], square[2 * i + 1]) = old[i].interleave(old[i + LANES / 2]);
        }
    }
}

/// The numbers that a block's own scale can be.
#[derive(Clone, Copy)]
pub struct Float {
    pub mantissa_bits: u32,
    pub least_normal: f32,
    pub largest: f32,
}

impl Float {
    pub const F16: Self = Self { mantissa_bits: 10, least_normal: 1.0 / 16384.0, largest: 65504.0 };

    #[inline(always)]
    pub fn round<S: Simd>(self, value: Lanes<S>) -> Lanes<S> {
        let value = value.max(-self.largest).min(self.largest);
        let power = Lanes::from_bits(value.to_bits() & 0x7f80_0000).max(self.least_normal);
        // Floats of this size are spaced as the type's are around `value`.
        let shift = power * (3 << (22 - self.mantissa_bits)) as f32;
        value + shift - shift
    }

    /// Rounds a factor of several groups' scales, which can make up for one that is too large but not for zero.
    #[inline(always)]
    pub fn round_factor<S: Simd>(self, value: Lanes<S>) -> Lanes<S> {
        let least = self.least_normal / (1 << self.mantissa_bits) as f32;
        self.round(value.abs().max(least).copysign(value))
    }
}

/// The trial with the least error so far, and the earliest of equals.
pub struct Best<S: Simd, const N: usize> {
    error: Lanes<S>,
    pub found: [Lanes<S>; N],
}

impl<S: Simd, const N: usize> Best<S, N> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self { error: Lanes::splat(simd, f32::INFINITY), found: [Lanes::splat(simd, 0.0); N] }
    }

    #[inline(always)]
    pub fn offer(&mut self, error: Lanes<S>, trial: [Lanes<S>; N]) {
        let better = error.simd_lt(self.error);
        self.error = better.select(error, self.error);
        for (found, trial) in self.found.iter_mut().zip(trial) {
            *found = better.select(trial, *found);
        }
    }
}
