//! RWKV's tokenizer: always the longest token that the bytes start with.

use super::trie::Trie;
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

pub(super) struct Rwkv(Trie<u32>);

impl Rwkv {
    pub fn new(vocabulary: &Vocabulary) -> Result<Self> {
        let ordinary = vocabulary.kinds.iter().zip(0..).filter(|(kind, _)| kind.is_text());
        Trie::new(ordinary.map(|(_, id)| Ok((vocabulary.bytes(id)?, id))).collect::<Result<_>>()?).map(Self)
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let mut at = 0;
        while at < text.len() {
            let (length, id) =
                self.0.longest_prefix(&text.as_bytes()[at..]).ok_or_else(|| Error::no_token(text, at))?;
            ids.push(id);
            at += length;
        }
        Ok(())
    }
}
