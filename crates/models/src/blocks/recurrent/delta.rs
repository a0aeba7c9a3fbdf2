//! Gated DeltaNet, the linear attention of Qwen3.5 and its successors.

use oxherd_graph::{Activation, KeySharing, Norm, NormKind, Rule, ValueId};

use super::{MAX_TAPS, SharedHeads, TAPS, convolve, filled, split, steps_and_decays};
use crate::{
    Error,
    blocks::{Block, Normalization},
    keys::MAX_SIZE,
    loader::Loader,
};

pub(super) const RECURRENT_LAYERS: &str = "attention.recurrent_layers";
/// Where the layers are not listed, the last of every so many has attention.
pub(super) const INTERVAL: &str = "full_attention_interval";
pub(super) const USUAL_INTERVAL: usize = 4;
/// Added to the squared length of a query or a key. It is not the epsilon of the model's norms.
const LENGTH_EPSILON: f32 = 1e-6;

/// A convolution, the gated delta rule, and a norm of each head that a gate then multiplies.
#[derive(Clone, Copy)]
pub struct GatedDelta {
    pub sizes: SharedHeads,
    pub taps: usize,
    /// Over each head's output.
    pub norm: Normalization,
    /// Applied to the output gate.
    pub gate: Activation,
}

impl GatedDelta {
    pub fn new(model: &Loader) -> Result<Self, Error> {
        Ok(Self {
            sizes: SharedHeads::new(model)?,
            taps: model.keys.size(TAPS, MAX_TAPS)?,
            norm: Normalization::rms(model)?,
            gate: Activation::Silu,
        })
    }

    /// For each layer, whether it has this block rather than attention.
    pub fn layers(model: &Loader) -> Result<Vec<bool>, Error> {
        if let Some(listed) = model.keys.per_layer(RECURRENT_LAYERS)? {
            return Ok(listed);
        }
        let interval = model.keys.optional_size(INTERVAL, MAX_SIZE)?.unwrap_or(USUAL_INTERVAL);
        Ok(periodic(model.info.layers, interval))
    }

    /// Gives each head of `x` the length `length`.
    fn with_length(&self, model: &mut Loader, x: ValueId, length: f32) -> ValueId {
        let width = self.sizes.heads.key_width;
        let weight = Some(filled(model, length / (width as f32).sqrt(), width));
        let epsilon = LENGTH_EPSILON / width as f32;
        model.graph.norm(x, Norm { kind: NormKind::Rms, width, epsilon, weight, bias: None })
    }
}

pub(super) fn periodic(layers: usize, interval: usize) -> Vec<bool> {
    (1..=layers).map(|count| !count.is_multiple_of(interval)).collect()
}

/// Two products of `x`, from one stacked matrix or from two.
fn pair(
    model: &mut Loader,
    x: ValueId,
    stacked: &str,
    [(first, above), (second, below)]: [(&str, usize); 2],
) -> Result<[ValueId; 2], Error> {
    Ok(match model.optional_linear(x, stacked, above + below)? {
        Some(both) => split(model, both, [above, below]),
        None => [model.linear(x, first, above)?, model.linear(x, second, below)?],
    })
}

impl Block for GatedDelta {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let (heads, keys, values) = (self.sizes.heads, self.sizes.keys(), self.sizes.values());
        let [mixed, gate] =
            pair(model, x, "attn_qkv_gate", [("attn_qkv", 2 * keys + values), ("attn_gate", values)])?;
        let [beta, alpha] =
            pair(model, x, "ssm_beta_alpha", [("ssm_beta", heads.count), ("ssm_alpha", heads.count)])?;
        let strengths = model.graph.activate(Activation::Sigmoid, beta);
        let [_, decays] = steps_and_decays(model, alpha, &[heads.count])?;

        let mixed = convolve(model, mixed, self.taps)?;
        let [queries, keys, values] = split(model, mixed, [keys, keys, values]);
        let queries = self.with_length(model, queries, (heads.key_width as f32).sqrt().recip());
        let keys = self.with_length(model, keys, 1.0);
        let inputs = [queries, keys, values, decays, strengths];
        let read = model.graph.scan(&inputs, Rule::Delta, heads, KeySharing::Tiled);

        let read = self.norm.per_head(model, read, "ssm_norm", heads.value_width)?;
        let gated = model.graph.gated(self.gate, gate, read);
        model.linear(gated, "ssm_out", model.info.width)
    }
}
