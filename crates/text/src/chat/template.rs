use std::fmt;

use minijinja::{Environment, ErrorKind, Value, context};
use oxherd_gguf::Metadata;

use super::{Message, python};
use crate::vocabulary::special_id;
use crate::{Error, Result, keys};

const NAME: &str = "template";
const MAX_SOURCE_BYTES: usize = 1 << 20;
/// A rendering's budget. One unit is about one instruction, or 64 bytes handled.
const BASE_FUEL: u64 = 2_000_000;
const FUEL_PER_MESSAGE: u64 = 20_000;
/// How RWKV's World models were taught to chat. Their checkpoints have no template.
pub(crate) const RWKV_TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}\
    {{ message.role | capitalize }}: {{ message.content | trim }}{{ '\\n\\n' }}{% endfor %}\
    {% if add_generation_prompt %}Assistant:{% endif %}";

/// A model's Jinja chat template, rendered as transformers renders it.
#[derive(Clone)]
pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// Compiles the model's own template, if it has one.
    pub fn from_metadata(metadata: &Metadata) -> Result<Option<Self>> {
        let source = metadata.get::<&str>(keys::CHAT_TEMPLATE)?.filter(|source| !source.trim().is_empty());
        // Older RWKV files hold the name that llama.cpp has for their format.
        let source = source.map(|source| if source == "rwkv-world" { RWKV_TEMPLATE } else { source });
        source.map(|source| Self::new(source)?.with_tokens_of(metadata)).transpose()
    }

    /// Compiles a template. Its `bos_token` and `eos_token` are empty until [`Self::with_tokens_of`] sets them.
    pub fn new(source: &str) -> Result<Self> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(Error::Template(format!(
                "it has {} bytes, and the limit is {MAX_SOURCE_BYTES}",
                source.len()
            )));
        }
        let mut environment = python::environment().map_err(describe)?;
        environment.add_template_owned(NAME, python::prepare_source(source)).map_err(describe)?;
        environment.add_global("bos_token", "");
        environment.add_global("eos_token", "");
        Ok(Self { environment })
    }

    /// Gives the template a model's `bos_token`, `eos_token` and `unk_token`.
    pub fn with_tokens_of(mut self, metadata: &Metadata) -> Result<Self> {
        let Some(texts) = metadata.get::<&[String]>(keys::TOKENS)? else { return Ok(self) };
        for (name, key) in [("bos_token", keys::BOS), ("eos_token", keys::EOS), ("unk_token", keys::UNKNOWN)]
        {
            if let Some(id) = special_id(metadata, key, texts.len())? {
                self.environment.add_global(name, &texts[id as usize]);
            }
        }
        Ok(self)
    }

    /// Whether the template's source holds `text`.
    pub(super) fn mentions(&self, text: &str) -> bool {
        self.environment.get_template(NAME).is_ok_and(|template| template.source().contains(text))
    }

    /// Renders a conversation. With `add_generation_prompt`, the text ends where the model's reply begins.
    ///
    /// The text cannot show which control tokens a user typed. To prompt a model, use [`encode_chat`](crate::encode_chat).
    pub fn render(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        let fuel: u64 = messages.iter().map(|message| FUEL_PER_MESSAGE + message.content.len() as u64).sum();
        // The clone shares the compiled template.
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(BASE_FUEL + fuel));
        let messages: Value = messages
            .iter()
            .map(|message| Value::from_pairs([("role", &message.role), ("content", &message.content)]))
            .collect();
        let variables = context! { messages, add_generation_prompt, tools => (), documents => () };
        environment.get_template(NAME).and_then(|template| template.render(variables)).map_err(describe)
    }
}

fn describe(error: minijinja::Error) -> Error {
    let mut text = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it does more work than a conversation of this size can need".into(),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.into(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    if let Some(line) = error.line() {
        text += &format!(" (line {line})");
    }
    Error::Template(text)
}

impl fmt::Debug for ChatTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatTemplate").finish_non_exhaustive()
    }
}
