//! The types whose 256 values are -1, 0 or 1 before a scale and a shift.
//!
//! All are repacked as digits in base three. For IQ1 that takes a sixth more memory than the file's
//! indices, and saves a look-up in a table of 2,048 entries for every eight values.

use std::array;

use bytemuck::cast;
use oxherd_quant::codebooks::IQ1_GRID;

use super::{Quantized, bits, each_byte, field, odd_multiple};
use crate::{
    linear::panels::{Block, Layout, ROWS},
    simd::{Portable, Simd},
};

/// The digits of each quad of a block, a byte each, from 0 to 2.
type Digits = [[u32; ROWS]; 64];

/// The number of words that hold a block's digits.
const WORDS: usize = 13;

/// Gives each pair of groups three words. Each byte is a fraction of five digits, less a half. That
/// leaves a quad of each pair, which gets two bits of each byte of the last word.
fn pack(digits: &Digits, words: &mut [[u32; ROWS]]) {
    let s = Portable;
    words[WORDS - 1] = [0; ROWS];
    for (pair, digits) in digits.as_chunks::<16>().0.iter().enumerate() {
        for (word, five) in digits.as_chunks::<5>().0.iter().enumerate() {
            let wholes: [u32; ROWS] = array::from_fn(|lane| five.iter().fold(0, |sum, x| 3 * sum + x[lane]));
            let wholes: [u8; 4 * ROWS] = cast(wholes);
            // Rounding up keeps the last digit from falling short.
            words[3 * pair + word] =
                cast(wholes.map(|whole| (u16::from(whole) * 256).div_ceil(243) as u8 ^ 0x80));
        }
        let codes = s.add_words(digits[15], s.splat_word(each_byte(1)));
        words[WORDS - 1] = s.or(words[WORDS - 1], s.shift_left(codes, 2 * pair));
    }
}

/// The digit at this place of each byte's fraction, plus one.
#[inline(always)]
fn digit<S: Simd>(s: S, fractions: &[u32; ROWS], place: usize) -> S::I {
    let mut fractions = s.load_words(fractions);
    for _ in 0..place {
        fractions = s.add_bytes(s.add_bytes(fractions, fractions), fractions);
    }
    s.thirds(fractions)
}

/// A quad's digits, as codes from 1 to 3.
#[inline(always)]
fn unpack<S: Simd>(s: S, words: &[[u32; ROWS]], group: usize, quad: usize) -> S::I {
    match group % 2 * 8 + quad {
        15 => field(s, &words[WORDS - 1], group / 2 * 2, 2, 0),
        index => digit(s, &words[group / 2 * 3 + index / 5], index % 5),
    }
}

/// Looks up a block's 32 entries, given the three top bits of a row's entry. The low bits come first
/// in the block.
fn from_grid(words: &[[u32; ROWS]], top_bits: impl Fn(usize, usize) -> u32) -> Digits {
    let mut digits = [[0; ROWS]; 64];
    for (entry, quads) in digits.as_chunks_mut::<2>().0.iter_mut().enumerate() {
        for lane in 0..ROWS {
            let index = (words[entry / 4][lane] >> (entry % 4 * 8)) & 0xff | (top_bits(lane, entry) & 7) << 8;
            let values: [u32; 2] = cast(IQ1_GRID[index as usize]);
            // The low two bits of -1, 0 and 1, plus one, are the digits.
            [quads[0][lane], quads[1][lane]] =
                values.map(|four| ((four & each_byte(3)) + each_byte(1)) & each_byte(3));
        }
    }
    digits
}

/// Fractions of five digits a byte, or four in the last word, and a scale.
pub struct TQ1_0;

impl Layout for TQ1_0 {
    type Block = Block<1, WORDS>;
    const HALVES_LAST: bool = true;

    fn arrange(block: &mut Self::Block) {
        let (s, mut digits) = (Portable, [[0; ROWS]; 64]);
        block.words.as_flattened_mut().iter_mut().for_each(|word| *word ^= each_byte(0x80));
        let mut quads = digits.iter_mut();
        for (words, places) in [(0..8, 5), (8..12, 5), (12..13, 4)] {
            for place in 0..places {
                for (fractions, quad) in block.words[words.clone()].iter().zip(&mut quads) {
                    *quad = s.add_bytes(digit(s, fractions, place), s.splat_word(u32::MAX));
                }
            }
        }
        pack(&digits, &mut block.words);
    }
}

