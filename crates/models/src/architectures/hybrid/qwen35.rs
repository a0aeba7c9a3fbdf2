//! Qwen3.5 and its successors of the same shape: gated delta layers, with gated attention in every fourth.

use oxherd_graph::{Activation, Pairing};

use super::Architecture;
use crate::{
    Error, Info,
    blocks::{
        Attention, Block, Decoder, FeedForward, Layer, Normalization, Rotary,
        recurrent::GatedDelta,
        rotary::{Axes, RotarySettings},
    },
    checkpoint::{Config, Defaults, Mapping, Source},
    heads::{self, Head},
    keys::MAX_HEAD_WIDTH,
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "qwen35",
    build: |model| build(model, feed_forward),
    classes: &[
        ("Qwen3_5ForConditionalGeneration", "qwen3_5"),
        ("Qwen3_5ForCausalLM", "qwen3_5_text"),
        ("Qwen3_5TextModel", "qwen3_5_text"),
    ],
    import: |config, map| import(config, map, 4),
};

pub const HEAD: Head =
    Head { name: "qwen35", target: "qwen35", build: |model, target| head(model, target, feed_forward) };

type MakeBlock<F> = fn(&Loader, usize) -> Result<F, Error>;

fn feed_forward(model: &Loader, layer: usize) -> Result<FeedForward, Error> {
    FeedForward::gated(model, layer, Activation::Silu)
}

/// The model, with each layer's feed-forward left to the caller.
pub fn build<F: Block>(model: &mut Loader, feed_forward: MakeBlock<F>) -> Result<(), Error> {
    let (rotary, delta, recurrent) = (rotary(model)?, GatedDelta::new(model)?, GatedDelta::layers(model)?);
    let layers = Layer::each(model, |index| {
        layer(model, index, rotary, recurrent[index].then_some(delta), feed_forward)
    })?;
    Decoder::new(Normalization::rms(model)?).build(model, &layers).map(drop)
}

pub fn head<F: Block>(model: &mut Loader, target: &Info, feed_forward: MakeBlock<F>) -> Result<(), Error> {
    let rotary = rotary(model)?;
    let layer = layer(model, model.info.layers, rotary, None, feed_forward)?;
    heads::next_token(model, target, &layer)
}

pub fn rotary(model: &mut Loader) -> Result<Rotary, Error> {
    let axes = Axes::Interleaved(Axes::sections(model)?);
    RotarySettings { axes, ..RotarySettings::new(model)? }.build(model, Pairing::Halves)
}

fn layer<'a, F: Block + 'a>(
    model: &Loader,
    index: usize,
    rotary: Rotary,
    delta: Option<GatedDelta>,
    feed_forward: MakeBlock<F>,
) -> Result<Layer<'a>, Error> {
    let norm = Normalization::rms(model)?;
    let mixer: Box<dyn Block> = match delta {
        Some(delta) => Box::new(delta),
        None => Box::new(Attention {
            rotary: Some(rotary),
            head_norm: Some(norm),
            gated: true,
            ..Attention::new(model, index)?
        }),
    };
    let norms = ["attn_norm", "post_attention_norm"];
    Ok(Layer { norms, ..Layer::new(norm, mixer, feed_forward(model, index)?) })
}

/// All but the experts. `key_value_heads` is the class's default.
pub fn import(whole: &Config, map: &mut Mapping, key_value_heads: usize) -> Result<(), Error> {
    let config = &whole.text_model()?;
    let defaults = Defaults {
        context: 32_768,
        key_value_heads: Some(key_value_heads),
        head_width: Some(256),
        rotary_fraction: Some(0.25),
        ..Defaults::LLAMA
    };
    let sizes = map.decoder(config, &defaults)?;
    config.refuse_activation_but(&["silu", "swish"])?;
    config.refuse_unless("attn_output_gate", true, "attention with no gate")?;
    if !matches!(config.text("output_gate_type")?, None | Some("silu" | "swish")) {
        config.refuse("output_gate_type", "a gate other than SiLU")?;
    }
    map.set("rope.dimension_sections", sections(config)?);
    map.gated_delta(config, sizes.layers, &["full_attention"])?;

    let tied = whole.flag("tie_word_embeddings", false)? || config.flag("tie_word_embeddings", false)?;
    map.llama_names(config.flag("attention_bias", false)?, false, tied);
    // These norms multiply by one plus their weights.
    for (name, stored) in [
        ("blk.#.attn_norm", "layers.#.input_layernorm"),
        ("blk.#.post_attention_norm", "layers.#.post_attention_layernorm"),
        ("blk.#.attn_q_norm", "layers.#.self_attn.q_norm"),
        ("blk.#.attn_k_norm", "layers.#.self_attn.k_norm"),
        ("output_norm", "norm"),
    ] {
        map.tensor(
            &format!("{name}.weight"),
            Source::stored(format!("model.{stored}.weight")).map(|x| x + 1.0),
        );
    }
    map.alias("model.", "model.language_model.");
    map.alias("model.", "");
    map.skip_prefix("model.visual.");
    map.skip_prefix("model.mtp.");
    Ok(())
}

/// How many rotary pairs follow time, height and width, and none that follow a fourth axis.
pub fn sections(config: &Config) -> Result<Vec<i32>, Error> {
    let key = "mrope_section";
    let Some(options) = config.section("rope_scaling")?.or(config.section("rope_parameters")?) else {
        return Ok(vec![11, 11, 10, 0]);
    };
    let pairs = options.counts(key)?.unwrap_or(vec![11, 11, 10]);
    if !(3..=4).contains(&pairs.len()) || pairs.iter().any(|&pairs| pairs > MAX_HEAD_WIDTH) {
        let expected = format!("three numbers up to {MAX_HEAD_WIDTH}");
        return Err(Error::invalid(options.name(key), format!("{:.60}", format!("{pairs:?}")), expected));
    }
    Ok(pairs[..3].iter().map(|&pairs| pairs as i32).chain([0]).collect())
}
