//! One unpacker for each weight type.
//!
//! Every quantized type is `scale * code + offset` over groups of 32 values, or halves of them. An
//! unpacker gives those for the 16 rows of a panel at once, and the tile loops do the rest.

use std::array;

use bytemuck::{Pod, Zeroable};

use super::{
    inputs::GROUP,
    panels::{Block, Layout, ROWS, Transposed},
};
use crate::simd::{Portable, Simd};

/// Evaluates one of three expressions, for a float type, a quantized type or one with no kernel. In
/// the first two, `$format` names the type's unpacker.
macro_rules! with_format {
    ($type:expr, $format:ident => $float:expr, $quantized:expr, $other:expr) => {
        with_format!(@ $type, $format, $other,
            F32 $float, F16 $float, BF16 $float,
            Q4_0 $quantized, Q4_1 $quantized, Q5_0 $quantized, Q5_1 $quantized, Q8_0 $quantized,
            Q4K $quantized, Q5K $quantized, Q6K $quantized, MXFP4 $quantized)
    };
    (@ $type:expr, $format:ident, $other:expr, $($name:ident $result:expr),*) => {
        match $type {
            $(oxherd_quant::DataType::$name => {
                type $format = $crate::linear::formats::$name;
                $result
            })*
            _ => $other,
        }
    };
}
pub(super) use with_format;

/// A type that is multiplied in f32. Its block is one group of columns.
pub trait Float: Layout {
    fn column<S: Simd>(s: S, block: &Self::Block, column: usize) -> S::F;
}

/// A type that is multiplied in integers.
pub trait Quantized: Layout {
    /// The number of groups in a block: one, or a multiple of four.
    const GROUPS: usize = 1;
    /// The number of bits in a code. Codes of 8 bits are signed and have no offset.
    const BITS: u32;
    /// 2 where each half of a group has a scale of its own.
    const PARTS: usize = 1;

    /// The codes of columns `4 * quad..` of a group, a byte each.
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize, quad: usize) -> S::I;

    /// The scale and the offset of one part of a group. Both are exact.
    fn factors<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> [S::F; 2];
}

/// Declares types whose blocks need no rearranging.
macro_rules! layouts {
    ($($name:ident: $block:ty,)*) => {$(
        pub struct $name;
        impl Layout for $name {
            type Block = $block;
        }
    )*};
}

layouts! {
    F32: Block<0, GROUP>,
    F16: Block<GROUP, 0>,
    BF16: Block<GROUP, 0>,
    Q8_0: Block<1, 8>,
}

impl Float for F32 {
    #[inline(always)]
    fn column<S: Simd>(s: S, block: &Self::Block, column: usize) -> S::F {
        s.as_floats(s.load_words(&block.words[column]))
    }
}

impl Float for F16 {
    #[inline(always)]
    fn column<S: Simd>(s: S, block: &Self::Block, column: usize) -> S::F {
        s.load_f16(&block.halves[column])
    }
}

impl Float for BF16 {
    #[inline(always)]
    fn column<S: Simd>(s: S, block: &Self::Block, column: usize) -> S::F {
        s.load_bf16(&block.halves[column])
    }
}

/// Takes `count` bits of each byte, from bit `from` on, and puts them at bit `to`.
#[inline(always)]
fn field<S: Simd>(s: S, words: &[u32; ROWS], from: usize, count: usize, to: usize) -> S::I {
    let words = s.load_words(words);
    let moved = s.shift_left(s.shift_right(words, from.saturating_sub(to)), to.saturating_sub(from));
    s.and(moved, s.splat_word((((1 << count) - 1) << to) * 0x0101_0101))
}

/// The block of 32 values that Q4_0, Q4_1, Q5_0 and Q5_1 share: a scale, an offset where there are
/// two halves, a word of fifth bits where there are five words, and 16 bytes of nibbles.
pub struct Small<const HALVES: usize, const WORDS: usize>;
pub type Q4_0 = Small<1, 4>;
pub type Q4_1 = Small<2, 4>;
pub type Q5_0 = Small<1, 5>;
pub type Q5_1 = Small<2, 5>;

