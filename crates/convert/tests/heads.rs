//! Draft heads, made up for the families' models, against what `scripts/heads_fixture.py` got from llama.cpp.

use std::ops::ControlFlow::Continue;

use oxherd_engine::{DEFAULT_CHUNK, Engine, Options, Run, Wanted};
use oxherd_gguf::{DataType, Metadata, Tensor, TensorData, Value};
use oxherd_models::{DECODER, LOGITS, RotaryOverrides, add_head, has_head};

use crate::{
    family::{Case, TOLERANCE, cpu},
    oracle::{cases, weights},
};

fn seeded(name: &str, shape: &[usize]) -> Tensor {
    let values = weights(name, shape.iter().product());
    let data = TensorData::from_bytes(values.into_iter().flat_map(f32::to_le_bytes).collect());
    Tensor { name: name.to_owned(), data_type: DataType::F32, shape: shape.to_vec(), data }
}

/// Adds a head whose layer is a copy of the last one that has the tensor `mark`.
fn with_next_token_head(mut case: Case, mark: &str, extras: &[&str]) -> Case {
    let info = case.model().unwrap().info;
    let (last, width) = (info.layers, info.width);
    let has_mark =
        |layer| case.tensors.iter().any(|tensor| tensor.name == format!("blk.{layer}.{mark}.weight"));
    let copied = format!("blk.{}.", (0..last).rfind(|&layer| has_mark(layer)).unwrap());
    let copy = |tensor: &Tensor| {
        Some(Tensor { name: format!("blk.{last}.{}", tensor.name.strip_prefix(&copied)?), ..tensor.clone() })
    };
    let mut added: Vec<_> = case.tensors.iter().filter_map(copy).collect();
    for name in ["eh_proj", "enorm", "hnorm"].iter().chain(extras) {
        let shape = match *name {
            "eh_proj" => vec![2 * width, width],
            "embed_tokens" | "shared_head_head" => vec![width, info.vocabulary],
            _ => vec![width],
        };
        added.push(seeded(&format!("blk.{last}.nextn.{name}.weight"), &shape));
    }
    case.tensors.extend(added);
    let key = "attention.recurrent_layers";
    if let Some(layers) = case.metadata.get::<Vec<bool>>(&format!("{}.{key}", info.architecture)).unwrap() {
        case = case.with_key(key, [layers, vec![false]].concat());
    }
    case.with_key("block_count", last as u32 + 1).with_key("nextn_predict_layers", 1_u32)
}

fn assistant(target: &Case) -> Case {
    const WIDTH: usize = 20;
    let (info, mut metadata) = (target.model().unwrap().info, Metadata::default());
    for (key, value) in target.metadata.iter().filter(|(key, _)| !key.contains("softcapping")) {
        let value = match value {
            // Of the model's layers, the last two: one with a window and one without.
            Value::Array(layers) if layers.len() == info.layers && !key.ends_with("pattern") => {
                layers.iter().last().unwrap()
            }
            value => value.clone(),
        };
        metadata.insert(key.replace("gemma4.", "gemma4-assistant."), value);
    }
    metadata.insert("general.architecture", "gemma4-assistant");
    let mut tensors = vec![
        seeded("token_embd.weight", &[WIDTH, info.vocabulary]),
        seeded("output_norm.weight", &[WIDTH]),
        seeded("nextn.pre_projection.weight", &[2 * info.width, WIDTH]),
        seeded("nextn.post_projection.weight", &[WIDTH, info.width]),
    ];
    let find = |name: &str| target.tensors.iter().find(|tensor| tensor.name == name).unwrap();
    tensors.push(find("rope_freqs.weight").clone());
    for layer in 0..2 {
        let like = |name| find(&format!("blk.{}.{name}.weight", info.layers - 2 + layer));
        let (queries, inner) = (like("attn_q").shape[1], like("ffn_up").shape[1]);
        let own = |name| format!("blk.{layer}.{name}.weight");
        let matrices = [
            ("attn_q", [WIDTH, queries]),
            ("attn_output", [queries, WIDTH]),
            ("ffn_gate", [WIDTH, inner]),
            ("ffn_up", [WIDTH, inner]),
            ("ffn_down", [inner, WIDTH]),
        ];
        tensors.extend(matrices.map(|(name, shape)| seeded(&own(name), &shape)));
        tensors.extend(
            ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"]
                .map(|name| seeded(&own(name), &[WIDTH])),
        );
        tensors.extend(
            ["attn_q_norm", "layer_output_scale"]
                .map(|name| Tensor { name: own(name), ..like(name).clone() }),
        );
    }
    let sizes = [
        ("block_count", 2),
        ("nextn_predict_layers", 2),
        ("attention.shared_kv_layers", 2),
        ("embedding_length", WIDTH),
        ("embedding_length_out", info.width),
        ("embedding_length_per_layer_input", 0),
    ];
    let case = Case { metadata, tensors, ..target.clone() }
        .with_key("attention.sliding_window_pattern", vec![true, false]);
    sizes.into_iter().fold(case, |case, (key, size)| case.with_key(key, size as u32))
}

