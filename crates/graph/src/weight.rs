//! Weights, as models hand them to back ends.

use std::{fmt, io, sync::Arc};

use oxherd_quant::DataType;

use crate::Error;

/// An index into [`Network::weights`](crate::Network::weights).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WeightId(pub usize);

/// Where a weight's bytes are: a file, a mapping or memory.
pub trait WeightData: Send + Sync {
    /// All the bytes, where they can be addressed without a copy.
    fn bytes(&self) -> Option<&[u8]>;

    /// Copies bytes out. A back end that keeps a layout of its own reads this way, so that the
    /// original never becomes resident beside it.
    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> io::Result<()>;
}

impl WeightData for Vec<u8> {
    fn bytes(&self) -> Option<&[u8]> {
        Some(self)
    }

    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> io::Result<()> {
        let source = self.get(offset..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(source.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}

/// A named tensor in one of GGUF's types, stored row after row.
#[derive(Clone)]
pub struct Weight {
    /// The tensor's name in its file.
    pub name: String,
    /// How its values are encoded.
    pub data_type: DataType,
    /// Its dimensions in GGUF's order: the length of a row comes first.
    pub shape: Vec<usize>,
    /// Its bytes.
    pub data: Arc<dyn WeightData>,
}

impl Weight {
    /// An F32 weight held in memory.
    pub fn from_values(name: impl Into<String>, shape: &[usize], values: &[f32]) -> Self {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self { name: name.into(), data_type: DataType::F32, shape: shape.to_vec(), data: Arc::new(bytes) }
    }

    /// The number of values in a row.
    pub fn columns(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    /// The number of rows, over all its matrices.
    pub fn rows(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    /// The number of matrices, which is more than one for experts.
    pub fn matrices(&self) -> usize {
        self.shape.iter().skip(2).product()
    }

    /// The number of rows of each matrix.
    pub fn matrix_rows(&self) -> usize {
        self.shape.get(1).copied().unwrap_or(1)
    }

    /// The number of values.
    pub fn values(&self) -> usize {
        self.rows() * self.columns()
    }

    /// The size of one row in bytes.
    pub fn row_bytes(&self) -> usize {
        self.columns() / self.data_type.block_len() * self.data_type.block_bytes()
    }

    /// The size of the whole weight in bytes.
    pub fn size(&self) -> usize {
        self.rows() * self.row_bytes()
    }

    /// Copies whole rows, from `first` on, into `buffer`.
    pub fn read_rows(&self, first: usize, buffer: &mut [u8]) -> Result<(), Error> {
        let read = self.data.read_at(first * self.row_bytes(), buffer);
        read.map_err(|cause| Error::Read { name: self.name.clone(), cause })
    }

    /// Every value, as f32.
    pub fn decode(&self) -> Result<Vec<f32>, Error> {
        let mut bytes = vec![0; self.size()];
        self.read_rows(0, &mut bytes)?;
        let mut values = vec![0.0; self.values()];
        oxherd_quant::decode(self.data_type, &bytes, &mut values).map_err(|_| self.unsupported())?;
        Ok(values)
    }

    /// The error for a device that cannot run this weight's type.
    pub fn unsupported(&self) -> Error {
        Error::WeightType { name: self.name.clone(), data_type: self.data_type }
    }
}

impl fmt::Debug for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:?}", self.name, self.data_type, self.shape)
    }
}
