//! From a Hugging Face checkpoint's `config.json` to GGUF metadata and a list of tensors.
//!
//! Nothing here opens a file: `oxherd-convert` follows the [`Recipe`].

mod config;
mod decoder;
mod mapping;
mod pooling;
mod rotary;
mod source;

use std::{io, sync::Arc};

use oxherd_gguf::Metadata;
use oxherd_graph::{Weight, WeightData};
use oxherd_quant::DataType;

pub(crate) use self::{config::Config, decoder::Defaults, mapping::Mapping};
pub use self::{
    config::SideFiles,
    mapping::Names,
    source::{COLUMNS, Function, MATRICES, ROWS, Rewrite, Source},
};
use crate::{Error, RotaryOverrides, TensorRequest, architectures, loader, precision, tensors::Supply};

/// How to make a model of a checkpoint.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// The architecture's keys. The tokenizer's are not among them.
    pub metadata: Metadata,
    /// The number of rows of the embedding.
    pub vocabulary: usize,
    /// The model's tensors, in the order in which it uses them.
    pub tensors: Vec<Entry>,
    /// Other spellings of the checkpoint's names, and those that are skipped.
    pub names: Names,
}

/// One tensor of the model.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its GGUF name.
    pub name: String,
    /// Its dimensions, with the length of a row first.
    pub shape: Vec<usize>,
    /// Where its values are.
    pub source: Source,
    /// What `#` stands for in the source.
    pub layer: Option<usize>,
    /// Whether a checkpoint without it is incomplete.
    pub required: bool,
    /// What its values are near in a model that has learned nothing: one for a norm's weight, say.
    pub typical: f32,
    /// Whether it stays F32 whatever type is asked for.
    pub exact: bool,
}

impl Entry {
    /// Whether a mix may give it another type.
    pub fn is_quantizable(&self) -> bool {
        !self.exact && !precision::keeps_its_type(&self.name)
    }
}

impl Recipe {
    /// Reads the contents of `config.json`, and refuses any model that could not be built.
    pub fn new(config: &serde_json::Value, side_files: &SideFiles) -> Result<Self, Error> {
        let config = Config::new(config, side_files)?;
        let (architecture, model_type) = architectures::of_checkpoint(config.kind()?)?;
        let mut mapping = Mapping::new(architecture.name, model_type);
        (architecture.import)(&config, &mut mapping)?;
        if !mapping.quantized {
            config.refuse("quantization_config", "weights that are already quantized")?;
        }

        // The model's own requests give the names and shapes, so that they are written down once.
        let architecture = architectures::named(mapping.architecture)?;
        let mut rehearsal = Rehearsal { mapping: &mapping, entries: Vec::new() };
        let model =
            loader::load(architecture, &mapping.metadata, &mut rehearsal, &RotaryOverrides::default())?;
        let (mut tensors, uses) = (rehearsal.entries, precision::uses(&model.network));
        for entry in &mut tensors {
            let (name, found) = (&entry.name, uses.get(entry.name.as_str()));
            let multiplies = found.is_some_and(|found| found.multiplies)
                || name.ends_with("norm.weight")
                || name.ends_with(".scale");
            entry.typical = match entry.source.at_zero() {
                value if value.is_normal() => value,
                _ => f32::from(multiplies),
            };
            entry.exact = precision::is_exact(name, &entry.shape, found.map(|found| found.role));
        }
        let vocabulary = model.info.vocabulary;
        Ok(Self { metadata: mapping.metadata, vocabulary, tensors, names: mapping.names })
    }
}

/// Answers a model's requests with weights that have no data, and notes each.
struct Rehearsal<'a> {
    mapping: &'a Mapping,
    entries: Vec<Entry>,
}

impl Supply for Rehearsal<'_> {
    fn take(&mut self, request: &TensorRequest) -> Option<Weight> {
        let (name, shape) = (request.name.clone(), request.shape.clone());
        let (source, required, layer) = self.mapping.source(&name)?;
        let weight = match &source {
            Source::Computed(values) => Weight::from_values(&name, &shape, values),
            _ => Weight {
                name: name.clone(),
                data_type: DataType::F32,
                shape: shape.clone(),
                data: Arc::new(Ones),
            },
        };
        let required = required || request.required;
        self.entries.push(Entry { name, shape, source, layer, required, typical: 0.0, exact: true });
        Some(weight)
    }

    fn left(&self) -> Vec<&str> {
        Vec::new()
    }
}

struct Ones;

impl WeightData for Ones {
    fn bytes(&self) -> Option<&[u8]> {
        None
    }

    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> io::Result<()> {
        buffer.iter_mut().zip(offset..).for_each(|(byte, at)| *byte = 1_f32.to_le_bytes()[at % 4]);
        Ok(())
    }
}
