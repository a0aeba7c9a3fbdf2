//! The probabilities that a row of logits stands for.

use crate::{Error, math, select};

/// The softmax of some logits. It keeps only their normalizer, and gives the same bits on every platform
/// but for the system's logarithm of that.
#[derive(Clone, Copy, Debug)]
pub struct Distribution<'a> {
    logits: &'a [f32],
    top: select::Candidate,
    /// The logarithm of the sum of `e^(logit - top)`.
    log_total: f64,
}

impl<'a> Distribution<'a> {
    /// Refuses a NaN, positive infinity, and logits that allow no token.
    pub fn new(logits: &'a [f32]) -> Result<Self, Error> {
        let top = select::best(logits)?;
        Ok(Self { logits, top, log_total: math::total_weight(logits, top.logit).ln() })
    }

    /// From logarithms of probabilities, which are taken as they are even if a tail has been cut off.
    pub fn normalized(logits: &'a [f32]) -> Result<Self, Error> {
        let top = select::best(logits)?;
        Ok(Self { logits, top, log_total: -f64::from(top.logit) })
    }

    /// The likeliest token, and the lowest id among equals.
    pub fn top(&self) -> u32 {
        self.top.id
    }

    /// The natural logarithm of a token's probability.
    ///
    /// # Panics
    /// If the token has no logit.
    pub fn log_probability(&self, token: u32) -> f64 {
        f64::from(self.logits[token as usize]) - f64::from(self.top.logit) - self.log_total
    }

    /// The Kullback-Leibler divergence from `base`, in nats, over the tokens that both have.
    pub fn divergence_from(&self, base: &Self) -> f64 {
        let (ours, theirs) = (self.top.logit, base.top.logit);
        let shift = (self.log_total - base.log_total) as f32;
        let sum = math::sum_pairs(base.logits, self.logits, |expected, found| {
            let weight = math::exp(expected - theirs);
            if weight > 0.0 { weight * ((expected - theirs) - (found - ours) + shift) } else { 0.0 }
        });
        sum / base.log_total.exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_definitions_in_f64() {
        let logits = |seed, spread| -> Vec<f32> {
            (0..5003).map(|token| 30.0 + spread * math::uniform(seed, token) as f32).collect()
        };
        let exact = |logits: &[f32]| -> Vec<f64> {
            let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
            logits.iter().map(|&logit| f64::from(logit) - total.ln()).collect()
        };
        for noise in [0.02, 1.0, 50.0] {
            let mut base = logits(1, 40.0);
            let ours: Vec<f32> = base.iter().zip(logits(2, noise)).map(|(a, b)| a + b).collect();
            base[7] = f32::NEG_INFINITY;
            let (p, q) = (exact(&base), exact(&ours));
            let terms = p.iter().zip(&q).filter(|(p, _)| p.is_finite()).map(|(p, q)| p.exp() * (p - q));
            let expected: f64 = terms.sum();
            let [base, ours] = [&base, &ours].map(|logits| Distribution::new(logits).unwrap());
            assert!((ours.divergence_from(&base) - expected).abs() < 1e-7 + 1e-6 * expected, "{noise}");
            assert!((ours.log_probability(11) - q[11]).abs() < 1e-6);
            assert!(q.iter().all(|&other| other <= q[ours.top() as usize]));
            assert_eq!(base.divergence_from(&base), 0.0);
        }
        assert!(matches!(Distribution::new(&[0.0, f32::NAN]), Err(Error::BadLogit { token: 1, .. })));
    }
}
