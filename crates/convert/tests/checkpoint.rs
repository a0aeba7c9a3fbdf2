//! Writes the checkpoints that the tests convert.

use std::{collections::BTreeMap, fs, ops::ControlFlow, path::PathBuf};

use oxherd_convert::{Error, Options, convert};
use oxherd_gguf::{Gguf, LoadMode};
use oxherd_quant::{DataType, encode};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::oracle::{cases, weights};

pub fn all_cases() -> Vec<Value> {
    cases(include_str!("transformers.jsonl"))
}

pub struct Checkpoint {
    pub case: Value,
    /// Each tensor's shape and values.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    root: TempDir,
}

impl Checkpoint {
    pub fn new(name: &str) -> Self {
        let case = all_cases().into_iter().find(|case| case["name"] == name).unwrap();
        let mut checkpoint =
            Self { case: case.clone(), tensors: BTreeMap::new(), root: TempDir::new().unwrap() };
        for (name, shape) in case["tensors"].as_object().unwrap() {
            let shape: Vec<usize> = serde_json::from_value(shape.clone()).unwrap();
            ["0", "1"].iter().for_each(|layer| checkpoint.set(&name.replace('#', layer), &shape));
        }
        fs::create_dir(checkpoint.folder()).unwrap();
        checkpoint
    }

    pub fn set(&mut self, name: &str, shape: &[usize]) {
        self.tensors.insert(name.to_owned(), (shape.to_vec(), weights(name, shape.iter().product())));
    }

    pub fn folder(&self) -> PathBuf {
        self.root.path().join("petit modèle")
    }

    pub fn output(&self) -> PathBuf {
        self.root.path().join("out.gguf")
    }

    /// Whether nothing lies beside the checkpoint's folder.
    pub fn left_nothing(&self) -> bool {
        fs::read_dir(self.root.path()).unwrap().count() == 1
    }

    pub fn save(&self, data_type: DataType, shards: usize) -> &Self {
        fs::write(self.folder().join("config.json"), self.case["config"].to_string()).unwrap();
        let dtype: Dtype = serde_json::from_value(data_type.name().into()).unwrap();
        let mut index = Map::new();
        for shard in 0..shards {
            let file =
                if shards == 1 { "model.safetensors".into() } else { format!("model-{shard}.safetensors") };
            let mut encoded = Vec::new();
            for (name, (shape, values)) in self.tensors.iter().skip(shard).step_by(shards) {
                let mut bytes = vec![0; data_type.row_bytes(values.len()).unwrap()];
                encode(data_type, values, &mut bytes).unwrap();
                index.insert(name.clone(), file.clone().into());
                encoded.push((name, shape.clone(), bytes));
            }
            let views = encoded
                .iter()
                .map(|(name, shape, bytes)| (name, TensorView::new(dtype, shape.clone(), bytes).unwrap()));
            fs::write(self.folder().join(file), safetensors::serialize(views, None).unwrap()).unwrap();
        }
        if shards > 1 {
            let index = json!({ "weight_map": index }).to_string();
            fs::write(self.folder().join("model.safetensors.index.json"), index).unwrap();
        }
        self
    }

    pub fn convert(&self, data_type: Option<DataType>) -> Result<Gguf, Error> {
        let options = Options { data_type, ..Options::default() };
        convert(&self.folder(), &self.output(), &options, &mut |_, _| ControlFlow::Continue(()))?;
        Ok(Gguf::open(self.output(), LoadMode::None)?)
    }
}
