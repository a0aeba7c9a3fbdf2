//! Gemma 4's language model. To Gemma 3 it adds wider heads in the layers with no window, caches that the
//! last layers share, an embedding for each layer, and experts beside the feed-forward.

pub mod assistant;
mod import;

use std::collections::HashMap;

use oxherd_graph::{Activation, Key, Norm, ValueId};

use super::{
    Architecture,
    gemma3::{self, POST_NORMS},
    windows,
};
use crate::{
    Error,
    blocks::{
        Attention, Block, Decoder, FeedForward, Layer, Normalization, attention::Cache,
        experts::MixtureOfExperts,
    },
    keys::{MAX_SIZE, check_size},
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "gemma4",
    build,
    classes: &[
        ("Gemma4ForCausalLM", "gemma4_text"),
        ("Gemma4ForConditionalGeneration", "gemma4"),
        ("Gemma4UnifiedForCausalLM", "gemma4_unified_text"),
        ("Gemma4UnifiedForConditionalGeneration", "gemma4_unified"),
    ],
    import: import::import,
};

const SHARED: &str = "attention.shared_kv_layers";
const LAYER_INPUT: &str = "embedding_length_per_layer_input";
/// Stands for a supplied vector, such as an image's patch, in the table of per-layer embeddings.
const PADDING: u32 = 0;

fn build(model: &mut Loader) -> Result<(), Error> {
    let norm = Normalization::rms(model)?;
    let decoder = gemma3::decoder(model, norm)?;
    let mut mixers = gemma3::mixers(model, norm, model.keys.require(windows::KEY)?)?;
    share_caches(model, &mut mixers)?;
    let x = decoder.start(model)?;
    let inputs = layer_inputs(model, norm, x)?;
    let layers = layers(model, norm, &mixers, inputs)?;
    let x = Decoder::layers(model, x, &layers)?;
    decoder.end(model, x).map(drop)
}

fn layers(
    model: &Loader,
    norm: Normalization,
    mixers: &[Attention],
    inputs: Option<ValueId>,
) -> Result<Vec<Layer<'static>>, Error> {
    let routed = model.keys.get::<usize>("expert_count")?.is_some_and(|count| count > 0);
    Layer::each(model, |layer| {
        let mixer =
            Attention { scale: 1.0, value_norm: Some(norm), values_from_keys: true, ..mixers[layer].clone() };
        let dense = FeedForward::gated(model, layer, Activation::Gelu)?;
        let experts = routed.then(|| MixtureOfExperts::new(model, layer, Activation::Gelu)).transpose()?;
        let after = Box::new(AfterAttention { norm, dense, experts, inputs, layer });
        Ok(Layer { post_norms: Some(POST_NORMS), after: Some(after), ..Layer::mixer_only(norm, mixer) })
    })
}

/// Each of the last layers reads the cache of the last layer of its kind that has one. Since they write no
/// state, a prompt runs them for its wanted rows alone.
fn share_caches(model: &mut Loader, mixers: &mut [Attention]) -> Result<(), Error> {
    let shared: usize = model.keys.get(SHARED)?.unwrap_or(0);
    let (owners, readers) = mixers.split_at_mut(mixers.len().saturating_sub(shared));
    let mut last = HashMap::new();
    for owner in owners {
        let cache = owner.declare_cache(model);
        owner.cache = Cache::Fills(cache);
        last.insert(owner.window, cache);
    }
    let too_many = || {
        Error::invalid(model.keys.name(SHARED), shared, "low enough to leave a cache for each kind of layer")
    };
    for reader in readers {
        reader.cache = Cache::Reads(*last.get(&reader.window).ok_or_else(too_many)?);
    }
    Ok(())
}

/// Every layer's further input, side by side: a table's row, blended with a product of the embedding.
fn layer_inputs(
    model: &mut Loader,
    norm: Normalization,
    embedding: ValueId,
) -> Result<Option<ValueId>, Error> {
    let Some(width) = model.keys.get::<usize>(LAYER_INPUT)?.filter(|&width| width > 0) else {
        return Ok(None);
    };
    let all =
        check_size(&model.keys.name(LAYER_INPUT), width, MAX_SIZE / model.info.layers)? * model.info.layers;
    let table = model.weight("per_layer_token_embd.weight", &[all, model.info.vocabulary])?;
    let row = model.graph.look_up(table, Key::TokenOr(PADDING), (width as f32).sqrt());
    let product = model.linear(embedding, "per_layer_model_proj", all)?;
    // The product is to be divided by the root of the model's width, which shows only beside the norm's epsilon.
    let norm = Normalization { epsilon: norm.epsilon * model.info.width as f32, ..norm };
    let product = norm.per_head(model, product, "per_layer_proj_norm", width)?;
    let sum = model.graph.add(product, row);
    let blend = model.graph.scale(sum, 0.5_f32.sqrt());
    Ok(Some(model.graph.named(blend, "per_layer_inputs")))
}

/// From the stream after a layer's attention to the stream after the layer.
struct AfterAttention {
    norm: Normalization,
    dense: FeedForward,
    experts: Option<MixtureOfExperts>,
    /// From [`layer_inputs`].
    inputs: Option<ValueId>,
    layer: usize,
}

impl AfterAttention {
    fn feed_forward(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let normalized = self.norm.apply(model, x, "ffn_norm")?;
        let dense = self.dense.apply(model, normalized)?;
        let Some(experts) = &self.experts else { return Ok(dense) };
        let dense = self.norm.apply(model, dense, "post_ffw_norm_1")?;

        // The router has a norm of its own, whose weight is a scale divided by the root of the width.
        let width = model.info.width;
        let mut scale = model.values("ffn_gate_inp.scale", &[width])?;
        scale.iter_mut().for_each(|value| *value /= (width as f32).sqrt());
        let weight = Some(model.constant("router_norm.weight", &[width], &scale));
        let router_input = model.graph.norm(x, Norm { weight, ..self.norm.op(width) });
        let normalized = self.norm.apply(model, x, "pre_ffw_norm_2")?;
        let routed = experts.routed(model, normalized, router_input)?;
        let routed = self.norm.apply(model, routed, "post_ffw_norm_2")?;
        Ok(model.graph.add(dense, routed))
    }

    /// The stream gates the layer's own input.
    fn own_input(&self, model: &mut Loader, x: ValueId, inputs: ValueId) -> Result<ValueId, Error> {
        let width = model.graph.width(inputs) / model.info.layers;
        let input = model.graph.columns(inputs, self.layer * width..(self.layer + 1) * width);
        let gate = model.linear(x, "inp_gate", width)?;
        let gated = model.graph.gated(Activation::Gelu, gate, input);
        let change = model.linear(gated, "proj", model.info.width)?;
        self.norm.apply(model, change, "post_norm")
    }
}

impl Block for AfterAttention {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        model.graph.named(x, "mixed");
        let change = self.feed_forward(model, x)?;
        let change = self.norm.apply(model, change, POST_NORMS[1])?;
        let mut x = model.graph.add(x, change);
        if let Some(inputs) = self.inputs {
            let change = self.own_input(model, x, inputs)?;
            x = model.graph.add(x, change);
        }
        let scale = model.optional_weight("layer_output_scale.weight", &[1])?;
        Ok(scale.map_or(x, |scale| model.graph.affine(x, Some(scale), None)))
    }
}
