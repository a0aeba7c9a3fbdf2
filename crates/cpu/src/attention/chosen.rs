//! Copies the places that an indexer chose next to each other, so that the ordinary kernel can attend
//! to them and spends nothing on the rest.

use std::{array, iter, ops::Range};

use oxherd_graph::{Indexer, PAGE};

use super::{
    cache::{CacheLayout, Page, Side},
    segment::{PAGES, SEGMENT},
};
use crate::simd::LANES;

/// The places of a row that sees more whole blocks than it keeps.
pub struct Chosen<'a> {
    pub indexer: Indexer,
    /// All that the row would see without the indexer.
    pub places: Range<usize>,
    /// The kept blocks, in order.
    pub blocks: &'a [u32],
}

impl Chosen<'_> {
    pub fn count(&self) -> usize {
        self.places.len() - (self.indexer.blocks(&self.places).len() - self.blocks.len()) * self.indexer.block
    }

    /// The runs of chosen places, without the first `skip` places.
    fn runs(&self, skip: usize) -> impl Iterator<Item = Range<usize>> {
        let (size, whole) = (self.indexer.block, self.indexer.blocks(&self.places));
        let (before, after) = (self.places.start..whole.start * size, whole.end * size..self.places.end);
        let passed = (skip.saturating_sub(before.len()) / size).min(self.blocks.len());
        let blocks = self.blocks[passed..]
            .iter()
            .map(move |&block| block as usize * size..(block as usize + 1) * size);
        let mut skip = skip - passed * size;
        iter::once(before).chain(blocks).chain([after]).map(move |run| {
            let skipped = skip.min(run.len());
            skip -= skipped;
            run.start + skipped..run.end
        })
    }

    /// Copies one segment of the chosen places into `room`. `stored` gives a page by its place in the table.
    pub fn gather<'r, 's>(
        &self,
        layout: &CacheLayout,
        segment: usize,
        stored: &dyn Fn(usize) -> Page<'s>,
        room: &'r mut [u8],
    ) -> [Page<'r>; PAGES] {
        let size = layout.head(0).len();
        let mut filled = 0;
        for mut run in self.runs(segment * SEGMENT) {
            while !run.is_empty() && filled < SEGMENT {
                // As many as lie in one vector of keys on both sides.
                let (from, to) = (run.start % PAGE, filled % PAGE);
                let count = run.len().min(LANES - from % LANES).min(LANES - to % LANES);
                let page = stored(run.start / PAGE);
                let (keys, values) = room[filled / PAGE * size..][..size].split_at_mut(layout.keys.size);
                let places = Places { from, to, count };
                places.copy_keys(&layout.keys, page.keys.bytes, keys);
                if !layout.latent {
                    places.copy_values(&layout.values, page.values.bytes, values);
                }
                run.start += count;
                filled += count;
            }
            if filled == SEGMENT {
                break;
            }
        }
        let room = &*room;
        array::from_fn(|index| layout.page(&room[index * size..][..size]))
    }
}

/// Neighbouring places to copy from one page to another.
#[derive(Clone, Copy)]
struct Places {
    from: usize,
    to: usize,
    count: usize,
}

impl Places {
    fn copy_keys(self, side: &Side, source: &[u8], target: &mut [u8]) {
        let (block, lane) = (side.cells / PAGE * LANES, side.cache_type.bits().div_ceil(8));
        let lanes = Self { from: self.from % LANES, to: self.to % LANES, ..self };
        lanes.copy(
            lane,
            LANES,
            &source[self.from / LANES * block..][..block],
            &mut target[self.to / LANES * block..],
        );
        self.copy_scales(side, source, target);
    }

    fn copy_values(self, side: &Side, source: &[u8], target: &mut [u8]) {
        self.copy(LANES * side.cache_type.bits().div_ceil(8), PAGE, &source[..side.cells], target);
        self.copy_scales(side, source, target);
    }

    fn copy_scales(self, side: &Side, source: &[u8], target: &mut [u8]) {
        if side.cells < side.size {
            self.copy(size_of::<u16>(), PAGE, &source[side.cells..], &mut target[side.cells..]);
        }
    }

    /// Copies them in each run of `places` items of `size` bytes.
    fn copy(self, size: usize, places: usize, source: &[u8], target: &mut [u8]) {
        let (from, to, run) = (self.from * size, self.to * size, places * size);
        // With its length a constant, a short copy is a few moves rather than a call.
        macro_rules! by_length {
            ($($usual:literal)*) => {
                match self.count * size {
                    $($usual => copy_runs(&source[from..], &mut target[to..], run, $usual),)*
                    length => copy_runs(&source[from..], &mut target[to..], run, length),
                }
            };
        }
        by_length!(2 4 8 16 32 64 128 256)
    }
}

/// Copies `length` bytes at every multiple of `stride`.
#[inline(always)]
fn copy_runs(source: &[u8], target: &mut [u8], stride: usize, length: usize) {
    let (mut at, end) = (0, source.len().min(target.len()));
    while at + length <= end {
        target[at..at + length].copy_from_slice(&source[at..at + length]);
        at += stride;
    }
}
