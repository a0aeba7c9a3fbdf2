//! Each family's architectures against their oracles.

mod dense;
mod encoders;
mod experts;
mod hybrid;
mod qwen4exp;
mod recurrent;
mod windowed;
