//! The settings of the ops that keep their state in a slot. They run row by row, in order.

use crate::{Activation, StateId, WeightId};

/// A causal convolution of each column along the sequence. Its slot holds the earlier rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Convolve {
    /// The slot.
    pub state: StateId,
    /// One row of taps for each column, oldest first.
    pub taps: WeightId,
    /// The number of rows from one tap to the next.
    pub dilation: usize,
    /// Added to the sum.
    pub bias: Option<WeightId>,
    /// Applied last.
    pub activation: Option<Activation>,
}

/// Linear attention. Each head keeps a matrix `S` of `key_width` by `value_width`, which each row
/// decays, adds its key `k` times its value `v` to, and reads with its query `q`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    /// The slot.
    pub state: StateId,
    /// How a row changes the state.
    pub rule: Rule,
    /// The number of heads, and the widths of a key and a value. A query is as wide as a key.
    pub heads: crate::Heads,
    /// Which query and key a head uses, where there are fewer of them than heads.
    pub sharing: KeySharing,
}

/// How a row changes a [`Scan`]'s state. Each lists its further inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// `g` and `b`, one a head. `S = exp(g) * S + k * (b * v)`, giving `q . S`. Mamba-2.
    Decay,
    /// `g` and `b`, one a head. `S = exp(g) * S`, then `S += k * (b * (v - k . S))`, giving `q . S`.
    /// The gated delta rule.
    Delta,
    /// `t`, one for each column of `v`. `S = exp(t * rates) * S + k * (t * v)`, giving `q . S`. Mamba.
    Selective {
        /// A row of `key_width` for each column of `v`.
        rates: WeightId,
    },
    /// `g`, `key_width` a head. Gives `q . (S + bonus * k * v)`, then `S = exp(g) * S + k * v`. RWKV-6.
    Wkv {
        /// `key_width` a head.
        bonus: WeightId,
    },
}

/// How heads share queries and keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeySharing {
    /// Consecutive heads share: 0, 0, 1, 1.
    Grouped,
    /// The keys repeat: 0, 1, 0, 1.
    Tiled,
}

impl Scan {
    /// Which of `key_heads` queries and keys a head uses.
    #[inline]
    pub fn key_head(&self, head: usize, key_heads: usize) -> usize {
        match self.sharing {
            KeySharing::Grouped => head / (self.heads.count / key_heads),
            KeySharing::Tiled => head % key_heads,
        }
    }
}
