//! Passes over a graph, each written once for every back end.

mod fuse;
mod narrow;
mod operands;
mod plan;

pub(crate) use fuse::fuse;
pub(crate) use narrow::narrow;
pub use operands::Operand;
pub(crate) use operands::operands;
pub use plan::Plan;
