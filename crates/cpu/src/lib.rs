//! Oxherd's CPU back end.
//!
//! [`Cpu`] is a [`Device`]. Its kernels are written once over a few vector primitives, and the
//! instruction set is chosen at run time. No result depends on the thread count, the batch, or where
//! the weights are kept.

// Kernels index several arrays of registers with one counter, which must unroll into constants.
#![allow(clippy::needless_range_loop)]
// Unpackers have the names of their types.
#![allow(clippy::upper_case_acronyms)]

mod activation;
mod attention;
mod convolve;
mod error;
mod experts;
mod isa;
mod linear;
mod memory;
mod ngrams;
mod options;
mod pool;
mod program;
mod rowwise;
mod scan;
mod simd;
mod state;
mod step;
mod weights;

use std::sync::Arc;

pub use error::Error;
pub use isa::Isa;
pub use options::{CpuMask, MAX_THREADS, Options, Panels, Priority};
use oxherd_graph::{Device, Network, Program, Progress};

use crate::{isa::WithSimd, pool::Pool, program::CpuProgram, simd::Simd};

/// The processor, with a pool of worker threads. Clones share the pool, and their steps take turns.
#[derive(Clone)]
pub struct Cpu {
    pool: Arc<Pool>,
    isa: Isa,
    panels: Panels,
    lock: bool,
}

impl Cpu {
    /// Starts the workers.
    pub fn new(options: Options) -> Result<Self, Error> {
        let isa = options.isa.unwrap_or_else(|| Isa::available()[0]);
        if !isa.is_available() {
            return Err(Error::MissingIsa(isa));
        }
        Ok(Self { pool: Arc::new(Pool::new(&options)?), isa, panels: options.panels, lock: options.lock })
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The number of threads for a step of one row.
    pub fn threads(&self) -> usize {
        self.pool.threads
    }

    /// The bytes of memory that the machine and this process's cgroup still allow, where that is known.
    pub fn available_memory(&self) -> Option<u64> {
        memory::available()
    }
}

impl Device for Cpu {
    fn name(&self) -> String {
        let threads = self.threads();
        format!("CPU ({}, {threads} thread{})", self.isa, if threads == 1 { "" } else { "s" })
    }

    fn compile(
        &self,
        network: Arc<Network>,
        progress: &mut Progress,
    ) -> Result<Box<dyn Program>, oxherd_graph::Error> {
        struct Compile<'a, 'b>(&'a Cpu, Arc<Network>, &'a mut Progress<'b>);
        impl WithSimd for Compile<'_, '_> {
            type Output = Result<Box<dyn Program>, oxherd_graph::Error>;
            fn run<S: Simd>(self, simd: S) -> Self::Output {
                Ok(Box::new(CpuProgram::new(simd, self.0, self.1, self.2)?))
            }
        }
        self.isa.dispatch(Compile(self, network, progress)).expect("`new` checked the instruction set")
    }
}
