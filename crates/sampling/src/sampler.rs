use crate::math::{exp, total_weight, uniform};
use crate::select::{self, Candidate, by_rank};
use crate::{Error, Settings};

/// Chooses tokens from logits. It holds only scratch space, and allocates only on its first call.
#[derive(Clone, Debug)]
pub struct Sampler {
    settings: Settings,
    kept: Vec<Candidate>,
    /// For each kept token, its probability times a common factor.
    weights: Vec<f32>,
}

impl Sampler {
    /// Makes a sampler, or names the setting that is out of range.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        settings.validate()?;
        Ok(Self { settings, kept: Vec::new(), weights: Vec::new() })
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Chooses the token at `position` of a sequence.
    ///
    /// A token whose logit is negative infinity is never chosen. A NaN or positive infinity is an error.
    pub fn sample(&mut self, logits: &[f32], position: u32) -> Result<u32, Error> {
        let total = self.weigh(logits)?;
        let target = uniform(self.settings.seed, position) * total;
        // The target is below the total, and this sum repeats the total's, so it stops in range.
        let mut sum = 0.0;
        let passed = self.weights.iter().take_while(|&&weight| {
            sum += f64::from(weight);
            sum <= target
        });
        Ok(self.kept[passed.count()].id)
    }

    /// The tokens that pass the filters, each with its probability of being chosen.
    pub fn distribution(&mut self, logits: &[f32]) -> Result<impl Iterator<Item = (u32, f32)>, Error> {
        let total = self.weigh(logits)?;
        let pairs = self.kept.iter().zip(&self.weights);
        Ok(pairs.map(move |(token, &weight)| (token.id, (f64::from(weight) / total) as f32)))
    }

    /// Fills `kept` and `weights`, and returns the sum of the weights.
    fn weigh(&mut self, logits: &[f32]) -> Result<f64, Error> {
        let Settings { temperature, top_k, .. } = self.settings;
        self.weights.clear();
        if temperature <= 0.0 {
            self.kept.clear();
            self.kept.push(select::best(logits)?);
            self.weights.push(1.0);
            return Ok(1.0);
        }
        let max = if (1..logits.len()).contains(&top_k) {
            self.filter_top(logits)?
        } else {
            self.filter_all(logits)?
        };
        self.weights.reserve(self.kept.capacity());
        self.weights.extend(self.kept.iter().map(|token| exp((token.logit - max) / temperature)));
        Ok(self.weights.iter().copied().map(f64::from).sum())
    }

    /// Applies top-k, top-p and min-p, and returns the largest logit.
    fn filter_top(&mut self, logits: &[f32]) -> Result<f32, Error> {
        let Settings { top_k, top_p, min_p, .. } = self.settings;
        select::top(logits, top_k, &mut self.kept)?;
        let max = self.kept[0].logit;
        if top_p < 1.0 {
            let total: f64 = self.kept.iter().map(|token| f64::from(exp(token.logit - max))).sum();
            keep_nucleus(&mut self.kept, max, f64::from(top_p) * total);
        }
        let floor = max + min_p.ln();
        self.kept.retain(|token| token.logit >= floor);
        Ok(max)
    }

    /// Applies top-p and min-p to the whole vocabulary, and returns the largest logit.
    ///
    /// Each keeps a run of the likeliest tokens, so min-p can go first and spare top-p most of its sorting.
    fn filter_all(&mut self, logits: &[f32]) -> Result<f32, Error> {
        let Settings { top_p, min_p, .. } = self.settings;
        let max = select::best(logits)?.logit;
        let floor = max + min_p.ln();
        if top_p < 1.0 {
            let total = total_weight(logits, max);
            // All the tokens lighter than this weigh less together than what top-p drops.
            let light = 0.5 * f64::from(1.0 - top_p) * total / logits.len() as f64;
            select::at_least(logits, floor.max(max + light.ln() as f32), &mut self.kept)?;
            keep_nucleus(&mut self.kept, max, f64::from(top_p) * total);
        } else {
            select::at_least(logits, floor, &mut self.kept)?;
        }
        Ok(max)
    }
}

/// Keeps, by rank, the fewest likeliest tokens whose weights reach `wanted`, sorting little more than those.
fn keep_nucleus(kept: &mut Vec<Candidate>, max: f32, wanted: f64) {
    let (mut sorted, mut sum) = (0, 0.0);
    while sorted < kept.len() {
        let rest = &mut kept[sorted..];
        let count = (3 * sorted).max(256).min(rest.len());
        rest.select_nth_unstable_by(count - 1, by_rank);
        rest[..count].sort_unstable_by(by_rank);
        let last = rest[..count].iter().position(|token| {
            sum += f64::from(exp(token.logit - max));
            sum >= wanted
        });
        if let Some(last) = last {
            return kept.truncate(sorted + last + 1);
        }
        sorted += count;
    }
}
