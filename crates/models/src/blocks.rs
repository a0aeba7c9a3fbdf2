//! The parts that architectures share.
//!
//! A block is a plain struct of settings. Its `new` reads the usual keys, and an architecture
//! changes what differs with struct update syntax, so a new setting touches no other architecture.

mod attention;
mod decoder;
mod feed_forward;
mod normalization;
pub mod rotary;

use oxherd_graph::ValueId;

pub use attention::Attention;
pub use decoder::{Decoder, Layer};
pub use feed_forward::GatedFeedForward;
pub use normalization::Normalization;
pub use rotary::Rotary;

use crate::{Error, loader::Loader};

/// A mixer or a feed-forward: from the normalized stream to what is added to the stream.
pub trait Block {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error>;
}
