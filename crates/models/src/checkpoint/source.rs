//! How a model's tensor is made from a checkpoint's.
//!
//! Shapes here are in PyTorch's order, with the length of a row last. Axes are counted from the end.
//! The result needs the model's shape only up to dimensions of one, so nothing has to be squeezed.

use std::{fmt, ops::Range, sync::Arc};

/// An axis, counted from the end: the one along a row, and the only one of a vector.
pub const COLUMNS: usize = 0;
/// The axis that picks a row of a matrix.
pub const ROWS: usize = 1;
/// The axis that picks a matrix of a stack.
pub const MATRICES: usize = 2;

/// A function within a [`Source`].
pub struct Function<F: ?Sized>(pub Arc<F>);

impl<F: ?Sized> Clone for Function<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F: ?Sized> fmt::Debug for Function<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Changes a whole tensor's values in place.
pub type Rewrite = dyn Fn(&mut [f32]) + Send + Sync;

/// An expression over a checkpoint's tensors, which is worked out a few rows at a time. In a name, `#`
/// stands for the number of the layer, and `*` for the index of a [`Stack`](Self::Stack).
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant's constructor documents it")]
pub enum Source {
    Stored(String),
    Computed(Vec<f32>),
    Mxfp4 {
        blocks: String,
        scales: String,
    },
    Or(Box<Source>, Box<Source>),
    Stack {
        count: usize,
        each: Box<Source>,
    },
    Join {
        axis: usize,
        parts: Vec<Source>,
    },
    Reshape {
        source: Box<Source>,
        shape: Vec<usize>,
    },
    Transpose(Box<Source>),
    Pick {
        source: Box<Source>,
        axis: usize,
        of: Option<usize>,
        count: Option<usize>,
        index: Function<dyn Fn(usize) -> usize + Send + Sync>,
    },
    Map(Box<Source>, Function<dyn Fn(f32) -> f32 + Send + Sync>),
    Whole(Box<Source>, Function<Rewrite>),
}

impl Source {
    /// The tensor of this name.
    pub fn stored(name: impl Into<String>) -> Self {
        Self::Stored(name.into())
    }

    /// MXFP4 from two U8 tensors: `[.., rows, blocks, 16]` of codes, with the earlier value in the low half
    /// of a byte, and `[.., rows, blocks]` of exponents. Its rows can be moved, and it keeps its type.
    pub fn mxfp4(blocks: impl Into<String>, scales: impl Into<String>) -> Self {
        Self::Mxfp4 { blocks: blocks.into(), scales: scales.into() }
    }

    /// This, or `other` in a checkpoint that lacks the first tensor that this reads.
    pub fn or(self, other: Self) -> Self {
        Self::Or(Box::new(self), Box::new(other))
    }

    /// This for each `*` below `count`, along a new first axis.
    pub fn stack(self, count: usize) -> Self {
        Self::Stack { count, each: Box::new(self) }
    }

    /// The parts one after another along an axis.
    pub fn join(axis: usize, parts: impl IntoIterator<Item = Self>) -> Self {
        Self::Join { axis, parts: parts.into_iter().collect() }
    }

    /// The same values in another shape.
    pub fn reshape(self, shape: &[usize]) -> Self {
        Self::Reshape { source: Box::new(self), shape: shape.to_vec() }
    }

    /// Swaps the rows and columns of each matrix.
    pub fn transpose(self) -> Self {
        Self::Transpose(Box::new(self))
    }

    /// Makes an axis of length `of` into one of `count`, whose place `i` is the old place `index(i)`.
    pub fn pick(
        self,
        axis: usize,
        of: usize,
        count: usize,
        index: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self::Pick {
            source: Box::new(self),
            axis,
            of: Some(of),
            count: Some(count),
            index: Function(Arc::new(index)),
        }
    }

    /// Some places of an axis of length `of`.
    pub fn take(self, axis: usize, of: usize, places: Range<usize>) -> Self {
        self.pick(axis, of, places.len(), move |place| places.start + place)
    }

    /// Reorders an axis: its place `i` is the old place `index(i)`.
    pub fn permute(self, axis: usize, index: impl Fn(usize) -> usize + Send + Sync + 'static) -> Self {
        Self::Pick { source: Box::new(self), axis, of: None, count: None, index: Function(Arc::new(index)) }
    }

    /// In each even run of places, the two halves take turns: rotary halves become neighbours.
    pub fn interleave(self, axis: usize, run: usize) -> Self {
        self.permute(axis, move |place| place - place % run + place % run / 2 + place % run % 2 * (run / 2))
    }

    /// A function of each value.
    pub fn map(self, function: impl Fn(f32) -> f32 + Send + Sync + 'static) -> Self {
        Self::Map(Box::new(self), Function(Arc::new(function)))
    }

    /// What a stored zero becomes, such as -1 for a decay rate that is stored as a logarithm.
    pub(super) fn at_zero(&self) -> f32 {
        match self {
            Self::Map(source, function) => function.0(source.at_zero()),
            Self::Or(source, _)
            | Self::Stack { each: source, .. }
            | Self::Reshape { source, .. }
            | Self::Transpose(source)
            | Self::Pick { source, .. }
            | Self::Whole(source, _) => source.at_zero(),
            Self::Stored(_) | Self::Computed(_) | Self::Mxfp4 { .. } | Self::Join { .. } => 0.0,
        }
    }

    /// Any change to the values. It holds the whole tensor in memory.
    pub fn whole(self, function: impl Fn(&mut [f32]) + Send + Sync + 'static) -> Self {
        Self::Whole(Box::new(self), Function(Arc::new(function)))
    }
}
