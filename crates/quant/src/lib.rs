//! GGUF block formats: their table, and decoding, encoding and checking of their bytes.
//!
//! ```
//! use oxherd_quant::{DataType, decode, encode};
//!
//! let values: Vec<f32> = (96..128u8).map(f32::from).collect();
//! let mut bytes = vec![0; DataType::Q8_0.row_bytes(values.len())?];
//! encode(DataType::Q8_0, &values, &mut bytes)?;
//!
//! let mut decoded = vec![0.0; values.len()];
//! decode(DataType::Q8_0, &bytes, &mut decoded)?;
//! assert_eq!(decoded, values);
//! # Ok::<(), oxherd_quant::Error>(())
//! ```

#![forbid(unsafe_code)]

mod bits;
mod check;
pub mod codebooks;
mod data_type;
mod decode;
mod encode;
mod error;
mod fp8;
mod pack;
mod random;
mod recipes;
mod search;

pub use check::check;
pub use data_type::DataType;
pub use decode::decode;
pub use encode::{encode, encode_weighted};
pub use error::Error;
pub use random::{random_blocks, random_blocks_of_size};

/// How many 16-bit floats are staged on the stack at once, since file bytes may be unaligned.
const STAGE_LEN: usize = 1024;
