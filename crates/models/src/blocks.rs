//! The parts that architectures share.
//!
//! A block is a plain struct of settings. Its `new` reads the usual keys, and an architecture
//! changes what differs with struct update syntax, so a new setting touches no other architecture.

pub mod attention;
mod decoder;
pub mod encoder;
pub mod experts;
mod feed_forward;
pub mod latent;
mod normalization;
pub mod recurrent;
pub mod rotary;

use oxherd_graph::ValueId;

pub use attention::Attention;
pub use decoder::{Decoder, Layer};
pub use feed_forward::FeedForward;
pub use normalization::Normalization;
pub use rotary::Rotary;

use crate::{Error, loader::Loader};

/// A mixer or a feed-forward: from the normalized stream to what is added to the stream.
pub trait Block {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error>;
}

impl<F: Fn(&mut Loader, ValueId) -> Result<ValueId, Error>> Block for F {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        self(model, x)
    }
}

impl Block for Box<dyn Block + '_> {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        (**self).apply(model, x)
    }
}