impl<const HALVES: usize, const WORDS: usize> Layout for Small<HALVES, WORDS> {
    type Block = Block<HALVES, WORDS>;

    /// The file has column `i`'s fifth bit at bit `i`. This moves it to bit `i / 4` of byte `i % 4`.
    fn arrange(block: &mut Self::Block) {
        if WORDS == 5 {
            for bits in &mut block.words[0] {
                let spread = |quad: u32| ((((*bits >> (4 * quad)) & 15) * 0x0020_4081) & 0x0101_0101) << quad;
                *bits = (0..8).map(spread).sum();
            }
        }
    }
}

impl<const HALVES: usize, const WORDS: usize> Quantized for Small<HALVES, WORDS> {
    const BITS: u32 = WORDS as u32;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, _: usize, quad: usize) -> S::I {
        let low = field(s, &block.words[WORDS - 4 + quad % 4], quad / 4 * 4, 4, 0);
        if WORDS == 5 { s.or(low, field(s, &block.words[0], quad, 1, 4)) } else { low }
    }

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &Self::Block, _: usize, _: usize) -> [S::F; 2] {
        let scale = s.load_f16(&block.halves[0]);
        match block.halves.get(1) {
            Some(offset) => [scale, s.load_f16(offset)],
            None => [scale, s.mul(scale, s.splat(-((1 << (Self::BITS - 1)) as f32)))],
        }
    }
}

impl Quantized for Q8_0 {
    const BITS: u32 = 8;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, _: usize, quad: usize) -> S::I {
        s.load_words(&block.words[quad])
    }

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &Self::Block, _: usize, _: usize) -> [S::F; 2] {
        [s.load_f16(&block.halves[0]), s.zero()]
    }
}

/// The block of 256 values that Q4_K and Q5_K share: two factors, three words of 6-bit scales and
/// minimums, eight words of fifth bits where there is room, and 32 words of nibbles.
pub struct Large<const WORDS: usize>;
pub type Q4K = Large<35>;
pub type Q5K = Large<43>;

impl<const WORDS: usize> Layout for Large<WORDS> {
    type Block = Block<2, WORDS>;

    /// Gives each pair of groups 24 bits: scale, minimum, scale, minimum. The first three pairs get
    /// the low bits of a word each, and the last their top bytes. Each group's fifth bits get a word.
    fn arrange(block: &mut Self::Block) {
        for lane in 0..ROWS {
            let [scales, minimums, late] = [0, 1, 2].map(|word| block.words[word][lane]);
            // In the file, the last four groups keep their top two bits above the first four's values.
            let bytes = |early: u32, late: u32| {
                [early & 0x3f3f_3f3f, (late & 0x0f0f_0f0f) | (early >> 2) & 0x3030_3030]
            };
            let (scales, minimums) = (bytes(scales, late), bytes(minimums, late >> 4));
            let pair = |pair: usize| {
                let two = |bytes: [u32; 2]| bytes[pair / 2] >> (pair % 2 * 16);
                let spread = |two: u32| (two & 0xff) | (two & 0xff00) << 4;
                spread(two(scales)) | spread(two(minimums)) << 6
            };
            for word in 0..3 {
                block.words[word][lane] = pair(word) | (pair(3) >> (8 * word)) << 24;
            }
        }
        if Self::BITS == 5 {
            let (s, file): (_, [_; 8]) = (Portable, array::from_fn(|quad| block.words[3 + quad]));
            for group in 0..8 {
                let bits = (0..8).map(|quad| field(s, &file[quad], group, 1, quad));
                block.words[3 + group] = bits.fold([0; ROWS], |all, bits| s.or(all, bits));
            }
        }
    }
}

