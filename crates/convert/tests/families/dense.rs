//! The cases of `scripts/dense_fixture.py`.

use oxherd_gguf::{Tensor, TensorData};
use oxherd_models::Pooling;
use oxherd_quant::decode;

use crate::family::Case;

#[test]
fn llama() {
    let case = Case::new("dense", "llama");
    case.check();
    case.notices_the_other_pairing();
    case.notices_key("rope.freq_base", 500_f32);
    case.notices_option("/rms_norm_eps", 0.1);
    case.refuses_key("attention.head_count_kv", 4_u32, "a divisor of the 6 query heads");
    case.refuses_option("/hidden_act", "gelu", "hidden_act");
}

#[test]
fn mixtral() {
    let case = Case::new("dense", "mixtral");
    case.check();
    case.notices_the_other_pairing();
    case.notices_key("expert_used_count", 3_u32);
    case.refuses_key("expert_count", 4_u32, "ffn_gate_inp.weight has shape [48, 5]");
    case.refuses_option("/sliding_window", 16, "a window of 16");
}

#[test]
fn qwen2() {
    let case = Case::new("dense", "qwen2");
    case.check();
    case.notices_the_other_pairing();
    case.notices_key("rope.scaling.type", "none");
    let windowed = case.with_option("/use_sliding_window", true).unwrap();
    windowed.with_option("/sliding_window", 16).unwrap().refuses_option(
        "/max_window_layers",
        1,
        "a window of 16",
    );
}

#[test]
fn qwen3() {
    let case = Case::new("dense", "qwen3");
    case.check();
    case.notices_the_other_pairing();
    case.notices_key("attention.causal", false);
}

#[test]
fn qwen3_as_an_embedder_and_a_reranker() {
    for (name, pooling) in [("qwen3-embedding", Pooling::Last), ("qwen3-reranker", Pooling::Rank)] {
        let case = Case::new("dense", name);
        case.check();
        case.notices_the_other_pairing();
        assert_eq!(case.model().unwrap().info.pooling, Some(pooling));
    }
}

#[test]
fn gpt2() {
    let case = Case::new("dense", "gpt2");
    case.check();
    case.notices_option("/n_head", 3);
    case.refuses_option("/activation_function", "relu", "\"relu\"");
    case.refuses_option("/scale_attn_by_inverse_layer_idx", true, "scaled by layer");
    case.refuses_option("/n_inner", 71, "made from h.0.mlp.c_fc.weight, has shape [70, 48]");
}

#[test]
fn bloom() {
    let case = Case::new("dense", "bloom");
    case.check();
    case.notices_option("/n_head", 4);
    case.refuses_option("/apply_residual_connection_post_layernorm", true, "residuals");
    case.refuses_option("/n_head", 96, "a divisor");
}

#[test]
fn bitnet() {
    let mut case = Case::new("dense", "bitnet");
    case.check();
    case.notices_the_other_pairing();
    case.notices_option("/quantization_config", ());
    case.refuses_option("/quantization_config/quantization_mode", "offline", "already quantized");

    // Older files keep -1, 0 and 1 in each matrix, and its step in a tensor of its own.
    let data = |values: &[f32]| {
        TensorData::from_bytes(values.iter().flat_map(|value| value.to_le_bytes()).collect())
    };
    let mut scales = Vec::new();
    for tensor in
        case.tensors.iter_mut().filter(|tensor| tensor.name.starts_with("blk.") && tensor.shape.len() == 2)
    {
        let mut values = vec![0.0; tensor.shape.iter().product()];
        decode(tensor.data_type, tensor.data.bytes().unwrap(), &mut values).unwrap();
        let step = values.iter().copied().fold(0.0, f32::max);
        values.iter_mut().for_each(|value| *value /= step);
        assert!(values.iter().all(|value| [-1.0, 0.0, 1.0].contains(value)));
        tensor.data = data(&values);
        let name = tensor.name.replace(".weight", ".scale");
        scales.push(Tensor { name, data_type: tensor.data_type, shape: vec![1], data: data(&[step]) });
    }
    case.notices("no scales", &case.model().unwrap());
    case.tensors.extend(scales);
    case.check();
}

#[test]
fn bitnet_with_squared_relu() {
    let case = Case::new("dense", "bitnet-relu2");
    case.check();
    case.notices_key("hidden_activation", "silu");
}
