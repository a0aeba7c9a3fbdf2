//! Importance matrices: how large the input of each column of each matrix is, on average, over some text.

mod dat;
mod gguf;

use std::{
    collections::{BTreeMap, HashMap, HashSet, btree_map::Entry},
    path::Path,
};

use oxherd_gguf::{LoadMode, Metadata, TensorData};

use crate::{Error, mix::layer_of};

/// A stacked matrix and its parts. All have one input, so the sums for one form of a model serve the other.
const STACKS: [(&str, &[&str]); 6] = [
    ("ffn_gate_up_exps", &["ffn_gate_exps", "ffn_up_exps"]),
    ("attn_qkv", &["attn_q", "attn_k", "attn_v"]),
    ("attn_qkv_gate", &["attn_qkv", "attn_gate"]),
    ("ssm_beta_alpha", &["ssm_beta", "ssm_alpha"]),
    ("hc_attn_down_inject", &["hc_attn_down", "hc_attn_inject"]),
    ("hc_ffn_down_inject", &["hc_ffn_down", "hc_ffn_inject"]),
];
/// A model has one of these as its output matrix.
const OUTPUTS: [&str; 2] = ["output.weight", "token_embd.weight"];

/// What one tensor was multiplied with.
#[derive(Clone, Debug, PartialEq)]
pub struct Sums {
    /// The sum of the squares of each column's inputs, for one matrix of the tensor after another.
    pub squares: Vec<f32>,
    /// The number of rows in those sums: one count for each expert, or one for the whole tensor.
    pub counts: Vec<u64>,
}

impl Sums {
    /// Each column's mean square. An expert that no row reached weighs all its columns alike.
    pub fn means(&self) -> Vec<f32> {
        let runs = self.squares.chunks(self.squares.len() / self.counts.len()).zip(&self.counts);
        let mean = |sum: f32, count: u64| if count == 0 { 1.0 } else { sum / count as f32 };
        runs.flat_map(|(sums, &count)| sums.iter().map(move |&sum| mean(sum, count))).collect()
    }

    fn check(&self) -> Result<(), String> {
        let (squares, counts) = (self.squares.len(), self.counts.len());
        if squares == 0 || !squares.is_multiple_of(counts) {
            return Err(format!("its {squares} sums cannot be shared among its {counts} counts"));
        }
        match self.squares.iter().find(|sum| !(sum.is_finite() && **sum >= 0.0)) {
            Some(sum) => Err(format!("{sum} is not a sum of squares")),
            None => Ok(()),
        }
    }

    fn plus(&self, other: &Self) -> Result<Self, String> {
        let (ours, theirs) = (self.counts.len(), other.counts.len());
        if self.squares.len() != other.squares.len() || (ours != theirs && ours.min(theirs) > 1) {
            let sizes = [self, other].map(|sums| (sums.squares.len(), sums.counts.len()));
            return Err(format!("its numbers of sums and counts are {:?} and {:?}", sizes[0], sizes[1]));
        }
        // A lone count stands for every matrix.
        let count = |index: usize| self.counts[index % ours].saturating_add(other.counts[index % theirs]);
        let squares = self.squares.iter().zip(&other.squares).map(|(a, b)| a + b).collect();
        let sum = Self { squares, counts: (0..ours.max(theirs)).map(count).collect() };
        sum.check().map(|()| sum)
    }
}

/// The [`Sums`] of a model's matrices, which tell a quantizer where errors matter most.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Importance {
    sums: BTreeMap<String, Sums>,
    /// The names of the texts.
    pub datasets: Vec<String>,
    /// How many chunks of them were run.
    pub chunks: u32,
    /// The tokens in a chunk.
    pub chunk_length: u32,
    /// How many of the last layers draft further tokens. A model may be published without them.
    draft_layers: usize,
}

impl Importance {
    /// One with no sums yet.
    pub fn new(chunks: u32, chunk_length: u32) -> Self {
        Self { chunks, chunk_length, ..Self::default() }
    }

