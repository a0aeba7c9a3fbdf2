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
}
