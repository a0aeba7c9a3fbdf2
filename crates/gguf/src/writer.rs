use std::collections::{HashSet, VecDeque};
use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::layout::{self, MAGIC};
use crate::value::{Stored, write_string};
use crate::{AtomicFile, Error, Fault, Metadata, Split, TensorInfo, limits, split};

const VERSION: u32 = 3;

/// Streams a GGUF model to disk. Nothing appears at its path until [`finish`](Self::finish) succeeds.
#[derive(Debug)]
pub struct Writer {
    /// The file, or each shard.
    files: Vec<AtomicFile>,
    /// The tensors that are not yet whole, each with the index of its file.
    pending: VecDeque<(usize, Pending)>,
}

#[derive(Debug)]
struct Pending {
    name: String,
    missing: u64,
    padding: u64,
}

impl Writer {
    /// Checks the metadata and the tensors' descriptions, and writes them.
    pub fn create(
        path: impl AsRef<Path>,
        metadata: &Metadata,
        tensors: Vec<TensorInfo>,
    ) -> Result<Self, Error> {
        let mut writer = Self { files: Vec::new(), pending: VecDeque::new() };
        writer.add(path.as_ref(), metadata, tensors).map(|()| writer)
    }

    /// Like [`create`](Self::create), for the files that [`Split::shards`] lists. It sets the `split.*` keys itself.
    pub fn create_split(
        path: &Path,
        metadata: &Metadata,
        tensors: Vec<TensorInfo>,
        split: &Split,
    ) -> Result<Self, Error> {
        let (shards, total) = (split.shards(path, &tensors)?, tensors.len());
        layout::check_counts(total as u64, 0).map_err(|fault| fault.writing(path))?;
        let mut names = HashSet::new();
        if let Some(twice) = tensors.iter().find(|tensor| !names.insert(&tensor.name)) {
            return Err(Fault::DuplicateTensor(twice.name.clone()).writing(path));
        }
        let mut writer = Self { files: Vec::new(), pending: VecDeque::new() };
        let (mut tensors, mut metadata) = (tensors.into_iter(), metadata.clone());
        split::KEYS.into_iter().for_each(|key| metadata.remove(key));
        for (index, shard) in shards.iter().enumerate() {
            let mut keys = std::mem::take(&mut metadata);
            if *split != Split::Whole {
                keys.insert(split::INDEX_KEY, index as u16);
                keys.insert(split::COUNT_KEY, shards.len() as u16);
                keys.insert(split::TENSORS_KEY, total as i32);
            }
            writer.add(&shard.path, &keys, tensors.by_ref().take(shard.tensors).collect())?;
        }
        Ok(writer)
    }

    fn add(&mut self, path: &Path, metadata: &Metadata, tensors: Vec<TensorInfo>) -> Result<(), Error> {
        let (header, padding, pending) = plan(metadata, tensors).map_err(|fault| fault.writing(path))?;
        let mut file = AtomicFile::create(path)?;
        put(&mut file, &header, padding)?;
        self.pending.extend(pending.into_iter().map(|tensor| (self.files.len(), tensor)));
        self.files.push(file);
        Ok(())
    }

    /// Adds tensor data: every tensor's bytes in order, with no padding, in pieces of any size.
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let Some((index, tensor)) = self.pending.front_mut() else {
                self.files[0].poison();
                return Err(Fault::ExtraData.writing(self.files[0].path()));
            };
            let (piece, rest) = bytes.split_at(tensor.missing.min(bytes.len() as u64) as usize);
            tensor.missing -= piece.len() as u64;
            let file = &mut self.files[*index];
            let whole = self.pending.pop_front_if(|(_, tensor)| tensor.missing == 0);
            put(file, piece, whole.map_or(0, |(_, tensor)| tensor.padding))?;
            bytes = rest;
        }
        Ok(())
    }

    /// Syncs the files and moves them into place, if every tensor is whole.
    pub fn finish(mut self) -> Result<(), Error> {
        if let Some((index, next)) = self.pending.front() {
            return Err(Fault::MissingData(next.missing)
                .in_tensor(&next.name)
                .writing(self.files[*index].path()));
        }
        // A full disk must show before any shard does, and the first, which opens the model, comes last.
        self.files.iter_mut().try_for_each(AtomicFile::sync)?;
        let mut placed = Vec::new();
        for file in self.files.into_iter().rev() {
            let target = file.regular_target().map(Path::to_owned);
            if let Err(error) = file.commit() {
                // The first error is the one to tell.
                placed.iter().for_each(|path| drop(fs::remove_file(path)));
                return Err(error);
            }
            placed.extend(target);
        }
        Ok(())
    }
}

fn put(file: &mut AtomicFile, bytes: &[u8], padding: u64) -> Result<(), Error> {
    let result = file.attempt(|out| {
        out.write_all(bytes)?;
        io::copy(&mut io::repeat(0).take(padding), out).map(drop)
    });
    result.map_err(|error| Fault::Io(error).writing(file.path()))
}

/// The header's bytes, the padding after it, and the data to come.
fn plan(metadata: &Metadata, tensors: Vec<TensorInfo>) -> Result<(Vec<u8>, u64, VecDeque<Pending>), Fault> {
    let alignment = layout::alignment(metadata)?;
    let padding_after = |len: u64| len.wrapping_neg() % alignment;
    let (tensor_count, key_count) = (tensors.len() as u64, metadata.iter().len() as u64);
    layout::check_counts(tensor_count, key_count)?;

    let mut header = MAGIC.to_vec();
    let out = &mut header;
    VERSION.write(out);
    tensor_count.write(out);
    key_count.write(out);
    for (key, value) in metadata.iter() {
        write_name(key, limits::NAME_BYTES, out)
            .and_then(|()| value.write(out))
            .map_err(|f| f.in_key(key))?;
    }

    let (mut names, mut pending, mut offset) = (HashSet::new(), VecDeque::new(), 0u64);
    for tensor in tensors {
        if !names.insert(tensor.name.clone()) {
            return Err(Fault::DuplicateTensor(tensor.name));
        }
        let len = describe(&tensor, offset, out).map_err(|fault| fault.in_tensor(&tensor.name))?;
        let padding = padding_after(len);
        let end = offset.checked_add(len).and_then(|end| end.checked_add(padding));
        offset = end.ok_or(Fault::Overflow)?;
        pending.push_back(Pending { name: tensor.name, missing: len, padding });
    }
    let len = header.len() as u64;
    limits::check("header's size in bytes", len, limits::HEADER_BYTES)?;
    Ok((header, padding_after(len), pending))
}

/// Writes a tensor's description, and returns the size of its data.
fn describe(tensor: &TensorInfo, offset: u64, out: &mut Vec<u8>) -> Result<u64, Fault> {
    let len = tensor.byte_len()?;
    write_name(&tensor.name, limits::WRITTEN_TENSOR_NAME_BYTES, out)?;
    (tensor.shape.len() as u32).write(out);
    for &dimension in &tensor.shape {
        (dimension as u64).write(out);
    }
    tensor.data_type.id().write(out);
    offset.write(out);
    Ok(len as u64)
}

fn write_name(name: &str, limit: u64, out: &mut Vec<u8>) -> Result<(), Fault> {
    layout::check_name(name.len() as u64, limit)?;
    write_string(name.as_bytes(), out);
    Ok(())
}
