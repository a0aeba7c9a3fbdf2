//! What a sequence carries from one step to the next.
//!
//! State lives in pools. The engine hands out a pool's pages by number, and tells the device through
//! each sequence's page table; the device owns the memory behind the numbers.

use crate::Cache;

/// The number of places in a page of keys and values.
pub const PAGE: usize = 64;

/// An index into [`Network::pools`](crate::Network::pools).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolId(pub usize);

/// An index into [`Network::states`](crate::Network::states).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateId(pub usize);

/// How the states that share one page table grow with a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// A page for every [`PAGE`] places.
    Paged {
        /// How many places a row sees, its own included. Pages behind the window may be freed.
        window: Option<u32>,
    },
    /// Pages that an encoder's graph fills, and of which each decoder row sees every place.
    Encoder,
    /// One page a sequence, whatever its length. It reads as zeros for the row at place 0.
    Slot,
}

/// The keys and values that one row adds to a layer's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// The number of key-value heads.
    pub count: usize,
    /// The width of each head's key, and of a query.
    pub key_width: usize,
    /// The width of each head's value.
    pub value_width: usize,
}

/// What one page of a state holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateShape {
    /// Keys and values for [`PAGE`] places.
    Cache(Cache),
    /// This many f32 values.
    Slot(usize),
    /// For each head, an f32 matrix of `key_width` by `value_width`.
    Matrices(Heads),
}

/// One layer's state. Layers that share a cache name the same state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    /// The pool whose pages hold it.
    pub pool: PoolId,
    /// Its part of each page.
    pub shape: StateShape,
}
