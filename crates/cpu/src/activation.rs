//! Element-wise functions of a vector. Each lets a NaN through.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use oxherd_graph::Activation;

use crate::simd::Simd;

#[inline(always)]
pub fn apply<S: Simd>(s: S, activation: Activation, x: S::F) -> S::F {
    match activation {
        Activation::Silu => over_one_plus_exp(s, x, x, -1.0),
        Activation::Gelu => {
            // `(1 + tanh(y / 2)) / 2` is `sigmoid(y)`.
            const SLOPE: f32 = SQRT_2 * FRAC_2_SQRT_PI;
            over_one_plus_exp(s, x, s.mul(x, s.polynomial(s.mul(x, x), &[SLOPE * 0.044715, SLOPE])), -1.0)
        }
        Activation::GeluErf => {
            // Abramowitz and Stegun's 7.1.26 gives erfc to within 1.5e-7.
            const SERIES: [f32; 6] = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0];
            let size = s.abs(x);
            let t = s.div(s.splat(1.0), s.polynomial(size, &[0.327_591_1 * FRAC_1_SQRT_2, 1.0]));
            let erfc = s.mul(s.polynomial(t, &SERIES), exp(s, s.mul(x, x), -0.5));
            s.mul_add(s.mul(size, s.splat(-0.5)), erfc, s.max(s.zero(), x))
        }
        Activation::Relu => s.max(s.zero(), x),
        Activation::ReluSquared => s.mul(s.max(s.zero(), x), s.max(s.zero(), x)),
        Activation::Sigmoid => over_one_plus_exp(s, s.splat(1.0), x, -1.0),
        Activation::Tanh { cap } => {
            s.sub(over_one_plus_exp(s, s.splat(2.0 * cap), x, -2.0 / cap), s.splat(cap))
        }
        Activation::Softplus => {
            // `ln(1 + e)` is `2 * atanh(z)` for `z = e / (2 + e)`, which is at most a third here.
            const SERIES: [f32; 7] =
                [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
            let e = exp(s, s.abs(x), -1.0);
            let z = s.div(e, s.add(e, s.splat(2.0)));
            s.mul_add(z, s.polynomial(s.mul(z, z), &SERIES), s.max(s.zero(), x))
        }
        Activation::Exp => exp(s, x, 1.0),
        Activation::SignedRoot { floor } => {
            let mut lanes = s.to_array(x);
            for x in &mut lanes {
                *x = if *x == 0.0 { 0.0 } else { x.signum() * x.abs().max(floor).sqrt() };
            }
            s.load(&lanes)
        }
        Activation::ClampedSilu { slope, limit } => {
            let x = s.min(s.splat(limit), x);
            over_one_plus_exp(s, x, x, -slope)
        }
    }
}

/// `activation(gate) * up`.
#[inline(always)]
pub fn gate<S: Simd>(s: S, activation: Activation, gate: S::F, mut up: S::F) -> S::F {
    if let Activation::ClampedSilu { limit, .. } = activation {
        up = s.add(s.max(s.splat(-limit), s.min(s.splat(limit), up)), s.splat(1.0));
    }
    s.mul(apply(s, activation, gate), up)
}

/// `e^(x * factor)`.
#[inline(always)]
pub fn exp<S: Simd>(s: S, x: S::F, factor: f32) -> S::F {
    s.exp2(s.mul(x, s.splat(factor * LOG2_E)))
}

/// `numerator / (1 + e^(x * factor))`.
#[inline(always)]
fn over_one_plus_exp<S: Simd>(s: S, numerator: S::F, x: S::F, factor: f32) -> S::F {
    s.div(numerator, s.add(s.splat(1.0), exp(s, x, factor)))
}
