//! RWKV-6. Each product reads its own blend of the current row and the one before.

use oxherd_graph::{Activation, Heads, KeySharing, Norm, NormKind, Rule, ValueId, WeightId};

use super::{divisor, split};
use crate::{Error, blocks::Block, keys::MAX_SIZE, loader::Loader};

/// The blends for the decay, key, value, receptance and gate, in the order in which files stack them.
pub const BLENDS: [&str; 5] = ["w", "k", "v", "r", "g"];
/// The epsilon of the norm of each head: 1e-5 times the square of RWKV's head size divisor, 8.
const HEAD_EPSILON: f32 = 64e-5;
const TANH: Activation = Activation::Tanh { cap: 1.0 };

/// The taps of a convolution that gives the previous row minus the current one.
#[derive(Clone, Copy)]
pub struct TokenShift(WeightId);

impl TokenShift {
    pub fn new(model: &mut Loader) -> Self {
        let width = model.info.width;
        Self(model.constant("token_shift", &[2, width], &[1.0, -1.0].repeat(width)))
    }

    fn apply(self, model: &mut Loader, x: ValueId) -> ValueId {
        model.graph.convolve(x, self.0, 1, None, None)
    }
}

/// Moves each column of `x` by the learned share `NAME.weight` of its `shift`.
fn blend(model: &mut Loader, x: ValueId, shift: ValueId, name: &str) -> Result<ValueId, Error> {
    let shares = model.weight(&format!("{name}.weight"), &[model.info.width])?;
    let step = model.graph.affine(shift, Some(shares), None);
    Ok(model.graph.add(x, step))
}

/// RWKV's linear attention, whose blends and decays depend on the row.
#[derive(Clone, Copy)]
pub struct TimeMix {
    pub shift: TokenShift,
    pub head_width: usize,
    /// Each blend's shares pass through this many columns.
    pub blend_rank: usize,
    /// The decays pass through this many.
    pub decay_rank: usize,
}

impl TimeMix {
    pub fn new(model: &Loader, shift: TokenShift) -> Result<Self, Error> {
        Ok(Self {
            shift,
            head_width: divisor(model, "wkv.head_size", model.info.width, "columns of the model")?,
            blend_rank: model.keys.size("time_mix_extra_dim", MAX_SIZE)?,
            decay_rank: model.keys.size("time_decay_extra_dim", MAX_SIZE)?,
        })
    }

    /// The inputs of the five products.
    fn blends(&self, model: &mut Loader, x: ValueId) -> Result<[ValueId; 5], Error> {
        let (width, shift) = (model.info.width, self.shift.apply(model, x));
        let first = blend(model, x, shift, "time_mix_lerp_x")?;
        let low = model.linear(first, "time_mix_w1", BLENDS.len() * self.blend_rank)?;
        let low = model.graph.activate(TANH, low);
        let matrices = model.weight("time_mix_w2.weight", &[self.blend_rank, width, BLENDS.len()])?;
        let all = model.graph.block_linear(low, matrices);

        let shares =
            match model.optional_weight("time_mix_lerp_fused.weight", &[width, 1, 1, BLENDS.len()])? {
                Some(bases) => {
                    let all = model.graph.affine(all, None, Some(bases));
                    split(model, all, [width; 5])
                }
                None => {
                    let mut shares = split(model, all, [width; 5]);
                    for (shares, name) in shares.iter_mut().zip(BLENDS) {
                        let base = model.weight(&format!("time_mix_lerp_{name}.weight"), &[width])?;
                        *shares = model.graph.affine(*shares, None, Some(base));
                    }
                    shares
                }
            };
        Ok(shares.map(|shares| {
            let step = model.graph.multiply(shift, shares);
            model.graph.add(x, step)
        }))
    }

    /// The logarithm of each column's decay.
    fn decays(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let low = model.linear(x, "time_mix_decay_w1", self.decay_rank)?;
        let low = model.graph.activate(TANH, low);
        let matrix = model.weight("time_mix_decay_w2.weight", &[self.decay_rank, model.info.width])?;
        let base = model.weight("time_mix_decay.weight", &[model.info.width])?;
        let exponents = model.graph.linear(low, matrix, Some(base));
        let rates = model.graph.activate(Activation::Exp, exponents);
        Ok(model.graph.scale(rates, -1.0))
    }
}

impl Block for TimeMix {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let (all, width) = (model.info.width, self.head_width);
        let [decays, keys, values, queries, gate] = self.blends(model, x)?;
        let inputs = [
            model.linear(queries, "time_mix_receptance", all)?,
            model.linear(keys, "time_mix_key", all)?,
            model.linear(values, "time_mix_value", all)?,
            self.decays(model, decays)?,
        ];
        let heads = Heads { count: all / width, key_width: width, value_width: width };
        let bonus = model.weight("time_mix_first.weight", &[width, heads.count])?;
        let read = model.graph.scan(&inputs, Rule::Wkv { bonus }, heads, KeySharing::Grouped);

        let weight = Some(model.weight("time_mix_ln.weight", &[all])?);
        let bias = Some(model.weight("time_mix_ln.bias", &[all])?);
        let read = model
            .graph
            .norm(read, Norm { kind: NormKind::Layer, width, epsilon: HEAD_EPSILON, weight, bias });
        let gate = model.linear(gate, "time_mix_gate", all)?;
        let gated = model.graph.gated(Activation::Silu, gate, read);
        model.linear(gated, "time_mix_output", all)
    }
}

/// RWKV's feed-forward: `sigmoid(receptance(x)) * value(relu(key(x))²)`.
#[derive(Clone, Copy)]
pub struct ChannelMix {
    pub shift: TokenShift,
    pub width: usize,
}

impl ChannelMix {
    pub fn new(model: &Loader, layer: usize, shift: TokenShift) -> Result<Self, Error> {
        Ok(Self { shift, width: model.keys.layer_size("feed_forward_length", layer)? })
    }
}

impl Block for ChannelMix {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let shift = self.shift.apply(model, x);
        let keys = blend(model, x, shift, "channel_mix_lerp_k")?;
        let keys = model.linear(keys, "channel_mix_key", self.width)?;
        let keys = model.graph.activate(Activation::ReluSquared, keys);
        let values = model.linear(keys, "channel_mix_value", model.info.width)?;
        let gate = blend(model, x, shift, "channel_mix_lerp_r")?;
        let gate = model.linear(gate, "channel_mix_receptance", model.info.width)?;
        Ok(model.graph.gated(Activation::Sigmoid, gate, values))
    }
}
