//! Steps sequences through a compiled model.
//!
//! An [`Engine`] owns a compiled network and hands out the pages of its state. [`Engine::step`]
//! extends any mix of sequences. A [`Scheduler`] generates replies on top of that, with batching, a
//! prefix cache and speculation. What a sequence gets back never depends on any of those.

#![forbid(unsafe_code)]

pub mod draft;
mod engine;
mod error;
mod pages;
mod run;
pub mod scheduler;
mod sequences;

pub use engine::{DEFAULT_CHUNK, Engine, Options};
pub use error::Error;
pub use run::{Gap, Inputs, Piece, Run, Wanted, check_context, check_tokens};
pub use scheduler::{Event, Finish, Request, RequestId, Scheduler, Usage};
pub use sequences::SequenceId;
