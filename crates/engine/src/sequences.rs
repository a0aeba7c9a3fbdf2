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

#[derive(Clone, Debug, Default)]
pub struct Sequence {
    generation: u64,
    /// Its length before the step in progress.
    pub length: u32,
    /// Its length without the last step's draft. A slot's table has a page for each length from here on.
    pub certain: u32,
    /// Its length with the rows that the step in progress has taken.
    pub reached: u32,
    /// The places of encoder output.
    pub encoded: u32,
    /// Its slots no longer match its length.
    pub lost: bool,
    /// One for each pool.
    pub tables: Vec<Vec<u32>>,
    /// For a draft head, the states of its last rows, as far as they are known.
    pub carried: Vec<f32>,
}

#[derive(Debug)]
pub struct Sequences {
    pools: Vec<Pages>,
    sequences: Vec<Sequence>,
    vacant: Vec<usize>,
    carried_width: usize,
}

/// The pools that grow with a sequence's own rows, each with that sequence's table.
fn growing<'a>(
    pools: &'a mut [Pages],
    tables: &'a mut [Vec<u32>],
) -> impl Iterator<Item = (&'a mut Pages, &'a mut Vec<u32>)> {
    pools.iter_mut().zip(tables).filter(|(pages, _)| pages.pool != Pool::Encoder)
}

impl Sequences {
    pub fn new(pools: Vec<Pages>, carried_width: usize) -> Self {
        Self { pools, sequences: Vec::new(), vacant: Vec::new(), carried_width }
    }

    pub fn pools(&self) -> &[Pages] {
        &self.pools
    }

    pub fn pools_mut(&mut self) -> &mut [Pages] {
        &mut self.pools
    }

