//! How far a model's predictions are from those of a base, such as the same model before quantization.

use std::ops::ControlFlow;

use oxherd_engine::{Run, Wanted};
use oxherd_sampling::Distribution;

use super::{
    Corpus, Estimate, Fault, Perplexity, Sample, SavedLogits,
    corpus::first_scored,
    rows::{self, Prediction, in_parallel},
    statistics::Mean,
};
use crate::{Error, Model};

/// What a model is compared with.
#[derive(Debug)]
pub enum Base<'a> {
    /// Another model, which runs beside it.
    Model(&'a mut Model),
    /// A file, in which probabilities below `e^-16` count for nothing.
    Saved(&'a SavedLogits),
}

/// A comparison over the chunks so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Divergence {
    /// The model's perplexity.
    pub model: Perplexity,
    /// The base's.
    pub base: Perplexity,
    /// The Kullback-Leibler divergence from the base at each token, in nats.
    pub divergence: Sample,
    /// The model's probability of each token of the text, minus the base's.
    pub probability_change: Sample,
    added_surprise: Mean,
    same_top: Mean,
}

/// One token's share.
struct Compared {
    /// The log-probability of the next token, by the model and by the base.
    next: [f64; 2],
    divergence: f64,
    same_top: bool,
}

impl Compared {
    fn new((logits, next): Prediction, base: &Distribution, base_next: f64) -> Result<Self, Error> {
        let ours = rows::distribution(logits)?;
        let (divergence, same_top) = (ours.divergence_from(base), ours.top() == base.top());
        Ok(Self { next: [ours.log_probability(next), base_next], divergence, same_top })
    }
}

impl Divergence {
    /// The share of tokens at which both have the same likeliest token.
    pub fn same_top(&self) -> Estimate {
        self.same_top.estimate()
    }

    /// The logarithm of the model's perplexity over the base's.
    pub fn log_ratio(&self) -> Estimate {
        self.added_surprise.estimate()
    }

    /// The model's perplexity over the base's.
    pub fn ratio(&self) -> Estimate {
        self.log_ratio().exp()
    }

    /// The model's perplexity minus the base's.
    pub fn difference(&self) -> Estimate {
        let (model, base) = (self.model.estimate(), self.base.estimate());
        let shared = 2.0 * self.correlation() * model.uncertainty * base.uncertainty;
        let variance = model.uncertainty.powi(2) + base.uncertainty.powi(2) - shared;
        Estimate { value: model.value - base.value, uncertainty: variance.max(0.0).sqrt() }
    }

    /// The correlation of the two's log-probabilities of the text's tokens.
    pub fn correlation(&self) -> f64 {
        let [model, base, both] = [self.model.surprise, self.base.surprise, self.added_surprise]
            .map(|it| it.estimate().uncertainty);
        (model * model + base * base - both * both) / (2.0 * model * base)
    }

    fn add(&mut self, tokens: Vec<Compared>) {
        for Compared { next: [model, base], divergence, same_top } in tokens {
            self.model.surprise.add(-model);
            self.base.surprise.add(-base);
            self.added_surprise.add(base - model);
            self.probability_change.add(model.exp() - base.exp());
            self.divergence.add(divergence);
            self.same_top.add(same_top.into());
        }
    }
}

impl Model {
    /// Compares this model with a base, on the tokens that [`perplexity`](Self::perplexity) predicts.
    ///
    /// `progress` hears of each chunk. Breaking ends the call with [`Error::Cancelled`].
    pub fn divergence(
        &mut self,
        mut base: Base,
        corpus: &Corpus,
        mut progress: impl FnMut(&Divergence) -> ControlFlow<()>,
    ) -> Result<Divergence, Error> {
        let theirs = match &base {
            Base::Model(base) => base.check_scores(&corpus.tokens).map(|()| base.info().vocabulary)?,
            Base::Saved(saved) if saved.covers(corpus) => saved.vocabulary(),
            Base::Saved(_) => return Err(Fault::OtherTokens.into()),
        };
        if theirs != self.info().vocabulary {
            return Err(Fault::Vocabulary { base: theirs, model: self.info().vocabulary }.into());
        }
        self.check_scores(&corpus.tokens)?;
        let mut result = Divergence::default();
        for tokens in corpus.chunks() {
            match &mut base {
                Base::Model(base) => self.compare_beside(base, &tokens, &mut result)?,
                Base::Saved(saved) => self.compare_with_saved(saved, &tokens, &mut result)?,
            }
            result.model.chunks += 1;
            result.base.chunks += 1;
            rows::proceed(progress(&result))?;
        }
        Ok(result)
    }

    fn compare_with_saved(
        &mut self,
        saved: &SavedLogits,
        tokens: &[u32],
        result: &mut Divergence,
    ) -> Result<(), Error> {
        let (threads, wanted) = (self.threads, Wanted::From(first_scored(tokens.len())));
        self.with_sequence(|engine, sequence| {
            rows::step(engine, [Run::tokens(sequence, &tokens[..tokens.len() - 1], wanted)], |piece| {
                let predictions = rows::predictions(&piece, saved.vocabulary(), tokens);
                let mut numbered: Vec<_> = predictions.into_iter().zip(result.model.tokens()..).collect();
                result.add(in_parallel(threads, &mut numbered, |&mut (prediction, index)| {
                    let (row, next) = saved.row(index, prediction.1)?;
                    let base = Distribution::normalized(&row)
                        .map_err(|_| saved.fault(format!("row {} is damaged", index + 1)))?;
                    Compared::new(prediction, &base, next)
                })?);
                Ok(())
            })
        })
    }

    /// Follows the base batch by batch, so that neither's logits are ever copied.
    fn compare_beside(
        &mut self,
        base: &mut Self,
        tokens: &[u32],
        result: &mut Divergence,
    ) -> Result<(), Error> {
        let (threads, vocabulary, first) = (self.threads, self.info().vocabulary, first_scored(tokens.len()));
        self.with_sequence(|engine, sequence| {
            base.with_sequence(|base, leader| {
                let run = Run::tokens(leader, &tokens[..tokens.len() - 1], Wanted::From(first));
                rows::step(base, [run], |led| {
                    let (start, end) = (led.places.start as usize, led.places.end as usize);
                    let run =
                        Run::tokens(sequence, &tokens[start..end], Wanted::From(first.saturating_sub(start)));
                    let mut theirs = led.logits.chunks(vocabulary);
                    rows::step(engine, [run], |piece| {
                        let ours = rows::predictions(&piece, vocabulary, tokens);
                        let mut pairs: Vec<_> = ours.into_iter().zip(&mut theirs).collect();
                        result.add(in_parallel(threads, &mut pairs, |&mut (prediction, logits)| {
                            let base = rows::distribution(logits)?;
                            Compared::new(prediction, &base, base.log_probability(prediction.1))
                        })?);
                        Ok(())
                    })
                })
            })
        })
    }
}
