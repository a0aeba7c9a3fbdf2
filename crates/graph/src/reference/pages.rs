//! Whole pages, as lists of the vectors that they hold.

use super::Interpreter;
use crate::{Error, PAGE, PageMemory, PoolId, StateId, StateShape};

impl Interpreter {
    fn states(&self, pool: PoolId) -> Vec<(StateId, StateShape)> {
        let states = self.network.states.iter().enumerate().filter(|(_, state)| state.pool == pool);
        states.map(|(index, state)| (StateId(index), state.shape)).collect()
    }
}

impl PageMemory for Interpreter {
    fn page_size(&self, pool: PoolId) -> usize {
        let floats = self.states(pool).into_iter().map(|(_, shape)| match shape {
            StateShape::Cache(cache) => {
                PAGE * cache.heads.count * (cache.heads.key_width + cache.heads.value_width)
            }
            StateShape::Slot(floats) => floats,
            StateShape::Matrices(heads) => heads.count * heads.key_width * heads.value_width,
        });
        floats.sum::<usize>() * size_of::<f32>()
    }

    fn copy(&mut self, pool: PoolId, from: u32, to: u32) {
        let mut bytes = Vec::new();
        self.export(pool, from, PAGE, &mut bytes);
        self.import(pool, to, &bytes).expect("an exported page can be imported");
    }

    fn discard(&mut self, pool: PoolId, page: u32) {
        for (state, _) in self.states(pool) {
            self.slots.remove(&(state, page));
            (0..PAGE).for_each(|place| drop(self.cache.remove(&(state, page, place))));
        }
    }

    fn format(&self) -> String {
        "reference".to_owned()
    }

    /// Each vector is its length and its floats. One that was never written is empty.
    fn export(&self, pool: PoolId, page: u32, places: usize, bytes: &mut Vec<u8>) {
        bytes.clear();
        let mut write = |vector: Option<&Vec<f32>>| {
            bytes.extend((vector.map_or(0, Vec::len) as u32).to_le_bytes());
            bytes.extend(vector.into_iter().flatten().flat_map(|x| x.to_le_bytes()));
        };
        for (state, shape) in self.states(pool) {
            let StateShape::Cache(_) = shape else {
                write(self.slots.get(&(state, page)));
                continue;
            };
            for place in 0..PAGE {
                let cell = self.cache.get(&(state, page, place)).filter(|_| place < places);
                (0..2).for_each(|side| write(cell.map(|cell| &cell[side])));
            }
        }
    }

    fn import(&mut self, pool: PoolId, page: u32, bytes: &[u8]) -> Result<(), Error> {
        let mut words = bytes.as_chunks().0.iter().copied();
        let mut read = || -> Result<Vec<f32>, Error> {
            let length = u32::from_le_bytes(words.next().ok_or(Error::PageSize)?);
            (0..length).map(|_| words.next().map(f32::from_le_bytes).ok_or(Error::PageSize)).collect()
        };
        for (state, shape) in self.states(pool) {
            let StateShape::Cache(_) = shape else {
                self.slots.insert((state, page), read()?);
                continue;
            };
            for place in 0..PAGE {
                self.cache.insert((state, page, place), [read()?, read()?]);
            }
        }
        Ok(())
    }
}
