//! The closed set of ops. Every value is a matrix of f32 with one row for each row of the batch.

mod attention;
mod experts;
mod ngrams;
mod recurrent;

use std::ops::Range;

pub use attention::{Angles, Attention, DistanceBias, Indexer, Pairing};
pub use experts::{ExpertGroups, ExpertMatrix, Experts, Routing, Scoring};
pub use ngrams::{NGramHead, NGrams};
pub use recurrent::{Convolve, KeySharing, Rule, Scan};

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
    /// No inputs. The vector that a row [carries](crate::Batch::carry) beside its token.
    Carried,
    /// No inputs. A row of a further table, times `scale`.
    LookUp {
        /// The table.
        table: WeightId,
        /// What picks the row.
        key: Key,
        /// Multiplies it.
        scale: f32,
    },
    /// No inputs. The state is its slot.
    NGrams(StateId, NGrams),
    /// `x`.
    Norm(Norm),
    /// `x`, then the residual where the finish has one.
    Linear(Linear),
    /// `x`. Cuts it into one run of columns for each matrix of a three-dimensional weight, and puts
    /// their products side by side.
    BlockLinear(WeightId),
    /// No inputs. The cosine of each of a row's rotary angles, then the sine of each.
    Angles(Angles),
    /// `x`, angles. Turns pairs at the start of each head, and copies the rest of the head.
    Rotate {
        /// The width of a head.
        head_width: usize,
        /// Which columns form a pair.
        pairing: Pairing,
    },
    /// Keys, and values unless the cache is latent. Writes them to the cache at each row's place, and has no output.
    Store(StateId),
    /// Queries.
    Attention(Attention),
    /// Queries, the indexer's queries. Leaves out the blocks of places that the indexer does not choose.
    IndexedAttention(Attention, Indexer),
    /// `x`, the router's scores. [`Network::operands`](crate::Network::operands) gives it two more outputs:
    /// the index of each chosen expert, and then each one's input to its `down`, in the order of choice.
    Experts(Box<Experts>),
    /// `x`.
    Convolve(Convolve),
    /// Queries, keys, values, and then the inputs of its [`Rule`].
    Scan(Scan),
    /// `x`.
    Activate(Activation),
    /// `gate`, `up`. Gives `activation(gate) * up`.
    Gated(Activation),
    /// `a`, `b`.
    Add,
    /// `a`, `b`. Where `b` is narrower, each of its columns multiplies a run of `a`'s.
    Multiply,
    /// `x`. Multiplies it by a constant.
    Scale(f32),
    /// `x`. Gives `x * scale + shift`. A vector that is shorter than `x` is repeated along it.
    Affine {
        /// Multiplies each column.
        scale: Option<WeightId>,
        /// Added to each column.
        shift: Option<WeightId>,
    },
    /// `x`. The sum of each run of this many columns.
    SumRuns(usize),
    /// `x`. Cuts it into this many streams, which are runs of columns, and gives their mean.
    MeanOfStreams(usize),
    /// `streams`, `x`, `weights`. Adds `x` times each column of `weights` to that one of the streams.
    AddToStreams,
    /// Any number of values. Puts spans of their columns side by side.
    Gather(Vec<Span>),
    /// `x`. Keeps the batch's wanted rows.
    Select,
}

