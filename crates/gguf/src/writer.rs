use std::collections::{HashSet, VecDeque};
use std::io::{self, Read, Write};
use std::path::Path;

use crate::layout::{self, MAGIC};
use crate::value::{Stored, write_string};
use crate::{AtomicFile, Error, Fault, Metadata, TensorInfo, limits};

const VERSION: u32 = 3;

/// Streams a GGUF file to disk. Nothing appears at its path until [`finish`](Self::finish) succeeds.
#[derive(Debug)]
pub struct Writer {
    file: AtomicFile,
    /// The tensors that are not yet whole.
    pending: VecDeque<Pending>,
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
        let path = path.as_ref();
        let (header, padding, pending) = plan(metadata, tensors).map_err(|fault| fault.writing(path))?;
        let mut writer = Self { file: AtomicFile::create(path)?, pending };
        writer.put(&header, padding)?;
        Ok(writer)
    }

    /// Adds tensor data: every tensor's bytes in order, with no padding, in pieces of any size.
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let Some(tensor) = self.pending.front_mut() else {
                self.file.poison();
                return Err(Fault::ExtraData.writing(self.file.path()));
            };
            let (piece, rest) = bytes.split_at(tensor.missing.min(bytes.len() as u64) as usize);
            tensor.missing -= piece.len() as u64;
            let whole = self.pending.pop_front_if(|tensor| tensor.missing == 0);
            self.put(piece, whole.map_or(0, |tensor| tensor.padding))?;
            bytes = rest;
        }
        Ok(())
    }

    /// Syncs the file and moves it into place, if every tensor is whole.
    pub fn finish(self) -> Result<(), Error> {
        match self.pending.front() {
            Some(next) => {
                Err(Fault::MissingData(next.missing).in_tensor(&next.name).writing(self.file.path()))
            }
            None => self.file.commit(),
        }
    }

    fn put(&mut self, bytes: &[u8], padding: u64) -> Result<(), Error> {
        let result = self.file.attempt(|out| {
            out.write_all(bytes)?;
            io::copy(&mut io::repeat(0).take(padding), out).map(drop)
        });
        result.map_err(|error| Fault::Io(error).writing(self.file.path()))
    }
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
