use oxherd_graph::ValueId;

use super::{Block, Normalization};
use crate::{Error, HIDDEN, Info, LOGITS, loader::Loader};

/// Norm, mixer, norm, feed-forward, each pair added to the residual stream.
pub struct Layer {
    pub norm: Normalization,
    pub mixer: Box<dyn Block>,
    pub feed_forward: Box<dyn Block>,
}

impl Layer {
    pub fn new(norm: Normalization, mixer: impl Block + 'static, feed_forward: impl Block + 'static) -> Self {
        Self { norm, mixer: Box::new(mixer), feed_forward: Box::new(feed_forward) }
    }

    /// Configures each of the model's layers.
    pub fn each(model: &Loader, layer: impl FnMut(usize) -> Result<Self, Error>) -> Result<Vec<Self>, Error> {
        (0..model.info.layers).map(layer).collect()
    }

    fn apply(&self, model: &mut Loader, mut x: ValueId) -> Result<ValueId, Error> {
        for (norm, block, sum) in
            [("attn_norm", &self.mixer, "mixed"), ("ffn_norm", &self.feed_forward, "out")]
        {
            let normalized = self.norm.apply(model, x, norm)?;
            let change = block.apply(model, normalized)?;
            let changed = model.graph.add(x, change);
            x = model.graph.named(changed, sum);
        }
        Ok(x)
    }
}

/// Embedding, layers, a final norm and the output matrix, which is the embedding if the model has
/// none of its own.
pub struct Decoder {
    pub layers: Vec<Layer>,
    pub final_norm: Normalization,
}

impl Decoder {
    pub fn build(&self, model: &mut Loader) -> Result<(), Error> {
        model.keys.refuse_unless("attention.causal", true, "attention that is not causal")?;
        let Info { width, vocabulary, .. } = model.info;
        let table = model.weight("token_embd.weight", &[width, vocabulary])?;
        let mut x = model.graph.embed(table, 1.0);
        for (index, layer) in self.layers.iter().enumerate() {
            x = model.within(&format!("blk.{index}"), |model| layer.apply(model, x))?;
        }
        let hidden = self.final_norm.apply(model, x, "output_norm")?;
        let output = model.optional_weight("output.weight", &[width, vocabulary])?.unwrap_or(table);
        let logits = model.graph.linear(hidden, output, None);
        model.graph.named(logits, "output");
        model.graph.output(LOGITS, logits);
        model.graph.output(HIDDEN, hidden);
        Ok(())
    }
}
