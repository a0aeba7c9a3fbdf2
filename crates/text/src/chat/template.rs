use std::fmt;
use std::sync::Arc;

use oxherd_gguf::Metadata;

use super::compiled::{Compiled, Forms};
use super::probe::Abilities;
use super::{Chat, Ending, builtin};
use crate::vocabulary::special_id;
use crate::{Error, Result, keys};

/// How RWKV's World models were taught to chat. Their checkpoints have no template.
pub(crate) const RWKV_TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}\
    {{ message.role | capitalize }}: {{ message.content | trim }}{{ '\\n\\n' }}{% endfor %}\
    {% if add_generation_prompt %}Assistant:{% endif %}";

const TOKENS: [(&str, &str); 6] = [
    ("bos_token", keys::BOS),
    ("eos_token", keys::EOS),
    ("unk_token", keys::UNKNOWN),
    ("sep_token", keys::SEPARATOR),
    ("pad_token", keys::PADDING),
    ("mask_token", keys::MASK),
];

/// A model's Jinja chat template, rendered as transformers renders it.
#[derive(Clone)]
pub struct ChatTemplate {
    plain: Arc<Compiled>,
    /// Some models have another template for conversations with tools.
    tool_use: Option<Arc<Compiled>>,
    tokens: Vec<(&'static str, String)>,
}

impl ChatTemplate {
    /// Compiles the model's own template, if it has one.
    pub fn from_metadata(metadata: &Metadata) -> Result<Option<Self>> {
        let source = |key: &str| -> Result<Option<&str>> {
            Ok(metadata.get::<&str>(key)?.filter(|source| !source.trim().is_empty()))
        };
        let Some(plain) = source(keys::CHAT_TEMPLATE)? else { return Ok(None) };
        // Some files hold one of llama.cpp's names instead.
        let mut template = Self::new(builtin::source(plain).as_deref().unwrap_or(plain))?;
        let tool_use = source(&format!("{}.tool_use", keys::CHAT_TEMPLATE))?;
        template.tool_use = tool_use.map(Compiled::new).transpose()?.map(Arc::new);
        template.with_tokens_of(metadata).map(Some)
    }

    /// Compiles a template. Its `bos_token` and `eos_token` are empty until [`Self::with_tokens_of`] sets them.
    pub fn new(source: &str) -> Result<Self> {
        Ok(Self { plain: Arc::new(Compiled::new(source)?), tool_use: None, tokens: Vec::new() })
    }

    /// The built-in template with one of llama.cpp's names, such as `chatml`.
    pub fn named(name: &str) -> Result<Self> {
        Self::new(&builtin::source(name).ok_or_else(|| Error::TemplateName(name.into()))?)
    }

    /// The names that [`Self::named`] knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        builtin::names()
    }

    /// Gives the template a model's `bos_token`, `eos_token` and the like.
    pub fn with_tokens_of(mut self, metadata: &Metadata) -> Result<Self> {
        let Some(texts) = metadata.get::<&[String]>(keys::TOKENS)? else { return Ok(self) };
        self.tokens.clear();
        for (name, key) in TOKENS {
            let id = special_id(metadata, key, texts.len())?;
            self.tokens.extend(id.map(|id| (name, texts[id as usize].clone())));
        }
        Ok(self)
    }

    /// Whether the template shows the model a conversation's tools. If not, [`Turn`](crate::Turn) describes them.
    pub fn shows_tools(&self) -> bool {
        self.tool_use.as_ref().unwrap_or(&self.plain).abilities().tools
    }

    /// Renders a conversation exactly as the template has it.
    ///
    /// The text cannot show which special tokens a user typed. To prompt a model, use [`Turn`](crate::Turn).
    pub fn render(&self, chat: &Chat) -> Result<String> {
        let compiled = self.compiled(chat);
        let is_plain = chat.messages.iter().all(|m| m.parts.is_empty() && m.tool_calls.is_empty());
        let forms = if is_plain { Forms::default() } else { compiled.abilities().forms };
        if chat.ending != Ending::Open {
            return compiled.render(chat, forms, &self.tokens);
        }
        // As in transformers, a tag shows where the text ends, and whether the template trims it.
        const TAG: &str = "CONTINUE_FINAL_MESSAGE_TAG ";
        let mut tagged = chat.clone();
        if let Some(last) = tagged.messages.last_mut() {
            last.parts.last_mut().into_iter().chain([&mut last.content]).for_each(|text| *text += TAG);
        }
        let text = compiled.render(&tagged, forms, &self.tokens)?;
        let (before, after) = text
            .rsplit_once(TAG.trim_end())
            .ok_or_else(|| Error::Template("it leaves out the message that is to be continued".into()))?;
        Ok(if after.starts_with(' ') { before } else { before.trim_end() }.into())
    }

    /// Its Jinja source, for conversations with no tools.
    pub fn source(&self) -> &str {
        &self.plain.source
    }

    pub(crate) fn abilities(&self, chat: &Chat) -> &Abilities {
        self.compiled(chat).abilities()
    }

    /// Whether the source holds `text`.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.tool_use.iter().chain([&self.plain]).any(|compiled| compiled.mentions(text))
    }

    fn compiled(&self, chat: &Chat) -> &Compiled {
        self.tool_use.as_ref().filter(|_| !chat.tools.is_empty()).unwrap_or(&self.plain)
    }
}

impl fmt::Debug for ChatTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatTemplate").finish_non_exhaustive()
    }
}
