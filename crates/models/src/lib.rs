//! Model architectures: metadata and tensors in, a [`Network`] out.
//!
//! An architecture is one file in `architectures/`, written on the shared blocks. The same file says
//! how to read the architecture's Hugging Face [`checkpoint`].
//!
//! ```
//! use oxherd_models::{DECODER, random::RandomLlama};
//!
//! let model = RandomLlama { layers: 3, ..RandomLlama::default() }.build()?;
//! assert_eq!(model.info.layers, 3);
//! assert!(model.network.graph(DECODER).is_some());
//! # Ok::<(), oxherd_models::Error>(())
//! ```

#![forbid(unsafe_code)]

mod architectures;
mod blocks;
pub mod checkpoint;
mod error;
mod heads;
mod info;
mod keys;
mod loader;
mod precision;
pub mod random;
mod tensors;
#[cfg(test)]
mod tests;

use oxherd_gguf::Metadata;
use oxherd_graph::Network;

pub use blocks::rotary::{RotaryOverrides, Scaling};
pub use error::Error;
pub use heads::{add_head, has_head};
pub use info::{Info, Kind, Pooling};
pub use precision::quantizable;
pub use tensors::{TensorRequest, Tensors};

/// The graph that turns tokens into logits.
pub const DECODER: &str = "decoder";
/// The graph that reads a whole input at once.
pub const ENCODER: &str = "encoder";
/// A classifier's output of one score for each label.
pub const SCORE: &str = "score";
/// The decoder's output of one score for each token of the vocabulary.
pub const LOGITS: &str = "logits";
/// A graph's output of the last state, after the final norm.
pub const HIDDEN: &str = "hidden";

/// A built model.
#[derive(Clone, Debug)]
pub struct Model {
    /// Its graphs and weights. It is not yet optimized, so any value can still be tapped.
    pub network: Network,
    /// Its sizes.
    pub info: Info,
}

/// Builds the model that `metadata` describes. No matrix is read until a device compiles it.
pub fn build(metadata: &Metadata, tensors: Tensors, rotary: &RotaryOverrides) -> Result<Model, Error> {
    let architecture = architectures::named(metadata.require("general.architecture")?)?;
    loader::load(architecture, metadata, &mut tensors::Supplied::new(tensors), rotary)
}
