use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::header::{Header, Placed};
use crate::shard_file::ShardFile;
use crate::{Error, Fault, LoadMode, Metadata, Tensor, TensorData, TensorInfo, limits, split};

/// An open model: one GGUF file, or every shard of a split one.
#[derive(Clone, Debug)]
pub struct Gguf {
    /// The model's keys. A split model's `split.*` keys are left out, since its shards are joined here.
    pub metadata: Metadata,
    version: u32,
    paths: Vec<PathBuf>,
    shard_tensors: Vec<usize>,
    tensors: Vec<Tensor>,
    index: HashMap<String, usize>,
}

impl Gguf {
    /// Opens and checks a file, or a split model from its first shard. Reads no tensor data.
    pub fn open(path: impl AsRef<Path>, mode: LoadMode) -> Result<Self, Error> {
        let path = path.as_ref();
        let in_first = |fault: Fault| fault.reading(path);
        let (file, Header { version, metadata, tensors }) = open_file(path).map_err(in_first)?;
        let split = Position::of(&metadata).map_err(in_first)?;
        let mut gguf = Self {
            metadata,
            version,
            paths: vec![],
            shard_tensors: vec![],
            tensors: vec![],
            index: HashMap::new(),
        };
        gguf.add(path, file, tensors, mode).map_err(in_first)?;
        if split.count > 1 {
            gguf.join(path, split, mode)?;
        }
        Ok(gguf)
    }

    /// Adds the shards that follow the one at `path`.
    fn join(&mut self, path: &Path, split: Position, mode: LoadMode) -> Result<(), Error> {
        let Position { number, count, tensors } = split;
        let stem = shard_stem(path, number, count).ok_or(Fault::ShardName { number, count }.reading(path))?;
        let shard_path = |number| path.with_file_name(format!("{stem}{}", split::suffix(number, count)));
        if number != 1 {
            return Err(Fault::LaterShard { number, count, first: shard_path(1) }.reading(path));
        }
        for number in 2..=count {
            let path = shard_path(number);
            self.add_shard(&path, Position { number, ..split }, mode)
                .map_err(|fault| fault.reading(&path))?;
        }
        let found = self.tensors.len() as u64;
        if let Some(declared) = tensors.filter(|&declared| declared != found) {
            return Err(Fault::ShardTensors { declared, found }.reading(path));
        }
        for key in split::KEYS {
            self.metadata.remove(key);
        }
        Ok(())
    }

    fn add_shard(&mut self, path: &Path, expected: Position, mode: LoadMode) -> Result<(), Fault> {
        let Position { number, count, .. } = expected;
        let (file, header) = open_file(path).map_err(|fault| match fault {
            Fault::Io(error) if error.kind() == ErrorKind::NotFound => Fault::MissingShard { number, count },
            other => other,
        })?;
        let split = Position::of(&header.metadata)?;
        if (split.number, split.count) != (number, count) {
            return Err(Fault::WrongShard { expected: (number, count), found: (split.number, split.count) });
        }
        if let Some((declared, found)) = split.tensors.zip(expected.tensors).filter(|(a, b)| a != b) {
            return Err(Fault::ShardTensors { declared, found });
        }
        self.add(path, file, header.tensors, mode)
    }

    fn add(&mut self, path: &Path, file: File, tensors: Vec<Placed>, mode: LoadMode) -> Result<(), Fault> {
        let file = Arc::new(ShardFile::new(path, file, mode)?);
        self.shard_tensors.push(tensors.len());
        for Placed { info: TensorInfo { name, data_type, shape }, offset, len } in tensors {
            if self.index.insert(name.clone(), self.tensors.len()).is_some() {
                return Err(Fault::DuplicateTensor(name));
            }
            let data = TensorData::in_file(file.clone(), offset, len);
            self.tensors.push(Tensor { name, data_type, shape, data });
        }
        self.paths.push(path.to_owned());
        Ok(())
    }

    /// The format's version: 2 or 3.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The file, or each shard in order.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// How many tensors each of those holds.
    pub fn shard_tensors(&self) -> &[usize] {
        &self.shard_tensors
    }

    /// Every tensor, in the order that the files list them.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.index.get(name).map(|&at| &self.tensors[at])
    }
}

fn open_file(path: &Path) -> Result<(File, Header), Fault> {
    // Asked before opening, which would wait for ever on a pipe with no writer.
    match fs::metadata(path)?.file_type() {
        kind if kind.is_file() => {}
        kind if kind.is_dir() => return Err(Fault::NotGguf("it is a folder")),
        _ => return Err(Fault::NotGguf("it is a pipe or a device; save the model to a file first")),
    }
    let file = File::open(path)?;
    let header = Header::read(&file)?;
    Ok((file, header))
}

/// A file's place in a split model. A whole model is shard 1 of 1.
#[derive(Clone, Copy)]
struct Position {
    number: u64,
    count: u64,
    /// Tensors in all the shards together.
    tensors: Option<u64>,
}

impl Position {
    fn of(metadata: &Metadata) -> Result<Self, Fault> {
        // Merging leaves a count of zero behind.
        let count = metadata.get(split::COUNT_KEY)?.unwrap_or(0);
        limits::check("number of shards", count, limits::SHARDS)?;
        if count <= 1 {
            return Ok(Self { number: 1, count: 1, tensors: None });
        }
        let number = u64::from(metadata.require::<u16>(split::INDEX_KEY)?) + 1;
        limits::check("shard's number", number, count)?;
        Ok(Self { number, count, tensors: metadata.get(split::TENSORS_KEY)? })
    }
}

fn shard_stem(path: &Path, number: u64, count: u64) -> Option<&str> {
    path.file_name()?.to_str()?.strip_suffix(&split::suffix(number, count))
}
