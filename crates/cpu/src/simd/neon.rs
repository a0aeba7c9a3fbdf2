//! NEON with the dot product, and the same with i8mm's matrix product. A vector is four registers.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use bytemuck::must_cast as cast;

use super::{LANES, Lanes, Quads, Simd, intrinsics};

#[derive(Clone, Copy)]
pub struct Neon<const I8MM: bool>(());

impl<const I8MM: bool> Neon<I8MM> {
    pub fn detect() -> Option<Self> {
        let found =
            is_aarch64_feature_detected!("dotprod") && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        found.then_some(Self(()))
    }
}

#[target_feature(enable = "dotprod")]
#[inline(never)]
fn with_neon<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "dotprod,i8mm")]
#[inline(never)]
fn with_neon_i8mm<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// Adds to each lane its four codes times the four inputs in lane `LANE`. Its intrinsic is not stable.
#[target_feature(enable = "dotprod")]
#[inline]
fn sdot<const LANE: usize>(mut sums: uint32x4_t, codes: uint32x4_t, inputs: uint32x4_t) -> uint32x4_t {
    // SAFETY: the instruction uses only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
            inout(vreg) sums, in(vreg) codes, in(vreg) inputs, const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Adds to lane `2 * i + j` the product of the `i`th eight inputs and the `j`th eight codes.
#[target_feature(enable = "i8mm")]
#[inline]
fn smmla(mut sums: uint32x4_t, inputs: uint32x4_t, codes: uint32x4_t) -> uint32x4_t {
    // SAFETY: the instruction uses only these registers.
    unsafe {
        asm!(
            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) inputs, in(vreg) codes,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Applies an expression to all four registers of each named vector.
macro_rules! each {
    ($($vector:ident),+ => $result:expr) => {
        [
            { $(let $vector = $vector[0];)+ $result },
            { $(let $vector = $vector[1];)+ $result },
            { $(let $vector = $vector[2];)+ $result },
            { $(let $vector = $vector[3];)+ $result },
        ]
    };
}

/// The same, with the registers taken as bytes.
macro_rules! each_as_bytes {
    ($($vector:ident),+ => $result:expr) => {
        each!($($vector),+ => { $(let $vector = vreinterpretq_u8_u32($vector);)+ vreinterpretq_u32_u8($result) })
    };
}

/// Folds 16 lanes into one, in the order of [`Simd::sum`].
macro_rules! fold {
    ($operation:ident, $x:expr) => {{
        let x = $operation($operation($x[0], $x[2]), $operation($x[1], $x[3]));
        let x = $operation(x, vextq_f32::<2>(x, x));
        vgetq_lane_f32::<0>($operation(x, vrev64q_f32(x)))
    }};
}

/// `fmax` would give NaN where `a` is one.
#[target_feature(enable = "neon")]
#[inline]
fn max(a: float32x4_t, b: float32x4_t) -> float32x4_t {
    vbslq_f32(vcgtq_f32(a, b), a, b)
}

/// Turns the halves `[a0, a1]` and `[b0, b1]` into `[a0, b0]` and `[a1, b1]`.
#[target_feature(enable = "neon")]
#[inline]
fn trade_halves(a: uint32x4_t, b: uint32x4_t) -> [uint32x4_t; 2] {
    let (a, b) = (vreinterpretq_u64_u32(a), vreinterpretq_u64_u32(b));
    [vreinterpretq_u32_u64(vzip1q_u64(a, b)), vreinterpretq_u32_u64(vzip2q_u64(a, b))]
}

/// The 16 inputs that a quad lies among.
#[inline(always)]
fn four_quads(inputs: &Quads, quad: usize) -> uint32x4_t {
    cast(inputs.as_chunks::<4>().0[quad / 4])
}

impl<const I8MM: bool> Simd for Neon<I8MM> {
    type F = [float32x4_t; 4];
    type I = [uint32x4_t; 4];
    /// Codes of fewer than 8 bits read the same as signed bytes, so one signed product serves all.
    type Codes = Self::I;

    const ACCUMULATORS: usize = 6;
    /// AVX2's, since it has not been tuned on a processor.
    const PREFETCH_DISTANCE: usize = 2048;
    const RAISES_SIGNED_CODES: bool = false;
    const PAIRS_ROWS: bool = I8MM;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { if I8MM { with_neon_i8mm(kernel) } else { with_neon(kernel) } }
    }

    #[inline(always)]
    fn load(self, x: &[f32; LANES]) -> Self::F {
        let x: &[[f32; 4]; 4] = bytemuck::must_cast_ref(x);
        each!(x => cast(x))
    }

    #[inline(always)]
    fn load_words(self, x: &[u32; LANES]) -> Self::I {
        self.as_words(self.load(bytemuck::must_cast_ref(x)))
    }

    #[inline(always)]
    fn to_array(self, x: Self::F) -> [f32; LANES] {
        cast(x)
    }

    #[inline(always)]
    fn codes(self, _: u32, codes: Self::I) -> Self::Codes {
        codes
    }

    #[inline(always)]
    fn dot_steps(_: u32) -> usize {
        usize::MAX
    }

    #[inline(always)]
    fn dot_finish(self, _: u32, partial: Self::I) -> Self::I {
        partial
    }

    intrinsics! {
        fn splat(self, x: f32) -> Self::F { [vdupq_n_f32(x); 4] }
        fn load_f16(self, x: &[u16; LANES]) -> Self::F {
            let [a, b] = cast::<_, [uint16x8_t; 2]>(*x);
            let (a, b) = (vreinterpretq_f16_u16(a), vreinterpretq_f16_u16(b));
            [vcvt_f32_f16(vget_low_f16(a)), vcvt_high_f32_f16(a), vcvt_f32_f16(vget_low_f16(b)), vcvt_high_f32_f16(b)]
        }
        fn load_bf16(self, x: &[u16; LANES]) -> Self::F {
            let ([a, b], zero) = (cast::<_, [uint16x8_t; 2]>(*x), vdupq_n_u16(0));
            let x = [vzip1q_u16(zero, a), vzip2q_u16(zero, a), vzip1q_u16(zero, b), vzip2q_u16(zero, b)];
            each!(x => vreinterpretq_f32_u16(x))
        }
        fn load_bytes(self, x: &[i8; LANES]) -> Self::F {
            let x: int8x16_t = cast(*x);
            let (a, b) = (vmovl_s8(vget_low_s8(x)), vmovl_high_s8(x));
            let x = [vmovl_s16(vget_low_s16(a)), vmovl_high_s16(a), vmovl_s16(vget_low_s16(b)), vmovl_high_s16(b)];
            each!(x => vcvtq_f32_s32(x))
        }
        fn load_nibbles(self, table: [i8; 16], x: &[u8; LANES], high: usize) -> Self::F {
            // A byte is exact in BF16, so two look-ups give its float with no conversion.
            let codes = vandq_u8(vshlq_u8(cast(*x), vdupq_n_s8(-4 * high as i8)), vdupq_n_u8(15));
            let mut planes = [[0; 16]; 2];
            for code in 0..16 {
                [.., planes[0][code], planes[1][code]] = f32::from(table[code]).to_le_bytes();
            }
            let (low, high) = (vqtbl1q_u8(cast(planes[0]), codes), vqtbl1q_u8(cast(planes[1]), codes));
            self.load_bf16(&cast([vzip1q_u8(low, high), vzip2q_u8(low, high)]))
        }
        fn transpose(self, x: [Self::F; LANES], target: &mut [Lanes; LANES]) {
            let target: &mut [[[f32; 4]; 4]; LANES] = bytemuck::must_cast_mut(target);
            for to in 0..4 {
                for from in 0..4 {
                    let x = &x[4 * to..];
                    let [a, b, c, d] = [x[0][from], x[1][from], x[2][from], x[3][from]];
                    let [a, b, c, d] = [vzip1q_f32(a, c), vzip1q_f32(b, d), vzip2q_f32(a, c), vzip2q_f32(b, d)];
                    let rows = [vzip1q_f32(a, b), vzip2q_f32(a, b), vzip1q_f32(c, d), vzip2q_f32(c, d)];
                    for row in 0..4 {
                        target[4 * from + row][to] = cast(rows[row]);
                    }
                }
            }
        }
        fn to_f16(self, x: Self::F) -> [u16; LANES] { cast(each!(x => vreinterpret_u16_f16(vcvt_f16_f32(x)))) }
        fn to_bytes(self, x: Self::F) -> [i8; LANES] {
            let [a, b, c, d] = each!(x => vreinterpretq_s8_s32(vcvtnq_s32_f32(x)));
            cast(vuzp1q_s8(vuzp1q_s8(a, b), vuzp1q_s8(c, d)))
        }

        fn add(self, a: Self::F, b: Self::F) -> Self::F { each!(a, b => vaddq_f32(a, b)) }
        fn sub(self, a: Self::F, b: Self::F) -> Self::F { each!(a, b => vsubq_f32(a, b)) }
        fn mul(self, a: Self::F, b: Self::F) -> Self::F { each!(a, b => vmulq_f32(a, b)) }
        fn div(self, a: Self::F, b: Self::F) -> Self::F { each!(a, b => vdivq_f32(a, b)) }
        fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F { each!(a, b, c => vfmaq_f32(c, a, b)) }
        fn max(self, a: Self::F, b: Self::F) -> Self::F { each!(a, b => max(a, b)) }
        fn min(self, a: Self::F, b: Self::F) -> Self::F { each!(a, b => vbslq_f32(vcltq_f32(a, b), a, b)) }
        fn zero_below(self, x: Self::F, limit: Self::F, value: Self::F) -> Self::F {
            each!(x, limit, value => vbslq_f32(vcltq_f32(x, limit), vdupq_n_f32(0.0), value))
        }
        fn sum(self, x: Self::F) -> f32 { fold!(vaddq_f32, x) }
        fn largest(self, x: Self::F) -> f32 { fold!(max, x) }

        fn splat_word(self, x: u32) -> Self::I { [vdupq_n_u32(x); 4] }
        fn as_words(self, x: Self::F) -> Self::I { each!(x => vreinterpretq_u32_f32(x)) }
        fn as_floats(self, x: Self::I) -> Self::F { each!(x => vreinterpretq_f32_u32(x)) }
        fn to_floats(self, x: Self::I) -> Self::F { each!(x => vcvtq_f32_s32(vreinterpretq_s32_u32(x))) }
        fn and(self, a: Self::I, b: Self::I) -> Self::I { each!(a, b => vandq_u32(a, b)) }
        fn or(self, a: Self::I, b: Self::I) -> Self::I { each!(a, b => vorrq_u32(a, b)) }
        fn add_words(self, a: Self::I, b: Self::I) -> Self::I { each!(a, b => vaddq_u32(a, b)) }
        fn add_bytes(self, a: Self::I, b: Self::I) -> Self::I { each_as_bytes!(a, b => vaddq_u8(a, b)) }
        fn shift_left(self, x: Self::I, bits: usize) -> Self::I { each!(x => vshlq_u32(x, vdupq_n_s32(bits as i32))) }
        fn shift_right(self, x: Self::I, bits: usize) -> Self::I {
            each!(x => vshlq_u32(x, vdupq_n_s32(-(bits as i32))))
        }
        fn shift_right_signed(self, x: Self::I, bits: usize) -> Self::I {
            each!(x => vreinterpretq_u32_s32(vshlq_s32(vreinterpretq_s32_u32(x), vdupq_n_s32(-(bits as i32)))))
        }
        fn byte_field(self, x: Self::I, from: usize, count: usize, to: usize) -> Self::I {
            // Bytes shift on their own, so the compiler drops the mask of a high nibble.
            let (shift, mask) = (vdupq_n_s8(to as i8 - from as i8), vdupq_n_u8((((1_u32 << count) - 1) << to) as u8));
            each_as_bytes!(x => vandq_u8(vshlq_u8(x, shift), mask))
        }
        fn translate(self, table: [u8; 16], x: Self::I) -> Self::I { each_as_bytes!(x => vqtbl1q_u8(cast(table), x)) }
        fn thirds(self, x: Self::I) -> Self::I {
            // A comparison that holds gives -1.
            each_as_bytes!(x => {
                let x = vreinterpretq_s8_u8(x);
                vsubq_u8(vsubq_u8(vdupq_n_u8(1), vcgtq_s8(x, vdupq_n_s8(-43))), vcgtq_s8(x, vdupq_n_s8(42)))
            })
        }

        fn dot(self, _bits: u32, partial: Self::I, codes: Self::Codes, inputs: &Quads, quad: usize) -> Self::I {
            let inputs = four_quads(inputs, quad);
            match quad % 4 {
                0 => each!(partial, codes => sdot::<0>(partial, codes, inputs)),
                1 => each!(partial, codes => sdot::<1>(partial, codes, inputs)),
                2 => each!(partial, codes => sdot::<2>(partial, codes, inputs)),
                _ => each!(partial, codes => sdot::<3>(partial, codes, inputs)),
            }
        }
        fn pair_codes(self, codes: [Self::Codes; 2]) -> [Self::Codes; 2] {
            let [a, b] = codes;
            [each!(a, b => vzip1q_u32(a, b)), each!(a, b => vzip2q_u32(a, b))]
        }
        fn pair_sums(self, sums: [Self::I; 2]) -> [Self::I; 2] {
            let [a, b] = sums;
            let traded = each!(a, b => trade_halves(a, b));
            [each!(traded => traded[0]), each!(traded => traded[1])]
        }
        fn dot_pair(self, partial: Self::I, codes: Self::Codes, inputs: [&Quads; 2], quad: usize) -> Self::I {
            if !I8MM {
                unreachable!("only i8mm pairs rows");
            }
            let inputs = trade_halves(four_quads(inputs[0], quad), four_quads(inputs[1], quad))[quad / 2 % 2];
            each!(partial, codes => smmla(partial, inputs, codes))
        }

        fn prefetch(self, address: *const u8) {
            asm!("prfm pldl1keep, [{0}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        }
    }
}
