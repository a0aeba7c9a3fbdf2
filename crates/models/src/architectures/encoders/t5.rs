//! T5 and Flan-T5, and their encoders alone.

use oxherd_graph::{Activation, DistanceBias, Pool, StateId, ValueId};

use super::Architecture;
use crate::{
    Error, HIDDEN, Info,
    blocks::{Attention, Block, Decoder, FeedForward, Normalization, attention::Cache},
    checkpoint::{Config, Mapping, Source},
    keys::{MAX_CONTEXT, MAX_HEAD_WIDTH, MAX_LAYERS, MAX_SIZE, check_size},
    loader::Loader,
};

pub const ENCODER_DECODER: Architecture = Architecture {
    name: "t5",
    build: encoder_decoder,
    classes: &[("T5ForConditionalGeneration", "t5"), ("T5WithLMHeadModel", "t5")],
    import,
};
pub const ENCODER: Architecture =
    Architecture { name: "t5encoder", build: encoder_alone, classes: &[("T5EncoderModel", "t5")], import };

/// Distances from here on share a bucket. GGUF has no key for it.
const REACH: usize = 128;
const BUCKETS: &str = "attention.relative_buckets_count";

fn encoder_alone(model: &mut Loader) -> Result<(), Error> {
    model.info.causal = false;
    model.skip("output.weight");
    encoder(model, Pool::Paged { window: None }).map(drop)
}

fn encoder(model: &mut Loader, pool: Pool) -> Result<ValueId, Error> {
    model.start_encoder();
    // An input is read in one step, so the layers take turns in one cache.
    let cache = Cache::Fills(model.graph.cache(pool, attention(model)?.heads));
    let hidden = stack(model, "enc", model.info.layers, cache, &[])?;
    model.graph.output(HIDDEN, hidden);
    Ok(hidden)
}

fn encoder_decoder(model: &mut Loader) -> Result<(), Error> {
    let Info { width, vocabulary, layers, .. } = model.info;
    let encoded = encoder(model, Pool::Encoder)?;
    let layers = model.keys.optional_size("decoder_block_count", MAX_LAYERS)?.unwrap_or(layers);
    let heads = attention(model)?.heads;
    let remember = |layer| {
        model.within(&format!("dec.blk.{layer}"), |model| {
            let keys = model.linear(encoded, "cross_attn_k", heads.count * heads.key_width)?;
            let values = model.linear(encoded, "cross_attn_v", heads.count * heads.value_width)?;
            let memory = model.graph.cache(Pool::Encoder, heads);
            model.graph.store(memory, keys, values);
            Ok(memory)
        })
    };
    let memories = (0..layers).map(remember).collect::<Result<Vec<_>, Error>>()?;

    model.start_decoder();
    model.info.decoder_start = Some(model.keys.require("decoder_start_token_id")?);
    let mut hidden = stack(model, "dec", layers, Cache::Own, &memories)?;
    if model.optional_tensor("output.weight", &[width, vocabulary])?.is_none() {
        hidden = model.graph.scale(hidden, tied_scale(width));
    }
    Decoder::new(Normalization::rms(model)?).outputs(model, hidden)
}

/// Multiplies the logits of a model whose output matrix is its embedding.
fn tied_scale(width: usize) -> f32 {
    (width as f32).sqrt().recip()
}

fn attention(model: &Loader) -> Result<Attention, Error> {
    Ok(Attention { scale: 1.0, ..Attention::new(model, 0)? })
}

