//! Embeddings and scores, for any number of inputs.

mod passage;
mod vectors;

use std::{borrow::Cow, ops::ControlFlow};

use oxherd_engine::{Engine, Gap, Run, Wanted};
use oxherd_graph::{Key, Network, Op, Pool};
use oxherd_models::{DECODER, ENCODER, HIDDEN, Info, Kind, Pooling, SCORE};
use passage::Passage;
pub use vectors::{Normalization, best_first, cosine};

use crate::{Error, LoadOptions, Model, Source, Text, Unloaded, model::with_sequences};

/// Each input of a step holds a page of the cache, however short it is.
const MAX_INPUTS_A_STEP: usize = 64;

/// How inputs become vectors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EmbedOptions {
    /// How the tokens' vectors become one. By default it is the model's own, and a model that names
    /// none is an error.
    pub pooling: Option<Pooling>,
    /// Whether a token is blind to later ones. By default it is as the model was trained.
    pub causal: Option<bool>,
    /// By default, embeddings get unit length and scores are left as they are.
    pub normalization: Option<Normalization>,
    /// Whether an input that is too long loses its end, rather than being an error.
    pub truncate: bool,
}

/// What gets one result. Special-token text in it stays text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input<'a> {
    /// A text.
    Text(Cow<'a, str>),
    /// Two texts that are read together, such as a query and a document.
    Pair(Cow<'a, str>, Cow<'a, str>),
}

/// What a call went through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The number of inputs.
    pub inputs: usize,
    /// The number of tokens computed.
    pub tokens: usize,
    /// The number of inputs that were cut short.
    pub truncated: usize,
}

/// A model loaded to embed or to score. An input's result is bit-identical alone and in any company.
pub struct Embedder {
    engine: Engine,
    text: Text,
    info: Info,
    pooling: Pooling,
    causal: bool,
    normalization: Normalization,
    truncate: bool,
    /// The tokens in a step.
    chunk: usize,
    /// How much further on the positions of a pair's second text are.
    gap: u32,
}

/// The rows of a network's table of learned positions.
fn learned_positions(network: &Network) -> Option<usize> {
    network.graphs().iter().flat_map(|graph| &graph.nodes).find_map(|node| match node.op {
        Op::LookUp { table, key: Key::Position, .. } => Some(network.weights()[table.0].rows()),
        _ => None,
    })
}

impl Unloaded {
    /// Loads the tokenizer and the weights that embedding needs, which leaves out the output matrix.
    pub fn load_embedder(self, options: &EmbedOptions) -> Result<Embedder, Error> {
        let (info, network) = (self.info().clone(), self.network());
        let graph = match info.kind {
            Kind::Decoder => DECODER,
            Kind::Encoder => ENCODER,
            Kind::EncoderDecoder => return Err(Error::EncoderDecoder("embed text")),
        };
        let scores = network.graph(graph).and_then(|id| network.graphs()[id.0].output(SCORE)).is_some();
        let pooling = options.pooling.or(info.pooling).ok_or(Error::NoPooling)?;
        if pooling == Pooling::Rank && !(scores && info.kind == Kind::Encoder) {
            return Err(Error::NoScores);
        }
        let causal = options.causal.unwrap_or(info.causal);
        if !causal && network.pools().contains(&Pool::Slot) {
            return Err(oxherd_engine::Error::Recurrent.into());
        }

        // An encoder with token types lists its positions once for each text of a pair.
        let (positions, trained) = (learned_positions(network), info.context_length);
        let gap = if positions.is_some_and(|rows| rows / 2 >= trained) { trained as u32 } else { 0 };
        if positions.is_some() && self.context() as usize > trained {
            return Err(Error::Positions { context: self.context(), learned: trained });
        }

        let (output, usual) = match pooling {
            Pooling::Rank => (SCORE, Normalization::None),
            _ => (HIDDEN, Normalization::EUCLIDEAN),
        };
        let (engine, text) = self.load_beside((graph, output), || self.text())?;
        let normalization = options.normalization.unwrap_or(usual);
        let (truncate, chunk) = (options.truncate, self.chunk());
        Ok(Embedder { engine, text, info, pooling, causal, normalization, truncate, chunk, gap })
    }
}

impl Embedder {
    /// Loads a model, downloading and converting it first if need be.
    pub fn load(
        source: impl Into<Source>,
        load: &LoadOptions,
        options: &EmbedOptions,
    ) -> Result<Self, Error> {
        Model::open(source, load)?.load_embedder(options)
    }

    /// The model's sizes, and the labels of its scores.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// The pooling in use.
    pub fn pooling(&self) -> Pooling {
        self.pooling
    }

