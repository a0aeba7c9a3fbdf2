//! Llama 1 to 3, Mistral, Mixtral, SmolLM2, TinyLlama and the many models of their shape.

use oxherd_graph::{Activation, Pairing};

use super::Architecture;
use crate::{
    Error,
    blocks::{
        Attention, Decoder, FeedForward, Layer, Normalization, Rotary,
        experts::{ExpertSizes, MAX_EXPERTS, MixtureOfExperts},
    },
    checkpoint::{Config, Defaults, Mapping, Source},
    keys::MAX_SIZE,
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "llama",
    build,
    classes: &[
        ("LlamaForCausalLM", "llama"),
        ("LLaMAForCausalLM", "llama"),
        ("MistralForCausalLM", "mistral"),
        ("MixtralForCausalLM", "mixtral"),
    ],
    import,
};

fn build(model: &mut Loader) -> Result<(), Error> {
    let routed = model.keys.get::<usize>("expert_count")?.is_some_and(|count| count > 0);
    let norm = Normalization::rms(model)?;
    let rotary = Rotary::new(model, Pairing::Adjacent)?;
    let layers = Layer::each(model, |layer| {
        let mixer = Attention { rotary: Some(rotary), ..Attention::new(model, layer)? };
        Ok(match routed {
            true => Layer::new(norm, mixer, MixtureOfExperts::new(model, layer, Activation::Silu)?),
            false => Layer::new(norm, mixer, FeedForward::gated(model, layer, Activation::Silu)?),
        })
    })?;
    Decoder::new(norm).build(model, &layers).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let mistral = Defaults { context: 131_072, key_value_heads: Some(8), ..Defaults::LLAMA };
    let (defaults, window) = match map.model_type {
        "mistral" => (mistral, Some(4096)),
        "mixtral" => (Defaults { epsilon: 1e-5, rotary_base: 1e6, ..mistral }, Some(usize::MAX)),
        _ => (Defaults::LLAMA, None),
    };
    let sizes = map.decoder(config, &defaults)?;
    config.refuse_activation_but(&["silu", "swish"])?;
    if let Some(default) = window {
        config.refuse_window(default, sizes.context)?;
    }
    if map.model_type == "mixtral" {
        let count = config.size_under(&["num_local_experts", "num_experts"], MAX_EXPERTS)?;
        let (used, width) =
            (config.size("num_experts_per_tok", count)?, config.size("intermediate_size", MAX_SIZE)?);
        map.experts_named(ExpertSizes { count, used, width }, "block_sparse_moe", ["w1", "w3", "w2"]);
    }
    let bias = config.flag("attention_bias", false)?;
    map.llama_names(bias, config.flag("mlp_bias", false)?, config.flag("tie_word_embeddings", false)?);
    // transformers pairs the halves of a head, and GGUF's `llama` pairs neighbours.
    let paired = |source: Source, axis| source.interleave(axis, sizes.head_width);
    map.linear_with("blk.#.attn_q", "model.layers.#.self_attn.q_proj", bias, paired);
    map.linear_with("blk.#.attn_k", "model.layers.#.self_attn.k_proj", bias, paired);
    Ok(())
}