/// From tokens to the final norm. A decoder has the encoder's keys and values for each layer.
fn stack(
    model: &mut Loader,
    side: &str,
    layers: usize,
    cache: Cache,
    memories: &[StateId],
) -> Result<ValueId, Error> {
    let (norm, width) = (Normalization::rms(model)?, model.info.width);
    let table = model.weight("token_embd.weight", &[width, model.info.vocabulary])?;
    let mut x = model.graph.embed(table, 1.0);
    let mut attention = Attention { cache, ..attention(model)? };
    for layer in 0..layers {
        model.within(&format!("{side}.blk.{layer}"), |model| {
            let bias = distance_bias(model, attention.query_heads, layer == 0, memories.is_empty())?;
            attention.bias = bias.or(attention.bias.take());
            let normalized = norm.apply(model, x, "attn_norm")?;
            let projected = attention.project(model, normalized)?;
            let mixed = attention.attend(model, projected)?;
            let change = model.linear(mixed, "attn_o", width)?;
            x = model.graph.add(x, change);

            if let Some(&memory) = memories.get(layer) {
                model.skip("cross_attn_rel_b.");
                let normalized = norm.apply(model, x, "cross_attn_norm")?;
                let queries =
                    model.linear(normalized, "cross_attn_q", model.graph.width(projected.queries))?;
                let mixed = model.graph.attention(queries, oxherd_graph::Attention::new(memory, 1.0));
                let change = model.linear(mixed, "cross_attn_o", width)?;
                x = model.graph.add(x, change);
            }

            let normalized = norm.apply(model, x, "ffn_norm")?;
            let mut feed_forward = FeedForward::gated(model, 0, Activation::Gelu)?;
            if model.optional_tensor("ffn_gate.weight", &[width, feed_forward.width])?.is_none() {
                feed_forward = FeedForward::plain(model, 0, Activation::Relu)?;
            }
            let change = feed_forward.apply(model, normalized)?;
            x = model.graph.add(x, change);
            Ok::<_, Error>(())
        })?;
    }
    norm.apply(model, x, &format!("{side}.output_norm"))
}

/// The layer's own biases, which only the first is sure to have.
fn distance_bias(
    model: &mut Loader,
    heads: usize,
    first: bool,
    both_ways: bool,
) -> Result<Option<DistanceBias>, Error> {
    let (name, buckets) = ("attn_rel_b.weight", model.keys.require::<usize>(BUCKETS)?);
    if !(4..=REACH).contains(&buckets) {
        return Err(Error::invalid(model.keys.name(BUCKETS), buckets, format!("from 4 to {REACH}")));
    }
    check_size("the number of heads", heads, MAX_HEAD_WIDTH)?;
    if !first && model.optional_tensor(name, &[heads, buckets])?.is_none() {
        return Ok(None);
    }
    let values = &model.values(name, &[heads, buckets])?;
    let bucket = |offset: usize| match (both_ways, offset > REACH) {
        (true, ahead) => usize::from(ahead) * (buckets / 2) + bucket(offset.abs_diff(REACH), buckets / 2),
        (false, _) => bucket(REACH.saturating_sub(offset), buckets),
    };
    let biases =
        (0..heads).flat_map(|head| (0..=2 * REACH).map(move |offset| values[bucket(offset) * heads + head]));
    Ok(Some(DistanceBias::Table { reach: REACH, biases: biases.collect() }))
}

