use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use crate::shard_file::ShardFile;
use crate::{DataType, Error, Fault, LoadMode, os};

/// A named tensor and a handle on its bytes.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// Its name, such as `blk.0.attn_q.weight`.
    pub name: String,
    /// How its values are stored.
    pub data_type: DataType,
    /// Its dimensions in GGUF's order: the row length comes first. From a file, one to four, none zero.
    pub shape: Vec<usize>,
    /// Its bytes.
    pub data: TensorData,
}

impl Tensor {
    /// Looks for NaNs and infinities in the values or scales, holding only a small piece at a time.
    pub fn check(&self) -> Result<(), Error> {
        self.scan().map_err(|fault| Error::Tensor { name: self.name.clone(), fault })
    }

    fn scan(&self) -> Result<(), Fault> {
        let block_bytes = self.data_type.block_bytes();
        let step = (1usize << 20).next_multiple_of(block_bytes);
        let mut buffer = vec![0; step.min(self.data.len())];
        for offset in (0..self.data.len()).step_by(step) {
            let piece = &mut buffer[..step.min(self.data.len() - offset)];
            self.data.read_at(offset, piece)?;
            oxherd_quant::check(self.data_type, piece).map_err(|mut error| {
                if let oxherd_quant::Error::NotFinite { block, .. } = &mut error {
                    *block += offset / block_bytes;
                }
                error
            })?;
        }
        Ok(())
    }
}

/// A tensor's bytes, in a file or in memory. Clones share them, and keep the file open.
#[derive(Clone)]
pub struct TensorData(Source);

#[derive(Clone)]
enum Source {
    Memory(Arc<Vec<u8>>),
    File { file: Arc<ShardFile>, start: u64, len: usize },
}

impl TensorData {
    /// Data that is already in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(Source::Memory(Arc::new(bytes)))
    }

    /// A whole file of any format, from which [`slice`](Self::slice) takes tensors. Nothing is read.
    pub fn open(path: &Path, mode: LoadMode) -> Result<Self, Error> {
        let open = || {
            // Asked before opening, which would wait for ever on a pipe with no writer.
            if !fs::metadata(path)?.is_file() {
                return Err(Fault::Io(io::Error::other("it is not a regular file")));
            }
            let file = File::open(path)?;
            let len = usize::try_from(file.metadata()?.len()).map_err(|_| Fault::Overflow)?;
            Ok(Self::in_file(Arc::new(ShardFile::new(path, file, mode)?), 0, len))
        };
        open().map_err(|fault| fault.reading(path))
    }

    /// Some of the bytes, if the range lies within them. Those of a file are not copied.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        match &self.0 {
            Source::Memory(bytes) => bytes.get(range).map(|bytes| Self::from_bytes(bytes.to_vec())),
            Source::File { file, start, len } => (range.start <= range.end && range.end <= *len)
                .then(|| Self::in_file(file.clone(), start + range.start as u64, range.len())),
        }
    }

    pub(crate) fn in_file(file: Arc<ShardFile>, start: u64, len: usize) -> Self {
        Self(Source::File { file, start, len })
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        match &self.0 {
            Source::Memory(bytes) => bytes.len(),
            Source::File { len, .. } => *len,
        }
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes, at no promised alignment, if they are in memory or the file is mapped.
    ///
    /// Mapped pages become resident as they are touched: to copy them, use [`read_at`](Self::read_at).
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.0 {
            Source::Memory(bytes) => Some(bytes),
            Source::File { file, start, len } => file.mapped(*start, *len),
        }
    }

    /// Fills `buf` from `offset` bytes into the tensor, without touching the mapping.
    ///
    /// Many threads may call this at once.
    pub fn read_at(&self, offset: usize, buf: &mut [u8]) -> io::Result<()> {
        let end = offset.checked_add(buf.len()).filter(|&end| end <= self.len()).ok_or_else(|| {
            let (count, len) = (buf.len(), self.len());
            let message = format!("cannot read {count} bytes at offset {offset} of a tensor of {len} bytes");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        })?;
        match &self.0 {
            Source::Memory(bytes) => buf.copy_from_slice(&bytes[offset..end]),
            Source::File { file, start, .. } => file.read_at(start + offset as u64, buf)?,
        }
        Ok(())
    }

    /// Brings what [`bytes`](Self::bytes) returns into memory and keeps it from being paged out.
    ///
    /// An unmapped file has nothing to lock: whoever reads it locks the copy.
    pub fn lock(&self) -> io::Result<()> {
        self.bytes().filter(|bytes| !bytes.is_empty()).map_or(Ok(()), os::lock)
    }
}

impl fmt::Debug for TensorData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorData({} bytes)", self.len())
    }
}
