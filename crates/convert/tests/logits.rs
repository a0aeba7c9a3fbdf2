//! Logits against transformers'.

use oxherd_gguf::{Metadata, Tensor};
use oxherd_models::{LOGITS, RotaryOverrides, Tensors, build};
use oxherd_quant::DataType::{BF16, F16, F32};
use serde_json::Value;

use crate::{
    checkpoint::{Checkpoint, all_cases},
    oracle::{TOLERANCE, distance, run},
};

fn logits(metadata: &Metadata, tensors: &[Tensor]) -> Vec<f32> {
    run(build(metadata, Tensors::File(tensors), &RotaryOverrides::default()).unwrap().network, LOGITS)
}

#[test]
fn converted_and_opened_checkpoints_match() {
    // The weights are exact in all three types, so one set of logits serves every pair of them.
    let types = [F32, F16, BF16];
    for (index, case) in all_cases().iter().enumerate() {
        let checkpoint = Checkpoint::new(case["name"].as_str().unwrap());
        let file =
            checkpoint.save(types[index % 3], 1 + index % 4).convert(Some(types[index / 3 % 3])).unwrap();
        let converted = logits(&file.metadata, file.tensors());
        let error = distance(&converted, case);
        assert!(error < TOLERANCE, "{} is off by {error}", case["name"]);

        let (metadata, tensors) = oxherd_convert::open(&checkpoint.folder()).unwrap();
        assert_eq!(logits(&metadata, &tensors), converted, "{}", case["name"]);
    }
}

#[test]
fn the_comparison_notices_a_rotary_option_that_is_dropped() {
    for (name, option) in [
        ("tied", "/rope_theta"),
        ("linear", "/rope_scaling"),
        ("new spelling", "/rope_parameters/rope_theta"),
        ("yarn", "/rope_parameters/original_max_position_embeddings"),
        ("yarn ramp", "/rope_scaling/beta_fast"),
        ("yarn ramp", "/rope_scaling/beta_slow"),
        ("yarn ramp", "/rope_scaling/truncate"),
        ("yarn attention factor", "/rope_scaling/attention_factor"),
        ("yarn mscale", "/rope_scaling/mscale"),
        ("llama3", "/rope_scaling"),
    ] {
        let mut checkpoint = Checkpoint::new(name);
        *checkpoint.case["config"].pointer_mut(option).unwrap() = Value::Null;
        let (metadata, tensors) = oxherd_convert::open(&checkpoint.save(F32, 1).folder()).unwrap();
        let error = distance(&logits(&metadata, &tensors), &checkpoint.case);
        assert!(error > 5.0 * TOLERANCE, "{name} without {option} is off by only {error}");
    }
}
