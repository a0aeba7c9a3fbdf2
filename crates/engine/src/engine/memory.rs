//! What sequences cost in memory.

use oxherd_graph::{PAGE, Pool, PoolId};

use super::Engine;
use crate::{Run, pages::Pages};

impl Engine {
    /// The number of pages that sequences hold, over all pools.
    pub fn pages_used(&self) -> usize {
        self.sequences.pages_used()
    }

    /// The bytes of those pages.
    pub fn memory_used(&self) -> usize {
        self.bytes(|_, pages| pages.used())
    }

    /// The most bytes that one sequence takes on its way to this length, if no step exceeds a chunk.
    pub fn memory_for(&self, length: u32) -> usize {
        self.bytes(|_, pages| if pages.pool == Pool::Encoder { 0 } else { pages.peak(length, self.chunk) })
    }

    /// The bytes that a fork of this length shares for good with its original.
    pub(crate) fn memory_shared(&self, length: u32) -> usize {
        self.bytes(
            |_, pages| if pages.pool == (Pool::Paged { window: None }) { length as usize / PAGE } else { 0 },
        )
    }

    /// Whether the pages in use, with those that these runs need, fit in a budget. If so, and free pages
    /// would take the total past it, their memory goes back to the system.
    pub(crate) fn make_room<'a>(
        &mut self,
        runs: impl Iterator<Item = Run<'a>> + Clone,
        budget: usize,
    ) -> bool {
        let needed = |engine: &Self, pool| {
            engine.embedding.growth(&engine.sequences, pool, runs.clone(), engine.chunk)
        };
        if self.bytes(|pool, pages| pages.used() + needed(self, pool)) > budget {
            return false;
        }
        if self.bytes(|pool, pages| pages.used() + needed(self, pool).max(pages.idle())) > budget {
            for pool in 0..self.sequences.pools().len() {
                let (kept, memory) = (needed(self, pool), self.program.pages());
                self.sequences.pools_mut()[pool].discard(kept, |page| memory.discard(PoolId(pool), page));
            }
        }
        true
    }

    fn bytes(&self, count: impl Fn(usize, &Pages) -> usize) -> usize {
        let pools = self.sequences.pools().iter().enumerate();
        pools
            .map(|(pool, pages)| count(pool, pages).saturating_mul(pages.size))
            .fold(0, usize::saturating_add)
    }
}
