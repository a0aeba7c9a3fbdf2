use oxherd_graph::{Activation, Key, ValueId, WeightId};

use super::{Block, Normalization};
use crate::{Error, HIDDEN, LOGITS, loader::Loader};

/// Norm, mixer, norm, feed-forward, each pair added to the residual stream.
pub struct Layer<'a> {
    pub norm: Normalization,
    pub mixer: Box<dyn Block + 'a>,
    pub feed_forward: Option<Box<dyn Block + 'a>>,
    /// The names of the norms before the mixer and before the feed-forward.
    pub norms: [&'static str; 2],
    /// The names of the norms of their results.
    pub post_norms: Option<[&'static str; 2]>,
    /// From the stream at the end of the layer to the stream that the next one gets.
    pub after: Option<Box<dyn Block + 'a>>,
}

impl<'a> Layer<'a> {
    pub fn new(norm: Normalization, mixer: impl Block + 'a, feed_forward: impl Block + 'a) -> Self {
        Self { feed_forward: Some(Box::new(feed_forward)), ..Self::mixer_only(norm, mixer) }
    }

    pub fn mixer_only(norm: Normalization, mixer: impl Block + 'a) -> Self {
        let (mixer, norms) = (Box::new(mixer), ["attn_norm", "ffn_norm"]);
        Self { norm, mixer, feed_forward: None, norms, post_norms: None, after: None }
    }

    /// Configures each of the model's layers.
    pub fn each(model: &Loader, layer: impl FnMut(usize) -> Result<Self, Error>) -> Result<Vec<Self>, Error> {
        (0..model.info.layers).map(layer).collect()
    }

    /// From the stream before the layer to the stream after it.
    pub fn apply(&self, model: &mut Loader, mut x: ValueId) -> Result<ValueId, Error> {
        for (index, block) in [&self.mixer].into_iter().chain(&self.feed_forward).enumerate() {
            if index > 0 {
                model.graph.named(x, "mixed");
            }
            let normalized = self.norm.apply(model, x, self.norms[index])?;
            let mut change = block.apply(model, normalized)?;
            if let Some(names) = self.post_norms {
                change = self.norm.apply(model, change, names[index])?;
            }
            x = model.graph.add(x, change);
        }
        if let Some(after) = &self.after {
            x = after.apply(model, x)?;
        }
        Ok(model.graph.named(x, "out"))
    }
}

/// Embedding, layers, a final norm and the output matrix, which is the embedding if the model has
/// none of its own.
#[derive(Clone, Copy)]
pub struct Decoder {
    /// The final norm, and the embedding's.
    pub norm: Normalization,
    /// Multiplies each token's embedding.
    pub embedding_scale: f32,
    /// Whether a row of `position_embd.weight` is added to it.
    pub positions: bool,
    /// Whether `token_embd_norm` follows.
    pub embedding_norm: bool,
    /// The bound that logits are squeezed into.
    pub soft_cap: Option<f32>,
}

impl Decoder {
    pub fn new(norm: Normalization) -> Self {
        Self { norm, embedding_scale: 1.0, positions: false, embedding_norm: false, soft_cap: None }
    }

    /// The whole graph. Returns the state after the final norm.
    pub fn build(&self, model: &mut Loader, layers: &[Layer]) -> Result<ValueId, Error> {
        let x = self.start(model)?;
        let x = Self::layers(model, x, layers)?;
        self.end(model, x)
    }

    /// The stream that the first layer gets.
    pub fn start(&self, model: &mut Loader) -> Result<ValueId, Error> {
        let table = Self::table(model)?;
        let mut x = model.graph.embed(table, self.embedding_scale);
        if self.positions {
            let table =
                model.weight("position_embd.weight", &[model.info.width, model.info.context_length])?;
            let position = model.graph.look_up(table, Key::Position, 1.0);
            x = model.graph.add(x, position);
        }
        if self.embedding_norm { self.norm.apply(model, x, "token_embd_norm") } else { Ok(x) }
    }

    /// Applies each layer within its `blk.N`.
    pub fn layers(model: &mut Loader, x: ValueId, layers: &[Layer]) -> Result<ValueId, Error> {
        let mut layers = layers.iter().enumerate();
        layers.try_fold(x, |x, (index, layer)| {
            model.within(&format!("blk.{index}"), |model| layer.apply(model, x))
        })
    }

    /// The final norm and the outputs. Returns the state after the norm.
    pub fn end(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let hidden = self.norm.apply(model, x, "output_norm")?;
        self.outputs(model, hidden).map(|()| hidden)
    }

    /// The outputs, from a state that needs no further norm.
    pub fn outputs(&self, model: &mut Loader, hidden: ValueId) -> Result<(), Error> {
        let mut logits = match model.optional_linear(hidden, "output", model.info.vocabulary)? {
            Some(logits) => logits,
            None => {
                let table = Self::table(model)?;
                let bias = model.optional_weight("output.bias", &[model.info.vocabulary])?;
                let logits = model.graph.linear(hidden, table, bias);
                model.graph.named(logits, "output")
            }
        };
        if let Some(cap) = self.soft_cap {
            logits = model.graph.activate(Activation::Tanh { cap }, logits);
        }
        model.graph.output(LOGITS, logits);
        model.graph.output(HIDDEN, hidden);
        Ok(())
    }

    /// The embedding.
    pub fn table(model: &mut Loader) -> Result<WeightId, Error> {
        model.weight("token_embd.weight", &[model.info.width, model.info.vocabulary])
    }
}
