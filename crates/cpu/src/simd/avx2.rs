//! AVX2 with FMA and F16C, and the same with AVX-VNNI. A vector is a pair of registers.

use std::arch::{asm, x86_64::*};

use bytemuck::cast;

use super::{LANES, Quads, Simd, align_stack, intrinsics};

#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        found.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
#[inline(never)]
fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
    align_stack();
    kernel()
}

#[target_feature(enable = "avx2,fma,f16c,avxvnni")]
#[inline(never)]
fn with_avx_vnni<R>(kernel: impl FnOnce() -> R) -> R {
    align_stack();
    kernel()
}

/// Hides a partial sum from the optimizer, which would otherwise regroup a chain of integer
/// additions into a tree that needs more registers than there are.
#[target_feature(enable = "avx2")]
#[inline]
fn pin(mut x: __m256i) -> __m256i {
    // SAFETY: the assembly is a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) x, options(nomem, nostack, preserves_flags)) };
    x
}

/// Applies an expression to both registers of each named vector.
macro_rules! both {
    ($($vector:ident),+ => $result:expr) => {
        [{ $(let $vector = $vector[0];)+ $result }, { $(let $vector = $vector[1];)+ $result }]
    };
}

/// Folds eight lanes into one: lane `i + 4` into `i`, then `i + 2`, then `i + 1`.
macro_rules! fold_eight {
    ($operation:ident, $x:expr) => {{
        let x = $x;
        let x = $operation(_mm256_castps256_ps128(x), _mm256_extractf128_ps::<1>(x));
        let x = $operation(x, _mm_movehl_ps(x, x));
        _mm_cvtss_f32($operation(x, _mm_movehdup_ps(x)))
    }};
}
pub(super) use fold_eight;

