//! The scales that NVFP4 and F8_E4M3 files keep beside their matrices.

use oxherd_gguf::{DataType, Tensor, TensorData};
use oxherd_quant::decode;

use crate::{
    family::{Case, TOLERANCE, cpu},
    random::every_case,
};

/// The matrices for which llama.cpp loads a scale.
#[rustfmt::skip]
const SCALED: [&str; 21] = [
    "attn_q", "attn_k", "attn_v", "attn_output", "attn_qkv", "attn_gate", "ffn_gate", "ffn_up", "ffn_down",
    "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps",
    "ffn_gate_up_exps", "ssm_in", "ssm_out", "ssm_alpha", "ssm_beta", "output",
];

fn floats(name: String, shape: &[usize], values: &[f32]) -> Tensor {
    let data = TensorData::from_bytes(values.iter().flat_map(|value| value.to_le_bytes()).collect());
    Tensor { name, data_type: DataType::F32, shape: shape.to_vec(), data }
}

/// Divides each matrix, and each expert's, by a factor of its own, and returns the tensors that undo it.
fn take_out_scales(case: &mut Case) -> Vec<Tensor> {
    let names: Vec<_> = case.tensors.iter().map(|tensor| tensor.name.clone()).collect();
    let mut scales = Vec::new();
    for (index, tensor) in case.tensors.iter_mut().enumerate() {
        let Tensor { name, data_type, shape, data } = tensor.clone();
        let Some(stem) = name.strip_suffix(".weight") else { continue };
        let own =
            stem.strip_prefix("blk.").and_then(|rest| rest.split_once('.')).map_or(stem, |parts| parts.1);
        if !SCALED.contains(&own) || names.contains(&format!("{stem}.scale")) {
            continue;
        }
        let mut values = vec![0.0; shape.iter().product()];
        decode(data_type, data.bytes().unwrap(), &mut values).unwrap();
        let count = shape.get(2).copied().unwrap_or(1);
        let factors: Vec<f32> = (index..index + count).map(|at| [0.25, 4.0, 0.125][at % 3]).collect();
        for (matrix, factor) in values.chunks_mut(shape[0] * shape[1]).zip(&factors) {
            matrix.iter_mut().for_each(|value| *value /= factor);
        }
        scales.push(floats(format!("{stem}.scale"), &[count], &factors));
        if own != "ffn_gate_up_exps" {
            scales.push(floats(format!("{stem}.input_scale"), &[count], &vec![7.0; count]));
        }
        match own {
            "attn_k" => scales.push(floats(format!("{stem}.k_scale"), &[1], &[3.0])),
            "attn_v" => scales.push(floats(format!("{stem}.v_scale"), &[1], &[5.0])),
            _ => {}
        }
        *tensor = floats(name, &shape, &values);
    }
    scales
}

#[test]
fn every_architecture_applies_them() {
    let cpu = cpu();
    for (family, fixture) in every_case() {
        let name = fixture["name"].as_str().unwrap();
        let mut case = Case::new(&family, name);
        let scales = take_out_scales(&mut case);
        case.tensors.extend(scales);
        case.keep(&format!("scaled/{family}.{name}.gguf"));
        let error = case.error(&cpu, &case.model().unwrap_or_else(|error| panic!("{name}: {error}")));
        assert!(error < TOLERANCE, "{name} is off by {error} of the range");
    }
}

#[test]
fn each_kind_of_scale_counts_and_batching_changes_no_bit() {
    let mut case = Case::new("dense", "mixtral");
    let scales = take_out_scales(&mut case);
    case.tensors.extend(scales);
    case.check();
    for part in ["attn_q", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps", "output"] {
        let mut without = case.clone();
        without.tensors.retain(|tensor| !tensor.name.ends_with(&format!("{part}.scale")));
        case.notices(part, &without.model().unwrap());
    }
}
