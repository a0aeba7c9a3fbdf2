//! Makes one tensor's bytes from its source's, a few rows at a time.

use std::ops::Range;

use oxherd_gguf::{TensorData, TensorInfo};
use oxherd_quant::{DataType, check, encode_weighted};

use crate::{
    Error,
    view::{View, runs, size},
};

/// Values in a piece: enough to make a hand-over between threads cheap, and few enough to stay in cache.
pub const PIECE: usize = 1 << 18;

pub struct Job {
    pub info: TensorInfo,
    pub view: View,
    /// The weight of each column, for one matrix after another.
    pub importance: Option<Vec<f32>>,
    /// Whether a NaN or an infinity is an error even if the bytes are only copied.
    pub checked: bool,
}

/// The values of some whole rows of a job.
pub struct Piece<'a> {
    job: &'a Job,
    values: Range<usize>,
}

impl Job {
    pub fn new(info: TensorInfo, view: View) -> Self {
        Self { info, view, importance: None, checked: true }
    }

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
        let Job { info, view, importance, checked } = self.job;
        let failed = |reason: &dyn ToString| Error::tensor(&view.name, reason.to_string());
        let stored = view.bytes(self.values.clone())?;
        let finite = || check(view.data_type, &stored).map_err(|_| failed(&"it holds a NaN or an infinity"));
        let (same, size) = (info.data_type == view.data_type, |values| size(info.data_type, values));
        // The encoders of blocks find these themselves, which saves a pass.
        if *checked && (same || info.data_type.block_len() == 1) {
            finite()?;
        }
        if same {
            return Ok(stored);
        }
        let (values, mut made) = (view.decode(&stored)?, vec![0; size(self.values.len())]);
        let (columns, mut done) = (info.shape[0], 0);
        for (matrix, part) in runs(self.values.clone(), info.shape.iter().take(2).product()) {
            let weights = importance.as_ref().map(|all| &all[matrix * columns..][..columns]);
            let (values, bytes) =
                (&values[done..][..part.len()], &mut made[size(done)..][..size(part.len())]);
            encode_weighted(info.data_type, values, weights, bytes)
                .map_err(|error| finite().err().unwrap_or_else(|| failed(&error)))?;
            done += part.len();
        }
        // `encode` guards the range of the other types. The very largest F32 values round up out of this one.
        if info.data_type == DataType::BF16 {
            check(DataType::BF16, &made).map_err(|_| failed(&"a value is too large for BF16: use F32"))?;
        }
        Ok(made)
    }
}
