use crate::math::total_weight;
use crate::{Error, select};

/// How likely the model itself found a token, in natural logarithms.
#[derive(Clone, Debug, PartialEq)]
pub struct LogProbabilities {
    /// The token's log-probability.
    pub token: f32,
    /// The likeliest tokens and their log-probabilities, likeliest first.
    pub top: Vec<(u32, f32)>,
}

/// The log-probability of `token` and of the `top` likeliest tokens, before any sampler or constraint.
pub fn log_probabilities(logits: &[f32], token: u32, top: usize) -> Result<LogProbabilities, Error> {
    let &logit = logits.get(token as usize).ok_or(Error::UnknownToken { token, count: logits.len() })?;
    let mut likeliest = Vec::new();
    select::top(logits, top.max(1), &mut likeliest)?;
    let max = likeliest[0].logit;
    let log_total = total_weight(logits, max).ln();
    let normalize = |logit: f32| (f64::from(logit) - f64::from(max) - log_total) as f32;
    let top = likeliest.iter().take(top).map(|token| (token.id, normalize(token.logit))).collect();
    Ok(LogProbabilities { token: normalize(logit), top })
}