    /// Reads llama.cpp's GGUF form or its older `.dat`, whatever the file's name.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let (file, mut magic) = (TensorData::open(path, LoadMode::None)?, [0; 4]);
        let is_gguf = file.read_at(0, &mut magic).is_ok() && &magic == b"GGUF";
        let read = if is_gguf { gguf::read(path)? } else { dat::read(&file) };
        read.map_err(|reason| Error::NotImportance { path: path.to_owned(), reason })
    }

    /// Writes the GGUF form, which appears whole or not at all.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        gguf::write(self, path)
    }

    /// Writes the older form, which loses each expert's own count.
    pub fn write_dat(&self, path: &Path) -> Result<(), Error> {
        dat::write(self, path)
    }

    /// Each tensor's sums, in the order of their names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Sums)> {
        self.sums.iter().map(|(name, sums)| (name.as_str(), sums))
    }

    /// Adds to a tensor's sums.
    pub fn add(&mut self, name: &str, sums: Sums) -> Result<(), Error> {
        let bad = |reason| Error::Sums { name: name.to_owned(), reason };
        sums.check().map_err(bad)?;
        match self.sums.entry(name.to_owned()) {
            Entry::Vacant(entry) => drop(entry.insert(sums)),
            Entry::Occupied(mut entry) => drop(entry.insert(entry.get().plus(&sums).map_err(bad)?)),
        }
        Ok(())
    }

    /// The sums of both, as from one run over both texts.
    pub fn merge(mut self, other: Self) -> Result<Self, Error> {
        let layers = [&self, &other].map(Self::layers);
        if layers[0] != layers[1] && !self.sums.is_empty() && !other.sums.is_empty() {
            let [ours, theirs] = layers;
            return Err(Error::OtherModel(format!("one covers {ours} layers, and the other {theirs}")));
        }
        for (name, sums) in other.sums {
            self.add(&name, sums).map_err(|error| Error::OtherModel(error.to_string()))?;
        }
        self.datasets.extend(other.datasets);
        self.chunks = self.chunks.saturating_add(other.chunks);
        self.chunk_length = if self.chunk_length == 0 { other.chunk_length } else { self.chunk_length };
        self.draft_layers = self.draft_layers.max(other.draft_layers);
        Ok(self)
    }

    /// The weight of each column of a tensor, for one matrix (or expert) after another, if there are any.
    /// `shape` is the tensor's, with the length of a row first.
    pub fn weights(&self, name: &str, shape: &[usize]) -> Option<Vec<f32>> {
        let sums = with_same_input(name).find_map(|name| self.sums.get(&name))?;
        (sums.squares.len() == columns(shape)).then(|| sums.means())
    }

    /// Refuses a model that this was not made for, given its metadata and each tensor's name and shape.
    /// Models of one shape, such as a base and its fine-tunes, cannot be told apart.
    pub fn check<'a>(
        &self,
        metadata: &Metadata,
        tensors: impl IntoIterator<Item = (&'a str, &'a [usize])>,
    ) -> Result<(), Error> {
        let architecture: &str = metadata.require("general.architecture")?;
        let count = |key| metadata.get::<usize>(&format!("{architecture}.{key}"));
        let drafting = count("nextn_predict_layers")?.unwrap_or(0);
        let layers = count("block_count")?.unwrap_or(0).saturating_sub(drafting);
        let shapes: HashMap<&str, &[usize]> = tensors.into_iter().collect();
        let covered = self.layers();
        for (name, sums) in &self.sums {
            // llama.cpp also records products with views of a tensor, under names such as `x.weight (view)`.
            let optional = !name.ends_with(".weight")
                || OUTPUTS.contains(&name.as_str())
                || layer_of(name).is_some_and(|layer| layer >= covered);
            let found = with_same_input(name).find_map(|name| shapes.get(name.as_str()));
            let reason = match (found.map(|shape| columns(shape)), sums.squares.len()) {
                (None, _) if !optional => format!("the model has no tensor {name:?}"),
                (Some(ours), theirs) if ours != theirs => {
                    format!("it has {theirs} columns for {name}, and the model has {ours}")
                }
                _ => continue,
            };
            return Err(Error::OtherModel(reason));
        }
        // Older files lack a layer's experts if one was never reached, but never all of a layer.
        let present: HashSet<usize> = self.sums.keys().filter_map(|name| layer_of(name)).collect();
        let in_model = shapes.keys().filter_map(|name| layer_of(name)).filter(|&layer| layer < layers);
        match in_model.filter(|layer| !present.contains(layer)).min() {
            Some(layer) => Err(Error::OtherModel(format!("it has nothing for layer {layer} of {layers}"))),
            None => Ok(()),
        }
    }

    /// The number of layers, without those that draft.
    fn layers(&self) -> usize {
        let last = self.sums.keys().filter_map(|name| layer_of(name)).max();
        last.map_or(0, |last| last.saturating_add(1).saturating_sub(self.draft_layers))
    }

    /// Takes a file's sums for a tensor.
    fn insert(&mut self, name: &str, sums: Sums) -> Result<(), String> {
        sums.check().map_err(|reason| format!("in {name:?}, {reason}"))?;
        self.sums.insert(name.to_owned(), sums).map_or(Ok(()), |_| Err(format!("it lists {name:?} twice")))
    }
}

/// The columns of all of a tensor's matrices.
fn columns(shape: &[usize]) -> usize {
    shape.iter().take(1).chain(shape.iter().skip(2)).fold(1, |all, &size| all.saturating_mul(size))
}

/// The name itself, and then those of the same matrix when it is stacked or taken apart.
fn with_same_input(name: &str) -> impl Iterator<Item = String> {
    let (scope, own) =
        name.strip_suffix(".weight").and_then(|name| name.rsplit_once('.')).unwrap_or_default();
    let others = STACKS.iter().flat_map(move |(stack, parts)| match *stack == own {
        true => *parts,
        false if parts.contains(&own) => std::slice::from_ref(stack),
        false => &[],
    });
    [name.to_owned()].into_iter().chain(others.map(move |other| format!("{scope}.{other}.weight")))
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

fn bytes(floats: impl IntoIterator<Item = f32>) -> Vec<u8> {
    floats.into_iter().flat_map(f32::to_le_bytes).collect()
}
