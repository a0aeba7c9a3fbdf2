//! The types that are plain floats.

use bytemuck::cast;

use super::Float;
use crate::{
    linear::{
        inputs::GROUP,
        panels::{Block, Layout, ROWS},
    },
    simd::Simd,
};

pub struct F32;

impl Layout for F32 {
    type Block = Block<0, GROUP>;
}

impl Float for F32 {
    #[inline(always)]
    fn columns<S: Simd>(s: S, block: &Self::Block, quad: usize) -> impl Fn(usize) -> S::F {
        #[inline(always)]
        move |column| s.as_floats(s.load_words(&block.words[4 * quad + column]))
    }
}

pub struct Half<const BRAIN: bool>;
pub type F16 = Half<false>;
pub type BF16 = Half<true>;

impl<const BRAIN: bool> Layout for Half<BRAIN> {
    type Block = Block<GROUP, 0>;
}

impl<const BRAIN: bool> Float for Half<BRAIN> {
    #[inline(always)]
    fn columns<S: Simd>(s: S, block: &Self::Block, quad: usize) -> impl Fn(usize) -> S::F {
        #[inline(always)]
        move |column| {
            let halves = &block.halves[4 * quad + column];
            if BRAIN { s.load_bf16(halves) } else { s.load_f16(halves) }
        }
    }
}

/// Each half holds two columns.
pub struct F8E4M3;

impl Layout for F8E4M3 {
    type Block = Block<{ GROUP / 2 }, 0>;
}

impl Float for F8E4M3 {
    /// With a zero put after its sign, a value reads as an F16 that is this many times smaller.
    const UNIT: f32 = 256.0;

    #[inline(always)]
    fn columns<S: Simd>(s: S, block: &Self::Block, quad: usize) -> impl Fn(usize) -> S::F {
        let words = s.load_words(&cast([block.halves[2 * quad], block.halves[2 * quad + 1]]));
        let halves = [widen(s, s.shift_left(words, 8)), widen(s, words)];
        #[inline(always)]
        move |column| s.load_f16(&halves[column % 2][column / 2])
    }
}

/// Makes an F16 of the top byte of each half.
#[inline(always)]
fn widen<S: Simd>(s: S, words: S::I) -> [[u16; ROWS]; 2] {
    let magnitudes = s.and(s.shift_right(words, 1), s.splat_word(0x3f80_3f80));
    // Only a NaN, which is all ones, carries into the top bit of the exponent.
    let carries = s.and(s.add_words(magnitudes, s.splat_word(0x0080_0080)), s.splat_word(0x4000_4000));
    cast(s.as_floats(s.or(s.or(magnitudes, carries), s.and(words, s.splat_word(0x8000_8000)))))
}
