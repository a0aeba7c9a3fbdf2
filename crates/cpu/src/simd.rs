//! The few primitives that an instruction set supplies. Every kernel is written once, over these.
//!
//! A vector has 16 lanes on every instruction set, and lanes are summed in one order, so sets that
//! have a fused multiply-add give the same bits as each other.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod grid;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

pub use grid::Grid;
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

pub const LANES: usize = 16;
pub const CACHE_LINE: usize = 64;

/// A vector of floats in memory.
pub type Lanes = [f32; LANES];

/// A group of 32 rounded inputs, none of which is -128.
pub type Quads = [[i8; 4]; 8];

/// A token that proves that an instruction set is there.
///
/// Methods reach their instructions only when inlined into [`vectorize`](Self::vectorize), so all
/// code in between, closures included, must be `#[inline(always)]`.
pub trait Simd: Copy + Send + Sync + 'static {
    /// 16 floats.
    type F: bytemuck::Pod;
    /// 16 words, which are also 64 bytes.
    type I: Copy;
    /// Weight codes in the form that [`dot`](Self::dot) wants.
    type Codes: Copy;

    /// Whether [`mul_add`](Self::mul_add) rounds once.
    const FUSED: bool = true;
    /// How many vectors a kernel can accumulate in without spilling registers.
    const ACCUMULATORS: usize;
    /// How many bytes ahead of its reads a loop over weights prefetches. Left to itself, the
    /// hardware's prefetcher leaves much of the bandwidth unused.
    const PREFETCH_DISTANCE: usize;
    /// Whether [`codes`](Self::codes) adds 128 to signed codes, for want of a signed dot product.
    const RAISES_SIGNED_CODES: bool;
    /// Whether it has [`dot_pair`](Self::dot_pair), which repays pairing the codes if many rows share them.
    const PAIRS_ROWS: bool = false;

    /// Runs `kernel` with the instruction set enabled.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, x: f32) -> Self::F;
    fn load(self, x: &[f32; LANES]) -> Self::F;
    fn load_f16(self, x: &[u16; LANES]) -> Self::F;
    fn load_bf16(self, x: &[u16; LANES]) -> Self::F;
    fn load_bytes(self, x: &[i8; LANES]) -> Self::F;
    /// The table's entry for the low nibble of each byte, or for the high one if `high` is 1.
    fn load_nibbles(self, table: [i8; 16], x: &[u8; LANES], high: usize) -> Self::F;
    /// Writes lane `j` of vector `i` to `target[j][i]`.
    fn transpose(self, x: [Self::F; LANES], target: &mut [Lanes; LANES]);
    fn to_array(self, x: Self::F) -> [f32; LANES];
    fn to_f16(self, x: Self::F) -> [u16; LANES];
    /// `x` holds whole numbers that fit.
    fn to_bytes(self, x: Self::F) -> [i8; LANES];

    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`.
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// Gives `b` where either is NaN, and so does [`min`](Self::min).
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    /// `value`, but zero where `x < limit`.
    fn zero_below(self, x: Self::F, limit: Self::F, value: Self::F) -> Self::F;
    /// Adds lane `i + 8` to lane `i`, then `i + 4`, `i + 2` and `i + 1`.
    fn sum(self, x: Self::F) -> f32;
    fn largest(self, x: Self::F) -> f32;

    fn splat_word(self, x: u32) -> Self::I;
    fn load_words(self, x: &[u32; LANES]) -> Self::I;
    fn as_words(self, x: Self::F) -> Self::I;
    fn as_floats(self, x: Self::I) -> Self::F;
    /// Converts signed words.
    fn to_floats(self, x: Self::I) -> Self::F;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn add_words(self, a: Self::I, b: Self::I) -> Self::I;
    fn add_bytes(self, a: Self::I, b: Self::I) -> Self::I;
    fn shift_left(self, x: Self::I, bits: usize) -> Self::I;
    fn shift_right(self, x: Self::I, bits: usize) -> Self::I;
    fn shift_right_signed(self, x: Self::I, bits: usize) -> Self::I;
    /// Replaces each byte, which is below 16, by that entry of the table.
    fn translate(self, table: [u8; 16], x: Self::I) -> Self::I;
    /// Replaces each signed byte by 1 if it is below -42, by 3 if it is above 42, and otherwise by 2.
    fn thirds(self, x: Self::I) -> Self::I;

    /// Prepares four codes a lane. They are unsigned, except that codes of 8 `bits` are signed.
    fn codes(self, bits: u32, codes: Self::I) -> Self::Codes;
    /// How many [`dot`](Self::dot) steps a partial sum can take before it could overflow. It starts
    /// at zero. With `usize::MAX` it is plain signed words, and may start anywhere.
    fn dot_steps(bits: u32) -> usize;
    /// Adds to each lane its four codes times one quad of the inputs.
    fn dot(self, bits: u32, partial: Self::I, codes: Self::Codes, inputs: &Quads, quad: usize) -> Self::I;
    /// The exact total of a partial sum, as signed words.
    fn dot_finish(self, bits: u32, partial: Self::I) -> Self::I;

    /// Turns the codes of two quads into two halves of the lanes, each with eight codes a lane.
    fn pair_codes(self, _: [Self::Codes; 2]) -> [Self::Codes; 2] {
        unreachable!("the instruction set does not pair rows")
    }
    /// Turns the sums of two rows into those two halves, each with both rows' sums, or back again.
    fn pair_sums(self, _: [Self::I; 2]) -> [Self::I; 2] {
        unreachable!("the instruction set does not pair rows")
    }
    /// Adds one half's codes times two rows' inputs, of this quad and the other of its pair.
    fn dot_pair(self, _partial: Self::I, _: Self::Codes, _inputs: [&Quads; 2], _quad: usize) -> Self::I {
        unreachable!("the instruction set does not pair rows")
    }

    /// Hints that this address, which need not be valid, will be read soon.
    fn prefetch(self, address: *const u8);

    #[inline(always)]
    fn zero(self) -> Self::F {
        self.splat(0.0)
    }

    /// Takes `count` bits of each byte, from bit `from` on, and puts them at bit `to`.
    #[inline(always)]
    fn byte_field(self, x: Self::I, from: usize, count: usize, to: usize) -> Self::I {
        let moved = self.shift_left(self.shift_right(x, from.saturating_sub(to)), to.saturating_sub(from));
        self.and(moved, self.splat_word((((1 << count) - 1) << to) * 0x0101_0101))
    }

    /// Looks up four entries a lane, and sets a byte of `quads` to each value's level number. An
    /// entry's index is a byte of `low`, plus 256 times that byte of `high`.
    #[inline(always)]
    fn look_up(self, grid: &Grid, low: Self::I, high: Self::I, quads: &mut [Self::I]) {
        grid.load(self, low, high, quads);
    }

    /// Loads up to 16 floats, and zeros after them.
    #[inline(always)]
    fn load_some(self, x: &[f32]) -> Self::F {
        if let Some(x) = x.first_chunk() {
            return self.load(x);
        }
        let mut lanes = [0.0; LANES];
        copy_tail(x, &mut lanes);
        self.load(&lanes)
    }

    /// Stores as many lanes as fit.
    #[inline(always)]
    fn store_some(self, x: Self::F, target: &mut [f32]) {
        match target.first_chunk_mut() {
            Some(target) => *target = self.to_array(x),
            None => copy_tail(&self.to_array(x), target),
        }
    }

    #[inline(always)]
    fn abs(self, x: Self::F) -> Self::F {
        self.as_floats(self.and(self.as_words(x), self.splat_word(0x7fff_ffff)))
    }

    /// The coefficients are given from the highest power down.
    #[inline(always)]
    fn polynomial<const N: usize>(self, x: Self::F, coefficients: &[f32; N]) -> Self::F {
        let mut sum = self.splat(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = self.mul_add(sum, x, self.splat(coefficient));
        }
        sum
    }

    /// `2^x` to within a few units in the last place, for `x` from -64 to 64.
    ///
    /// Above that it stays at 2^64. Below it is exactly zero, so masked scores vanish and no
    /// subnormal number, which some processors handle slowly, comes out. NaN stays NaN.
    #[inline(always)]
    fn exp2(self, x: Self::F) -> Self::F {
        const LIMIT: f32 = 64.0;
        // The Taylor series of 2^x, highest power first.
        const SERIES: [f32; 7] = [
            1.540_353e-4,
            1.333_355_8e-3,
            9.618_129e-3,
            5.550_411e-2,
            0.240_226_5,
            std::f32::consts::LN_2,
            1.0,
        ];
        let floor = self.splat(-LIMIT);
        let clamped = self.min(self.splat(LIMIT), self.max(floor, x));
        // The sum's low bits are the nearest whole number plus f32's exponent bias.
        let rounder = self.splat(ROUNDER + 127.0);
        let shifted = self.add(clamped, rounder);
        let fraction = self.sub(clamped, self.sub(shifted, rounder));
        let power = self.polynomial(fraction, &SERIES);
        let whole_power = self.as_floats(self.shift_left(self.as_words(shifted), 23));
        self.zero_below(x, floor, self.mul(power, whole_power))
    }
}

/// Kept out of line, or the compiler sends whole vectors through the same call to `memcpy`.
#[cold]
#[inline(never)]
fn copy_tail(source: &[f32], target: &mut [f32]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target = *source);
}

/// Adding this to a float of magnitude below 2^22 rounds it to a whole number, ties to even.
pub const ROUNDER: f32 = 12_582_912.0;

/// Runs a block with the instruction set enabled. See [`Simd::vectorize`].
macro_rules! vectorized {
    ($simd:expr, $kernel:expr) => {
        $simd.vectorize(
            #[inline(always)]
            || $kernel,
        )
    };
}
pub(crate) use vectorized;

/// Makes the compiler align the calling function's frame. It otherwise spills vectors across cache
/// lines, where each reload costs double.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn align_stack() {
    #[repr(align(64))]
    struct Line;
    std::hint::black_box(&mut std::mem::MaybeUninit::<(Line, u8)>::uninit());
}

/// Defines trait methods whose bodies are intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($self:ident $(, $argument:ident: $type:ty)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name($self $(, $argument: $type)*) $(-> $result)? {
            // SAFETY: `self` exists only where its instructions were detected, and no intrinsic here
            // reads or writes through a pointer.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
