//! The types that have one F16 scale for a short block of evenly spaced codes.

use super::{Quantized, by_quads, crumbs, each_byte, field, nibbles, swap_places};
use crate::{
    linear::panels::{Block, Layout},
    simd::Simd,
};

/// The block of 32 values that Q4_0, Q4_1, Q5_0 and Q5_1 share: a scale, an offset where there are
/// two halves, a word of fifth bits where there are five words, and 16 bytes of nibbles.
pub struct Small<const HALVES: usize, const WORDS: usize>;
pub type Q4_0 = Small<1, 4>;
pub type Q4_1 = Small<2, 4>;
pub type Q5_0 = Small<1, 5>;
pub type Q5_1 = Small<2, 5>;

impl<const HALVES: usize, const WORDS: usize> Layout for Small<HALVES, WORDS> {
    type Block = Block<HALVES, WORDS>;

    fn arrange(block: &mut Self::Block) {
        if WORDS == 5 {
            block.words[0] = block.words[0].map(by_quads);
        }
    }
}

impl<const HALVES: usize, const WORDS: usize> Quantized for Small<HALVES, WORDS> {
    const BITS: u32 = WORDS as u32;
    const OFFSET: bool = HALVES == 2;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, _: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| {
            let low = nibbles(s, &block.words[WORDS - 4..], quad);
            if WORDS == 5 { s.or(low, field(s, &block.words[0], quad, 1, 4)) } else { low }
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, _: usize, _: usize) -> S::F {
        s.load_f16(&block.halves[0])
    }

    #[inline(always)]
    fn offset<S: Simd>(s: S, block: &Self::Block, _: usize, _: usize) -> S::F {
        s.load_f16(&block.halves[HALVES - 1])
    }
}

pub struct Q8_0;

impl Layout for Q8_0 {
    type Block = Block<1, 8>;
}

impl Quantized for Q8_0 {
    const BITS: u32 = 8;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, _: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| s.load_words(&block.words[quad])
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, _: usize, _: usize) -> S::F {
        s.load_f16(&block.halves[0])
    }
}

/// A scale and 128 signs.
pub struct Q1_0;

impl Layout for Q1_0 {
    type Block = Block<1, 4>;

    fn arrange(block: &mut Self::Block) {
        block.words.as_flattened_mut().iter_mut().for_each(|word| *word = by_quads(*word));
    }
}

impl Quantized for Q1_0 {
    const GROUPS: usize = 4;
    const BITS: u32 = 2;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| s.or(field(s, &block.words[group], quad, 1, 1), s.splat_word(each_byte(1)))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, _: usize, _: usize) -> S::F {
        s.load_f16(&block.halves[0])
    }
}

/// The block that Q2_0 and TQ2_0 share: a scale, and codes of two bits that stand for -1 to 2.
pub struct TwoBits<const WORDS: usize>;
pub type Q2_0 = TwoBits<4>;
pub type TQ2_0 = TwoBits<16>;

impl<const WORDS: usize> Layout for TwoBits<WORDS> {
    type Block = Block<1, WORDS>;
    const HALVES_LAST: bool = WORDS == 16;

    /// Negates the scale and the values, which then run from -2 to 1 like other codes of two bits.
    /// Q2_0 has a quad in each byte, which is spread over the word's four.
    fn arrange(block: &mut Self::Block) {
        block.halves[0].iter_mut().for_each(|scale| *scale ^= 0x8000);
        for word in block.words.as_flattened_mut() {
            *word = if WORDS == 16 { !*word } else { swap_places(swap_places(!*word, 1, 3), 2, 4) };
        }
    }
}

impl<const WORDS: usize> Quantized for TwoBits<WORDS> {
    const GROUPS: usize = WORDS / 2;
    const BITS: u32 = 2;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| match WORDS {
            16 => crumbs(s, &block.words, group, quad),
            _ => field(s, &block.words[2 * group + quad / 4], quad % 4 * 2, 2, 0),
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, _: usize, _: usize) -> S::F {
        s.load_f16(&block.halves[0])
    }
}
