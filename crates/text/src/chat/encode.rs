//! Keeps the text of special tokens inside a conversation from becoming tokens.
//!
//! Before rendering, a marker goes after each character at which such a token may start. After rendering, the
//! markers are taken out, and their places tell the tokenizer where not to look.

use std::cell::RefCell;

use ahash::{AHashMap, AHashSet};
use serde_json::{Map, Value};

use super::adapt::{self, adapt};
use super::{Chat, ChatTemplate, Message, Tool, ToolCall};
use crate::tokenizer::TAG_OPENERS;
use crate::{Error, Result, Tokenizer};

/// What a string of a conversation is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The words of a user or a tool. The template's user-defined tokens stay text in them too.
    Outside,
    /// The words of the system or the assistant, which may use tags such as `<think>`.
    Inside,
    /// A name, a key or a schema, which templates compare with words of their own.
    Data,
}

/// The ids of the prompt that asks the model for its reply to `messages`. For more, use a [`Turn`](crate::Turn).
///
/// The template's special tokens are parsed, while the same text inside a message stays text. Without such text,
/// the ids are those of encoding the rendered prompt. BOS comes once if the model wants it; EOS is never added.
pub fn encode_chat(tokenizer: &Tokenizer, template: &ChatTemplate, messages: &[Message]) -> Result<Vec<u32>> {
    encode(tokenizer, template, &Chat::new(messages)).map(|(ids, _)| ids)
}

/// The prompt's ids and its text.
pub(crate) fn encode(
    tokenizer: &Tokenizer,
    template: &ChatTemplate,
    chat: &Chat,
) -> Result<(Vec<u32>, String)> {
    let plain = template.render(&*adapt(template, chat)?)?;
    let marker = unused_marker(&plain, chat)?;
    let render = |starts: &dyn Fn(&str, Origin) -> Vec<usize>| {
        let marked = rewrite(chat, &mut |text, origin| mark(text, starts(text, origin), marker));
        if marked == *chat {
            return Ok((plain.clone(), Vec::new()));
        }
        template.render(&*adapt(template, &marked)?).map(|text| unmark(&text, marker))
    };
    let encode = |(text, marked): &(String, Vec<usize>)| tokenizer.encode_with(text, true, marked);

    let (special, known) = (tokenizer.special(), RefCell::new(AHashMap::new()));
    let is_tag = |id: u32| {
        *known.borrow_mut().entry(id).or_insert_with(|| {
            let text = tokenizer.user_defined_text(id).filter(|text| text.starts_with(TAG_OPENERS));
            text.is_some_and(|text| template.mentions(text) || adapt::TAGS.contains(&text))
        })
    };
    let whole = |text: &str, origin| {
        let mut starts = special.control_starts(text);
        if origin == Origin::Outside {
            starts.extend(special.user_defined_starts(text, is_tag));
        }
        starts
    };
    let possible = |text: &str, origin, spares: &dyn Fn(&str) -> bool| {
        let mut starts = special.opener_starts(text);
        let is_word = |start: usize| origin == Origin::Data && text.as_bytes()[start].is_ascii_alphanumeric();
        starts.retain(|&start| !is_word(start) && !spares(&text[start..]));
        [starts, whole(text, origin)].concat()
    };
    // Marking every possible start also stops a token that the template would assemble, by joining two messages
    // or deleting part of one.
    let (mut ids, text) = match render(&|text, origin| possible(text, origin, &|_| false)) {
        Ok(guarded) if guarded.0 == plain => (encode(&guarded)?, guarded.0),
        _ => {
            // The template reads marked characters, so it gets to see all but whole tokens as they are. That must
            // give no special token beyond those that it gives when only the tags that it names are left unmarked.
            let faithful = render(&whole)?;
            let names = |text: &str| tag_at(text).is_some_and(|tag| template.mentions(tag));
            let guarded = encode(&render(&|text, origin| possible(text, origin, &names))?)?;
            let ids = encode(&faithful)?;
            let is_special = |id: &&u32| tokenizer.is_control(**id) || is_tag(**id);
            if !ids.iter().filter(is_special).eq(guarded.iter().filter(is_special)) {
                return Err(Error::Template(
                    "it would put a special token together from parts of the messages".into(),
                ));
            }
            (ids, faithful.0)
        }
    };
    tokenizer.add_bos(&mut ids);
    Ok((ids, text))
}

