//! The memory behind the state pools.

use std::ops::Range;

use oxherd_graph::{Batch, Error, Network, PageMemory, PoolId, StateId, StateShape};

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
    shapes: Vec<StateShape>,
    /// Whether the instruction set fuses its multiply-adds, as all that give the same bits do.
    fused: bool,
}

#[derive(Default)]
struct Pages {
    page_size: usize,
    count: usize,
    slabs: Vec<Buffer>,
    /// For each page that the slabs have room for, its slab and its first byte.
    starts: Vec<(usize, usize)>,
}

impl Pages {
    /// A page's slab, and its bytes there.
    fn locate(&self, page: u32) -> (usize, Range<usize>) {
        let (slab, start) = self.starts[page as usize];
        (slab, start..start + self.page_size)
    }
}

impl States {
    pub fn new(network: &Network, fused: bool) -> Self {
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
        let shapes = network.states().iter().map(|state| state.shape).collect();
        Self { parts: parts.collect(), pools, shapes, fused }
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

impl PageMemory for States {
    fn page_size(&self, pool: PoolId) -> usize {
        self.pools[pool.0].page_size
    }

    fn copy(&mut self, pool: PoolId, from: u32, to: u32) {
        let pages = &mut self.pools[pool.0];
        let ((source, from), (target, to)) = (pages.locate(from), pages.locate(to));
        match pages.slabs.get_disjoint_mut([source, target]) {
            Ok([source, target]) => target.items_mut::<u8>()[to].copy_from_slice(&source.items()[from]),
            Err(_) => pages.slabs[source].items_mut::<u8>().copy_within(from, to.start),
        }
    }

    fn discard(&mut self, pool: PoolId, page: u32) {
        let (slab, bytes) = self.pools[pool.0].locate(page);
        self.pools[pool.0].slabs[slab].discard(bytes);
    }

    /// The number changes whenever a page's layout or any kernel's rounding does.
    fn format(&self) -> String {
        format!("cpu 1{}", if self.fused { "" } else { ", unfused" })
    }

    fn export(&self, pool: PoolId, page: u32, places: usize, bytes: &mut Vec<u8>) {
        let (slab, range) = self.pools[pool.0].locate(page);
        self.pools[pool.0].slabs[slab].items()[range].clone_into(bytes);
        for ((_, part), shape) in self.parts.iter().zip(&self.shapes).filter(|((id, _), _)| *id == pool) {
            if let StateShape::Cache(cache) = *shape {
                CacheLayout::new(cache).clear_from(places, &mut bytes[part.clone()]);
            }
        }
    }

    fn import(&mut self, pool: PoolId, page: u32, bytes: &[u8]) -> Result<(), Error> {
        let (slab, range) = self.pools[pool.0].locate(page);
        if bytes.len() != range.len() {
            return Err(Error::PageSize);
        }
        self.pools[pool.0].slabs[slab].items_mut()[range].copy_from_slice(bytes);
        Ok(())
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

    /// Has `update` take part of a sequence's slot through its rows. It is zeroed first if the sequence is
    /// new, and goes on in a further page for each row of a draft.
    ///
    /// # Safety
    /// As for [`Disjoint::part`], in every page of the sequence's table.
    pub unsafe fn update<T: bytemuck::Pod>(
        &self,
        batch: &Batch,
        sequence: usize,
        items: Range<usize>,
        mut update: impl FnMut(Range<usize>, &mut [T]),
    ) {
        let mut before: Option<&[T]> = None;
        for (stage, rows) in batch.stages(sequence).enumerate() {
            // SAFETY: passed on to the caller. The batch's check found that the pages differ.
            let items = unsafe { self.page(batch.table(rows.start, self.pool)[stage]).part(items.clone()) };
            match before {
                Some(before) => items.copy_from_slice(before),
                None if batch.rows()[rows.start].place == 0 => bytemuck::fill_zeroes(items),
                None => {}
            }
            update(rows, items);
            before = Some(items);
        }
    }
}
