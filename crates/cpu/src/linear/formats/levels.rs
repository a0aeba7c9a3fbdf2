//! The types whose nibbles choose among 16 unevenly spaced levels.

use bytemuck::{Pod, Zeroable, must_cast};
use oxherd_quant::codebooks::{FP4_LEVELS, IQ4_LEVELS};

use super::{Quantized, bits, field, nibbles};
use crate::{
    linear::panels::{Block, Layout, ROWS, Transposed},
    simd::Simd,
};

const IQ4_CODES: [u8; 16] = must_cast(IQ4_LEVELS);

/// Twice each 4-bit float, as a code of five bits.
const FP4_CODES: [u8; 16] = {
    let (mut codes, mut index) = ([0; 16], 0);
    while index < 16 {
        codes[index] = (FP4_LEVELS[index] + 16).cast_unsigned();
        index += 1;
    }
    codes
};

/// A scale and four words of nibbles.
pub struct IQ4NL;

impl Layout for IQ4NL {
    type Block = Block<1, 4>;
}

impl Quantized for IQ4NL {
    const BITS: u32 = 8;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, _: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| s.translate(IQ4_CODES, nibbles(s, &block.words, quad))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, _: usize, _: usize) -> S::F {
        s.load_f16(&block.halves[0])
    }
}

/// A factor, the top bit pairs of eight scales, a word of their nibbles, and four words a group.
pub struct IQ4XS;

impl Layout for IQ4XS {
    type Block = Block<2, 33>;
}

impl Quantized for IQ4XS {
    const GROUPS: usize = 8;
    const BITS: u32 = 8;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| s.translate(IQ4_CODES, nibbles(s, &block.words[1 + 4 * group..], quad))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, _: usize) -> S::F {
        // Reading a half as BF16 puts it at the top of a word.
        let high = bits(s, s.as_words(s.load_bf16(&block.halves[1])), 16 + 2 * group, 2);
        let scale = s.or(bits(s, s.load_words(&block.words[0]), 4 * group, 4), s.shift_left(high, 4));
        s.mul(s.load_f16(&block.halves[0]), s.sub(s.to_floats(scale), s.splat(32.0)))
    }
}

/// A power of two and four words of nibbles.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MXFP4 {
    exponents: [u8; ROWS],
    nibbles: Block<0, 4>,
}

impl Transposed for MXFP4 {
    fn set_row(&mut self, lane: usize, bytes: &[u8], _: bool) {
        self.exponents[lane] = bytes[0];
        self.nibbles.set_row(lane, &bytes[1..], false);
    }
}

impl Layout for MXFP4 {
    type Block = Self;
}

impl Quantized for MXFP4 {
    const BITS: u32 = 5;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self, _: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| s.translate(FP4_CODES, nibbles(s, &block.nibbles.words, quad))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self, _: usize, _: usize) -> S::F {
        // The byte is an f32's exponent. Its lowest value, which stands for 2^-127, reads as zero.
        let power = s.as_floats(s.shift_left(s.load_words(&block.exponents.map(u32::from)), 23));
        s.mul(power, s.splat(0.5))
    }
}

/// A word of four unsigned 8-bit floats, each the scale of two words of nibbles.
pub struct NVFP4;

impl Layout for NVFP4 {
    type Block = Block<0, 9>;

    /// The scale that would be NaN stands for zero.
    fn arrange(block: &mut Self::Block) {
        let scales: &mut [u8] = bytemuck::cast_slice_mut(&mut block.words[0]);
        scales.iter_mut().for_each(|scale| *scale = if *scale == 0x7f { 0 } else { *scale });
    }
}

impl Quantized for NVFP4 {
    const GROUPS: usize = 2;
    const BITS: u32 = 5;
    const PARTS: usize = 2;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| {
            let words = &block.words[1 + 4 * group + quad / 4 * 2 + quad % 2];
            s.translate(FP4_CODES, field(s, words, quad / 2 % 2 * 4, 4, 0))
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> S::F {
        let byte = bits(s, s.load_words(&block.words[0]), 16 * group + 8 * part, 7);
        // The exponent's bias is 7, and one more halves the doubled levels.
        let normal = s.as_floats(s.add_words(s.shift_left(byte, 20), s.splat_word((127 - 8) << 23)));
        // This takes the leading one away, and is the smaller just where the scale is subnormal.
        s.min(normal, s.sub(s.add(normal, normal), s.splat(1.0 / 128.0)))
    }
}