/// Transposes the 4 by 4 floats at each 128 bits of four registers.
macro_rules! transpose_quarters {
    ($x:expr, $low:ident, $high:ident, $shuffle:ident) => {{
        let [a, b, c, d] = $x;
        let [a, b, c, d] = [$low(a, b), $low(c, d), $high(a, b), $high(c, d)];
        [$shuffle::<0x44>(a, b), $shuffle::<0xee>(a, b), $shuffle::<0x44>(c, d), $shuffle::<0xee>(c, d)]
    }};
}
pub(super) use transpose_quarters;

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type F = [__m256; 2];
    type I = [__m256i; 2];
    /// The unsigned codes, and the signed ones that they came from.
    type Codes = (Self::I, Self::I);

    const ACCUMULATORS: usize = 6;
    /// The best on Zen 3, by about 8% over 8 KiB.
    const PREFETCH_DISTANCE: usize = 2048;
    const RAISES_SIGNED_CODES: bool = VNNI;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { with_avx_vnni(kernel) } else { with_avx2(kernel) } }
    }

    #[inline(always)]
    fn load(self, x: &[f32; LANES]) -> Self::F {
        cast(*x)
    }

    #[inline(always)]
    fn load_words(self, x: &[u32; LANES]) -> Self::I {
        cast(*x)
    }

    #[inline(always)]
    fn to_array(self, x: Self::F) -> [f32; LANES] {
        cast(x)
    }

    #[inline(always)]
    fn dot_steps(bits: u32) -> usize {
        // Without VNNI a partial sum is two 16-bit halves, and each step adds two products to each.
        if VNNI || bits == 8 { usize::MAX } else { 1 << (7 - bits) }
    }

    intrinsics! {
        fn splat(self, x: f32) -> Self::F { [_mm256_set1_ps(x); 2] }
        fn load_f16(self, x: &[u16; LANES]) -> Self::F {
            let x: [__m128i; 2] = cast(*x);
            both!(x => _mm256_cvtph_ps(x))
        }
        fn load_bf16(self, x: &[u16; LANES]) -> Self::F {
            let x: [__m128i; 2] = cast(*x);
            self.as_floats(self.shift_left(both!(x => _mm256_cvtepu16_epi32(x)), 16))
        }
        fn load_bytes(self, x: &[i8; LANES]) -> Self::F {
            let x: [i64; 2] = cast(*x);
            self.to_floats(both!(x => _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(x))))
        }
        fn load_nibbles(self, table: [i8; 16], x: &[u8; LANES], high: usize) -> Self::F {
            let codes = _mm_and_si128(_mm_srlv_epi32(cast(*x), _mm_set1_epi32(4 * high as i32)), _mm_set1_epi8(15));
            let levels = _mm_shuffle_epi8(cast(table), codes);
            let levels = [levels, _mm_unpackhi_epi64(levels, levels)];
            self.to_floats(both!(levels => _mm256_cvtepi8_epi32(levels)))
        }
        fn transpose(self, x: [Self::F; LANES], target: &mut [[f32; LANES]; LANES]) {
            let target: &mut [[[f32; 8]; 2]; LANES] = bytemuck::cast_mut(target);
            for (from, to) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
                let x = &x[8 * to..];
                let mut fours = [0, 4].map(|i| [x[i][from], x[i + 1][from], x[i + 2][from], x[i + 3][from]]);
                for four in &mut fours {
                    *four = transpose_quarters!(*four, _mm256_unpacklo_ps, _mm256_unpackhi_ps, _mm256_shuffle_ps);
                }
                for i in 0..4 {
                    target[8 * from + i][to] = cast(_mm256_permute2f128_ps::<0x20>(fours[0][i], fours[1][i]));
                    target[8 * from + i + 4][to] = cast(_mm256_permute2f128_ps::<0x31>(fours[0][i], fours[1][i]));
                }
            }
        }
        fn to_f16(self, x: Self::F) -> [u16; LANES] {
            cast(both!(x => _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)))
        }
        fn to_bytes(self, x: Self::F) -> [i8; LANES] {
            let [low, high] = both!(x => _mm256_cvtps_epi32(x));
            // Packing works within each half of a register, so the quarters come out shuffled.
            let halves = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(low, high));
            cast(_mm_packs_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves)))
        }

        fn add(self, a: Self::F, b: Self::F) -> Self::F { both!(a, b => _mm256_add_ps(a, b)) }
        fn sub(self, a: Self::F, b: Self::F) -> Self::F { both!(a, b => _mm256_sub_ps(a, b)) }
        fn mul(self, a: Self::F, b: Self::F) -> Self::F { both!(a, b => _mm256_mul_ps(a, b)) }
        fn div(self, a: Self::F, b: Self::F) -> Self::F { both!(a, b => _mm256_div_ps(a, b)) }
        fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F {
            both!(a, b, c => _mm256_fmadd_ps(a, b, c))
        }
        fn max(self, a: Self::F, b: Self::F) -> Self::F { both!(a, b => _mm256_max_ps(a, b)) }
        fn min(self, a: Self::F, b: Self::F) -> Self::F { both!(a, b => _mm256_min_ps(a, b)) }
        fn zero_below(self, x: Self::F, limit: Self::F, value: Self::F) -> Self::F {
            both!(x, limit, value => _mm256_and_ps(_mm256_cmp_ps::<_CMP_NLT_UQ>(x, limit), value))
        }
        fn sum(self, x: Self::F) -> f32 { fold_eight!(_mm_add_ps, _mm256_add_ps(x[0], x[1])) }
        fn largest(self, x: Self::F) -> f32 { fold_eight!(_mm_max_ps, _mm256_max_ps(x[0], x[1])) }

        fn splat_word(self, x: u32) -> Self::I { [_mm256_set1_epi32(x.cast_signed()); 2] }
        fn as_words(self, x: Self::F) -> Self::I { both!(x => _mm256_castps_si256(x)) }
        fn as_floats(self, x: Self::I) -> Self::F { both!(x => _mm256_castsi256_ps(x)) }
        fn to_floats(self, x: Self::I) -> Self::F { both!(x => _mm256_cvtepi32_ps(x)) }
        fn and(self, a: Self::I, b: Self::I) -> Self::I { both!(a, b => _mm256_and_si256(a, b)) }
        fn or(self, a: Self::I, b: Self::I) -> Self::I { both!(a, b => _mm256_or_si256(a, b)) }
        fn add_words(self, a: Self::I, b: Self::I) -> Self::I { both!(a, b => _mm256_add_epi32(a, b)) }
        fn add_bytes(self, a: Self::I, b: Self::I) -> Self::I { both!(a, b => _mm256_add_epi8(a, b)) }
        fn shift_left(self, x: Self::I, bits: usize) -> Self::I {
            both!(x => _mm256_sllv_epi32(x, _mm256_set1_epi32(bits as i32)))
        }
        fn shift_right(self, x: Self::I, bits: usize) -> Self::I {
            both!(x => _mm256_srlv_epi32(x, _mm256_set1_epi32(bits as i32)))
        }
        fn shift_right_signed(self, x: Self::I, bits: usize) -> Self::I {
            both!(x => _mm256_srav_epi32(x, _mm256_set1_epi32(bits as i32)))
        }
        fn translate(self, table: [u8; 16], x: Self::I) -> Self::I {
            both!(x => _mm256_shuffle_epi8(cast([table; 2]), x))
        }
        fn thirds(self, x: Self::I) -> Self::I {
            let above = both!(x => _mm256_sub_epi8(_mm256_set1_epi8(1), _mm256_cmpgt_epi8(x, _mm256_set1_epi8(-43))));
            both!(x, above => _mm256_sub_epi8(above, _mm256_cmpgt_epi8(x, _mm256_set1_epi8(42))))
        }

        fn codes(self, bits: u32, codes: Self::I) -> Self::Codes {
            let unsigned = match bits {
                8 if VNNI => both!(codes => _mm256_xor_si256(codes, _mm256_set1_epi8(i8::MIN))),
                8 => both!(codes => _mm256_abs_epi8(codes)),
                _ => codes,
            };
            (unsigned, codes)
        }
        fn dot(self, bits: u32, partial: Self::I, codes: Self::Codes, inputs: &Quads, quad: usize) -> Self::I {
            let (unsigned, signed) = codes;
            let inputs = _mm256_set1_epi32(cast(inputs[quad]));
            if VNNI {
                both!(partial, unsigned => _mm256_dpbusd_avx_epi32(partial, unsigned, inputs))
            } else if bits == 8 {
                // Two products of 255 and 127 would saturate, so the code's sign moves to the input.
                both!(partial, unsigned, signed => {
                    let pairs = _mm256_maddubs_epi16(unsigned, _mm256_sign_epi8(inputs, signed));
                    pin(_mm256_add_epi32(partial, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
                })
            } else {
                both!(partial, unsigned => pin(_mm256_add_epi16(partial, _mm256_maddubs_epi16(unsigned, inputs))))
            }
        }
        fn dot_finish(self, bits: u32, partial: Self::I) -> Self::I {
            if VNNI || bits == 8 {
                return partial;
            }
            both!(partial => _mm256_madd_epi16(partial, _mm256_set1_epi16(1)))
        }

        fn prefetch(self, address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
