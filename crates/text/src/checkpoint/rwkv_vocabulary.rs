//! RWKV's vocabulary file. Each line has an id, a Python literal and the token's length in bytes.

use std::path::Path;

use oxherd_gguf::Metadata;

use super::files::{problem, read_text};
use super::{Table, Token};
use crate::chat::RWKV_TEMPLATE;
use crate::tokenizer::rwkv::unescape;
use crate::vocabulary::{Family, Kind};
use crate::{Result, keys};

pub(super) fn fill(path: &Path, table: &mut Table) -> Result<Family> {
    table.set(0, Token { text: "<s>".into(), score: 0.0, kind: Kind::Control })?;
    let text = read_text(path)?.unwrap_or_default();
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let (id, bytes) = parse_line(line).ok_or_else(|| {
            problem(path, format!("line {number} is not an id, a quoted token and its length in bytes"))
        })?;
        table.set(id, Token { text: escape(&bytes), score: 0.0, kind: Kind::Normal })?;
    }
    Ok(Family::Rwkv)
}

/// Sets what the checkpoints' own configuration gets wrong or leaves out. A blank line ends a turn.
pub(super) fn write_roles(tokens: &[Token], metadata: &mut Metadata) {
    metadata.insert(keys::BOS, 0u32);
    metadata.insert(keys::EOS, 0u32);
    if let Some(id) = tokens.iter().position(|token| token.text == escape(b"\n\n")) {
        metadata.insert(keys::EOT, id as u32);
    }
    if metadata.value(keys::CHAT_TEMPLATE).is_none() {
        metadata.insert(keys::CHAT_TEMPLATE, RWKV_TEMPLATE);
    }
}

fn parse_line(line: &str) -> Option<(usize, Vec<u8>)> {
    let (id, rest) = line.trim_ascii().split_once(' ')?;
    let (literal, length) = rest.rsplit_once(' ')?;
    let bytes = match literal.strip_prefix('b') {
        Some(literal) => unescape(unquote(literal)?)?,
        None => unescape_string(unquote(literal)?)?,
    };
    (bytes.len() == length.parse::<usize>().ok()?).then_some((id.parse().ok()?, bytes))
}

fn unquote(literal: &str) -> Option<&str> {
    ['\'', '"'].into_iter().find_map(|quote| literal.strip_prefix(quote)?.strip_suffix(quote))
}

/// In a string, unlike in bytes, a numeric escape stands for a character.
fn unescape_string(mut rest: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(start) = rest.find('\\') {
        let digits = match rest.get(start + 1..start + 2)? {
            "x" => 2,
            "u" => 4,
            "U" => 8,
            _ => 0,
        };
        let (part, after) = rest.split_at_checked(start + 2 + digits)?;
        if digits == 0 {
            bytes.extend(unescape(part)?);
        } else {
            let c = char::from_u32(u32::from_str_radix(&part[start + 2..], 16).ok()?)?;
            bytes.extend(part[..start].bytes().chain(c.to_string().bytes()));
        }
        rest = after;
    }
    bytes.extend(rest.bytes());
    Some(bytes)
}

/// The bytes as Python shows them, without the quotes. It escapes a quote only if both kinds occur.
fn escape(bytes: &[u8]) -> String {
    let has_double = bytes.contains(&b'"');
    let spell = |&byte: &u8| match byte {
        b'"' => "\"".into(),
        b'\'' if !has_double => "'".into(),
        _ => byte.escape_ascii().to_string(),
    };
    bytes.iter().map(spell).collect()
}
