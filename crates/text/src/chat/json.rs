//! transformers' `tojson`, which is Python's `json.dumps`: spaces after separators, and no HTML escapes.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, State, Value};

use super::python::invalid;

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;

struct Style {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    after_item: String,
    after_key: String,
}

pub(super) fn tojson(
    state: &State,
    value: &Value,
    ascii: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = match options.get::<Option<Value>>("indent")? {
        Some(text) if text.kind() == ValueKind::String => Some(text.to_string()),
        Some(width) => Some(" ".repeat(usize::try_from(width)?.min(MAX_INDENT + 1))),
        None => None,
    };
    if indent.as_ref().is_some_and(|indent| indent.len() > MAX_INDENT) {
        return Err(invalid(format!("tojson's indent is wider than {MAX_INDENT}")));
    }
    let [after_item, after_key] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => pair.try_into().map_err(|_| invalid("tojson needs two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let style = Style {
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.or(ascii).unwrap_or(false),
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        indent,
        after_item,
        after_key,
    };
    options.assert_all_used()?;
    let mut writer = Writer { state, style, out: String::new() };
    writer.value(value, 0)?;
    Ok(writer.out)
}

/// JSON on one line, with Python's spaces.
pub(super) fn spaced(value: &serde_json::Value) -> String {
    let joined = |items: Vec<String>| items.join(", ");
    match value {
        serde_json::Value::Array(items) => format!("[{}]", joined(items.iter().map(spaced).collect())),
        serde_json::Value::Object(entries) => {
            let entry =
                |(key, value): (&String, _)| format!("{}: {}", spaced(&key.as_str().into()), spaced(value));
            format!("{{{}}}", joined(entries.iter().map(entry).collect()))
        }
        _ => value.to_string(),
    }
}

struct Writer<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    style: Style,
    out: String,
}

impl Writer<'_, '_, '_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(invalid(format!("tojson's value is nested deeper than {MAX_DEPTH}")));
        }
        // A value that holds itself many times over is small, and its JSON is not.
        let indent = self.style.indent.as_ref().map_or(0, |indent| indent.len() * depth);
        let separators = self.style.after_item.len() + self.style.after_key.len();
        self.state
            .consume_fuel(1 + (value.as_str().map_or(0, str::len) + indent + separators) as u64 / 64)?;
        match value.kind() {
            ValueKind::None => self.out += "null",
            ValueKind::Bool => self.out += if value.is_true() { "true" } else { "false" },
            ValueKind::Number if value.is_integer() => self.out += &value.to_string(),
            ValueKind::Number => self.out += &float(f64::try_from(value.clone())?),
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => {
                self.items(['[', ']'], value.try_iter()?, depth, |writer, item| {
                    writer.value(&item, depth + 1)
                })?;
            }
            ValueKind::Map => {
                let mut keys: Vec<Value> = value.try_iter()?.collect();
                if self.style.sort_keys {
                    keys.sort();
                }
                self.items(['{', '}'], keys.into_iter(), depth, |writer, key| {
                    let quote = if key.kind() == ValueKind::String { "" } else { "\"" };
                    writer.out += quote;
                    writer.value(&key, depth + 1)?;
                    writer.out.extend([quote, &writer.style.after_key]);
                    writer.value(&value.get_item(&key)?, depth + 1)
                })?;
            }
            kind => return Err(invalid(format!("tojson cannot write a value that is {kind}"))),
        }
        Ok(())
    }

    fn items(
        &mut self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = Value>,
        depth: usize,
        write: impl Fn(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.out.push(open);
        let mut is_empty = true;
        for item in items {
            if !std::mem::take(&mut is_empty) {
                self.out += &self.style.after_item;
            }
            self.new_line(depth + 1);
            write(self, item)?;
        }
        if !is_empty {
            self.new_line(depth);
        }
        self.out.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.style.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) {
        for c in serde_json::Value::from(text).to_string().chars() {
            if self.style.ensure_ascii && c > '~' {
                self.out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.out.push(c);
            }
        }
    }
}

/// Rust picks the same digits and notation as Python, but spells exponents and infinity differently.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e') {
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
        None => text.replace("inf", "Infinity"),
    }
}
