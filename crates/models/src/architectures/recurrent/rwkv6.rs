//! RWKV-6, also called Finch.

use super::Architecture;
use crate::{
    Error,
    blocks::{
        Block, Decoder, Layer, Normalization,
        recurrent::{BLENDS, ChannelMix, TimeMix, TokenShift},
    },
    checkpoint::{COLUMNS, Config, Mapping, Source},
    keys::{MAX_LAYERS, MAX_SIZE},
    loader::Loader,
};

pub const ARCHITECTURE: Architecture =
    Architecture { name: "rwkv6", build, classes: &[("Rwkv6ForCausalLM", "rwkv6")], import };

/// The stream is halved after every so many layers, and a file's later weights are halved to match.
const RESCALE: &str = "rescale_every_n_layers";

fn build(model: &mut Loader) -> Result<(), Error> {
    model.keys.refuse_unless("token_shift_count", 2_usize, "a feed-forward with no token shift")?;
    let norm = Normalization::layer(model)?;
    let decoder = Decoder { embedding_norm: true, ..Decoder::new(norm) };
    let x = decoder.start(model)?;
    let shift = TokenShift::new(model);
    let (mixer, period) = (TimeMix::new(model, shift)?, model.keys.get::<usize>(RESCALE)?.unwrap_or(0));
    let halve = |model: &mut Loader, x| Ok(model.graph.scale(x, 0.5));
    let layers = Layer::each(model, |layer| {
        Ok(Layer {
            norms: ["attn_norm", "attn_norm_2"],
            after: (layer + 1).is_multiple_of(period).then(|| Box::new(halve) as Box<dyn Block>),
            ..Layer::new(norm, mixer, ChannelMix::new(model, layer, shift)?)
        })
    })?;
    let x = Decoder::layers(model, x, &layers)?;
    decoder.end(model, x).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let (width, layers) = map.recurrent_sizes(config)?;
    for (key, usual, feature) in [
        ("attention_hidden_size", width, "a time mix that is not as wide as the model"),
        ("head_size_divisor", 8, "another epsilon in the norm of each head"),
    ] {
        if config.optional_size(key, MAX_SIZE)?.is_some_and(|size| size != usual) {
            config.refuse(key, feature)?;
        }
    }
    let period = config.count("rescale_every", MAX_LAYERS)?.unwrap_or(6);
    let inner = config.optional_size("intermediate_size", MAX_SIZE)?.unwrap_or(width * 7 / 2 / 32 * 32);
    // The ranks are no options: the model's code picks them by its width.
    let rank = if width == 4096 { 64 } else { 32 };
    for (key, size) in [
        (RESCALE, period),
        ("feed_forward_length", inner),
        ("wkv.head_size", config.optional_size("head_size", MAX_SIZE)?.unwrap_or(64)),
        ("time_mix_extra_dim", rank),
        ("time_decay_extra_dim", 2 * rank),
    ] {
        map.set(key, size as u32);
    }
    map.set("attention.layer_norm_epsilon", config.number("layer_norm_epsilon")?.unwrap_or(1e-5) as f32);

    map.weight("token_embd", "rwkv.embeddings");
    map.linear("token_embd_norm", "rwkv.blocks.0.pre_ln", true);
    map.linear("blk.#.attn_norm", "rwkv.blocks.#.ln1", true);
    map.linear("blk.#.attn_norm_2", "rwkv.blocks.#.ln2", true);
    map.linear("blk.#.time_mix_ln", "rwkv.blocks.#.attention.ln_x", true);
    map.linear("output_norm", "rwkv.ln_out", true);
    map.output("head", config.flag("tie_word_embeddings", false)?);

    let time = |name: &str| Source::stored(format!("rwkv.blocks.#.attention.{name}"));
    let channel = |name: &str| Source::stored(format!("rwkv.blocks.#.feed_forward.{name}"));
    let shares = Source::join(COLUMNS, BLENDS.map(|blend| time(&format!("time_maa_{blend}"))));
    for (name, source) in [
        ("time_mix_lerp_x", time("time_maa_x")),
        ("time_mix_lerp_fused", shares.reshape(&[BLENDS.len(), width])),
        ("time_mix_w1", time("time_maa_w1").transpose()),
        ("time_mix_w2", time("time_maa_w2").transpose()),
        ("time_mix_decay", time("time_decay")),
        ("time_mix_decay_w1", time("time_decay_w1").transpose()),
        ("time_mix_decay_w2", time("time_decay_w2").transpose()),
        ("time_mix_first", time("time_faaaa")),
        ("time_mix_receptance", time("receptance.weight")),
        ("time_mix_key", time("key.weight")),
        ("time_mix_value", time("value.weight")),
        ("time_mix_gate", time("gate.weight")),
        ("channel_mix_lerp_k", channel("time_maa_k")),
        ("channel_mix_lerp_r", channel("time_maa_r")),
        ("channel_mix_key", channel("key.weight")),
        ("channel_mix_receptance", channel("receptance.weight")),
    ] {
        map.tensor(&format!("blk.#.{name}.weight"), source);
    }
    for layer in 0..layers {
        let factor = 0.5_f32.powi(layer.checked_div(period).unwrap_or(0) as i32);
        for (name, source) in
            [("time_mix_output", time("output.weight")), ("channel_mix_value", channel("value.weight"))]
        {
            map.tensor(&format!("blk.{layer}.{name}.weight"), source.map(move |x| x * factor));
        }
    }
    Ok(())
}
