//! DeepSeek V2, V2-Lite, V3 and R1, and Kimi K2: latent attention, dense leading layers, then experts.

use oxherd_graph::{Activation, Pairing, Scoring};

use super::Architecture;
use crate::{
    Error,
    blocks::{
        Decoder, FeedForward, Layer, Normalization, Rotary,
        experts::{ExpertSizes, MAX_EXPERTS, MixtureOfExperts, SharedExpert},
        latent::{LatentAttention, LatentSizes},
        rotary::{RotarySettings, Scaling, yarn_magnitude},
    },
    checkpoint::{Config, Defaults, Mapping, ROWS, Source},
    heads::{self, Head},
    keys::{MAX_HEAD_WIDTH, MAX_LAYERS, MAX_SIZE, check_size},
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "deepseek2",
    build,
    classes: &[("DeepseekV2ForCausalLM", "deepseek_v2"), ("DeepseekV3ForCausalLM", "deepseek_v3")],
    import,
};

pub const HEAD: Head = Head {
    name: "deepseek2",
    target: "deepseek2",
    build: |model, target| {
        let mixer = mixer(model)?;
        let layer = layer(model, model.info.layers, mixer)?;
        heads::next_token(model, target, &layer)
    },
};

const LOG_MULTIPLIER: &str = "rope.scaling.yarn_log_multiplier";

fn build(model: &mut Loader) -> Result<(), Error> {
    let mixer = mixer(model)?;
    let layers = Layer::each(model, |index| layer(model, index, mixer))?;
    Decoder::new(mixer.norm).build(model, &layers).map(drop)
}

fn mixer(model: &mut Loader) -> Result<LatentAttention, Error> {
    model.keys.refuse_unless("attention.temperature_scale", 0_f32, "queries that grow with the position")?;
    let (norm, sizes) = (Normalization::rms(model)?, LatentSizes::new(model)?);
    let (rotary, sharpness) = rotary(model)?;
    let scale = (sharpness.powi(2) / ((sizes.content + sizes.turned) as f64).sqrt()) as f32;
    Ok(LatentAttention { sizes, norm, rotary, scale })
}

fn layer(model: &Loader, index: usize, mixer: LatentAttention) -> Result<Layer<'static>, Error> {
    Ok(if index < model.keys.get("leading_dense_block_count")?.unwrap_or(0) {
        Layer::new(mixer.norm, mixer, FeedForward::gated(model, index, Activation::Silu)?)
    } else {
        Layer::new(mixer.norm, mixer, experts(model, index)?)
    })
}

/// The angles, and what multiplies whole queries and keys, the columns that do not turn included.
/// Under YaRN that is the angles' own magnitude times `1 + multiplier * ln(stretch)`.
fn rotary(model: &mut Loader) -> Result<(Rotary, f64), Error> {
    let mut settings = RotarySettings::new(model)?;
    let multiplier = f64::from(model.keys.get::<f32>(LOG_MULTIPLIER)?.unwrap_or(0.0));
    let mut sharpness = settings.magnitude * settings.plain_magnitude;
    if settings.extrapolation.map_or(settings.scaling == Scaling::Yarn, |part| part != 0.0) {
        let usual = yarn_magnitude(settings.stretch(), 1.0);
        // A multiplier takes the place of YaRN's usual magnitude.
        if multiplier != 0.0 {
            settings.magnitude /= usual;
        }
        sharpness = settings.magnitude * usual * yarn_magnitude(settings.stretch(), 10.0 * multiplier);
    }
    Ok((settings.build(model, Pairing::Adjacent)?, sharpness))
}

