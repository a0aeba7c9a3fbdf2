//! The kernels' layout of a matrix: panels of 16 rows.
//!
//! A panel is its rows' blocks, transposed word by word. One vector load then holds the same word of
//! 16 rows, and each lane works on one row: there are no horizontal sums, and a panel is one
//! sequential stream.

use bytemuck::{Pod, Zeroable};
use oxherd_graph::{Error, Weight};
use oxherd_quant::DataType;

use super::formats::with_format;
use crate::simd::LANES;

/// The number of rows in a panel.
pub const ROWS: usize = LANES;
/// In bytes, for one row.
const LARGEST_BLOCK: usize = 256;

/// The same block of 16 rows: its 16-bit fields, and the rest of it as 32-bit words.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Block<const HALVES: usize, const WORDS: usize> {
    pub halves: [[u16; ROWS]; HALVES],
    pub words: [[u32; ROWS]; WORDS],
}

// SAFETY: it is arrays of integers, whose sizes leave no padding.
unsafe impl<const HALVES: usize, const WORDS: usize> Zeroable for Block<HALVES, WORDS> {}
// SAFETY: as above.
unsafe impl<const HALVES: usize, const WORDS: usize> Pod for Block<HALVES, WORDS> {}

pub trait Transposed: Pod {
    /// Fills one lane from a row's block, whose 16-bit fields come either first or last.
    fn set_row(&mut self, lane: usize, bytes: &[u8], halves_last: bool);
}

impl<const HALVES: usize, const WORDS: usize> Transposed for Block<HALVES, WORDS> {
    #[inline(always)]
    fn set_row(&mut self, lane: usize, bytes: &[u8], halves_last: bool) {
        let (halves, words) = if halves_last { (4 * WORDS, 0) } else { (0, 2 * HALVES) };
        for (lanes, bytes) in self.halves.iter_mut().zip(bytes[halves..][..2 * HALVES].as_chunks().0) {
            lanes[lane] = u16::from_le_bytes(*bytes);
        }
        for (lanes, bytes) in self.words.iter_mut().zip(bytes[words..][..4 * WORDS].as_chunks().0) {
            lanes[lane] = u32::from_le_bytes(*bytes);
        }
    }
}

/// How a weight type's blocks lie in a panel.
pub trait Layout {
    type Block: Transposed;
    const HALVES_LAST: bool = false;
    /// The bytes by which a row's block is larger than in the file. They start as zeros at its end.
    const PADDING: usize = 0;

    /// Moves bits to where the unpacker wants them.
    fn arrange(_: &mut Self::Block) {}
}

/// The size of one row's block in the file.
fn file_size<L: Layout>() -> usize {
    size_of::<L::Block>() / ROWS - L::PADDING
}

fn repack<L: Layout>(rows: &[u8], row_size: usize, panel: &mut [u8]) {
    let (size, in_file) = (size_of::<L::Block>() / ROWS, file_size::<L>());
    // Missing rows, and the end of a row of floats that stops short of a block, are zeros.
    if rows.len() < ROWS * row_size {
        panel.fill(0);
    }
    for (index, block) in bytemuck::cast_slice_mut::<u8, L::Block>(panel).iter_mut().enumerate() {
        for (lane, row) in rows.chunks_exact(row_size).take(ROWS).enumerate() {
            let rest = &row[index * in_file..];
            if let Some(bytes) = rest.get(..size).filter(|_| L::PADDING == 0) {
                block.set_row(lane, bytes, L::HALVES_LAST);
            } else {
                let (mut padded, length) = ([0; LARGEST_BLOCK], rest.len().min(in_file));
                padded[..length].copy_from_slice(&rest[..length]);
                block.set_row(lane, &padded[..size], L::HALVES_LAST);
            }
        }
        L::arrange(block);
    }
}

/// The sizes of one weight's panels, and how to make them.
pub struct Packing {
    pub data_type: DataType,
    pub matrices: usize,
    /// Of each matrix, which starts a panel.
    pub rows: usize,
    /// In bytes, as the file has it.
    pub row_size: usize,
    pub panel_size: usize,
    repack: fn(&[u8], usize, &mut [u8]),
}

impl Packing {
    pub fn new(weight: &Weight) -> Result<Self, Error> {
        fn of<L: Layout>(weight: &Weight) -> Packing {
            let (data_type, rows, row_size) = (weight.data_type, weight.matrix_rows(), weight.row_bytes());
            let panel_size = row_size.div_ceil(file_size::<L>()) * size_of::<L::Block>();
            Packing {
                data_type,
                matrices: weight.matrices(),
                rows,
                row_size,
                panel_size,
                repack: repack::<L>,
            }
        }
        Ok(
            with_format!(weight.data_type, F => of::<F>(weight), of::<F>(weight), return Err(weight.unsupported())),
        )
    }

    /// Makes a panel from up to 16 rows.
    pub fn repack(&self, rows: &[u8], panel: &mut [u8]) {
        (self.repack)(rows, self.row_size, panel);
    }

    /// The first row of a panel, both counted over all the matrices. It is also where the last one ends.
    pub fn first_row(&self, panel: usize) -> usize {
        panel / self.panels() * self.rows + panel % self.panels() * ROWS
    }

    /// The bytes of a panel's rows.
    pub fn source(&self, panel: usize) -> std::ops::Range<usize> {
        self.first_row(panel) * self.row_size..self.first_row(panel + 1) * self.row_size
    }

    /// The number of panels in each matrix.
    pub fn panels(&self) -> usize {
        self.rows.div_ceil(ROWS)
    }

    /// The size of all the panels.
    pub fn size(&self) -> usize {
        self.matrices * self.panels() * self.panel_size
    }

    pub fn is_float(&self) -> bool {
        self.data_type.block_len() == 1
    }
}
