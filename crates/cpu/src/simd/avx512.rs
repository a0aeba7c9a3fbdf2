//! AVX-512 with VNNI. A vector is one register.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{LANES, Simd, align_stack, avx2::fold_eight, intrinsics};

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        found.then_some(Self(()))
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
#[inline(never)]
fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
    align_stack();
    kernel()
}

impl Simd for Avx512 {
    type F = __m512;
    type I = __m512i;
    type Codes = __m512i;

    const ACCUMULATORS: usize = 28;
    /// The best on Zen 5.
    const PREFETCH_DISTANCE: usize = 8192;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { with_avx512(kernel) }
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
    fn dot_steps(_: u32) -> usize {
        usize::MAX
    }

    #[inline(always)]
    fn dot_finish(self, _: u32, partial: Self::I) -> Self::I {
        partial
    }

    intrinsics! {
        fn splat(self, x: f32) -> Self::F { _mm512_set1_ps(x) }
        fn load_f16(self, x: &[u16; LANES]) -> Self::F { _mm512_cvtph_ps(cast(*x)) }
        fn load_bf16(self, x: &[u16; LANES]) -> Self::F {
            self.as_floats(self.shift_left(_mm512_cvtepu16_epi32(cast(*x)), 16))
        }
        fn to_f16(self, x: Self::F) -> [u16; LANES] { cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)) }
        fn to_bytes(self, x: Self::F) -> [i8; LANES] { cast(_mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(x))) }

        fn add(self, a: Self::F, b: Self::F) -> Self::F { _mm512_add_ps(a, b) }
        fn sub(self, a: Self::F, b: Self::F) -> Self::F { _mm512_sub_ps(a, b) }
        fn mul(self, a: Self::F, b: Self::F) -> Self::F { _mm512_mul_ps(a, b) }
        fn div(self, a: Self::F, b: Self::F) -> Self::F { _mm512_div_ps(a, b) }
        fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F { _mm512_fmadd_ps(a, b, c) }
        fn max(self, a: Self::F, b: Self::F) -> Self::F { _mm512_max_ps(a, b) }
        fn min(self, a: Self::F, b: Self::F) -> Self::F { _mm512_min_ps(a, b) }
        fn zero_below(self, x: Self::F, limit: Self::F, value: Self::F) -> Self::F {
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_NLT_UQ>(x, limit), value)
        }
        fn sum(self, x: Self::F) -> f32 {
            fold_eight!(_mm_add_ps, _mm256_add_ps(_mm512_castps512_ps256(x), _mm512_extractf32x8_ps::<1>(x)))
        }
        fn largest(self, x: Self::F) -> f32 {
            fold_eight!(_mm_max_ps, _mm256_max_ps(_mm512_castps512_ps256(x), _mm512_extractf32x8_ps::<1>(x)))
        }

        fn splat_word(self, x: u32) -> Self::I { _mm512_set1_epi32(x.cast_signed()) }
        fn as_words(self, x: Self::F) -> Self::I { _mm512_castps_si512(x) }
        fn as_floats(self, x: Self::I) -> Self::F { _mm512_castsi512_ps(x) }
        fn to_floats(self, x: Self::I) -> Self::F { _mm512_cvtepi32_ps(x) }
        fn and(self, a: Self::I, b: Self::I) -> Self::I { _mm512_and_si512(a, b) }
        fn or(self, a: Self::I, b: Self::I) -> Self::I { _mm512_or_si512(a, b) }
        fn add_words(self, a: Self::I, b: Self::I) -> Self::I { _mm512_add_epi32(a, b) }
        fn shift_left(self, x: Self::I, bits: usize) -> Self::I {
            _mm512_sllv_epi32(x, _mm512_set1_epi32(bits as i32))
        }
        fn shift_right(self, x: Self::I, bits: usize) -> Self::I {
            _mm512_srlv_epi32(x, _mm512_set1_epi32(bits as i32))
        }
        fn shift_right_signed(self, x: Self::I, bits: usize) -> Self::I {
            _mm512_srav_epi32(x, _mm512_set1_epi32(bits as i32))
        }
        fn translate(self, table: [u8; 16], x: Self::I) -> Self::I { _mm512_shuffle_epi8(cast([table; 4]), x) }

        fn codes(self, bits: u32, codes: Self::I) -> Self::Codes {
            if bits == 8 { _mm512_xor_si512(codes, _mm512_set1_epi8(i8::MIN)) } else { codes }
        }
        fn dot_start(self, bits: u32, bias: i32) -> Self::I { _mm512_set1_epi32(if bits == 8 { bias } else { 0 }) }
        fn dot(self, _bits: u32, partial: Self::I, codes: Self::Codes, inputs: [i8; 4]) -> Self::I {
            _mm512_dpbusd_epi32(partial, codes, _mm512_set1_epi32(cast(inputs)))
        }

        fn prefetch(self, address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
