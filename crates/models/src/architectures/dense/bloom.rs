//! BLOOM: ALiBi in place of positions, and a norm after the embedding.

use oxherd_graph::Activation;

use super::Architecture;
use crate::{
    Error,
    blocks::{Attention, Decoder, FeedForward, Layer, Normalization, attention::alibi},
    checkpoint::{Config, Mapping, Source},
    keys::{MAX_CONTEXT, MAX_LAYERS, MAX_SIZE},
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "bloom",
    build,
    classes: &[("BloomForCausalLM", "bloom"), ("BloomModel", "bloom")],
    import,
};

const MAX_BIAS: f32 = 8.0;
/// What BLOOM was trained on. Most of its checkpoints do not say.
const CONTEXT: usize = 2048;

fn build(model: &mut Loader) -> Result<(), Error> {
    let norm = Normalization::layer(model)?;
    let layers = Layer::each(model, |layer| {
        let plain = Attention::new(model, layer)?;
        // The slopes wait for the layer's weights, which show that the head count is real.
        let mixer = move |model: &mut Loader, x| {
            let projected = plain.project(model, x)?;
            let biased = Attention { bias: Some(alibi(plain.query_heads, MAX_BIAS)), ..plain.clone() };
            let mixed = biased.attend(model, projected)?;
            biased.output(model, mixed, None)
        };
        Ok(Layer::new(norm, mixer, FeedForward::plain(model, layer, Activation::Gelu)?))
    })?;
    Decoder { embedding_norm: true, ..Decoder::new(norm) }.build(model, &layers).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    config.refuse_unless(
        "apply_residual_connection_post_layernorm",
        false,
        "residuals from after the norms",
    )?;
    let width = config.size_under(&["n_embed", "hidden_size"], MAX_SIZE)?;
    let heads = config.size_under(&["n_head", "num_attention_heads"], MAX_SIZE)?;
    for (key, size) in [
        ("vocab_size", config.size("vocab_size", MAX_SIZE)?),
        ("block_count", config.size_under(&["n_layer", "num_hidden_layers"], MAX_LAYERS)?),
        ("context_length", config.optional_size("seq_length", MAX_CONTEXT)?.unwrap_or(CONTEXT)),
        ("embedding_length", width),
        ("feed_forward_length", 4 * width),
        ("attention.head_count", heads),
        ("attention.head_count_kv", heads),
    ] {
        map.set(key, size as u32);
    }
    map.set("attention.layer_norm_epsilon", config.number("layer_norm_epsilon")?.unwrap_or(1e-5) as f32);

    map.alias("transformer.", "");
    map.weight("token_embd", "transformer.word_embeddings");
    map.linear("token_embd_norm", "transformer.word_embeddings_layernorm", true);
    // The checkpoint keeps each head's query, key and value together.
    let head = width / heads;
    let apart = |source: Source, axis| {
        source.pick(axis, 3 * width, 3 * width, move |row| {
            (row % width / head * 3 + row / width) * head + row % head
        })
    };
    map.linear_with("blk.#.attn_qkv", "transformer.h.#.self_attention.query_key_value", true, apart);
    for (name, stored) in [
        ("attn_norm", "input_layernorm"),
        ("attn_output", "self_attention.dense"),
        ("ffn_norm", "post_attention_layernorm"),
        ("ffn_up", "mlp.dense_h_to_4h"),
        ("ffn_down", "mlp.dense_4h_to_h"),
    ] {
        map.linear(&format!("blk.#.{name}"), &format!("transformer.h.#.{stored}"), true);
    }
    map.linear("output_norm", "transformer.ln_f", true);
    map.output("lm_head", config.flag("tie_word_embeddings", true)?);
    Ok(())
}
