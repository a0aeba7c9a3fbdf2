//! The selective state spaces. In the terms of a scan, their `C` is the query and their `B` the key.

use oxherd_graph::{Activation, Heads, KeySharing, Norm, Rule, ValueId};

use super::{INNER, MAX_TAPS, RANK, STATE, SharedHeads, TAPS, convolve, filled, split, steps_and_decays};
use crate::{
    Error,
    blocks::{Block, Normalization},
    keys::{MAX_HEAD_WIDTH, MAX_SIZE},
    loader::Loader,
};

/// Mamba: every column has its own time step, and its own rate for each part of its state.
#[derive(Clone, Copy)]
pub struct Mamba {
    pub inner: usize,
    pub state: usize,
    pub taps: usize,
    /// The time steps pass through this many columns.
    pub rank: usize,
    /// FalconMamba's, with no weight, over the time steps, the key and the query.
    pub input_norm: Option<Normalization>,
}

impl Mamba {
    pub fn new(model: &Loader) -> Result<Self, Error> {
        let mut norm = Normalization::rms(model)?;
        // llama.cpp neither writes nor reads this key.
        if let Some(epsilon) = model.keys.positive("ssm.dt_b_c_rms_epsilon")? {
            norm.epsilon = epsilon as f32;
        }
        Ok(Self {
            inner: model.keys.size(INNER, MAX_SIZE)?,
            state: model.keys.size(STATE, MAX_HEAD_WIDTH)?,
            taps: model.keys.size(TAPS, MAX_TAPS)?,
            rank: model.keys.size(RANK, MAX_SIZE)?,
            input_norm: model.keys.get("ssm.dt_b_c_rms")?.unwrap_or(false).then_some(norm),
        })
    }
}

impl Block for Mamba {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let Self { inner, state, rank, .. } = *self;
        let both = model.linear(x, "ssm_in", 2 * inner)?;
        let [values, gate] = split(model, both, [inner, inner]);
        let values = convolve(model, values, self.taps)?;

        let inputs = model.linear(values, "ssm_x", rank + 2 * state)?;
        let mut inputs = split(model, inputs, [rank, state, state]);
        if let Some(norm) = self.input_norm {
            inputs = inputs.map(|input| norm.weightless(model, input, model.graph.width(input)));
        }
        let [steps, keys, queries] = inputs;
        let matrix = model.weight("ssm_dt.weight", &[rank, inner])?;
        let bias = model.weight("ssm_dt.bias", &[inner])?;
        let steps = model.graph.linear(steps, matrix, Some(bias));
        let steps = model.graph.activate(Activation::Softplus, steps);

        let rule = Rule::Selective { rates: model.weight("ssm_a", &[state, inner])? };
        let heads = Heads { count: 1, key_width: state, value_width: inner };
        let read = model.graph.scan(&[queries, keys, values, steps], rule, heads, KeySharing::Grouped);
        let bypass = model.weight("ssm_d", &[inner])?;
        let bypassed = model.graph.affine(values, Some(bypass), None);
        let sum = model.graph.add(read, bypassed);
        let gated = model.graph.gated(Activation::Silu, gate, sum);
        model.linear(gated, "ssm_out", model.info.width)
    }
}

/// Mamba-2: each head has one time step and one rate.
#[derive(Clone, Copy)]
pub struct Mamba2 {
    pub sizes: SharedHeads,
    pub taps: usize,
    /// Over each group's output.
    pub norm: Normalization,
}

impl Mamba2 {
    pub fn new(model: &Loader) -> Result<Self, Error> {
        let (sizes, taps) = (SharedHeads::new(model)?, model.keys.size(TAPS, MAX_TAPS)?);
        Ok(Self { sizes, taps, norm: Normalization::rms(model)? })
    }
}

impl Block for Mamba2 {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let SharedHeads { heads, groups } = self.sizes;
        let (keys, inner) = (self.sizes.keys(), self.sizes.values());
        let widths = [inner, inner + 2 * keys, heads.count];
        let all = model.linear(x, "ssm_in", widths.iter().sum())?;
        let [gate, mixed, steps] = split(model, all, widths);
        let [steps, decays] = steps_and_decays(model, steps, &[1, heads.count])?;
        let mixed = convolve(model, mixed, self.taps)?;
        let [values, keys, queries] = split(model, mixed, [inner, keys, keys]);
        let inputs = [queries, keys, values, decays, steps];
        let read = model.graph.scan(&inputs, Rule::Decay, heads, KeySharing::Grouped);

        // Only a value can multiply whole heads, so `0 * steps + ssm_d` makes one of the weight.
        let (zero, bypass) = (filled(model, 0.0, 1), model.weight("ssm_d", &[1, heads.count])?);
        let bypass = model.graph.affine(steps, Some(zero), Some(bypass));
        let bypassed = model.graph.multiply(values, bypass);
        let sum = model.graph.add(read, bypassed);
        let gated = model.graph.gated(Activation::Silu, gate, sum);

        let weight = Some(model.weight("ssm_norm.weight", &[inner / groups, groups])?);
        let gated = model.graph.norm(gated, Norm { weight, ..self.norm.op(inner / groups) });
        model.linear(gated, "ssm_out", model.info.width)
    }
}
