//! The Rust side of `scripts/family_fixture.py`: from a seeded checkpoint to its oracle's outputs.

use std::{env, fs, ops::ControlFlow, path::Path};

use oxherd_convert::{Options, convert};
use oxherd_cpu::Cpu;
use oxherd_gguf::{Gguf, LoadMode, Metadata, Tensor, TensorInfo, Writer};
use oxherd_graph::{Device, Pairing, Reference};
use oxherd_models::{Model, RotaryOverrides, SCORE, Tensors, build};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, from_value};
use tempfile::TempDir;

use crate::{
    oracle::{cases, weights},
    steps::run,
};

/// A fraction of the range of the oracle's outputs. We round the cache to F16, and the oracles do not.
pub const TOLERANCE: f32 = 0.005;
/// What a wrong model must be off by.
const NOTICED: f32 = 0.01;

/// A pattern of names, the shape, the centre and width of the values, whether they are U8, and the numbers.
type Listed = (String, Vec<usize>, f32, f32, bool, Vec<usize>);

/// A converted checkpoint. A test may change `metadata` and `tensors`, as to an older spelling, and check again.
#[derive(Clone)]
pub struct Case {
    pub fixture: Value,
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
}

pub fn cpu() -> Cpu {
    Cpu::new(oxherd_cpu::Options::default()).unwrap()
}

