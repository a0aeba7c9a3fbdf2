use std::sync::Arc;

use oxherd_gguf::Metadata;
use oxherd_text::{ChatTemplate, EncodeOptions, Message, Tokenizer};

use crate::{Error, LoadOptions, Source, source};

/// Tokens for a model to continue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    /// The ids.
    pub tokens: Vec<u32>,
    /// Whether what follows is a message of its own, which drops the space that SentencePiece puts
    /// before a first word.
    pub is_chat: bool,
}

/// A model's tokenizer and chat template.
#[derive(Debug)]
pub struct Text {
    tokenizer: Tokenizer,
    /// A broken template stops only chats.
    template: Result<Option<ChatTemplate>, Arc<oxherd_text::Error>>,
}

impl Text {
    /// Loads them without the weights. A file that holds only a vocabulary will do.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Self, Error> {
        Self::new(&source::read(source.into(), options)?.metadata, options)
    }

    /// Text is the last reader of metadata, so this also refuses overrides that are still unread.
    pub(crate) fn new(metadata: &Metadata, options: &LoadOptions) -> Result<Self, Error> {
        let tokenizer = Tokenizer::from_metadata(metadata)?;
        let template = match options.chat_template.clone() {
            Some(template) => Ok(Some(template.with_tokens_of(metadata)?)),
            None => ChatTemplate::from_metadata(metadata).map_err(Arc::new),
        };
        source::refuse_unused_overrides(metadata)?;
        Ok(Self { tokenizer, template })
    }

    /// The tokenizer, which also turns ids back into text.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The chat template, which renders a whole request.
    pub fn template(&self) -> Result<&ChatTemplate, Error> {
        let template = self.template.as_ref().map_err(|error| Error::Template(Arc::clone(error)))?;
        template.as_ref().ok_or(Error::NoTemplate)
    }

    /// The ids of a text. `add_special` adds BOS and EOS where the model wants them, and
    /// `parse_special` reads text such as `<|im_end|>` as that token.
    pub fn tokenize(&self, text: &str, add_special: bool, parse_special: bool) -> Result<Vec<u32>, Error> {
        Ok(self.tokenizer.encode(text, EncodeOptions { add_special, parse_special })?)
    }

    /// The prompt that continues a text. Special-token text in it is read as those tokens.
    pub fn raw_prompt(&self, text: &str) -> Result<Prompt, Error> {
        Ok(Prompt { tokens: self.tokenize(text, true, true)?, is_chat: false })
    }

    /// The prompt that asks for the next reply. Special-token text in a message stays text.
    pub fn chat_prompt(&self, messages: &[Message]) -> Result<Prompt, Error> {
        let tokens = oxherd_text::encode_chat(&self.tokenizer, self.template()?, messages)?;
        Ok(Prompt { tokens, is_chat: true })
    }
}
