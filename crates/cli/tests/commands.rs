//! `logits`, `bench`, `tokenize`, `inspect` and `convert`.

use std::ops::ControlFlow::Continue;

use oxherd::{LoadOptions, Model, gguf::Value};
use serde_json::{Value as Json, json};

use crate::{
    Desk, Outcome,
    tiny::{self, BOS, BYTES, EOS, VOCABULARY, WORDS},
};

#[test]
fn logits_writes_the_librarys_values_as_npy() {
    let desk = Desk::new();
    let mut expected = Vec::new();
    let mut model = Model::load(desk.path("m.gguf"), &LoadOptions::default()).unwrap();
    let result = model.logits(&[1, 2, 3], |rows| {
        expected.extend_from_slice(rows);
        Continue(())
    });
    result.unwrap();

    desk.write_changed("odd.gguf", |metadata| metadata.insert("tokenizer.ggml.model", "unheard-of"));
    for model in ["m.gguf", "odd.gguf --chunk 2", &desk.write_shards()[0]] {
        let (header, values) = desk.logits(&format!("--tokens 1,2,3 -m {model}"));
        let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': (3, {VOCABULARY}), }}");
        assert_eq!((header.trim_end(), (10 + header.len()) % 64), (&*fields, 0));
        assert_eq!(values, expected);
    }
}

#[test]
fn each_rotary_option_reaches_the_model() {
    let desk = Desk::new();
    let logits = |options: &str| desk.logits(&format!("-m m.gguf --tokens 1,2,3,4,5,6 {options}")).1;
    assert_eq!(logits("--rope-scale 4"), logits("--rope-freq-scale 0.25"));
    assert_eq!(logits("--rope-freq-base 500"), logits("--override-kv llama.rope.freq_base=float:500"));
    let yarn =
        ["", "--yarn-orig-ctx 64", "--yarn-ext-factor 0.5", "--yarn-beta-fast 4", "--yarn-beta-slow 8"];
    let yarn = yarn.map(|option| format!("--rope-scaling yarn --rope-scale 4 {option}"));
    let mut seen = Vec::new();
    let plain = ["", "--rope-scale 4", "--rope-freq-base 500", "--yarn-attn-factor 2"];
    for options in plain.into_iter().chain(yarn.iter().map(String::as_str)) {
        let values = logits(options);
        assert!(!seen.contains(&values), "{options}");
        seen.push(values);
    }
}

#[test]
fn each_cache_type_reaches_the_model() {
    let desk = Desk::new();
    let logits = |options: &str| desk.logits(&format!("-m m.gguf --tokens 1,2,3,4,5,6 {options}")).1;
    let mut seen = vec![logits("")];
    assert_eq!(logits("--cache-type-k f16 --cache-type-v F16"), seen[0]);
    for options in ["f32", "bf16", "q8_0", "q4_0"]
        .iter()
        .flat_map(|name| ["-ctk", "-ctv"].map(|o| format!("{o} {name}")))
    {
        let values = logits(&options);
        assert!(!seen.contains(&values), "{options}");
        seen.push(values);
    }
    let refusal = desk.run("logits -m m.gguf --tokens 1 -o out.npy -ctv iq4_nl");
    assert!(refusal.err.contains("use f32, f16, bf16, q8_0 or q4_0"), "{refusal:?}");
}

#[test]
fn bench_prints_a_line_a_case() {
    let desk = Desk::new();
    tiny::model().write(&desk.path("bare.gguf")).unwrap();
    let cases = ["pp16", "tg4", "tg3x4", "pp5x2@70"];
    let out = desk.run(&format!("bench -m bare.gguf --json {}", cases.join(" "))).ok();
    let rows: Vec<Json> = out.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(rows.iter().map(|row| &row["case"]).collect::<Vec<_>>(), cases);
    assert!(rows.iter().all(|row| row["tokens_per_second"].as_f64().unwrap() > 0.0));

    let outcome = Outcome::of(desk.command("bench -m bare.gguf --runs 1 tg2").env("OXHERD_ISA", "portable"));
    assert!(outcome.err.contains("portable"), "{outcome:?}");
    assert_eq!(
        outcome.ok().lines().map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(),
        ["case", "tg2"]
    );
}

#[test]
fn tokenize_takes_the_exact_text_and_a_file_with_no_tensors() {
    let desk = Desk::new();
    desk.write_gguf("vocabulary.gguf", &tiny::metadata(), &[]);
    desk.write("text", "a\\n\r\n</s>");
    let ids = |options: &str| -> Vec<u32> {
        serde_json::from_str(&desk.run(&format!("tokenize -m vocabulary.gguf -f text {options}")).ok())
            .unwrap()
    };
    let bytes = |text: &str| text.bytes().map(|byte| BYTES + u32::from(byte)).collect::<Vec<_>>();
    assert_eq!(ids(""), [vec![BOS, WORDS], bytes("\\n\r\n"), vec![EOS]].concat());
    assert_eq!(ids("--no-bos --no-parse-special"), [vec![WORDS], bytes("\\n\r\n</s>")].concat());
    assert_eq!(desk.pipe("tokenize -m m.gguf --no-bos", "").ok(), "[]\n");
}