/// Half of the buckets hold one distance each, and the rest widen geometrically.
fn bucket(distance: usize, buckets: usize) -> usize {
    let exact = buckets / 2;
    if distance < exact {
        return distance;
    }
    let share = (distance as f32 / exact as f32).ln() / (REACH as f32 / exact as f32).ln();
    (exact + (share * (buckets - exact) as f32) as usize).min(buckets - 1)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let kind = config.text("feed_forward_proj")?.unwrap_or("relu");
    let gated = kind == "gated-gelu";
    if !gated && kind != "relu" {
        config.refuse("feed_forward_proj", &format!("the activation {kind:?}"))?;
    }
    if config.text("dense_act_fn")?.is_some_and(|name| name != if gated { "gelu_new" } else { "relu" }) {
        config.refuse("dense_act_fn", "an activation other than that of feed_forward_proj")?;
    }
    if config.optional_size("relative_attention_max_distance", MAX_SIZE)?.is_some_and(|reach| reach != REACH)
    {
        config.refuse("relative_attention_max_distance", &format!("a distance other than {REACH}"))?;
    }
    let (layers, width) = (config.size("num_layers", MAX_LAYERS)?, config.size("d_model", MAX_SIZE)?);
    let head_width = config.size("d_kv", MAX_HEAD_WIDTH)?;
    for (key, size) in [
        ("block_count", layers),
        ("context_length", config.optional_size("n_positions", MAX_CONTEXT)?.unwrap_or(512)),
        ("embedding_length", width),
        ("feed_forward_length", config.size("d_ff", MAX_SIZE)?),
        ("attention.head_count", config.size("num_heads", MAX_SIZE)?),
        ("attention.key_length", head_width),
        ("attention.value_length", head_width),
        (BUCKETS, config.optional_size("relative_attention_num_buckets", REACH)?.unwrap_or(32)),
        ("vocab_size", config.size("vocab_size", MAX_SIZE)?),
    ] {
        map.set(key, size as u32);
    }
    map.set("attention.layer_norm_rms_epsilon", config.number("layer_norm_epsilon")?.unwrap_or(1e-6) as f32);

    let table = Source::stored("shared.weight").or(Source::stored("encoder.embed_tokens.weight"));
    map.tensor("token_embd.weight", table.clone());
    map.skip(".embed_tokens.weight");
    side_names(map, "enc", "encoder", &[("attn", "SelfAttention")], gated);
    if config.kind()? == "T5EncoderModel" {
        return map.pooling(config);
    }

    map.set(
        "decoder_block_count",
        config.optional_size("num_decoder_layers", MAX_LAYERS)?.unwrap_or(layers) as u32,
    );
    map.set("decoder_start_token_id", config.count("decoder_start_token_id", MAX_SIZE)?.unwrap_or(0) as u32);
    side_names(map, "dec", "decoder", &[("attn", "SelfAttention"), ("cross_attn", "EncDecAttention")], gated);
    map.skip("EncDecAttention.relative_attention_bias.weight");
    let tied = config.flag("tie_word_embeddings", true)?;
    let mut output = Source::stored("lm_head.weight");
    if tied {
        output = output.or(table);
    }
    // llama.cpp never scales the logits, so the scale goes into a matrix of their own.
    if config.flag("scale_decoder_outputs", tied)? {
        output = output.map(move |value| value * tied_scale(width));
    }
    map.tensor("output.weight", output);
    Ok(())
}

/// A stored block numbers its parts: each attention, and then the feed-forward.
fn side_names(map: &mut Mapping, side: &str, stored_side: &str, attentions: &[(&str, &str)], gated: bool) {
    let mut weight = |name: &str, part: usize, stored: &str| {
        map.weight(&format!("{side}.blk.#.{name}"), &format!("{stored_side}.block.#.layer.{part}.{stored}"));
    };
    for (part, (name, stored)) in attentions.iter().enumerate() {
        weight(&format!("{name}_norm"), part, "layer_norm");
        for matrix in ["q", "k", "v", "o"] {
            weight(&format!("{name}_{matrix}"), part, &format!("{stored}.{matrix}"));
        }
    }
    weight("ffn_norm", attentions.len(), "layer_norm");
    let inputs: &[_] = if gated { &[("ffn_gate", "wi_0"), ("ffn_up", "wi_1")] } else { &[("ffn_up", "wi")] };
    for (name, stored) in inputs.iter().chain(&[("ffn_down", "wo")]) {
        weight(name, attentions.len(), &format!("DenseReluDense.{stored}"));
    }
    let biases = format!("{stored_side}.block.0.layer.0.SelfAttention.relative_attention_bias");
    map.weight(&format!("{side}.blk.0.attn_rel_b"), &biases);
    map.weight(&format!("{side}.output_norm"), &format!("{stored_side}.final_layer_norm"));
}
