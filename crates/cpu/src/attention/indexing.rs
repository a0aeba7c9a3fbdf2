//! Scores each row's blocks with an indexer, and keeps the best.

use std::{array, ops::Range};

use oxherd_graph::{Error, Indexer, PAGE, Pool};

use super::{
    CacheLayout, Scratch, Workspace,
    cache::Page,
    rotation::rotated,
    segment::{PAGES, QUERIES, SEGMENT, Segment},
};
use crate::{
    memory::Disjoint,
    simd::Simd,
    state::StatePages,
    step::{Matrix, Step},
};

/// The segments that one chunk scores.
const SEGMENTS: usize = 8;

/// The first half of an [`Op::IndexedAttention`](oxherd_graph::Op::IndexedAttention).
pub struct Indexing<'a> {
    pub indexer: Indexer,
    pub layout: CacheLayout,
    pub pages: StatePages<'a>,
    pub pool: Pool,
    pub queries: Matrix<'a>,
}

/// Sorts blocks from the best to the worst, with the block in its low half. No score is negative, so
/// scores are in the order of their bits.
fn rank(score: f32, block: usize) -> u64 {
    u64::from(!score.to_bits()) << 32 | block as u64
}

impl Indexing<'_> {
    /// Notes the kept blocks of each row that sees more than it may keep.
    pub fn run<S: Simd>(&self, step: &mut Step<S>, workspace: &mut Workspace) -> Result<(), Error> {
        let (s, batch, rows, count) = (step.simd, step.batch, step.rows, step.row_count());
        let Indexer { block, kept, .. } = self.indexer;
        let blocks = |row| self.indexer.blocks(&batch.keys(batch.row_index(rows, row), self.pool));
        let most = (0..count).map(|row| blocks(row).len()).max().unwrap_or(0);
        if most <= kept {
            return Ok(());
        }
        let ranks: &mut [u64] = workspace.partials.items_mut();
        let together = ranks.len() / most;
        if together == 0 {
            return Err(Error::Batch(format!("an indexer cannot rank more than {} blocks", ranks.len())));
        }
        let (ranks, results) = (Disjoint::new(ranks), Disjoint::new(workspace.kept.at_least(count * kept)?));
        let per_chunk = (SEGMENTS * SEGMENT).div_ceil(block);

        for first in (0..count).step_by(together) {
            let count = together.min(count - first);
            // Neighbouring chunks are the same keys for other rows, so the keys stay in the cache.
            step.team.run(most.div_ceil(per_chunk) * count, |chunk, scratch| {
                let (index, start) = (chunk % count, chunk / count * per_chunk);
                let (row, blocks) = (first + index, blocks(first + index));
                let end = blocks.len().min(start + per_chunk);
                if blocks.len() > kept && start < end {
                    // SAFETY: no other chunk has these blocks of this row.
                    let ranks = unsafe { ranks.part(index * most + start..index * most + end) };
                    let table = batch.table(batch.row_index(rows, row), self.pages.pool);
                    let scratch = Scratch::new(scratch, &self.layout);
                    self.score(s, self.queries.row(row), table, blocks.start + start, ranks, scratch);
                }
            });
            step.team.run(count, |index, _| {
                let (row, seen) = (first + index, blocks(first + index).len());
                if seen > kept {
                    // SAFETY: each row belongs to one chunk.
                    let (ranks, results): (_, &mut [u32]) = unsafe {
                        (
                            ranks.part(index * most..index * most + seen),
                            results.part(row * kept..(row + 1) * kept),
                        )
                    };
                    let (best, ..) = ranks.select_nth_unstable(kept);
                    results.iter_mut().zip(best).for_each(|(block, rank)| *block = *rank as u32);
                    results.sort_unstable();
                }
            });
        }
        Ok(())
    }

    /// Ranks the blocks from `first` on.
    fn score<S: Simd>(
        &self,
        s: S,
        queries: &[f32],
        table: &[u32],
        first: usize,
        ranks: &mut [u64],
        scratch: Scratch,
    ) {
        let (layout, block, width) = (&self.layout, self.indexer.block, self.layout.keys.encoding.width);
        let last_place = |index: usize| (first + index + 1) * block - 1;
        // Until the end, each holds the bits of its sum so far.
        ranks.fill(0);
        for heads in queries.chunks(QUERIES * width) {
            let (packed, count) = (&mut scratch.queries[..layout.keys.encoding.padded], heads.len() / width);
            for (head, query) in heads.chunks(width).enumerate() {
                let query = rotated(s, &layout.keys.encoding, query, scratch.row);
                packed.iter_mut().zip(query).for_each(|(columns, x)| columns[head] = *x);
            }
            let mut start = 0;
            while start < ranks.len() {
                let base = last_place(start) / SEGMENT * SEGMENT;
                let end = ranks.len().min((base + SEGMENT) / block - first);
                let places = last_place(start) - base..last_place(end - 1) + 1 - base;
                let pages = self.pages(&table[base / PAGE..], &places);
                let seen: [_; QUERIES] = array::from_fn(|_| places.clone());
                Segment { layout, pages: &pages, queries: packed, seen: &seen[..count], adjust: None }
                    .score(s, scratch.scores);
                for scores in &scratch.scores[..count] {
                    let scores = scores.as_flattened()[places.clone()].iter().step_by(block);
                    for (sum, score) in ranks[start..end].iter_mut().zip(scores) {
                        *sum = (f32::from_bits(*sum as u32) + score.max(0.0)).to_bits().into();
                    }
                }
                start = end;
            }
        }
        for (block, sum) in (first..).zip(ranks) {
            *sum = rank(f32::from_bits(*sum as u32), block);
        }
    }

    /// The pages that hold these places of a segment, whose table starts with its first page.
    fn pages(&self, table: &[u32], places: &Range<usize>) -> [Page<'_>; PAGES] {
        let mut pages = [Page::default(); PAGES];
        for index in places.start / PAGE..places.end.div_ceil(PAGE) {
            // SAFETY: this op has the state to itself, and only reads it.
            pages[index] = unsafe { self.layout.read(&self.pages, table[index], 0) };
        }
        pages
    }
}
