//! Each bad input exits 1, or 2 for usage, names its cause and leaves no file.

use std::fs;

use oxherd::gguf::TensorData;

use crate::{Desk, Outcome, tiny};

/// Checks that every command that loads weights refuses a model.
#[track_caller]
fn assert_refused(desk: &Desk, model: &str, cause: &str) {
    let before = desk.names();
    for command in ["run -p a", "bench tg1", "logits --tokens 1 -o out.npy"] {
        desk.run(&format!("{command} -m {model}")).fails(1, cause);
    }
    assert_eq!(desk.names(), before);
}

#[test]
fn damaged_files() {
    let desk = Desk::new();
    let good = desk.read("m.gguf");
    let after =
        |text: &str| good.windows(text.len()).position(|at| at == text.as_bytes()).unwrap() + text.len();
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    // A matrix's name is followed by its rank (4 bytes), two dimensions (8 each), type (4) and offset.
    let matrix = after("blk.1.attn_q.weight");
    let huge = (1_u64 << 62).to_le_bytes();
    for (bytes, cause) in [
        (Vec::new(), "empty"),
        (b"<html>Not found, as it happens</html>".to_vec(), "not a GGUF file"),
        (good[..200].to_vec(), "cut short"),
        (good[..good.len() - 100].to_vec(), "cut short"),
        (with(8, &huge), "4611686018427387904"),
        (with(16, &huge), "4611686018427387904"),
        (with(after("tokenizer.ggml.tokens") + 8, &huge), "4611686018427387904"),
        (with(matrix + 4, &[0; 8]), "zero dimension"),
        (with(matrix + 4, &[huge, huge].concat()), "overflows"),
        (with(matrix + 20, &[200]), "type"),
        (with(matrix + 24, &[0; 8]), "overlap"),
        (with(matrix - "1.attn_q.weight".len(), b"0"), "duplicate tensor"),
    ] {
        desk.write("bad.gguf", bytes);
        assert_refused(&desk, "bad.gguf", cause);
        desk.run("inspect bad.gguf").fails(1, cause);
        desk.run("tokenize -m bad.gguf -p a").fails(1, cause);
    }
}

#[test]
fn models_that_cannot_run() {
    let desk = Desk::new();
    desk.write_changed("bad.gguf", |metadata| metadata.insert("llama.attention.head_count", 0_u32));
    assert_refused(&desk, "bad.gguf", "llama.attention.head_count");
    desk.write_changed("bad.gguf", |metadata| metadata.insert("general.architecture", "unheard-of"));
    assert_refused(&desk, "bad.gguf", "\"unheard-of\" is not supported");
    assert_refused(&desk, "m.gguf --override-kv llama.block_count=int:1", "no use for tensor blk.1.");
    assert_refused(&desk, "m.gguf --override-kv llama.block_count=int:3", "lacks tensor blk.2.");
    assert_refused(&desk, "m.gguf --override-kv llama.blok_count=int:2", "llama.blok_count");
    assert_refused(&desk, ".", "no config.json");

    let mut tensors = tiny::model().tensors().unwrap();
    tensors[1].data = TensorData::from_bytes(f32::NAN.to_le_bytes().repeat(64));
    desk.write_gguf("bad.gguf", &tiny::metadata(), &tensors);
    assert_refused(&desk, "bad.gguf --check-tensors", &tensors[1].name);
    desk.run("inspect bad.gguf --check-tensors").fails(1, &tensors[1].name);
    desk.run("run -m bad.gguf -p a").fails(1, "NaN");
}

#[test]
fn missing_and_misnumbered_shards() {
    let desk = Desk::new();
    let [first, second, third] = desk.write_shards();
    assert_refused(&desk, &second, &format!("open the first, {first}"));
    fs::rename(desk.path(&third), desk.path(&second)).unwrap();
    assert_refused(&desk, &first, "misnumbered");
    fs::remove_file(desk.path(&second)).unwrap();
    assert_refused(&desk, &first, "shard 2 of 3 is missing");
}

