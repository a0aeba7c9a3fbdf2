//! Qwen3 with experts: 30B-A3B, 235B-A22B and Qwen3-Coder.

use oxherd_graph::{Activation, Pairing};

use super::Architecture;
use crate::{
    Error,
    blocks::{
        Attention, Decoder, Layer, Normalization, Rotary,
        experts::{ExpertSizes, MAX_EXPERTS, MixtureOfExperts},
    },
    checkpoint::{Config, Defaults, Mapping},
    keys::MAX_SIZE,
    loader::Loader,
};

pub const ARCHITECTURE: Architecture =
    Architecture { name: "qwen3moe", build, classes: &[("Qwen3MoeForCausalLM", "qwen3_moe")], import };

fn build(model: &mut Loader) -> Result<(), Error> {
    let norm = Normalization::rms(model)?;
    let rotary = Some(Rotary::new(model, Pairing::Halves)?);
    let layers = Layer::each(model, |layer| {
        let mixer = Attention { rotary, head_norm: Some(norm), ..Attention::new(model, layer)? };
        let mut experts = MixtureOfExperts::new(model, layer, Activation::Silu)?;
        // A file with no width for an expert gives that of all the used ones together.
        if model.keys.per_layer::<usize>("expert_feed_forward_length")?.is_none() {
            experts.width = (experts.width / experts.routing.used).max(1);
        }
        Ok(Layer::new(norm, mixer, experts))
    })?;
    Decoder::new(norm).build(model, &layers).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    map.decoder(config, &Defaults { context: 32_768, key_value_heads: Some(4), ..Defaults::LLAMA })?;
    config.refuse_activation_but(&["silu", "swish"])?;
    config.refuse_unless("use_sliding_window", false, "a sliding window")?;
    config.refuse_factor("decoder_sparse_step", "layers without experts")?;
    if config.counts("mlp_only_layers")?.is_some_and(|layers| !layers.is_empty()) {
        config.refuse("mlp_only_layers", "layers without experts")?;
    }
    map.llama_names(config.flag("attention_bias", false)?, false, config.flag("tie_word_embeddings", false)?);
    let count = config.size_under(&["num_experts", "num_local_experts"], MAX_EXPERTS)?;
    let used = config.size("num_experts_per_tok", count)?;
    map.experts(ExpertSizes { count, used, width: config.size("moe_intermediate_size", MAX_SIZE)? });
    map.set("expert_weights_norm", config.flag("norm_topk_prob", false)?);
    Ok(())
}
