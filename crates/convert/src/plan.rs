//! Matches a checkpoint's tensors with its model's, before any of their data is read.

use std::path::{Path, PathBuf};

use oxherd_gguf::{LoadMode, Metadata, TensorInfo};
use oxherd_models::checkpoint::Recipe;
use oxherd_quant::DataType;

use crate::{Error, Options, TYPES, files, job::Job, resolve::Resolver, shards::Shards};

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
    let side_files = |name: &str| files::side_file(checkpoint, name).map_err(|error| error.to_string());
    Ok(Recipe::new(&files::read_json(&config)?, &side_files)?)
}

impl Plan {
    pub fn new(checkpoint: &Path, options: &Options, mode: LoadMode) -> Result<Self, Error> {
        if let Some(asked) = options.data_type.filter(|asked| !TYPES.contains(asked)) {
            return Err(Error::DataType(asked));
        }
        let recipe = recipe(checkpoint)?;
        let shards = Shards::open(checkpoint, mode)?;
        let mut resolver = Resolver::new(&shards, &recipe.names);
        let mut jobs = Vec::new();
        for entry in &recipe.tensors {
            let Some(view) = resolver.entry(entry)? else { continue };
            let data_type = match options.data_type.unwrap_or(view.stored_type) {
                _ if entry.exact => DataType::F32,
                // What is quantized already is never rounded a second time.
                _ if view.data_type.block_len() > 1 => view.data_type,
                asked if asked.can_encode() && asked.row_bytes(entry.shape[0]).is_ok() => asked,
                _ => DataType::F16,
            };
            let info = TensorInfo { name: entry.name.clone(), data_type, shape: entry.shape.clone() };
            jobs.push(Job { info, view });
        }
        resolver.refuse_unused()?;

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