impl Case {
    /// Converts a case of `families/FAMILY.jsonl`, and copies the file into `$OXHERD_KEEP` if that is set.
    pub fn new(family: &str, name: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/families/{family}.jsonl"));
        let fixture = cases(&fs::read_to_string(path).unwrap()).into_iter().find(|case| case["name"] == name);
        let kept = env::var_os("OXHERD_KEEP").map(|folder| {
            fs::create_dir_all(&folder).unwrap();
            Path::new(&folder).join(format!("{family}.{name}.gguf"))
        });
        Self::convert(fixture.expect("no such case"), kept.as_deref())
            .unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    fn convert(fixture: Value, kept: Option<&Path>) -> Result<Self, oxherd_convert::Error> {
        let folder = TempDir::new().unwrap();
        write_checkpoint(&fixture, folder.path());
        let path = folder.path().join("converted.gguf");
        convert(folder.path(), &path, &Options::default(), &mut |_, _| ControlFlow::Continue(()))?;
        if let Some(kept) = kept {
            fs::copy(&path, kept).unwrap();
        }
        let file = Gguf::open(&path, LoadMode::None)?;
        let in_memory = |tensor: &Tensor| {
            let mut bytes = vec![0; tensor.data.len()];
            tensor.data.read_at(0, &mut bytes).unwrap();
            Tensor { data: oxherd_gguf::TensorData::from_bytes(bytes), ..tensor.clone() }
        };
        Ok(Self {
            fixture,
            metadata: file.metadata.clone(),
            tensors: file.tensors().iter().map(in_memory).collect(),
        })
    }

    /// The same tensors under a `config.json` with one option set, by its JSON pointer.
    pub fn with_option(&self, pointer: &str, value: impl Into<Value>) -> Result<Self, oxherd_convert::Error> {
        let (mut fixture, (parent, key)) = (self.fixture.clone(), pointer.rsplit_once('/').unwrap());
        fixture["config"].pointer_mut(parent).unwrap()[key] = value.into();
        Self::convert(fixture, None)
    }

    /// The same file with one of the architecture's own keys set.
    pub fn with_key(&self, key: &str, value: impl Into<oxherd_gguf::Value>) -> Self {
        let mut changed = self.clone();
        let architecture: &str = self.metadata.require("general.architecture").unwrap();
        changed.metadata.insert(format!("{architecture}.{key}"), value);
        changed
    }

    pub fn model(&self) -> Result<Model, oxherd_models::Error> {
        build(&self.metadata, Tensors::File(&self.tensors), &RotaryOverrides::default())
    }

    /// Requires the oracle's outputs on the reference and on the CPU, and the same bits however rows are batched.
    #[track_caller]
    pub fn check(&self) {
        let (model, cpu, name) = (self.model().unwrap(), cpu(), &self.fixture["name"]);
        for device in [&Reference as &dyn Device, &cpu] {
            let error = self.error(device, &model);
            println!("{name} on {} is off by {error} of the range", device.name());
            assert!(error < TOLERANCE, "{name} on {} is off by {error} of the range", device.name());
        }
        let tokens = self.tokens();
        let (shorter, shortest) = (&tokens[tokens.len() / 2..], &tokens[1..4]);
        let bits = |sequences: &[&[u32]], chunk| -> Vec<u32> {
            let mut results = run(&cpu, &model, self.output(), sequences, chunk);
            results.swap_remove(sequences.len() / 2).into_iter().map(f32::to_bits).collect()
        };
        let alone = bits(&[&tokens], 512);
        for chunk in [1, 7] {
            assert!(bits(&[&tokens], chunk) == alone, "{name} gives other bits in chunks of {chunk}");
        }
        for chunk in [1, 7, 512] {
            let together = bits(&[shorter, &tokens, shortest], chunk);
            assert!(
                together == alone,
                "{name} gives other bits beside other sequences, in chunks of {chunk}"
            );
        }
    }

    /// Requires that a model is far from the oracle.
    #[track_caller]
    pub fn notices(&self, change: &str, model: &Model) {
        let error = self.error(&cpu(), model);
        assert!(error > NOTICED, "{} with {change} is off by only {error}", self.fixture["name"]);
    }

    #[track_caller]
    pub fn notices_key(&self, key: &str, value: impl Into<oxherd_gguf::Value>) {
        self.notices(key, &self.with_key(key, value).model().unwrap());
    }

    #[track_caller]
    pub fn notices_option(&self, pointer: &str, value: impl Into<Value>) {
        self.notices(pointer, &self.with_option(pointer, value).unwrap().model().unwrap());
    }

    #[track_caller]
    pub fn notices_the_other_pairing(&self) {
        let mut model = self.model().unwrap();
        model.network.change_pairings(|pairing| {
            if pairing == Pairing::Halves { Pairing::Adjacent } else { Pairing::Halves }
        });
        self.notices("the other pairing", &model);
    }

    /// Requires that `config.json` is refused with this option, in a message that has `text`.
    #[track_caller]
    pub fn refuses_option(&self, pointer: &str, value: impl Into<Value>, text: &str) {
        let message = self.with_option(pointer, value).map(drop).expect_err(text).to_string();
        assert!(message.contains(text), "{message:?} should contain {text:?}");
    }

    /// Requires that the file is refused with this key, in a message that has `text`.
    #[track_caller]
    pub fn refuses_key(&self, key: &str, value: impl Into<oxherd_gguf::Value>, text: &str) {
        let message = self.with_key(key, value).model().map(drop).expect_err(text).to_string();
        assert!(message.contains(text), "{message:?} should contain {text:?}");
    }

    /// The largest difference from the oracle's outputs, as a fraction of their range.
    pub fn error(&self, device: &dyn Device, model: &Model) -> f32 {
        let (tokens, expected) = (self.tokens(), &self.fixture["expected"]);
        let mut ours = run(device, model, self.output(), &[&tokens], 512).remove(0);
        if self.output() == SCORE {
            let place = self.fixture["score_place"].as_i64().unwrap().rem_euclid(tokens.len() as i64);
            ours = ours.chunks(ours.len() / tokens.len()).nth(place as usize).unwrap().to_vec();
        }
        distance(&ours, expected)
    }

    /// Writes the file into `$OXHERD_KEEP`, if that is set.
    pub fn keep(&self, name: &str) {
        let Some(path) = env::var_os("OXHERD_KEEP").map(|folder| Path::new(&folder).join(name)) else {
            return;
        };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let describe = |Tensor { name, data_type, shape, .. }| TensorInfo { name, data_type, shape };
        let mut writer =
            Writer::create(path, &self.metadata, self.tensors.iter().cloned().map(describe).collect())
                .unwrap();
        self.tensors.iter().for_each(|tensor| writer.write(tensor.data.bytes().unwrap()).unwrap());
        writer.finish().unwrap();
    }

    fn tokens(&self) -> Vec<u32> {
        from_value(self.fixture["tokens"].clone()).unwrap()
    }

    fn output(&self) -> &str {
        self.fixture["output"].as_str().unwrap()
    }
}

/// The largest difference from a `summary` of `scripts/seeded_weights.py`, as a fraction of its range.
pub fn distance(ours: &[f32], expected: &Value) -> f32 {
    let theirs: Vec<f32> = from_value(expected["values"].clone()).expect("the outputs are not recorded yet");
    let ours = ours.iter().step_by(expected["step"].as_u64().unwrap() as usize);
    assert_eq!(ours.len(), theirs.len());
    let largest = ours.zip(theirs).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
    largest / expected["range"].as_f64().unwrap() as f32
}

/// Writes a fixture's checkpoint into a folder.
pub fn write_checkpoint(fixture: &Value, folder: &Path) {
    fs::write(folder.join("config.json"), fixture["config"].to_string()).unwrap();
    for (name, contents) in fixture["files"].as_object().unwrap() {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), contents.to_string()).unwrap();
    }
    let (mut tensors, seed) = (Vec::new(), fixture["seed"].as_str().unwrap());
    for (pattern, shape, centre, width, is_bytes, numbers) in
        from_value::<Vec<Listed>>(fixture["tensors"].clone()).unwrap()
    {
        for name in numbers.iter().map(|number| pattern.replace('#', &number.to_string())) {
            let draw = |end| weights(&format!("{seed}{name}{end}"), shape.iter().product()).into_iter();
            let bytes: Vec<u8> = if is_bytes {
                draw("~")
                    .zip(draw("~~"))
                    .map(|(unit, fine)| (centre + width * (unit + (fine + 0.5) / 128.0)) as u8)
                    .collect()
            } else {
                draw("~").flat_map(|unit| (centre + width * unit).to_le_bytes()).collect()
            };
            tensors.push((name, if is_bytes { Dtype::U8 } else { Dtype::F32 }, shape.clone(), bytes));
        }
    }
    let views = tensors
        .iter()
        .map(|(name, dtype, shape, bytes)| (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap()));
    fs::write(folder.join("model.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
}
