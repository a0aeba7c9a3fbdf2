//! The last step before the draw: Mirostat and adaptive-p, which steer by how likely their earlier draws were.

use std::f64::consts::LN_2;

use crate::math::exp;
use crate::pool::Pool;
use crate::{Error, Kind, Settings};

#[derive(Debug)]
pub(crate) enum Choice {
    Plain,
    /// `mu` is the greatest surprise allowed, in bits.
    Mirostat {
        mu: f32,
    },
    /// `sum / weight` is the running average of the drawn tokens' probabilities. `before` holds this step's
    /// probabilities from before they were reshaped.
    Adaptive {
        sum: f32,
        weight: f32,
        before: Vec<f32>,
    },
}

impl Choice {
    pub fn new(settings: &Settings) -> Self {
        if settings.mirostat != 0 {
            Self::Mirostat { mu: 2.0 * settings.mirostat_tau }
        } else if settings.samplers.contains(&Kind::AdaptiveP) && settings.is_on(Kind::AdaptiveP) {
            // As if every earlier draw had met the target.
            let weight = 1.0 / (1.0 - settings.adaptive_decay);
            Self::Adaptive { sum: settings.adaptive_target * weight, weight, before: Vec::new() }
        } else {
            Self::Plain
        }
    }

    pub fn apply(&mut self, pool: &mut Pool, settings: &Settings) -> Result<(), Error> {
        match self {
            Self::Plain => {}
            Self::Mirostat { mu } if settings.mirostat == 1 => {
                let k = zipf_top_k(pool, *mu)?;
                pool.keep_top(k)?;
            }
            Self::Mirostat { mu } => {
                let (max, total) = pool.softmax()?;
                pool.keep_from(max + (total.ln() - f64::from(*mu) * LN_2) as f32, 1)?;
            }
            Self::Adaptive { sum, weight, before } => {
                const WIDTH: f32 = 0.3;
                const SHARPNESS: f32 = 10.0;
                let target = (2.0 * settings.adaptive_target - *sum / *weight).clamp(0.0, 1.0);
                let (max, total) = pool.softmax()?;
                before.clear();
                for token in pool.list()? {
                    let probability = (f64::from(exp(token.logit - max)) / total) as f32;
                    let distance = (probability - target).abs() / WIDTH;
                    token.logit = -SHARPNESS * distance * distance / (1.0 + distance);
                    before.push(probability);
                }
            }
        }
        Ok(())
    }

    /// Learns that the candidate at `index` was drawn, with this probability.
    pub fn accept(&mut self, settings: &Settings, index: usize, probability: f32) {
        match self {
            Self::Plain => {}
            Self::Mirostat { mu } => {
                *mu -= settings.mirostat_eta * (-probability.log2() - settings.mirostat_tau)
            }
            Self::Adaptive { sum, weight, before } => {
                *sum = before[index] + settings.adaptive_decay * *sum;
                *weight = 1.0 + settings.adaptive_decay * *weight;
            }
        }
    }
}

/// Mirostat 1: fits Zipf's law to the 100 likeliest tokens, and gives the top-k whose surprise would be `mu`.
fn zipf_top_k(pool: &mut Pool, mu: f32) -> Result<usize, Error> {
    let width = pool.width() as f64;
    let (mut products, mut squares) = (0.0, 0.0);
    for (pair, rank) in pool.peek(100)?.windows(2).zip(1..) {
        let step = (f64::from(rank + 1) / f64::from(rank)).ln();
        products += step * f64::from(pair[0].logit - pair[1].logit);
        squares += step * step;
    }
    let exponent = products / squares;
    let excess = exponent - 1.0;
    let k = (excess * f64::from(mu).exp2() / (1.0 - width.powf(-excess))).powf(exponent.recip());
    Ok((k as usize).max(1))
}
