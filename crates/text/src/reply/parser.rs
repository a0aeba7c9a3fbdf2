//! Splits a reply into reasoning, content and calls as it arrives.

use std::sync::Arc;

use serde_json::Value;

use super::arguments::Reader;
use super::pattern::{self, Match};
use super::syntax::{HARMONY_BODY, HARMONY_END, Syntax};
use super::trim::{Lead, Trim};
use super::{Form, Start};
use crate::{Error, Message, Result, ToolCall};

/// A new piece of a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delta {
    /// More of the reasoning.
    Reasoning(String),
    /// More of the text for the user.
    Content(String),
    /// A call begins.
    Call {
        /// An id that follows from the call's place in the conversation.
        id: String,
        /// The tool's name.
        name: String,
    },
    /// More of the last call's arguments, as JSON text.
    Arguments(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Where reasoning may open.
    Fresh,
    /// Where a call may come with nothing to open it.
    Bare,
    /// In the header of a Harmony message.
    Header,
    Reasoning,
    Content,
    /// After the text that opens calls.
    Opened,
    Arguments,
    Tail,
    /// After a call that others may follow before they are closed.
    Between,
}

/// Reads one reply. The result is the same however the text is cut into pieces, and takes linear time.
#[derive(Clone, Debug)]
pub struct ReplyParser {
    form: Arc<Form>,
    state: State,
    /// The text that cannot be placed yet, and how much came before it.
    pending: String,
    offset: usize,
    reasoning: Trim,
    content: Trim,
    /// The latest call, the place of its tool, and its arguments so far.
    call: ToolCall,
    tool: Option<usize>,
    reader: Reader,
    arguments: String,
    /// Whether no content has come since a call.
    ends_with_call: bool,
    message: Message,
    deltas: Vec<Delta>,
}

impl ReplyParser {
    pub(super) fn new(form: Arc<Form>) -> Self {
        let (state, content_lead) = match form.start {
            Start::Fresh if form.syntax.has_channels => (State::Header, Lead::Nothing),
            Start::Fresh if form.reasoning.is_none() => (State::Bare, Lead::Nothing),
            Start::Fresh => (State::Fresh, Lead::Lines),
            Start::Reasoning => (State::Reasoning, Lead::Lines),
            Start::Content => (State::Content, Lead::Nothing),
        };
        Self {
            state,
            pending: String::new(),
            offset: 0,
            reasoning: Trim::new(if form.is_continued { Lead::Nothing } else { Lead::All }),
            content: Trim::new(content_lead),
            call: ToolCall::default(),
            tool: None,
            reader: Reader::new(form.syntax.arguments),
            arguments: String::new(),
            ends_with_call: false,
            message: Message::assistant(""),
            deltas: Vec::new(),
            form,
        }
    }

    /// Takes more text, and returns the pieces that are now certain.
    ///
    /// Text that only looks like the start of a call is content. A call that goes wrong after its name is an error,
    /// which cannot happen under [`Turn::grammar`](crate::Turn::grammar).
    pub fn push(&mut self, text: &str) -> Result<Vec<Delta>> {
        self.pending += text;
        self.read(false)
    }

    /// Ends the reply, and returns what was held back. It is an error if that cuts a call's arguments short.
    pub fn finish(&mut self) -> Result<Vec<Delta>> {
        self.deltas = self.read(true)?;
        let rest = std::mem::take(&mut self.pending);
        match self.state {
            State::Arguments => return Err(Error::UnfinishedCall(self.call.name.clone())),
            State::Opened => self.add_content(self.form.syntax.open),
            State::Reasoning => self.add_reasoning(&rest),
            State::Content => self.add_content(&rest),
            // A header cut short is dropped, but a reply with none at all is plain text.
            State::Header if self.offset == 0 && !rest.contains("<|") => self.add_content(&rest),
            State::Fresh | State::Bare | State::Header | State::Tail | State::Between => {}
        }
        if !self.ends_with_call {
            let blank = self.content.finish();
            self.emit_content(blank);
        }
        Ok(std::mem::take(&mut self.deltas))
    }

    /// Whether the model is in the middle of its reasoning.
    pub fn is_reasoning(&self) -> bool {
        self.state == State::Reasoning
    }

    /// Whether the next text is certain to be something other than content or a call.
    pub fn is_before_content(&self) -> bool {
        matches!(self.state, State::Reasoning | State::Header)
    }

    /// The reply so far, with the calls that are whole.
    pub fn message(&self) -> &Message {
        &self.message
    }

    fn read(&mut self, is_last: bool) -> Result<Vec<Delta>> {
        let (mut pending, mut done) = (std::mem::take(&mut self.pending), 0);
        while done < pending.len() {
            let before = self.state;
            let length = self.step(&pending[done..], is_last).map_err(|problem| Error::MalformedCall {
                name: self.call.name.clone(),
                offset: self.offset,
                problem,
            })?;
            if length == 0 && self.state == before {
                break;
            }
            done += length;
            self.offset += length;
        }
        pending.drain(..done);
        self.pending = pending;
        Ok(std::mem::take(&mut self.deltas))
    }

