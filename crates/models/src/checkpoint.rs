//! From a Hugging Face checkpoint's `config.json` to GGUF metadata and a list of tensors.
//!
//! Nothing here opens a file: `oxherd-convert` follows the [`Recipe`].

mod config;
mod decoder;
mod mapping;
mod rotary;

use std::{io, sync::Arc};

use oxherd_gguf::Metadata;
use oxherd_graph::{Weight, WeightData};
use oxherd_quant::DataType;

pub(crate) use self::{config::Config, decoder::Defaults, mapping::Mapping};
use crate::{Error, RotaryOverrides, TensorRequest, architectures, loader, tensors::Supply};

/// How to make a model of a checkpoint.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// The architecture's keys. The tokenizer's are not among them.
    pub metadata: Metadata,
    /// The number of rows of the embedding.
    pub vocabulary: usize,
    /// The model's tensors, in the order in which it uses them.
    pub tensors: Vec<Entry>,
    skipped: Vec<&'static str>,
}

/// One tensor of the model.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Its GGUF name.
    pub name: String,
    /// Its dimensions, with the length of a row first.
    pub shape: Vec<usize>,
    /// Where its values are.
    pub source: Source,
}

/// Where a tensor's values are.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// In a tensor of the checkpoint.
    Stored {
        /// Its name there.
        name: String,
        /// Whether a checkpoint without it is incomplete.
        required: bool,
        /// How its rows move. A vector's rows are its values.
        order: RowOrder,
    },
    /// Here, worked out from the configuration.
    Computed(Vec<f32>),
}

/// How a tensor's rows move between the checkpoint and the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowOrder {
    /// They stay.
    Same,
    /// In each run of rows, the two halves take turns.
    Interleaved {
        /// The even number of rows in a run.
        run: usize,
    },
}

impl RowOrder {
    /// The number of rows that move only among themselves.
    pub fn run(self) -> usize {
        match self {
            Self::Same => 1,
            Self::Interleaved { run } => run,
        }
    }

    /// The checkpoint's row that becomes the model's `row`.
    pub fn source(self, row: usize) -> usize {
        let (run, place) = (self.run(), row % self.run());
        row - place + place / 2 + place % 2 * (run / 2)
    }
}

impl Recipe {
    /// Reads the contents of `config.json`, and refuses any model that could not be built.
    pub fn new(config: &serde_json::Value) -> Result<Self, Error> {
        let config = Config::new(config)?;
        let (architecture, model_type) = architectures::of_checkpoint(config.kind()?)?;
        config.refuse("quantization_config", "weights that are already quantized")?;
        let mut mapping = Mapping::new(architecture.name, model_type);
        (architecture.import)(&config, &mut mapping)?;

        // The model's own requests give the names and shapes, so that they are written down once.
        let mut rehearsal = Rehearsal { mapping: &mapping, entries: Vec::new() };
        let model =
            loader::load(architecture, &mapping.metadata, &mut rehearsal, &RotaryOverrides::default())?;
        let (tensors, vocabulary) = (rehearsal.entries, model.info.vocabulary);
        Ok(Self { metadata: mapping.metadata, vocabulary, tensors, skipped: mapping.skipped })
    }

    /// Whether the model leaves this tensor of the checkpoint unused on purpose.
    pub fn skips(&self, name: &str) -> bool {
        self.skipped.iter().any(|suffix| name.ends_with(suffix))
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
        let source = self.mapping.source(&name)?;
        let weight = match &source {
            Source::Computed(values) => Weight::from_values(&name, &shape, values),
            Source::Stored { .. } => Weight {
                name: name.clone(),
                data_type: DataType::F32,
                shape: shape.clone(),
                data: Arc::new(Absent),
            },
        };
        self.entries.push(Entry { name, shape, source });
        Some(weight)
    }

    fn left(&self) -> Vec<&str> {
        Vec::new()
    }
}

struct Absent;

impl WeightData for Absent {
    fn bytes(&self) -> Option<&[u8]> {
        None
    }

    fn read_at(&self, _: usize, _: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::NotFound.into())
    }
}
