//! Makes one tensor's bytes from the checkpoint's, a few rows at a time.

use std::ops::Range;

use oxherd_gguf::{TensorData, TensorInfo};
use oxherd_quant::{DataType, check, encode};

use crate::{
    Error,
    view::{View, size},
};

/// Values in a piece: enough to make a hand-over between threads cheap, and few enough to stay in cache.
pub const PIECE: usize = 1 << 18;

pub struct Job {
    pub info: TensorInfo,
    pub view: View,
}

/// The values of some whole rows of a job.
pub struct Piece<'a> {
    job: &'a Job,
    values: Range<usize>,
}

impl Job {
    /// The source's own bytes, if they are what the model needs.
    pub fn unchanged(&self) -> Option<TensorData> {
        self.view.stored().filter(|_| self.info.data_type == self.view.data_type).cloned()
    }

    /// The size of the result in bytes.
    pub fn size(&self) -> usize {
        size(self.info.data_type, self.view.len())
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let len = self.view.len();
        let step = if self.view.whole { len } else { PIECE.next_multiple_of(self.info.shape[0]) };
        (0..len).step_by(step).map(move |first| Piece { job: self, values: first..len.min(first + step) })
    }

    /// The whole result.
    pub fn make(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(self.size());
        self.pieces().try_for_each(|piece| piece.make().map(|made| bytes.extend(made)))?;
        Ok(bytes)
    }
}

impl Piece<'_> {
    pub fn make(&self) -> Result<Vec<u8>, Error> {
        let Job { info, view } = self.job;
        let failed = |reason: &dyn ToString| Error::tensor(&view.name, reason.to_string());
        let stored = view.bytes(self.values.clone())?;
        check(view.data_type, &stored).map_err(|_| failed(&"it holds a NaN or an infinity"))?;
        if info.data_type == view.data_type {
            return Ok(stored);
        }
        let mut made = vec![0; size(info.data_type, self.values.len())];
        encode(info.data_type, &view.decode(&stored)?, &mut made).map_err(|error| failed(&error))?;
        // `encode` guards the range of the other types. The very largest F32 values round up out of this one.
        if info.data_type == DataType::BF16 {
            check(DataType::BF16, &made).map_err(|_| failed(&"a value is too large for BF16: use F32"))?;
        }
        Ok(made)
    }
}
