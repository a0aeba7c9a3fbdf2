//! Qwen3.5 with experts: 35B-A3B, 122B-A10B and 397B-A17B.

use oxherd_graph::Activation;

use super::{Architecture, qwen35};
use crate::{
    Error,
    blocks::experts::{ExpertSizes, MAX_EXPERTS, MixtureOfExperts, SharedExpert},
    checkpoint::{Config, Mapping},
    heads::Head,
    keys::MAX_SIZE,
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "qwen35moe",
    build: |model| qwen35::build(model, experts),
    classes: &[
        ("Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe"),
        ("Qwen3_5MoeForCausalLM", "qwen3_5_moe_text"),
    ],
    import,
};

pub const HEAD: Head = Head {
    name: "qwen35moe",
    target: "qwen35moe",
    build: |model, target| qwen35::head(model, target, experts),
};

pub const SHARED_WIDTH: &str = "expert_shared_feed_forward_length";

/// Routed experts, and a shared one that a score of its own weighs.
pub fn experts(model: &Loader, layer: usize) -> Result<MixtureOfExperts, Error> {
    let width = match model.keys.optional_layer_size(SHARED_WIDTH, layer)? {
        Some(width) => width,
        None => model.keys.layer_size("feed_forward_length", layer)?,
    };
    let shared = Some(SharedExpert { width, weighed: true });
    Ok(MixtureOfExperts { shared, ..MixtureOfExperts::new(model, layer, Activation::Silu)? })
}

fn import(whole: &Config, map: &mut Mapping) -> Result<(), Error> {
    qwen35::import(whole, map, 2)?;
    let config = whole.text_model()?;
    config.refuse_unless("norm_topk_prob", true, "experts whose weights do not sum to one")?;
    let count = config.size("num_experts", MAX_EXPERTS)?;
    let used = config.size("num_experts_per_tok", count)?;
    map.experts(ExpertSizes { count, used, width: config.size("moe_intermediate_size", MAX_SIZE)? });
    map.set(SHARED_WIDTH, config.size("shared_expert_intermediate_size", MAX_SIZE)? as u32);
    map.shared_expert("shared_expert", false);
    Ok(())
}
