//! The settings of attention and of rotary positions.

use std::{ops::Range, sync::Arc};

use crate::{StateId, WeightId};

/// Softmax attention over the cached keys that each row sees. Consecutive query heads share a
/// key-value head.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// The cache, which a [`Store`](crate::Op::Store) has filled.
    pub state: StateId,
    /// Multiplies the scores.
    pub scale: f32,
    /// Added to the scaled scores.
    pub bias: Option<DistanceBias>,
    /// For each query head, the score of one more key, whose value is zero.
    pub sinks: Option<WeightId>,
}

impl Attention {
    /// With no bias and no sinks.
    pub fn new(state: StateId, scale: f32) -> Self {
        Self { state, scale, bias: None, sinks: None }
    }
}

/// Chooses which blocks of places a row attends to.
///
/// A block's key is the one stored at its last place, and its score is the sum over the indexer's
/// query heads of `max(query . key, 0)`. Of the blocks that a row sees in full it keeps the best, with
/// ties going to the earlier. It keeps every place of a block that it sees only in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Indexer {
    /// A cache of one head, in the attention's pool. Its values are not read.
    pub state: StateId,
    /// The number of places in a block. The first block starts at place 0.
    pub block: usize,
    /// How many whole blocks a row keeps.
    pub kept: usize,
}

impl Indexer {
    /// The blocks that lie wholly within these places.
    pub fn blocks(&self, places: &Range<usize>) -> Range<usize> {
        let first = places.start.div_ceil(self.block);
        first..first.max(places.end / self.block)
    }
}

/// A score's bias, by the query head and by the key's place minus the row's.
#[derive(Clone, Debug, PartialEq)]
pub enum DistanceBias {
    /// ALiBi: minus each head's slope times the distance.
    Slopes(Arc<[f32]>),
    /// Each head's bias for every offset from `-reach` to `reach`. Keys beyond get that of the end.
    Table {
        /// The largest distance that has a bias of its own.
        reach: usize,
        /// `2 * reach + 1` for each head.
        biases: Arc<[f32]>,
    },
}

impl DistanceBias {
    /// The bias of one score.
    #[inline(always)]
    pub fn at(&self, head: usize, offset: isize) -> f32 {
        match self {
            Self::Slopes(slopes) => -slopes[head] * offset.unsigned_abs() as f32,
            Self::Table { reach, biases } => {
                biases[head * (2 * reach + 1) + reach.saturating_add_signed(offset).min(2 * reach)]
            }
        }
    }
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
