//! Gets rows of logits from a model, a batch at a time, and shares the work on them among threads.

use std::{ops::ControlFlow, panic, thread};

use oxherd_engine::{Engine, Piece, Run, SequenceId};
use oxherd_models::Kind;
use oxherd_sampling::Distribution;

use crate::{Error, Model, model::with_sequences};

/// A row of logits, and the token that came next.
pub type Prediction<'a> = (&'a [f32], u32);

impl Model {
    /// Checks that this is a decoder, and that it has logits for these tokens.
    pub(super) fn check_scores(&self, tokens: &[u32]) -> Result<(), Error> {
        if self.info().kind == Kind::EncoderDecoder {
            return Err(Error::EncoderDecoder("be measured on a text"));
        }
        Ok(oxherd_engine::check_tokens(tokens, self.info().vocabulary)?)
    }

    /// Lends `work` one new sequence.
    pub(super) fn with_sequence(
        &mut self,
        work: impl FnOnce(&mut Engine, SequenceId) -> Result<(), Error>,
    ) -> Result<(), Error> {
        with_sequences(&mut self.engine, 1, |engine, sequences| Ok(work(engine, sequences[0])))?
    }
}

/// A step whose receiver can fail.
pub fn step<'a>(
    engine: &mut Engine,
    runs: impl IntoIterator<Item = Run<'a>, IntoIter: Clone>,
    mut receive: impl FnMut(Piece) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut received = Ok(());
    let stepped = engine.step(runs, |piece| {
        received = receive(piece);
        if received.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    received.and(stepped.map_err(Error::from))
}

/// The place of a piece's first row of logits.
pub fn first_place(piece: &Piece, vocabulary: usize) -> usize {
    piece.places.end as usize - piece.logits.len() / vocabulary
}

/// A piece's rows of logits that the sequence's `tokens` have a next token for.
pub fn predictions<'a>(piece: &Piece<'a>, vocabulary: usize, tokens: &[u32]) -> Vec<Prediction<'a>> {
    let next = tokens.iter().copied().skip(first_place(piece, vocabulary) + 1);
    piece.logits.chunks(vocabulary).zip(next).collect()
}

pub fn distribution(logits: &[f32]) -> Result<Distribution<'_>, Error> {
    Distribution::new(logits).or(Err(Error::NotFinite))
}

/// Minus the logarithm of the next token's probability.
pub fn surprise(&mut (logits, next): &mut Prediction) -> Result<f64, Error> {
    Ok(-distribution(logits)?.log_probability(next))
}

pub fn proceed(flow: ControlFlow<()>) -> Result<(), Error> {
    flow.continue_value().ok_or(Error::Cancelled)
}

/// The results of `work` in the items' order, so that no sum of them depends on the number of threads.
pub fn in_parallel<I: Send, T: Send>(
    threads: usize,
    items: &mut [I],
    work: impl Fn(&mut I) -> Result<T, Error> + Sync,
) -> Result<Vec<T>, Error> {
    /// Fewer items are not worth a thread.
    const LEAST: usize = 4;
    let all = |share: &mut [I]| share.iter_mut().map(&work).collect::<Result<Vec<T>, Error>>();
    let mut shares = items.chunks_mut(items.len().div_ceil(threads).max(LEAST));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let workers = shares.map(|share| thread::Builder::new().spawn_scoped(scope, || all(share)));
        let workers = workers.collect::<Result<Vec<_>, _>>().map_err(Error::Thread)?;
        let mut results = all(own)?;
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?);
        }
        Ok(results)
    })
}
