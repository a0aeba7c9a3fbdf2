//! Hyper-connections: several residual streams side by side, which gates mix in place of a layer's norms.

use oxherd_graph::{Activation, Norm, ValueId};

use crate::{
    Error,
    blocks::{Block, Normalization},
    keys::MAX_SIZE,
    loader::Loader,
};

pub const MAX_STREAMS: usize = 64;

#[derive(Clone, Copy)]
pub struct Streams {
    pub count: usize,
    /// The inner width of the gates.
    rank: usize,
    norm: Normalization,
}

impl Streams {
    pub fn new(model: &Loader, norm: Normalization) -> Result<Self, Error> {
        let count = model.keys.size("hyper_connection.count", MAX_STREAMS)?;
        Ok(Self { count, rank: model.keys.size("hyper_connection.low_rank", MAX_SIZE)?, norm })
    }

    /// A copy of `x` in each stream.
    pub fn repeat(&self, model: &mut Loader, x: ValueId) -> ValueId {
        model.graph.gather((0..self.count).map(|_| (x, 0..model.info.width)))
    }

    /// Normalizes each stream, with a weight of its own.
    pub fn normalize(&self, model: &mut Loader, streams: ValueId, name: &str) -> Result<ValueId, Error> {
        let weight = Some(model.weight(&format!("{name}.weight"), &[self.count * model.info.width])?);
        Ok(model.graph.norm(streams, Norm { weight, ..self.norm.op(model.info.width) }))
    }

    /// Gives `block` a mix of the streams, and adds its result to each of them by a weight from 0 to 2.
    pub fn around(
        &self,
        model: &mut Loader,
        streams: ValueId,
        name: &str,
        block: &dyn Block,
    ) -> Result<ValueId, Error> {
        let (rank, count) = (self.rank, self.count);
        let normalized = self.normalize(model, streams, &format!("{name}_norm"))?;
        let [inner, weights] =
            match model.optional_linear(normalized, &format!("{name}_down_inject"), rank + count)? {
                Some(both) => [0..rank, rank..rank + count].map(|columns| model.graph.columns(both, columns)),
                None => [
                    model.linear(normalized, &format!("{name}_down"), rank)?,
                    model.linear(normalized, &format!("{name}_inject"), count)?,
                ],
            };
        let mixed = self.mix(model, normalized, inner, name)?;
        let change = block.apply(model, mixed)?;
        let weights = self.activate(model, Activation::Sigmoid, weights);
        let weights = model.graph.scale(weights, 2.0);
        Ok(model.graph.add_to_streams(streams, change, weights))
    }

    /// The last mix, which stands in for a final norm.
    pub fn merge(&self, model: &mut Loader, streams: ValueId, name: &str) -> Result<ValueId, Error> {
        let normalized = self.normalize(model, streams, &format!("{name}_norm"))?;
        let inner = model.linear(normalized, &format!("{name}_down"), self.rank)?;
        self.mix(model, normalized, inner, name)
    }

    fn mix(
        &self,
        model: &mut Loader,
        normalized: ValueId,
        inner: ValueId,
        name: &str,
    ) -> Result<ValueId, Error> {
        let inner = self.activate(model, Activation::Silu, inner);
        let gates = model.linear(inner, &format!("{name}_up"), self.count * model.info.width)?;
        let gated = model.graph.gated(Activation::Sigmoid, gates, normalized);
        Ok(model.graph.mean_of_streams(gated, self.count))
    }

    /// A function of a product over all the streams, divided by their number.
    fn activate(&self, model: &mut Loader, function: Activation, product: ValueId) -> ValueId {
        let mean = model.graph.scale(product, 1.0 / self.count as f32);
        model.graph.activate(function, mean)
    }
}
