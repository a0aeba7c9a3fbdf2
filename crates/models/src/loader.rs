//! What an architecture is written against: its keys, its weights and the graph builder.

use std::collections::HashMap;

use oxherd_gguf::Metadata;
use oxherd_graph::{Builder, DRAFT, ExpertMatrix, Network, ValueId, Weight, WeightId};

use crate::{
    DECODER, ENCODER, Error, Info, Kind, Model, Pooling, RotaryOverrides, TensorRequest,
    architectures::Architecture,
    keys::{Keys, MAX_CONTEXT, MAX_LAYERS, MAX_SIZE, check_size},
    tensors::{Supply, fit},
};

const DRAFTING: &str = "nextn_predict_layers";
const TOKENS: &str = "tokenizer.ggml.tokens";
/// The most values of a tensor that is decoded while a model is built.
const MAX_DECODED: usize = 1 << 28;

/// The ends of the names of scales for rounding activations and caches to 4 or 8 bits of floating point. They
/// change no result at a higher precision.
const RANGES: [&str; 3] = [".input_scale", "attn_k.k_scale", "attn_v.v_scale"];

/// A model under construction.
pub struct Loader<'a> {
    pub keys: Keys<'a>,
    pub overrides: &'a RotaryOverrides,
    pub info: Info,
    pub graph: Builder,
    supply: &'a mut dyn Supply,
    /// The prefix of the tensor names that are asked for, such as `blk.3.`.
    prefix: String,
    /// Goes before the name of each weight in the network.
    namespace: &'static str,
    skipped: Vec<String>,
    /// The supply's answers, so that a tensor can be asked for twice.
    asked: HashMap<String, Option<Weight>>,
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
    let mut model = Loader::new(Builder::new(DECODER), keys, supply, overrides, own_layers(keys)?)?;
    (model.info.layers..blocks).for_each(|layer| model.skip(&format!("blk.{layer}.")));
    (architecture.build)(&mut model)?;
    model.finish()
}

/// The number of layers without those of a draft head.
fn own_layers(keys: Keys) -> Result<usize, Error> {
    let blocks = keys.size("block_count", MAX_LAYERS)?;
    match keys.get::<usize>(DRAFTING)?.unwrap_or(0) {
        drafting if drafting < blocks => Ok(blocks - drafting),
        drafting => Err(Error::invalid(keys.name(DRAFTING), drafting, format!("below {blocks}"))),
    }
}

impl<'a> Loader<'a> {
    fn new(
        graph: Builder,
        keys: Keys<'a>,
        supply: &'a mut dyn Supply,
        overrides: &'a RotaryOverrides,
        layers: usize,
    ) -> Result<Self, Error> {
        let info = Info {
            architecture: keys.architecture.to_owned(),
            vocabulary: match keys.metadata.get::<Vec<&[u8]>>(TOKENS)? {
                Some(tokens) => check_size(&format!("the length of {TOKENS}"), tokens.len(), MAX_SIZE)?,
                None => keys.size("vocab_size", MAX_SIZE)?,
            },
            width: keys.size("embedding_length", MAX_SIZE)?,
            layers,
            context_length: keys.size("context_length", MAX_CONTEXT)?,
            kind: Kind::Decoder,
            causal: keys.get("attention.causal")?.unwrap_or(true),
            pooling: Pooling::read(keys)?,
            decoder_start: keys.get("decoder_start_token_id")?,
            labels: keys.get("classifier.output_labels")?.unwrap_or_default(),
        };
        let (prefix, skipped, asked) = Default::default();
        Ok(Self { keys, overrides, info, graph, supply, prefix, namespace: "", skipped, asked })
    }

    /// For a draft head of a built network. One that `stands_alone` has all of its file's layers and shares no
    /// weight by name. Any other is the layer after the model's last.
    pub fn for_head(
        network: Network,
        keys: Keys<'a>,
        supply: &'a mut dyn Supply,
        overrides: &'a RotaryOverrides,
        stands_alone: bool,
    ) -> Result<Self, Error> {
        let (blocks, graph) = (keys.size("block_count", MAX_LAYERS)?, Builder::extending(network, DRAFT));
        if stands_alone {
            return Ok(Self { namespace: "draft.", ..Self::new(graph, keys, supply, overrides, blocks)? });
        }
        keys.size(DRAFTING, blocks)?;
        Self::new(graph, keys, supply, overrides, own_layers(keys)?)
    }
}

