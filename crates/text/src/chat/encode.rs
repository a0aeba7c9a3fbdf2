//! Keeps the text of control tokens inside messages from becoming tokens.
//!
//! Before rendering, a marker goes after each character of a message at which a control token may start. After
//! rendering, the markers are taken out, and their places tell the tokenizer where not to look.

use ahash::AHashSet;

use super::{ChatTemplate, Message};
use crate::{Error, Result, Tokenizer};

/// The ids of the prompt that asks the model for its reply to `messages`.
///
/// The template's control tokens are parsed, while the same text inside a message stays text. Without such text,
/// the ids are those of encoding the rendered prompt. BOS comes once if the model wants it; EOS is never added.
pub fn encode_chat(tokenizer: &Tokenizer, template: &ChatTemplate, messages: &[Message]) -> Result<Vec<u32>> {
    let plain = template.render(messages, true)?;
    let marker = unused_marker(&plain, messages)?;
    let render = |starts: &dyn Fn(&str) -> Vec<usize>| {
        let mark = |text: &str| mark(text, &starts(text), marker);
        let marked: Vec<_> = messages.iter().map(|m| Message::new(mark(&m.role), mark(&m.content))).collect();
        if marked == messages {
            return Ok((plain.clone(), Vec::new()));
        }
        template.render(&marked, true).map(|text| unmark(&text, marker))
    };
    // Marking every possible start also stops a token that the template would assemble, by joining two messages
    // or deleting part of one. If the template reads the marked characters, only whole tokens can be marked.
    let special = tokenizer.special();
    let (text, marked) = match render(&|text| special.possible_control_starts(text)) {
        Ok((text, marked)) if text == plain => (text, marked),
        _ => render(&|text| special.control_starts(text))?,
    };
    let mut ids = tokenizer.encode_with(&text, |offset| marked.binary_search(&offset).is_err())?;
    tokenizer.add_bos(&mut ids);
    Ok(ids)
}

/// A private-use character that neither the prompt nor a message holds.
fn unused_marker(prompt: &str, messages: &[Message]) -> Result<char> {
    const FIRST: char = '\u{F0000}';
    let texts = messages.iter().flat_map(|message| [message.role.as_str(), &message.content]).chain([prompt]);
    let used: AHashSet<char> = texts.flat_map(str::chars).filter(|&c| c >= FIRST).collect();
    (FIRST..=char::MAX)
        .find(|c| !used.contains(c))
        .ok_or_else(|| Error::Encode("the messages hold every private-use character".into()))
}

/// Puts `marker` after the character at each of the ascending offsets in `starts`.
fn mark(text: &str, starts: &[usize], marker: char) -> String {
    let mut marked = String::with_capacity(text.len() + starts.len() * marker.len_utf8());
    let mut done = 0;
    for &start in starts {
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
