//! Gemma 3's language model, and what Gemma 4 keeps of it.

use oxherd_graph::{Activation, Pairing};
use serde_json::json;

use super::{Architecture, windows};
use crate::{
    Error,
    blocks::{Attention, Decoder, FeedForward, Layer, Normalization, rotary::RotarySettings},
    checkpoint::{Config, Defaults, Mapping, Source},
    keys::MAX_LAYERS,
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "gemma3",
    build,
    classes: &[("Gemma3ForCausalLM", "gemma3_text"), ("Gemma3ForConditionalGeneration", "gemma3")],
    import,
};

pub const POST_NORMS: [&str; 2] = ["post_attention_norm", "post_ffw_norm"];
/// One layer in this many has no window.
pub const PERIOD: usize = 6;
pub const DEFAULTS: Defaults = Defaults {
    context: 131_072,
    key_value_heads: Some(4),
    head_width: Some(256),
    rotary_base: 1e6,
    ..Defaults::LLAMA
};
/// The rotary base of layers with a window.
const NEAR_BASE: f64 = 10_000.0;
/// The GGUF name of each norm of a layer, and the checkpoint's.
const NORMS: [(&str, &str); 6] = [
    ("attn_norm", "input_layernorm"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("post_attention_norm", "post_attention_layernorm"),
    ("ffn_norm", "pre_feedforward_layernorm"),
    ("post_ffw_norm", "post_feedforward_layernorm"),
];

fn build(model: &mut Loader) -> Result<(), Error> {
    let norm = Normalization::rms(model)?;
    let mixers = mixers(model, norm, model.keys.get(windows::KEY)?.unwrap_or(0))?;
    let layers = Layer::each(model, |layer| {
        let mixer = mixers[layer].clone();
        let divisor =
            score_divisor(model.info.layers, model.info.width, mixer.query_heads, mixer.heads.key_width);
        let mixer = Attention { scale: divisor.sqrt().recip(), ..mixer };
        let feed_forward = FeedForward::gated(model, layer, Activation::Gelu)?;
        Ok(Layer { post_norms: Some(POST_NORMS), ..Layer::new(norm, mixer, feed_forward) })
    })?;
    decoder(model, norm)?.build(model, &layers).map(drop)
}

/// Scores are divided by the root of this. No key holds it: the 27B model is known by its layers.
fn score_divisor(layers: usize, width: usize, heads: usize, head_width: usize) -> f32 {
    (if layers == 62 { (width / heads).max(1) } else { head_width }) as f32
}

/// Each layer's attention. Layers with a window have angles of their own, which are never scaled.
pub fn mixers(model: &mut Loader, norm: Normalization, window: u32) -> Result<Vec<Attention>, Error> {
    let settings = RotarySettings::new(model)?;
    let full = settings.build(model, Pairing::Halves)?;
    let near = RotarySettings { magnitude: 1.0, ..settings.windowed(model, NEAR_BASE)? }
        .build(model, Pairing::Halves)?;
    let windows = windows::of_layers(model, window, PERIOD)?;
    let mixer = |layer: usize| {
        let (rotary, mixer) = match windows[layer] {
            Some(window) => (near, Attention::windowed(model, layer, window)?),
            None => (full, Attention::new(model, layer)?),
        };
        Ok(Attention { rotary: Some(rotary), head_norm: Some(norm), ..mixer })
    };
    (0..model.info.layers).map(mixer).collect()
}

pub fn decoder(model: &Loader, norm: Normalization) -> Result<Decoder, Error> {
    let soft_cap = model.keys.get::<f32>("final_logit_softcapping")?.filter(|&cap| cap != 0.0);
    Ok(Decoder { embedding_scale: (model.info.width as f32).sqrt(), soft_cap, ..Decoder::new(norm) })
}

fn import(outer: &Config, map: &mut Mapping) -> Result<(), Error> {
    // The published checkpoints with a vision tower leave out whatever equals transformers' default.
    let mut text = json!({"vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8});
    let nested = outer.typed("text_config", "an object", serde_json::Value::as_object)?;
    nested.into_iter().flatten().for_each(|(key, value)| text[key] = value.clone());
    let completed = json!({"text_config": text});
    let config = &if nested.is_some() {
        outer.of_file("config.json", &completed)?.text_model()?
    } else {
        outer.clone()
    };

    config.refuse_unless("use_bidirectional_attention", false, "attention that is not causal")?;
    config.refuse("attn_logit_softcapping", "a bound on attention's scores")?;
    let sizes = map.sizes(config, &DEFAULTS)?;
    let period = config.optional_size("sliding_window_pattern", MAX_LAYERS)?.unwrap_or(PERIOD);
    windows::import(config, map, &windows::kinds(config, sizes.layers, period)?, 4096)?;
    let full = match rotary_section(config, "full_attention")? {
        Some(_) if config.section("rope_scaling")?.is_some() => {
            return config.refuse("rope_scaling", "scaling beside that of rope_parameters");
        }
        full => full.or(config.section("rope_scaling")?),
    };
    map.rotary_from(config, full, &DEFAULTS, &sizes)?;
    import_common(config, map)?;
    map.linear("blk.#.attn_v", "model.layers.#.self_attn.v_proj", config.flag("attention_bias", false)?);

    // transformers adds one to a norm's weight. The queries' also makes up for the divisor that GGUF implies.
    let shifted = |stored: &str, factor: f32| {
        Source::stored(format!("{stored}.weight")).map(move |x| (x + 1.0) * factor)
    };
    let divisor = config.positive("query_pre_attn_scalar")?.unwrap_or(256.0) as f32;
    let implied = score_divisor(sizes.layers, sizes.width, sizes.heads, sizes.head_width);
    for (name, stored) in NORMS {
        let factor = if name == "attn_q_norm" { (implied / divisor).sqrt() } else { 1.0 };
        map.tensor(&format!("blk.#.{name}.weight"), shifted(&format!("model.layers.#.{stored}"), factor));
    }
    map.tensor("output_norm.weight", shifted("model.norm", 1.0));
    Ok(())
}

/// The rotary options of one kind of layer.
pub fn rotary_section<'a>(config: &Config<'a>, kind: &str) -> Result<Option<Config<'a>>, Error> {
    let Some(kinds) = config.section("rope_parameters")? else { return Ok(None) };
    for key in ["rope_type", "rope_theta"] {
        kinds.refuse(key, "one set of rotary options for both kinds of layer")?;
    }
    kinds.section(kind)
}

/// The options and tensor names that Gemma 3 and 4 share. Not every layer of Gemma 4 has `attn_v`.
pub fn import_common(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    config.refuse_unless("is_causal", true, "attention that is not causal")?;
    if let Some(name) =
        config.text("hidden_activation")?.filter(|name| !["gelu_pytorch_tanh", "gelu_new"].contains(name))
    {
        config.refuse("hidden_activation", &format!("the activation {name:?}"))?;
    }
    if let Some(cap) = config.positive("final_logit_softcapping")? {
        map.set("final_logit_softcapping", cap as f32);
    }
    let mut base = config.positive("rope_local_base_freq")?.unwrap_or(NEAR_BASE);
    if let Some(near) = rotary_section(config, "sliding_attention")? {
        if near.text("rope_type")?.is_some_and(|kind| kind != "default") {
            near.refuse("rope_type", "rotary scaling in layers with a window")?;
        }
        near.refuse_factor("partial_rotary_factor", "rotary positions on part of a head")?;
        base = near.positive("rope_theta")?.unwrap_or(base);
    }
    map.set("rope.freq_base_swa", base as f32);

    map.weight("token_embd", "model.embed_tokens");
    map.weight("output_norm", "model.norm");
    map.output("lm_head", config.flag("tie_word_embeddings", true)?);
    let bias = config.flag("attention_bias", false)?;
    for (name, stored) in [("q", "q"), ("k", "k"), ("output", "o")] {
        map.linear(&format!("blk.#.attn_{name}"), &format!("model.layers.#.self_attn.{stored}_proj"), bias);
    }
    for name in ["gate", "up", "down"] {
        map.weight(&format!("blk.#.ffn_{name}"), &format!("model.layers.#.mlp.{name}_proj"));
    }
    for (name, stored) in NORMS {
        map.weight(&format!("blk.#.{name}"), &format!("model.layers.#.{stored}"));
    }
    map.alias("model.", "model.language_model.");
    map.alias("model.", "language_model.model.");
    map.alias("lm_head.", "language_model.lm_head.");
    for tower in [
        "vision_tower",
        "multi_modal_projector",
        "embed_vision",
        "vision_embedder",
        "audio_tower",
        "embed_audio",
    ] {
        map.skip_prefix(format!("{tower}."));
        map.skip_prefix(format!("model.{tower}."));
    }
    Ok(())
}
