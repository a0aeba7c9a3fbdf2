//! OpenAI's gpt-oss: attention sinks, a window in every other layer, and biased experts with a clamped gate.

use oxherd_graph::{Activation, Pairing};
use serde_json::json;

use super::Architecture;
use crate::{
    Error,
    architectures::windowed::windows,
    blocks::{
        Attention, Decoder, Layer, Normalization,
        experts::{ExpertSizes, MAX_EXPERTS, MixtureOfExperts},
        rotary::RotarySettings,
    },
    checkpoint::{COLUMNS, Config, Defaults, Mapping, ROWS, Source},
    keys::MAX_SIZE,
    loader::Loader,
};

pub const ARCHITECTURE: Architecture =
    Architecture { name: "gpt-oss", build, classes: &[("GptOssForCausalLM", "gpt_oss")], import };

/// The gate's constants, for which GGUF has no keys.
const SLOPE: f32 = 1.702;
const LIMIT: f32 = 7.0;

fn build(model: &mut Loader) -> Result<(), Error> {
    let norm = Normalization::rms(model)?;
    let settings = RotarySettings::new(model)?;
    let full = settings.build(model, Pairing::Halves)?;
    let near = match model.keys.positive("rope.freq_base_swa")? {
        Some(base) => RotarySettings { base, ..settings }.build(model, Pairing::Halves)?,
        None => full,
    };
    let windows = windows::of_layers(model, model.keys.require(windows::KEY)?, 2)?;
    let layers = Layer::each(model, |layer| {
        let window = windows[layer];
        let rotary = Some(if window.is_some() { near } else { full });
        let mixer = Attention { rotary, window, sinks: true, ..Attention::new(model, layer)? };
        let experts =
            MixtureOfExperts::new(model, layer, Activation::ClampedSilu { slope: SLOPE, limit: LIMIT })?;
        Ok(Layer { norms: ["attn_norm", "post_attention_norm"], ..Layer::new(norm, mixer, experts) })
    })?;
    Decoder::new(norm).build(model, &layers).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let defaults = Defaults {
        context: 131_072,
        key_value_heads: Some(8),
        head_width: Some(64),
        epsilon: 1e-5,
        rotary_base: 150_000.0,
        ..Defaults::LLAMA
    };
    let sizes = map.decoder(config, &defaults)?;
    if config.get("rope_scaling").or(config.get("rope_parameters")).is_none() {
        let usual = json!({"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": false});
        map.rotary_from(config, Some(config.of_file("config.json", &usual)?), &defaults, &sizes)?;
    }
    windows::import(config, map, &windows::kinds(config, sizes.layers, 2)?, 128)?;
    for (key, constant) in [("swiglu_alpha", SLOPE), ("swiglu_limit", LIMIT)] {
        if config.number(key)?.is_some_and(|number| number as f32 != constant) {
            config.refuse(key, &format!("a gate with a constant other than {constant}"))?;
        }
    }
    map.llama_names(config.flag("attention_bias", true)?, false, config.flag("tie_word_embeddings", false)?);
    map.weight("blk.#.post_attention_norm", "model.layers.#.post_attention_layernorm");
    map.tensor("blk.#.attn_sinks.weight", Source::stored("model.layers.#.self_attn.sinks"));
    map.linear("blk.#.ffn_gate_inp", "model.layers.#.mlp.router", true);

    let count = config.size_under(&["num_local_experts", "num_experts"], MAX_EXPERTS)?;
    let used = config.size_under(&["num_experts_per_tok", "experts_per_token"], count)?;
    let width = config.size("intermediate_size", MAX_SIZE)?;
    map.expert_sizes(ExpertSizes { count, used, width });
    map.accept_quantization(config, "mxfp4")?;
    for (name, stored, turn) in
        [("gate", "gate_up", Some(0)), ("up", "gate_up", Some(1)), ("down", "down", None)]
    {
        let stored = format!("model.layers.#.mlp.experts.{stored}_proj");
        // The outputs of the gate and of the up take turns.
        let outputs = |source: Source, axis| match turn {
            Some(turn) => source.pick(axis, 2 * width, width, move |output| 2 * output + turn),
            None => source,
        };
        let packed = outputs(Source::mxfp4(format!("{stored}_blocks"), format!("{stored}_scales")), ROWS);
        let plain = outputs(Source::stored(&stored), COLUMNS).transpose();
        map.tensor(&format!("blk.#.ffn_{name}_exps.weight"), packed.or(plain));
        map.tensor(
            &format!("blk.#.ffn_{name}_exps.bias"),
            outputs(Source::stored(format!("{stored}_bias")), COLUMNS),
        );
    }
    Ok(())
}
