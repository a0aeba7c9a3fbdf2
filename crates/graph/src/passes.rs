//! Passes over a graph, each written once for every back end.

mod fuse;
mod narrow;
mod plan;

pub(crate) use fuse::fuse;
pub(crate) use narrow::narrow;
pub use plan::Plan;
