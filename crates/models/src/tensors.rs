//! Where a model's weights come from.

use std::{collections::HashMap, io, sync::Arc};

use oxherd_gguf::{Tensor, TensorData};
use oxherd_graph::{Weight, WeightData};

use crate::Error;

/// The source of a model's tensors.
pub enum Tensors<'a> {
    /// A file's tensors. One that the model neither uses nor declares skipped is an error.
    File(&'a [Tensor]),
    /// Asked once for each tensor that the model can use. `None` says that there is no such tensor.
    Callback(&'a mut dyn FnMut(&TensorRequest) -> Option<Tensor>),
}

/// A tensor that a model asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorRequest {
    /// Its GGUF name, such as `blk.0.attn_q.weight`.
    pub name: String,
    /// Its dimensions, with the length of a row first.
    pub shape: Vec<usize>,
    /// Whether the model fails without it.
    pub required: bool,
}

/// What the loader asks of a source of weights.
pub trait Supply {
    fn take(&mut self, request: &TensorRequest) -> Option<Weight>;

    /// The names of the tensors that were never taken.
    fn left(&self) -> Vec<&str>;
}

pub struct Supplied<'a> {
    tensors: Tensors<'a>,
    /// A file's tensors that are yet to be taken.
    untaken: HashMap<&'a str, &'a Tensor>,
}

impl<'a> Supplied<'a> {
    pub fn new(tensors: Tensors<'a>) -> Self {
        let untaken = match tensors {
            Tensors::File(tensors) => tensors.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect(),
            Tensors::Callback(_) => HashMap::new(),
        };
        Self { tensors, untaken }
    }
}

impl Supply for Supplied<'_> {
    fn take(&mut self, request: &TensorRequest) -> Option<Weight> {
        let Tensor { data_type, shape, data, .. } = match &mut self.tensors {
            Tensors::File(_) => self.untaken.remove(request.name.as_str())?.clone(),
            Tensors::Callback(callback) => callback(request)?,
        };
        Some(Weight { name: request.name.clone(), data_type, shape, data: Arc::new(Bytes(data)) })
    }

    fn left(&self) -> Vec<&str> {
        self.untaken.keys().copied().collect()
    }
}

/// Gives a weight the requested shape, which may differ from its own only by trailing ones.
pub fn fit(weight: Weight, request: &TensorRequest) -> Result<Weight, Error> {
    let dimension = |shape: &[usize], axis| shape.get(axis).copied().unwrap_or(1);
    let mut axes = 0..weight.shape.len().max(request.shape.len());
    let expected = request.shape.clone();
    if axes.any(|axis| dimension(&weight.shape, axis) != dimension(&expected, axis)) {
        return Err(Error::TensorShape { name: weight.name, found: weight.shape, expected });
    }
    Ok(Weight { shape: expected, ..weight })
}

struct Bytes(TensorData);

impl WeightData for Bytes {
    fn bytes(&self) -> Option<&[u8]> {
        self.0.bytes()
    }

    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset, buffer)
    }
}
