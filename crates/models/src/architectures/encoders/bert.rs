//! BERT, RoBERTa and XLM-RoBERTa, as embedders and as classifiers.

use oxherd_graph::Activation;

use super::Architecture;
use crate::{
    Error,
    blocks::{
        Block, FeedForward,
        encoder::{Encoder, TOKEN_TYPES},
    },
    checkpoint::{Config, Mapping, ROWS, Source},
    keys::{MAX_LAYERS, MAX_SIZE},
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "bert",
    build,
    classes: &[
        ("BertModel", "bert"),
        ("BertForMaskedLM", "bert"),
        ("BertForSequenceClassification", "bert"),
        ("RobertaModel", "roberta"),
        ("RobertaForMaskedLM", "roberta"),
        ("RobertaForSequenceClassification", "roberta"),
        ("XLMRobertaModel", "xlm-roberta"),
        ("XLMRobertaForMaskedLM", "xlm-roberta"),
        ("XLMRobertaForSequenceClassification", "xlm-roberta"),
    ],
    import,
};

const MAX_LABELS: usize = 1 << 16;

fn build(model: &mut Loader) -> Result<(), Error> {
    Encoder::new(model, |_| Ok(None))?.build(model, |model, layer, x| {
        FeedForward::plain(model, layer, Activation::GeluErf)?.apply(model, x)
    })
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    config.refuse_activation_but(&["gelu"])?;
    config.refuse_unless("is_decoder", false, "a BERT that decodes")?;
    if config.text("position_embedding_type")?.is_some_and(|kind| kind != "absolute") {
        config.refuse("position_embedding_type", "positions that are not absolute")?;
    }
    let is_bert = map.model_type == "bert";
    // RoBERTa counts its positions from just past the id of its padding.
    let first = if is_bert { 0 } else { config.count("pad_token_id", MAX_SIZE)?.unwrap_or(1) + 1 };
    let positions = config.optional_size("max_position_embeddings", MAX_SIZE)?.unwrap_or(512);
    for (key, size) in [
        ("block_count", config.size("num_hidden_layers", MAX_LAYERS)?),
        ("context_length", positions.saturating_sub(first)),
        ("embedding_length", config.size("hidden_size", MAX_SIZE)?),
        ("feed_forward_length", config.size("intermediate_size", MAX_SIZE)?),
        ("attention.head_count", config.size("num_attention_heads", MAX_SIZE)?),
        ("vocab_size", config.size("vocab_size", MAX_SIZE)?),
    ] {
        map.set(key, size as u32);
    }
    map.set("attention.layer_norm_epsilon", config.number("layer_norm_eps")?.unwrap_or(1e-12) as f32);
    map.set("attention.causal", false);
    map.set_global(TOKEN_TYPES, config.optional_size("type_vocab_size", MAX_SIZE)?.unwrap_or(2) as u32);

    map.alias("", if is_bert { "bert." } else { "roberta." });
    map.weight("token_embd", "embeddings.word_embeddings");
    map.weight("token_types", "embeddings.token_type_embeddings");
    let table = Source::stored("embeddings.position_embeddings.weight");
    map.tensor("position_embd.weight", table.take(ROWS, positions, first..positions));
    for (name, stored) in [
        ("token_embd_norm", "embeddings.LayerNorm"),
        ("blk.#.attn_output_norm", "encoder.layer.#.attention.output.LayerNorm"),
        ("blk.#.layer_output_norm", "encoder.layer.#.output.LayerNorm"),
    ] {
        for (part, old) in [("weight", "gamma"), ("bias", "beta")] {
            let [new, old] = [part, old].map(|part| Source::stored(format!("{stored}.{part}")));
            map.tensor(&format!("{name}.{part}"), new.or(old));
        }
    }
    for (name, stored) in [
        ("attn_q", "attention.self.query"),
        ("attn_k", "attention.self.key"),
        ("attn_v", "attention.self.value"),
        ("attn_output", "attention.output.dense"),
        ("ffn_up", "intermediate.dense"),
        ("ffn_down", "output.dense"),
    ] {
        map.linear(&format!("blk.#.{name}"), &format!("encoder.layer.#.{stored}"), true);
    }
    for unused in ["embeddings.position_ids", "embeddings.token_type_ids", "pooler.", "cls.", "lm_head."] {
        map.skip_prefix(unused);
    }

    if !config.kind()?.ends_with("ForSequenceClassification") {
        return map.pooling(config);
    }
    map.set("classifier.output_labels", labels(config)?);
    map.linear("cls", if is_bert { "pooler.dense" } else { "classifier.dense" }, true);
    map.linear("cls.output", if is_bert { "classifier" } else { "classifier.out_proj" }, true);
    Ok(())
}

fn labels(config: &Config) -> Result<Vec<String>, Error> {
    let named = config.typed("id2label", "a name for each index", |names| {
        let name = |index: usize| Some(names.get(index.to_string())?.as_str()?.to_owned());
        (0..names.as_object()?.len()).map(name).collect()
    })?;
    let count = config.optional_size("num_labels", MAX_LABELS)?.unwrap_or(2);
    Ok(named.unwrap_or_else(|| (0..count).map(|index| format!("LABEL_{index}")).collect()))
}
