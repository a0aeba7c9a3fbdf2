//! Gemma 4's checkpoints.

use serde_json::Value;

use super::{LAYER_INPUT, SHARED};
use crate::{
    Error,
    architectures::windowed::{gemma3, windows},
    blocks::experts::{ExpertSizes, MAX_EXPERTS},
    checkpoint::{Config, Defaults, Mapping, Source},
    keys::{MAX_HEAD_WIDTH, MAX_SIZE},
};

/// Divides the speed of a rotary pair that is to stay still, as in llama.cpp's files.
const STILL: f32 = 1e30;

pub fn import(outer: &Config, map: &mut Mapping) -> Result<(), Error> {
    let config = &outer.text_model()?;
    // With "vision", only the rows of an image see ahead.
    if config.text("use_bidirectional_attention")?.is_some_and(|rows| rows != "vision") {
        config.refuse("use_bidirectional_attention", "attention that is not causal")?;
    }
    let unified = map.model_type.starts_with("gemma4_unified");
    let context = if unified { 262_144 } else { gemma3::DEFAULTS.context };
    let sizes = map.sizes(config, &Defaults { context, ..gemma3::DEFAULTS })?;
    gemma3::import_common(config, map)?;
    let mut windowed = windows::kinds(config, sizes.layers, gemma3::PERIOD)?;
    // transformers takes the last layer's window away, whatever the list says.
    windowed[sizes.layers - 1] = false;
    windows::import(config, map, &windowed, if unified { 1024 } else { 512 })?;

    let keys_are_values = config.flag("attention_k_eq_v", false)?;
    let heads = layer_heads(config, &windowed, (sizes.key_value_heads, sizes.head_width), keys_are_values)?;
    map.set("attention.head_count_kv", heads.iter().map(|&(count, _)| count as u32).collect::<Vec<_>>());
    for (kind, suffix) in [(false, ""), (true, "_swa")] {
        let mut widths =
            heads.iter().zip(&windowed).filter(|&(_, &other)| other == kind).map(|(heads, _)| heads.1);
        let width = widths.next().unwrap_or(sizes.head_width);
        if widths.any(|other| other != width) {
            config.refuse("per_layer_config", "heads of several widths in one kind of layer")?;
        }
        for key in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
            map.set(&format!("{key}{suffix}"), width as u32);
        }
    }
    rotary(config, map, heads[sizes.layers - 1].1)?;

    let shared = config.count("num_kv_shared_layers", sizes.layers)?.unwrap_or(0);
    map.set(SHARED, shared as u32);
    let owners = sizes.layers - shared;
    for (layer, &windowed) in windowed.iter().enumerate() {
        let stored = |name| format!("model.layers.{layer}.self_attn.{name}");
        if layer >= owners {
            ["k_proj.", "v_proj.", "k_norm."].into_iter().for_each(|name| map.skip_prefix(stored(name)));
        } else if windowed || !keys_are_values {
            map.linear(
                &format!("blk.{layer}.attn_v"),
                &stored("v_proj"),
                config.flag("attention_bias", false)?,
            );
        }
    }
    let inner = config.size("intermediate_size", MAX_SIZE)? as u32;
    if config.flag("use_double_wide_mlp", false)? {
        let widths = (0..sizes.layers).map(|layer| if layer < owners { inner } else { 2 * inner });
        map.set("feed_forward_length", widths.collect::<Vec<_>>());
    }
    map.optional("blk.#.layer_output_scale.weight", Source::stored("model.layers.#.layer_scalar"));

    let key = "hidden_size_per_layer_input";
    let usual = if unified || config.is_null(key) { 0 } else { 256 };
    map.set(LAYER_INPUT, config.count(key, MAX_SIZE)?.unwrap_or(usual) as u32);
    for (name, stored) in [
        ("per_layer_token_embd", "embed_tokens_per_layer"),
        ("per_layer_model_proj", "per_layer_model_projection"),
        ("per_layer_proj_norm", "per_layer_projection_norm"),
        ("blk.#.inp_gate", "layers.#.per_layer_input_gate"),
        ("blk.#.proj", "layers.#.per_layer_projection"),
        ("blk.#.post_norm", "layers.#.post_per_layer_input_norm"),
    ] {
        map.weight(name, &format!("model.{stored}"));
    }
    if config.flag("enable_moe_block", false)? { experts(config, map) } else { Ok(()) }
}

