//! BitNet b1.58: ternary matrices, with a norm before each block's last one.

use oxherd_graph::{Activation, Pairing};

use super::Architecture;
use crate::{
    Error,
    blocks::{Attention, Decoder, FeedForward, Layer, Normalization, Rotary},
    checkpoint::{Config, Defaults, Mapping, Source},
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "bitnet",
    build,
    classes: &[("BitNetForCausalLM", "bitnet"), ("BitnetForCausalLM", FIRST)],
    import,
};

/// The first models, whose class came with their checkpoints and has Llama's defaults.
const FIRST: &str = "bitnet_b1_58";
const ACTIVATION: &str = "hidden_activation";

fn build(model: &mut Loader) -> Result<(), Error> {
    let activation = match model.keys.get(ACTIVATION)?.unwrap_or("silu") {
        "silu" => Activation::Silu,
        "relu2" => Activation::ReluSquared,
        other => {
            return Err(Error::unsupported(model.keys.name(ACTIVATION), format!("the activation {other:?}")));
        }
    };
    let norm = Normalization::rms(model)?;
    let (rotary, inner_norm) = (Some(Rotary::new(model, Pairing::Halves)?), Some(norm));
    let layers = Layer::each(model, |layer| {
        let mixer = Attention { rotary, inner_norm, ..Attention::new(model, layer)? };
        Ok(Layer::new(
            norm,
            mixer,
            FeedForward { inner_norm, ..FeedForward::gated(model, layer, activation)? },
        ))
    })?;
    Decoder::new(norm).build(model, &layers).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let first = map.model_type == FIRST;
    let later =
        Defaults { key_value_heads: Some(5), epsilon: 1e-5, rotary_base: 500_000.0, ..Defaults::LLAMA };
    map.decoder(config, if first { &Defaults::LLAMA } else { &later })?;
    config.refuse_activation_but(&["silu", "relu2"])?;
    if config.text("hidden_act")?.map_or(!first, |name| name == "relu2") {
        map.set(ACTIVATION, "relu2");
    }
    map.llama_names(config.flag("attention_bias", false)?, false, config.flag("tie_word_embeddings", false)?);
    let inner = if first { ["inner_attn_ln", "ffn_layernorm"] } else { ["attn_sub_norm", "ffn_sub_norm"] };
    map.weight("blk.#.attn_sub_norm", &format!("model.layers.#.self_attn.{}", inner[0]));
    map.weight("blk.#.ffn_sub_norm", &format!("model.layers.#.mlp.{}", inner[1]));

    // These checkpoints hold the weights that were trained, and round them as they run.
    let mut rounded = first;
    if let Some(options) = config.section("quantization_config")? {
        options.refuse_unless("use_rms_norm", false, "a norm within each product")?;
        options.refuse("modules_to_not_convert", "matrices that are not ternary")?;
        if options.text("quantization_mode")? == Some("online")
            && options.text("linear_class")? == Some("autobitlinear")
        {
            rounded |= map.accept_quantization(config, "bitnet")?;
        }
    }
    if rounded {
        let attention = [("q", "q"), ("k", "k"), ("v", "v"), ("output", "o")]
            .map(|(name, stored)| (format!("attn_{name}"), format!("self_attn.{stored}")));
        let feed_forward = ["gate", "up", "down"].map(|name| (format!("ffn_{name}"), format!("mlp.{name}")));
        for (name, stored) in attention.into_iter().chain(feed_forward) {
            let trained = Source::stored(format!("model.layers.#.{stored}_proj.weight"));
            map.tensor(&format!("blk.#.{name}.weight"), trained.whole(make_ternary));
        }
    }
    Ok(())
}

/// Rounds each value to zero, or to plus or minus the mean magnitude.
fn make_ternary(values: &mut [f32]) {
    let sum: f64 = values.iter().map(|value| f64::from(value.abs())).sum();
    let step = ((sum / values.len() as f64) as f32).max(1e-5);
    values.iter_mut().for_each(|value| *value = (*value / step).round_ties_even().clamp(-1.0, 1.0) * step);
}
