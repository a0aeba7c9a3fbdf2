use oxherd_graph::{Activation, ValueId};

use super::Block;
use crate::{Error, loader::Loader};

/// `down(activation(gate(x)) * up(x))`.
pub struct GatedFeedForward {
    pub width: usize,
    pub activation: Activation,
}

impl GatedFeedForward {
    pub fn new(model: &Loader, layer: usize, activation: Activation) -> Result<Self, Error> {
        Ok(Self { width: model.keys.layer_size("feed_forward_length", layer)?, activation })
    }
}

impl Block for GatedFeedForward {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let gate = model.linear(x, "ffn_gate", self.width)?;
        let up = model.linear(x, "ffn_up", self.width)?;
        let gated = model.graph.gated(self.activation, gate, up);
        model.linear(gated, "ffn_down", model.info.width)
    }
}
