//! The layout of cached keys and values, and the op that writes them.

use oxherd_graph::{Heads, PAGE};

use super::segment::Page;
use crate::{
    simd::{LANES, Simd, vectorized},
    state::StatePages,
    step::{Matrix, Step, piece},
};

/// 16 F16 numbers.
pub type Halves = [u16; LANES];

/// The number of vectors that span a page's places.
pub const BLOCKS: usize = PAGE / LANES;

/// Where things lie in one layer's part of a page, in vectors of [`Halves`].
///
/// Each head has its keys, then its values. Keys are `[block of 16 places][column]`, with the lanes
/// running across places. Values are `[16 columns][place]`. So both of attention's products multiply
/// a stored vector by a broadcast number, and neither needs a horizontal sum.
#[derive(Clone, Copy)]
pub struct CacheLayout(pub Heads);

impl CacheLayout {
    /// The number of vectors in one place's value.
    #[inline(always)]
    pub fn value_vectors(self) -> usize {
        self.0.value_width.div_ceil(LANES)
    }

    #[inline(always)]
    pub fn keys(self, head: usize) -> std::ops::Range<usize> {
        let start = head * (BLOCKS * self.0.key_width + PAGE * self.value_vectors());
        start..start + BLOCKS * self.0.key_width
    }

    #[inline(always)]
    pub fn values(self, head: usize) -> std::ops::Range<usize> {
        self.keys(head).end..self.keys(head + 1).start
    }

    /// One head's part of a page.
    ///
    /// # Safety
    /// Nothing writes the page while the result is in use.
    pub unsafe fn read<'a>(self, pages: &'a StatePages, page: u32, head: usize) -> Page<'a> {
        let page = pages.page(page);
        // SAFETY: passed on to the caller.
        unsafe { Page { keys: page.read(self.keys(head)), values: page.read(self.values(head)), ahead: 0 } }
    }

    /// In bytes.
    pub fn size(self) -> usize {
        self.keys(self.0.count).start * size_of::<Halves>()
    }
}

/// Runs [`Op::Store`](oxherd_graph::Op::Store).
pub fn store<S: Simd>(
    step: &mut Step<S>,
    layout: CacheLayout,
    pages: &StatePages,
    keys: Matrix,
    values: Matrix,
) {
    const ROWS: usize = 64;
    let (s, batch, rows) = (step.simd, step.batch, step.row_count());
    let Heads { count, key_width, value_width } = layout.0;
    // Attention shares out its work in the same order, so a head tends to stay on one core.
    step.team.run(rows.div_ceil(ROWS) * count, |chunk, _| {
        let head = chunk % count;
        vectorized!(s, {
            for row in piece(chunk / count, ROWS, rows) {
                let place = batch.rows()[row].place as usize;
                let (page, place) = (batch.table(row, pages.pool)[place / PAGE], place % PAGE);

                let first = (layout.keys(head).start + place / LANES * key_width) * LANES + place % LANES;
                let cells = pages.page::<u16>(page);
                for (index, key) in keys.row(row)[head * key_width..][..key_width].chunks(LANES).enumerate() {
                    for (column, &half) in s.to_f16(s.load_some(key))[..key.len()].iter().enumerate() {
                        let at = first + (index * LANES + column) * LANES;
                        // SAFETY: the batch's check found that no other row has this place.
                        unsafe { cells.part(at..at + 1)[0] = half };
                    }
                }

                let cells = pages.page::<Halves>(page);
                for (index, value) in
                    values.row(row)[head * value_width..][..value_width].chunks(LANES).enumerate()
                {
                    let at = layout.values(head).start + index * PAGE + place;
                    // SAFETY: as above.
                    unsafe { cells.part(at..at + 1)[0] = s.to_f16(s.load_some(value)) };
                }
            }
        });
    });
}