type Change<'a> = &'a mut dyn FnMut(&str, Origin) -> String;

/// The conversation with each of its strings changed.
fn rewrite(chat: &Chat, change: Change) -> Chat {
    let messages = chat.messages.iter().map(|message| rewrite_message(message, change)).collect();
    let tools = chat.tools.iter().map(|tool| Tool(rewrite_value(&tool.0, change))).collect();
    let variables = rewrite_map(&chat.variables, change);
    Chat { messages, tools, variables, tool_choice: chat.tool_choice.clone(), ..*chat }
}

fn rewrite_message(message: &Message, change: Change) -> Message {
    let is_inside = matches!(message.role.as_str(), "system" | "developer" | "assistant");
    let origin = if is_inside { Origin::Inside } else { Origin::Outside };
    let call = |call: &ToolCall| ToolCall {
        id: change(&call.id, Origin::Data),
        name: change(&call.name, Origin::Data),
        arguments: rewrite_map(&call.arguments, change),
    };
    Message {
        tool_calls: message.tool_calls.iter().map(call).collect(),
        role: change(&message.role, Origin::Data),
        content: change(&message.content, origin),
        parts: message.parts.iter().map(|part| change(part, origin)).collect(),
        reasoning: message.reasoning.as_ref().map(|text| change(text, origin)),
        fields: rewrite_map(&message.fields, change),
    }
}

fn rewrite_map(map: &Map<String, Value>, change: Change) -> Map<String, Value> {
    map.iter().map(|(key, value)| (change(key, Origin::Data), rewrite_value(value, change))).collect()
}

fn rewrite_value(value: &Value, change: Change) -> Value {
    match value {
        Value::String(text) => change(text, Origin::Data).into(),
        Value::Array(items) => items.iter().map(|item| rewrite_value(item, change)).collect(),
        Value::Object(map) => rewrite_map(map, change).into(),
        _ => value.clone(),
    }
}

/// The tag that `text` starts with, such as `<think>` or `[TOOL]`.
fn tag_at(text: &str) -> Option<&str> {
    const MAX_TAG_BYTES: usize = 64;
    text.bytes().take(MAX_TAG_BYTES).position(|byte| matches!(byte, b'>' | b']')).map(|end| &text[..=end])
}

/// A private-use character that neither the prompt nor the conversation holds.
fn unused_marker(prompt: &str, chat: &Chat) -> Result<char> {
    const FIRST: char = '\u{F0000}';
    let mut used = AHashSet::new();
    let mut note = |text: &str, _| {
        used.extend(text.chars().filter(|&c| c >= FIRST));
        String::new()
    };
    note(prompt, Origin::Data);
    rewrite(chat, &mut note);
    (FIRST..=char::MAX)
        .find(|c| !used.contains(c))
        .ok_or_else(|| Error::Encode("the messages hold every private-use character".into()))
}

/// Puts `marker` after the character at each of the offsets in `starts`.
fn mark(text: &str, mut starts: Vec<usize>, marker: char) -> String {
    starts.sort_unstable();
    starts.dedup();
    let mut marked = String::with_capacity(text.len() + starts.len() * marker.len_utf8());
    let mut done = 0;
    for start in starts {
        let end = text.ceil_char_boundary(start + 1);
        marked += &text[done..end];
        marked.push(marker);
        done = end;
    }
    marked + &text[done..]
}

/// Takes the markers out, and returns the offsets of the characters that they followed.
fn unmark(marked: &str, marker: char) -> (String, Vec<usize>) {
    let (mut text, mut offsets) = (String::with_capacity(marked.len()), Vec::new());
    for (index, part) in marked.split(marker).enumerate() {
        if index > 0 {
            offsets.extend(text.char_indices().next_back().map(|(offset, _)| offset));
        }
        text += part;
    }
    (text, offsets)
}
