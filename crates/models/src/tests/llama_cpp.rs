//! Logits against llama.cpp's, from `scripts/models_fixture.py`.

use oxherd_gguf::{Metadata, Tensor, TensorData};
use oxherd_graph::{Activation, Pairing};
use oxherd_quant::DataType;
use serde_json::Value;

use super::oracle::{TOLERANCE, cases, distance, run, weights};
use crate::{
    Error, LOGITS, RotaryOverrides, TensorRequest, Tensors,
    architectures::{Architecture, named},
    blocks::{Attention, Decoder, FeedForward, Layer, Normalization, Rotary},
    loader::{Loader, load},
    tensors::Supplied,
};

/// `llama` with the other pairing, which is llama.cpp's `qwen2`.
fn halves(model: &mut Loader) -> Result<(), Error> {
    let (norm, rotary) = (Normalization::rms(model)?, Rotary::new(model, Pairing::Halves)?);
    let layers = Layer::each(model, |layer| {
        let mixer = Attention { rotary: Some(rotary), ..Attention::new(model, layer)? };
        Ok(Layer::new(norm, mixer, FeedForward::gated(model, layer, Activation::Silu)?))
    })?;
    Decoder::new(norm).build(model, &layers).map(drop)
}

fn keys(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

fn names(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().map(|name| name.as_str().unwrap())
}

/// How far our logits are from the case's, with one of its settings left out.
fn error(common: &Value, case: &Value, without: &str) -> Result<f32, Error> {
    let mut metadata = Metadata::default();
    for (key, value) in keys(common).chain(keys(&case["keys"]).filter(|&(key, _)| key != without)) {
        let key = format!("llama.{key}");
        match value {
            Value::String(text) => metadata.insert(key, text.as_str()),
            Value::Array(_) => {
                metadata.insert(key, serde_json::from_value::<Vec<i32>>(value.clone()).unwrap())
            }
            _ if value.is_u64() => metadata.insert(key, value.as_u64().unwrap()),
            _ => metadata.insert(key, value.as_f64().unwrap() as f32),
        }
    }
    let option = |name: &str| case["overrides"].get(name).filter(|_| name != without);
    let number = |name| option(name).map(|value| value.as_f64().unwrap() as f32);
    let overrides = RotaryOverrides {
        scaling: option("scaling").map(|name| name.as_str().unwrap().parse().unwrap()),
        freq_base: number("freq_base"),
        freq_scale: number("freq_scale"),
        yarn_ext_factor: number("yarn_ext_factor"),
        yarn_attn_factor: number("yarn_attn_factor"),
        yarn_beta_fast: number("yarn_beta_fast"),
        yarn_beta_slow: number("yarn_beta_slow"),
        yarn_orig_ctx: number("yarn_orig_ctx").map(|length| length as u32),
    };
    let mut supply = |request: &TensorRequest| {
        let TensorRequest { name, shape, required } = request.clone();
        let listed = names(&case["optional"]).any(|end| end != without && name.ends_with(end));
        // llama.cpp's `llama` takes no bias on the logits.
        let present = required || (listed && name != "output.bias");
        let bytes = weights(&name, shape.iter().product()).into_iter().flat_map(f32::to_le_bytes).collect();
        present.then(|| Tensor { name, data_type: DataType::F32, shape, data: TensorData::from_bytes(bytes) })
    };
    let llama = named("llama")?;
    let swapped = (case["architecture"] == "qwen2") != (without == "the pairing");
    let architecture = Architecture { build: if swapped { halves } else { llama.build }, ..*llama };
    let model =
        load(&architecture, &metadata, &mut Supplied::new(Tensors::Callback(&mut supply)), &overrides)?;
    Ok(distance(&run(model.network, LOGITS), case))
}

#[test]
fn logits_match() {
    let cases = cases(include_str!("llama_cpp.jsonl"));
    for case in &cases[1..] {
        let error = error(&cases[0], case, "").unwrap();
        assert!(error < TOLERANCE, "{} is off by {error}", case["name"]);
    }
}

#[test]
fn the_comparison_notices_any_setting_that_is_dropped() {
    let cases = cases(include_str!("llama_cpp.jsonl"));
    for case in &cases[1..] {
        let settings = keys(&case["keys"]).chain(keys(&case["overrides"])).map(|(key, _)| key);
        for setting in settings.chain(names(&case["optional"])).chain(["the pairing"]) {
            let error = error(&cases[0], case, setting).unwrap_or(f32::INFINITY);
            let inert = names(&case["inert"]).any(|name| name == setting);
            let as_expected = if inert { error < TOLERANCE } else { error > 5.0 * TOLERANCE };
            assert!(as_expected, "{} without {setting} is off by {error}", case["name"]);
        }
    }
}
