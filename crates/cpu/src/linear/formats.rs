//! One unpacker for each weight type.
//!
//! Every quantized type is `scale * code + offset` over groups of 32 values, or halves of them. An
//! unpacker gives those for the 16 rows of a panel at once, and the tile loops do the rest.

mod floats;
mod grids;
mod k_quants;
mod levels;
mod small;
mod ternary;

pub use self::{floats::*, grids::*, k_quants::*, levels::*, small::*, ternary::*};
use super::panels::{Layout, ROWS};
use crate::simd::Simd;

/// Evaluates one of three expressions, for a float type, a quantized type or one with no kernel. In
/// the first two, `$format` names the type's unpacker.
macro_rules! with_format {
    ($type:expr, $format:ident => $float:expr, $quantized:expr, $other:expr) => {
        with_format!(@ $type, $format, $other,
            [F32 F16 BF16 F8E4M3] $float,
            [Q1_0 Q2_0 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2K Q3K Q4K Q5K Q6K IQ4NL IQ4XS MXFP4 NVFP4] $quantized,
            [TQ1_0 TQ2_0 IQ1S IQ1M IQ2XXS IQ2XS IQ2S IQ3XXS IQ3S] $quantized)
    };
    (@ $type:expr, $format:ident, $other:expr, $([$($name:ident)*] $result:expr),*) => {
        match $type {
            $($(oxherd_quant::DataType::$name => {
                type $format = $crate::linear::formats::$name;
                $result
            })*)*
            _ => $other,
        }
    };
}
pub(super) use with_format;

/// A type that is multiplied in f32. Its block is one group of columns.
pub trait Float: Layout {
    /// What the values that [`columns`](Self::columns) gives are to be multiplied by: a power of two.
    const UNIT: f32 = 1.0;

    /// Gives each of columns `4 * quad..4 * quad + 4`.
    fn columns<S: Simd>(s: S, block: &Self::Block, quad: usize) -> impl Fn(usize) -> S::F;
}

/// A type that is multiplied in integers.
pub trait Quantized: Layout {
    /// The number of groups in a block: one, or an even number.
    const GROUPS: usize = 1;
    /// The number of bits in a code. Codes of 8 bits are signed.
    const BITS: u32;
    /// 2 where each half of a group has a scale of its own.
    const PARTS: usize = 1;
    /// Whether each part has an offset. If not, the middle code, `1 << (BITS - 1)`, stands for zero.
    const OFFSET: bool = false;

    /// Gives the codes of each quad of a group, a byte each. Quad `i` is columns `4 * i..4 * i + 4`.
    fn codes<S: Simd>(s: S, block: &Self::Block, group: usize) -> impl Fn(usize) -> S::I;

    /// The scale of one part of a group. It is exact.
    fn scale<S: Simd>(s: S, block: &Self::Block, group: usize, part: usize) -> S::F;

    /// The offset of one part of a group. It is exact.
    #[inline(always)]
    fn offset<S: Simd>(s: S, _block: &Self::Block, _group: usize, _part: usize) -> S::F {
        s.zero()
    }
}

/// A word with this in each byte.
const fn each_byte(byte: u8) -> u32 {
    u32::from_le_bytes([byte; 4])
}

/// Takes `count` bits of each byte, from bit `from` on, and puts them at bit `to`.
#[inline(always)]
fn field<S: Simd>(s: S, words: &[u32; ROWS], from: usize, count: usize, to: usize) -> S::I {
    s.byte_field(s.load_words(words), from, count, to)
}

/// Takes `count` bits of each word, from bit `from` on.
#[inline(always)]
fn bits<S: Simd>(s: S, words: S::I, from: usize, count: usize) -> S::I {
    s.and(s.shift_right(words, from), s.splat_word((1 << count) - 1))
}

/// A quad of a group that four words hold: its first half in their low nibbles, and its second above.
#[inline(always)]
fn nibbles<S: Simd>(s: S, words: &[[u32; ROWS]], quad: usize) -> S::I {
    field(s, &words[quad % 4], quad / 4 * 4, 4, 0)
}

/// A quad of a block whose codes have two bits, where each eight words hold four groups.
#[inline(always)]
fn crumbs<S: Simd>(s: S, words: &[[u32; ROWS]], group: usize, quad: usize) -> S::I {
    field(s, &words[group / 4 * 8 + quad], group % 4 * 2, 2, 0)
}

/// `factor * (2 * step + 1)`, the form of the IQ types' scales.
#[inline(always)]
fn odd_multiple<S: Simd>(s: S, factor: S::F, step: S::I) -> S::F {
    s.mul_add(s.add(factor, factor), s.to_floats(step), factor)
}

/// Moves each bit to the place whose number has these two binary digits exchanged.
#[inline(always)]
fn swap_places(word: u32, low: usize, high: usize) -> u32 {
    const WITH_DIGIT: [u32; 5] = [0xaaaa_aaaa, 0xcccc_cccc, 0xf0f0_f0f0, 0xff00_ff00, 0xffff_0000];
    let distance = (1 << high) - (1 << low);
    let differing = (word >> distance ^ word) & WITH_DIGIT[low] & !WITH_DIGIT[high];
    word ^ differing ^ differing << distance
}

/// Moves column `i`'s bit from bit `i` to bit `i / 4` of byte `i % 4`, where [`field`] finds a quad's.
#[inline(always)]
fn by_quads(word: u32) -> u32 {
    swap_places(swap_places(swap_places(swap_places(word, 0, 3), 1, 4), 0, 2), 1, 2)
}

#[test]
fn each_column_goes_to_its_quad() {
    for column in 0..32 {
        assert_eq!(by_quads(1 << column), 1 << (column % 4 * 8 + column / 4));
    }
}
