//! The memory behind the state pools.

use std::ops::Range;

use oxherd_graph::{Batch, Error, Network, PoolId, StateId, StateShape};

use crate::{
    attention::CacheLayout,
    memory::{Buffer, Disjoint},
    scan,
    simd::CACHE_LINE,
};

/// Pages are allocated this many bytes at a time, and take memory as they are used. A layer reads a few
/// KiB of each, so without huge pages it would spend much of its time translating addresses.
const SLAB: usize = 64 << 20;
/// So that a tiny model does not pay for a huge page.
const MOST_PER_SLAB: usize = 128;

/// Every pool's pages. A page holds all of its pool's layers.
pub struct States {
    pools: Vec<Pages>,
    /// For each state, its pool and its bytes in each page.
    parts: Vec<(PoolId, Range<usize>)>,
}

#[derive(Default)]
struct Pages {
    page_size: usize,
    count: usize,
    slabs: Vec<Buffer>,
    /// For each page that the slabs have room for, its slab and its first byte.
    starts: Vec<(usize, usize)>,
}

impl States {
    pub fn new(network: &Network) -> Self {
        let mut pools: Vec<Pages> = network.pools().iter().map(|_| Pages::default()).collect();
        let parts = network.states().iter().map(|state| {
            let size = match state.shape {
                StateShape::Cache(cache) => CacheLayout::new(cache).size(),
                StateShape::Matrices(heads) => scan::state_size(heads),
                StateShape::Slot(floats) => floats * size_of::<f32>(),
            };
            let start = pools[state.pool.0].page_size;
            pools[state.pool.0].page_size += size.next_multiple_of(CACHE_LINE);
            (state.pool, start..start + size)
        });
        Self { parts: parts.collect(), pools }
    }

    pub fn reserve(&mut self, pool: PoolId, count: usize) -> Result<(), Error> {
        let pages = &mut self.pools[pool.0];
        let (size, per_slab) = (pages.page_size, (SLAB / pages.page_size.max(1)).clamp(1, MOST_PER_SLAB));
        while pages.starts.len() < count {
            let slab = pages.slabs.len();
            pages.slabs.push(Buffer::dense(per_slab * size)?);
            pages.starts.extend((0..per_slab).map(|index| (slab, index * size)));
        }
        pages.count = pages.count.max(count);
        Ok(())
    }

    pub fn reserved(&self, pool: PoolId) -> usize {
        self.pools[pool.0].count
    }

    pub fn get(&mut self, state: StateId) -> StatePages<'_> {
        let (pool, bytes) = self.parts[state.0].clone();
        StatePages { pool, pages: &self.pools[pool.0], bytes }
    }
}

/// One state's part of every page, borrowed exclusively for one op.
pub struct StatePages<'a> {
    pub pool: PoolId,
    pages: &'a Pages,
    bytes: Range<usize>,
}

impl StatePages<'_> {
    #[inline(always)]
    pub fn page<T: bytemuck::Pod>(&self, page: u32) -> Disjoint<'_, T> {
        let (slab, start) = self.pages.starts[page as usize];
        // SAFETY: pages are reached in no other way, and `States` is borrowed mutably.
        unsafe { self.pages.slabs[slab].share(start + self.bytes.start..start + self.bytes.end) }
    }

    /// Part of the slot of the sequence whose rows start at `row`, zeroed if the sequence is new.
    ///
    /// # Safety
    /// As for [`Disjoint::part`].
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn slot<T: bytemuck::Pod>(&self, batch: &Batch, row: usize, items: Range<usize>) -> &mut [T] {
        // SAFETY: passed on to the caller.
        let items = unsafe { self.page(batch.table(row, self.pool)[0]).part(items) };
        if batch.rows()[row].place == 0 {
            bytemuck::fill_zeroes(items);
        }
        items
    }
}
