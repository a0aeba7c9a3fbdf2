//! IQ2 and IQ3: magnitudes that come from a table, four or eight at a time, and a sign for each.
//!
//! The five types differ in their tables and in where the file keeps each field. All are repacked
//! into one layout, so they share an unpacker.

use std::{array, marker::PhantomData};

use oxherd_quant::codebooks;

use super::{Quantized, bits, by_quads, each_byte, field, odd_multiple};
use crate::{
    linear::panels::{Block, Layout, ROWS},
    simd::{Grid, Simd},
};

type Words = [u32; ROWS];

/// One type's constants, and its layout in the file.
pub trait Kind: Sized {
    const GRID: &'static Grid;
    const BITS: u32;
    const PARTS: usize;
    /// What a scale is an odd multiple of, before the block's factor.
    const UNIT: f32;
    /// The number of words in the file's block.
    const FILE_WORDS: usize;

    /// The number of words of indices in a group.
    const INDEX_WORDS: usize = 2 / Self::GRID.quads;
    /// The number of bits in an index above its low eight.
    const TOP_BITS: usize = Self::GRID.len.ilog2() as usize - 8;

    /// One row's group, given that row's words by their number.
    fn group(word: impl Fn(usize) -> u32, group: usize) -> Group;
}

pub struct Group {
    /// The low bytes of its indices.
    indices: [u32; 2],
    /// The rest of each index, in that index's byte.
    top_bits: [u32; 2],
    /// A bit for each column, set where it is negative.
    signs: u32,
    /// A nibble for each part.
    scales: u32,
}

/// A factor; the scales; the indices' top bits; and for each group, its signs and its indices.
pub struct Gridded<K, const WORDS: usize>(PhantomData<K>);
pub type IQ2XXS = Gridded<TwoXXS, 17>;
pub type IQ2XS = Gridded<TwoXS, 19>;
pub type IQ2S = Gridded<TwoS, 20>;
pub type IQ3XXS = Gridded<ThreeXXS, 25>;
pub type IQ3S = Gridded<ThreeS, 27>;

impl<K: Kind, const WORDS: usize> Gridded<K, WORDS> {
    /// The word that has a group's signs.
    #[inline(always)]
    fn start(group: usize) -> usize {
        WORDS - (8 - group) * (1 + K::INDEX_WORDS)
    }

    /// The word and the bit, in each byte, of the top bits of one of a group's words of indices.
    #[inline(always)]
    fn top_bits(group: usize, word: usize) -> (usize, usize) {
        let bit = (group * K::INDEX_WORDS + word) * K::TOP_BITS;
        (K::PARTS + bit / 8, bit % 8)
    }
}

impl<K: Kind, const WORDS: usize> Layout for Gridded<K, WORDS> {
    type Block = Block<1, WORDS>;
    const PADDING: usize = 4 * (WORDS - K::FILE_WORDS);

    fn arrange(block: &mut Self::Block) {
        let file: [Words; WORDS] = block.words;
        block.words[..Self::start(0)].fill([0; ROWS]);
        for group in 0..8 {
            let (start, nibble) = (Self::start(group), group * K::PARTS);
            for lane in 0..ROWS {
                let fields = K::group(|word| file[word][lane], group);
                block.words[nibble / 8][lane] |= fields.scales << (nibble % 8 * 4);
                block.words[start][lane] = by_quads(fields.signs);
                for word in 0..K::INDEX_WORDS {
                    block.words[start + 1 + word][lane] = fields.indices[word];
                    let (at, bit) = Self::top_bits(group, word);
                    block.words[at][lane] |= fields.top_bits[word] << bit;
                }
            }
        }
    }
}

