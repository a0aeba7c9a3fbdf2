//! What a converted file holds.

use std::{fs, ops::ControlFlow};

use oxherd_convert::{Error, Options, check_config, convert, open, open_with};
use oxherd_gguf::{LoadMode, Tensor};
use oxherd_quant::{
    DataType::{BF16, F16, F32, Q8_0},
    decode,
};

use crate::checkpoint::Checkpoint;

fn bytes(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.data.len()];
    tensor.data.read_at(0, &mut bytes).unwrap();
    bytes
}

#[test]
fn vectors_stay_f32_and_odd_rows_fall_back_to_f16() {
    let checkpoint = Checkpoint::new("biases");
    checkpoint.save(BF16, 1);
    for (asked, matrix, odd, code) in [
        (Some(Q8_0), Q8_0, F16, 7),
        (None, BF16, BF16, 32),
        (Some(F16), F16, F16, 1),
        (Some(F32), F32, F32, 0),
    ] {
        let file = checkpoint.convert(asked).unwrap();
        let names =
            ["blk.0.attn_q.weight", "blk.1.ffn_down.weight", "blk.0.attn_q.bias", "output_norm.weight"];
        assert_eq!(names.map(|name| file.tensor(name).unwrap().data_type), [matrix, odd, F32, F32]);
        assert_eq!(file.metadata.require::<u32>("general.file_type").unwrap(), code);
        assert_eq!(file.metadata.require::<&str>("general.name").unwrap(), "petit modèle");
        assert_eq!(file.metadata.require::<&str>("tokenizer.ggml.model").unwrap(), "none");
    }
}

#[test]
fn opening_gives_what_converting_writes() {
    let checkpoint = Checkpoint::new("llama3");
    let file = checkpoint.save(F16, 3).convert(None).unwrap();
    let (metadata, tensors) = open(&checkpoint.folder()).unwrap();
    assert_eq!(metadata, file.metadata);
    let contents =
        |tensor: &Tensor| (tensor.name.clone(), tensor.data_type, tensor.shape.clone(), bytes(tensor));
    assert!(tensors.iter().map(contents).eq(file.tensors().iter().map(contents)));
}

#[test]
fn rows_are_paired_across_the_pieces_of_a_large_tensor() {
    let (heads, head_width) = (1000, 10);
    let mut checkpoint = Checkpoint::new("defaults");
    let config = &mut checkpoint.case["config"];
    (config["num_attention_heads"], config["head_dim"]) = (heads.into(), head_width.into());
    config["num_key_value_heads"] = 1.into();
    for layer in 0..2 {
        let rows = heads * head_width;
        for (part, shape) in [("q", [rows, 64]), ("k", [10, 64]), ("v", [10, 64]), ("o", [64, rows])] {
            checkpoint.set(&format!("model.layers.{layer}.self_attn.{part}_proj.weight"), &shape);
        }
    }
    let file = checkpoint.save(BF16, 1).convert(Some(F16)).unwrap();
    let stored = &checkpoint.tensors["model.layers.1.self_attn.q_proj.weight"].1;
    let mut written = vec![0.0; stored.len()];
    decode(F16, &bytes(file.tensor("blk.1.attn_q.weight").unwrap()), &mut written).unwrap();
    let expected = stored.chunks(head_width * 64).flat_map(|head| {
        [0, 5, 1, 6, 2, 7, 3, 8, 4, 9].into_iter().flat_map(move |row| &head[row * 64..][..64])
    });
    assert!(written.iter().eq(expected));
}

#[test]
fn a_byte_order_mark_and_saved_frequencies_change_nothing() {
    let mut checkpoint = Checkpoint::new("tied");
    checkpoint.save(F32, 2).convert(None).unwrap();
    let clean = fs::read(checkpoint.output()).unwrap();
    checkpoint.set("model.layers.0.self_attn.rotary_emb.inv_freq", &[8]);
    checkpoint.save(F32, 2);
    for name in ["config.json", "model.safetensors.index.json"] {
        let path = checkpoint.folder().join(name);
        fs::write(&path, format!("\u{feff}{}\r\n", fs::read_to_string(&path).unwrap())).unwrap();
    }
    checkpoint.convert(None).unwrap();
    assert!(fs::read(checkpoint.output()).unwrap() == clean);
}

#[test]
fn the_configuration_is_checked_with_no_other_file() {
    let mut checkpoint = Checkpoint::new("yarn");
    check_config(&checkpoint.save(F32, 0).folder()).unwrap();
    checkpoint.case["config"]["hidden_act"] = "relu".into();
    assert!(check_config(&checkpoint.save(F32, 0).folder()).unwrap_err().to_string().contains("relu"));
}

#[test]
fn progress_reaches_its_total_and_cancelling_keeps_the_old_file() {
    let checkpoint = Checkpoint::new("tied");
    let (folder, output) = (checkpoint.save(F32, 1).folder(), checkpoint.output());
    fs::write(&output, "old").unwrap();
    let cancelled = convert(&folder, &output, &Options::default(), &mut |_, _| ControlFlow::Break(()));
    assert!(matches!(cancelled, Err(Error::Cancelled)));
    assert_eq!(fs::read(&output).unwrap(), b"old");

    let mut reports = Vec::new();
    let mut note = |done, total| {
        reports.push((done, total));
        ControlFlow::Continue(())
    };
    convert(&folder, &output, &Options::default(), &mut note).unwrap();
    let total = checkpoint.tensors.values().map(|(_, values)| 4 * values.len() as u64).sum();
    assert!(reports.is_sorted());
    assert_eq!(reports.last(), Some(&(total, total)));
}

#[test]
fn opening_copies_only_the_tensors_that_change() {
    let checkpoint = Checkpoint::new("tied");
    let (_, tensors) = open_with(&checkpoint.save(BF16, 1).folder(), LoadMode::None).unwrap();
    for Tensor { name, data, .. } in tensors {
        let changes = ["attn_q.weight", "attn_k.weight", "norm.weight"].iter().any(|end| name.ends_with(end));
        assert_eq!(data.bytes().is_some(), changes, "{name}");
    }
}
