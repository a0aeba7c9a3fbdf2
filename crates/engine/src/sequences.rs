//! Every sequence's length and pages. Only integers live here, so no test of it needs a model.
//!
//! A step is a transaction: it [`advance`](Sequences::advance)s a sequence chunk by chunk, then
//! [`settle`](Sequences::settle)s or [`abandon`](Sequences::abandon)s it.

#[cfg(test)]
mod tests;

use oxherd_graph::{NO_PAGE, Pool, PoolId};

use crate::{Error, pages::Pages};

/// Names a sequence of one [`Engine`](crate::Engine). It is never given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SequenceId {
    index: usize,
    generation: u64,
}

#[derive(Debug)]
pub struct Sequence {
    generation: u64,
    /// Its length before the step in progress.
    pub length: u32,
    /// Its length with the rows that the step in progress has taken.
    pub reached: u32,
    /// The places of encoder output.
    pub encoded: u32,
    /// Its slots no longer match its length.
    pub lost: bool,
    /// One for each pool.
    pub tables: Vec<Vec<u32>>,
}

#[derive(Debug)]
pub struct Sequences {
    pools: Vec<Pages>,
    sequences: Vec<Sequence>,
    vacant: Vec<usize>,
}

/// The pools that grow with a sequence's own rows, each with that sequence's table.
fn growing<'a>(
    pools: &'a mut [Pages],
    tables: &'a mut [Vec<u32>],
) -> impl Iterator<Item = (&'a mut Pages, &'a mut Vec<u32>)> {
    pools.iter_mut().zip(tables).filter(|(pages, _)| pages.pool != Pool::Encoder)
}

impl Sequences {
    pub fn new(pools: &[Pool]) -> Self {
        Self { pools: pools.iter().copied().map(Pages::new).collect(), sequences: vec![], vacant: vec![] }
    }

    pub fn create(&mut self) -> SequenceId {
        let index = self.vacant.pop().unwrap_or_else(|| {
            let tables = vec![Vec::new(); self.pools.len()];
            let sequence = Sequence { generation: 0, length: 0, reached: 0, encoded: 0, lost: false, tables };
            self.sequences.push(sequence);
            self.sequences.len() - 1
        });
        SequenceId { index, generation: self.sequences[index].generation }
    }

    pub fn get(&self, id: SequenceId) -> Result<&Sequence, Error> {
        let sequence = self.sequences.get(id.index);
        sequence.filter(|sequence| sequence.generation == id.generation).ok_or(Error::UnknownSequence)
    }

    pub fn remove(&mut self, id: SequenceId) -> Result<(), Error> {
        self.rewind(id, 0)?;
        self.set_encoded(id, 0);
        self.sequences[id.index].generation += 1;
        self.vacant.push(id.index);
        Ok(())
    }

    pub fn rewind(&mut self, id: SequenceId, target: u32) -> Result<(), Error> {
        let sequence = self.get(id)?;
        let intact = |(pages, table): (&Pages, &Vec<u32>)| match pages.pool {
            Pool::Slot => target == 0 || (target == sequence.length && !sequence.lost),
            Pool::Paged { .. } => !table[pages.behind(target)..pages.entries(target)].contains(&NO_PAGE),
            Pool::Encoder => true,
        };
        if target > sequence.length || !self.pools.iter().zip(&sequence.tables).all(intact) {
            return Err(Error::Rewind { length: sequence.length, target });
        }
        self.sequences[id.index].lost = false;
        self.cut(id, target);
        Ok(())
    }

    /// Has `commit` grow each pool until it has the free pages that `needed` asks of it.
    pub fn provide<E>(
        &mut self,
        needed: impl Fn(&Self, &Pages) -> usize,
        mut commit: impl FnMut(PoolId, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        for index in 0..self.pools.len() {
            let count = needed(self, &self.pools[index]);
            self.pools[index].provide(count, |size| commit(PoolId(index), size))?;
        }
        Ok(())
    }

    /// The pages of one pool that a step needs, to add `rows` to a sequence.
    pub fn growth(&self, pages: &Pages, id: SequenceId, rows: u32, chunk: usize) -> usize {
        let length = self.sequences[id.index].length;
        if pages.pool == Pool::Encoder { 0 } else { pages.growth(length..length + rows, chunk) }
    }

    /// Gives a sequence the pages for its next `rows`.
    pub fn advance(&mut self, id: SequenceId, rows: u32) -> &Sequence {
        let sequence = &mut self.sequences[id.index];
        for (pages, table) in growing(&mut self.pools, &mut sequence.tables) {
            // Pages from before this step stay until it settles, since a failure goes back to them.
            let passed = pages.entries(sequence.length)..pages.behind(sequence.reached);
            pages.release(table.get_mut(passed).unwrap_or_default());
            pages.cover(table, sequence.reached + rows);
        }
        sequence.reached += rows;
        sequence
    }

    /// Keeps the rows that the step added.
    pub fn settle(&mut self, id: SequenceId) {
        let sequence = &mut self.sequences[id.index];
        sequence.length = sequence.reached;
        for (pages, table) in growing(&mut self.pools, &mut sequence.tables) {
            pages.release(&mut table[..pages.behind(sequence.length)]);
        }
    }

    /// Drops the rows that the step added.
    pub fn abandon(&mut self, id: SequenceId) {
        let sequence = &mut self.sequences[id.index];
        let length = sequence.length;
        // A slot is overwritten in place, but reads as zeros at place 0.
        let has_slot = self.pools.iter().any(|pages| pages.pool == Pool::Slot);
        sequence.lost = has_slot && length > 0 && sequence.reached > length;
        self.cut(id, length);
    }

    /// Gives a sequence this many places of encoder output.
    pub fn set_encoded(&mut self, id: SequenceId, places: u32) -> &Sequence {
        let sequence = &mut self.sequences[id.index];
        sequence.encoded = places;
        for (pages, table) in self.pools.iter_mut().zip(&mut sequence.tables) {
            if pages.pool == Pool::Encoder {
                pages.truncate(table, places);
                pages.cover(table, places);
            }
        }
        sequence
    }

    pub fn pages_used(&self) -> usize {
        self.pools.iter().map(Pages::used).sum()
    }

    fn cut(&mut self, id: SequenceId, length: u32) {
        let sequence = &mut self.sequences[id.index];
        (sequence.length, sequence.reached) = (length, length);
        growing(&mut self.pools, &mut sequence.tables)
            .for_each(|(pages, table)| pages.truncate(table, length));
    }
}
