use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use crate::choice::Choice;
use crate::history::{Dry, Penalties};
use crate::infill::infill;
use crate::math::{exp, uniform};
use crate::pool::{Pool, Scratch};
use crate::{Candidate, Constraint, Error, Grammar, Kind, Settings, Vocabulary, filters};

/// Sets XTC's random numbers apart from those of the draw.
const XTC_STREAM: u64 = 0x5854_4300_0000_0000;

/// A caller's own sampler. Each method does nothing unless it is overridden.
pub trait Stage: Send {
    /// Changes the whole row of logits, after the bias and before the chain. Negative infinity rules a token
    /// out. What a constraint forbids is already out, and stays out.
    fn adjust(&mut self, _logits: &mut [f32], _position: u32) {}

    /// Changes or drops the candidates that the chain has left, in no given order, before the draw.
    fn filter(&mut self, _candidates: &mut Vec<Candidate>, _position: u32) {}

    /// Learns which token came next.
    fn accept(&mut self, _token: u32) {}
}

/// Chooses the tokens of one reply.
pub struct Sampler {
    settings: Settings,
    vocabulary: Arc<Vocabulary>,
    chain: Vec<Kind>,
    /// Each biased token once, in id order.
    bias: Vec<(u32, f32)>,
    /// The prompt and the reply so far, if a sampler looks back.
    history: Option<Vec<u32>>,
    penalties: Option<Penalties>,
    dry: Dry,
    choice: Choice,
    stages: Vec<Box<dyn Stage>>,
    grammar: Option<Grammar>,
    /// The next tokens, whatever the logits.
    queued: VecDeque<u32>,
    scratch: Scratch,
    /// For each token in the scratch list, its probability times `total`. Empty once a token is accepted.
    weights: Vec<f32>,
    total: f64,
}

impl Sampler {
    /// Makes a sampler for a reply to `prompt`, or names the setting that is out of range.
    pub fn new(settings: &Settings, vocabulary: &Arc<Vocabulary>, prompt: &[u32]) -> Result<Self, Error> {
        settings.validate()?;
        let mut bias = settings.logit_bias.clone();
        bias.sort_by_key(|entry| entry.0);
        // A ban wins over an infinite boost.
        let merge =
            |run: &[(u32, f32)]| (run[0].0, run.iter().map(|entry| entry.1).sum::<f32>().max(-f32::INFINITY));
        let bias: Vec<_> = bias.chunk_by(|a, b| a.0 == b.0).map(merge).collect();
        let count = vocabulary.len();
        if let Some(&(token, _)) = bias.last().filter(|last| count > 0 && last.0 as usize >= count) {
            return Err(Error::UnknownToken { token, count });
        }
        let chain = settings.chain();
        let penalties = chain.contains(&Kind::Penalties).then(|| Penalties::new(settings, prompt));
        Ok(Self {
            settings: settings.clone(),
            vocabulary: vocabulary.clone(),
            bias,
            history: (penalties.is_some() || chain.contains(&Kind::Dry)).then(|| prompt.to_vec()),
            chain,
            penalties,
            dry: Dry::default(),
            choice: Choice::new(settings),
            stages: Vec::new(),
            grammar: None,
            queued: VecDeque::new(),
            scratch: Scratch::default(),
            weights: Vec::new(),
            total: 0.0,
        })
    }

    /// Makes the tokens from here on follow `constraint`, in place of any earlier one.
    pub fn constrain(&mut self, constraint: &Constraint) -> Result<(), Error> {
        self.grammar = Some(constraint.compile(&self.vocabulary)?);
        Ok(())
    }

    /// Follows a constraint that is already compiled for this vocabulary, or none, and returns the one before.
    pub fn follow(&mut self, grammar: Option<Grammar>) -> Option<Grammar> {
        std::mem::replace(&mut self.grammar, grammar)
    }

    /// Adds a sampler of the caller's own, after any added before.
    pub fn add(&mut self, stage: Box<dyn Stage>) {
        self.stages.push(stage);
    }

    /// Makes these the next tokens that [`sample`](Self::sample) gives, unless some are waiting already.
    pub fn force(&mut self, tokens: &[u32]) {
        if self.queued.is_empty() {
            self.queued.extend(tokens);
        }
    }

    /// Chooses the token at `position` of the sequence, and records it.
    ///
    /// A token whose logit is negative infinity is never chosen. A NaN or positive infinity is an error.
    pub fn sample(&mut self, logits: &[f32], position: u32) -> Result<u32, Error> {
        if let Some(token) = self.queued.pop_front() {
            return self.accept(token).map(|()| token);
        }
        self.weigh(logits, position)?;
        let target = uniform(self.settings.seed, position) * self.total;
        // The target is below the total, and this sum repeats the total's, so it stops in range.
        let mut sum = 0.0;
        let passed = self.weights.iter().take_while(|&&weight| {
            sum += f64::from(weight);
            sum <= target
        });
        let token = self.scratch.list[passed.count()].id;
        self.accept(token)?;
        Ok(token)
    }

