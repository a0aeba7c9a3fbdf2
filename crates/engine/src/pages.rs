//! The page numbers of one pool, and each sequence's table of them.

use std::ops::Range;

use oxherd_graph::{NO_PAGE, PAGE, Pool};

/// Hands out the pages of one pool, used ones before new ones.
#[derive(Debug)]
pub struct Pages {
    pub pool: Pool,
    /// Pages `0..committed` exist on the device.
    committed: usize,
    free: Vec<u32>,
}

impl Pages {
    pub fn new(pool: Pool) -> Self {
        Self { pool, committed: 0, free: Vec::new() }
    }

    /// The number of table entries for this many places.
    pub fn entries(&self, places: u32) -> usize {
        match self.pool {
            Pool::Slot => usize::from(places > 0),
            Pool::Paged { .. } | Pool::Encoder => (places as usize).div_ceil(PAGE),
        }
    }

    /// The number of leading entries that no row from `place` on can see.
    pub fn behind(&self, place: u32) -> usize {
        match self.pool {
            Pool::Paged { window: Some(window) } => place.saturating_sub(window - 1) as usize / PAGE,
            _ => 0,
        }
    }

    /// The most new pages that a sequence holds at once while it grows, `chunk` rows at a time.
    pub fn growth(&self, places: Range<u32>, chunk: usize) -> usize {
        let added = self.entries(places.end) - self.entries(places.start);
        match self.pool {
            // A span that starts inside a page reaches one page further.
            Pool::Paged { window: Some(window) } => {
                added.min(chunk.saturating_add(window as usize - 1).div_ceil(PAGE) + 1)
            }
            _ => added,
        }
    }

    /// Makes `count` pages free, calling `commit` with the pool's new size if it has to grow.
    pub fn provide<E>(&mut self, count: usize, commit: impl FnOnce(usize) -> Result<(), E>) -> Result<(), E> {
        let size = self.committed + count.saturating_sub(self.free.len());
        if size > self.committed {
            commit(size)?;
            // With room for every page, freeing never allocates.
            self.free.reserve(size - self.free.len());
            self.free.extend((self.committed..size).rev().map(|page| page as u32));
            self.committed = size;
        }
        Ok(())
    }

    /// Extends a table to hold this many places, from pages that were provided.
    pub fn cover(&mut self, table: &mut Vec<u32>, places: u32) {
        while table.len() < self.entries(places) {
            table.push(self.free.pop().expect("a step provides its pages before it starts"));
        }
    }

    /// Frees the pages of these entries.
    pub fn release(&mut self, entries: &mut [u32]) {
        for entry in entries.iter_mut().rev().filter(|entry| **entry != NO_PAGE) {
            self.free.push(std::mem::replace(entry, NO_PAGE));
        }
    }

    /// Cuts a table down to this many places.
    pub fn truncate(&mut self, table: &mut Vec<u32>, places: u32) {
        let kept = self.entries(places).min(table.len());
        self.release(&mut table[kept..]);
        table.truncate(kept);
    }

    /// The number of pages that some table holds.
    pub fn used(&self) -> usize {
        self.committed - self.free.len()
    }
}
