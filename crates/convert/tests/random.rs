//! Models with random weights.

use std::{
    env, fs,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use oxherd_convert::{Error, Mix, Types, random};
use oxherd_gguf::{Gguf, LoadMode};
use oxherd_models::{HIDDEN, Model, RotaryOverrides, Tensors, build};
use oxherd_quant::decode;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{family::cpu, oracle::cases, steps::run};

pub fn types(mix: &str) -> Types {
    mix.parse::<Mix>().unwrap().into()
}

pub fn write(config: &Value, types: &Types, seed: u64, output: &Path) -> Result<Gguf, Error> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    random(folder.path(), output, types, seed, &mut |_, _| ControlFlow::Continue(()))?;
    Ok(Gguf::open(output, LoadMode::None)?)
}

fn model(file: &Gguf) -> Model {
    build(&file.metadata, Tensors::File(file.tensors()), &RotaryOverrides::default()).unwrap()
}

pub fn llama(layers: usize, inner: usize) -> Value {
    json!({
        "model_type": "llama", "vocab_size": 300, "hidden_size": 256, "intermediate_size": inner,
        "num_hidden_layers": layers, "num_attention_heads": 4,
    })
}

fn deviation(values: &[f32]) -> f32 {
    (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt()
}

/// Each case of the families' fixtures, with its family.
pub fn every_case() -> Vec<(String, Value)> {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/families")).unwrap();
    let paths = folder.map(|file| file.unwrap().path());
    let of_family = |path: PathBuf| {
        let family = path.file_stem().unwrap().display().to_string();
        cases(&fs::read_to_string(path).unwrap()).into_iter().map(move |case| (family.clone(), case))
    };
    paths.filter(|path| path.extension().is_some_and(|kind| kind == "jsonl")).flat_map(of_family).collect()
}

#[test]
fn every_fixture_configuration_gives_a_model_with_sane_states() {
    let scratch = TempDir::new().unwrap();
    let folder =
        env::var_os("OXHERD_KEEP").map_or(scratch.path().to_owned(), |kept| Path::new(&kept).join("random"));
    fs::create_dir_all(&folder).unwrap();
    for (family, case) in every_case() {
        let name = format!("{family}.{}.gguf", case["name"].as_str().unwrap());
        let file = write(&case["config"], &types("Q4_K_M"), 1, &folder.join(&name)).expect(&name);
        let tokens: Vec<u32> = serde_json::from_value(case["tokens"].clone()).unwrap();
        let size = deviation(&run(&cpu(), &model(&file), HIDDEN, &[&tokens], 512)[0]);
        assert!((0.05..4.0).contains(&size), "{name} has states of size {size}");
    }
}

#[test]
fn matrices_of_every_type_keep_the_size_of_their_input() {
    let folder = TempDir::new().unwrap();
    for mix in Mix::ALL.iter().filter(|mix| mix.base().can_decode()) {
        let (data_type, pure) = (&mix.base(), Types { pure: true, ..(*mix).into() });
        let file = write(&llama(1, 256), &pure, 1, &folder.path().join(data_type.name())).unwrap();
        let tensor = file.tensor("blk.0.ffn_up.weight").unwrap();
        let (mut bytes, mut values) = (vec![0; tensor.data.len()], vec![0.0; 256 * 256]);
        tensor.data.read_at(0, &mut bytes).unwrap();
        decode(*data_type, &bytes, &mut values).unwrap();
        assert!((deviation(&values) * 16.0 - 1.0).abs() < 0.2, "{data_type}");
    }
}

#[test]
fn the_seed_decides_the_bytes_and_bad_input_is_refused() {
    let folder = TempDir::new().unwrap();
    let (config, output) = (folder.path().join("small.json"), folder.path().join("out.gguf"));
    fs::write(&config, llama(1, 2048).to_string()).unwrap();
    let to = |output: &Path, mix, seed| {
        random(&config, output, &types(mix), seed, &mut |_, _| ControlFlow::Continue(()))
    };
    let tail =
        |seed| to(&output, "Q8_0", seed).map(|()| fs::read(&output).unwrap().split_off(10_000)).unwrap();
    assert!(tail(1) == tail(1) && tail(1) != tail(2));
    assert!(matches!(to(&config, "Q8_0", 1), Err(Error::OutputIsInput(_))));
    assert!(matches!(write(&llama(4096, 1 << 24), &types("F32"), 1, &output), Err(Error::TooLarge { .. })));
}
