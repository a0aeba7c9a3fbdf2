//! Finds the tokens that are matched whole, before the model sees the text between them.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use oxherd_gguf::Metadata;

use crate::vocabulary::Kind;
use crate::{Error, Result, keys};

/// What a user-defined token begins with if it is a tag, and not a word or white space.
pub(crate) const TAG_OPENERS: [char; 3] = ['<', '[', '｜'];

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

    /// The offsets of the tokens whose ids are `wanted`, overlapping ones included.
    fn starts(&self, text: &str, wanted: impl Fn(u32) -> bool) -> Vec<usize> {
        let all = std::iter::successors(self.find(text, 0), |(range, _)| self.find(text, range.start + 1));
        all.filter(|(_, entry)| wanted(entry.id)).map(|(range, _)| range.start).collect()
    }

    /// Hands `emit` the tokens whose offset `accept` allows and the non-empty texts between them, with their offsets.
    fn split<'a>(
        &self,
        text: &'a str,
        accept: impl Fn(usize) -> bool,
        mut emit: impl FnMut(usize, Piece<'a>),
    ) {
        let (mut done, mut from) = (0, 0);
        while let Some((range, entry)) = self.find(text, from) {
            if !accept(range.start) {
                from = range.start + 1;
                continue;
            }
            let before = &text[done..range.start];
            let before = if entry.strips == Strips::Before { before.trim_ascii_end() } else { before };
            if !before.is_empty() {
                emit(done, Piece::Text(before));
            }
            emit(range.start, Piece::Token(entry.id));
            done = range.end;
            if entry.strips == Strips::After {
                done += text[done..].bytes().take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r')).count();
            }
            from = done;
        }
        if done < text.len() {
            emit(done, Piece::Text(&text[done..]));
        }
    }
}

pub(crate) struct SpecialTokens {
    control: Matcher,
    user_defined: Matcher,
    /// The characters that control tokens and tags begin with, sorted.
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
        let tags = of_kind(|kind| kind == Kind::UserDefined).filter_map(|(text, _)| text.chars().next());
        openers.extend(tags.filter(|first| TAG_OPENERS.contains(first)));
        openers.sort_unstable();
        openers.dedup();
        Ok(Self {
            control: Matcher::new(of_kind(Kind::is_control), strips)?,
            user_defined: Matcher::new(of_kind(|kind| kind == Kind::UserDefined), strips)?,
            openers,
        })
    }

    /// Splits at control tokens if asked to, and then at user-defined ones, except those that start in `barred`.
    pub fn split<'a>(&self, text: &'a str, at_controls: bool, barred: &[usize]) -> Vec<Piece<'a>> {
        let is_free = |offset| barred.binary_search(&offset).is_err();
        let mut pieces = Vec::new();
        let mut between = |start, piece| match piece {
            Piece::Text(text) => {
                self.user_defined.split(
                    text,
                    |offset| is_free(start + offset),
                    |_, piece| pieces.push(piece),
                );
            }
            token => pieces.push(token),
        };
        if at_controls {
            self.control.split(text, is_free, between);
        } else {
            between(0, Piece::Text(text));
        }
        pieces
    }

    pub fn split_at_controls<'a>(&self, text: &'a str) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        self.control.split(text, |_| true, |_, piece| pieces.push(piece));
        pieces
    }

    /// The offsets at which a control token's text starts.
    pub fn control_starts(&self, text: &str) -> Vec<usize> {
        self.control.starts(text, |_| true)
    }

    /// The same for the user-defined tokens whose ids are `wanted`.
    pub fn user_defined_starts(&self, text: &str, wanted: impl Fn(u32) -> bool) -> Vec<usize> {
        self.user_defined.starts(text, wanted)
    }

    /// The offsets at which a control token or a tag could start if other text followed, outside user-defined tokens.
    pub fn opener_starts(&self, text: &str) -> Vec<usize> {
        let mut starts = Vec::new();
        let mut whole = self.user_defined.find(text, 0);
        for (offset, _) in text.match_indices(|c| self.openers.binary_search(&c).is_ok()) {
            while let Some((range, _)) = whole.as_ref().filter(|(range, _)| range.end <= offset) {
                whole = self.user_defined.find(text, range.end);
            }
            if !whole.as_ref().is_some_and(|(range, _)| range.contains(&offset)) {
                starts.push(offset);
            }
        }
        starts
    }
}
