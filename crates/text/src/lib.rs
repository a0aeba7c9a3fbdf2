//! Tokenizers and chat templates built from GGUF metadata.
//!
//! [`Tokenizer`] turns text into token ids, and [`Decoder`] streams ids back into text. [`ChatTemplate`]
//! renders a [`Chat`], and a [`Turn`] has its prompt, a grammar for tool calls and a parser for the reply.
//! [`vocabulary_from_checkpoint`] writes the metadata that they read, from a Hugging Face checkpoint.
#![forbid(unsafe_code)]

mod chat;
mod checkpoint;
mod decoder;
mod error;
mod keys;
mod reply;
mod tokenizer;
mod vocabulary;

pub use chat::{Chat, ChatTemplate, Ending, Message, Tool, ToolCall, ToolChoice, encode_chat};
pub use checkpoint::{has_tokenizer, vocabulary_from_checkpoint};
pub use decoder::Decoder;
pub use error::{Error, Result};
pub use reply::{Delta, ReplyParser, Turn};
pub use tokenizer::{EncodeOptions, Tokenizer};
