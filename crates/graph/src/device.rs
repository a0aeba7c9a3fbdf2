//! What a back end implements.

use std::{ops::ControlFlow, sync::Arc};

use crate::{Batch, Error, GraphId, Network, PoolId};

/// Told the bytes of weights loaded so far and in all. Breaking cancels the load.
pub type Progress<'a> = dyn FnMut(u64, u64) -> ControlFlow<()> + 'a;

/// Something that computes.
pub trait Device {
    /// A description for people.
    fn name(&self) -> String;

    /// Loads the network's weights and prepares its graphs.
    fn compile(&self, network: Arc<Network>, progress: &mut Progress) -> Result<Box<dyn Program>, Error>;
}

/// A network compiled for one device, with the memory behind its state.
///
/// A row's outputs depend only on its own sequence, bit for bit: never on the other rows of the
/// batch, on how the sequence was cut into steps, or on the numbers of its pages.
pub trait Program: Send {
    /// Makes pages `0..pages` of a pool usable. Pages that exist keep their contents.
    fn reserve(&mut self, pool: PoolId, pages: usize) -> Result<(), Error>;

    /// Runs one step. It allocates only for a batch that is larger than any before it.
    fn run(&mut self, graph: GraphId, batch: &Batch) -> Result<(), Error>;

    /// An output of the last step, row after row.
    ///
    /// # Panics
    /// If no step has succeeded, or its graph has no output of that index.
    fn output(&self, index: usize) -> &[f32];

    /// The memory behind its pages.
    fn pages(&mut self) -> &mut dyn PageMemory;
}

/// Whole pages of a [`Program`]'s state. Every page that is named must have been reserved.
pub trait PageMemory {
    /// The bytes that one page of a pool takes.
    fn page_size(&self, pool: PoolId) -> usize;

    /// Gives `to` the contents of `from`.
    fn copy(&mut self, pool: PoolId, from: u32, to: u32);

    /// Gives a page's memory back until the page is next written. Its contents are lost.
    fn discard(&mut self, pool: PoolId, page: u32);

    /// Names the layout of exported pages and the arithmetic that filled them. A page may be imported
    /// only where this is the same.
    fn format(&self) -> String;

    /// Sets `bytes` to a slot, or to the first `places` of another page. Later places may hold another
    /// sequence's text, so nothing of them is included.
    fn export(&self, pool: PoolId, page: u32, places: usize, bytes: &mut Vec<u8>);

    /// Fills a page from what [`export`](Self::export) gave.
    fn import(&mut self, pool: PoolId, page: u32, bytes: &[u8]) -> Result<(), Error>;
}