impl<const WORDS: usize> Quantized for Large<WORDS> {
    const GROUPS: usize = 8;
    const BITS: u32 = if WORDS == 35 { 4 } else { 5 };

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize, quad: usize) -> S::I {
        let low = field(s, &block.words[WORDS - 32 + group / 2 * 8 + quad], group % 2 * 4, 4, 0);
        if Self::BITS == 5 { s.or(low, field(s, &block.words[3 + group], quad, 1, 4)) } else { low }
    }

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &Self::Block, group: usize, _: usize) -> [S::F; 2] {
        let mut pair = s.splat_word(0);
        if group / 2 < 3 {
            pair = s.load_words(&block.words[group / 2]);
        } else {
            for word in 0..3 {
                pair =
                    s.or(pair, s.shift_left(s.shift_right(s.load_words(&block.words[word]), 24), 8 * word));
            }
        }
        let mut factors = [s.zero(); 2];
        for which in 0..2 {
            // The bits stay where they are, and the block's factor is divided to match.
            let unit = 1 << (group % 2 * 12 + which * 6);
            let factor = s.mul(s.load_f16(&block.halves[which]), s.splat([1.0, -1.0][which] / unit as f32));
            factors[which] = s.mul(factor, s.to_floats(s.and(pair, s.splat_word(63 * unit))));
        }
        factors
    }
}

/// 32 words of nibbles, 16 of top bit pairs, four of signed scales, and a factor.
pub struct Q6K;

impl Layout for Q6K {
    type Block = Block<1, 52>;
    const HALVES_LAST: bool = true;

    /// Regroups the codes so that three words hold four quads: one each in their low six bits, and
    /// the fourth across their top two. Most quads then unpack with one mask. The scales go
    /// first, where the prefetches have reached them by the time they are read.
    fn arrange(block: &mut Self::Block) {
        let (s, file) = (Portable, block.words);
        let codes = |index: usize| {
            let (half, group, quad) = (index / 32, index / 8 % 4, index % 8);
            let low = field(s, &file[half * 16 + group % 2 * 8 + quad], group / 2 * 4, 4, 0);
            s.or(low, field(s, &file[32 + half * 8 + quad], 2 * group, 2, 4))
        };
        block.words[..4].copy_from_slice(&file[48..]);
        for (set, words) in block.words[4..].as_chunks_mut::<3>().0.iter_mut().enumerate() {
            let fourth = codes(4 * set + 3);
            *words = [0, 1, 2].map(|word| s.or(codes(4 * set + word), field(s, &fourth, 2 * word, 2, 6)));
        }
    }
}

impl Quantized for Q6K {
    const GROUPS: usize = 8;
    const BITS: u32 = 6;
    const PARTS: usize = 2;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize, quad: usize) -> S::I {
        let words = &block.words[4 + (2 * group + quad / 4) * 3..];
        match quad % 4 {
            3 => s.or(
                field(s, &words[0], 6, 2, 0),
                s.or(field(s, &words[1], 6, 2, 2), field(s, &words[2], 6, 2, 4)),
            ),
            word => field(s, &words[word], 0, 6, 0),
        }
    }

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> [S::F; 2] {
        let on_top = s.shift_left(s.load_words(&block.words[group / 2]), 24 - group % 2 * 16 - part * 8);
        let scale = s.mul(s.load_f16(&block.halves[0]), s.to_floats(s.shift_right_signed(on_top, 24)));
        [scale, s.mul(scale, s.splat(-32.0))]
    }
}

/// A power of two and 16 bytes of 4-bit floats.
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
    fn codes<S: Simd>(s: S, block: &Self, _: usize, quad: usize) -> S::I {
        // Twice each 4-bit float, plus 12.
        const CODES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];
        s.translate(CODES, field(s, &block.nibbles.words[quad % 4], quad / 4 * 4, 4, 0))
    }

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &Self, _: usize, _: usize) -> [S::F; 2] {
        // The byte is an f32's exponent. Its lowest value, which stands for 2^-127, reads as zero.
        let power = s.as_floats(s.shift_left(s.load_words(&block.exponents.map(u32::from)), 23));
        [s.mul(power, s.splat(0.5)), s.mul(power, s.splat(-6.0))]
    }
}
