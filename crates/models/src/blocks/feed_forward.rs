use oxherd_graph::{Activation, ValueId};

use super::{Block, Normalization};
use crate::{Error, loader::Loader};

/// `down(activation(gate(x)) * up(x))`, or with no gate, `down(activation(up(x)))`.
#[derive(Clone, Copy)]
pub struct FeedForward {
    pub width: usize,
    pub activation: Activation,
    pub gated: bool,
    /// Follows `ffn_gate`, `ffn_up` and `ffn_down`, as `_shexp` does for shared experts.
    pub suffix: &'static str,
    /// `ffn_sub_norm`, before the last product.
    pub inner_norm: Option<Normalization>,
}

impl FeedForward {
    /// A gated one of any width.
    pub fn of_width(width: usize, activation: Activation) -> Self {
        Self { width, activation, gated: true, suffix: "", inner_norm: None }
    }

    pub fn gated(model: &Loader, layer: usize, activation: Activation) -> Result<Self, Error> {
        Ok(Self::of_width(model.keys.layer_size("feed_forward_length", layer)?, activation))
    }

    pub fn plain(model: &Loader, layer: usize, activation: Activation) -> Result<Self, Error> {
        Ok(Self { gated: false, ..Self::gated(model, layer, activation)? })
    }
}

impl Block for FeedForward {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let name = |part| format!("ffn_{part}{}", self.suffix);
        let gate = self.gated.then(|| model.linear(x, &name("gate"), self.width)).transpose()?;
        let up = model.linear(x, &name("up"), self.width)?;
        let mut inner = match gate {
            Some(gate) => model.graph.gated(self.activation, gate, up),
            None => model.graph.activate(self.activation, up),
        };
        if let Some(norm) = self.inner_norm {
            inner = norm.apply(model, inner, "ffn_sub_norm")?;
        }
        model.linear(inner, &name("down"), model.info.width)
    }
}
