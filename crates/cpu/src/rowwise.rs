//! Kernels that make one row from one row.

use std::f32::consts::{FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use oxherd_graph::{Activation, Norm, NormKind, Pairing};

use crate::{
    simd::{LANES, Simd},
    weights::Weights,
};

#[inline(always)]
pub fn normalize<S: Simd>(s: S, norm: &Norm, weights: &Weights, x: &[f32], output: &mut [f32]) {
    let count = norm.width as f32;
    for (x, output) in x.chunks_exact(norm.width).zip(output.chunks_exact_mut(norm.width)) {
        let mean = match norm.kind {
            NormKind::Rms => 0.0,
            NormKind::Layer => sum::<S, false>(s, x) / count,
        };
        output.iter_mut().zip(x).for_each(|(output, x)| *output = x - mean);
        let square = sum::<S, true>(s, output) / count;
        // An overflow must not pass for a row of zeros.
        let scale = if square.is_finite() { 1.0 / (square + norm.epsilon).sqrt() } else { f32::NAN };
        match norm.weight.map(|id| weights.floats(id)) {
            Some(weight) => output.iter_mut().zip(weight).for_each(|(x, weight)| *x = *x * scale * weight),
            None => output.iter_mut().for_each(|x| *x *= scale),
        }
        if let Some(bias) = norm.bias {
            output.iter_mut().zip(weights.floats(bias)).for_each(|(x, bias)| *x += bias);
        }
    }
}

#[inline(always)]
fn sum<S: Simd, const SQUARES: bool>(s: S, x: &[f32]) -> f32 {
    let mut total = s.zero();
    for lanes in x.chunks(LANES) {
        let x = s.load_some(lanes);
        total = if SQUARES { s.mul_add(x, x, total) } else { s.add(x, total) };
    }
    s.sum(total)
}

/// `activation(gate) * up`.
#[inline(always)]
pub fn gate<S: Simd>(s: S, activation: Activation, gate: S::F, up: S::F) -> S::F {
    // Both are `x * sigmoid(y)`, since `(1 + tanh(y / 2)) / 2` is `sigmoid(y)`.
    let y = match activation {
        Activation::Silu => gate,
        Activation::Gelu => {
            const SLOPE: f32 = SQRT_2 * FRAC_2_SQRT_PI;
            s.mul(gate, s.mul_add(s.mul(gate, gate), s.splat(SLOPE * 0.044715), s.splat(SLOPE)))
        }
    };
    s.mul(s.div(gate, s.add(s.splat(1.0), s.exp2(s.mul(y, s.splat(-LOG2_E))))), up)
}

#[inline(always)]
pub fn gated<S: Simd>(s: S, activation: Activation, gates: &[f32], ups: &[f32], output: &mut [f32]) {
    for ((gates, ups), output) in gates.chunks(LANES).zip(ups.chunks(LANES)).zip(output.chunks_mut(LANES)) {
        s.store_some(gate(s, activation, s.load_some(gates), s.load_some(ups)), output);
    }
}

#[inline(always)]
pub fn rotate(x: &[f32], angles: &[f32], head_width: usize, pairing: Pairing, output: &mut [f32]) {
    let (turned, pairs) = (angles.len(), angles.len() / 2);
    let (cosines, sines) = (&angles[..pairs], &angles[pairs..][..pairs]);
    let turn = |pair: usize, [a, b]: [f32; 2]| {
        [a * cosines[pair] - b * sines[pair], a * sines[pair] + b * cosines[pair]]
    };
    for (x, output) in x.chunks_exact(head_width).zip(output.chunks_exact_mut(head_width)) {
        match pairing {
            Pairing::Adjacent => {
                let (x, output) = (&x.as_chunks().0[..pairs], &mut output.as_chunks_mut().0[..pairs]);
                for pair in 0..pairs {
                    output[pair] = turn(pair, x[pair]);
                }
            }
            Pairing::Halves => {
                let (a, b) = (&x[..pairs], &x[pairs..][..pairs]);
                let (first, second) = output[..turned].split_at_mut(pairs);
                for pair in 0..pairs {
                    [first[pair], second[pair]] = turn(pair, [a[pair], b[pair]]);
                }
            }
        }
        if turned < head_width {
            output[turned..].copy_from_slice(&x[turned..]);
        }
    }
}
