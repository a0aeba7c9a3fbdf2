//! All that changes from step to step.

mod check;

use std::ops::Range;

use crate::{Pool, PoolId, Rows};

/// The number of rotary axes that a row has a position on.
pub const AXES: usize = 4;

/// Stands in a page table for a page that was freed behind a window.
pub const NO_PAGE: u32 = u32::MAX;

/// What a row starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// A token id.
    Token(u32),
    /// A vector that [`Batch::add_vector`] stored.
    Vector(usize),
}

/// One token or supplied vector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The token or vector.
    pub input: Input,
    /// Where its keys and values go in its sequence's cache.
    pub place: u32,
    /// Its rotary position on each axis.
    pub position: [i32; AXES],
    /// The places that it attends to, before a layer's window narrows them.
    pub keys: Range<u32>,
    /// The adapter that applies to it, by the caller's numbering.
    pub adapter: Option<u32>,
}

impl Row {
    /// An ordinary row of text, which sees itself and all before it.
    pub fn causal(input: Input, place: u32) -> Self {
        let position = [place.cast_signed(); AXES];
        Self { input, place, position, keys: 0..place.saturating_add(1), adapter: None }
    }
}

#[derive(Clone, Debug)]
struct Sequence {
    rows: Range<usize>,
    /// Its entries of `Batch::tables`, one for each pool.
    tables: Range<usize>,
    encoded: u32,
    draft: usize,
}

/// The rows of one step, from any number of sequences and with no padding.
///
/// [`clear`](Self::clear) keeps the memory, so a batch that is reused does not allocate.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    rows: Vec<Row>,
    /// Each row's index in `sequences`.
    owners: Vec<usize>,
    wanted: Vec<usize>,
    sequences: Vec<Sequence>,
    /// Ranges of `pages`.
    tables: Vec<Range<usize>>,
    pages: Vec<u32>,
    /// Ranges of `floats`.
    vectors: Vec<Range<usize>>,
    floats: Vec<f32>,
    carried: Vec<f32>,
}

impl Batch {
    /// Empties the batch.
    pub fn clear(&mut self) {
        self.rows.clear();
        self.owners.clear();
        self.wanted.clear();
        self.sequences.clear();
        self.tables.clear();
        self.pages.clear();
        self.vectors.clear();
        self.floats.clear();
        self.carried.clear();
    }

    /// Starts a sequence, to which the following rows belong. It has a page table for each of the
    /// network's pools, and `encoded` places of encoder output.
    pub fn add_sequence(&mut self, tables: &[impl AsRef<[u32]>], encoded: u32) {
        let first_table = self.tables.len();
        for table in tables {
            let start = self.pages.len();
            self.pages.extend_from_slice(table.as_ref());
            self.tables.push(start..self.pages.len());
        }
        let rows = self.rows.len()..self.rows.len();
        self.sequences.push(Sequence { rows, tables: first_table..self.tables.len(), encoded, draft: 0 });
    }

    /// Adds a row to the latest sequence. A sequence's rows have consecutive places.
    ///
    /// # Panics
    /// If no sequence has been started.
    pub fn add_row(&mut self, row: Row, wanted: bool) {
        self.sequences.last_mut().expect("add_sequence comes before add_row").rows.end += 1;
        if wanted {
            self.wanted.push(self.rows.len());
        }
        self.owners.push(self.sequences.len() - 1);
        self.rows.push(row);
    }

    /// Marks the latest sequence's last `rows`, which are not all of them, as a draft that may be taken
    /// back. A slot's table then has a further page for each: see [`stages`](Self::stages).
    ///
    /// # Panics
    /// If no sequence has been started.
    pub fn set_draft(&mut self, rows: usize) {
        self.sequences.last_mut().expect("add_sequence comes before set_draft").draft = rows;
    }

    /// The rows of one sequence that each page of a slot's table is updated by. The first page takes all
    /// before the draft. Each later one starts as a copy of the one before it, and takes one row.
    pub fn stages(&self, index: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let Sequence { ref rows, draft, .. } = self.sequences[index];
        let certain = rows.start..rows.end - draft;
        let first = (!rows.is_empty()).then(|| certain.clone());
        first.into_iter().chain((certain.end..rows.end).map(|row| row..row + 1))
    }

    /// Stores a vector for a row to start from.
    pub fn add_vector(&mut self, vector: &[f32]) -> Input {
        let start = self.floats.len();
        self.floats.extend_from_slice(vector);
        self.vectors.push(start..self.floats.len());
        Input::Vector(self.vectors.len() - 1)
    }

    /// Adds to the vectors that the rows carry into a draft head: one for each row, in order.
    pub fn carry(&mut self, values: &[f32]) {
        self.carried.extend_from_slice(values);
    }

    /// The vector that a row carries.
    pub fn carried(&self, row: usize) -> &[f32] {
        let width = self.carried.len() / self.rows.len();
        &self.carried[row * width..][..width]
    }

    /// Makes no row wanted, so that the batch only writes state.
    pub fn want_none(&mut self) {
        self.wanted.clear();
    }

    /// Every row.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The row count of a value.
    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.rows.len(),
            Rows::Wanted => self.wanted.len(),
        }
    }

    /// The batch row that a value's row `index` stands for.
    pub fn row_index(&self, rows: Rows, index: usize) -> usize {
        match rows {
            Rows::All => index,
            Rows::Wanted => self.wanted[index],
        }
    }

    /// The rows of each sequence.
    pub fn sequences(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
        self.sequences.iter().map(|sequence| sequence.rows.clone())
    }

    /// The rows of one sequence.
    pub fn sequence(&self, index: usize) -> Range<usize> {
        self.sequences[index].rows.clone()
    }

    /// The index of a row's sequence.
    pub fn owner(&self, row: usize) -> usize {
        self.owners[row]
    }

    /// The page table of a row's sequence.
    pub fn table(&self, row: usize, pool: PoolId) -> &[u32] {
        let tables = &self.tables[self.sequences[self.owners[row]].tables.clone()];
        &self.pages[tables[pool.0].clone()]
    }

    /// The places that a row attends to in a pool of this kind.
    pub fn keys(&self, row: usize, pool: Pool) -> Range<usize> {
        let Row { place, keys, .. } = &self.rows[row];
        let keys = match pool {
            Pool::Paged { window: Some(window) } => {
                keys.start.max(place.saturating_add(1).saturating_sub(window))..keys.end
            }
            Pool::Encoder => 0..self.sequences[self.owners[row]].encoded,
            Pool::Paged { window: None } | Pool::Slot => keys.clone(),
        };
        keys.start as usize..keys.end as usize
    }

    /// The vector of an [`Input::Vector`].
    pub fn vector(&self, index: usize) -> &[f32] {
        &self.floats[self.vectors[index].clone()]
    }
}
