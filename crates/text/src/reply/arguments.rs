//! Turns a call's arguments into JSON text as they arrive, however the format spells them.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::pattern::{self, Match};
use super::schema::{self, Kind};
use super::syntax::{Arguments, GEMMA_QUOTE, Tags};

/// How many bytes were taken, and whether the arguments end there. Taking none means that more must come.
type Step = Result<(usize, bool), &'static str>;

#[derive(Clone, Debug)]
pub(super) enum Reader {
    Json(Json),
    Tags(Tagged),
    Gemma(Gemma),
}

impl Reader {
    pub fn new(arguments: Arguments) -> Self {
        match arguments {
            Arguments::Json => Self::Json(Json::default()),
            Arguments::Tags(tags) => Self::Tags(Tagged { tags, count: 0, value: None }),
            Arguments::Gemma => Self::Gemma(Gemma::default()),
        }
    }

    /// Takes some of `text`, and appends its JSON to `out`. `parameters` is the tool's schema.
    pub fn step(&mut self, text: &str, parameters: &Value, out: &mut String) -> Step {
        match self {
            Self::Json(reader) => reader.step(text, out),
            Self::Tags(reader) => reader.step(text, parameters, out),
            Self::Gemma(reader) => reader.step(text, out),
        }
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// Appends the inside of a JSON string.
fn escape(text: &str, out: &mut String) {
    let quoted = quoted(text);
    *out += &quoted[1..quoted.len() - 1];
}

fn from_python(word: &str) -> &str {
    match word {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        _ => word,
    }
}

/// Finds where an object ends. It is checked once it is whole.
#[derive(Clone, Debug, Default)]
pub(super) struct Json {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Json {
    fn read(&mut self, byte: u8) {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.is_escaped = byte == b'\\',
            b'{' => self.depth += 1,
            b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    fn step(&mut self, text: &str, out: &mut String) -> Step {
        if self.depth == 0 && !text.starts_with('{') {
            let blank = text.len() - text.trim_ascii_start().len();
            return if blank > 0 { Ok((blank, false)) } else { Err("its arguments are not a JSON object") };
        }
        let end = text.bytes().position(|byte| {
            self.read(byte);
            self.depth == 0
        });
        let length = end.map_or(text.len(), |last| last + 1);
        *out += &text[..length];
        Ok((length, end.is_some()))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Tagged {
    tags: &'static Tags,
    count: usize,
    value: Option<Open>,
}

/// A value that has begun.
#[derive(Clone, Debug)]
struct Open {
    /// What it may be. One that can only be a string is streamed, and any other is gathered.
    kinds: Vec<Kind>,
    gathered: String,
    json: Json,
    is_new: bool,
}

impl Tagged {
    fn step(&mut self, text: &str, parameters: &Value, out: &mut String) -> Step {
        let Tags { padding, end, .. } = *self.tags;
        let Some(value) = &mut self.value else { return Ok(self.begin(text, parameters, out)) };
        if std::mem::take(&mut value.is_new) && !padding.is_empty() && text.starts_with(padding) {
            return Ok((padding.len(), false));
        }
        let (padded, ends) = pattern::until(text, end);
        let part = padded.strip_suffix(padding).unwrap_or(padded);
        let is_streamed = value.kinds.iter().all(|&kind| kind == Kind::String);
        if is_streamed {
            escape(part, out);
        } else {
            value.gathered += part;
            part.bytes().for_each(|byte| value.json.read(byte));
        }
        // In what must be JSON, the closing tag may be part of a string.
        if ends && value.json.in_string && !value.kinds.contains(&Kind::String) {
            let tag = &text[part.len()..padded.len() + end.len()];
            value.gathered += tag;
            value.json.is_escaped = false;
            return Ok((part.len() + tag.len(), false));
        }
        if !ends {
            return Ok((part.len(), false));
        }
        if is_streamed {
            out.push('"');
        } else {
            let word = value.gathered.trim_ascii();
            let json = if self.tags.is_python { from_python(word) } else { word };
            let is_json = if value.kinds.contains(&Kind::String) {
                let kind = serde_json::from_str(json).map(|parsed| Kind::of(&parsed));
                kind.is_ok_and(|kind| kind != Kind::String && value.kinds.contains(&kind))
            } else {
                serde_json::from_str::<IgnoredAny>(json).is_ok()
            };
            *out += &if is_json { json.into() } else { quoted(&value.gathered) };
        }
        self.value = None;
        Ok((padded.len() + end.len(), false))
    }

    fn begin(&mut self, text: &str, parameters: &Value, out: &mut String) -> (usize, bool) {
        let as_json = self.tags.json_key.map(|pattern| pattern::one(pattern, text));
        let (length, key, kinds) = match (pattern::one(self.tags.key, text), as_json) {
            (Match::Yes(length, key), Some(_)) => (length, key, vec![Kind::String]),
            (Match::Yes(length, key), None) => (length, key, schema::kinds_of_parameter(parameters, key)),
            (_, Some(Match::Yes(length, key))) => {
                (length, key, Vec::from_iter(Kind::ALL.into_iter().filter(|&kind| kind != Kind::String)))
            }
            (Match::Maybe, _) | (_, Some(Match::Maybe)) => return (0, false),
            _ => {
                *out += if self.count == 0 { "{}" } else { "}" };
                return (0, true);
            }
        };
        let quote = if kinds.iter().all(|&kind| kind == Kind::String) { "\"" } else { "" };
        out.extend([if self.count == 0 { "{" } else { "," }, &quoted(key), ":", quote]);
        self.count += 1;
        self.value = Some(Open { kinds, gathered: String::new(), json: Json::default(), is_new: true });
        (length, false)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Gemma {
    /// The brackets that are open.
    open: Vec<char>,
    wants_key: bool,
    in_string: bool,
}

impl Gemma {
    fn step(&mut self, text: &str, out: &mut String) -> Step {
        if self.in_string {
            let (part, ends) = pattern::until(text, GEMMA_QUOTE);
            escape(part, out);
            self.in_string = !ends;
            out.extend(ends.then_some('"'));
            return Ok((part.len() + if ends { GEMMA_QUOTE.len() } else { 0 }, false));
        }
        let Some(first) = text.chars().next() else { return Ok((0, false)) };
        match first {
            _ if first.is_ascii_whitespace() => return Ok((1, false)),
            '{' => self.open.push(first),
            _ if self.open.is_empty() => return Err("its arguments do not begin with a brace"),
            '[' => self.open.push(first),
            '}' | ']' => drop(self.open.pop()),
            ',' | ':' => {}
            _ if text.starts_with(GEMMA_QUOTE) => {
                self.in_string = true;
                out.push('"');
                return Ok((GEMMA_QUOTE.len(), false));
            }
            _ => return self.word(text, out),
        }
        self.wants_key = matches!(first, '{' | ',') && self.open.last() == Some(&'{');
        out.push(first);
        Ok((1, self.open.is_empty()))
    }

    /// A bare key, number or constant. The start of a quote waits here too.
    fn word(&self, text: &str, out: &mut String) -> Step {
        let (window, can_grow) = pattern::window(text);
        let ends: &[char] = if self.wants_key { &[':'] } else { &[',', '}', ']'] };
        let Some(length) = window.find(ends) else {
            return if can_grow {
                Ok((0, false))
            } else {
                Err("a key or a number in its arguments has no end")
            };
        };
        let word = window[..length].trim_ascii();
        *out += &if self.wants_key { quoted(word) } else { from_python(word).into() };
        Ok((length, false))
    }
}