    /// The tokens that [`sample`](Self::sample) would choose among, each with its probability. Records nothing.
    pub fn distribution(
        &mut self,
        logits: &[f32],
        position: u32,
    ) -> Result<impl Iterator<Item = (u32, f32)>, Error> {
        self.weigh(logits, position)?;
        let (pairs, total) = (self.scratch.list.iter().zip(&self.weights), self.total);
        Ok(pairs.map(move |(token, &weight)| (token.id, (f64::from(weight) / total) as f32)))
    }

    /// Records a token that the caller chose. It is an error if the constraint forbids it.
    ///
    /// Mirostat and adaptive-p count it only if it is in the [`distribution`](Self::distribution) just before.
    pub fn accept(&mut self, token: u32) -> Result<(), Error> {
        if let Some(grammar) = &mut self.grammar {
            grammar.accept(token)?;
        }
        let mut weighed = self.scratch.list.iter().zip(&self.weights);
        if let Some(index) = weighed.position(|(candidate, &weight)| candidate.id == token && weight > 0.0) {
            self.choice.accept(&self.settings, index, (f64::from(self.weights[index]) / self.total) as f32);
        }
        self.weights.clear();
        if let Some(history) = &mut self.history {
            if let Some(penalties) = &mut self.penalties {
                penalties.accept(&self.settings, history, token);
            }
            history.push(token);
        }
        self.stages.iter_mut().for_each(|stage| stage.accept(token));
        Ok(())
    }

    /// Tokens that spell the text that the constraint forces next. The model may spell it otherwise, so they
    /// are only a draft. Asking never changes what is sampled.
    pub fn forced(&mut self) -> Vec<u32> {
        match &mut self.grammar {
            Some(grammar) if self.queued.is_empty() => grammar.forced(),
            _ => self.queued.iter().copied().collect(),
        }
    }

    /// Fills the scratch list, `weights` and `total`.
    fn weigh(&mut self, logits: &[f32], position: u32) -> Result<(), Error> {
        let Self { settings, vocabulary, .. } = self;
        let min_keep = settings.min_keep;
        self.weights.clear();
        let mut pool = Pool::new(logits, &mut self.scratch);

        let ignore_ends =
            settings.ignore_eos && !self.grammar.as_mut().map_or(Ok(false), Grammar::must_end)?;
        let mask = self.grammar.as_mut().map(Grammar::mask).transpose()?;
        if let Some(mask) = mask {
            pool.mask(mask);
        }
        pool.adjust(&self.bias, |logit, bias| logit + bias);
        for &end in vocabulary.ends().iter().filter(|_| ignore_ends) {
            pool.adjust(&[(end, ())], |_, ()| f32::NEG_INFINITY);
        }
        for stage in &mut self.stages {
            stage.adjust(pool.row(), position);
            if let Some(mask) = mask {
                pool.mask(mask);
            }
        }
        let mut end = None;
        if self.chain.contains(&Kind::Infill) {
            let row = pool.logits();
            end =
                vocabulary.ends().iter().copied().find(|&end| row.get(end as usize) > Some(&-f32::INFINITY));
        }

        for (index, kind) in self.chain.iter().enumerate() {
            match kind {
                Kind::Penalties => {
                    self.penalties.iter().for_each(|penalties| penalties.apply(&mut pool, settings))
                }
                Kind::Dry => {
                    self.dry.apply(&mut pool, settings, vocabulary, self.history.as_deref().unwrap_or(&[]))
                }
                Kind::TopNSigma => filters::top_n_sigma(&mut pool, settings.top_n_sigma)?,
                Kind::TopK if settings.top_k < logits.len() => pool.keep_top(settings.top_k)?,
                Kind::TailFree => filters::tail_free(&mut pool, settings.tfs_z, min_keep)?,
                Kind::Typical => filters::typical(&mut pool, settings.typical_p, min_keep)?,
                Kind::TopP => {
                    let min_p =
                        if self.chain.get(index + 1) == Some(&Kind::MinP) { settings.min_p } else { 0.0 };
                    filters::top_p(&mut pool, settings.top_p, min_p, min_keep)?;
                }
                Kind::MinP => filters::min_p(&mut pool, settings.min_p, min_keep)?,
                Kind::Xtc
                    if uniform(settings.seed ^ XTC_STREAM, position) < settings.xtc_probability.into() =>
                {
                    filters::xtc(&mut pool, settings.xtc_threshold, min_keep)?;
                }
                Kind::Temperature => filters::temperature(&mut pool, settings)?,
                Kind::Infill => infill(&mut pool, vocabulary, end)?,
                Kind::TopK | Kind::Xtc | Kind::AdaptiveP => {}
            }
        }
        for stage in &mut self.stages {
            stage.filter(pool.list()?, position);
        }
        self.choice.apply(&mut pool, settings)?;

        let list = pool.list()?;
        let max = list.iter().map(|token| token.logit).fold(f32::MIN, f32::max);
        self.weights.extend(list.iter().map(|token| exp(token.logit - max)));
        self.total = self.weights.iter().copied().map(f64::from).sum();
        Ok(())
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sampler").field("settings", &self.settings).finish_non_exhaustive()
    }
}
