//! The GGUF form: two F32 tensors for each of the model's, `NAME.in_sum2` and `NAME.counts`.

use std::path::Path;

use oxherd_gguf::{DataType, Gguf, LoadMode, Metadata, Tensor, TensorInfo, Writer};

use super::{Importance, Sums, bytes, floats};
use crate::Error;

const SQUARES: &str = ".in_sum2";
const COUNTS: &str = ".counts";
const DATASETS: &str = "imatrix.datasets";
const CHUNKS: &str = "imatrix.chunk_count";
const CHUNK_LENGTH: &str = "imatrix.chunk_size";
const DRAFT_LAYERS: &str = "imatrix.n_layer_nextn";

/// The inner error says why a sound GGUF file is no importance matrix.
pub fn read(path: &Path) -> Result<Result<Importance, String>, Error> {
    let file = Gguf::open(path, LoadMode::None)?;
    Ok(with_sums(&file).and_then(|sums| with_keys(sums, &file.metadata).map_err(|error| error.to_string())))
}

fn with_keys(importance: Importance, keys: &Metadata) -> Result<Importance, oxherd_gguf::Error> {
    Ok(Importance {
        datasets: keys.require(DATASETS)?,
        chunks: keys.require(CHUNKS)?,
        chunk_length: keys.require(CHUNK_LENGTH)?,
        draft_layers: keys.get(DRAFT_LAYERS)?.unwrap_or(0),
        ..importance
    })
}

fn with_sums(file: &Gguf) -> Result<Importance, String> {
    let mut importance = Importance::default();
    let find = |name: String| file.tensor(&name).ok_or_else(|| format!("it lacks tensor {name:?}"));
    // The tensors that are left over are statistics, which no quantizer needs.
    for tensor in file.tensors() {
        if let Some(name) = tensor.name.strip_suffix(COUNTS) {
            find(format!("{name}{SQUARES}"))?;
        }
        let Some(name) = tensor.name.strip_suffix(SQUARES) else { continue };
        let counts = values(find(format!("{name}{COUNTS}"))?)?.into_iter().map(|count| {
            let valid = count.is_finite() && count >= 0.0;
            valid.then(|| count.round() as u64).ok_or_else(|| format!("in {name:?}, {count} is not a count"))
        });
        importance
            .insert(name, Sums { squares: values(tensor)?, counts: counts.collect::<Result<_, _>>()? })?;
    }
    if importance.sums.is_empty() {
        return Err(format!("no tensor's name ends in {SQUARES}"));
    }
    Ok(importance)
}

fn values(tensor: &Tensor) -> Result<Vec<f32>, String> {
    if tensor.data_type != DataType::F32 {
        return Err(format!("tensor {:?} is {}, not F32", tensor.name, tensor.data_type));
    }
    let mut bytes = vec![0; tensor.data.len()];
    tensor.data.read_at(0, &mut bytes).map_err(|error| error.to_string())?;
    Ok(floats(&bytes))
}

pub fn write(importance: &Importance, path: &Path) -> Result<(), Error> {
    let mut keys = Metadata::default();
    keys.insert("general.type", "imatrix");
    keys.insert(DATASETS, importance.datasets.clone());
    keys.insert(CHUNKS, importance.chunks);
    keys.insert(CHUNK_LENGTH, importance.chunk_length);
    if importance.draft_layers > 0 {
        keys.insert(DRAFT_LAYERS, importance.draft_layers as u32);
    }
    let tensors = importance.iter().flat_map(|(name, Sums { squares, counts })| {
        [(SQUARES, squares.len() / counts.len()), (COUNTS, 1)].map(|(suffix, columns)| TensorInfo {
            name: format!("{name}{suffix}"),
            data_type: DataType::F32,
            shape: vec![columns, counts.len()],
        })
    });
    let mut writer = Writer::create(path, &keys, tensors.collect())?;
    for (_, sums) in importance.iter() {
        writer.write(&bytes(sums.squares.iter().copied()))?;
        writer.write(&bytes(sums.counts.iter().map(|&count| count as f32)))?;
    }
    Ok(writer.finish()?)
}
