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
    let encode = |(text, marked): &(String, Vec<usize>)| {
        tokenizer.encode_with(text, |offset| marked.binary_search(&offset).is_err())
    };
    // Marking every possible start also stops a token that the template would assemble, by joining two messages
    // or deleting part of one.
    let special = tokenizer.special();
    let mut ids = match render(&|text| special.possible_control_starts(text)) {
        Ok(guarded) if guarded.0 == plain => encode(&guarded)?,
        _ => {
            // The template reads marked characters, so it gets to see all but whole tokens as they are. That must
            // give no control token beyond those that it gives when only the tags that it names are left unmarked.
            let faithful = encode(&render(&|text| special.control_starts(text))?)?;
            let guarded = render(&|text| {
                let mut starts = special.possible_control_starts(text);
                starts.retain(|&start| !tag_at(&text[start..]).is_some_and(|tag| template.mentions(tag)));
                starts.extend(special.control_starts(text));
                starts.sort_unstable();
                starts.dedup();
                starts
            })?;
            let is_control = |id: &&u32| tokenizer.is_control(**id);
            if !faithful.iter().filter(is_control).eq(encode(&guarded)?.iter().filter(is_control)) {
                return Err(Error::Template(
                    "it would put a control token together from parts of the messages".into(),
                ));
            }
            faithful
        }
    };
    tokenizer.add_bos(&mut ids);
    Ok(ids)
}

/// The tag that `text` starts with, such as `<think>` or `[TOOL]`.
fn tag_at(text: &str) -> Option<&str> {
    const MAX_TAG_BYTES: usize = 64;
    text.bytes().take(MAX_TAG_BYTES).position(|byte| matches!(byte, b'>' | b']')).map(|end| &text[..=end])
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
