//! Runs GGUF language models, fast and with the same answer every time.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use oxherd::{GenerateOptions, LoadOptions, Message, Model};
//!
//! let mut model = Model::load("HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0", &LoadOptions::default())?;
//! let question = [Message::user("What is the capital of France?")];
//! let reply = model.chat(&question, &GenerateOptions::default(), |piece| {
//!     print!("{piece}");
//!     ControlFlow::Continue(())
//! })?;
//! println!("\n({:?} after {} tokens)", reply.finish, reply.tokens.len());
//! # Ok::<(), oxherd::Error>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | load a file, a checkpoint, a repository or a URL | [`Model::load`] |
//! | check a request before the weights load | [`Model::open`], then [`Unloaded`] |
//! | load with no file | [`Model::from_tensors`] |
//! | generate | [`Model::chat`], [`Model::complete`], [`Model::generate`] |
//! | generate many replies side by side | [`Model::generate_all`], or [`Model::submit`] and [`Model::step`] |
//! | keep a long prompt between runs | [`Model::save_state`], [`Model::restore_state`] |
//! | embed or rerank | [`Embedder`] |
//! | get logits | [`Model::logits`] |
//! | measure a model, or make an importance matrix | [`evaluate`] |
//! | step, fork or rewind sequences of token ids | [`Model::engine`] |
//! | tokenize without loading weights | [`Text::load`] |
//! | quantize, split or edit a model | [`rewrite`] |
//! | work with files and the cache | [`inspect`], [`convert`], [`random`], [`pull`], [`list`], [`remove`] |
//!
//! For one instruction set, a sequence's logits are bit-identical whatever the chunk size, the thread
//! count, the sequences beside it, the prefix cache and speculation. The default seed is fixed, so replies repeat too.

#![forbid(unsafe_code)]

mod bench;
mod cache;
mod checkpoint;
mod embed;
mod error;
pub mod evaluate;
mod generate;
mod load;
mod model;
mod options;
mod source;
mod speculation;
mod state;
mod text;

pub use bench::Case;
pub use cache::{list, pull, remove};
pub use checkpoint::{convert, random};
pub use embed::{EmbedOptions, Embedder, Input, Normalization, Totals, best_first, cosine};
pub use error::Error;
pub use generate::{Event, GenerateOptions, MakeStage, Rate, Reply, Timings};
pub use load::Unloaded;
pub use model::Model;
pub use options::{LoadOptions, OnProgress, Progress};
pub use oxherd_convert::{Change, Error as ConvertError, QuantizeOptions, Rewriter, Summary};
pub use oxherd_convert::{Mix, Types, TypesByName};
pub use oxherd_cpu as cpu;
pub use oxherd_engine::{self as engine, Finish, RequestId, Usage};
pub use oxherd_gguf as gguf;
pub use oxherd_graph::{CacheType, CacheTypes};
pub use oxherd_hub as hub;
pub use oxherd_models::{Error as ModelError, Info, Kind, Pooling, RotaryOverrides, Scaling, TensorRequest};
pub use oxherd_sampling::{self as sampling, Constraint, LogProbabilities, Settings as Sampling};
pub use oxherd_text::{self as chat, Delta, Message, Tokenizer};
pub use source::{Contents, Source, inspect, rewrite};
pub use speculation::SpeculationOptions;
pub use text::{Form, Prompt, Text};

/// The model that the command line runs when it is given none.
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0";
