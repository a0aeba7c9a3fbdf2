//! The cases of `scripts/windowed_fixture.py`.

use oxherd_graph::{Pool, StateShape};
use serde_json::json;

use crate::family::Case;

const WINDOW: &str = "attention.sliding_window";
const PATTERN: &str = "attention.sliding_window_pattern";

fn check_windowed(name: &str) -> Case {
    let case = Case::new("windowed", name);
    case.check();
    case.notices_the_other_pairing();
    case.notices_key(WINDOW, 8_u32);
    case.notices_key(WINDOW, 10_u32);
    case.notices_key("rope.freq_base_swa", 10_000_f32);
    case
}

#[test]
fn gemma3() {
    let case = check_windowed("gemma3");
    case.with_key(PATTERN, 3_u32).check();
    case.notices_key(PATTERN, 2_u32);
    case.notices_key("final_logit_softcapping", 0_f32);
    case.notices_key("rope.scaling.factor", 1_f32);
    case.notices_option("/query_pre_attn_scalar", 12);
    case.refuses_key(PATTERN, vec![true], PATTERN);
    case.refuses_option("/attn_logit_softcapping", 50, "attn_logit_softcapping");
    case.refuses_option("/hidden_activation", "silu", "hidden_activation");
    case.refuses_option("/layer_types", json!(["full_attention"]), "a list of 3");
}

#[test]
fn gemma3_with_a_vision_tower() {
    let mut case = check_windowed("gemma3_with_tower");
    // llama.cpp's converter writes no pattern.
    case.metadata.remove(&format!("gemma3.{PATTERN}"));
    case.check();
    case.refuses_option(
        "/text_config/use_bidirectional_attention",
        true,
        "text_config.use_bidirectional_attention",
    );
}

#[test]
fn gemma4() {
    let case = check_windowed("gemma4");
    case.notices_option("/rope_parameters/full_attention/partial_rotary_factor", 1.0);
    case.refuses_key("attention.shared_kv_layers", 4_u32, "a cache for each kind of layer");
    case.refuses_key("attention.shared_kv_layers", u32::MAX, "shared_kv_layers");
    case.refuses_key("embedding_length_per_layer_input", u32::MAX, "embedding_length_per_layer_input");
    case.refuses_option("/use_bidirectional_attention", "all", "not causal");
    case.refuses_option("/rope_parameters/full_attention/rope_type", "yarn", "rope_type");

    // Only the layers that own a cache have one, and those with a window keep just that.
    let network = case.model().unwrap().network;
    let caches = network.states().iter().map(|state| match (network.pools()[state.pool.0], state.shape) {
        (Pool::Paged { window }, StateShape::Cache(cache)) => (window, cache.heads.key_width),
        other => panic!("{other:?} is no cache"),
    });
    assert_eq!(caches.collect::<Vec<_>>(), [(Some(9), 12), (Some(9), 12), (None, 24)]);
}

#[test]
fn gemma4_files_may_keep_the_keys_of_layers_that_share() {
    let mut case = Case::new("windowed", "gemma4");
    for name in ["attn_k", "attn_v", "attn_k_norm"] {
        let owned = case.tensors.iter().find(|tensor| tensor.name == format!("blk.1.{name}.weight")).unwrap();
        case.tensors.push(oxherd_gguf::Tensor { name: format!("blk.4.{name}.weight"), ..owned.clone() });
    }
    case.check();
}

#[test]
fn gemma4_with_experts() {
    let case = check_windowed("gemma4_experts");
    case.notices_key("expert_used_count", 2_u32);
    case.refuses_option("/text_config/attention_k_eq_v", false, "layers.1.self_attn.v_proj");
    case.refuses_option(
        "/text_config/per_layer_config/1/sliding_window",
        4,
        "per_layer_config.1.sliding_window",
    );
    case.refuses_option("/text_config/per_layer_config/2", json!({"head_dim": 8}), "the numbers of layers");
}

#[test]
fn gemma4_unified() {
    check_windowed("gemma4_unified");
}
