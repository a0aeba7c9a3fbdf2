//! BERT's shape: a norm after each residual sum, token types, and a classifier.

use oxherd_graph::{Activation, Key, ValueId};

use super::{Attention, Block, Normalization, Rotary, attention::Cache};
use crate::{
    Error, HIDDEN, Info, Pooling, SCORE,
    keys::{MAX_SIZE, check_size},
    loader::Loader,
};

pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type_count";

/// An encoder whose positions are rotary, or else learned.
pub struct Encoder {
    norm: Normalization,
    rotary: Option<Rotary>,
}

impl Encoder {
    /// Starts the graph. `rotary` is called within it.
    pub fn new(
        model: &mut Loader,
        rotary: impl FnOnce(&mut Loader) -> Result<Option<Rotary>, Error>,
    ) -> Result<Self, Error> {
        model.start_encoder();
        model.info.causal = model.keys.get("attention.causal")?.unwrap_or(false);
        Ok(Self { norm: Normalization::layer(model)?, rotary: rotary(model)? })
    }

    /// The whole graph, with the feed-forward that `feed_forward` applies in each layer.
    pub fn build(
        &self,
        model: &mut Loader,
        feed_forward: impl Fn(&mut Loader, usize, ValueId) -> Result<ValueId, Error>,
    ) -> Result<(), Error> {
        let mut x = self.embed(model)?;
        // An input is read in one step, so the layers take turns in one cache.
        let cache = Cache::Fills(Attention::new(model, 0)?.declare_cache(model));
        for layer in 0..model.info.layers {
            x = model.within(&format!("blk.{layer}"), |model| {
                let attention = Attention { rotary: self.rotary, cache, ..Attention::new(model, layer)? };
                let change = attention.apply(model, x)?;
                let sum = model.graph.add(x, change);
                let x = self.norm.apply(model, sum, "attn_output_norm")?;
                let change = feed_forward(model, layer, x)?;
                let sum = model.graph.add(x, change);
                self.norm.apply(model, sum, "layer_output_norm")
            })?;
        }
        model.graph.output(HIDDEN, x);
        classify(model, x)
    }

    fn embed(&self, model: &mut Loader) -> Result<ValueId, Error> {
        let Info { width, vocabulary, context_length, .. } = model.info;
        let table = model.weight("token_embd.weight", &[width, vocabulary])?;
        let mut x = model.graph.embed(table, 1.0);

        let count = check_size(TOKEN_TYPES, model.keys.metadata.require(TOKEN_TYPES)?, MAX_SIZE)?;
        let (types, positions) =
            (("token_types.weight", [width, count]), ("position_embd.weight", [width, context_length]));
        let mut types = match model.optional_tensor(types.0, &types.1)? {
            Some(_) => model.values(types.0, &types.1)?,
            None => Vec::new(),
        };
        if self.rotary.is_none() {
            let table = if types.len() > width {
                // Every position for a first text, and then again for the second text of a pair.
                let rows = model.values(positions.0, &positions.1)?;
                let typed = types.chunks(width).take(2).flat_map(|row| rows.iter().zip(row.iter().cycle()));
                let sums: Vec<f32> = typed.map(|(position, kind)| position + kind).collect();
                types.clear();
                model.constant("typed_positions", &[width, 2 * context_length], &sums)
            } else {
                model.weight(positions.0, &positions.1)?
            };
            let position = model.graph.look_up(table, Key::Position, 1.0);
            x = model.graph.add(x, position);
        }
        if let Some(first) = types.get(..width) {
            let shift = model.constant("first_type", &[width], first);
            x = model.graph.affine(x, None, Some(shift));
        }
        self.norm.apply(model, x, "token_embd_norm")
    }
}

/// Adds the scores, where the model has a classifier. They are meant for the first row.
fn classify(model: &mut Loader, mut x: ValueId) -> Result<(), Error> {
    let (width, scores) = (model.info.width, model.info.labels.len().max(1));
    if model.optional_tensor("cls.output.weight", &[width, scores])?.is_none() {
        return Ok(());
    }
    model.keys.refuse_unless(
        "classifier.activation",
        "tanh",
        "a classifier with another activation than tanh",
    )?;
    model.keys.refuse_unless(
        "classifier.pooling_type",
        Pooling::Cls as u32,
        "a classifier of pooled rows",
    )?;
    if let Some(pooled) = model.optional_linear(x, "cls", width)? {
        x = model.graph.activate(Activation::Tanh { cap: 1.0 }, pooled);
    }
    let scores = model.linear(x, "cls.output", scores)?;
    model.graph.output(SCORE, scores);
    model.info.pooling.get_or_insert(Pooling::Rank);
    Ok(())
}
