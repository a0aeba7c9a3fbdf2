//! Tokenizers and chat templates built from GGUF metadata.
//!
//! [`Tokenizer`] turns text into token ids, and [`Decoder`] streams ids back into text. [`ChatTemplate`] and
//! [`encode_chat`] turn a conversation into a prompt. [`vocabulary_from_checkpoint`] writes the metadata that
//! they read, from a Hugging Face checkpoint.
#![forbid(unsafe_code)]

mod chat;
mod checkpoint;
mod decoder;
mod error;
mod keys;
mod tokenizer;
mod vocabulary;

pub use chat::{ChatTemplate, Message, encode_chat};
pub use checkpoint::{has_tokenizer, vocabulary_from_checkpoint};
pub use decoder::Decoder;
pub use error::{Error, Result};
pub use tokenizer::{EncodeOptions, Tokenizer};
