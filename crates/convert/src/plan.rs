//! Matches a checkpoint's tensors with its model's, before any of their data is read.

use std::path::{Path, PathBuf};

use oxherd_gguf::{LoadMode, Metadata, Tensor, TensorData, TensorInfo};
use oxherd_models::checkpoint::{Entry, Recipe, RowOrder, Source};
use oxherd_quant::DataType;
use safetensors::Dtype;

use crate::{
    Error, Options, files,
    job::Job,
    shards::{Shards, Stored},
};

/// The types that matrices can be written in, each with its `general.file_type`.
const FILE_TYPES: [(DataType, u32); 4] =
    [(DataType::F32, 0), (DataType::F16, 1), (DataType::BF16, 32), (DataType::Q8_0, 7)];
const QUANTIZATION_VERSION: u32 = 2;

pub struct Plan {
    pub metadata: Metadata,
    pub jobs: Vec<Job>,
    pub shards: Vec<PathBuf>,
}

pub fn recipe(checkpoint: &Path) -> Result<Recipe, Error> {
    let config = checkpoint.join("config.json");
    if !config.exists() {
        let reason = if checkpoint.is_dir() { "it has no config.json" } else { "there is no such folder" };
        return Err(Error::NotCheckpoint { path: checkpoint.to_owned(), reason });
    }
    Ok(Recipe::new(&files::read_json(&config)?)?)
}

impl Plan {
    pub fn new(checkpoint: &Path, options: &Options, mode: LoadMode) -> Result<Self, Error> {
        if let Some(asked) =
            options.data_type.filter(|&asked| FILE_TYPES.iter().all(|known| known.0 != asked))
        {
            return Err(Error::DataType(asked));
        }
        let recipe = recipe(checkpoint)?;
        let mut shards = Shards::open(checkpoint, mode)?;
        let mut jobs = Vec::new();
        for entry in &recipe.tensors {
            let Some((source, order)) = take(entry, &mut shards)? else { continue };
            let data_type = match (&entry.shape[..], options.data_type.unwrap_or(source.data_type)) {
                ([_], _) => DataType::F32,
                (_, asked) if asked.row_bytes(entry.shape[0]).is_ok() => asked,
                _ => DataType::F16,
            };
            let info = TensorInfo { name: entry.name.clone(), data_type, shape: entry.shape.clone() };
            jobs.push(Job { info, source, order });
        }
        let mut unused = shards.tensors.into_keys().filter(|name| !recipe.skips(name));
        if let Some(name) = unused.next() {
            return Err(Error::UnusedTensor { name, others: unused.count() });
        }

        let mut metadata = recipe.metadata;
        metadata.insert("general.type", "model");
        if let Some(name) = options.name.clone().or_else(|| files::model_name(checkpoint)) {
            metadata.insert("general.name", name);
        }
        metadata.insert("general.file_type", file_type(&jobs, options.data_type));
        metadata.insert("general.quantization_version", QUANTIZATION_VERSION);
        if oxherd_text::has_tokenizer(checkpoint) {
            oxherd_text::vocabulary_from_checkpoint(checkpoint, recipe.vocabulary, &mut metadata)?;
        } else {
            metadata.insert("tokenizer.ggml.model", "none");
        }
        Ok(Self { metadata, jobs, shards: shards.paths })
    }
}

/// The tensor that an entry is made from, under the checkpoint's name and in the model's shape.
fn take(entry: &Entry, shards: &mut Shards) -> Result<Option<(Tensor, RowOrder)>, Error> {
    let tensor = |name: &str, data_type, data| Tensor {
        name: name.into(),
        data_type,
        shape: entry.shape.clone(),
        data,
    };
    let (name, required, order) = match &entry.source {
        Source::Stored { name, required, order } => (name, *required, *order),
        Source::Computed(values) => {
            let data = TensorData::from_bytes(values.iter().flat_map(|value| value.to_le_bytes()).collect());
            return Ok(Some((tensor(&entry.name, DataType::F32, data), RowOrder::Same)));
        }
    };
    let expected: Vec<usize> = entry.shape.iter().rev().copied().collect();
    let Some(Stored { dtype, shape, data }) = shards.tensors.remove(name) else {
        return if required { Err(Error::MissingTensor { name: name.clone(), expected }) } else { Ok(None) };
    };
    let data_type = match dtype {
        Dtype::F32 => DataType::F32,
        Dtype::F16 => DataType::F16,
        Dtype::BF16 => DataType::BF16,
        _ => return Err(Error::tensor(name, format!("its type is {dtype}, not F32, F16 or BF16"))),
    };
    if shape != expected {
        return Err(Error::TensorShape { name: name.clone(), found: shape, expected });
    }
    Ok(Some((tensor(name, data_type, data), order)))
}

/// The code of the type that was asked for, or else of the one that most values have.
fn file_type(jobs: &[Job], asked: Option<DataType>) -> u32 {
    let values = |data_type| -> usize {
        let of_type = jobs.iter().filter(|job| job.info.data_type == data_type);
        of_type.map(|job| job.info.shape.iter().product::<usize>()).sum()
    };
    let best =
        FILE_TYPES.into_iter().max_by_key(|&(data_type, _)| (Some(data_type) == asked, values(data_type)));
    best.map_or(0, |(_, code)| code)
}
