//! Makes an importance matrix, by tapping what each of a model's matrices is multiplied with.

use std::{collections::HashSet, num::NonZeroUsize};

use oxherd_engine::{Run, Wanted};
use oxherd_graph::{Op, Operand};
use oxherd_models::{DECODER, Kind};

use super::{
    Importance, Perplexity, Sums,
    corpus::first_scored,
    rows::{self, in_parallel},
};
use crate::{Error, Model, Unloaded};

/// Every tap of a batch is in memory at once, so batches shrink to keep them within this many floats,
const TAP_FLOATS: usize = 64 << 20;
/// but not below the rows that keep the products efficient.
const LEAST_ROWS: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// The running sums of one operand.
#[derive(Debug)]
struct Totals {
    /// The tensors that it is multiplied with.
    tensors: Vec<String>,
    /// The index of its tap, and of the tap that lists each row's experts.
    tap: usize,
    routes: Option<usize>,
    squares: Vec<f64>,
    counts: Vec<u64>,
}

impl Totals {
    fn add(&mut self, taps: &[&[f32]], rows: usize) {
        let columns = self.squares.len() / self.counts.len();
        let each = |tap: usize| taps[tap].chunks(taps[tap].len() / rows);
        let mut routes = self.routes.map(each);
        for row in each(self.tap) {
            let experts = routes.as_mut().and_then(Iterator::next).unwrap_or(&[0.0]);
            for (&expert, input) in experts.iter().zip(row.chunks(columns).cycle()) {
                self.counts[expert as usize] += 1;
                let sums = &mut self.squares[expert as usize * columns..][..columns];
                sums.iter_mut().zip(input).for_each(|(sum, &x)| *sum += f64::from(x) * f64::from(x));
            }
        }
    }
}

/// A model that sums the squares of its matrices' inputs as it reads.
#[derive(Debug)]
pub struct Collector {
    model: Model,
    totals: Vec<Totals>,
    chunk_length: usize,
    perplexity: Perplexity,
}

impl Unloaded {
    /// Refuses an importance matrix that was made for another model.
    pub fn check_importance(&self, importance: &Importance) -> Result<(), Error> {
        let shapes = self.contents().tensors.iter().map(|tensor| (&tensor.name[..], &tensor.shape[..]));
        Ok(importance.check(&self.contents().metadata, shapes)?)
    }

    /// Loads the weights to make an importance matrix. The output matrix is left out, unless `with_output`.
    pub fn load_collector(mut self, with_output: bool) -> Result<Collector, Error> {
        if self.info().kind == Kind::EncoderDecoder {
            return Err(Error::EncoderDecoder("make an importance matrix"));
        }
        let id =
            self.network().graph(DECODER).ok_or_else(|| Error::Encoder(self.info().architecture.clone()))?;
        let operands = self.network_mut().operands(id);
        let (network, graph) = (self.network(), &self.network().graphs()[id.0]);
        // A matrix that is worked out at load has no tensor to quantize.
        let mut tensors: HashSet<&str> = self.contents().tensors.iter().map(|it| it.name.as_str()).collect();
        if !with_output {
            tensors.remove("output.weight");
            // An embedding that is multiplied by is the output matrix.
            for node in &graph.nodes {
                if let Op::Embed { table: Some(table), .. } = node.op {
                    tensors.remove(network.weights()[table.0].name.as_str());
                }
            }
        }
        let (mut taps, mut totals, mut floats) = (Vec::new(), Vec::new(), 1);
        for Operand { value, weights, experts } in operands {
            let weights = weights.iter().map(|id| &network.weights()[id.0]);
            let weights: Vec<_> = weights.filter(|weight| tensors.contains(weight.name.as_str())).collect();
            let Some(first) = weights.first() else { continue };
            let width = graph.values.iter().find(|it| it.name == value).map_or(0, |it| it.width);
            let (columns, counts) =
                experts.as_ref().map_or((width, 1), |experts| (first.columns(), experts.1));
            let mut tap = |name| (taps.len(), taps.push(name)).0;
            totals.push(Totals {
                tensors: weights.iter().map(|weight| weight.name.clone()).collect(),
                tap: tap(value),
                routes: experts.map(|experts| tap(experts.0)),
                squares: vec![0.0; columns * counts],
                counts: vec![0; counts],
            });
            floats += width;
        }
        let rows = NonZeroUsize::new(TAP_FLOATS / floats).map_or(LEAST_ROWS, |rows| rows.max(LEAST_ROWS));
        let model = self.load_tapped(taps, rows)?;
        Ok(Collector { model, totals, chunk_length: 0, perplexity: Perplexity::default() })
    }
}

impl Collector {
    /// Reads one of a [`Corpus`](super::Corpus)'s chunks, and measures its perplexity too if `predict`.
    pub fn add(&mut self, tokens: &[u32], predict: bool) -> Result<(), Error> {
        self.model.check_scores(tokens)?;
        let (threads, vocabulary) = (self.model.threads, self.model.info().vocabulary);
        let wanted = if predict { Wanted::From(first_scored(tokens.len())) } else { Wanted::None };
        self.model.with_sequence(|engine, sequence| {
            rows::step(engine, [Run::tokens(sequence, tokens, wanted)], |piece| {
                let (taps, count): (Vec<_>, _) = (piece.taps().collect(), piece.places.len());
                in_parallel(threads, &mut self.totals, |totals| {
                    totals.add(&taps, count);
                    // A NaN spreads to later rows, so this ends most such runs early. `importance` finds the rest.
                    let last = &taps[totals.tap][taps[totals.tap].len() / count * (count - 1)..];
                    last.iter().all(|x| x.is_finite()).then_some(()).ok_or(Error::NotFinite)
                })?;
                let mut predictions = rows::predictions(&piece, vocabulary, tokens);
                let surprises = in_parallel(threads, &mut predictions, rows::surprise)?;
                surprises.into_iter().for_each(|surprise| self.perplexity.surprise.add(surprise));
                Ok(())
            })
        })?;
        self.chunk_length = tokens.len();
        self.perplexity.chunks += 1;
        Ok(())
    }

    /// The number of chunks so far, and the perplexity of those that were predicted.
    pub fn perplexity(&self) -> &Perplexity {
        &self.perplexity
    }

    /// The matrix so far.
    pub fn importance(&self) -> Result<Importance, Error> {
        let mut importance = Importance::new(self.perplexity.chunks as u32, self.chunk_length as u32);
        for Totals { tensors, squares, counts, .. } in &self.totals {
            let sums =
                Sums { squares: squares.iter().map(|&sum| sum as f32).collect(), counts: counts.clone() };
            tensors.iter().try_for_each(|name| importance.add(name, sums.clone()))?;
        }
        Ok(importance)
    }
}
