//! Makes one tensor's bytes from the checkpoint's, a few rows at a time.

use std::ops::Range;

use oxherd_gguf::{Tensor, TensorData, TensorInfo};
use oxherd_models::checkpoint::RowOrder;
use oxherd_quant::{DataType, check, decode, encode};

use crate::Error;

/// Values in a piece: enough to make a hand-over between threads cheap, and few enough to stay in cache.
const PIECE: usize = 1 << 18;

pub struct Job {
    pub info: TensorInfo,
    pub source: Tensor,
    pub order: RowOrder,
}

/// Rows of a job that move only among themselves.
pub struct Piece<'a> {
    job: &'a Job,
    rows: Range<usize>,
}

impl Job {
    /// The source's own bytes, if they are what the model needs.
    pub fn unchanged(&self) -> Option<TensorData> {
        let same = self.info.data_type == self.source.data_type && self.order == RowOrder::Same;
        same.then(|| self.source.data.clone())
    }

    /// The size of the result in bytes.
    pub fn size(&self) -> usize {
        self.rows() * self.row_bytes(self.info.data_type)
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let (rows, step) = (self.rows(), PIECE.div_ceil(self.columns()).next_multiple_of(self.order.run()));
        (0..rows).step_by(step).map(move |first| Piece { job: self, rows: first..rows.min(first + step) })
    }

    /// The whole result.
    pub fn make(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(self.size());
        self.pieces().try_for_each(|piece| piece.make().map(|made| bytes.extend(made)))?;
        Ok(bytes)
    }

    /// A vector is a column, so that a bias moves with the rows of its matrix.
    fn columns(&self) -> usize {
        if self.info.shape.len() == 1 { 1 } else { self.info.shape[0] }
    }

    fn rows(&self) -> usize {
        self.info.shape.iter().product::<usize>() / self.columns()
    }

    fn row_bytes(&self, data_type: DataType) -> usize {
        self.columns() / data_type.block_len() * data_type.block_bytes()
    }
}

impl Piece<'_> {
    pub fn make(&self) -> Result<Vec<u8>, Error> {
        let Job { info, source, order } = self.job;
        let failed = |reason: &dyn ToString| Error::tensor(&source.name, reason.to_string());
        let (columns, stored_row) = (self.job.columns(), self.job.row_bytes(source.data_type));
        let mut stored = vec![0; self.rows.len() * stored_row];
        source.data.read_at(self.rows.start * stored_row, &mut stored).map_err(|error| failed(&error))?;
        check(source.data_type, &stored).map_err(|_| failed(&"it holds a NaN or an infinity"))?;
        if info.data_type == source.data_type && *order == RowOrder::Same {
            return Ok(stored);
        }

        let made_row = self.job.row_bytes(info.data_type);
        let (mut values, mut made) = (vec![0.0; columns], vec![0; self.rows.len() * made_row]);
        for (row, made) in made.chunks_exact_mut(made_row).enumerate() {
            let stored = &stored[order.source(row) * stored_row..][..stored_row];
            if info.data_type == source.data_type {
                made.copy_from_slice(stored);
            } else {
                let decoded = decode(source.data_type, stored, &mut values);
                decoded
                    .and_then(|()| encode(info.data_type, &values, made))
                    .map_err(|error| failed(&error))?;
            }
        }
        // `encode` guards the range of the other types. The very largest F32 values round up out of this one.
        if info.data_type == DataType::BF16 {
            check(DataType::BF16, &made).map_err(|_| failed(&"a value is too large for BF16: use F32"))?;
        }
        Ok(made)
    }
}
