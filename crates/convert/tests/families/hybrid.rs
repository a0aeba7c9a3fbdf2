//! The cases of `scripts/hybrid_fixture.py`.

use oxherd_gguf::{Tensor, TensorData};
use oxherd_graph::Op;
use serde_json::json;

use crate::family::Case;

#[test]
fn qwen35() {
    let case = Case::new("hybrid", "qwen35");
    case.check();
    case.notices_the_other_pairing();
    case.notices_key("rope.dimension_count", 32_u32);
    case.notices_option("/text_config/rope_parameters/rope_theta", 500);
    // The layers are listed, so the usual pattern is not theirs.
    case.refuses_key("attention.recurrent_layers", vec![true, true, true, false], "blk.1.attn_qkv.weight");
}

#[test]
fn qwen35_without_a_vision_tower() {
    let case = Case::new("hybrid", "qwen35_text");
    case.check();
    case.notices_the_other_pairing();
}

#[test]
fn qwen35_with_merged_projections_and_a_draft_layer() {
    let mut case = Case::new("hybrid", "qwen35")
        .with_key("block_count", 5_u32)
        .with_key("nextn_predict_layers", 1_u32)
        .with_key("attention.recurrent_layers", vec![true, false, true, true, false]);
    case.tensors.push(Tensor { name: "blk.4.nextn.eh_proj.weight".into(), ..case.tensors[0].clone() });
    for layer in [0, 2, 3] {
        for (merged, parts) in
            [("attn_qkv_gate", ["attn_qkv", "attn_gate"]), ("ssm_beta_alpha", ["ssm_beta", "ssm_alpha"])]
        {
            let name = |part| format!("blk.{layer}.{part}.weight");
            let [above, below] =
                parts.map(|part| case.tensors.extract_if(.., |it| it.name == name(part)).next().unwrap());
            case.tensors.push(Tensor {
                name: name(merged),
                shape: vec![above.shape[0], above.shape[1] + below.shape[1]],
                data: TensorData::from_bytes([&above, &below].map(|it| it.data.bytes().unwrap()).concat()),
                ..above
            });
        }
    }
    case.check();
}

/// Text has one position on every axis, so no logits show this.
#[test]
fn qwen35_takes_its_rotary_axes_in_turn() {
    let model = Case::new("hybrid", "qwen35").model().unwrap();
    let axes = model.network.graphs()[0].nodes.iter().find_map(|node| match &node.op {
        Op::Angles(angles) => Some(&angles.axes),
        _ => None,
    });
    assert_eq!(axes.unwrap(), &[0, 1, 2, 0, 1, 2, 0, 1]);
}

#[test]
fn qwen35_refuses_what_it_cannot_run() {
    let case = Case::new("hybrid", "qwen35_text");
    case.refuses_option("/hidden_act", "gelu", "hidden_act");
    case.refuses_option("/attn_output_gate", false, "attn_output_gate");
    case.refuses_option("/output_gate_type", "sigmoid", "output_gate_type");
    case.refuses_option("/layer_types", json!(["linear_attention"]), "must be a list of 4");
    case.refuses_option("/layer_types", vec!["sliding_attention"; 4], "sliding_attention");
    case.refuses_option("/linear_num_key_heads", 4, "a divisor of the 6 value heads");
    case.refuses_option("/linear_num_value_heads", 1 << 24, "linear_num_value_heads times");
    case.refuses_option("/linear_key_head_dim", 21, "in_proj_qkv");
    case.refuses_option("/rope_parameters/mrope_section", json!([8]), "mrope_section");
    case.refuses_key("ssm.group_count", 4_u32, "a divisor of the 6 heads");
    case.refuses_key("ssm.time_step_rank", 0_u32, "ssm.time_step_rank is 0");
    case.refuses_key("ssm.state_size", u32::MAX, "ssm.state_size");
    case.refuses_key("ssm.conv_kernel", 4_u32, "ssm_conv1d.weight");
    case.refuses_key("full_attention_interval", 0_u32, "full_attention_interval is 0");
}

#[test]
fn qwen35moe() {
    let case = Case::new("hybrid", "qwen35moe");
    case.check();
    case.notices_the_other_pairing();
    case.notices_key("expert_used_count", 3_u32);
    case.notices_key("rope.scaling.type", "none");
    case.refuses_option("/text_config/norm_topk_prob", false, "norm_topk_prob");
}

#[test]
fn qwen35moe_with_a_tensor_for_each_expert() {
    Case::new("hybrid", "qwen35moe_text").check();
}
