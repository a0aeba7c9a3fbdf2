//! The settings of a mixture of experts.

use crate::{Activation, WeightId};

/// Sends each row through the feed-forward networks of the experts that its scores choose, and sums
/// the results by their weights, in the order of choice.
#[derive(Clone, Debug, PartialEq)]
pub struct Experts {
    /// How experts are chosen and weighed.
    pub routing: Routing,
    /// With a gate, an expert is `down(activation(gate(x)) * up(x))`; without, `down(activation(up(x)))`.
    pub gate: Option<ExpertMatrix>,
    /// See `gate`.
    pub up: ExpertMatrix,
    /// See `gate`.
    pub down: ExpertMatrix,
    /// See `gate`.
    pub activation: Activation,
}

/// One matrix for each expert, out of a weight of shape `[columns, rows, matrices]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertMatrix {
    /// The matrices.
    pub weight: WeightId,
    /// A factor for each expert's product, before the bias.
    pub scale: Option<WeightId>,
    /// `[rows, matrices]`.
    pub bias: Option<WeightId>,
    /// The weight has this many matrices for each expert: 2 where it stacks the gate and the up.
    pub stacked: usize,
    /// Which of an expert's matrices this is.
    pub index: usize,
}

impl ExpertMatrix {
    /// For a weight with one matrix an expert.
    pub fn new(weight: WeightId, bias: Option<WeightId>) -> Self {
        Self { weight, scale: None, bias, stacked: 1, index: 0 }
    }

    /// The index of an expert's matrix in the weight.
    pub fn of(&self, expert: usize) -> usize {
        expert * self.stacked + self.index
    }
}

/// Chooses experts from highest to lowest, with ties going to the lower index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routing {
    /// How many experts each row uses.
    pub used: usize,
    /// Turns the router's scores into weights.
    pub scoring: Scoring,
    /// Added to each expert's weight for the choice alone.
    pub bias: Option<WeightId>,
    /// Limits the choice to the best groups.
    pub groups: Option<ExpertGroups>,
    /// Makes the chosen weights sum to one.
    pub normalize: bool,
    /// Then multiplies every weight.
    pub scale: f32,
}

impl Routing {
    /// Softmax, normalized over the chosen experts. That equals a softmax of the chosen scores alone.
    pub fn softmax(used: usize) -> Self {
        Self { used, scoring: Scoring::Softmax, bias: None, groups: None, normalize: true, scale: 1.0 }
    }
}

/// What turns a router's scores into weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    /// Over all experts.
    Softmax,
    /// Of each score.
    Sigmoid,
}

/// Runs of consecutive experts, of which a row uses only the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertGroups {
    /// The number of groups.
    pub count: usize,
    /// How many of them a row may use.
    pub used: usize,
    /// A group is ranked by the sum of this many of its best experts.
    pub ranked_by: usize,
}