#[test]
fn inspect_shows_any_architecture_with_control_characters_escaped() {
    const STEERING: &str = "a\x1b[2J\u{9b}\u{202e}\n";
    let desk = Desk::new();
    let (mut metadata, mut tensors) = (tiny::metadata(), tiny::model().tensors().unwrap());
    metadata.insert("general.architecture", "unheard-of");
    metadata.insert(STEERING, STEERING);
    metadata.insert("floats", vec![0.1_f32, f32::NAN]);
    metadata.insert("bytes", Value::Bytes(vec![255]));
    tensors[1].name = STEERING.to_owned();
    desk.write_gguf("odd.gguf", &metadata, &tensors);

    let (table, line) = (desk.run("inspect odd.gguf").ok(), desk.run("inspect -m odd.gguf --json").ok());
    assert!(!format!("{table}{line}").contains(['\x1b', '\u{9b}', '\u{202e}']));
    assert!(table.contains("unheard-of") && table.contains(&format!("[64, {VOCABULARY}]")), "{table}");
    let json: Json = line.parse().unwrap();
    let values = [STEERING, "floats", "bytes", "llama.block_count"].map(|key| json["metadata"][key].clone());
    assert_eq!(values, [json!(STEERING), json!([0.1, "NaN"]), json!({"bytes": [255]}), json!(2)]);
    assert_eq!(json["tensors"][1], json!({"name": STEERING, "type": "F32", "shape": [64], "bytes": 256}));
}

#[test]
fn inspect_takes_any_shard() {
    let desk = Desk::new();
    let [first, second, _] = desk.write_shards().map(|name| desk.run(&format!("inspect {name}")).ok());
    assert!(first == second && first.contains("21 tensors"), "{second}");
}

#[test]
fn a_converted_checkpoint_equals_the_folder() {
    let desk = Desk::new();
    desk.write_checkpoint("owner/repo");
    assert_eq!(desk.run("convert owner/repo c.gguf").ok(), "");
    assert_eq!(desk.logits("-m c.gguf --tokens 1,2"), desk.logits("-m owner/repo --tokens 1,2"));
    desk.run("convert owner/repo c.gguf --outtype q8_0").ok();
    assert!(desk.run("inspect c.gguf").ok().contains("Q8_0"));
}

#[test]
fn help_and_version_succeed() {
    let desk = Desk::new();
    assert!(desk.run("run --help").ok().contains("--top-k"));
    assert_eq!(desk.run("--version").ok(), format!("oxherd {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn random_writes_a_model_that_runs_and_follows_its_seed() {
    let desk = Desk::new();
    let config = r#"{"architectures": ["LlamaForCausalLM"], "vocab_size": 40, "hidden_size": 64,
        "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}"#;
    desk.write("config.json", config);
    for rest in ["a.gguf q8_0", "b.gguf Q8_0 --seed 0", "c.gguf Q8_0 --seed 1"] {
        desk.run(&format!("random config.json {rest}")).ok();
    }
    assert!(desk.read("a.gguf") == desk.read("b.gguf"));
    assert_ne!(desk.logits("-m a.gguf --tokens 1,2"), desk.logits("-m c.gguf --tokens 1,2"));
    desk.run("random config.json d.gguf Q9").fails(2, "Q4_K_M");
    desk.run("random config.json config.json F16").fails(1, "config.json");
    assert_eq!(desk.read("config.json"), config.as_bytes());
}

#[test]
fn tokenize_takes_an_architecture_that_cannot_run() {
    let desk = Desk::new();
    let mut metadata = crate::tiny::metadata();
    metadata.insert("general.architecture", "unheard-of");
    crate::tiny::model().write_with(&desk.path("odd.gguf"), &metadata).unwrap();
    assert_eq!(desk.run("tokenize -m odd.gguf -p ab").ok(), desk.run("tokenize -m m.gguf -p ab").ok());
    desk.run("run -m odd.gguf -p a").fails(1, "unheard-of");
}

#[test]
fn rotary_options_are_refused_for_a_model_with_no_rotary_positions() {
    let desk = Desk::new();
    let config = r#"{"model_type": "bloom", "vocab_size": 40, "hidden_size": 32, "n_layer": 1, "n_head": 2}"#;
    desk.write("config.json", config);
    desk.run("random config.json bloom.gguf F16").ok();
    desk.logits("-m bloom.gguf --tokens 1 --rope-freq-base 0");
    for option in ["--rope-scale 2", "--rope-freq-base 500", "--rope-scaling yarn", "--yarn-attn-factor 2"] {
        desk.run(&format!("logits -m bloom.gguf --tokens 1 -o out.npy {option}")).fails(1, "no effect");
    }
}
