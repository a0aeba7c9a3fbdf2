//! Rules of the format that the reader and the writer share.

use crate::{DataType, Fault, Metadata, Value, limits};

pub(crate) const MAGIC: &[u8; 4] = b"GGUF";

/// A tensor's description, without its data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    /// Its name, such as `blk.0.attn_q.weight`.
    pub name: String,
    /// How its values are stored.
    pub data_type: DataType,
    /// Its dimensions in GGUF's order: the row length comes first.
    pub shape: Vec<usize>,
}

impl TensorInfo {
    /// The size of the data, for a valid shape.
    pub(crate) fn byte_len(&self) -> Result<usize, Fault> {
        check_dimensions(self.shape.len() as u64)?;
        if self.shape.contains(&0) {
            return Err(Fault::ZeroDimension(self.shape.clone()));
        }
        let len = self.shape.iter().try_fold(1usize, |len, &dimension| len.checked_mul(dimension));
        self.data_type.row_bytes(self.shape.first().copied().unwrap_or(1))?;
        Ok(self.data_type.row_bytes(len.ok_or(Fault::Overflow)?)?)
    }
}

pub(crate) fn check_dimensions(count: u64) -> Result<(), Fault> {
    limits::check("number of dimensions", count, limits::DIMENSIONS)
}

pub(crate) fn check_counts(tensors: u64, keys: u64) -> Result<(), Fault> {
    limits::check("number of tensors", tensors, limits::TENSORS)?;
    limits::check("number of metadata keys", keys, limits::KEYS)
}

pub(crate) fn check_name(len: u64, limit: u64) -> Result<(), Fault> {
    if len == 0 { Err(Fault::EmptyName) } else { limits::check("name's length", len, limit) }
}

/// What the start of the data, and of each tensor in it, is a multiple of.
pub(crate) fn alignment(metadata: &Metadata) -> Result<u64, Fault> {
    let alignment = match metadata.value("general.alignment") {
        None => 32,
        Some(&Value::U32(n)) if n.is_power_of_two() => n.into(),
        Some(other) => return Err(Fault::Alignment(format!("{} {other}", other.type_name()))),
    };
    limits::check("alignment", alignment, limits::ALIGNMENT)?;
    Ok(alignment)
}
