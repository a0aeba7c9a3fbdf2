//! The seam between models and back ends.
//!
//! A model describes itself once to a [`Builder`], which gives a [`Network`] of coarse [`Op`]s. A
//! [`Device`] compiles the network into a [`Program`] and replays it for every [`Batch`]. The
//! [`Reference`] device says what each op means.

#![forbid(unsafe_code)]

mod batch;
mod builder;
mod cache;
#[cfg(feature = "cases")]
pub mod cases;
mod device;
mod error;
mod network;
mod op;
mod passes;
mod reference;
mod state;
mod weight;

pub use batch::{AXES, Batch, Input, NO_PAGE, Row};
pub use builder::Builder;
pub use cache::{CACHE_BLOCK, Cache, CacheType, CacheTypes, Encoding, NIBBLE_LEVELS};
pub use device::{Device, PageMemory, Program, Progress};
pub use error::Error;
pub use network::{CARRIED, DRAFT, Graph, GraphId, Network, Node, Output, Rows, Value, ValueId};
pub use op::{
    Activation, Angles, Attention, Convolve, DistanceBias, ExpertGroups, ExpertMatrix, Experts, Finish,
    Indexer, Key, KeySharing, Linear, NGramHead, NGrams, Norm, NormKind, Op, Pairing, Projection, Role,
    Routing, Rule, Scan, Scoring, Span,
};
pub use passes::{Operand, Plan};
pub use reference::Reference;
pub use state::{Heads, PAGE, Pool, PoolId, State, StateId, StateShape};
pub use weight::{Weight, WeightData, WeightId};
