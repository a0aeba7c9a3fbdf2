//! Rewrites a conversation so that its template drops nothing about tools.

use std::borrow::Cow;

use serde_json::json;

use super::{Chat, ChatTemplate, Message, json};
use crate::reply::syntax::{GENERIC, Syntax};
use crate::{Error, Result};

/// The tags of the generic format.
pub(super) const TAGS: [&str; 4] = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"];

pub(super) fn adapt<'a>(template: &ChatTemplate, chat: &'a Chat) -> Result<Cow<'a, Chat>> {
    let has_calls = chat.messages.iter().any(|message| !message.tool_calls.is_empty());
    if chat.tools.is_empty() && !has_calls {
        return Ok(Cow::Borrowed(chat));
    }
    let abilities = template.abilities(chat);
    let syntax = abilities.syntax;
    let mut chat = chat.clone();
    if has_calls && !abilities.calls {
        if syntax.name != GENERIC.name {
            return Err(Error::Template("it cannot show earlier tool calls; use the publisher's own".into()));
        }
        chat.messages.iter_mut().for_each(write_calls);
    }
    if !(abilities.calls && abilities.results) {
        chat.messages = results_from_the_user(chat.messages);
    }
    if syntax.between.is_none() {
        chat.messages = one_call_a_message(chat.messages);
    }
    if syntax.has_channels {
        // Harmony's template has room for one text before a call, which it shows as reasoning.
        for message in chat.messages.iter_mut().filter(|message| !message.tool_calls.is_empty()) {
            if let Some(reasoning) = message.reasoning.take() {
                set_content(message, &[&reasoning, &message.content.clone()], "\n\n");
                message.fields.remove("thinking");
            }
        }
    }
    if !(chat.tools.is_empty() || abilities.calls && abilities.tools) {
        let instructions = instructions(&chat, syntax);
        chat.tools.clear();
        let takes_system = template.abilities(&chat).system;
        match chat.messages.first_mut() {
            Some(first) if matches!(first.role.as_str(), "system" | "developer") => {
                set_content(first, &[&first.content.clone(), &instructions], "\n\n");
            }
            Some(first) if !takes_system => {
                set_content(first, &[&instructions, &first.content.clone()], "\n\n")
            }
            _ => chat.messages.insert(0, Message::system(instructions)),
        }
    }
    Ok(Cow::Owned(chat))
}

fn set_content(message: &mut Message, texts: &[&str], separator: &str) {
    message.content = Vec::from_iter(texts.iter().copied().filter(|text| !text.is_empty())).join(separator);
    message.parts.clear();
}

fn instructions(chat: &Chat, syntax: &Syntax) -> String {
    let tools: String = chat.tools.iter().map(|tool| json::spaced(tool.function()) + "\n").collect();
    format!(
        "You can call these tools. Each has a JSON Schema for its arguments.\n\n{tools}\n\
         Write a call exactly like this, and then wait for its result:\n\n{}\n\n\
         If no tool is needed, answer in plain words.",
        syntax.sample()
    )
}

fn write_calls(message: &mut Message) {
    if !message.tool_calls.is_empty() {
        let calls = std::mem::take(&mut message.tool_calls).into_iter();
        let calls = calls.map(|call| GENERIC.write(&call.name, &json::spaced(&json!(call.arguments))));
        set_content(message, &[&message.content.clone(), &Vec::from_iter(calls).join("\n")], "\n");
    }
}

/// Many templates insist that roles alternate, so results and the user's next words make one message.
fn results_from_the_user(messages: Vec<Message>) -> Vec<Message> {
    let (mut rewritten, mut after_result) = (Vec::<Message>::new(), false);
    for mut message in messages {
        let is_result = message.role == "tool";
        if is_result {
            message = Message::user(format!("{}\n{}\n{}", TAGS[2], message.content, TAGS[3]));
        }
        let joins = after_result && message.role == "user";
        match rewritten.last_mut() {
            Some(last) if joins => last.content.extend(["\n", &message.content]),
            _ => rewritten.push(message),
        }
        after_result = is_result || joins;
    }
    rewritten
}

/// Gives each call a message of its own, followed by its result.
fn one_call_a_message(messages: Vec<Message>) -> Vec<Message> {
    let (mut rewritten, mut messages) = (Vec::new(), messages.into_iter().peekable());
    while let Some(mut message) = messages.next() {
        if message.tool_calls.len() < 2 {
            rewritten.push(message);
            continue;
        }
        let calls = std::mem::take(&mut message.tool_calls);
        let places: ahash::AHashMap<&str, usize> =
            calls.iter().map(|call| call.id.as_str()).zip(0..).collect();
        let mut results = Vec::from_iter(std::iter::from_fn(|| messages.next_if(|next| next.role == "tool")));
        results.sort_by_key(|result| places.get(result.fields.get("tool_call_id")?.as_str()?));
        let mut results = results.into_iter();
        for call in &calls {
            let words = std::mem::replace(&mut message, Message::assistant(""));
            rewritten.push(Message { tool_calls: vec![call.clone()], ..words });
            rewritten.extend(results.next());
        }
        rewritten.extend(results);
    }
    rewritten
}
