//! Qwen3.5's mixers and experts on several residual streams, with indexed attention and hashed n-grams.

use oxherd_graph::Activation;

use super::{
    Architecture,
    indexer::{self, IndexedAttention, Indexers},
    ngrams::{self, NGramEmbedding},
    streams::{MAX_STREAMS, Streams},
};
use crate::{
    Error,
    architectures::hybrid::{
        qwen35,
        qwen35moe::{self, SHARED_WIDTH},
    },
    blocks::{
        Attention, Block, Decoder, Normalization,
        experts::{ExpertSizes, MAX_EXPERTS},
        recurrent::GatedDelta,
    },
    checkpoint::{Config, Defaults, Mapping, Source},
    keys::MAX_SIZE,
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "qwen4exp",
    build,
    classes: &[("Qwen4ExpForConditionalGeneration", "qwen4_exp"), ("Qwen4ExpForCausalLM", "qwen4_exp_text")],
    import,
};

fn build(model: &mut Loader) -> Result<(), Error> {
    let norm = Normalization::rms(model)?;
    let rotary = qwen35::rotary(model)?;
    let delta = GatedDelta { gate: Activation::Sigmoid, ..GatedDelta::new(model)? };
    let (recurrent, indexers) = (GatedDelta::layers(model)?, Indexers::each(model, norm, rotary)?);
    let (decoder, streams) = (Decoder::new(norm), Streams::new(model, norm)?);

    let embedding = decoder.start(model)?;
    let n_grams = NGramEmbedding::new(model)?;
    let mut x = streams.repeat(model, embedding);
    for layer in 0..model.info.layers {
        let mixer: Box<dyn Block> = if recurrent[layer] {
            Box::new(delta)
        } else {
            let attention = Attention {
                rotary: Some(rotary),
                head_norm: Some(norm),
                gated: true,
                ..Attention::new(model, layer)?
            };
            Box::new(IndexedAttention { attention, indexers: indexers[layer] })
        };
        let experts = qwen35moe::experts(model, layer)?;
        x = model.within(&format!("blk.{layer}"), |model| {
            if let Some(n_grams) = n_grams.as_ref().filter(|n_grams| n_grams.layer == layer) {
                x = n_grams.apply(model, &streams, x)?;
            }
            let mixed = streams.around(model, x, "hc_attn", &mixer)?;
            model.graph.named(mixed, "mixed");
            let out = streams.around(model, mixed, "hc_ffn", &experts)?;
            Ok::<_, Error>(model.graph.named(out, "out"))
        })?;
    }
    let hidden = streams.merge(model, x, "output_hc")?;
    decoder.outputs(model, hidden)
}

fn import(whole: &Config, map: &mut Mapping) -> Result<(), Error> {
    let config = &whole.text_model()?;
    let size = |key, max, default| config.optional_size(key, max).map(|size| size.unwrap_or(default));
    let defaults = Defaults {
        context: 32_768,
        key_value_heads: Some(2),
        head_width: Some(256),
        rotary_fraction: Some(1.0),
        ..Defaults::LLAMA
    };
    let sizes = map.decoder(config, &defaults)?;
    config.refuse_activation_but(&["silu", "swish"])?;
    config.refuse_unless("norm_topk_prob", true, "experts whose weights do not sum to one")?;
    if config.text("output_gate_type")? != Some("sigmoid") {
        return Err(Error::unsupported(config.name("output_gate_type"), "a gate other than the sigmoid"));
    }
    map.set("rope.dimension_sections", qwen35::sections(config)?);
    map.gated_delta(config, sizes.layers, &["full_attention", "indexed_attention"])?;
    indexer::import(config, map, sizes.layers)?;
    ngrams::import(whole, map, sizes.width)?;

    let count = size("num_experts", MAX_EXPERTS, 512)?;
    let used = size("num_experts_per_tok", count, 10)?;
    map.experts(ExpertSizes { count, used, width: size("moe_intermediate_size", MAX_SIZE, 512)? });
    map.set(SHARED_WIDTH, size("shared_expert_intermediate_size", MAX_SIZE, 512)? as u32);
    map.shared_expert("shared_expert", false);

    let tied = whole.flag("tie_word_embeddings", false)? || config.flag("tie_word_embeddings", false)?;
    map.llama_names(config.flag("attention_bias", false)?, false, tied);
    map.set("hyper_connection.count", size("hc_count", MAX_STREAMS, 4)? as u32);
    map.set("hyper_connection.low_rank", size("hc_lowrank", MAX_SIZE, 320)? as u32);
    for (name, stored) in [
        ("blk.#.hc_attn", "layers.#.attn_hyper_connection"),
        ("blk.#.hc_ffn", "layers.#.mlp_hyper_connection"),
        ("output_hc", "hyper_connection_mixer"),
    ] {
        norm(map, &format!("{name}_norm"), &format!("{stored}.hc_norm"));
        for (part, module) in [
            ("down", "input_mix_weight_down"),
            ("up", "input_mix_weight_up"),
            ("inject", "block_inject_weight"),
        ] {
            map.weight(&format!("{name}_{part}"), &format!("model.{stored}.{module}"));
        }
    }
    for part in ["q", "k"] {
        norm(map, &format!("blk.#.attn_{part}_norm"), &format!("layers.#.self_attn.{part}_norm"));
        norm(
            map,
            &format!("blk.#.indexer.{part}_norm"),
            &format!("layers.#.self_attn.indexer.{part}_layernorm"),
        );
    }
    for part in ["key", "query", "conv"] {
        norm(map, &format!("blk.#.ple_norm_{part}"), &format!("layers.#.ple.norm_{part}"));
    }
    map.alias("model.", "model.language_model.");
    map.alias("model.", "");
    map.skip_prefix("model.visual.");
    map.skip_prefix("model.mtp.");
    Ok(())
}

/// A norm that multiplies by one plus its stored weight.
fn norm(map: &mut Mapping, name: &str, stored: &str) {
    map.tensor(&format!("{name}.weight"), Source::stored(format!("model.{stored}.weight")).map(|x| x + 1.0));
}
