//! The page numbers of one pool, and each sequence's table of them.

use std::ops::Range;

use oxherd_graph::{NO_PAGE, PAGE, Pool};

/// Hands out the pages of one pool, used ones before new ones. Tables may share a page.
#[derive(Debug)]
pub struct Pages {
    pub pool: Pool,
    /// The bytes of a page.
    pub size: usize,
    /// For each page that exists on the device, the number of tables that hold it.
    holders: Vec<u32>,
    free: Vec<u32>,
    /// This many at the bottom of `free` take no memory.
    discarded: usize,
}

impl Pages {
    pub fn new(pool: Pool, size: usize) -> Self {
        Self { pool, size, holders: Vec::new(), free: Vec::new(), discarded: 0 }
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

    /// The most pages that a sequence ever holds on its way to this many places, a chunk to a step.
    pub fn peak(&self, places: u32, chunk: usize) -> usize {
        self.growth(0..places, chunk)
    }

    /// The entry whose page the row at `place` would write, if another table holds that page too.
    pub fn shared_entry(&self, table: &[u32], place: u32) -> Option<usize> {
        let entry = if self.pool == Pool::Slot { 0 } else { place as usize / PAGE };
        table.get(entry).filter(|&&page| self.holders[page as usize] > 1).map(|_| entry)
    }

    /// Makes `count` pages free, calling `commit` with the pool's new size if it has to grow.
    pub fn provide<E>(&mut self, count: usize, commit: impl FnOnce(usize) -> Result<(), E>) -> Result<(), E> {
        let (before, added) = (self.holders.len(), count.saturating_sub(self.free.len()));
        if added > 0 {
            commit(before + added)?;
            // With room for every page, freeing never allocates.
            self.free.reserve(before + added - self.free.len());
            self.free.extend((before..before + added).rev().map(|page| page as u32));
            self.holders.resize(before + added, 0);
        }
        Ok(())
    }

    /// Takes one of the pages that were provided.
    pub fn take(&mut self) -> u32 {
        let page = self.free.pop().expect("a step provides its pages before it starts");
        self.discarded = self.discarded.min(self.free.len());
        self.holders[page as usize] = 1;
        page
    }

    /// Extends a table to this many entries.
    pub fn cover(&mut self, table: &mut Vec<u32>, entries: usize) {
        while table.len() < entries {
            table.push(self.take());
        }
    }

    /// Counts one more table as holding these pages.
    pub fn share(&mut self, entries: &[u32]) {
        entries.iter().filter(|&&page| page != NO_PAGE).for_each(|&page| self.holders[page as usize] += 1);
    }

    /// Lets go of the pages of these entries, and frees those that no other table holds.
    pub fn release(&mut self, entries: &mut [u32]) {
        for entry in entries.iter_mut().rev().filter(|entry| **entry != NO_PAGE) {
            let page = std::mem::replace(entry, NO_PAGE);
            self.holders[page as usize] -= 1;
            if self.holders[page as usize] == 0 {
                self.free.push(page);
            }
        }
    }

    /// The free pages that still take memory.
    pub fn idle(&self) -> usize {
        self.free.len() - self.discarded
    }

    /// Has `discard` give back the memory of the idle pages, apart from the `kept` that are next in turn.
    pub fn discard(&mut self, kept: usize, discard: impl FnMut(u32)) {
        let end = self.free.len().saturating_sub(kept).max(self.discarded);
        self.free[self.discarded..end].iter().copied().for_each(discard);
        self.discarded = end;
    }

    /// Cuts a table down to this many places.
    pub fn truncate(&mut self, table: &mut Vec<u32>, places: u32) {
        let kept = self.entries(places).min(table.len());
        self.release(&mut table[kept..]);
        table.truncate(kept);
    }

    /// The number of pages that some table holds.
    pub fn used(&self) -> usize {
        self.holders.len() - self.free.len()
    }
}
