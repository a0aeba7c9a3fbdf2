//! Finds the tokens that are matched whole, before the model sees the text between them.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use oxherd_gguf::Metadata;

use crate::vocabulary::Kind;
use crate::{Error, Result, keys};

pub(crate) enum Piece<'a> {
    Token(u32),
    Text(&'a str),
}

/// The side on which a token swallows white space.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Strips {
    Neither,
    Before,
    After,
}

struct Entry {
    id: u32,
    strips: Strips,
}

/// Matches a set of tokens, leftmost first and then longest.
struct Matcher {
    automaton: AhoCorasick,
    entries: Vec<Entry>,
}

impl Matcher {
    fn new<'a>(
        tokens: impl Iterator<Item = (&'a str, u32)>,
        strips: impl Fn(&str) -> Strips,
    ) -> Result<Self> {
        let (texts, entries): (Vec<_>, _) =
            tokens.map(|(text, id)| (text, Entry { id, strips: strips(text) })).unzip();
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            // A DFA would take a kilobyte for each byte of the tokens.
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(texts)
            .map_err(|error| Error::Vocabulary(format!("its special tokens are too large: {error}")))?;
        Ok(Self { automaton, entries })
    }

    /// The first token that starts at or after `from`.
    fn find(&self, text: &str, from: usize) -> Option<(Range<usize>, &Entry)> {
        if self.entries.is_empty() {
            return None;
        }
        let found = self.automaton.find(Input::new(text).range(from..))?;
        Some((found.range(), &self.entries[found.pattern()]))
    }

    /// Hands `emit` the tokens whose offset `accept` allows, and the non-empty texts between them.
    fn split<'a>(&self, text: &'a str, accept: impl Fn(usize) -> bool, mut emit: impl FnMut(Piece<'a>)) {
        let (mut done, mut from) = (0, 0);
        while let Some((range, entry)) = self.find(text, from) {
            if !accept(range.start) {
                from = range.start + 1;
                continue;
            }
            let before = &text[done..range.start];
            let before = if entry.strips == Strips::Before { before.trim_ascii_end() } else { before };
            if !before.is_empty() {
                emit(Piece::Text(before));
            }
            emit(Piece::Token(entry.id));
            done = range.end;
            if entry.strips == Strips::After {
                done += text[done..].bytes().take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r')).count();
            }
            from = done;
        }
        if done < text.len() {
            emit(Piece::Text(&text[done..]));
        }
    }
}

pub(crate) struct SpecialTokens {
    control: Matcher,
    user_defined: Matcher,
    /// The characters that control tokens begin with, sorted.
    openers: Vec<char>,
}

impl SpecialTokens {
    pub fn new(metadata: &Metadata, texts: &[String], kinds: &[Kind]) -> Result<Self> {
        // GGUF has no key for tokens that swallow white space, so llama.cpp goes by the model's name.
        let name = metadata.get::<&str>("general.name")?.unwrap_or_default().to_lowercase();
        let is_phi_3 = name.contains("phi-3") || name.contains("phi3");
        let kind_is = |key, names: &[&str]| -> Result<bool> {
            Ok(metadata.get::<&str>(key)?.is_some_and(|name| names.contains(&name)))
        };
        let mask_strips = kind_is(keys::PRE, &["jina-v2-de", "jina-v2-es", "jina-v2-code", "mmbert"])?
            || kind_is("general.architecture", &["nomic-bert-moe", "jina-bert-v3"])?;
        let strips = |text: &str| match text {
            "<mask>" if mask_strips => Strips::Before,
            "[MASK]" if name.contains("modern-bert") => Strips::Before,
            "<unk>" | "<s>" | "<|endoftext|>" => Strips::Neither,
            _ if is_phi_3 => Strips::After,
            _ => Strips::Neither,
        };

        let of_kind = |wanted: fn(Kind) -> bool| {
            let tokens = texts.iter().map(String::as_str).zip(0u32..);
            tokens.filter(move |&(text, id)| wanted(kinds[id as usize]) && !text.is_empty())
        };
        let mut openers: Vec<char> =
            of_kind(Kind::is_control).filter_map(|(text, _)| text.chars().next()).collect();
        openers.sort_unstable();
        openers.dedup();
        Ok(Self {
            control: Matcher::new(of_kind(Kind::is_control), strips)?,
            user_defined: Matcher::new(of_kind(|kind| kind == Kind::UserDefined), strips)?,
            openers,
        })
    }

    /// Splits at the control tokens whose offset `is_control_at` accepts, and then at user-defined tokens.
    pub fn split<'a>(&self, text: &'a str, is_control_at: impl Fn(usize) -> bool) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        self.control.split(text, is_control_at, |piece| match piece {
            Piece::Text(text) => self.user_defined.split(text, |_| true, |piece| pieces.push(piece)),
            token => pieces.push(token),
        });
        pieces
    }

    /// The offsets at which a control token's text starts, overlapping ones included.
    pub fn control_starts(&self, text: &str) -> Vec<usize> {
        let start_from = |from| self.control.find(text, from).map(|(range, _)| range.start);
        std::iter::successors(start_from(0), |start| start_from(start + 1)).collect()
    }

    /// The offsets at which a control token could start if other text followed, outside user-defined tokens.
    pub fn possible_control_starts(&self, text: &str) -> Vec<usize> {
        let mut starts = self.control_starts(text);
        let mut whole = self.user_defined.find(text, 0);
        for (offset, _) in text.match_indices(|c| self.openers.binary_search(&c).is_ok()) {
            while let Some((range, _)) = whole.as_ref().filter(|(range, _)| range.end <= offset) {
                whole = self.user_defined.find(text, range.end);
            }
            if !whole.as_ref().is_some_and(|(range, _)| range.contains(&offset)) {
                starts.push(offset);
            }
        }
        starts.sort_unstable();
        starts.dedup();
        starts
    }
}
