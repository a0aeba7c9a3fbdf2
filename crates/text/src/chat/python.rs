//! Makes minijinja behave as Python's Jinja does under transformers.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Tuple, ValueKind, from_args};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

use super::json::{float, tojson};

pub(super) fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(method);
    environment.add_filter("tojson", tojson);
    environment.add_filter("indent", indent);
    environment
        .set_formatter(|out, state, value| minijinja::escape_formatter(out, state, &spell_float(value)));
    environment.add_filter("string", |state: &State, value: &Value| {
        minijinja::filters::string(state, &spell_float(value))
    });
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
    environment.add_function("strftime_now", strftime_now);
    environment
        .add_test("iterable", |value: &Value| is_sequence(value) || value.kind() == ValueKind::Iterable);
    environment.add_test("sequence", is_sequence);
    Ok(environment)
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// Gives the source Jinja's line ends, and rewrites the tag that only transformers has.
pub(super) fn prepare_source(source: &str) -> String {
    let source = source.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
    // `generation` marks text for training. It renders its body in a scope of its own, as `with` does.
    // The padding keeps the columns that errors give.
    let rewrite = |tag: &str| match tag.split_once("%}") {
        Some((inside, _))
            if matches!(inside.trim_matches(['-', '+']).trim(), "generation" | "endgeneration") =>
        {
            tag.replacen("generation", "with      ", 1)
        }
        _ => tag.to_owned(),
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

/// Jinja asks only for a length and indexing, which strings, mappings and undefined values have too.
fn is_sequence(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::String | ValueKind::Map | ValueKind::Undefined)
}

/// Python writes very large and very small numbers with an exponent.
fn spell_float(value: &Value) -> Value {
    let number =
        (value.kind() == ValueKind::Number && !value.is_integer()).then(|| f64::try_from(value.clone()));
    match number {
        Some(Ok(number)) if number.is_finite() => float(number).into(),
        _ => value.clone(),
    }
}

/// minijinja's own drops a last line feed.
fn indent(
    state: &State,
    text: String,
    width: Option<Value>,
    first: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let width = options.get::<Option<Value>>("width")?.or(width).unwrap_or(4.into());
    let first = options.get::<Option<bool>>("first")?.or(first).unwrap_or(false);
    let blank = options.get::<Option<bool>>("blank")?.unwrap_or(false);
    options.assert_all_used()?;
    let length = width.as_str().map_or_else(|| usize::try_from(width.clone()), |margin| Ok(margin.len()))?;
    state.consume_fuel(
        (length.saturating_mul(text.split('\n').count()).saturating_add(text.len()) / 64) as u64,
    )?;
    let margin = width.as_str().map_or_else(|| " ".repeat(length), String::from);
    let text = text.replace("\r\n", "\n");
    let line = |(index, line): (usize, &str)| {
        let is_indented = if index == 0 { first } else { blank || !line.is_empty() };
        [if is_indented { &margin } else { "" }, line].concat()
    };
    Ok(Vec::from_iter(text.split('\n').enumerate().map(line)).join("\n"))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| invalid(format!("{format:?} is not a date format")))?;
    Ok(text)
}

/// Python's methods: the string methods that pycompat lacks, and then pycompat's.
fn method(state: &mut State, value: &Value, name: &str, args: &[Value]) -> Result<Value, Error> {
    let triple = |parts: [&str; 3]| Value::from(Tuple::from(parts.map(Value::from)));
    let Some(text) = value.as_str() else {
        return minijinja_contrib::pycompat::unknown_method_callback(state, value, name, args);
    };
    let argument = || from_args::<(&str,)>(args).map(|(argument,)| argument);
    Ok(match name {
        "removeprefix" => text.strip_prefix(argument()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(argument()?).unwrap_or(text).into(),
        "partition" => {
            let separator = argument()?;
            triple(
                text.split_once(separator).map_or([text, "", ""], |(left, right)| [left, separator, right]),
            )
        }
        "rpartition" => {
            let separator = argument()?;
            triple(
                text.rsplit_once(separator).map_or(["", "", text], |(left, right)| [left, separator, right]),
            )
        }
        "rsplit" => {
            let (separator, limit): (Option<&str>, Option<i64>) = from_args(args)?;
            let limit = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(text.len());
            rsplit(text, separator, limit).into_iter().rev().collect()
        }
        _ => return minijinja_contrib::pycompat::unknown_method_callback(state, value, name, args),
    })
}

/// The parts of `text`, last first, after at most `limit` cuts. With no separator, it cuts at white space.
fn rsplit<'a>(text: &'a str, separator: Option<&str>, limit: usize) -> Vec<&'a str> {
    if let Some(separator) = separator {
        return text.rsplitn(limit.saturating_add(1), separator).collect();
    }
    let (mut parts, mut rest) = (Vec::new(), text.trim_end());
    while parts.len() < limit
        && let Some((left, word)) = rest.rsplit_once(char::is_whitespace)
    {
        parts.push(word);
        rest = left.trim_end();
    }
    parts.extend(Some(rest).filter(|rest| !rest.is_empty()));
    parts
}