impl Loader<'_> {
    /// Makes the first graph an encoder. Call it before any weight or op.
    pub fn start_encoder(&mut self) {
        self.graph = Builder::new(ENCODER);
        self.info.kind = Kind::Encoder;
    }

    /// Ends the encoder's graph and starts a decoder's.
    pub fn start_decoder(&mut self) {
        self.graph.next_graph(DECODER);
        self.info.kind = Kind::EncoderDecoder;
    }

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

    /// A weight of any number of dimensions, with the length of a row first.
    pub fn weight(&mut self, name: &str, shape: &[usize]) -> Result<WeightId, Error> {
        let weight = self.tensor(name, shape)?;
        Ok(self.graph.weight(weight))
    }

    pub fn optional_weight(&mut self, name: &str, shape: &[usize]) -> Result<Option<WeightId>, Error> {
        Ok(self.optional_tensor(name, shape)?.map(|weight| self.graph.weight(weight)))
    }

    /// A weight that is not yet in the graph, to be changed and then given to `graph.weight`.
    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Weight, Error> {
        let weight = self.take(name, shape, true)?;
        weight.ok_or_else(|| Error::MissingTensor {
            name: format!("{}{name}", self.prefix),
            expected: shape.to_vec(),
        })
    }

    pub fn optional_tensor(&mut self, name: &str, shape: &[usize]) -> Result<Option<Weight>, Error> {
        self.take(name, shape, false)
    }

    /// An F32 weight that is worked out here. Its name must be no other weight's.
    pub fn constant(&mut self, name: &str, shape: &[usize], values: &[f32]) -> WeightId {
        self.graph.weight(Weight::from_values(
            format!("{}{}{name}", self.namespace, self.prefix),
            shape,
            values,
        ))
    }

    /// The values of a small tensor, to fold into an op's settings or a [`constant`](Self::constant).
    /// While a checkpoint's tensors are being listed, they are all ones.
    pub fn values(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Error> {
        decode(&self.tensor(name, shape)?)
    }

    /// Like [`values`](Self::values), for a vector that the model may lack.
    pub fn optional_values(&mut self, name: &str, len: usize) -> Result<Option<Vec<f32>>, Error> {
        self.optional_tensor(name, &[len])?.as_ref().map(decode).transpose()
    }

    /// The product with `NAME.weight`, times the single value `NAME.scale` and plus `NAME.bias`, where the
    /// model has them. A `NAME.scale` that has been asked for already means something else, and is left out.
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

    /// `NAME.weight`, of shape `[columns, rows, experts]`, with `NAME.scale` and `NAME.bias` where the model has them.
    pub fn experts(&mut self, name: &str, shape: [usize; 3]) -> Result<ExpertMatrix, Error> {
        let weight = self.weight(&format!("{name}.weight"), &shape)?;
        let scale = self.optional_weight(&format!("{name}.scale"), &shape[2..])?;
        let bias = self.optional_weight(&format!("{name}.bias"), &shape[1..])?;
        Ok(ExpertMatrix { scale, ..ExpertMatrix::new(weight, bias) })
    }

    fn biased(&mut self, x: ValueId, weight: WeightId, name: &str, width: usize) -> Result<ValueId, Error> {
        let bias = self.optional_weight(&format!("{name}.bias"), &[width])?;
        let scale = format!("{name}.scale");
        let known = self.asked.contains_key(&format!("{}{scale}", self.prefix));
        let Some(scale) = (if known { None } else { self.optional_weight(&scale, &[1])? }) else {
            return Ok(self.graph.linear(x, weight, bias));
        };
        let product = self.graph.linear(x, weight, None);
        Ok(self.graph.affine(product, Some(scale), bias))
    }

    fn take(&mut self, name: &str, shape: &[usize], required: bool) -> Result<Option<Weight>, Error> {
        // An op that failed leaves values of no width. Report that op, not the shapes that follow.
        if shape.contains(&0) {
            std::mem::take(&mut self.graph).finish()?;
        }
        let request =
            TensorRequest { name: format!("{}{name}", self.prefix), shape: shape.to_vec(), required };
        let answer = self.asked.entry(request.name.clone()).or_insert_with(|| self.supply.take(&request));
        let weight = answer.clone().map(|weight| fit(weight, &request)).transpose()?;
        Ok(weight.map(|weight| Weight { name: format!("{}{}", self.namespace, weight.name), ..weight }))
    }

    fn finish(self) -> Result<Model, Error> {
        let network = self.graph.finish()?;
        let mut unused = self.supply.left();
        unused.retain(|name| !self.skipped.iter().any(|prefix| name.starts_with(prefix)));
        unused.retain(|name| !RANGES.iter().any(|end| name.ends_with(end)));
        match unused.iter().min() {
            Some(&name) => Err(Error::UnusedTensor { name: name.to_owned(), others: unused.len() - 1 }),
            None => Ok(Model { network, info: self.info }),
        }
    }
}

fn decode(weight: &Weight) -> Result<Vec<f32>, Error> {
    let len = weight.shape.iter().fold(1_usize, |len, &size| len.saturating_mul(size));
    check_size(&format!("the size of {}", weight.name), len, MAX_DECODED)?;
    Ok(weight.decode()?)
}
