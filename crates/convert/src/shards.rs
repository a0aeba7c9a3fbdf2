//! A checkpoint's safetensors files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use oxherd_gguf::{LoadMode, TensorData};
use safetensors::{Dtype, tensor::Metadata};

use crate::{
    Error,
    files::{MAX_JSON_BYTES, is_inside, read_json},
};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// A file starts with the size of its header, in this many bytes.
const PREFIX: usize = 8;

/// A tensor as the checkpoint holds it.
pub struct Stored {
    pub dtype: Dtype,
    /// In PyTorch's order: the length of a row comes last.
    pub shape: Vec<usize>,
    pub data: TensorData,
}

pub struct Shards {
    pub paths: Vec<PathBuf>,
    pub tensors: BTreeMap<String, Stored>,
    mode: LoadMode,
}

impl Shards {
    /// Reads the headers of the single file or else, as transformers does, of the index's files.
    pub fn open(folder: &Path, mode: LoadMode) -> Result<Self, Error> {
        let mut shards = Self { paths: Vec::new(), tensors: BTreeMap::new(), mode };
        if folder.join(SINGLE).exists() {
            shards.add(folder.join(SINGLE))?;
        } else if folder.join(INDEX).exists() {
            shards.add_indexed(folder)?;
        } else {
            let reason = "it has neither model.safetensors nor model.safetensors.index.json \
                          (save other formats again with transformers)";
            return Err(Error::NotCheckpoint { path: folder.to_owned(), reason });
        }
        Ok(shards)
    }

    fn add_indexed(&mut self, folder: &Path) -> Result<(), Error> {
        let path = folder.join(INDEX);
        let index = read_json(&path)?;
        let map =
            index["weight_map"].as_object().ok_or_else(|| Error::read(&path, "it has no weight_map"))?;
        let names = map.values().map(|name| {
            let file = name.as_str().map(Path::new).filter(|name| is_inside(name));
            file.ok_or_else(|| Error::read(&path, format!("{name} is not a file within the folder")))
        });
        for name in names.collect::<Result<BTreeSet<_>, _>>()? {
            self.add(folder.join(name))?;
        }
        match map.iter().find(|(tensor, _)| !self.tensors.contains_key(*tensor)) {
            Some((tensor, file)) => {
                Err(Error::read(&path, format!("it lists {tensor:?}, which {file} lacks")))
            }
            None => Ok(()),
        }
    }

    fn add(&mut self, path: PathBuf) -> Result<(), Error> {
        let file = TensorData::open(&path, self.mode)?;
        let (start, header) = read_header(&file).map_err(|reason| Error::read(&path, reason))?;
        for (name, info) in header.tensors() {
            let data = file.slice(start + info.data_offsets.0..start + info.data_offsets.1);
            let data = data.ok_or_else(|| Error::read(&path, format!("tensor {name:?} lies outside it")))?;
            let stored = Stored { dtype: info.dtype, shape: info.shape.clone(), data };
            if self.tensors.insert(name.clone(), stored).is_some() {
                return Err(Error::read(&path, format!("another shard also holds tensor {name:?}")));
            }
        }
        self.paths.push(path);
        Ok(())
    }
}

/// Where the data starts, and the header, whose tensors are known to tile the data exactly.
fn read_header(file: &TensorData) -> Result<(usize, Metadata), String> {
    let damaged = |needed: usize| {
        format!(
            "it is cut short or damaged: it has {} bytes and should have {needed}; download it again",
            file.len()
        )
    };
    let read = |offset: usize, len: usize| {
        if offset + len > file.len() {
            return Err(format!(
                "it is cut short within its header, at {} bytes; download it again",
                file.len()
            ));
        }
        let mut bytes = vec![0; len];
        file.read_at(offset, &mut bytes).map(|()| bytes).map_err(|error| error.to_string())
    };
    let prefix = read(0, PREFIX)?;
    if prefix == b"version " {
        return Err("it is a Git LFS pointer; run `git lfs pull` in the checkpoint".to_owned());
    }
    let len = prefix.iter().rev().fold(0, |len, &byte| len << 8 | u64::from(byte));
    if len > MAX_JSON_BYTES {
        return Err("it is not a safetensors file".to_owned());
    }
    let header: Metadata = serde_json::from_slice(&read(PREFIX, len as usize)?)
        .map_err(|error| format!("its safetensors header is not valid: {error}"))?;
    let start = PREFIX + len as usize;
    match start.saturating_add(header.data_len()) {
        size if size == file.len() => Ok((start, header)),
        size => Err(damaged(size)),
    }
}
