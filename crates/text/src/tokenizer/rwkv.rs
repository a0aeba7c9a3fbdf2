//! RWKV's tokenizer: always the longest token that the bytes start with.

use super::trie::{Cutter, Trie};
use super::words::Boundaries;
use crate::vocabulary::Vocabulary;
use crate::{Error, Result};

/// The bytes that a body of a Python bytes literal stands for, which is how GGUF spells these tokens.
pub(crate) fn unescape(text: &str) -> Option<Vec<u8>> {
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let kind;
        (kind, rest) = escape.split_at_checked(1)?;
        bytes.push(match kind {
            "t" => b'\t',
            "n" => b'\n',
            "r" => b'\r',
            "\\" | "'" | "\"" => kind.as_bytes()[0],
            "x" => {
                let digits;
                (digits, rest) = rest.split_at_checked(2)?;
                u8::from_str_radix(digits, 16).ok()?
            }
            _ => return None,
        });
    }
    bytes.extend(rest.bytes());
    Some(bytes)
}

/// A long text is taken in this many stretches at once, each of at least this length.
const LANES: usize = 6;
const STRETCH_BYTES: usize = 4096;

pub(super) struct Rwkv {
    tokens: Trie<u32>,
    boundaries: Boundaries,
    cutter: Option<Cutter>,
}

impl Rwkv {
    pub fn new(vocabulary: &Vocabulary) -> Result<Self> {
        let ordinary = vocabulary.kinds.iter().zip(0..).filter(|(kind, _)| kind.is_text());
        let entries: Vec<_> =
            ordinary.map(|(_, id)| Ok((vocabulary.bytes(id)?, id))).collect::<Result<_>>()?;
        let keys = || entries.iter().map(|&(bytes, _)| bytes);
        let (tokens, boundaries) = (Trie::new(entries.clone())?, Boundaries::new(keys()));
        let cutter = Cutter::new(&tokens, keys());
        Ok(Self { tokens, boundaries, cutter })
    }

    pub fn encode(&self, mut text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let mut found = Vec::new();
        while let Some(cutter) = self.cutter.as_ref().filter(|_| text.len() >= LANES * STRETCH_BYTES) {
            let mut end = 0;
            let mut stretches = [(); LANES].map(|()| {
                let (start, least) = (end, text.ceil_char_boundary(end + STRETCH_BYTES));
                end = least + self.boundaries.split(&text[least..]).next().map_or(0, str::len);
                start..end
            });
            found.resize(end, 0);
            let places = cutter.cut(text.as_bytes(), &mut stretches, &mut found);
            for (place, rest) in places.into_iter().zip(stretches) {
                ids.extend_from_slice(&found[place]);
                self.cut(&text.as_bytes()[rest], ids);
            }
            text = &text[end..];
        }
        match self.cut(text.as_bytes(), ids) {
            0 => Ok(()),
            left => Err(Error::no_token(text, text.len() - left)),
        }
    }

    /// Returns the number of bytes that are left where no token fits.
    fn cut(&self, mut bytes: &[u8], ids: &mut Vec<u32>) -> usize {
        while let Some((length, id)) = self.tokens.longest_prefix(bytes) {
            ids.push(id);
            bytes = &bytes[length..];
        }
        bytes.len()
    }
}
