//! The K types: blocks of 256 values, whose groups have small whole scales under an F16 factor.

use std::array;

use super::{Quantized, bits, crumbs, field};
use crate::{
    linear::panels::{Block, Layout, ROWS},
    simd::{Portable, Simd},
};

/// The file has a word of top bits for each quad. This makes it a word for each group.
fn by_groups(words: &mut [[u32; ROWS]]) {
    let (s, file): (_, [_; 8]) = (Portable, array::from_fn(|quad| words[quad]));
    for (group, word) in words[..8].iter_mut().enumerate() {
        let bits = (0..8).map(|quad| field(s, &file[quad], group, 1, quad));
        *word = bits.fold([0; ROWS], |all, bits| s.or(all, bits));
    }
}

/// The first bit of a part's byte, in a word that has one for each part of a pair of groups.
#[inline(always)]
fn byte_of(group: usize, part: usize) -> usize {
    group % 2 * 16 + part * 8
}

/// Four words of 4-bit scales and minimums, 16 of codes, and two factors.
pub struct Q2K;

impl Layout for Q2K {
    type Block = Block<2, 20>;
    const HALVES_LAST: bool = true;
}

impl Quantized for Q2K {
    const GROUPS: usize = 8;
    const BITS: u32 = 2;
    const PARTS: usize = 2;
    const OFFSET: bool = true;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| crumbs(s, &block.words[4..], group, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> S::F {
        let scale = bits(s, s.load_words(&block.words[group / 2]), byte_of(group, part), 4);
        s.mul(s.load_f16(&block.halves[0]), s.to_floats(scale))
    }

    #[inline(always)]
    fn offset<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> S::F {
        let minimum = bits(s, s.load_words(&block.words[group / 2]), byte_of(group, part) + 4, 4);
        s.mul(s.mul(s.load_f16(&block.halves[1]), s.splat(-1.0)), s.to_floats(minimum))
    }
}

/// Eight words of top bits, 16 of low bit pairs, two of the scales' nibbles, one of their top bit
/// pairs, and a factor.
pub struct Q3K;

impl Layout for Q3K {
    type Block = Block<1, 27>;
    const HALVES_LAST: bool = true;

    fn arrange(block: &mut Self::Block) {
        by_groups(&mut block.words);
    }
}

impl Quantized for Q3K {
    const GROUPS: usize = 8;
    const BITS: u32 = 3;
    const PARTS: usize = 2;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| s.or(crumbs(s, &block.words[8..], group, quad), field(s, &block.words[group], quad, 1, 2))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> S::F {
        let pair = group / 2;
        let low = field(s, &block.words[24 + pair % 2], pair / 2 * 4, 4, 0);
        let scales = s.or(low, s.shift_left(field(s, &block.words[26], 2 * pair, 2, 0), 4));
        let scale = s.sub(s.to_floats(bits(s, scales, byte_of(group, part), 8)), s.splat(32.0));
        s.mul(s.load_f16(&block.halves[0]), scale)
    }
}

/// The block that Q4_K and Q5_K share: two factors, three words of 6-bit scales and minimums, eight
/// words of fifth bits where there is room, and 32 words of nibbles.
pub struct Large<const WORDS: usize>;
pub type Q4K = Large<35>;
pub type Q5K = Large<43>;

impl<const WORDS: usize> Layout for Large<WORDS> {
    type Block = Block<2, WORDS>;

    /// Gives each pair of groups 24 bits: scale, minimum, scale, minimum. The first three pairs get
    /// the low bits of a word each, and the last their top bytes.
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
            by_groups(&mut block.words[3..]);
        }
    }
}

impl<const WORDS: usize> Large<WORDS> {
    /// A group's scale, or its minimum negated.
    #[inline(always)]
    fn factor<S: Simd>(s: S, block: &Block<2, WORDS>, group: usize, which: usize) -> S::F {
        let mut pair = s.splat_word(0);
        if group / 2 < 3 {
            pair = s.load_words(&block.words[group / 2]);
        } else {
            for word in 0..3 {
                pair =
                    s.or(pair, s.shift_left(s.shift_right(s.load_words(&block.words[word]), 24), 8 * word));
            }
        }
        // The bits stay where they are, and the block's factor is divided to match.
        let unit = 1 << (group % 2 * 12 + which * 6);
        let factor = s.mul(s.load_f16(&block.halves[which]), s.splat([1.0, -1.0][which] / unit as f32));
        s.mul(factor, s.to_floats(s.and(pair, s.splat_word(63 * unit))))
    }
}

impl<const WORDS: usize> Quantized for Large<WORDS> {
    const GROUPS: usize = 8;
    const BITS: u32 = if WORDS == 35 { 4 } else { 5 };
    const OFFSET: bool = true;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| {
            let low = field(s, &block.words[WORDS - 32 + group / 2 * 8 + quad], group % 2 * 4, 4, 0);
            if Self::BITS == 5 { s.or(low, field(s, &block.words[3 + group], quad, 1, 4)) } else { low }
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, _: usize) -> S::F {
        Self::factor(s, block, group, 0)
    }

    #[inline(always)]
    fn offset<S: Simd>(s: S, block: &Self::Block, group: usize, _: usize) -> S::F {
        Self::factor(s, block, group, 1)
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
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| {
            let words = &block.words[4 + (2 * group + quad / 4) * 3..];
            match quad % 4 {
                3 => s.or(
                    field(s, &words[0], 6, 2, 0),
                    s.or(field(s, &words[1], 6, 2, 2), field(s, &words[2], 6, 2, 4)),
                ),
                word => field(s, &words[word], 0, 6, 0),
            }
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> S::F {
        let on_top = s.shift_left(s.load_words(&block.words[group / 2]), 24 - byte_of(group, part));
        s.mul(s.load_f16(&block.halves[0]), s.to_floats(s.shift_right_signed(on_top, 24)))
    }
}
