//! Steps sequences through a compiled model.
//!
//! An [`Engine`] owns a compiled network and hands out the pages of its state. [`Engine::step`]
//! extends any mix of sequences, and [`Engine::generate`] samples replies on top of that. What a
//! sequence gets back never depends on the chunk size or on the sequences beside it.

#![forbid(unsafe_code)]

mod engine;
mod error;
mod generate;
mod pages;
mod run;
mod sequences;

pub use engine::{DEFAULT_CHUNK, Engine, Options};
pub use error::Error;
pub use generate::{Finish, Request};
pub use run::{Gap, Inputs, Piece, Run, Wanted, check_context, check_tokens};
pub use sequences::SequenceId;
