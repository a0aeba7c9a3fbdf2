//! Llama 1 to 3, Mistral, SmolLM2, TinyLlama and the many models of their shape.

use oxherd_graph::{Activation, Pairing};

use super::Architecture;
use crate::{
    Error,
    blocks::{Attention, Decoder, FeedForward, Layer, Normalization, Rotary},
    checkpoint::{Config, Defaults, Mapping, Source},
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "llama",
    build,
    classes: &[
        ("LlamaForCausalLM", "llama"),
        ("LLaMAForCausalLM", "llama"),
        ("MistralForCausalLM", "mistral"),
    ],
    import,
};

fn build(model: &mut Loader) -> Result<(), Error> {
    model.keys.refuse_unless("expert_count", 0_usize, "a mixture of experts, as in Mixtral")?;
    let norm = Normalization::rms(model)?;
    let rotary = Rotary::new(model, Pairing::Adjacent)?;
    let layers = Layer::each(model, |layer| {
        let mixer = Attention { rotary: Some(rotary), ..Attention::new(model, layer)? };
        Ok(Layer::new(norm, mixer, FeedForward::gated(model, layer, Activation::Silu)?))
    })?;
    Decoder::new(norm).build(model, &layers).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let defaults = match map.model_type {
        "mistral" => Defaults { context: 131_072, key_value_heads: Some(8), ..Defaults::LLAMA },
        _ => Defaults::LLAMA,
    };
    let sizes = map.decoder(config, &defaults)?;
    config.refuse_activation_but(&["silu", "swish"])?;
    if map.model_type == "mistral" {
        config.refuse_window(4096, sizes.context)?;
    }
    let bias = config.flag("attention_bias", false)?;
    map.llama_names(bias, config.flag("mlp_bias", false)?, config.flag("tie_word_embeddings", false)?);
    // transformers pairs the halves of a head, and GGUF's `llama` pairs neighbours.
    let paired = |source: Source, axis| source.interleave(axis, sizes.head_width);
    map.linear_with("blk.#.attn_q", "model.layers.#.self_attn.q_proj", bias, paired);
    map.linear_with("blk.#.attn_k", "model.layers.#.self_attn.k_proj", bias, paired);
    Ok(())
}