impl Op {
    /// A short lower-case name, for value names and profiles.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Embed { .. } => "embed",
            Op::Carried => "carried",
            Op::LookUp { .. } => "look_up",
            Op::NGrams(..) => "n_grams",
            Op::Norm(_) => "norm",
            Op::BlockLinear(_) => "block_linear",
            Op::Linear(_) => "linear",
            Op::Angles(_) => "angles",
            Op::Rotate { .. } => "rotate",
            Op::Store(_) => "store",
            Op::Attention(_) | Op::IndexedAttention(..) => "attention",
            Op::Experts(_) => "experts",
            Op::Convolve(_) => "convolve",
            Op::Scan(_) => "scan",
            Op::Activate(_) => "activate",
            Op::Multiply => "multiply",
            Op::Affine { .. } => "affine",
            Op::SumRuns(_) => "sum_runs",
            Op::MeanOfStreams(_) => "mean_of_streams",
            Op::AddToStreams => "add_to_streams",
            Op::Gated(_) => "gated",
            Op::Add => "add",
            Op::Scale(_) => "scale",
            Op::Gather(_) => "gather",
            Op::Select => "select",
        }
    }

    /// The state that the op changes. Such an op must see every row, wanted or not.
    pub fn writes(&self) -> Option<StateId> {
        match *self {
            Op::Store(state)
            | Op::NGrams(state, _)
            | Op::Convolve(Convolve { state, .. })
            | Op::Scan(Scan { state, .. }) => Some(state),
            _ => None,
        }
    }

    /// The cache that the op attends to.
    pub fn attends(&self) -> Option<StateId> {
        match self {
            Op::Attention(attention) | Op::IndexedAttention(attention, _) => Some(attention.state),
            _ => None,
        }
    }

    /// Calls `visit` with each weight that the op reads.
    pub fn weights(&self, mut visit: impl FnMut(WeightId, Role)) {
        let mut visit =
            |role, weights: &[Option<WeightId>]| weights.iter().flatten().for_each(|&id| visit(id, role));
        match self {
            Op::Embed { table, .. } => visit(Role::Table, &[*table]),
            Op::LookUp { table, .. } | Op::NGrams(_, NGrams { table, .. }) => {
                visit(Role::Table, &[Some(*table)])
            }
            Op::Norm(norm) => visit(Role::Vector, &[norm.weight, norm.bias]),
            Op::Linear(linear) => {
                linear.norm.iter().for_each(|norm| visit(Role::Vector, &[norm.weight, norm.bias]));
                for projection in &linear.projections {
                    visit(Role::Matrix, &[Some(projection.weight)]);
                    visit(Role::Vector, &[projection.bias]);
                }
            }
            Op::BlockLinear(weight) => visit(Role::Matrix, &[Some(*weight)]),
            Op::Attention(attention) | Op::IndexedAttention(attention, _) => {
                visit(Role::Vector, &[attention.sinks])
            }
            Op::Experts(experts) => {
                visit(Role::Vector, &[experts.routing.bias]);
                for matrix in experts.gate.iter().chain([&experts.up, &experts.down]) {
                    visit(Role::Matrix, &[Some(matrix.weight)]);
                    visit(Role::Vector, &[matrix.scale, matrix.bias]);
                }
            }
            Op::Convolve(convolve) => {
                visit(Role::PerColumn, &[Some(convolve.taps)]);
                visit(Role::Vector, &[convolve.bias]);
            }
            Op::Scan(scan) => match scan.rule {
                Rule::Selective { rates } => visit(Role::PerColumn, &[Some(rates)]),
                Rule::Wkv { bonus } => visit(Role::Vector, &[Some(bonus)]),
                Rule::Decay | Rule::Delta => {}
            },
            Op::Affine { scale, shift } => visit(Role::Vector, &[*scale, *shift]),
            Op::Angles(_)
            | Op::Carried
            | Op::Rotate { .. }
            | Op::Store(_)
            | Op::Activate(_)
            | Op::Gated(_)
            | Op::Add
            | Op::Multiply
            | Op::Scale(_)
            | Op::SumRuns(_)
            | Op::MeanOfStreams(_)
            | Op::AddToStreams
            | Op::Gather(_)
            | Op::Select => {}
        }
    }
}

/// What an op does with a weight, which decides how a back end keeps it and whether it may be quantized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Multiplies by it.
    Matrix,
    /// Looks up its rows.
    Table,
    /// Reads it as a flat run of floats.
    Vector,
    /// Reads one short row of floats for each column of a value.
    PerColumn,
}

/// What picks a row of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// The row's token, or this one where the row is a supplied vector.
    TokenOr(u32),
    /// The row's position on the first axis.
    Position,
}

impl Key {
    /// The index for one row.
    pub fn of(self, row: &crate::Row) -> usize {
        match (self, row.input) {
            (Self::Position, _) => row.position[0].cast_unsigned() as usize,
            (Self::TokenOr(_), crate::Input::Token(token)) | (Self::TokenOr(token), _) => token as usize,
        }
    }
}

/// Some columns of one of a node's inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The index of the input.
    pub input: usize,
    /// Its columns.
    pub columns: Range<usize>,
}

/// Normalizes each run of `width` columns, then applies a weight and a bias, which have either
/// that width or the whole row's.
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
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finish {
    /// Each is an output.
    Separate,
    /// The one product is added to the second input.
    Residual,
    /// The one product is the input of an [`Op::Activate`].
    Activated(Activation),
    /// The two products are the inputs of an [`Op::Gated`].
    Gated(Activation),
}

/// An element-wise function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `x * sigmoid(x)`.
    Silu,
    /// GELU in its tanh form.
    Gelu,
    /// GELU as defined, with the error function.
    GeluErf,
    /// `max(x, 0)`.
    Relu,
    /// `max(x, 0)` squared.
    ReluSquared,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `cap * tanh(x / cap)`, which is plain tanh for a cap of 1.
    Tanh {
        /// The bound of the result.
        cap: f32,
    },
    /// `ln(1 + exp(x))`.
    Softplus,
    /// `exp(x)`. A back end may stop at 2^64.
    Exp,
    /// `sign(x) * sqrt(max(abs(x), floor))`, which is zero for zero.
    SignedRoot {
        /// The least magnitude whose root is taken.
        floor: f32,
    },
    /// `y * sigmoid(slope * y)`, where `y` is `min(x, limit)`. As a gate, it multiplies not `up` but
    /// one plus `up` clamped to the limit.
    ClampedSilu {
        /// Multiplies the sigmoid's argument.
        slope: f32,
        /// The bound of both inputs.
        limit: f32,
    },
}
