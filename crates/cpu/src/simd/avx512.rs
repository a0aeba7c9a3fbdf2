//! AVX-512 with VNNI. A vector is one register.

use std::arch::{asm, x86_64::*};

use bytemuck::cast;

use super::{
    Grid, LANES, Quads, Simd, align_stack,
    avx2::{fold_eight, transpose_quarters},
    intrinsics,
};

#[derive(Clone, Copy)]
pub struct Avx512 {
    /// Whether it has VBMI too, as all but Cascade Lake and Cooper Lake do.
    permutes_bytes: bool,
}

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        found.then_some(Self { permutes_bytes: is_x86_feature_detected!("avx512vbmi") })
    }

    /// [`Simd::look_up`], with 64 entries at a time from each 128 of the table.
    ///
    /// # Safety
    /// The processor must have VBMI.
    #[inline(always)]
    unsafe fn permute(self, grid: &Grid, low: __m512i, high: __m512i, quads: &mut [__m512i]) {
        let eighth_bits = self.and(self.shift_right(low, 7), self.splat_word(0x0101_0101));
        let (pages, mut planes) = (self.or(self.shift_left(high, 1), eighth_bits), [low; 2]);
        for page in 0..grid.len / 128 {
            for (found, plane) in planes.iter_mut().zip(&grid.planes) {
                // SAFETY: passed on to the caller.
                unsafe {
                    let here = _mm512_cmpeq_epi8_mask(pages, _mm512_set1_epi8(page as i8));
                    *found = permute_bytes(*found, here, cast(plane.as_chunks::<128>().0[page]));
                }
            }
        }
        // Each byte takes the eight bits from a place in its pair of words, and keeps the lowest few.
        let places = |entry: usize, steps: u64| {
            cast(
                [0x2020_2020_0000_0000 + 0x0101_0101_0101_0101 * 8 * entry as u64 + (steps << 32 | steps); 8],
            )
        };
        for (index, quad) in quads.iter_mut().enumerate() {
            // SAFETY: as above.
            *quad = unsafe {
                if grid.quads == 2 {
                    let spread = shift_bytes(planes[index % 2], places(index / 2, 0x0604_0200));
                    self.and(spread, self.splat_word(0x0303_0303))
                } else {
                    let places = places(index, 0x0400_0400);
                    let (first, second) = (shift_bytes(planes[0], places), shift_bytes(planes[1], places));
                    self.and(_mm512_mask_mov_epi16(first, 0xaaaa_aaaa, second), self.splat_word(0x0707_0707))
                }
            };
        }
    }

    #[cold]
    #[inline(never)]
    fn load_entries(self, grid: &Grid, low: __m512i, high: __m512i) -> [__m512i; 8] {
        let mut quads = [low; 8];
        super::vectorized!(self, grid.load(self, low, high, &mut quads));
        quads
    }
}

// The next two are VBMI's. As intrinsics, they would need every kernel compiled with it and without.

/// Replaces the chosen bytes by the entries that their low seven bits give.
#[target_feature(enable = "avx512f,avx512bw")]
#[inline]
unsafe fn permute_bytes(mut x: __m512i, chosen: __mmask64, table: [__m512i; 2]) -> __m512i {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("vpermi2b {}{{{}}}, {}, {}", inout(zmm_reg) x, in(kreg) chosen, in(zmm_reg) table[0],
            in(zmm_reg) table[1], options(pure, nomem, nostack, preserves_flags));
    }
    x
}

/// Gives each byte the eight bits of its pair of words that start at its place.
#[target_feature(enable = "avx512f")]
#[inline]
unsafe fn shift_bytes(x: __m512i, places: __m512i) -> __m512i {
    let result;
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("vpmultishiftqb {}, {}, {}", lateout(zmm_reg) result, in(zmm_reg) places, in(zmm_reg) x,
            options(pure, nomem, nostack, preserves_flags));
    }
    result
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
    const RAISES_SIGNED_CODES: bool = true;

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

    #[inline(always)]
    fn look_up(self, grid: &Grid, low: Self::I, high: Self::I, quads: &mut [Self::I]) {
        if self.permutes_bytes {
            // SAFETY: `detect` found VBMI.
            unsafe { self.permute(grid, low, high, quads) };
        } else {
            quads.copy_from_slice(&self.load_entries(grid, low, high)[..quads.len()]);
        }
    }

    intrinsics! {
        fn splat(self, x: f32) -> Self::F { _mm512_set1_ps(x) }
        fn load_f16(self, x: &[u16; LANES]) -> Self::F { _mm512_cvtph_ps(cast(*x)) }
        fn load_bf16(self, x: &[u16; LANES]) -> Self::F {
            self.as_floats(self.shift_left(_mm512_cvtepu16_epi32(cast(*x)), 16))
        }
        fn load_bytes(self, x: &[i8; LANES]) -> Self::F { self.to_floats(_mm512_cvtepi8_epi32(cast(*x))) }
        fn load_nibbles(self, table: [i8; 16], x: &[u8; LANES], high: usize) -> Self::F {
            // The permutation reads only the low four bits of a lane.
            _mm512_permutexvar_ps(self.shift_right(_mm512_cvtepu8_epi32(cast(*x)), 4 * high), self.load_bytes(&table))
        }
        fn transpose(self, x: [Self::F; LANES], target: &mut [[f32; LANES]; LANES]) {
            let mut x = x;
            for four in x.as_chunks_mut().0 {
                *four = transpose_quarters!(*four, _mm512_unpacklo_ps, _mm512_unpackhi_ps, _mm512_shuffle_ps);
            }
            for i in 0..4 {
                let even = [_mm512_shuffle_f32x4::<0x88>(x[i], x[i + 4]), _mm512_shuffle_f32x4::<0x88>(x[i + 8], x[i + 12])];
                let odd = [_mm512_shuffle_f32x4::<0xdd>(x[i], x[i + 4]), _mm512_shuffle_f32x4::<0xdd>(x[i + 8], x[i + 12])];
                for (row, [a, b]) in [(i, even), (i + 4, odd)] {
                    target[row] = cast(_mm512_shuffle_f32x4::<0x88>(a, b));
                    target[row + 8] = cast(_mm512_shuffle_f32x4::<0xdd>(a, b));
                }
            }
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
        fn add_bytes(self, a: Self::I, b: Self::I) -> Self::I { _mm512_add_epi8(a, b) }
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
        fn thirds(self, x: Self::I) -> Self::I {
            let above = _mm512_cmpgt_epi8_mask(x, _mm512_set1_epi8(-43));
            let above = _mm512_mask_mov_epi8(_mm512_set1_epi8(1), above, _mm512_set1_epi8(2));
            _mm512_mask_mov_epi8(above, _mm512_cmpgt_epi8_mask(x, _mm512_set1_epi8(42)), _mm512_set1_epi8(3))
        }

        fn codes(self, bits: u32, codes: Self::I) -> Self::Codes {
            if bits == 8 { _mm512_xor_si512(codes, _mm512_set1_epi8(i8::MIN)) } else { codes }
        }
        fn dot(self, _bits: u32, partial: Self::I, codes: Self::Codes, inputs: &Quads, quad: usize) -> Self::I {
            _mm512_dpbusd_epi32(partial, codes, _mm512_set1_epi32(cast(inputs[quad])))
        }

        fn prefetch(self, address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
