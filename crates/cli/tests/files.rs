//! Model files for tests, besides the plain one.

use oxherd::gguf::{Metadata, Tensor, TensorInfo, Writer};
use serde_json::{Map, json};

use crate::{Desk, tiny};

impl Desk {
    pub fn write_gguf(&self, name: &str, metadata: &Metadata, tensors: &[Tensor]) {
        let describe = |Tensor { name, data_type, shape, .. }| TensorInfo { name, data_type, shape };
        let mut writer =
            Writer::create(self.path(name), metadata, tensors.iter().cloned().map(describe).collect())
                .unwrap();
        tensors.iter().for_each(|tensor| writer.write(tensor.data.bytes().unwrap()).unwrap());
        writer.finish().unwrap();
    }

    /// The plain model with other metadata.
    pub fn write_changed(&self, name: &str, change: impl FnOnce(&mut Metadata)) {
        let mut metadata = tiny::metadata();
        change(&mut metadata);
        tiny::model().write_with(&self.path(name), &metadata).unwrap();
    }

    /// The plain model in three shards, whose names it returns.
    pub fn write_shards(&self) -> [String; 3] {
        let tensors = tiny::model().tensors().unwrap();
        [0_u16, 1, 2].map(|index| {
            let mut metadata = if index == 0 { tiny::metadata() } else { Metadata::default() };
            metadata.insert("split.no", index);
            metadata.insert("split.count", 3_u16);
            metadata.insert("split.tensors.count", tensors.len() as i32);
            let name = format!("m-Q4_0-{:05}-of-00003.gguf", index + 1);
            self.write_gguf(
                &name,
                &metadata,
                tensors.chunks(tensors.len().div_ceil(3)).nth(index.into()).unwrap(),
            );
            name
        })
    }

    pub fn write_checkpoint(&self, folder: &str) {
        checkpoint().iter().for_each(|(name, bytes)| self.write(&format!("{folder}/{name}"), bytes));
    }
}

/// The files of a one-layer Llama checkpoint with no tokenizer.
pub fn checkpoint() -> [(&'static str, Vec<u8>); 2] {
    let config = json!({
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 40, "hidden_size": 32,
        "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 64, "tie_word_embeddings": true,
    });
    let attention =
        ["q", "k", "v", "o"].map(|part| (format!("layers.0.self_attn.{part}_proj"), vec![32, 32]));
    let feed_forward = ["gate", "up", "down"].map(|part| (format!("layers.0.mlp.{part}_proj"), vec![32, 32]));
    let norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"];
    let tensors =
        attention.into_iter().chain(feed_forward).chain(norms.map(|name| (name.to_owned(), vec![32])));

    let (mut header, mut data, mut random) = (Map::new(), Vec::new(), fastrand::Rng::with_seed(1));
    for (name, shape) in tensors.chain([("embed_tokens".to_owned(), vec![40, 32])]) {
        let start = data.len();
        data.extend((0..shape.iter().product::<usize>()).flat_map(|_| (random.f32() - 0.5).to_le_bytes()));
        let entry = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]});
        header.insert(format!("model.{name}.weight"), entry);
    }
    let header = serde_json::to_vec(&header).unwrap();
    let weights = [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat();
    [("config.json", serde_json::to_vec_pretty(&config).unwrap()), ("model.safetensors", weights)]
}