/// Each layer's number of key-value heads and their width, from the newer spelling or the older.
fn layer_heads(
    config: &Config,
    windowed: &[bool],
    usual: (usize, usize),
    keys_are_values: bool,
) -> Result<Vec<(usize, usize)>, Error> {
    let key = "per_layer_config";
    let Some(layers) = config.typed(key, "an object", Value::as_object)? else {
        let count = config.optional_size("num_global_key_value_heads", MAX_SIZE)?.filter(|_| keys_are_values);
        let full = (
            count.unwrap_or(usual.0),
            config.optional_size("global_head_dim", MAX_HEAD_WIDTH)?.unwrap_or(512),
        );
        return Ok(windowed.iter().map(|&windowed| if windowed { usual } else { full }).collect());
    };
    let mut heads = vec![usual; windowed.len()];
    let Some(section) = config.section(key)? else { return Ok(heads) };
    for (name, value) in layers {
        let Some(options) = section.section(name)? else { continue };
        let layer = name.parse().ok().and_then(|layer: usize| heads.get_mut(layer));
        let layer = layer.ok_or_else(|| {
            Error::invalid(config.name(key), format!("keyed by {name:?}"), "keyed by the numbers of layers")
        })?;
        for option in value.as_object().into_iter().flat_map(|options| options.keys()) {
            match option.as_str() {
                "num_key_value_heads" => layer.0 = options.size(option, MAX_SIZE)?,
                "head_dim" => layer.1 = options.size(option, MAX_HEAD_WIDTH)?,
                _ => options.refuse(option, "a value of its own in one layer")?,
            }
        }
    }
    Ok(heads)
}

/// In layers with no window, only the fastest pairs of a head turn.
fn rotary(config: &Config, map: &mut Mapping, head_width: usize) -> Result<(), Error> {
    config.refuse("rope_scaling", "scaling beside that of rope_parameters")?;
    let (mut base, mut fraction, mut factor) = (gemma3::DEFAULTS.rotary_base, 0.25, 1.0);
    if let Some(options) = gemma3::rotary_section(config, "full_attention")? {
        base = options.positive("rope_theta")?.unwrap_or(base);
        (fraction, factor) = match options.text("rope_type")?.unwrap_or("default") {
            "default" => (1.0, 1.0),
            "proportional" => (
                options.number("partial_rotary_factor")?.unwrap_or(1.0),
                options.positive("factor")?.unwrap_or(1.0),
            ),
            other => return options.refuse("rope_type", &format!("{other:?} rotary scaling")),
        };
    }
    map.set("rope.freq_base", base as f32);
    let turning = (fraction * head_width as f64 / 2.0) as usize;
    let divisors = (0..head_width / 2).map(|pair| if pair < turning { factor as f32 } else { STILL });
    map.computed("rope_freqs.weight", divisors.collect());
    Ok(())
}

fn experts(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let count = config.size("num_experts", MAX_EXPERTS)?;
    let width = config.size_under(&["moe_intermediate_size", "expert_intermediate_size"], MAX_SIZE)?;
    map.expert_sizes(ExpertSizes { count, used: config.size("top_k_experts", count)?, width });
    for (name, stored) in [
        ("ffn_gate_inp.weight", "router.proj.weight"),
        ("ffn_gate_inp.scale", "router.scale"),
        ("ffn_gate_up_exps.weight", "experts.gate_up_proj"),
        ("ffn_down_exps.weight", "experts.down_proj"),
        ("ffn_down_exps.scale", "router.per_expert_scale"),
        ("pre_ffw_norm_2.weight", "pre_feedforward_layernorm_2.weight"),
        ("post_ffw_norm_1.weight", "post_feedforward_layernorm_1.weight"),
        ("post_ffw_norm_2.weight", "post_feedforward_layernorm_2.weight"),
    ] {
        map.tensor(&format!("blk.#.{name}"), Source::stored(format!("model.layers.#.{stored}")));
    }
    Ok(())
}