impl<K: Kind, const WORDS: usize> Quantized for Gridded<K, WORDS> {
    const GROUPS: usize = 8;
    const BITS: u32 = K::BITS;
    const PARTS: usize = K::PARTS;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        let words = &block.words[Self::start(group)..];
        let mut levels = [s.splat_word(0); 8];
        for word in 0..K::INDEX_WORDS {
            let (at, bit) = Self::top_bits(group, word);
            let top_bits = field(s, &block.words[at], bit, K::TOP_BITS, 0);
            let quads = &mut levels[4 * word..][..4 * K::GRID.quads];
            s.look_up(K::GRID, s.load_words(&words[1 + word]), top_bits, quads);
        }
        #[inline(always)]
        move |quad| {
            let codes = const { signed_codes(&K::GRID.levels, K::BITS) };
            s.translate(codes, s.or(levels[quad], field(s, &words[0], quad, 1, 3)))
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> S::F {
        let nibble = group * K::PARTS + part;
        let step = bits(s, s.load_words(&block.words[nibble / 8]), nibble % 8 * 4, 4);
        odd_multiple(s, s.mul(s.load_f16(&block.halves[0]), s.splat(K::UNIT)), step)
    }
}

/// The code of each level, and then of each level negated.
const fn signed_codes(levels: &[u8; 8], bits: u32) -> [u8; 16] {
    let (mut codes, mut level) = ([1 << (bits - 1); 16], 0);
    while level < 8 {
        codes[level] += levels[level];
        codes[level + 8] -= levels[level];
        level += 1;
    }
    codes
}

/// Puts each of four fields of this width in a byte of its own.
#[inline(always)]
fn spread(fields: u32, width: usize) -> u32 {
    (0..4).map(|index| (fields >> (index * width) & ((1 << width) - 1)) << (8 * index)).sum()
}

/// Completes each byte's seven signs with an eighth, so that an even number are negative.
#[inline(always)]
fn even_signs(sevens: u32) -> u32 {
    let parities = [4, 2, 1].into_iter().fold(sevens, |bits, shift| bits ^ bits >> shift);
    sevens | (parities & each_byte(1)) << 7
}

/// The XXS types' group, whose further word has four sets of seven signs, and a scale.
#[inline(always)]
fn with_signs_and_scale(indices: [u32; 2], further: u32) -> Group {
    Group { indices, top_bits: [0; 2], signs: even_signs(spread(further, 7)), scales: further >> 28 }
}

/// A group's byte, in words that have one for each group.
#[inline(always)]
fn byte(word: impl Fn(usize) -> u32, first: usize, group: usize) -> u32 {
    word(first + group / 4) >> (group % 4 * 8) & 0xff
}

pub struct TwoXXS;

impl Kind for TwoXXS {
    const GRID: &'static Grid = &Grid::new(&codebooks::IQ2_XXS_GRID);
    const BITS: u32 = 7;
    const PARTS: usize = 1;
    const UNIT: f32 = 0.125;
    const FILE_WORDS: usize = 16;

    #[inline(always)]
    fn group(word: impl Fn(usize) -> u32, group: usize) -> Group {
        with_signs_and_scale([word(2 * group), 0], word(2 * group + 1))
    }
}

pub struct TwoXS;

impl Kind for TwoXS {
    const GRID: &'static Grid = &Grid::new(&codebooks::IQ2_XS_GRID);
    const BITS: u32 = 7;
    const PARTS: usize = 2;
    const UNIT: f32 = 0.125;
    const FILE_WORDS: usize = 18;

    /// An entry has 16 bits: its index, and seven signs.
    #[inline(always)]
    fn group(word: impl Fn(usize) -> u32, group: usize) -> Group {
        let [low, high] = array::from_fn(|byte| {
            (0..4)
                .map(|entry| {
                    (word(2 * group + entry / 2) >> (entry % 2 * 16 + byte * 8) & 0xff) << (8 * entry)
                })
                .sum()
        });
        let signs = even_signs(high >> 1 & each_byte(0x7f));
        Group { indices: [low, 0], top_bits: [high & each_byte(1), 0], signs, scales: byte(word, 16, group) }
    }
}

pub struct TwoS;

impl Kind for TwoS {
    const GRID: &'static Grid = &Grid::new(&codebooks::IQ2_S_GRID);
    const BITS: u32 = 7;
    const PARTS: usize = 2;
    const UNIT: f32 = 0.125;
    const FILE_WORDS: usize = 20;

    #[inline(always)]
    fn group(word: impl Fn(usize) -> u32, group: usize) -> Group {
        let top_bits = [spread(byte(&word, 16, group), 2), 0];
        Group { indices: [word(group), 0], top_bits, signs: word(8 + group), scales: byte(word, 18, group) }
    }
}

pub struct ThreeXXS;

impl Kind for ThreeXXS {
    const GRID: &'static Grid = &Grid::new(&codebooks::IQ3_XXS_GRID);
    const BITS: u32 = 7;
    const PARTS: usize = 1;
    const UNIT: f32 = 0.25;
    const FILE_WORDS: usize = 24;

    #[inline(always)]
    fn group(word: impl Fn(usize) -> u32, group: usize) -> Group {
        with_signs_and_scale([word(2 * group), word(2 * group + 1)], word(16 + group))
    }
}

pub struct ThreeS;

impl Kind for ThreeS {
    const GRID: &'static Grid = &Grid::new(&codebooks::IQ3_S_GRID);
    const BITS: u32 = 5;
    const PARTS: usize = 1;
    const UNIT: f32 = 1.0;
    const FILE_WORDS: usize = 27;

    #[inline(always)]
    fn group(word: impl Fn(usize) -> u32, group: usize) -> Group {
        let top = byte(&word, 16, group);
        Group {
            indices: [word(2 * group), word(2 * group + 1)],
            top_bits: [spread(top, 1), spread(top >> 4, 1)],
            signs: word(18 + group),
            scales: word(26) >> (4 * group) & 15,
        }
    }
}
