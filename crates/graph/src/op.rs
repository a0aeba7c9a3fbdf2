//! The closed set of ops. Every value is a matrix of f32 with one row for each row of the batch.

use std::ops::Range;

use crate::{StateId, WeightId};

/// One coarse operation. Each variant lists its inputs in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// No inputs. A token gives its row of `table` times `scale`; a supplied vector gives itself.
    Embed {
        /// Absent where the graph takes only vectors.
        table: Option<WeightId>,
        /// Multiplies looked-up rows.
        scale: f32,
    },
    /// `x`.
    Norm(Norm),
    /// `x`, then the residual where the finish has one.
    Linear(Linear),
    /// No inputs. The cosine of each of a row's rotary angles, then the sine of each.
    Angles(Angles),
    /// `x`, angles. Turns pairs at the start of each head, and copies the rest of the head.
    Rotate {
        /// The width of a head.
        head_width: usize,
        /// Which columns form a pair.
        pairing: Pairing,
    },
    /// Keys, values. Writes them to the cache at each row's place, and has no output.
    Store(StateId),
    /// Queries. Softmax attention over the cached keys that each row sees. Consecutive query heads
    /// share a key-value head.
    Attention {
        /// The cache, which a [`Store`](Op::Store) has filled.
        state: StateId,
        /// Multiplies the scores.
        scale: f32,
    },
    /// `x`. A causal convolution of each column along the sequence, whose slot holds earlier rows.
    Convolve {
        /// The slot.
        state: StateId,
        /// One row of taps for each column of `x`, oldest first.
        taps: WeightId,
    },
    /// `gate`, `up`. Gives `activation(gate) * up`.
    Gated(Activation),
    /// `a`, `b`.
    Add,
    /// `x`. Multiplies it by a constant.
    Scale(f32),
    /// `x`. Keeps these columns.
    Columns(Range<usize>),
    /// `x`. Keeps the batch's wanted rows.
    Select,
}

impl Op {
    /// A short lower-case name, for value names and profiles.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Embed { .. } => "embed",
            Op::Norm(_) => "norm",
            Op::Linear(_) => "linear",
            Op::Angles(_) => "angles",
            Op::Rotate { .. } => "rotate",
            Op::Store(_) => "store",
            Op::Attention { .. } => "attention",
            Op::Convolve { .. } => "convolve",
            Op::Gated(_) => "gated",
            Op::Add => "add",
            Op::Scale(_) => "scale",
            Op::Columns(_) => "columns",
            Op::Select => "select",
        }
    }

    /// The state that the op changes. Such an op must see every row, wanted or not.
    pub fn writes(&self) -> Option<StateId> {
        match *self {
            Op::Store(state) | Op::Convolve { state, .. } => Some(state),
            _ => None,
        }
    }
}

/// Normalizes each run of `width` columns, then applies a weight and a bias of that width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// Whether the mean is taken out first.
    pub kind: NormKind,
    /// The whole row's width, or a head's.
    pub width: usize,
    /// Added to the mean square.
    pub epsilon: f32,
    /// Multiplies the result.
    pub weight: Option<WeightId>,
    /// Added to the result.
    pub bias: Option<WeightId>,
}

/// The two normalizations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// Divides by the root mean square.
    Rms,
    /// Subtracts the mean, then divides by the root mean square.
    Layer,
}

/// Matrix products that share an input. A model emits one product a node; fusion makes the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// Applied to the input first.
    pub norm: Option<Norm>,
    /// The products.
    pub projections: Vec<Projection>,
    /// What becomes of them.
    pub finish: Finish,
}

/// `x * transpose(weight) + bias`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Projection {
    /// One row for each output column.
    pub weight: WeightId,
    /// One value for each output column.
    pub bias: Option<WeightId>,
}

/// What a [`Linear`] does with its products.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// Each is an output.
    Separate,
    /// The one product is added to the second input.
    Residual,
    /// The two products are the inputs of an [`Op::Gated`].
    Gated(Activation),
}

/// An element-wise function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x * sigmoid(x)`.
    Silu,
    /// GELU in its tanh form.
    Gelu,
}

/// Rotary angles. Every kind of scaling is already folded into these numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct Angles {
    /// For each pair, radians per position.
    pub frequencies: Vec<f64>,
    /// For each pair, the axis of [`Row::position`](crate::Row::position) that it follows.
    pub axes: Vec<u8>,
    /// Multiplies every cosine and sine.
    pub magnitude: f32,
}

impl Angles {
    /// Writes the op's row for one position. The angle is taken in f64, because f32 has too few
    /// digits for the phase at a position of 100,000.
    pub fn evaluate(&self, position: [i32; crate::AXES], row: &mut [f32]) {
        let (cosines, sines) = row.split_at_mut(self.frequencies.len());
        for (pair, (frequency, &axis)) in self.frequencies.iter().zip(&self.axes).enumerate() {
            let (sine, cosine) = (f64::from(position[usize::from(axis)]) * frequency).sin_cos();
            cosines[pair] = cosine as f32 * self.magnitude;
            sines[pair] = sine as f32 * self.magnitude;
        }
    }
}

/// Which two columns of a head turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Columns `2i` and `2i + 1`, as in GGUF's `llama`.
    Adjacent,
    /// Columns `i` and `i + pairs`, as in GPT-NeoX.
    Halves,
}