    /// Takes some of `text`, or changes state, or else waits for more.
    fn step(&mut self, text: &str, is_last: bool) -> Result<usize, String> {
        let syntax = self.form.syntax;
        let (open, close) = self.form.reasoning.unwrap_or_default();
        let heads = |before: &'static str| syntax.heads.iter().map(move |head| [before, head].concat());
        let (state, length) = match self.state {
            State::Fresh => {
                let (window, can_grow) = pattern::window(text);
                let solid = window.trim_ascii_start();
                match solid.strip_prefix(open) {
                    Some(rest) => (State::Reasoning, window.len() - rest.len()),
                    None if can_grow && !is_last && open.starts_with(solid) => return Ok(0),
                    None => (State::Bare, 0),
                }
            }
            State::Bare if !syntax.is_bare || self.form.tools.is_empty() => (State::Content, 0),
            State::Bare => match pattern::any(syntax.heads, text) {
                Match::Yes(length, name) if self.find_tool(name).is_some() => (self.begin_call(name), length),
                Match::Maybe if !is_last => return Ok(0),
                _ => (State::Content, 0),
            },
            State::Header => match pattern::window(text) {
                (window, _) if window.contains(HARMONY_BODY) => {
                    let (header, _) = pattern::until(window, HARMONY_BODY);
                    (self.begin_message(header), header.len() + HARMONY_BODY.len())
                }
                (_, true) => return Ok(0),
                (_, false) => (State::Content, 0),
            },
            State::Reasoning if syntax.has_channels => self.take(text, HARMONY_END, State::Header),
            State::Content if syntax.has_channels => self.take(text, HARMONY_END, State::Header),
            State::Reasoning => self.take(text, close, State::Bare),
            State::Content if self.form.tools.is_empty() => {
                self.add_content(text);
                (State::Content, text.len())
            }
            State::Content => self.take(text, syntax.open, State::Opened),
            State::Opened => match pattern::any(heads(syntax.first), text) {
                Match::Yes(length, name) => (self.begin_call(name), length),
                Match::Maybe if !is_last => return Ok(0),
                _ => {
                    self.add_content(syntax.open);
                    (State::Content, 0)
                }
            },
            State::Arguments => self.take_arguments(text)?,
            State::Tail => match pattern::any(syntax.tails, text) {
                Match::Yes(length, _) => (after_call(syntax), length),
                Match::Maybe => return Ok(0),
                Match::No => return Err("it does not end after its arguments".into()),
            },
            State::Between => {
                let next = pattern::any(heads(syntax.between.unwrap_or_default()), text);
                match (pattern::one(syntax.close, text), next) {
                    (Match::Yes(length, _), _) => (State::Content, length),
                    (_, Match::Yes(length, name)) => (self.begin_call(name), length),
                    (Match::No, Match::No) => return Err("neither a call nor their end follows it".into()),
                    _ => return Ok(0),
                }
            }
        };
        self.state = state;
        Ok(length)
    }

    /// Takes reasoning or content up to `marker`, which leads to the state `next`.
    fn take(&mut self, text: &str, marker: &str, next: State) -> (State, usize) {
        let (part, ends) = pattern::until(text, marker);
        if self.is_reasoning() {
            self.add_reasoning(part);
        } else {
            self.add_content(part);
        }
        if ends { (next, part.len() + marker.len()) } else { (self.state, part.len()) }
    }

    fn take_arguments(&mut self, text: &str) -> Result<(State, usize), String> {
        let parameters = self.tool.map_or(&Value::Null, |tool| self.form.tools[tool].parameters());
        let start = self.arguments.len();
        let (length, ends) = self.reader.step(text, parameters, &mut self.arguments)?;
        match (&self.arguments[start..], self.deltas.last_mut()) {
            ("", _) => {}
            (new, Some(Delta::Arguments(last))) => *last += new,
            (new, _) => self.deltas.push(Delta::Arguments(new.into())),
        }
        if !ends {
            return Ok((State::Arguments, length));
        }
        let arguments = serde_json::from_str(&self.arguments)
            .map_err(|error| format!("its arguments are not valid: {error}"))?;
        self.message.tool_calls.push(ToolCall { arguments, ..self.call.clone() });
        Ok((State::Tail, length))
    }

    /// A Harmony header names a recipient for a call, and otherwise a channel.
    fn begin_message(&mut self, header: &str) -> State {
        if let Some(recipient) = header.split_once("to=").and_then(|(_, rest)| rest.split([' ', '<']).next())
        {
            self.begin_call(recipient.strip_prefix("functions.").unwrap_or(recipient))
        } else if header.contains("analysis") {
            self.reasoning.interrupt("\n\n");
            State::Reasoning
        } else {
            self.content.interrupt("\n\n");
            State::Content
        }
    }

    fn find_tool(&self, name: &str) -> Option<usize> {
        self.form.tools.iter().position(|tool| tool.name() == name)
    }

    fn begin_call(&mut self, name: &str) -> State {
        let id = self.form.syntax.id(name, self.form.earlier_calls + self.message.tool_calls.len());
        self.deltas.push(Delta::Call { id: id.clone(), name: name.into() });
        self.call = ToolCall { id, name: name.into(), ..ToolCall::default() };
        self.tool = self.find_tool(name);
        self.reader = Reader::new(self.form.syntax.arguments);
        self.arguments.clear();
        self.content.interrupt("");
        self.ends_with_call = true;
        State::Arguments
    }

    fn add_reasoning(&mut self, text: &str) {
        let ready = self.reasoning.push(text);
        if !ready.is_empty() {
            *self.message.reasoning.get_or_insert_default() += &ready;
            self.deltas.push(Delta::Reasoning(ready));
        }
    }

    fn add_content(&mut self, text: &str) {
        let ready = self.content.push(text);
        self.emit_content(ready);
    }

    fn emit_content(&mut self, text: String) {
        if !text.is_empty() {
            self.ends_with_call = false;
            self.message.content += &text;
            self.deltas.push(Delta::Content(text));
        }
    }
}

fn after_call(syntax: &Syntax) -> State {
    match syntax.close {
        _ if syntax.has_channels => State::Header,
        "" => State::Content,
        _ => State::Between,
    }
}