fn experts(model: &Loader, layer: usize) -> Result<MixtureOfExperts, Error> {
    let (keys, mut experts) = (model.keys, MixtureOfExperts::new(model, layer, Activation::Silu)?);
    experts.routing.normalize = keys.get("expert_weights_norm")?.unwrap_or(false);
    // The first files of GLM-4.7-Flash lack the key, and are known by their sizes.
    let unnamed = keys.get::<u32>("expert_gating_func")?.unwrap_or(0) == 0;
    if unnamed && matches!((model.info.layers, model.info.vocabulary), (47 | 48, 154_880)) {
        experts.routing.scoring = Scoring::Sigmoid;
    }
    let shared: usize = keys.require("expert_shared_count")?;
    if shared > 0 {
        let shared = check_size(&keys.name("expert_shared_count"), shared, MAX_EXPERTS)?;
        experts.shared = Some(SharedExpert { width: shared * experts.width, weighed: false });
    }
    Ok(experts)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let v3 = map.model_type == "deepseek_v3";
    let size = |key, default| Ok::<_, Error>(config.optional_size(key, MAX_HEAD_WIDTH)?.unwrap_or(default));
    let (content, turned) = (size("qk_nope_head_dim", 128)?, size("qk_rope_head_dim", 64)?);
    let (rank, value) = (size("kv_lora_rank", 512)?, size("v_head_dim", 128)?);
    let query_rank = if config.is_null("q_lora_rank") { 0 } else { size("q_lora_rank", 1536)? };
    let defaults =
        Defaults { context: if v3 { 4096 } else { 2048 }, head_width: Some(turned), ..Defaults::LLAMA };
    let sizes = map.decoder(config, &defaults)?;
    if sizes.head_width != turned {
        return Err(Error::invalid(config.name("head_dim"), sizes.head_width, "equal to qk_rope_head_dim"));
    }
    config.refuse_activation_but(&["silu", "swish"])?;
    import_sharpness(config, map, sizes.context)?;
    for (key, size) in [
        ("attention.head_count_kv", 1),
        ("attention.key_length", rank + turned),
        ("attention.value_length", rank),
        ("attention.key_length_mla", content + turned),
        ("attention.value_length_mla", value),
        ("attention.kv_lora_rank", rank),
        ("attention.q_lora_rank", query_rank),
    ] {
        map.set(key, size as u32);
    }

    let (bias, dense_bias) = (config.flag("attention_bias", false)?, !v3 && config.flag("mlp_bias", false)?);
    map.llama_names(bias, dense_bias, config.flag("tie_word_embeddings", false)?);
    let stored = |name| format!("model.layers.#.self_attn.{name}");
    map.linear("blk.#.attn_q_a", &stored("q_a_proj"), bias);
    map.weight("blk.#.attn_q_a_norm", &stored("q_a_layernorm"));
    map.weight("blk.#.attn_kv_a_norm", &stored("kv_a_layernorm"));
    let halves = v3 && (config.is_null("rope_interleave") || !config.flag("rope_interleave", true)?);
    for (name, module, bias, still) in [
        ("attn_q", "q_proj", false, content),
        ("attn_q_b", "q_b_proj", false, content),
        ("attn_kv_a_mqa", "kv_a_proj_with_mqa", bias, rank),
    ] {
        // GGUF pairs neighbours among the outputs that turn, which follow the `still` others of a head.
        let paired = move |output: usize| match (output % (still + turned)).checked_sub(still) {
            Some(place) => output - place + place / 2 + place % 2 * (turned / 2),
            None => output,
        };
        let change = |source: Source, axis| if halves { source.permute(axis, paired) } else { source };
        map.linear_with(&format!("blk.#.{name}"), &stored(module), bias, change);
    }
    let both = Source::stored(stored("kv_b_proj.weight")).reshape(&[sizes.heads, content + value, rank]);
    map.tensor("blk.#.attn_k_b.weight", both.clone().take(ROWS, content + value, 0..content).transpose());
    map.tensor("blk.#.attn_v_b.weight", both.take(ROWS, content + value, content..content + value));

    map.shared_expert("shared_experts", dense_bias);
    let drafting = config.count("num_nextn_predict_layers", MAX_LAYERS)?;
    let drafting = drafting.or(config.count("num_mtp_layers", MAX_LAYERS)?).unwrap_or(usize::from(v3));
    (sizes.layers..sizes.layers + drafting)
        .for_each(|layer| map.skip_prefix(format!("model.layers.{layer}.")));
    import_experts(config, map, v3)
}

