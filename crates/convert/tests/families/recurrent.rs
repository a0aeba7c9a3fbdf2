//! The cases of `scripts/recurrent_fixture.py`.

use oxherd_gguf::{Tensor, TensorData};
use serde_json::json;

use crate::family::Case;

#[test]
fn mamba() {
    let case = Case::new("recurrent", "mamba");
    case.check();
    case.notices_key("ssm.dt_b_c_rms", true);
    case.refuses_option("/hidden_act", "gelu", "hidden_act");
    case.refuses_option("/expand", 1e30, "hidden_size times expand");
    case.refuses_option("/time_step_rank", "full", "time_step_rank");
    case.refuses_key("ssm.conv_kernel", 0_u32, "ssm.conv_kernel is 0");
    case.refuses_key("ssm.state_size", 16_u32, "ssm_x.weight");
    case.refuses_key("ssm.inner_size", u32::MAX, "ssm.inner_size");
}

#[test]
fn falcon_mamba() {
    let case = Case::new("recurrent", "falcon_mamba");
    case.check();
    case.notices_key("ssm.dt_b_c_rms", false);
}

#[test]
fn falcon_mamba_with_biases_and_its_own_epsilon() {
    let case = Case::new("recurrent", "falcon_mamba_wide");
    case.check();
    case.notices_option("/mixer_rms_eps", 1e-6);
}

#[test]
fn mamba2() {
    let case = Case::new("recurrent", "mamba2");
    case.check();
    case.notices_option("/layer_norm_epsilon", 0.1);
    case.with_option("/time_step_limit", json!([0.0, {"__float__": "Infinity"}])).unwrap();
    case.refuses_option("/time_step_limit", json!([0.0, 0.1]), "time_step_limit");
    case.refuses_option("/head_dim", 24, "divided among the 6 heads");
    case.refuses_option("/n_groups", 4, "a divisor of the 6 heads");
    case.refuses_key("ssm.time_step_rank", 7_u32, "a divisor of the 120 inner columns");
}

#[test]
fn rwkv6() {
    let case = Case::new("recurrent", "rwkv6");
    case.check();
    case.notices_key("rescale_every_n_layers", 3_u32);
    case.notices_key("rescale_every_n_layers", 0_u32);
    // The converter's halved weights make up for the halved stream.
    case.with_option("/rescale_every", 0).unwrap().check();
    case.refuses_option("/head_size_divisor", 4, "head_size_divisor");
    case.refuses_option("/attention_hidden_size", 96, "attention_hidden_size");
    case.refuses_key("wkv.head_size", 20_u32, "a divisor of the 48 columns");
    case.refuses_key("token_shift_count", 1_u32, "token_shift_count");
}

#[test]
fn rwkv6_with_a_tensor_for_each_blend() {
    let mut case = Case::new("recurrent", "rwkv6");
    let fused: Vec<_> = case.tensors.extract_if(.., |it| it.name.contains("lerp_fused")).collect();
    assert_eq!(fused.len(), 5);
    for all in fused {
        let parts = all.data.bytes().unwrap().chunks(all.data.len() / 5);
        case.tensors.extend(["w", "k", "v", "r", "g"].into_iter().zip(parts).map(|(blend, bytes)| Tensor {
            name: all.name.replace("fused", blend),
            data_type: all.data_type,
            shape: vec![all.shape[0]],
            data: TensorData::from_bytes(bytes.to_vec()),
        }));
    }
    case.check();
}
