//! Copies the places that an indexer chose next to each other, so that the ordinary kernel can attend
//! to them and spends nothing on the rest.

use std::{array, iter, ops::Range};

use oxherd_graph::{Indexer, PAGE};

use super::{
    cache::{CacheLayout, Halves},
    segment::{PAGES, Page, SEGMENT},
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
        layout: CacheLayout,
        segment: usize,
        stored: &dyn Fn(usize) -> Page<'s>,
        room: &'r mut [Halves],
    ) -> [Page<'r>; PAGES] {
        let (keys, size, width) = (layout.keys(0).end, layout.values(0).end, layout.0.key_width);
        let mut filled = 0;
        for mut run in self.runs(segment * SEGMENT) {
            while !run.is_empty() && filled < SEGMENT {
                // As many as lie in one vector of keys on both sides.
                let (from, to) = (run.start % PAGE, filled % PAGE);
                let count = run.len().min(LANES - from % LANES).min(LANES - to % LANES);
                let page = stored(run.start / PAGE);
                let (keys, values) = room[filled / PAGE * size..][..size].split_at_mut(keys);
                let (source, target) =
                    (&page.keys[from / LANES * width..][..width], &mut keys[to / LANES * width..]);
                with_usual_counts(
                    count,
                    #[inline(always)]
                    |count| {
                        copy_lanes(source, from % LANES, target, to % LANES, count);
                        for (target, source) in values.chunks_mut(PAGE).zip(page.values.chunks(PAGE)) {
                            target[to..][..count].copy_from_slice(&source[from..][..count]);
                        }
                    },
                );
                run.start += count;
                filled += count;
            }
            if filled == SEGMENT {
                break;
            }
        }
        let room = &*room;
        array::from_fn(|index| {
            let (keys, values) = room[index * size..][..size].split_at(keys);
            Page { keys, values, ahead: 0 }
        })
    }
}

/// With its length a constant, a short copy is one move rather than a call.
#[inline(always)]
fn with_usual_counts(count: usize, mut copy: impl FnMut(usize)) {
    match count {
        2 => copy(2),
        4 => copy(4),
        8 => copy(8),
        count => copy(count),
    }
}

#[inline(always)]
fn copy_lanes(source: &[Halves], from: usize, target: &mut [Halves], to: usize, count: usize) {
    for (target, source) in target.iter_mut().zip(source) {
        target[to..][..count].copy_from_slice(&source[from..][..count]);
    }
}
