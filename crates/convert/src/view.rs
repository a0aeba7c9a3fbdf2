//! A tensor that is worked out from a checkpoint's, any run of values at a time.

use std::{array, ops::Range};

use oxherd_gguf::{Tensor, TensorData};
use oxherd_models::checkpoint::{Function, Rewrite};
use oxherd_quant::{DataType, decode};

use crate::Error;

/// The bytes of codes in a block of MXFP4.
pub const MXFP4_CODES: usize = 16;

pub struct View {
    /// The first stored tensor that it reads.
    pub name: String,
    /// That tensor's type.
    pub stored_type: DataType,
    /// The type of [`bytes`](Self::bytes). Values that only move keep theirs.
    pub data_type: DataType,
    /// In PyTorch's order: the length of a row comes last.
    pub shape: Vec<usize>,
    /// Whether reading any of it costs as much as reading all.
    pub whole: bool,
    pub step: Step,
}

pub enum Step {
    Stored(TensorData),
    Mxfp4 {
        blocks: TensorData,
        scales: TensorData,
    },
    /// The parts take turns, each giving a run of this many values.
    Join(Vec<(View, usize)>),
    /// Of every `of` runs of `run` values, those at `places`.
    Pick {
        source: Box<View>,
        run: usize,
        of: usize,
        places: Vec<usize>,
    },
    /// Of matrices with this many rows and columns.
    Transpose(Box<View>, [usize; 2]),
    Map(Box<View>, Function<dyn Fn(f32) -> f32 + Send + Sync>),
    Whole(Box<View>, Function<Rewrite>),
}

/// The size of so many values in bytes.
pub fn size(data_type: DataType, values: usize) -> usize {
    values / data_type.block_len() * data_type.block_bytes()
}

pub fn f32_bytes(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(f32::to_le_bytes).collect()
}

/// Cuts a range at the multiples of `run`, into each run's index and the part of that run.
pub fn runs(values: Range<usize>, run: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (values.start / run..values.end.div_ceil(run)).map(move |index| {
        (index, values.start.saturating_sub(index * run)..run.min(values.end - index * run))
    })
}

impl View {
    /// A file's tensor, as it is.
    pub fn of(tensor: &Tensor) -> Self {
        let Tensor { name, data_type, mut shape, data } = tensor.clone();
        shape.reverse();
        Self { name, stored_type: data_type, data_type, shape, whole: false, step: Step::Stored(data) }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The checkpoint's own bytes, if nothing is done to them.
    pub fn stored(&self) -> Option<&TensorData> {
        if let Step::Stored(data) = &self.step { Some(data) } else { None }
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<Vec<f32>, Error> {
        let mut values = vec![0.0; bytes.len() / self.data_type.block_bytes() * self.data_type.block_len()];
        decode(self.data_type, bytes, &mut values).map_err(|error| Error::tensor(&self.name, error))?;
        Ok(values)
    }

    /// Some values, which are whole blocks of the type.
    pub fn bytes(&self, values: Range<usize>) -> Result<Vec<u8>, Error> {
        let size = |values| size(self.data_type, values);
        let mut bytes = Vec::new();
        match &self.step {
            Step::Stored(data) => return self.read(data, size(values.start)..size(values.end)),
            Step::Mxfp4 { blocks, scales } => {
                let [start, end] =
                    [values.start, values.end].map(|value| value / DataType::MXFP4.block_len());
                let codes = self.read(blocks, start * MXFP4_CODES..end * MXFP4_CODES)?;
                for (codes, scale) in codes.chunks_exact(MXFP4_CODES).zip(self.read(scales, start..end)?) {
                    // GGUF keeps the first half of a block's values in the low halves of its bytes.
                    let code = |value: usize| codes[value / 2] >> (value % 2 * 4) & 15;
                    bytes.push(scale);
                    bytes.extend(array::from_fn::<u8, MXFP4_CODES, _>(|at| {
                        code(at) | code(at + MXFP4_CODES) << 4
                    }));
                }
            }
            Step::Join(parts) => {
                for (turn, wanted) in runs(values, parts.iter().map(|(_, run)| run).sum()) {
                    let mut first = 0;
                    for (part, run) in parts {
                        let [start, end] = [wanted.start, wanted.end]
                            .map(|at| turn * run + at.saturating_sub(first).min(*run));
                        if start < end {
                            let read = part.bytes(start..end)?;
                            bytes.extend(if part.data_type == self.data_type {
                                read
                            } else {
                                f32_bytes(part.decode(&read)?)
                            });
                        }
                        first += run;
                    }
                }
            }
            // Short runs are picked in memory, where a read for each would be slow.
            Step::Pick { source, run, of, places } if *run == 1 || source.whole => {
                for (turn, wanted) in runs(values, run * places.len()) {
                    let all = source.bytes(turn * of * run..(turn + 1) * of * run)?;
                    for (index, part) in runs(wanted, *run) {
                        bytes.extend(&all[size(places[index] * run + part.start)..][..size(part.len())]);
                    }
                }
            }
            Step::Pick { source, run, of, places } => {
                for (index, part) in runs(values, *run) {
                    let first = (index / places.len() * of + places[index % places.len()]) * run;
                    bytes.extend(source.bytes(first + part.start..first + part.end)?);
                }
            }
            Step::Transpose(source, [rows, columns]) => {
                let unit = size(1);
                for (matrix, wanted) in runs(values, rows * columns) {
                    let first = matrix * rows * columns;
                    let (start, end) = (wanted.start / rows, wanted.end.div_ceil(*rows));
                    let band = if end - start == *columns {
                        source.bytes(first..first + rows * columns)?
                    } else {
                        let row =
                            |row| source.bytes(first + row * columns + start..first + row * columns + end);
                        (0..*rows).map(row).collect::<Result<Vec<_>, _>>()?.concat()
                    };
                    for at in wanted {
                        bytes.extend(&band[(at % rows * (end - start) + at / rows - start) * unit..][..unit]);
                    }
                }
            }
            Step::Map(source, function) => {
                bytes = f32_bytes(source.decode(&source.bytes(values)?)?.into_iter().map(&*function.0));
            }
            Step::Whole(source, function) => {
                let mut all = source.decode(&source.bytes(0..source.len())?)?;
                function.0(&mut all);
                bytes = f32_bytes(all.drain(values));
            }
        }
        Ok(bytes)
    }

    fn read(&self, data: &TensorData, range: Range<usize>) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; range.len()];
        data.read_at(range.start, &mut bytes).map_err(|error| Error::tensor(&self.name, error))?;
        Ok(bytes)
    }
}
