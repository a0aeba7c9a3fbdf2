//! Writes a grammar in llguidance's Lark.
//!
//! Its lexer is greedy and never goes back. So the text between two control tokens is always one terminal, and free
//! text is one terminal together with the marker that ends it.

use ahash::AHashMap;
use serde_json::Value;

use super::pattern::{ID, KEY, LINE, NAME, SPACE};
use super::schema::Problem;
use crate::Tokenizer;
use crate::tokenizer::Piece;

pub(super) const MAX_BYTES: usize = 16 << 20;
/// The bits of a rule's parameter.
const MAX_TRACKED: usize = 64;

/// Any text, and any white space.
pub(super) const ANY: &str = "ANY";
pub(super) const BLANK: &str = "BLANK";

pub(super) fn literal(text: &str) -> String {
    // Lark's strings are JSON's, except that this one character must be escaped too.
    Value::from(text).to_string().replace('\u{7F}', "\\u007F")
}

pub(super) fn either(choices: impl IntoIterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(choices).join(" | "))
}

/// Text that does not hold `marker`, within that of the terminal expression `text`.
pub(super) fn without(text: &str, marker: &str) -> String {
    format!("({text} & ~({ANY} {} {ANY}))", literal(marker))
}

pub(super) struct Lark<'a> {
    tokenizer: &'a Tokenizer,
    /// The terminal expression for a call's id.
    id: &'static str,
    text: String,
    terminals: AHashMap<String, String>,
    rules: usize,
}

impl<'a> Lark<'a> {
    pub fn new(tokenizer: &'a Tokenizer, id: &'static str) -> Self {
        let text = format!("{ANY}: /(?s:.*)/\n{BLANK}: /[ \\t\\n\\r\\f]*/\n");
        Self { tokenizer, id, text, terminals: AHashMap::new(), rules: 0 }
    }

    pub fn finish(self, start: &str) -> String {
        format!("start: {start}\n{}", self.text)
    }

    pub fn check_size(&self) -> Result<(), Problem> {
        if self.text.len() > MAX_BYTES {
            return Err(format!("the grammar would be over the limit of {} MiB", MAX_BYTES >> 20));
        }
        Ok(())
    }

    /// A name for a rule that [`Self::define`] gets later.
    pub fn declare(&mut self) -> String {
        self.rules += 1;
        format!("r{}", self.rules)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        self.text.extend([name, ": ", body, "\n"]);
    }

    pub fn rule(&mut self, body: &str) -> String {
        let name = self.declare();
        self.define(&name, body);
        name
    }

    pub fn terminal(&mut self, body: &str) -> String {
        if let Some(name) = self.terminals.get(body) {
            return name.clone();
        }
        let name = format!("T{}", self.terminals.len() + 1);
        self.define(&name, body);
        self.terminals.insert(body.into(), name.clone());
        name
    }

    /// A pattern, with the terminal expression `field` as its name or key.
    pub fn spell(&mut self, pattern: &str, field: &str) -> String {
        self.spell_after("", pattern, field)
    }

    /// The same, after the terminal expression `lead`.
    pub fn spell_after(&mut self, lead: &str, pattern: &str, field: &str) -> String {
        let (mut symbols, mut run) = (Vec::new(), vec![lead.to_owned()]);
        let pieces = self.tokenizer.special().split_at_controls(pattern);
        for piece in pieces.into_iter().map(Some).chain([None]) {
            if let Some(Piece::Text(text)) = piece {
                for part in text.split_inclusive([NAME, KEY, ID, LINE, SPACE]) {
                    let plain = part.trim_end_matches([NAME, KEY, ID, LINE, SPACE]);
                    run.extend((!plain.is_empty()).then(|| literal(plain)));
                    run.extend(part[plain.len()..].chars().map(|c| match c {
                        ID => self.id.into(),
                        LINE => "\"\\n\"?".into(),
                        SPACE => "\" \"?".into(),
                        _ => field.into(),
                    }));
                }
                continue;
            }
            let text = std::mem::take(&mut run).join(" ");
            symbols.extend((!text.is_empty()).then(|| self.terminal(text.trim())));
            if let Some(Piece::Token(id)) = piece {
                symbols.push(format!("<[{id}]>"));
            }
        }
        if symbols.is_empty() { literal("") } else { symbols.join(" ") }
    }

    /// The items in any order, each at most once and the first `required` of them always, among any number of `other`.
    pub fn unordered(
        &mut self,
        items: &[String],
        required: usize,
        other: Option<String>,
        separator: &str,
    ) -> Result<String, Problem> {
        if required > MAX_TRACKED {
            return Err(format!("more than {MAX_TRACKED} required properties are not supported"));
        }
        if items.is_empty() && other.is_none() {
            return Ok(literal(""));
        }
        let (one, rest) = (self.declare(), self.declare());
        let (tracked, untracked) = items.split_at(items.len().min(MAX_TRACKED));
        let once = |(bit, item)| format!("{item} {rest}::set_bit({bit}) %if bit_clear({bit})");
        let often = untracked.iter().chain(&other).map(|item| format!("{item} {rest}::_"));
        let choices: Vec<String> = tracked.iter().enumerate().map(once).chain(often).collect();
        self.define(&format!("{one}::_"), &choices.join("\n    | "));

        let complete = if required == 0 { String::new() } else { format!(" %if is_ones([0:{required}])") };
        // A separator must not lead where nothing is left.
        let is_bounded = untracked.is_empty() && other.is_none();
        let more =
            if is_bounded { format!(" %if not(is_ones([0:{}]))", tracked.len()) } else { String::new() };
        self.define(&format!("{rest}::_"), &format!("\"\"{complete}\n    | {separator} {one}::_{more}"));
        let some = self.rule(&format!("{one}::0x0"));
        Ok(if required == 0 { some + "?" } else { some })
    }
}
