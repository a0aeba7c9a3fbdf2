//! What an architecture is written against: its keys, its weights and the graph builder.

use oxherd_gguf::Metadata;
use oxherd_graph::{Builder, ValueId, Weight, WeightId};

use crate::{
    DECODER, Error, Info, Model, RotaryOverrides, TensorRequest,
    architectures::Architecture,
    keys::{Keys, MAX_CONTEXT, MAX_LAYERS, MAX_SIZE, check_size},
    tensors::{Supply, fit},
};

const TOKENS: &str = "tokenizer.ggml.tokens";

/// A model under construction.
pub struct Loader<'a> {
    pub keys: Keys<'a>,
    pub overrides: &'a RotaryOverrides,
    pub info: Info,
    pub graph: Builder,
    supply: &'a mut dyn Supply,
    /// The prefix of the tensor names that are asked for, such as `blk.3.`.
    prefix: String,
    skipped: Vec<String>,
}

pub fn load(
    architecture: &Architecture,
    metadata: &Metadata,
    supply: &mut dyn Supply,
    overrides: &RotaryOverrides,
) -> Result<Model, Error> {
    let keys = Keys { metadata, architecture: architecture.name };
    if metadata.value("prism.hadamard.version").is_some() {
        return Err(Error::unsupported("prism.hadamard.version", "weights in a Hadamard basis"));
    }
    // Layers that draft further tokens come last, and the model is complete without them.
    let blocks = keys.size("block_count", MAX_LAYERS)?;
    let drafting = keys.get::<usize>("nextn_predict_layers")?.unwrap_or(0);
    if drafting >= blocks {
        return Err(Error::invalid(keys.name("nextn_predict_layers"), drafting, format!("below {blocks}")));
    }
    let info = Info {
        architecture: architecture.name.to_owned(),
        vocabulary: match metadata.get::<Vec<&[u8]>>(TOKENS)? {
            Some(tokens) => check_size(&format!("the length of {TOKENS}"), tokens.len(), MAX_SIZE)?,
            None => keys.size("vocab_size", MAX_SIZE)?,
        },
        width: keys.size("embedding_length", MAX_SIZE)?,
        layers: blocks - drafting,
        context_length: keys.size("context_length", MAX_CONTEXT)?,
    };
    let graph = Builder::new(DECODER);
    let mut model =
        Loader { keys, overrides, info, graph, supply, prefix: String::new(), skipped: Vec::new() };
    (blocks - drafting..blocks).for_each(|layer| model.skip(&format!("blk.{layer}.")));
    (architecture.build)(&mut model)?;
    model.finish()
}

impl Loader<'_> {
    /// Runs `part` with the names of tensors and values put under `scope`, such as `blk.3`.
    pub fn within<T>(&mut self, scope: &str, part: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.prefix.len();
        self.prefix += &format!("{scope}.");
        self.graph.scope(self.prefix.trim_end_matches('.'));
        let result = part(self);
        self.prefix.truncate(outer);
        self.graph.scope(self.prefix.trim_end_matches('.'));
        result
    }

    /// Declares that the tensors whose names start with `prefix` are left unused on purpose.
    pub fn skip(&mut self, prefix: &str) {
        self.skipped.push(format!("{}{prefix}", self.prefix));
    }

    pub fn weight(&mut self, name: &str, shape: &[usize]) -> Result<WeightId, Error> {
        match self.take(name, shape, true)? {
            Some(weight) => Ok(self.graph.weight(weight)),
            None => {
                Err(Error::MissingTensor { name: format!("{}{name}", self.prefix), expected: shape.to_vec() })
            }
        }
    }

    pub fn optional_weight(&mut self, name: &str, shape: &[usize]) -> Result<Option<WeightId>, Error> {
        Ok(self.take(name, shape, false)?.map(|weight| self.graph.weight(weight)))
    }

    /// A small tensor that is folded into an op's settings, and so never reaches a device.
    pub fn optional_values(&mut self, name: &str, len: usize) -> Result<Option<Vec<f32>>, Error> {
        Ok(self.take(name, &[len], false)?.map(|weight| weight.decode()).transpose()?)
    }

    /// The product with `NAME.weight`, plus `NAME.bias` where the model has one.
    pub fn linear(&mut self, x: ValueId, name: &str, width: usize) -> Result<ValueId, Error> {
        let weight = self.weight(&format!("{name}.weight"), &[self.graph.width(x), width])?;
        self.biased(x, weight, name, width)
    }

    /// Like [`linear`](Self::linear), for a matrix that the model may lack.
    pub fn optional_linear(
        &mut self,
        x: ValueId,
        name: &str,
        width: usize,
    ) -> Result<Option<ValueId>, Error> {
        let weight = self.optional_weight(&format!("{name}.weight"), &[self.graph.width(x), width])?;
        weight.map(|weight| self.biased(x, weight, name, width)).transpose()
    }

    fn biased(&mut self, x: ValueId, weight: WeightId, name: &str, width: usize) -> Result<ValueId, Error> {
        let bias = self.optional_weight(&format!("{name}.bias"), &[width])?;
        Ok(self.graph.linear(x, weight, bias))
    }

    fn take(&mut self, name: &str, shape: &[usize], required: bool) -> Result<Option<Weight>, Error> {
        // An op that failed leaves values of no width. Report that op, not the shapes that follow.
        if shape.contains(&0) {
            std::mem::take(&mut self.graph).finish()?;
        }
        let request =
            TensorRequest { name: format!("{}{name}", self.prefix), shape: shape.to_vec(), required };
        self.supply.take(&request).map(|weight| fit(weight, &request)).transpose()
    }

    fn finish(self) -> Result<Model, Error> {
        let network = self.graph.finish()?;
        let mut unused = self.supply.left();
        unused.retain(|name| !self.skipped.iter().any(|prefix| name.starts_with(prefix)));
        match unused.iter().min() {
            Some(&name) => Err(Error::UnusedTensor { name: name.to_owned(), others: unused.len() - 1 }),
            None => Ok(Model { network, info: self.info }),
        }
    }
}
