//! What an op's driver gets to work with.

use std::ops::Range;

use oxherd_graph::{Batch, Rows};

use crate::{
    memory::{Buffer, Disjoint},
    pool::Team,
    simd::Simd,
    weights::Weights,
};

/// A chunk of a row-wise op covers about this many floats, so that it outweighs handing it out.
const CHUNK_FLOATS: usize = 8192;

/// A value's rows, to read.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub floats: &'a [f32],
    pub width: usize,
}

impl<'a> Matrix<'a> {
    #[inline(always)]
    pub fn row(&self, index: usize) -> &'a [f32] {
        &self.floats[index * self.width..][..self.width]
    }
}

/// A value's rows, for several threads to write.
pub struct Target<'a> {
    floats: Disjoint<'a, f32>,
    pub width: usize,
}

impl<'a> Target<'a> {
    pub fn new(floats: Disjoint<'a, f32>, width: usize) -> Self {
        Self { floats, width }
    }

    /// The same floats, cut into rows of another width.
    pub fn with_width(&self, width: usize) -> Self {
        Self { floats: self.floats.clone(), width }
    }

    /// Where a cell is, for a prefetch.
    #[inline(always)]
    pub fn address(&self, row: usize, column: usize) -> *const u8 {
        self.floats.address(row * self.width + column).cast()
    }

    /// Some columns of one row.
    ///
    /// # Safety
    /// As for [`Disjoint::part`].
    #[inline(always)]
    pub unsafe fn cells(&self, row: usize, columns: Range<usize>) -> &'a mut [f32] {
        debug_assert!(columns.end <= self.width);
        // SAFETY: passed on to the caller.
        unsafe { self.floats.part(row * self.width + columns.start..row * self.width + columns.end) }
    }
}

/// One step in progress. Each thread of the team has a buffer of scratch.
pub struct Step<'a, S> {
    pub simd: S,
    pub team: Team<'a, Buffer>,
    pub batch: &'a Batch,
    pub weights: &'a Weights,
    /// The rows of the node that is running.
    pub rows: Rows,
}

impl<S: Simd> Step<'_, S> {
    pub fn row_count(&self) -> usize {
        self.batch.count(self.rows)
    }

    /// Shares out the node's rows, given the number of floats in each.
    pub fn for_rows(&mut self, width: usize, job: impl Fn(Range<usize>, &mut Buffer) + Sync) {
        self.for_range(self.row_count(), width, job);
    }

    /// Shares out `0..count`, given the number of floats that each stands for.
    pub fn for_range(&mut self, count: usize, width: usize, job: impl Fn(Range<usize>, &mut Buffer) + Sync) {
        let size = CHUNK_FLOATS.div_ceil(width);
        self.team.run(count.div_ceil(size), |chunk, scratch| job(piece(chunk, size, count), scratch));
    }

    /// Has `kernel`, which must be `#[inline(always)]`, write each row of `output`.
    pub fn fill_rows(&mut self, output: &Target, kernel: impl Fn(usize, &mut [f32]) + Sync) {
        let simd = self.simd;
        self.for_rows(output.width, |rows, _| {
            for row in rows {
                // SAFETY: each row belongs to one chunk.
                let cells = unsafe { output.cells(row, 0..output.width) };
                crate::simd::vectorized!(simd, kernel(row, cells));
            }
        });
    }
}

/// Piece `index` of `0..total`, cut every `size`.
#[inline(always)]
pub fn piece(index: usize, size: usize, total: usize) -> Range<usize> {
    index * size..total.min((index + 1) * size)
}