#[test]
fn tokens_and_prompts_that_do_not_fit() {
    let desk = Desk::new();
    desk.write("long", "a ".repeat(1100));
    desk.write("huge", vec![b'a'; (16 << 20) + 1]);
    desk.write("latin-1", b"caf\xe9");
    desk.write("out.npy", "earlier work");
    for (line, cause) in [
        ("logits -o out.npy --tokens 1,287", "token id 287 is out of range: the vocabulary has 287 tokens"),
        ("logits -o out.npy --tokens -1", "token id -1 is out of range"),
        ("logits -o out.npy --tokens 4294967297", "token id 4294967297 is out of range"),
        ("logits -o out.npy --tokens 1,2,3 -c 2", "3 tokens do not fit in the context of 2"),
        ("run --raw -f long", "tokens do not fit in the context of 1024"),
        (
            "run --raw -p a -c 1",
            "2 tokens do not fit in the context of 1; shorten the input or raise the context with -c",
        ),
        ("bench tg1 tg32@1000", "1032 tokens do not fit in the context of 1024"),
        ("run", "the prompt is empty"),
        ("run -f missing", "cannot read missing"),
        ("run -f huge", "over the limit of 16 MiB"),
        ("run -f latin-1", "not UTF-8"),
        ("tokenize -f latin-1", "not UTF-8"),
    ] {
        desk.run(&format!("{line} -m m.gguf")).fails(1, cause);
    }
    assert_eq!(desk.read("out.npy"), b"earlier work");
}

#[test]
fn an_output_never_replaces_an_input() {
    let desk = Desk::new();
    let [first, _, third] = desk.write_shards();
    desk.write_checkpoint("checkpoint");
    for (command, output) in [
        ("logits --tokens 1 -m m.gguf -o", "./m.gguf"),
        (&format!("logits --tokens 1 -m {first} -o"), &third),
        ("logits --tokens 1 -m checkpoint -o", "checkpoint/model.safetensors"),
        ("convert checkpoint", "checkpoint/model.safetensors"),
    ] {
        let before = desk.read(output);
        desk.run(&format!("{command} {output}")).fails(1, "own files");
        assert_eq!(desk.read(output), before);
    }
}

#[test]
fn devices_that_this_build_lacks() {
    let desk = Desk::new();
    for option in ["--device gpu", "--device cuda", "-ngl 99", "-ngl all"] {
        assert_refused(&desk, &format!("m.gguf {option}"), "only the CPU");
    }
    Outcome::of(desk.command("run -m m.gguf -p a").env("OXHERD_ISA", "mmx")).fails(1, "OXHERD_ISA");
}

#[test]
fn mistakes_in_usage() {
    let desk = Desk::new();
    for (line, cause) in [
        ("walk", "walk"),
        ("run -mg 0", "-mg"),
        ("run -p", "--prompt"),
        ("run -p a -f b", "--file"),
        ("run -p a --raw -sys b", "--raw"),
        ("run -p a -m m.gguf -hf a/b", "--hf-repo"),
        ("run -p a -hff m.gguf", "--hf-repo"),
        ("run -p a -m m.gguf -hff m.gguf", "--hf-file"),
        ("run -p a --top-p 2", "top-p"),
        ("run -p a --temp nan", "temperature"),
        ("run -p a -s -2", "--seed"),
        ("run -p a --spec ngram", "ngram"),
        ("run -p a --spec-type draft", "draft"),
        ("run -p a --prio 9", "priority"),
        ("run -p a -Cr 3", "range"),
        ("run -p a --rope-scale 0", "--rope-scale"),
        ("run -p a --override-kv a=1", "KEY=TYPE:VALUE"),
        ("logits --tokens 1,,2 -o out.npy", "not a token id"),
        ("logits --tokens 1 -o out.npy --chunk 0", "--chunk"),
        ("bench pp0", "pp512"),
    ] {
        desk.run(line).fails(2, cause);
    }
}
