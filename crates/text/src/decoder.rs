//! Token ids to text, as they arrive.

use std::sync::Arc;

use crate::vocabulary::Vocabulary;
use crate::{Result, Tokenizer};

/// Turns a stream of token ids into text, never splitting a UTF-8 character.
///
/// Bytes that can be part of no character come out as U+FFFD, exactly as if the whole stream were decoded at once.
#[derive(Clone, Debug)]
pub struct Decoder {
    vocabulary: Arc<Vocabulary>,
    show_control: bool,
    /// The control tokens that are written out even so.
    shown: Vec<u32>,
    /// Whether the next text begins with the space that SentencePiece puts before a text.
    strip_space: bool,
    /// The start of a character that later tokens may complete.
    pending: Vec<u8>,
    ready: String,
}

impl Decoder {
    /// A decoder for a text of its own, such as a chat reply. It drops SentencePiece's leading space.
    pub fn reply(tokenizer: &Tokenizer) -> Self {
        Self::continuation(tokenizer, &[])
    }

    /// A decoder for text that continues `prompt`. A leading space is kept unless the prompt holds no text.
    pub fn continuation(tokenizer: &Tokenizer, prompt: &[u32]) -> Self {
        let vocabulary = Arc::clone(tokenizer.vocabulary());
        let strip_space = vocabulary.space_prefix && prompt.iter().all(|&id| vocabulary.is_control(id));
        Self {
            vocabulary,
            show_control: false,
            shown: Vec::new(),
            strip_space,
            pending: Vec::new(),
            ready: String::new(),
        }
    }

    /// Chooses whether control tokens are written out. By default they are hidden.
    #[must_use]
    pub fn show_control(self, show_control: bool) -> Self {
        Self { show_control, ..self }
    }

    pub(crate) fn showing(self, shown: Vec<u32>) -> Self {
        Self { shown, ..self }
    }

    /// Takes the next token and returns the text that is now complete, which may be empty.
    pub fn push(&mut self, id: u32) -> Result<&str> {
        let mut bytes = self.vocabulary.bytes(id)?;
        if self.vocabulary.is_control(id) {
            if !self.show_control && !self.shown.contains(&id) {
                return Ok("");
            }
        } else if !bytes.is_empty() && std::mem::take(&mut self.strip_space) {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        }
        self.pending.extend_from_slice(bytes);

        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let can_complete = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let held = if can_complete { tail.len() } else { 0 };
        Ok(self.release(self.pending.len() - held))
    }

    /// Ends the stream. Returns U+FFFD if it stopped inside a character, and otherwise nothing.
    pub fn finish(&mut self) -> &str {
        self.release(self.pending.len())
    }

    fn release(&mut self, length: usize) -> &str {
        self.ready.clear();
        self.ready.push_str(&String::from_utf8_lossy(&self.pending[..length]));
        self.pending.drain(..length);
        &self.ready
    }
}
