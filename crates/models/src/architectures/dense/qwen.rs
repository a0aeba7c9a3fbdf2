//! Qwen 1.5 to 3, with their embedders and rerankers. Qwen3 trades attention's biases for head norms.

use oxherd_graph::{Activation, Pairing, ValueId};

use super::Architecture;
use crate::{
    Error, Pooling, SCORE,
    blocks::{Attention, Decoder, FeedForward, Layer, Normalization, Rotary},
    checkpoint::{Config, Defaults, Mapping},
    keys::MAX_LAYERS,
    loader::Loader,
};

pub const QWEN2: Architecture = Architecture {
    name: "qwen2",
    build: |model| decoder(model, false).map(drop),
    classes: &[("Qwen2ForCausalLM", "qwen2"), ("Qwen2Model", "qwen2")],
    import,
};

pub const QWEN3: Architecture = Architecture {
    name: "qwen3",
    build: |model| decoder(model, true).and_then(|hidden| score(model, hidden)),
    classes: &[("Qwen3ForCausalLM", "qwen3"), ("Qwen3Model", "qwen3"), (CLASSIFIER, "qwen3")],
    import,
};

const CLASSIFIER: &str = "Qwen3ForSequenceClassification";

fn decoder(model: &mut Loader, head_norms: bool) -> Result<ValueId, Error> {
    let norm = Normalization::rms(model)?;
    let (rotary, head_norm) = (Some(Rotary::new(model, Pairing::Halves)?), head_norms.then_some(norm));
    let layers = Layer::each(model, |layer| {
        let mixer = Attention { rotary, head_norm, ..Attention::new(model, layer)? };
        Ok(Layer::new(norm, mixer, FeedForward::gated(model, layer, Activation::Silu)?))
    })?;
    Decoder::new(norm).build(model, &layers)
}

/// A reranker's head. Two labels, as in "yes" and "no", give their probabilities, and one gives its logit.
fn score(model: &mut Loader, hidden: ValueId) -> Result<(), Error> {
    let labels = model.info.labels.len().max(1);
    let Some(mut score) = model.optional_linear(hidden, "cls.output", labels)? else { return Ok(()) };
    if labels > 2 {
        return Err(Error::unsupported(model.keys.name("classifier.output_labels"), "more than two labels"));
    }
    if labels == 2 {
        let other = model.graph.gather([(score, 1..2), (score, 0..1)]);
        let against = model.graph.scale(other, -1.0);
        let lead = model.graph.add(score, against);
        score = model.graph.activate(Activation::Sigmoid, lead);
    }
    model.graph.output(SCORE, score);
    Ok(())
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let third = map.model_type == "qwen3";
    let key_value_heads = (!config.is_null("num_key_value_heads")).then_some(32);
    let defaults =
        Defaults { context: 32_768, key_value_heads, head_width: third.then_some(128), ..Defaults::LLAMA };
    let sizes = map.decoder(config, &defaults)?;
    config.refuse_activation_but(&["silu", "swish"])?;
    let windowed = match config.texts("layer_types")? {
        Some(kinds) => kinds.iter().any(|&kind| kind != "full_attention"),
        None => config.count("max_window_layers", MAX_LAYERS)?.unwrap_or(28) < sizes.layers,
    };
    if windowed && config.flag("use_sliding_window", false)? {
        config.refuse_window(4096, sizes.context)?;
    }

    // Embedders and classifiers are saved with no output matrix, and some with no prefix.
    let class = config.kind()?;
    let headless =
        class == CLASSIFIER || class.ends_with("Model") || config.side_file("modules.json")?.is_some();
    let bias = !third || config.flag("attention_bias", false)?;
    map.llama_names(false, false, headless || config.flag("tie_word_embeddings", false)?);
    for (name, stored, bias) in
        [("q", "q", bias), ("k", "k", bias), ("v", "v", bias), ("output", "o", third && bias)]
    {
        map.linear(&format!("blk.#.attn_{name}"), &format!("model.layers.#.self_attn.{stored}_proj"), bias);
    }
    map.alias("model.", "");
    if class != CLASSIFIER {
        return map.pooling(config);
    }
    let names = config.section("id2label")?;
    let mut labels = Vec::new();
    while let Some(name) = names.as_ref().map_or(Ok(None), |names| names.text(&labels.len().to_string()))? {
        labels.push(name.to_owned());
    }
    if labels.is_empty() {
        labels.extend(
            (0..config.optional_size("num_labels", 2)?.unwrap_or(2)).map(|index| format!("LABEL_{index}")),
        );
    }
    map.set("classifier.output_labels", labels);
    map.set("pooling_type", Pooling::Rank as u32);
    map.weight("cls.output", "score");
    Ok(())
}
