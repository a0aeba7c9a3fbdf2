//! Matches a checkpoint's tensors with its model's, before any of their data is read.

use std::path::{Path, PathBuf};

use oxherd_gguf::{LoadMode, Metadata, TensorInfo};
use oxherd_models::checkpoint::Recipe;
use oxherd_quant::DataType;

use crate::{
    Error, Options, TYPES, files,
    job::Job,
    mix::{Mix, fitting},
    resolve::Resolver,
    shards::Shards,
};

const QUANTIZATION_VERSION: u32 = 2;

pub struct Plan {
    pub metadata: Metadata,
    pub jobs: Vec<Job>,
    /// Whether each job may be quantized.
    pub quantizable: Vec<bool>,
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
        let (mut jobs, mut quantizable) = (Vec::new(), Vec::new());
        for entry in &recipe.tensors {
            let Some(view) = resolver.entry(entry)? else { continue };
            let data_type = match options.data_type.unwrap_or(view.stored_type) {
                _ if entry.exact => DataType::F32,
                // What is quantized already is never rounded a second time.
                _ if view.data_type.block_len() > 1 => view.data_type,
                asked if asked.can_encode() => fitting(asked, entry.shape[0]),
                _ => DataType::F16,
            };
            let info = TensorInfo { name: entry.name.clone(), data_type, shape: entry.shape.clone() };
            jobs.push(Job::new(info, view));
            quantizable.push(entry.is_quantizable());
        }
        resolver.refuse_unused()?;

        let name = options.name.clone().or_else(|| files::model_name(checkpoint));
        let base = main_type(&jobs, options.data_type);
        let mix = Mix::of(base).ok_or(Error::DataType(base))?;
        Ok(Self {
            metadata: metadata(&recipe, Some(checkpoint), name, mix)?,
            jobs,
            quantizable,
            shards: shards.paths,
        })
    }
}

/// All the keys of a file, with the tokenizer of the checkpoint where there is one.
pub fn metadata(
    recipe: &Recipe,
    checkpoint: Option<&Path>,
    name: Option<String>,
    mix: Mix,
) -> Result<Metadata, Error> {
    let mut metadata = recipe.metadata.clone();
    metadata.insert("general.type", "model");
    if let Some(name) = name {
        metadata.insert("general.name", name);
    }
    describe_mix(&mut metadata, mix);
    match checkpoint.filter(|folder| oxherd_text::has_tokenizer(folder)) {
        Some(folder) => oxherd_text::vocabulary_from_checkpoint(folder, recipe.vocabulary, &mut metadata)?,
        None => metadata.insert("tokenizer.ggml.model", "none"),
    }
    Ok(metadata)
}

pub fn describe_mix(metadata: &mut Metadata, mix: Mix) {
    metadata.insert("general.file_type", mix.code());
    metadata.insert("general.quantization_version", QUANTIZATION_VERSION);
}

/// The type that was asked for, or else the one that most values have.
fn main_type(jobs: &[Job], asked: Option<DataType>) -> DataType {
    let values = |data_type| -> usize {
        let of_type = jobs.iter().filter(|job| job.info.data_type == data_type);
        of_type.map(|job| job.info.shape.iter().product::<usize>()).sum()
    };
    asked.or_else(|| TYPES.into_iter().max_by_key(|&data_type| values(data_type))).unwrap_or(DataType::F32)
}
