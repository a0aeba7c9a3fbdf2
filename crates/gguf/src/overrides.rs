use std::str::FromStr;

use crate::{Error, Value};

/// A replacement for one metadata value, written `KEY=TYPE:VALUE` as for llama.cpp's `--override-kv`.
///
/// `TYPE` is `int`, `float`, `bool` or `str`.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    key: String,
    value: Value,
}

impl Override {
    /// Parses one `--override-kv` argument: overrides separated by commas.
    ///
    /// One that holds a comma is put in double quotes as a whole, and its own quotes are doubled.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, Error> {
        let mut list = Vec::new();
        let mut rest = text;
        loop {
            let (item, tail) = match rest.strip_prefix('"') {
                Some(quoted) => unquote(quoted).ok_or_else(|| bad(rest, "its quote is never closed"))?,
                None => {
                    let (item, tail) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
                    (item.to_owned(), tail)
                }
            };
            list.push(item.parse()?);
            if tail.is_empty() {
                return Ok(list);
            }
            rest = tail.strip_prefix(',').ok_or_else(|| bad(rest, "expected a comma after the quote"))?;
        }
    }

    /// One that sets a key to a string.
    pub fn text(key: &str, text: String) -> Self {
        Self { key: key.to_owned(), value: text.into() }
    }

    /// The key that this sets.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The value to store in place of `old`, at `old`'s width where it fits.
    pub(crate) fn replacing(&self, old: Option<&Value>) -> Result<Value, Error> {
        let Some(old) = old else { return Ok(self.value.clone()) };
        let first_element = match old {
            Value::Array(array) => array.iter().next().filter(|element| kind(element) != "str"),
            _ => None,
        };
        let (like, given) = (first_element.as_ref().unwrap_or(old), kind(&self.value));
        if kind(like) != given {
            return Err(Error::OverrideConflict { key: self.key.clone(), given, found: old.type_name() });
        }
        let same_width = match (&self.value, like) {
            (&Value::I64(n), Value::U32(_)) => n.try_into().ok().map(Value::U32),
            (&Value::I64(n), Value::I32(_)) => n.try_into().ok().map(Value::I32),
            (&Value::I64(n), Value::U64(_)) => n.try_into().ok().map(Value::U64),
            (&Value::F64(x), Value::F32(_)) => Some(x as f32).filter(|x| x.is_finite()).map(Value::F32),
            _ => None,
        };
        Ok(same_width.unwrap_or_else(|| self.value.clone()))
    }

    /// The value to write in a file in place of `old`. Readers insist on a key's usual width, which for a new
    /// key is 32 bits.
    pub(crate) fn for_file(&self, old: Option<&Value>) -> Result<Value, Error> {
        self.replacing(old)?;
        let value = match (&self.value, old) {
            (&Value::I64(n), Some(Value::U8(_))) => n.try_into().ok().map(Value::U8),
            (&Value::I64(n), Some(Value::I8(_))) => n.try_into().ok().map(Value::I8),
            (&Value::I64(n), Some(Value::U16(_))) => n.try_into().ok().map(Value::U16),
            (&Value::I64(n), Some(Value::I16(_))) => n.try_into().ok().map(Value::I16),
            (&Value::I64(n), Some(Value::U32(_))) => n.try_into().ok().map(Value::U32),
            (&Value::I64(n), Some(Value::I32(_))) => n.try_into().ok().map(Value::I32),
            (&Value::I64(n), Some(Value::U64(_))) => n.try_into().ok().map(Value::U64),
            (same, Some(Value::I64(_) | Value::F64(_))) => Some(same.clone()),
            (&Value::I64(n), _) => {
                Some(n.try_into().map(Value::U32).or(n.try_into().map(Value::I32)).unwrap_or(Value::I64(n)))
            }
            (&Value::F64(x), _) => Some(x as f32).filter(|x| x.is_finite()).map(Value::F32),
            (other, _) => Some(other.clone()),
        };
        let kind = old.map_or_else(|| "f32".to_owned(), Value::type_name);
        value.ok_or_else(|| Error::OutOfRange { key: self.key.clone(), value: self.value.to_string(), kind })
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::F32(_) | Value::F64(_) => "float",
        Value::Bool(_) => "bool",
        Value::String(_) | Value::Bytes(_) => "str",
        Value::Array(_) => "array",
        _ => "int",
    }
}

/// Splits what follows an opening quote into the quoted text and what follows the closing quote.
fn unquote(mut rest: &str) -> Option<(String, &str)> {
    let mut text = String::new();
    loop {
        let (piece, tail) = rest.split_once('"')?;
        text.push_str(piece);
        let Some(more) = tail.strip_prefix('"') else { return Some((text, tail)) };
        text.push('"');
        rest = more;
    }
}

fn bad(text: &str, reason: &'static str) -> Error {
    Error::BadOverride { text: text.to_owned(), reason }
}

impl FromStr for Override {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (key, (kind, value)) = text
            .split_once('=')
            .and_then(|(key, rest)| Some((key.trim(), rest.split_once(':')?)))
            .filter(|(key, _)| !key.is_empty())
            .ok_or_else(|| bad(text, "expected KEY=TYPE:VALUE, such as llama.context_length=int:4096"))?;
        let word = value.trim().to_ascii_lowercase();
        let value = match kind.to_ascii_lowercase().as_str() {
            "int" => word.parse().map(Value::I64).or(Err("the value is not a 64-bit integer")),
            "float" => match word.parse::<f64>() {
                Ok(x) if x.is_finite() => Ok(Value::F64(x)),
                _ => Err("the value is not a finite number"),
            },
            "bool" => word.parse().map(Value::Bool).or(Err("the value is neither true nor false")),
            "str" => Ok(value.into()),
            _ => Err("the type must be int, float, bool or str"),
        };
        Ok(Self { key: key.to_owned(), value: value.map_err(|reason| bad(text, reason))? })
    }
}
