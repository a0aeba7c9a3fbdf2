//! The CPU device against the op table, and its promises about set-up, loading and memory.

mod loading;
mod ops;

use std::num::NonZeroUsize;

use oxherd_cpu::{Cpu, Options};

fn cpu(threads: usize, options: Options) -> Cpu {
    Cpu::new(Options { threads: NonZeroUsize::new(threads), ..options }).unwrap()
}
