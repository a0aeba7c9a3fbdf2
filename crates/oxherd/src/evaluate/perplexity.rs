//! How well a model predicts a text.

use std::{ops::ControlFlow, path::Path};

use oxherd_engine::{Run, Wanted};

use super::{
    Corpus, Estimate,
    corpus::first_scored,
    rows::{self, in_parallel},
    saved::{self, Saver},
    statistics::Mean,
};
use crate::{Error, Model};

/// The perplexity of the chunks so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Perplexity {
    /// How many chunks there were.
    pub chunks: usize,
    pub(super) surprise: Mean,
}

impl Perplexity {
    /// How many tokens were predicted.
    pub fn tokens(&self) -> usize {
        self.surprise.count
    }

    /// The exponential of their mean negative log-likelihood.
    pub fn estimate(&self) -> Estimate {
        self.surprise.estimate().exp()
    }
}

impl Model {
    /// Predicts the second half of each chunk. With `save`, it also writes the file that
    /// [`SavedLogits`](super::SavedLogits) reads, which appears whole or not at all.
    ///
    /// `progress` hears of each chunk. Breaking ends the call with [`Error::Cancelled`].
    pub fn perplexity(
        &mut self,
        corpus: &Corpus,
        save: Option<&Path>,
        mut progress: impl FnMut(&Perplexity) -> ControlFlow<()>,
    ) -> Result<Perplexity, Error> {
        self.check_scores(&corpus.tokens)?;
        let (threads, vocabulary) = (self.threads, self.info().vocabulary);
        let mut saver = save.map(|path| Saver::create(path, corpus, vocabulary)).transpose()?;
        let mut result = Perplexity::default();
        for tokens in corpus.chunks() {
            self.with_sequence(|engine, sequence| {
                let wanted = Wanted::From(first_scored(tokens.len()));
                rows::step(engine, [Run::tokens(sequence, &tokens[..tokens.len() - 1], wanted)], |piece| {
                    let mut predictions = rows::predictions(&piece, vocabulary, &tokens);
                    let scored = in_parallel(threads, &mut predictions, |&mut (logits, next)| {
                        let distribution = rows::distribution(logits)?;
                        let row = save.map(|_| saved::encode(logits, &distribution));
                        Ok((-distribution.log_probability(next), row))
                    })?;
                    scored.into_iter().try_for_each(|(surprise, row)| {
                        result.surprise.add(surprise);
                        saver.as_mut().zip(row).map_or(Ok(()), |(saver, row)| saver.write(&row))
                    })
                })
            })?;
            result.chunks += 1;
            rows::proceed(progress(&result))?;
        }
        saver.map_or(Ok(()), Saver::finish).map(|()| result)
    }
}
