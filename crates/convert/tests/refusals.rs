//! Bad input names its cause and leaves no file.

use std::{fs, ops::ControlFlow, path::Path};

use oxherd_convert::{Error, Options, convert};
use oxherd_quant::DataType::{self, BF16, F16, F32, Q4K, Q8_0};

use crate::checkpoint::Checkpoint;

const UP: &str = "model.layers.1.mlp.up_proj.weight";
const INDEX: &str = "model.safetensors.index.json";

#[track_caller]
fn assert_refused(checkpoint: &Checkpoint, data_type: Option<DataType>, text: &str) {
    let message = checkpoint.convert(data_type).map(drop).expect_err(text).to_string();
    assert!(message.contains(text), "{message:?} should contain {text:?}");
    assert!(checkpoint.left_nothing());
}

#[test]
fn values_that_cannot_be_stored() {
    let mut checkpoint = Checkpoint::new("tied");
    for (value, asked, text) in [
        (f32::NAN, None, "it holds a NaN"),
        (f32::NAN, Some(Q8_0), "it holds a NaN"),
        (f32::INFINITY, Some(F32), "it holds a NaN or an infinity"),
        (131_072.0, Some(F16), "the value 1.31072e5 cannot be stored as F16"),
    ] {
        checkpoint.tensors.get_mut(UP).unwrap().1[100] = value;
        assert_refused(checkpoint.save(BF16, 1), asked, &format!("{UP}: {text}"));
    }
    assert_refused(&checkpoint, Some(Q4K), "cannot convert to Q4_K");
}

#[test]
fn a_value_that_rounds_to_infinity_in_bf16() {
    let mut checkpoint = Checkpoint::new("tied");
    checkpoint.tensors.get_mut(UP).unwrap().1[0] = f32::MAX;
    assert_refused(checkpoint.save(F32, 1), Some(BF16), UP);
}

#[test]
fn tensors_that_do_not_fit_the_configuration() {
    let mut checkpoint = Checkpoint::new("defaults");
    checkpoint.set("model.layers.0.self_attn.q_norm.weight", &[16]);
    assert_refused(
        checkpoint.save(F32, 1),
        None,
        "no use for tensor \"model.layers.0.self_attn.q_norm.weight\"",
    );
    checkpoint.tensors.remove("lm_head.weight");
    assert_refused(checkpoint.save(F32, 1), None, "lacks tensor lm_head.weight, of shape [53, 64]");
    checkpoint.set(UP, &[64, 70]);
    assert_refused(checkpoint.save(F32, 1), None, "has shape [64, 70], but config.json calls for [70, 64]");
}

#[test]
fn damaged_weights() {
    let checkpoint = Checkpoint::new("tied");
    assert_refused(&checkpoint, None, "it has no config.json");
    assert_refused(checkpoint.save(F32, 0), None, "neither model.safetensors nor");
    let path = checkpoint.save(F32, 1).folder().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    let at = whole.windows(3).position(|bytes| bytes == b"F32").unwrap();
    let retyped = |name: &[u8]| [&whole[..at], name, &whole[at + 3..]].concat();
    for (bytes, text) in [
        (&[][..], "cut short"),
        (&whole[..100], "cut short"),
        (&whole[..whole.len() - 1], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "not a safetensors file"),
        (&retyped(b"F16"), "header is not valid"),
        (&retyped(b"I32"), "its type is I32"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_refused(&checkpoint, None, text);
    }
    fs::write(checkpoint.folder().join("config.json"), "{").unwrap();
    assert_refused(&checkpoint, None, "config.json: EOF");
}

#[test]
fn a_damaged_index() {
    let checkpoint = Checkpoint::new("tied");
    let folder = checkpoint.save(F32, 2).folder();
    let index = fs::read_to_string(folder.join(INDEX)).unwrap();
    fs::copy(folder.join("model-0.safetensors"), folder.join("copy.safetensors")).unwrap();
    for (changed, text) in [
        (index.replace("model-1", "model-7"), "model-7.safetensors"),
        (index.replace("model-1", "../model-1"), "not a file within the folder"),
        (index.replace("model-1", "model-0"), "which \"model-0.safetensors\" lacks"),
        (index.replacen("model-0", "copy", 1), "another shard also holds"),
        ("[]".to_owned(), "no weight_map"),
    ] {
        fs::write(folder.join(INDEX), changed).unwrap();
        assert_refused(&checkpoint, None, text);
    }
}

#[test]
fn an_output_that_is_an_input() {
    let checkpoint = Checkpoint::new("tied");
    let folder = checkpoint.save(F32, 2).folder();
    let to =
        |output: &Path| convert(&folder, output, &Options::default(), &mut |_, _| ControlFlow::Continue(()));
    let mut outputs =
        vec![folder.join("config.json"), folder.join(INDEX), folder.join("./model-1.safetensors")];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(folder.join("model-0.safetensors"), checkpoint.output()).unwrap();
        outputs.push(checkpoint.output());
    }
    for output in &outputs {
        assert!(matches!(to(output), Err(Error::OutputIsInput(_))), "{output:?}");
    }
    // An earlier result in the same folder is no input.
    let beside = folder.join("model.gguf");
    to(&beside).and_then(|()| to(&beside)).unwrap();
}
