//! Kernels that make one row from one row.

use oxherd_graph::{Activation, Norm, NormKind, Pairing};

use crate::{
    activation,
    simd::{LANES, Simd},
    weights::Weights,
};

#[inline(always)]
pub fn normalize<S: Simd>(s: S, norm: &Norm, weights: &Weights, x: &[f32], output: &mut [f32]) {
    let count = norm.width as f32;
    for (run, (x, output)) in x.chunks_exact(norm.width).zip(output.chunks_exact_mut(norm.width)).enumerate()
    {
        let part = |id| {
            weights
                .floats(id)
                .get(run * norm.width..)
                .filter(|rest| !rest.is_empty())
                .unwrap_or(weights.floats(id))
        };
        let mean = match norm.kind {
            NormKind::Rms => 0.0,
            NormKind::Layer => sum::<S, false>(s, x) / count,
        };
        output.iter_mut().zip(x).for_each(|(output, x)| *output = x - mean);
        let square = sum::<S, true>(s, output) / count;
        // An overflow must not pass for a row of zeros.
        let scale = if square.is_finite() { 1.0 / (square + norm.epsilon).sqrt() } else { f32::NAN };
        match norm.weight.map(part) {
            Some(weight) => output.iter_mut().zip(weight).for_each(|(x, weight)| *x = *x * scale * weight),
            None => output.iter_mut().for_each(|x| *x *= scale),
        }
        if let Some(bias) = norm.bias {
            output.iter_mut().zip(part(bias)).for_each(|(x, bias)| *x += bias);
        }
    }
}

#[inline(always)]
pub fn sum<S: Simd, const SQUARES: bool>(s: S, x: &[f32]) -> f32 {
    let mut total = s.zero();
    for lanes in x.chunks(LANES) {
        let x = s.load_some(lanes);
        total = if SQUARES { s.mul_add(x, x, total) } else { s.add(x, total) };
    }
    s.sum(total)
}

#[inline(always)]
pub fn activate<S: Simd>(s: S, function: Activation, x: &[f32], output: &mut [f32]) {
    for (x, output) in x.chunks(LANES).zip(output.chunks_mut(LANES)) {
        s.store_some(activation::apply(s, function, s.load_some(x)), output);
    }
}

/// Multiplies each run of `a` by one column of `b`.
#[inline(always)]
pub fn multiply(a: &[f32], b: &[f32], output: &mut [f32]) {
    let run = a.len() / b.len();
    if run == 1 {
        return output.iter_mut().zip(a.iter().zip(b)).for_each(|(output, (a, b))| *output = a * b);
    }
    for ((output, a), b) in output.chunks_mut(run).zip(a.chunks(run)).zip(b) {
        output.iter_mut().zip(a).for_each(|(output, a)| *output = a * b);
    }
}

#[inline(always)]
pub fn mean_of_streams(streams: &[f32], output: &mut [f32]) {
    let share = 1.0 / (streams.len() / output.len()) as f32;
    output.fill(0.0);
    for stream in streams.chunks_exact(output.len()) {
        output.iter_mut().zip(stream).for_each(|(sum, x)| *sum += x * share);
    }
}

#[inline(always)]
pub fn add_to_streams([streams, x, weights]: [&[f32]; 3], output: &mut [f32]) {
    let streams = output.chunks_exact_mut(x.len()).zip(streams.chunks_exact(x.len()));
    for ((output, stream), weight) in streams.zip(weights) {
        output.iter_mut().zip(stream.iter().zip(x)).for_each(|(output, (old, x))| *output = old + x * weight);
    }
}

/// Combines each column with that of a vector, which repeats.
#[inline(always)]
pub fn combine(output: &mut [f32], vector: &[f32], operation: impl Fn(f32, f32) -> f32) {
    if let &[scalar] = vector {
        return output.iter_mut().for_each(|x| *x = operation(*x, scalar));
    }
    for run in output.chunks_mut(vector.len()) {
        run.iter_mut().zip(vector).for_each(|(x, &y)| *x = operation(*x, y));
    }
}

#[inline(always)]
pub fn gated<S: Simd>(s: S, function: Activation, gates: &[f32], ups: &[f32], output: &mut [f32]) {
    for ((gates, ups), output) in gates.chunks(LANES).zip(ups.chunks(LANES)).zip(output.chunks_mut(LANES)) {
        s.store_some(activation::gate(s, function, s.load_some(gates), s.load_some(ups)), output);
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
