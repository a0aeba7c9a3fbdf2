//! Quantizing whole models.

use std::{env, fs, num::NonZero, ops::ControlFlow, path::PathBuf};

use oxherd_convert::{Error, Mix, QuantizeOptions, Rewriter, Summary, Types};
use oxherd_gguf::{Gguf, LoadMode, Split, Tensor};
use oxherd_quant::{DataType::*, decode, encode_weighted};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    family::{Case, write_checkpoint},
    mixes::write_importance,
    random::{llama, types, write},
};

/// A folder with an F16 model at `in`.
struct Bench {
    folder: TempDir,
    model: Gguf,
}

impl Bench {
    fn new(config: &Value) -> Self {
        let folder = TempDir::new().unwrap();
        Self { model: write(config, &types("F16"), 1, &folder.path().join("in")).unwrap(), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn weighted(&self, mix: &str) -> QuantizeOptions {
        QuantizeOptions { importance: Some(self.path("matrix")), ..options(mix) }
    }

    fn plan(&self, input: &str, options: &QuantizeOptions) -> Result<(Rewriter, Summary), Error> {
        Rewriter::open(&self.path(input))?.quantize(options)
    }

    fn quantize(&self, input: &str, output: &str, options: &QuantizeOptions) -> Result<Gguf, Error> {
        let output = self.path(output);
        self.plan(input, options)?.0.write(&output, &Split::Whole, &mut |_, _| ControlFlow::Continue(()))?;
        Ok(Gguf::open(output, LoadMode::None)?)
    }

    #[track_caller]
    fn refuses(&self, input: &str, options: &QuantizeOptions, text: &str) {
        let message = self.quantize(input, "refused", options).expect_err(text).to_string();
        assert!(
            message.contains(text) && !self.path("refused").exists(),
            "{message:?} should contain {text:?}"
        );
    }
}

fn options(mix: &str) -> QuantizeOptions {
    types(mix).mix.into()
}

fn bytes(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.data.len()];
    tensor.data.read_at(0, &mut bytes).unwrap();
    bytes
}

fn values(tensor: &Tensor) -> Vec<f32> {
    let mut values = vec![0.0; tensor.shape.iter().product()];
    decode(tensor.data_type, &bytes(tensor), &mut values).unwrap();
    values
}

#[test]
fn names_and_numbers_give_mixes() {
    for (text, name) in
        [("q4_k_m", "Q4_K_M"), ("Q3_k", "Q3_K_M"), ("15", "Q4_K_M"), ("38", "MXFP4_MOE"), ("0", "F32")]
    {
        assert_eq!(text.parse::<Mix>().unwrap().name(), name);
    }
    for text in ["", "Q4", "4", "15x"] {
        assert!(text.parse::<Mix>().unwrap_err().to_string().contains("IQ4_XS"));
    }
}

#[test]
fn every_mix_stays_near_its_source() {
    let mut config = llama(1, 256);
    (config["vocab_size"], config["num_key_value_heads"]) = (json!(32), json!(1));
    let bench = Bench::new(&config);
    write_importance(&bench.model, &bench.path("matrix"), |_, column| 1.0 + (column % 3) as f32);
    bench.refuses("in", &options("F8_E4M3"), "use Q8_0");
    for mix in Mix::ALL.iter().filter(|mix| mix.base() != F8E4M3) {
        let file = bench.quantize("in", "out", &bench.weighted(mix.name())).unwrap();
        assert_eq!(file.metadata.require::<u32>("general.file_type").unwrap(), mix.code());
        for (ours, source) in file.tensors().iter().zip(bench.model.tensors()) {
            let pairs: Vec<_> = values(ours).into_iter().zip(values(source)).collect();
            let error = pairs.iter().map(|(a, b)| (a - b).powi(2)).sum::<f32>();
            let relative = (error / pairs.iter().map(|(_, b)| b * b).sum::<f32>()).sqrt();
            // Each bit halves the error, down to what BF16 can reach.
            let bits = 8.0 * ours.data.len() as f32 / pairs.len() as f32;
            let limit = (3.0 * 0.5_f32.powf(bits)).clamp(0.003, 0.7);
            assert!(relative < limit, "{} in {mix} is off by {relative}", ours.name);
        }
        if let Some(kept) = env::var_os("OXHERD_KEEP").map(|kept| PathBuf::from(kept).join("mixes")) {
            fs::create_dir_all(&kept).unwrap();
            fs::copy(bench.path("out"), kept.join(format!("{mix}.gguf"))).unwrap();
        }
    }
}

#[test]
fn each_expert_gets_its_own_weights_on_any_number_of_threads() {
    // Pieces of work end within an expert.
    let mut config = llama(1, 384);
    for (key, value) in
        [("model_type", json!("mixtral")), ("num_local_experts", json!(3)), ("num_experts_per_tok", json!(2))]
    {
        config[key] = value;
    }
    config["num_key_value_heads"] = json!(1);
    let bench = Bench::new(&config);
    let weight = |expert: usize, column: usize| if column % 3 == expert { 100.0 } else { 1.0 };
    write_importance(&bench.model, &bench.path("matrix"), weight);
    let options = QuantizeOptions { weigh_except: vec!["ffn_gate".into()], ..bench.weighted("Q4_0") };
    let file = bench.quantize("in", "out", &options).unwrap();
    for (name, weighted) in [("blk.0.ffn_up_exps.weight", true), ("blk.0.ffn_gate_exps.weight", false)] {
        let (source, ours) = (values(bench.model.tensor(name).unwrap()), bytes(file.tensor(name).unwrap()));
        for (expert, (source, ours)) in source.chunks(256 * 384).zip(ours.chunks(ours.len() / 3)).enumerate()
        {
            let weights: Vec<f32> = (0..256).map(|column| weight(expert, column)).collect();
            let mut expected = vec![0; ours.len()];
            encode_weighted(Q4_0, source, weighted.then_some(&weights), &mut expected).unwrap();
            assert!(ours == expected, "expert {expert} of {name}");
        }
    }
    let text = |key| file.metadata.value(&format!("quantize.imatrix.{key}")).unwrap().to_string();
    assert_eq!(
        ["file", "dataset", "entries_count", "chunks_count"].map(text),
        ["\"matrix\"", "\"oxen.txt\"", "6", "3"]
    );

    let (mut model, _) = bench.plan("in", &options).unwrap();
    model.threads = NonZero::new(5);
    model.write(&bench.path("five"), &Split::Whole, &mut |_, _| ControlFlow::Continue(())).unwrap();
    assert!(fs::read(bench.path("five")).unwrap() == fs::read(bench.path("out")).unwrap());
}

#[test]
fn the_users_types_come_first_and_fallbacks_are_told() {
    let bench = Bench::new(&llama(1, 96));
    let by_name = ["ATTN_[qk]=q5_k", "attn_k=f32", "down=q6_k"].map(|text| text.parse().unwrap()).to_vec();
    let named = Types { by_name, pure: true, output: Some(Q8_0), embedding: Some(BF16), ..types("Q4_K_M") };
    let (_, summary) = bench.plan("in", &QuantizeOptions { types: named, ..options("F16") }).unwrap();
    let of = |name| summary.tensors.iter().find(|it| it.name == format!("{name}.weight")).unwrap().data_type;
    let names = ["output", "token_embd", "output_norm", "blk.0.attn_k", "blk.0.attn_v", "blk.0.ffn_down"];
    assert_eq!(names.map(of), [Q8_0, BF16, F32, Q5K, Q4K, Q8_0]);
    assert_eq!(
        summary.warnings,
        ["blk.0.ffn_down.weight: Q8_0 in place of Q6_K, which needs rows of a multiple of 256"]
    );

    let with = |text: &str| QuantizeOptions {
        types: Types { by_name: vec![text.parse().unwrap()], ..types("Q4_0") },
        ..options("F16")
    };
    bench.refuses("in", &with("attn_norm=q8_0"), "\"attn_norm\" matches no matrix");
    bench.refuses("in", &with("attn_q=i32"), "I32");
}

#[test]
fn a_checkpoint_gives_what_its_converted_file_gives() {
    let bench = Bench::new(&llama(1, 32));
    fs::create_dir(bench.path("checkpoint")).unwrap();
    write_checkpoint(&Case::new("dense", "mixtral").fixture, &bench.path("checkpoint"));
    let converted = Rewriter::open(&bench.path("checkpoint")).unwrap();
    converted.write(&bench.path("converted"), &Split::Whole, &mut |_, _| ControlFlow::Continue(())).unwrap();
    for input in ["checkpoint", "converted"] {
        bench.quantize(input, &format!("{input}.gguf"), &options("Q4_K_M")).unwrap();
    }
    assert!(
        fs::read(bench.path("checkpoint.gguf")).unwrap() == fs::read(bench.path("converted.gguf")).unwrap()
    );
}

#[test]
fn bad_input_is_refused_and_leaves_nothing() {
    let bench = Bench::new(&llama(2, 256));
    bench.refuses("in", &options("IQ2_M"), "needs an importance matrix");
    bench.refuses("in", &options("Q2_K_S"), "needs an importance matrix");
    for other in [llama(1, 256), llama(3, 256), llama(2, 512)] {
        write_importance(&Bench::new(&other).model, &bench.path("matrix"), |_, _| 1.0);
        bench.refuses("in", &bench.weighted("Q4_0"), "made for another model");
    }
    write_importance(&bench.model, &bench.path("matrix"), |_, _| 1.0);
    let partly = QuantizeOptions { weigh_only: vec!["attn".into()], ..bench.weighted("IQ2_M") };
    bench.refuses("in", &partly, "blk.0.ffn_gate.weight would be IQ2_S");
    for input in ["in", "matrix"] {
        assert!(matches!(bench.quantize("in", input, &bench.weighted("Q8_0")), Err(Error::OutputIsInput(_))));
    }

    bench.quantize("in", "eight", &options("Q8_0")).unwrap();
    bench.refuses("eight", &options("Q4_0"), "Q8_0 already");
    bench.quantize("eight", "out", &QuantizeOptions { requantize: true, ..options("F16") }).unwrap();

    // The last tensor is the output matrix.
    for half in [0x7e00_u16, 0xfc00] {
        let mut damaged = fs::read(bench.path("in")).unwrap();
        let at = damaged.len() - 100;
        damaged[at..at + 2].copy_from_slice(&half.to_le_bytes());
        fs::write(bench.path("damaged"), damaged).unwrap();
        for mix in ["F16", "F32", "Q8_0", "Q4_0"] {
            bench.refuses("damaged", &options(mix), "output.weight: it holds a NaN or an infinity");
        }
    }

    let before = fs::read_dir(&bench.folder).unwrap().count();
    let (model, _) = bench.plan("in", &options("Q8_0")).unwrap();
    let near_the_end =
        &mut |done, total| if done == total { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let cancelled = model.write(&bench.path("cut"), &Split::Counts(vec![2, 2, 2]), near_the_end);
    assert!(matches!(cancelled, Err(Error::Cancelled)));
    assert_eq!(fs::read_dir(&bench.folder).unwrap().count(), before);
}
