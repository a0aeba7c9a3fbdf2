//! Models with seeded random weights, for tests and for timing.

use std::path::Path;

use oxherd_gguf::{Metadata, Tensor, TensorData, TensorInfo, Writer};
use oxherd_quant::{DataType, decode, random_blocks};

use crate::{Error, Model, RotaryOverrides, TensorRequest, Tensors, build};

/// A `llama` with no tokenizer. The default is small enough for the reference interpreter, and its
/// rows hold whole blocks of every type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RandomLlama {
    /// The number of tokens.
    pub vocabulary: u32,
    /// The width of the residual stream.
    pub width: u32,
    /// The number of layers.
    pub layers: u32,
    /// The number of query heads, which divides the width.
    pub heads: u32,
    /// The number of key-value heads, which divides the number of query heads.
    pub key_value_heads: u32,
    /// The inner width of the feed-forward.
    pub feed_forward: u32,
    /// The trained context.
    pub context_length: u32,
    /// Whether the embedding is also the output matrix.
    pub tied: bool,
    /// Whether every product in a layer has a bias.
    pub biases: bool,
    /// The type of the matrices. Vectors are F32.
    pub data_type: DataType,
    /// The same seed gives the same bytes on every platform.
    pub seed: u64,
}

impl Default for RandomLlama {
    fn default() -> Self {
        Self {
            vocabulary: 300,
            width: 256,
            layers: 2,
            heads: 4,
            key_value_heads: 2,
            feed_forward: 512,
            context_length: 1024,
            tied: false,
            biases: false,
            data_type: DataType::F32,
            seed: 0,
        }
    }
}

impl RandomLlama {
    /// The keys of the model. A test may add to them, a vocabulary for example.
    pub fn metadata(&self) -> Metadata {
        let mut metadata = Metadata::default();
        metadata.insert("general.architecture", "llama");
        metadata.insert("llama.vocab_size", self.vocabulary);
        metadata.insert("llama.embedding_length", self.width);
        metadata.insert("llama.block_count", self.layers);
        metadata.insert("llama.attention.head_count", self.heads);
        metadata.insert("llama.attention.head_count_kv", self.key_value_heads);
        metadata.insert("llama.feed_forward_length", self.feed_forward);
        metadata.insert("llama.context_length", self.context_length);
        metadata.insert("llama.attention.layer_norm_rms_epsilon", 1e-5_f32);
        metadata.insert("tokenizer.ggml.model", "none");
        metadata
    }

    /// The answer to one request of [`Tensors::Callback`]. It depends on the seed and the request alone.
    pub fn tensor(&self, request: &TensorRequest) -> Result<Option<Tensor>, Error> {
        let TensorRequest { name, shape, required } = request.clone();
        if !(required || (name == "output.weight" && !self.tied) || (name.ends_with(".bias") && self.biases))
        {
            return Ok(None);
        }
        let seed =
            name.bytes().fold(self.seed, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME));
        let data_type = if shape.len() == 1 { DataType::F32 } else { self.data_type };
        data_type.row_bytes(shape.first().copied().unwrap_or(1))?;
        let mut bytes = random_blocks(data_type, shape.iter().product(), seed)?;
        if name.ends_with("norm.weight") {
            let mut values = vec![0.0; shape.iter().product()];
            decode(data_type, &bytes, &mut values)?;
            bytes = values.iter().flat_map(|value| (1.0 + value).to_le_bytes()).collect();
        }
        Ok(Some(Tensor { name, data_type, shape, data: TensorData::from_bytes(bytes) }))
    }

    /// Builds the model, with no file.
    pub fn build(&self) -> Result<Model, Error> {
        build(&self.metadata(), Tensors::File(&self.tensors()?), &RotaryOverrides::default())
    }

    /// Every tensor, in memory.
    pub fn tensors(&self) -> Result<Vec<Tensor>, Error> {
        let (mut tensors, mut failure) = (Vec::new(), None);
        let mut supply = |request: &TensorRequest| {
            let tensor = self.tensor(request).map_err(|error| failure = Some(error)).ok()?;
            tensors.extend(tensor.clone());
            tensor
        };
        let built = build(&self.metadata(), Tensors::Callback(&mut supply), &RotaryOverrides::default());
        failure.map_or(built, Err).map(|_| tensors)
    }

    /// Writes the model as a GGUF file that llama.cpp loads too.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        self.write_with(path, &self.metadata())
    }

    /// Like [`write`](Self::write), with [`metadata`](Self::metadata) that the caller has changed.
    pub fn write_with(&self, path: &Path, metadata: &Metadata) -> Result<(), Error> {
        let tensors = self.tensors()?;
        let describe = |Tensor { name, data_type, shape, .. }| TensorInfo { name, data_type, shape };
        let mut writer = Writer::create(path, metadata, tensors.iter().cloned().map(describe).collect())?;
        tensors.iter().filter_map(|tensor| tensor.data.bytes()).try_for_each(|bytes| writer.write(bytes))?;
        Ok(writer.finish()?)
    }
}

const FNV_PRIME: u64 = 0x0100_0000_01b3;