    /// The number of values in a vector: the model's width, or the number of its scores.
    pub fn width(&self) -> usize {
        self.engine.vocabulary()
    }

    /// Each text's vector. With [`Pooling::None`] it is each token's, one after another.
    pub fn embed(&mut self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>, Error> {
        self.collect(texts.iter().map(|text| Input::Text(text.as_ref().into())))
    }

    /// Each document's index and score for a query, from best to worst. It needs [`Pooling::Rank`] and
    /// a model with one score.
    pub fn rank(&mut self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<(usize, f32)>, Error> {
        self.check_ranks()?;
        let pairs = documents.iter().map(|document| Input::Pair(query.into(), document.as_ref().into()));
        Ok(best_first(self.collect(pairs)?.into_iter().flatten()))
    }

    /// Checks that each input gets one score.
    pub fn check_ranks(&self) -> Result<(), Error> {
        match (self.pooling, self.width()) {
            (Pooling::Rank, 1) => Ok(()),
            (Pooling::Rank, scores) => Err(Error::SeveralScores(scores)),
            _ => Err(Error::NoScores),
        }
    }

    /// Gives `receive` each input's result, in order. Only a step's worth of inputs is held at a time.
    /// The first error, whether of an input or of `receive`, ends the call.
    pub fn stream<'a, E: From<Error>>(
        &mut self,
        inputs: impl IntoIterator<Item = Result<Input<'a>, E>>,
        mut receive: impl FnMut(&[f32]) -> Result<(), E>,
    ) -> Result<Totals, E> {
        let (mut totals, mut waiting, mut rows) = (Totals::default(), Vec::new(), 0);
        for input in inputs {
            totals.inputs += 1;
            let input = input?;
            let mut passage = Passage::new(&self.text, &input)?;
            let (tokens, context) = (passage.tokens.len(), self.engine.context());
            if tokens > context as usize {
                if !(self.truncate && passage.truncate(&self.text, context as usize)?) {
                    let (number, start) = (totals.inputs, passage::excerpt(&input));
                    return Err(Error::TooLong { number, start, tokens, context }.into());
                }
                totals.truncated += 1;
            }
            if rows + passage.tokens.len() > self.chunk || waiting.len() == MAX_INPUTS_A_STEP {
                self.step(&waiting)?.iter().try_for_each(|result| receive(result))?;
                waiting.clear();
                rows = 0;
            }
            rows += passage.tokens.len();
            totals.tokens += passage.tokens.len();
            waiting.push(passage);
        }
        self.step(&waiting)?.iter().try_for_each(|result| receive(result))?;
        Ok(totals)
    }

    fn collect<'a>(&mut self, inputs: impl Iterator<Item = Input<'a>>) -> Result<Vec<Vec<f32>>, Error> {
        let mut results = Vec::new();
        self.stream(inputs.map(Ok::<_, Error>), |result| {
            results.push(result.to_vec());
            Ok(())
        })?;
        Ok(results)
    }

    fn step(&mut self, passages: &[Passage]) -> Result<Vec<Vec<f32>>, Error> {
        let wanted = match self.pooling {
            Pooling::None | Pooling::Mean => Wanted::All,
            Pooling::Cls | Pooling::Rank => Wanted::First,
            Pooling::Last => Wanted::Last,
        };
        let (width, mean) = (self.width(), self.pooling == Pooling::Mean);
        let mut results = vec![if mean { vec![0.0; width] } else { Vec::new() }; passages.len()];
        with_sequences(&mut self.engine, passages.len(), |engine, sequences| {
            let runs = passages.iter().zip(sequences).map(|(passage, &sequence)| Run {
                causal: self.causal,
                gap: Gap { place: passage.second as u32, width: self.gap },
                ..Run::tokens(sequence, &passage.tokens, wanted)
            });
            engine.step(runs, |piece| {
                let result = &mut results[piece.run];
                if mean {
                    // Row by row, so that the sum does not depend on where chunks end.
                    for row in piece.logits.chunks(width) {
                        result.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
                    }
                } else {
                    result.extend(piece.logits);
                }
                ControlFlow::Continue(())
            })
        })?;
        for (result, passage) in results.iter_mut().zip(passages) {
            if mean {
                result.iter_mut().for_each(|sum| *sum /= passage.tokens.len() as f32);
            }
            if !result.iter().all(|value| value.is_finite()) {
                return Err(Error::NotFinite);
            }
            result.chunks_mut(width).for_each(|vector| self.normalization.apply(vector));
        }
        Ok(results)
    }
}
