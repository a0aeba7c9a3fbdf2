//! Nomic's embedders: BERT with rotary positions, and a gated feed-forward or experts.

use oxherd_graph::{Activation, Experts, Pairing, Routing, ValueId};

use super::Architecture;
use crate::{
    Error,
    blocks::{
        Block, FeedForward, Rotary,
        encoder::{Encoder, TOKEN_TYPES},
    },
    checkpoint::{Config, Mapping, Source},
    keys::{MAX_CONTEXT, MAX_LAYERS, MAX_SIZE},
    loader::Loader,
};

pub const DENSE: Architecture =
    Architecture { name: "nomic-bert", build: dense, classes: &[("NomicBertModel", "nomic_bert")], import };
/// Its checkpoints have the same class.
pub const EXPERTS: Architecture = Architecture { name: "nomic-bert-moe", build: mixed, classes: &[], import };

const MAX_EXPERTS: usize = 1 << 12;

fn encoder(model: &mut Loader) -> Result<Encoder, Error> {
    Encoder::new(model, |model| Rotary::new(model, Pairing::Halves).map(Some))
}

fn dense(model: &mut Loader) -> Result<(), Error> {
    encoder(model)?
        .build(model, |model, layer, x| FeedForward::gated(model, layer, Activation::Silu)?.apply(model, x))
}

fn mixed(model: &mut Loader) -> Result<(), Error> {
    let period = model.keys.get::<usize>("moe_every_n_layers")?.unwrap_or(0);
    encoder(model)?.build(model, |model, layer, x| {
        let plain = FeedForward::plain(model, layer, Activation::GeluErf)?;
        if layer.checked_rem(period) == Some(1) { experts(model, x, plain) } else { plain.apply(model, x) }
    })
}

/// Experts of the shape of `each`, whose weights are a softmax over all of them.
fn experts(model: &mut Loader, x: ValueId, each: FeedForward) -> Result<ValueId, Error> {
    let (width, count) = (model.info.width, model.keys.size("expert_count", MAX_EXPERTS)?);
    let routing =
        Routing { normalize: false, ..Routing::softmax(model.keys.size("expert_used_count", count)?) };
    let scores = model.linear(x, "ffn_gate_inp", count)?;
    let up = model.experts("ffn_up_exps", [width, each.width, count])?;
    let down = model.experts("ffn_down_exps", [each.width, width, count])?;
    Ok(model.graph.experts(x, scores, Experts { routing, gate: None, up, down, activation: each.activation }))
}

/// Options have transformers' names, or those of Nomic's own code.
fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let period = config.count("moe_every_n_layers", MAX_LAYERS)?.unwrap_or(0);
    let has_experts = period > 0;
    if has_experts {
        map.switch_to(EXPERTS.name);
    }
    refuse_variants(config, has_experts)?;
    let width = config.size_under(&["hidden_size", "n_embd"], MAX_SIZE)?;
    let inner = config.size_under(&["intermediate_size", "n_inner"], MAX_SIZE)?;
    let heads = config.size_under(&["num_attention_heads", "n_head"], MAX_SIZE)?;
    if config.optional_size("head_dim", MAX_SIZE)?.is_some_and(|head| head * heads != width) {
        config.refuse("head_dim", "heads that do not add up to the model's width")?;
    }
    for (key, size) in [
        ("block_count", config.size_under(&["num_hidden_layers", "n_layer"], MAX_LAYERS)?),
        (
            "context_length",
            config.size_under(
                &["max_trained_positions", "max_position_embeddings", "n_positions"],
                MAX_CONTEXT,
            )?,
        ),
        ("embedding_length", width),
        ("feed_forward_length", inner),
        ("attention.head_count", heads),
        ("vocab_size", config.size("vocab_size", MAX_SIZE)?),
    ] {
        map.set(key, size as u32);
    }
    let epsilon = config.number("layer_norm_eps")?.or(config.number("layer_norm_epsilon")?);
    map.set("attention.layer_norm_epsilon", epsilon.unwrap_or(1e-12) as f32);
    map.set("attention.causal", false);
    map.set("rope.freq_base", rotary_base(config)? as f32);
    map.set_global(TOKEN_TYPES, config.optional_size("type_vocab_size", MAX_SIZE)?.unwrap_or(2) as u32);

    map.weight("token_embd", "embeddings.word_embeddings");
    map.weight("token_types", "embeddings.token_type_embeddings");
    map.linear("token_embd_norm", "emb_ln", true);
    for (name, stored, bias) in [
        ("attn_qkv", "attn.Wqkv", has_experts),
        ("attn_output", "attn.out_proj", has_experts),
        ("attn_output_norm", "norm1", true),
        ("ffn_gate", "mlp.fc12", false),
        ("ffn_up", if has_experts { "mlp.fc1" } else { "mlp.fc11" }, has_experts),
        ("ffn_down", "mlp.fc2", has_experts),
        ("ffn_gate_inp", "mlp.router.layer", false),
        ("layer_output_norm", "norm2", true),
    ] {
        map.linear(&format!("blk.#.{name}"), &format!("encoder.layers.#.{stored}"), bias);
    }
    if has_experts {
        let count = config.size("num_experts", MAX_EXPERTS)?;
        map.set("moe_every_n_layers", period as u32);
        map.set("expert_count", count as u32);
        map.set("expert_used_count", config.size("moe_top_k", count)? as u32);
        let stack = |name| {
            Source::stored(format!("encoder.layers.#.mlp.experts.mlp.{name}")).reshape(&[count, inner, width])
        };
        map.tensor("blk.#.ffn_up_exps.weight", stack("w1"));
        map.tensor("blk.#.ffn_down_exps.weight", stack("w2").transpose());
        // GGUF has no place for the bias that the experts share, and llama.cpp leaves it out too.
        map.skip("mlp.experts.bias");
    }
    map.skip_prefix("pooler.");
    map.pooling(config)
}

fn rotary_base(config: &Config) -> Result<f64, Error> {
    let mut base = config.positive("rope_theta")?.or(config.positive("rotary_emb_base")?);
    if let Some(section) = config.section("rope_scaling")?.or(config.section("rope_parameters")?) {
        if section.text("rope_type")?.or(section.text("type")?).is_some_and(|kind| kind != "default") {
            return Err(Error::unsupported(section.name("rope_type"), "scaled rotary positions"));
        }
        base = section.positive("rope_theta")?.or(base);
    }
    Ok(base.unwrap_or(1000.0))
}

fn refuse_variants(config: &Config, has_experts: bool) -> Result<(), Error> {
    let (own, usual) = if has_experts { ("gelu", "gelu") } else { ("swiglu", "silu") };
    config.refuse_activation_but(&[usual])?;
    if config.text("activation_function")?.is_some_and(|name| name != own) {
        config.refuse("activation_function", &format!("an activation other than {own}"))?;
    }
    for (key, feature) in [
        ("causal", "causal attention"),
        ("prenorm", "norms before each block"),
        ("parallel_block", "attention beside the feed-forward"),
        ("use_rms_norm", "RMS norms"),
        ("rotary_emb_interleaved", "rotary pairs of neighbours"),
        ("moe_normalize_expert_weights", "normalized weights of experts"),
        ("expert_choice_router", "experts that choose their tokens"),
    ] {
        config.refuse_unless(key, false, feature)?;
    }
    config.refuse_factor("rotary_emb_fraction", "rotary positions on part of a head")?;
    config.refuse("rotary_emb_scale_base", "rotary positions that decay")
}
