//! SentencePiece's precompiled normalizer: a trie from runs of characters to their replacements.
//!
//! It is stored as the trie's size in bytes, the trie in the layout of the Darts-clone library, and the
//! replacements, each ended by a zero byte.

use crate::{Error, Result, keys};

/// Bounds the work for each character. Unicode's rules need under 20 bytes, and at most 33 to replace them.
const MAX_RULE_BYTES: usize = 256;

pub(super) struct CharacterMap {
    units: Vec<u32>,
    replacements: String,
    /// The ASCII characters at which no rule starts unless a character outside ASCII follows.
    plain: [bool; 128],
}

fn malformed() -> Error {
    Error::Vocabulary(format!("{} is damaged", keys::CHARACTER_MAP))
}

/// What to XOR with a node's index to reach its children.
fn offset(unit: u32) -> u32 {
    (unit >> 10) << if unit & 0x200 == 0 { 0 } else { 8 }
}

impl CharacterMap {
    /// No bytes at all make a map with no rules.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let mut map = Self { units: vec![0], replacements: String::new(), plain: [true; 128] };
        if bytes.is_empty() {
            return Ok(map);
        }
        let (size, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
        let (trie, texts) =
            rest.split_at_checked(u32::from_le_bytes(*size) as usize).ok_or_else(malformed)?;
        let (units @ [_, ..], []) = trie.as_chunks() else { return Err(malformed()) };
        map.units = units.iter().copied().map(u32::from_le_bytes).collect();
        map.replacements = str::from_utf8(texts).map_err(|_| malformed())?.into();
        if map.replacements.split('\0').any(|text| text.len() > MAX_RULE_BYTES) {
            return Err(malformed());
        }
        map.plain = std::array::from_fn(|byte| {
            map.step(offset(map.units[0]), byte as u8).is_none_or(|(children, ends_rule)| {
                !ends_rule && (0..128).all(|next| map.step(children, next).is_none())
            })
        });
        Ok(map)
    }

    /// Follows `byte`. Gives where its children are, and whether a rule ends with it.
    fn step(&self, children: u32, byte: u8) -> Option<(u32, bool)> {
        let index = children ^ u32::from(byte);
        let unit = *self.units.get(index as usize)?;
        (byte != 0 && unit & 0x8000_00FF == u32::from(byte))
            .then(|| (index ^ offset(unit), unit & 0x100 != 0))
    }

    /// The length and the replacement of the longest rule that `text` starts with.
    fn rule(&self, text: &str) -> Result<Option<(usize, &str)>> {
        let (mut children, mut longest) = (offset(self.units[0]), None);
        for (index, byte) in text.bytes().take(MAX_RULE_BYTES).enumerate() {
            let Some((next, ends_rule)) = self.step(children, byte) else { break };
            children = next;
            if ends_rule {
                longest = Some((index + 1, children));
            }
        }
        let Some((length, leaf)) = longest else { return Ok(None) };
        let start = self.units.get(leaf as usize).filter(|_| text.is_char_boundary(length));
        let rest = start.and_then(|start| self.replacements.get((start & 0x7FFF_FFFF) as usize..));
        Ok(Some((length, rest.and_then(|rest| rest.split_once('\0')).ok_or_else(malformed)?.0)))
    }

    /// Appends the normal form of `text`.
    pub fn apply(&self, text: &str, normal: &mut String) -> Result<()> {
        let bytes = text.as_bytes();
        let (mut copied, mut at) = (0, 0);
        while let Some(&byte) = bytes.get(at) {
            if self.plain.get(usize::from(byte)) == Some(&true) && bytes.get(at + 1).is_none_or(u8::is_ascii)
            {
                at += 1;
            } else if let Some((length, replacement)) = self.rule(&text[at..])? {
                normal.extend([&text[copied..at], replacement]);
                at += length;
                copied = at;
            } else {
                at += super::char_length(byte);
            }
        }
        normal.push_str(&text[copied..]);
        Ok(())
    }
}
