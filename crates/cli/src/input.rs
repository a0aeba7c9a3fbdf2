//! Text from files and pipes.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    mem,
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
    let mut text = unedited(&read_from(path, MAX_PROMPT_BYTES)?);
    text.truncate(if raw { text.len() } else { text.trim_end().len() });
    Ok(text)
}

/// Like a raw [`prompt`], for a long text that is read in parts.
pub fn document(path: Option<&Path>) -> Result<String, Error> {
    Ok(unedited(&exact(path)?))
}

fn unedited(text: &str) -> String {
    let mut text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    text.truncate(text.len() - usize::from(text.ends_with('\n')));
    text
}

/// The bytes of a file or of standard input.
pub fn bytes(path: Option<&Path>) -> Result<Vec<u8>, Error> {
    let (name, source) = open(path)?;
    read(source, MAX_TEXT_BYTES).map_err(|cause| Error::Input { name, cause })
}

/// A file or standard input, and its name for messages.
fn open(path: Option<&Path>) -> Result<(String, Box<dyn Read>), Error> {
    let Some(path) = path.filter(|&path| path != "-") else {
        return Ok(("standard input".to_owned(), Box::new(io::stdin())));
    };
    let name = path.display().to_string();
    match File::open(path) {
        Ok(file) => Ok((name, Box::new(file))),
        Err(cause) => Err(Error::Input { name, cause }),
    }
}

fn read_from(path: Option<&Path>, limit: u64) -> Result<String, Error> {
    let (name, source) = open(path)?;
    read(source, limit).and_then(decode).map_err(|cause| Error::Input { name, cause })
}

fn read(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(over(limit));
    }
    Ok(bytes)
}

fn over(limit: u64) -> io::Error {
    io::Error::other(format!("it is over the limit of {} MiB", limit >> 20))
}

/// The texts between separators, read one at a time. CRLF and CR read as LF, a byte-order mark and the
/// line breaks around a text are dropped, and a blank text is skipped.
pub struct Records<'a> {
    name: String,
    source: Box<dyn BufRead + 'a>,
    separator: &'a str,
    /// The number of line breaks read.
    lines: usize,
    after_return: bool,
    /// The number of blank texts before a separator.
    pub blank: usize,
}

impl<'a> Records<'a> {
    pub fn open(path: Option<&Path>, separator: &'a str) -> Result<Self, Error> {
        let (name, source) = open(path)?;
        Ok(Self::new(name, BufReader::new(source), separator))
    }

    pub fn of(text: &'a str, separator: &'a str) -> Self {
        Self::new("the prompt".to_owned(), text.as_bytes(), separator)
    }

    fn new(name: String, source: impl BufRead + 'a, separator: &'a str) -> Self {
        Self { name, source: Box::new(source), separator, lines: 0, after_return: false, blank: 0 }
    }

    fn read(&mut self) -> io::Result<Option<String>> {
        let separator = self.separator.replace("\r\n", "\n").replace('\r', "\n").into_bytes();
        let mut bytes = Vec::new();
        let mut ended = false;
        for byte in self.source.by_ref().bytes() {
            let byte = byte?;
            if mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n' {
                continue;
            }
            bytes.push(if byte == b'\r' { b'\n' } else { byte });
            ended = bytes.ends_with(&separator);
            if ended {
                break;
            }
            if bytes.len() as u64 > MAX_PROMPT_BYTES {
                return Err(over(MAX_PROMPT_BYTES));
            }
        }
        if bytes.is_empty() {
            return Ok(None);
        }
        let text = decode(bytes)?;
        self.lines += text.matches('\n').count();
        let text = &text[..text.len() - if ended { separator.len() } else { 0 }];
        let text = text.trim_start_matches('\u{feff}').trim_matches('\n');
        self.blank += usize::from(ended && text.trim().is_empty());
        Ok(Some(text.to_owned()))
    }
}

impl Iterator for Records<'_> {
    type Item = Result<String, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.read() {
                Ok(Some(text)) if text.trim().is_empty() => {}
                Ok(text) => return text.map(Ok),
                Err(cause) => {
                    let name = format!("the input on line {} of {}", self.lines + 1, self.name);
                    return Some(Err(Error::Input { name, cause }));
                }
            }
        }
    }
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