impl Quantized for TQ1_0 {
    const GROUPS: usize = 8;
    const BITS: u32 = 2;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| unpack(s, &block.words, group, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, _: usize, _: usize) -> S::F {
        s.load_f16(&block.halves[0])
    }
}

/// A factor, the digits, and a nibble for each group: its scale, and the sign of its shift of an eighth.
pub struct IQ1S;

impl Layout for IQ1S {
    type Block = Block<1, { WORDS + 1 }>;
    const PADDING: usize = 8;

    /// After the low bits, the file has 16 bits for each group: its entries' top bits, then its nibble.
    fn arrange(block: &mut Self::Block) {
        let of_group = |lane: usize, group: usize| block.words[8 + group / 2][lane] >> (group % 2 * 16);
        let digits = from_grid(&block.words, |lane, entry| of_group(lane, entry / 4) >> (entry % 4 * 3));
        let nibbles = array::from_fn(|lane| {
            (0..8).map(|group| (of_group(lane, group) >> 12 & 15) << (4 * group)).sum()
        });
        block.words[WORDS] = nibbles;
        pack(&digits, &mut block.words);
    }
}

impl Quantized for IQ1S {
    const GROUPS: usize = 8;
    const BITS: u32 = 2;
    const OFFSET: bool = true;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        #[inline(always)]
        move |quad| unpack(s, &block.words, group, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, _: usize) -> S::F {
        odd_multiple(
            s,
            s.load_f16(&block.halves[0]),
            bits(s, s.load_words(&block.words[WORDS]), 4 * group, 3),
        )
    }

    #[inline(always)]
    fn offset<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> S::F {
        let sign = s.shift_left(s.shift_right(s.load_words(&block.words[WORDS]), 4 * group + 3), 31);
        let shift = s.as_floats(s.or(sign, s.splat_word(0.125_f32.to_bits())));
        s.mul(Self::scale(s, block, group, part), s.sub(shift, s.splat(2.0)))
    }
}

/// The digits, a bit for each entry that is set where its shift is upwards, two words of 3-bit
/// scales, and a factor.
pub struct IQ1M;

impl Layout for IQ1M {
    type Block = Block<1, { WORDS + 3 }>;
    const HALVES_LAST: bool = true;
    const PADDING: usize = 10;

    /// After the low bits, the file has a nibble for each entry: its top bits and its shift's sign.
    /// Then each pair of groups has 16 bits: four scales, and a nibble of the factor.
    fn arrange(block: &mut Self::Block) {
        let file = block.words;
        let of_entry = |lane: usize, entry: usize| file[8 + entry / 8][lane] >> (entry % 8 * 4);
        pack(&from_grid(&file, of_entry), &mut block.words);
        block.words[WORDS] =
            array::from_fn(|lane| (0..32).map(|entry| (!of_entry(lane, entry) >> 3 & 1) << entry).sum());
        block.words[WORDS + 1..].copy_from_slice(&file[12..14]);
        block.halves[0] = array::from_fn(|lane| {
            (0..4)
                .map(|pair| ((file[12 + pair / 2][lane] >> (pair % 2 * 16 + 12) & 15) as u16) << (4 * pair))
                .sum()
        });
    }
}

impl Quantized for IQ1M {
    const GROUPS: usize = 8;
    const BITS: u32 = 5;
    const PARTS: usize = 2;

    /// Counted in eighths, a value is eight times its digit's code, and one more or one less.
    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I {
        const CODES: [u8; 16] = [0, 7, 15, 23, 0, 9, 17, 25, 0, 0, 0, 0, 0, 0, 0, 0];
        let shifts = s.shift_right(s.load_words(&block.words[WORDS]), 4 * group);
        #[inline(always)]
        move |quad| {
            let upwards = s.shift_right_signed(s.shift_left(shifts, 31 - quad / 2), 31);
            let upwards = s.and(upwards, s.splat_word(each_byte(4)));
            s.translate(CODES, s.or(unpack(s, &block.words, group, quad), upwards))
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> S::F {
        let scales = s.shift_right(s.load_words(&block.words[WORDS + 1 + group / 4]), group / 2 % 2 * 16);
        let factor = s.mul(s.load_f16(&block.halves[0]), s.splat(0.125));
        odd_multiple(s, factor, bits(s, scales, group % 2 * 6 + part * 3, 3))
    }
}
