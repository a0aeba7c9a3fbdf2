//! The form of a reply: how its reasoning and tool calls are written, constrained and read.

mod arguments;
mod grammar;
mod lark;
mod parser;
mod pattern;
mod schema;
pub(crate) mod syntax;
mod trim;
mod values;

use std::sync::Arc;

use ahash::AHashSet;
pub use parser::{Delta, ReplyParser};

use self::syntax::{HARMONY_END, HARMONY_START, REASONING_TAGS, Syntax};
use crate::{Chat, ChatTemplate, Decoder, Ending, Error, Result, Tokenizer, Tool, ToolChoice, chat};

const MAX_NAME_BYTES: usize = 128;

/// What the prompt leaves the reply in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Start {
    /// Its very beginning, where the model may open its reasoning.
    Fresh,
    Reasoning,
    Content,
}

/// What the parser and the grammar must agree on.
#[derive(Debug)]
struct Form {
    syntax: &'static Syntax,
    /// The tags around reasoning.
    reasoning: Option<(&'static str, &'static str)>,
    start: Start,
    /// Whether the reply goes on from text that the caller began.
    is_continued: bool,
    /// The tools that may be called.
    tools: Vec<Tool>,
    /// The number of calls in the conversation so far.
    earlier_calls: usize,
}

/// All that generating one reply takes: the prompt, a constraint on the reply, and a way to read it.
#[derive(Clone, Debug)]
pub struct Turn {
    prompt: Vec<u32>,
    grammar: Option<String>,
    end_of_reasoning: Vec<u32>,
    decoder: Decoder,
    form: Arc<Form>,
}

impl Turn {
    /// Prepares the next reply of a conversation. What the template cannot show of tools goes into the messages.
    pub fn new(tokenizer: &Tokenizer, template: &ChatTemplate, chat: &Chat) -> Result<Self> {
        let syntax = template.abilities(chat).syntax;
        let tools = callable(chat, syntax)?;
        let (prompt, text) = chat::encode(tokenizer, template, chat)?;
        let mut tags = REASONING_TAGS.into_iter().filter(|_| !syntax.has_channels);
        let reasoning = tags.find(|(open, close)| template.mentions(open) || template.mentions(close));
        let earlier_calls = chat.messages.iter().map(|message| message.tool_calls.len()).sum();
        let begun =
            chat.messages.last().filter(|_| chat.ending == Ending::Open).map_or("", |last| &last.content);
        let (start, is_continued) = (start(begun, &text, reasoning), !begun.is_empty());
        let form = Form { syntax, reasoning, start, is_continued, tools, earlier_calls };
        let decoder = Decoder::continuation(tokenizer, if is_continued { &prompt } else { &[] });

        let (open, close) = reasoning.unwrap_or_default();
        let end = if syntax.has_channels { [HARMONY_END, HARMONY_START].concat() } else { close.into() };
        let markers = syntax.patterns().filter(|_| syntax.has_channels || !form.tools.is_empty());
        let mut shown: Vec<u32> =
            markers.chain([open]).flat_map(|text| tokenizer.control_tokens_in(text)).collect();
        shown.extend(tokenizer.control_tokens_in(&end));
        Ok(Self {
            prompt,
            grammar: (!chat.tools.is_empty()).then(|| grammar::of(&form, chat, tokenizer)).transpose()?,
            end_of_reasoning: tokenizer.encode_with(&end, true, &[])?,
            decoder: decoder.showing(shown),
            form: Arc::new(form),
        })
    }

    /// The prompt's ids. Special-token text inside the conversation has stayed text.
    pub fn prompt(&self) -> &[u32] {
        &self.prompt
    }

    /// The name of the format in which the model calls tools, such as `hermes` or `generic`.
    pub fn tool_format(&self) -> &'static str {
        self.form.syntax.name
    }

    /// The replies that the tools and `tool_choice` allow, in llguidance's Lark, if there are tools.
    ///
    /// Control tokens are named by id, and all others are matched by their bytes. The token that ends the reply is
    /// not part of it: allow each of [`Tokenizer::end_of_generation`] where the grammar accepts.
    pub fn grammar(&self) -> Option<&str> {
        self.grammar.as_deref()
    }

    /// A decoder that shows the control tokens which the parser needs, and hides the others.
    pub fn decoder(&self) -> Decoder {
        self.decoder.clone()
    }

    /// A parser for the text of [`Self::decoder`].
    pub fn parser(&self) -> ReplyParser {
        ReplyParser::new(Arc::clone(&self.form))
    }

    /// The tokens to force when a budget runs out while [`ReplyParser::is_reasoning`].
    pub fn end_of_reasoning(&self) -> &[u32] {
        &self.end_of_reasoning
    }
}

/// `begun` is the part of the reply that the caller gave.
fn start(begun: &str, prompt: &str, reasoning: Option<(&str, &str)>) -> Start {
    match reasoning {
        Some((open, close)) if begun.rfind(open) > begun.rfind(close) => Start::Reasoning,
        _ if !begun.is_empty() => Start::Content,
        Some((open, _)) if prompt.trim_end().ends_with(open) => Start::Reasoning,
        _ => Start::Fresh,
    }
}

/// The tools that `tool_choice` leaves.
fn callable(chat: &Chat, syntax: &Syntax) -> Result<Vec<Tool>> {
    let mut names = AHashSet::new();
    for (index, name) in chat.tools.iter().map(Tool::name).enumerate() {
        let fits = |head: &&str| pattern::can_hold(head, pattern::NAME, name);
        let problem = if name.len() > MAX_NAME_BYTES || !syntax.heads.iter().all(fits) {
            "which a call cannot spell; use 1 to 128 letters, digits, `_`, `-` or `.`"
        } else if !names.insert(name) {
            "as an earlier tool is"
        } else {
            continue;
        };
        return Err(Error::Request(format!("tools[{index}] is named {name:?}, {problem}")));
    }
    match &chat.tool_choice {
        ToolChoice::None => Ok(Vec::new()),
        ToolChoice::Required if chat.tools.is_empty() => {
            Err(Error::Request("tool_choice requires a call, but there are no tools".into()))
        }
        ToolChoice::Named(name) => match chat.tools.iter().find(|tool| tool.name() == name) {
            Some(tool) => Ok(vec![tool.clone()]),
            None => Err(Error::Request(format!("tool_choice names {name:?}, which is not among the tools"))),
        },
        ToolChoice::Auto | ToolChoice::Required => Ok(chat.tools.clone()),
    }
}
