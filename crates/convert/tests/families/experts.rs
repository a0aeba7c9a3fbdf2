//! The cases of `scripts/experts_fixture.py`.

use oxherd_gguf::{Tensor, TensorData};
use oxherd_graph::{Cache, CacheTypes, Heads, StateShape};
use oxherd_quant::{DataType, decode, encode};
use serde_json::json;

use crate::family::Case;

const LOG_MULTIPLIER: &str = "rope.scaling.yarn_log_multiplier";

fn check(name: &str) -> Case {
    let case = Case::new("experts", name);
    case.check();
    case.notices_the_other_pairing();
    case
}

#[test]
fn qwen3moe() {
    let mut case = check("qwen3moe");
    case.notices_key("expert_used_count", 2_u32);
    case.notices_option("/norm_topk_prob", false);
    case.refuses_key("expert_used_count", 8_u32, "from 1 to 7");
    case.refuses_key("expert_count", u32::MAX, "expert_count");
    case.refuses_key("expert_gating_func", 4_u32, "expert_gating_func");
    case.refuses_option("/mlp_only_layers", json!([1]), "mlp_only_layers");
    case.refuses_option("/num_experts", 8, "gate.weight");
    // llama.cpp's converter does not write this key.
    case.metadata.remove("qwen3moe.expert_weights_norm");
    case.check();
}

#[test]
fn qwen3moe_from_fused_experts() {
    check("qwen3moe_fused");
}

#[test]
fn gpt_oss() {
    let mut case = check("gpt_oss");
    case.notices_key("attention.sliding_window", 8_u32);
    case.notices_key("attention.sliding_window", 10_u32);
    case.refuses_option("/swiglu_limit", 5, "swiglu_limit");
    case.refuses_option("/quantization_config", json!({"quant_method": "awq"}), "quantization_config");
    // llama.cpp's converter writes no pattern.
    case.metadata.remove("gpt-oss.attention.sliding_window_pattern");
    case.check();
}

#[test]
fn gpt_oss_with_the_published_yarn_ramp() {
    check("gpt_oss_untruncated").notices_key("rope.scaling.yarn_truncate", true);
}

#[test]
fn gpt_oss_keeps_mxfp4() {
    let case = check("gpt_oss_mxfp4");
    let experts = case.tensors.iter().filter(|tensor| tensor.name.ends_with("_exps.weight"));
    assert_eq!(experts.map(|tensor| tensor.data_type).collect::<Vec<_>>(), [DataType::MXFP4; 6]);
}

#[test]
fn deepseek_v2_lite() {
    let mut case = check("deepseek_v2_lite");
    case.notices_key(LOG_MULTIPLIER, 0_f32);
    case.notices_key("expert_weights_norm", true);
    case.refuses_key("rope.dimension_count", 18_u32, "from 1 to 17");
    case.refuses_key("attention.head_count", 1_u32 << 20, "head_count");
    case.refuses_key("attention.temperature_scale", 0.1_f32, "temperature_scale");
    case.refuses_option("/norm_topk_prob", true, "norm_topk_prob");
    case.refuses_option("/scoring_func", "sigmoid", "scoring_func");

    let network = case.model().unwrap().network;
    let heads = Heads { count: 1, key_width: 32 + 8, value_width: 32 };
    let latent = StateShape::Cache(Cache { heads, types: CacheTypes::default(), latent: true });
    assert_eq!(network.states().iter().map(|state| state.shape).collect::<Vec<_>>(), [latent; 3]);

    // The keys as llama.cpp's converter writes them.
    for key in ["attention.q_lora_rank", "expert_gating_func", "rope.scaling.attn_factor"] {
        case.metadata.remove(&format!("deepseek2.{key}"));
    }
    case.with_key(LOG_MULTIPLIER, 0.0707_f32).check();
}

#[test]
fn deepseek_v2() {
    check("deepseek_v2").notices_option("/topk_method", "greedy");
}

#[test]
fn deepseek_v3() {
    let case = check("deepseek_v3");
    case.notices_key("expert_group_count", 1_u32);
    case.notices_key("expert_gating_func", 1_u32);
    case.notices_key("expert_weights_scale", 1_f32);
    case.notices_option("/rope_scaling/mscale", 1);
    case.refuses_key("expert_group_count", 5_u32, "a divisor of the 12 experts");
    case.refuses_option("/num_nextn_predict_layers", 0, "layers.3.enorm");
}

#[test]
fn deepseek_v3_with_rotary_halves() {
    check("deepseek_v3_halves");
}

/// The same model as older files have it, and the values of its first `attn_kv_b`.
fn with_one_matrix(split: &Case, data_type: DataType) -> (Case, Vec<f32>) {
    let (heads, rank, content, value) = (6, 32, 10, 14);
    let mut case = split.with_key("attention.key_length", 18_u32).with_key("attention.value_length", 14_u32);
    case = case.with_key("attention.head_count_kv", 6_u32);
    for key in ["key", "value"] {
        case.metadata.remove(&format!("deepseek2.attention.{key}_length_mla"));
    }
    let mut all = Vec::new();
    for layer in (0..3).rev() {
        let [keys, values] = ["k", "v"].map(|part| {
            let name = format!("blk.{layer}.attn_{part}_b.weight");
            let tensor = case.tensors.extract_if(.., |tensor| tensor.name == name).next().unwrap();
            let mut values = vec![0.0; tensor.shape.iter().product()];
            decode(tensor.data_type, tensor.data.bytes().unwrap(), &mut values).unwrap();
            values
        });
        all.clear();
        for (keys, values) in keys.chunks(rank * content).zip(values.chunks(rank * value)) {
            all.extend((0..content).flat_map(|row| keys[row..].iter().step_by(content)));
            all.extend(values);
        }
        let mut bytes = vec![0; data_type.row_bytes(all.len()).unwrap()];
        encode(data_type, &all, &mut bytes).unwrap();
        decode(data_type, &bytes, &mut all).unwrap();
        let (name, shape) = (format!("blk.{layer}.attn_kv_b.weight"), vec![rank, heads * (content + value)]);
        case.tensors.push(Tensor { name, data_type, shape, data: TensorData::from_bytes(bytes) });
    }
    (case, all)
}

#[test]
fn deepseek_files_with_one_matrix_for_keys_and_values() {
    let split = Case::new("experts", "deepseek_v3");
    with_one_matrix(&split, DataType::F16).0.check();

    // Taking a quantized matrix apart changes no value.
    let (case, stored) = with_one_matrix(&split, DataType::Q8_0);
    let network = case.model().unwrap().network;
    let [keys, values] = ["blk.0.attn_k_b.weight", "blk.0.attn_v_b.weight"]
        .map(|name| network.weights().iter().find(|weight| weight.name == name).unwrap());
    assert_eq!(values.data_type, DataType::Q8_0);
    let (keys, values) = (keys.decode().unwrap(), values.decode().unwrap());
    for (index, &expected) in stored.iter().enumerate() {
        let (head, row, column) = (index / (24 * 32), index / 32 % 24, index % 32);
        let found = if row < 10 {
            keys[(head * 32 + column) * 10 + row]
        } else {
            values[(head * 14 + row - 10) * 32 + column]
        };
        assert_eq!(found, expected);
    }
}
