use std::sync::{Arc, OnceLock};

use oxherd_gguf::{Metadata, Value};
use oxherd_sampling::Vocabulary;
use oxherd_text::{Chat, ChatTemplate, EncodeOptions, Message, Tokenizer, Turn};

use crate::{Error, LoadOptions, Sampling, Source, source};

/// Tokens for a model to continue.
#[derive(Clone, Debug)]
pub struct Prompt {
    /// The ids.
    pub tokens: Vec<u32>,
    /// How what follows them is read.
    pub form: Form,
}

/// What a reply is to its prompt.
#[derive(Clone, Debug)]
pub enum Form {
    /// More of the same text.
    Continuation,
    /// A text of its own, which drops the space that SentencePiece puts before a first word.
    Message,
    /// A message that is split into reasoning, content and calls, and whose calls are held to their schemas.
    Turn(Box<Turn>),
}

impl From<Vec<u32>> for Prompt {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, form: Form::Continuation }
    }
}

/// A model's tokenizer, chat template and recommended sampling.
#[derive(Debug)]
pub struct Text {
    tokenizer: Tokenizer,
    /// A broken template stops only chats.
    template: Result<Option<ChatTemplate>, Arc<oxherd_text::Error>>,
    sampling: Result<Sampling, oxherd_sampling::Error>,
    vocabulary: OnceLock<Arc<Vocabulary>>,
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
        let sampling = Sampling::recommended(|key| match metadata.value(key)? {
            Value::String(text) => Some(text.clone()),
            number => Some(number.to_string()),
        });
        source::refuse_unused_overrides(metadata)?;
        Ok(Self { tokenizer, template, sampling, vocabulary: OnceLock::new() })
    }

    /// llama.cpp's default settings, with any that the model's file recommends in their place.
    pub fn sampling(&self) -> Result<&Sampling, Error> {
        self.sampling.as_ref().map_err(|error| error.clone().into())
    }

    /// The tokens as samplers and constraints need them.
    pub fn vocabulary(&self) -> &Arc<Vocabulary> {
        self.vocabulary.get_or_init(|| {
            let (tokenizer, ids) = (&self.tokenizer, 0..self.tokenizer.vocab_size() as u32);
            let tokens =
                ids.clone().map(|id| tokenizer.token_bytes(id).unwrap_or_default().to_vec()).collect();
            let special: Vec<u32> = ids.filter(|&id| tokenizer.is_control(id)).collect();
            let usual = tokenizer.eos().filter(|&id| tokenizer.is_end_of_generation(id));
            let ends: Vec<u32> = usual.iter().chain(tokenizer.end_of_generation()).copied().collect();
            Arc::new(Vocabulary::new(tokens, &special, &ends))
        })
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
        self.tokenize(text, true, true).map(Prompt::from)
    }

    /// The prompt that asks for the next reply. Special-token text in a message stays text.
    pub fn chat_prompt(&self, messages: &[Message]) -> Result<Prompt, Error> {
        self.turn(&Chat::new(messages))
    }

    /// The same for a conversation that may have tools and the template's own variables.
    pub fn turn(&self, chat: &Chat) -> Result<Prompt, Error> {
        let turn = Turn::new(&self.tokenizer, self.template()?, chat)?;
        Ok(Prompt { tokens: turn.prompt().to_vec(), form: Form::Turn(turn.into()) })
    }

    /// The prompt for the text between `prefix` and `suffix`. Some models were trained with the `suffix_first`.
    pub fn infill_prompt(&self, prefix: &str, suffix: &str, suffix_first: bool) -> Result<Prompt, Error> {
        Ok(self.tokenizer.encode_gap(prefix, suffix, suffix_first)?.into())
    }
}
