//! `quantize`, in llama.cpp's spellings too.

use crate::Desk;

fn desk() -> Desk {
    let desk = Desk::new();
    let config = r#"{"model_type": "llama", "vocab_size": 40, "hidden_size": 256, "intermediate_size": 96,
        "num_hidden_layers": 1, "num_attention_heads": 4}"#;
    desk.write("config.json", config);
    desk.run("random config.json f16.gguf F16").ok();
    desk
}

#[test]
fn every_spelling_gives_the_same_file() {
    let desk = desk();
    let outcome = desk.run("quantize f16.gguf a.gguf Q4_K_M");
    assert!(outcome.err.contains("warning: blk.0.ffn_down.weight: Q8_0 in place of Q6_K"), "{outcome:?}");
    assert!(outcome.ok().starts_with("a.gguf  12 tensors"));
    desk.run("quantize f16.gguf b.gguf 15 3").ok();
    desk.run("quantize -t 1 f16.gguf q4_k").ok();
    desk.run("quantize a.gguf c.gguf copy").ok();
    for name in ["b.gguf", "ggml-model-Q4_K_M.gguf", "c.gguf"] {
        assert!(desk.read(name) == desk.read("a.gguf"), "{name}");
    }
    assert!(desk.logits("-m a.gguf --tokens 1,2").1.iter().all(|logit| logit.is_finite()));
}

#[test]
fn a_dry_run_lists_the_types_and_writes_nothing() {
    let desk = desk();
    desk.write("types.txt", "\u{feff}attn_q=Q8_0\r\n\r\nffn_up=q5_1 attn_k=f16\r\n");
    let before = desk.names();
    let outcome =
        desk.run("quantize --dry-run --tensor-type-file types.txt --leave-output-tensor f16.gguf IQ2_M");
    assert!(outcome.err.contains("needs an importance matrix"));
    let table = outcome.ok();
    for (name, to) in
        [("blk.0.attn_q", "Q8_0"), ("blk.0.ffn_up", "Q5_1"), ("blk.0.ffn_gate", "IQ2_S"), ("output", "F16")]
    {
        let line = table.lines().find(|line| line.starts_with(&format!("{name}.weight"))).unwrap();
        assert!(line.contains(&format!("F16 -> {to} ")), "{line}");
    }
    assert_eq!(desk.names(), before);
}

#[test]
fn it_splits_and_sets_keys() {
    let desk = desk();
    desk.run("quantize f16.gguf whole.gguf Q8_0").ok();
    desk.run("quantize f16.gguf a.gguf Q8_0 --split-max-tensors 5 --override-kv general.name=str:ox").ok();
    desk.run("quantize --keep-split a-00001-of-00003.gguf b.gguf Q8_0").ok();
    assert_eq!(desk.logits("-m b-00001-of-00003.gguf --tokens 1"), desk.logits("-m whole.gguf --tokens 1"));
    assert!(desk.run("inspect b-00002-of-00003.gguf").ok().contains("\"ox\""));
}

#[test]
fn mistakes_name_their_remedy() {
    let desk = desk();
    desk.write("types.txt", "attn_q=q8_0");
    desk.run("quantize f16.gguf q4.gguf Q4_0").ok();
    let before = desk.names();
    for (line, code, text) in [
        ("f16.gguf out.gguf IQ2_XS", 1, "with --imatrix"),
        ("q4.gguf out.gguf Q8_0", 1, "with --allow-requantize"),
        ("f16.gguf f16.gguf Q8_0", 1, "own files"),
        ("f16.gguf types.txt Q8_0 --tensor-type-file types.txt", 1, "own files"),
        ("f16.gguf out.gguf Q8_0 --imatrix config.json", 1, "not an importance matrix"),
        ("f16.gguf out.gguf Q9", 2, "not a mix"),
        ("f16.gguf out.gguf", 2, "not a mix"),
        ("f16.gguf out.gguf Q8_0 many", 2, "number of threads"),
        ("f16.gguf out.gguf Q8_0 --tensor-type attn_q", 2, "REGEX=TYPE"),
        ("f16.gguf out.gguf Q8_0 --tensor-type (=q8_0", 2, "unclosed group"),
        ("f16.gguf out.gguf COPY --pure", 2, "changes no tensor"),
    ] {
        desk.run(&format!("quantize {line}")).fails(code, text);
    }
    assert_eq!(desk.names(), before);
}
