//! GPT-2: learned positions, layer norms and a plain feed-forward.

use oxherd_graph::Activation;

use super::Architecture;
use crate::{
    Error,
    blocks::{Attention, Decoder, FeedForward, Layer, Normalization},
    checkpoint::{Config, Mapping, ROWS, Source},
    keys::{MAX_CONTEXT, MAX_LAYERS, MAX_SIZE},
    loader::Loader,
};

pub const ARCHITECTURE: Architecture =
    Architecture { name: "gpt2", build, classes: &[("GPT2LMHeadModel", "gpt2")], import };

fn build(model: &mut Loader) -> Result<(), Error> {
    let norm = Normalization::layer(model)?;
    let layers = Layer::each(model, |layer| {
        Ok(Layer::new(
            norm,
            Attention::new(model, layer)?,
            FeedForward::plain(model, layer, Activation::Gelu)?,
        ))
    })?;
    Decoder { positions: true, ..Decoder::new(norm) }.build(model, &layers).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    config.refuse_unless("scale_attn_weights", true, "attention scores that are not scaled")?;
    config.refuse_unless("scale_attn_by_inverse_layer_idx", false, "attention that is scaled by layer")?;
    config.refuse_unless("add_cross_attention", false, "cross-attention")?;
    let activation = config.text("activation_function")?.unwrap_or("gelu_new");
    if !["gelu_new", "gelu_fast", "gelu_pytorch_tanh"].contains(&activation) {
        config.refuse("activation_function", &format!("the activation {activation:?}"))?;
    }
    let width = config.size_under(&["n_embd", "hidden_size"], MAX_SIZE)?;
    for (key, size) in [
        ("vocab_size", config.size("vocab_size", MAX_SIZE)?),
        ("block_count", config.size_under(&["n_layer", "num_hidden_layers"], MAX_LAYERS)?),
        ("context_length", config.size_under(&["n_positions", "max_position_embeddings"], MAX_CONTEXT)?),
        ("embedding_length", width),
        ("feed_forward_length", config.optional_size("n_inner", MAX_SIZE)?.unwrap_or(4 * width)),
        ("attention.head_count", config.size_under(&["n_head", "num_attention_heads"], MAX_SIZE)?),
    ] {
        map.set(key, size as u32);
    }
    map.set("attention.layer_norm_epsilon", config.number("layer_norm_epsilon")?.unwrap_or(1e-5) as f32);

    map.alias("transformer.", "");
    map.weight("token_embd", "transformer.wte");
    map.weight("position_embd", "transformer.wpe");
    map.linear("blk.#.attn_norm", "transformer.h.#.ln_1", true);
    map.linear("blk.#.ffn_norm", "transformer.h.#.ln_2", true);
    // Its matrices have a row for each input.
    let transposed = |source: Source, axis| if axis == ROWS { source.transpose() } else { source };
    for (name, stored) in [
        ("attn_qkv", "attn.c_attn"),
        ("attn_output", "attn.c_proj"),
        ("ffn_up", "mlp.c_fc"),
        ("ffn_down", "mlp.c_proj"),
    ] {
        map.linear_with(&format!("blk.#.{name}"), &format!("transformer.h.#.{stored}"), true, transposed);
    }
    map.linear("output_norm", "transformer.ln_f", true);
    map.output("lm_head", config.flag("tie_word_embeddings", true)?);
    // Old checkpoints hold the causal mask.
    map.skip(".attn.bias");
    map.skip(".attn.masked_bias");
    Ok(())
}
