//! A checked reader and an atomic writer for GGUF files.
//!
//! ```
//! use oxherd_gguf::{DataType, Gguf, LoadMode, Metadata, TensorInfo, Writer};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("tiny.gguf");
//! let mut metadata = Metadata::default();
//! metadata.insert("llama.block_count", 2u32);
//! let bias = TensorInfo { name: "bias".into(), data_type: DataType::F32, shape: vec![1] };
//! let mut writer = Writer::create(&path, &metadata, vec![bias])?;
//! writer.write(&1.5f32.to_le_bytes())?;
//! writer.finish()?;
//!
//! let file = Gguf::open(&path, LoadMode::Auto)?;
//! assert_eq!(file.metadata.require::<usize>("llama.block_count")?, 2);
//! assert_eq!(file.tensors()[0].data.len(), 4);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]

mod atomic_file;
mod error;
mod from_value;
mod header;
mod input;
mod layout;
pub mod limits;
mod load_mode;
mod metadata;
#[allow(unsafe_code)]
mod os;
mod overrides;
mod reader;
mod shard_file;
mod split;
mod tensor;
mod value;
mod writer;

pub use atomic_file::AtomicFile;
pub use error::{Error, Fault};
pub use from_value::{FromValue, Scalar};
pub use layout::TensorInfo;
pub use load_mode::LoadMode;
pub use metadata::Metadata;
pub use overrides::Override;
pub use oxherd_quant::DataType;
pub use reader::Gguf;
pub use split::{Shard, Split};
pub use tensor::{Tensor, TensorData};
pub use value::{Array, Value};
pub use writer::Writer;
