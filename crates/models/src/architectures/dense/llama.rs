//! Llama 1 to 3, Mistral, SmolLM2, TinyLlama and the many models of their shape.

use oxherd_graph::{Activation, Pairing};

use super::Architecture;
use crate::{
    Error,
    blocks::{Attention, Decoder, GatedFeedForward, Layer, Normalization, Rotary},
    checkpoint::{Config, Defaults, Mapping, RowOrder},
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
        Ok(Layer::new(norm, mixer, GatedFeedForward::new(model, layer, Activation::Silu)?))
    })?;
    Decoder { layers, final_norm: norm }.build(model)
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
    // transformers pairs the halves of a head, and GGUF's `llama` pairs neighbours.
    let (paired, same) = (RowOrder::Interleaved { run: sizes.head_width }, RowOrder::Same);
    let (attention_bias, mlp_bias) = (config.flag("attention_bias", false)?, config.flag("mlp_bias", false)?);
    map.weight("token_embd", "model.embed_tokens");
    map.weight("blk.#.attn_norm", "model.layers.#.input_layernorm");
    map.linear("blk.#.attn_q", "model.layers.#.self_attn.q_proj", attention_bias, paired);
    map.linear("blk.#.attn_k", "model.layers.#.self_attn.k_proj", attention_bias, paired);
    map.linear("blk.#.attn_v", "model.layers.#.self_attn.v_proj", attention_bias, same);
    map.linear("blk.#.attn_output", "model.layers.#.self_attn.o_proj", attention_bias, same);
    map.weight("blk.#.ffn_norm", "model.layers.#.post_attention_layernorm");
    map.linear("blk.#.ffn_gate", "model.layers.#.mlp.gate_proj", mlp_bias, same);
    map.linear("blk.#.ffn_up", "model.layers.#.mlp.up_proj", mlp_bias, same);
    map.linear("blk.#.ffn_down", "model.layers.#.mlp.down_proj", mlp_bias, same);
    map.weight("output_norm", "model.norm");
    map.output("lm_head", config.flag("tie_word_embeddings", false)?);
    map.skip(".rotary_emb.inv_freq");
    Ok(())
}
