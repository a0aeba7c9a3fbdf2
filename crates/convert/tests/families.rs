//! Each family's architectures against their oracles.

mod dense;
mod encoders;
mod experts;
mod hybrid;
mod recurrent;
mod sparse;
mod windowed;
