//! Text from files and pipes.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::error::Error;

/// Some four million tokens, yet few enough that a prompt that is too long is found out quickly.
const MAX_PROMPT_BYTES: u64 = 16 << 20;
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// The exact text of a file, or of standard input where there is no path or it is `-`.
pub fn exact(path: Option<&Path>) -> Result<String, Error> {
    read_from(path, MAX_TEXT_BYTES)
}

/// The same, without what an editor adds: a byte-order mark, the carriage returns of CRLF, and blank
/// space at the end. A `raw` prompt is continued from its very end, so it loses one newline only.
pub fn prompt(path: Option<&Path>, raw: bool) -> Result<String, Error> {
    let text = read_from(path, MAX_PROMPT_BYTES)?.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Ok(if raw { text.strip_suffix('\n').unwrap_or(&text) } else { text.trim_end() }.to_owned())
}

fn read_from(path: Option<&Path>, limit: u64) -> Result<String, Error> {
    let (name, text) = match path.filter(|&path| path != "-") {
        Some(path) => (path.display().to_string(), File::open(path).and_then(|file| read(file, limit))),
        None => ("standard input".to_owned(), read(io::stdin(), limit)),
    };
    text.map_err(|cause| Error::Input { name, cause })
}

fn read(source: impl Read, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", limit >> 20)));
    }
    decode(bytes)
}

fn decode(bytes: Vec<u8>) -> io::Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        let at = error.utf8_error().valid_up_to();
        io::Error::other(format!("it is not UTF-8 text (at byte {at}); save it as UTF-8"))
    })
}

/// Turns `\n`, `\r`, `\t`, `\'`, `\"`, `\\` and `\xHH` into what they stand for, and keeps the rest.
pub fn unescape(text: &str) -> Result<String, Error> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let (byte, used) = match rest {
            [] => break,
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', quoted @ (b'\\' | b'\'' | b'"'), ..] => (*quoted, 2),
            [b'\\', b'x', high, low, ..] => {
                digit(high).zip(digit(low)).map_or((b'\\', 1), |(high, low)| ((high * 16 + low) as u8, 4))
            }
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[used..];
    }
    decode(bytes).map_err(|cause| Error::Input { name: "the prompt's escapes".to_owned(), cause })
}

#[cfg(test)]
mod tests {
    use super::unescape;

    #[test]
    fn escapes_become_their_characters() {
        assert_eq!(unescape(r#"a\n\t\\n\"\xc3\xa9\q\xzz é\"#).unwrap(), "a\n\t\\n\"é\\q\\xzz é\\");
        assert!(unescape(r"\xff").unwrap_err().to_string().contains("not UTF-8"));
    }
}