/// Requires llama.cpp's logits for three guesses after a prompt, and the model's own logits unchanged.
fn check(name: &str, target: &Case, head: &Case) {
    target.keep(&format!("heads/{name}.gguf"));
    head.keep(&format!("heads/{name}.head.gguf"));
    let fixture = cases(include_str!("heads.jsonl"))
        .into_iter()
        .find(|case| case["name"] == name)
        .expect("no such case");
    let [prompt, fed] =
        ["prompt", "fed"].map(|key| serde_json::from_value::<Vec<u32>>(fixture[key].clone()).unwrap());
    assert!(has_head(&head.metadata, &head.tensors));
    let model = add_head(target.model().unwrap(), &head.metadata, &head.tensors, &RotaryOverrides::default())
        .unwrap();
    let [with, without] = [model, target.model().unwrap()].map(|model| {
        let options =
            Options { graph: DECODER, output: LOGITS, taps: &[], context: 200, chunk: DEFAULT_CHUNK };
        let mut engine = Engine::new(model.network, &cpu(), &options, &mut |_, _| Continue(())).unwrap();
        let (sequence, mut own, mut guessed) = (engine.create(), Vec::new(), Vec::new());
        let result = engine.step([Run::tokens(sequence, &prompt, Wanted::Last)], |piece| {
            own.extend_from_slice(piece.logits);
            Continue(())
        });
        let mut next = fed[1..].iter().copied();
        let choose = |logits: &[f32]| {
            guessed.extend_from_slice(logits);
            next.next()
        };
        result.and_then(|()| engine.guess(sequence, fed[0], fed.len(), choose)).unwrap();
        (own, guessed)
    });
    assert_eq!((&with.0, &without.1), (&without.0, &Vec::new()));
    let error = crate::family::distance(&with.1, &fixture["expected"]);
    assert!(error < TOLERANCE, "{name} is off by {error} of the range");
}

#[test]
fn qwen35() {
    let case = with_next_token_head(Case::new("hybrid", "qwen35"), "attn_q", &[]);
    check("qwen35", &case, &case);
}

#[test]
fn qwen35moe() {
    let case = with_next_token_head(Case::new("hybrid", "qwen35moe"), "attn_q", &["shared_head_norm"]);
    check("qwen35moe", &case, &case);
}

#[test]
fn deepseek2() {
    let extras = ["embed_tokens", "shared_head_norm", "shared_head_head"];
    let case = with_next_token_head(Case::new("experts", "deepseek_v3"), "ffn_gate_inp", &extras);
    check("deepseek2", &case, &case);
}

#[test]
fn gemma4() {
    let target = Case::new("windowed", "gemma4");
    let head = assistant(&target);
    check("gemma4", &target, &head);
    assert!(head.model().unwrap_err().to_string().contains("holds only a draft head"));
    let narrow = head.with_key("embedding_length_out", 9_u32);
    for (model, head, cause) in [
        (&Case::new("hybrid", "qwen35"), &head, "no draft head for a qwen35"),
        (&target, &narrow, "the model's width"),
    ] {
        let error =
            add_head(model.model().unwrap(), &head.metadata, &head.tensors, &RotaryOverrides::default());
        assert!(error.map(drop).expect_err(cause).to_string().contains(cause));
    }
}