    pub fn create(&mut self) -> SequenceId {
        let index = self.vacant.pop().unwrap_or_else(|| {
            let tables = vec![Vec::new(); self.pools.len()];
            self.sequences.push(Sequence { tables, ..Sequence::default() });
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

    /// A new sequence that shares all of another's pages.
    pub fn fork(&mut self, id: SequenceId) -> Result<SequenceId, Error> {
        let (original, fork) = (self.get(id)?.clone(), self.create());
        self.pools.iter_mut().zip(&original.tables).for_each(|(pages, table)| pages.share(table));
        self.sequences[fork.index] = Sequence { generation: fork.generation, ..original };
        Ok(fork)
    }

    /// A new sequence of this length, with a page from those provided for all that its next row sees.
    pub fn create_filled(&mut self, length: u32) -> SequenceId {
        let id = self.create();
        let sequence = &mut self.sequences[id.index];
        (sequence.length, sequence.certain, sequence.reached) = (length, length, length);
        for (pages, table) in growing(&mut self.pools, &mut sequence.tables) {
            table.resize(pages.behind(length), NO_PAGE);
            pages.cover(table, pages.entries(length));
        }
        id
    }

    /// Whether a sequence still has the state for this length.
    pub fn can_rewind(&self, sequence: &Sequence, target: u32) -> bool {
        let intact = |(pages, table): (&Pages, &Vec<u32>)| match pages.pool {
            Pool::Slot => target == 0 || (target >= sequence.certain && !sequence.lost),
            Pool::Paged { window: Some(_) } => {
                !table[pages.behind(target)..pages.entries(target)].contains(&NO_PAGE)
            }
            Pool::Paged { window: None } | Pool::Encoder => true,
        };
        target <= sequence.length && self.pools.iter().zip(&sequence.tables).all(intact)
    }

    pub fn rewind(&mut self, id: SequenceId, target: u32) -> Result<(), Error> {
        let sequence = self.get(id)?;
        if !self.can_rewind(sequence, target) {
            return Err(Error::Rewind { length: sequence.length, target });
        }
        self.sequences[id.index].lost = false;
        self.cut(id, target);
        Ok(())
    }

    /// Keeps the last step's draft for good.
    pub fn confirm(&mut self, id: SequenceId) {
        let Sequence { length, certain, .. } = self.sequences[id.index];
        if certain < length {
            self.cut(id, length);
        }
    }

    /// Gives a sequence its own copy of each shared page that its next row writes.
    pub fn unshare(&mut self, id: SequenceId, mut copy: impl FnMut(PoolId, u32, u32)) {
        let Sequence { length, tables, .. } = &mut self.sequences[id.index];
        for (index, (pages, table)) in self.pools.iter_mut().zip(tables).enumerate() {
            if let Some(entry) = pages.shared_entry(table, *length).filter(|_| pages.pool != Pool::Encoder) {
                let own = pages.take();
                copy(PoolId(index), table[entry], own);
                pages.release(&mut table[entry..=entry]);
                table[entry] = own;
            }
        }
    }

    /// Has `commit` grow each pool until it has the free pages that `needed` asks of it.
    pub fn provide<E>(
        &mut self,
        needed: impl Fn(&Self, usize) -> usize,
        mut commit: impl FnMut(PoolId, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        for index in 0..self.pools.len() {
            let count = needed(self, index);
            self.pools[index].provide(count, |size| commit(PoolId(index), size))?;
        }
        Ok(())
    }

    /// The pages of one pool that a step needs, to add `rows` to a sequence, `draft` of them as a draft.
    pub fn growth(&self, pool: usize, id: SequenceId, [rows, draft]: [u32; 2], chunk: usize) -> usize {
        let (pages, Sequence { length, tables, .. }) = (&self.pools[pool], &self.sequences[id.index]);
        let added = pages.growth(*length..length + rows, chunk)
            + usize::from(pages.shared_entry(&tables[pool], *length).is_some());
        match pages.pool {
            Pool::Paged { .. } => added,
            Pool::Slot => added + draft as usize,
            Pool::Encoder => 0,
        }
    }

    /// Gives a sequence the pages for its next `rows`, `draft` of them as a draft.
    pub fn advance(&mut self, id: SequenceId, rows: u32, draft: u32) -> &Sequence {
        let sequence = &mut self.sequences[id.index];
        for (pages, table) in growing(&mut self.pools, &mut sequence.tables) {
            // Pages from before this step stay until it settles, since a failure goes back to them.
            let passed = pages.entries(sequence.length)..pages.behind(sequence.reached);
            pages.release(table.get_mut(passed).unwrap_or_default());
            let stages = if pages.pool == Pool::Slot { draft as usize } else { 0 };
            pages.cover(table, pages.entries(sequence.reached + rows) + stages);
        }
        sequence.reached += rows;
        sequence
    }

    /// Gives a sequence the pages for `rows` more, but not the rows, until it is [`abandon`](Self::abandon)ed.
    pub fn lend(&mut self, id: SequenceId, rows: u32) {
        self.advance(id, rows, 0);
        self.sequences[id.index].reached -= rows;
    }

    pub fn carried(&mut self, id: SequenceId) -> &mut Vec<f32> {
        &mut self.sequences[id.index].carried
    }

    /// Keeps the rows that the step added. The last `draft` can still be taken back.
    pub fn settle(&mut self, id: SequenceId, draft: u32) {
        let sequence = &mut self.sequences[id.index];
        (sequence.length, sequence.certain) = (sequence.reached, sequence.reached - draft);
        for (pages, table) in growing(&mut self.pools, &mut sequence.tables) {
            pages.release(&mut table[..pages.behind(sequence.certain)]);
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
                pages.cover(table, pages.entries(places));
            }
        }
        sequence
    }

    pub fn pages_used(&self) -> usize {
        self.pools.iter().map(Pages::used).sum()
    }

    fn cut(&mut self, id: SequenceId, length: u32) {
        let sequence = &mut self.sequences[id.index];
        for (pages, table) in growing(&mut self.pools, &mut sequence.tables) {
            if pages.pool == Pool::Slot && length > 0 {
                table.swap(0, (length - sequence.certain) as usize);
            }
            pages.truncate(table, length);
            pages.release(&mut table[..pages.behind(length)]);
        }
        let dropped = (sequence.reached - length) as usize * self.carried_width;
        sequence.carried.truncate(sequence.carried.len().saturating_sub(dropped));
        (sequence.length, sequence.certain, sequence.reached) = (length, length, length);
    }
}