fn import_experts(config: &Config, map: &mut Mapping, v3: bool) -> Result<(), Error> {
    config.refuse_factor("moe_layer_freq", "dense layers between those with experts")?;
    let count = config.size_under(&["n_routed_experts", "num_local_experts", "num_experts"], MAX_EXPERTS)?;
    let used = config.size("num_experts_per_tok", count)?;
    map.experts(ExpertSizes { count, used, width: config.size("moe_intermediate_size", MAX_SIZE)? });
    let (dense, shared, scale, scoring) = if v3 { (3, 1, 2.5, "sigmoid") } else { (0, 2, 1.0, "softmax") };
    map.set(
        "leading_dense_block_count",
        config.count("first_k_dense_replace", MAX_LAYERS)?.unwrap_or(dense) as u32,
    );
    map.set("expert_shared_count", config.count("n_shared_experts", MAX_EXPERTS)?.unwrap_or(shared) as u32);
    map.set("expert_weights_scale", config.positive("routed_scaling_factor")?.unwrap_or(scale) as f32);
    map.set("expert_gating_func", if v3 { 2_u32 } else { 1 });
    if config.text("scoring_func")?.is_some_and(|name| name != scoring) {
        config.refuse("scoring_func", &format!("routing by anything but the {scoring} in this class"))?;
    }
    if v3 {
        map.set("expert_weights_norm", config.flag("norm_topk_prob", !config.is_null("norm_topk_prob"))?);
        map.tensor(
            "blk.#.exp_probs_b.bias",
            Source::stored("model.layers.#.mlp.gate.e_score_correction_bias"),
        );
    } else {
        // transformers, DeepSeek's own code and llama.cpp each do something else with it.
        config.refuse_unless("norm_topk_prob", false, "normalized weights in DeepSeek-V2's routing")?;
    }
    let (groups, kept) = match (v3, config.text("topk_method")?) {
        (false, None | Some("greedy")) => return Ok(()),
        (false, Some("group_limited_greedy")) => {
            (config.size("n_group", count)?, config.size("topk_group", count)?)
        }
        (true, None | Some("noaux_tc")) => (
            config.optional_size("n_group", count)?.unwrap_or(8),
            config.optional_size("topk_group", count)?.unwrap_or(4),
        ),
        (_, Some(other)) => return config.refuse("topk_method", &format!("{other:?} routing in this class")),
    };
    // llama.cpp refuses groups that limit nothing.
    if groups != kept {
        map.set("expert_group_count", groups as u32);
        map.set("expert_group_used_count", kept as u32);
    }
    Ok(())
}

/// transformers has one magnitude for the angles and another for whole queries and keys. This sets the
/// keys from which [`rotary`] gets both back.
fn import_sharpness(config: &Config, map: &mut Mapping, context: usize) -> Result<(), Error> {
    let Some(options) = config.section("rope_scaling")?.or(config.section("rope_parameters")?) else {
        return Ok(());
    };
    let nonzero = |key| Ok::<_, Error>(options.number(key)?.filter(|&number| number != 0.0));
    let whole = nonzero("mscale_all_dim")?;
    match options.text("rope_type")?.or(options.text("type")?) {
        Some("yarn") => {}
        None | Some("default") => return Ok(()),
        _ => {
            return whole
                .map_or(Ok(()), |_| options.refuse("mscale_all_dim", "YaRN's magnitude without YaRN"));
        }
    }
    let original = options.positive("original_max_position_embeddings")?.unwrap_or(context as f64);
    let factor = options.positive("factor")?.unwrap_or(context as f64 / original);
    if factor <= 1.0 {
        return options.refuse_factor("attention_factor", "YaRN's magnitude without a stretch");
    }
    let magnitude = |strength| yarn_magnitude(factor, strength);
    let ratio = nonzero("mscale")?.zip(whole).map(|(above, below)| magnitude(above) / magnitude(below));
    let angles = options.positive("attention_factor")?.or(ratio).unwrap_or(magnitude(1.0));
    let multiplier = ((whole.map_or(1.0, magnitude) / angles - 1.0) / factor.ln()) as f32;
    map.set(LOG_MULTIPLIER, multiplier);
    map.set(
        "rope.scaling.attn_factor",
        if multiplier == 0.0 { angles / magnitude(1.0) } else { angles } as f32,
    );
    Ok(())
}
