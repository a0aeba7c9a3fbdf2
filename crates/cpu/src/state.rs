//! The memory behind the state pools, and the op that keeps its state in a slot.

use std::ops::Range;

use oxherd_graph::{Error, Network, PoolId, StateId, StateShape, WeightId};

use crate::{
    attention::CacheLayout,
    memory::{Buffer, Disjoint},
    simd::{CACHE_LINE, Simd, vectorized},
    step::{Matrix, Step, Target},
};

/// Every pool's pages. A page holds all of its pool's layers, so it is one allocation.
pub struct States {
    pools: Vec<Pages>,
    /// For each state, its pool and its bytes in each page.
    parts: Vec<(PoolId, Range<usize>)>,
}

#[derive(Default)]
struct Pages {
    page_size: usize,
    pages: Vec<Buffer>,
}

impl States {
    pub fn new(network: &Network) -> Self {
        let mut pools: Vec<Pages> = network.pools().iter().map(|_| Pages::default()).collect();
        let parts = network.states().iter().map(|state| {
            let size = match state.shape {
                StateShape::Cache(heads) => CacheLayout(heads).size(),
                StateShape::Slot(floats) => floats * size_of::<f32>(),
            };
            let start = pools[state.pool.0].page_size;
            pools[state.pool.0].page_size += size.next_multiple_of(CACHE_LINE);
            (state.pool, start..start + size)
        });
        Self { parts: parts.collect(), pools }
    }

    pub fn reserve(&mut self, pool: PoolId, count: usize) -> Result<(), Error> {
        let Pages { page_size, pages } = &mut self.pools[pool.0];
        while pages.len() < count {
            pages.push(Buffer::dense(*page_size)?);
        }
        Ok(())
    }

    pub fn reserved(&self, pool: PoolId) -> usize {
        self.pools[pool.0].pages.len()
    }

    pub fn get(&mut self, state: StateId) -> StatePages<'_> {
        let (pool, bytes) = self.parts[state.0].clone();
        StatePages { pool, pages: &self.pools[pool.0].pages, bytes }
    }
}

/// One state's part of every page, borrowed exclusively for one op.
pub struct StatePages<'a> {
    pub pool: PoolId,
    pages: &'a [Buffer],
    bytes: Range<usize>,
}

impl StatePages<'_> {
    #[inline(always)]
    pub fn page<T: bytemuck::Pod>(&self, page: u32) -> Disjoint<'_, T> {
        // SAFETY: pages are reached in no other way, and `States` is borrowed mutably.
        unsafe { self.pages[page as usize].share(self.bytes.clone()) }
    }
}

/// Runs [`Op::Convolve`](oxherd_graph::Op::Convolve).
pub fn convolve<S: Simd>(step: &mut Step<S>, slots: &StatePages, taps: WeightId, x: Matrix, output: &Target) {
    let (simd, batch, taps) = (step.simd, step.batch, step.weights.floats(taps));
    let (width, span) = (x.width, taps.len() / x.width);
    step.team.run(batch.sequences().len(), |sequence, _| {
        let rows = batch.sequences().nth(sequence).unwrap_or_default();
        if rows.is_empty() {
            return;
        }
        // SAFETY: the batch's check found that no other sequence has this slot.
        let history =
            unsafe { slots.page(batch.table(rows.start, slots.pool)[0]).part(0..(span - 1) * width) };
        if batch.rows()[rows.start].place == 0 {
            history.fill(0.0);
        }
        for row in rows {
            // SAFETY: each row belongs to one sequence.
            let sums = unsafe { output.cells(row, 0..width) };
            sums.fill(0.0);
            for (tap, earlier) in history.chunks_exact(width).chain([x.row(row)]).enumerate() {
                let terms = earlier.iter().zip(taps.chunks_exact(span));
                vectorized!(
                    simd,
                    sums.iter_mut().zip(terms).for_each(|(sum, (x, taps))| *sum += x * taps[tap])
                );
            }
            if let Some(newest) = history.len().checked_sub(width) {
                history.copy_within(width.., 0);
                history[newest..].copy_from_slice(x.row(row));
            }
        }
    });
}
