//! An input's tokens, and how they are cut short.

use super::Input;
use crate::{Error, Text};

pub struct Passage {
    pub tokens: Vec<u32>,
    /// Where a pair's second text starts, or the length of a single text.
    pub second: usize,
}

impl Passage {
    pub fn new(text: &Text, input: &Input) -> Result<Self, Error> {
        Ok(match input {
            Input::Text(only) => {
                let tokens = text.tokenize(only, true, false)?;
                Self { second: tokens.len(), tokens }
            }
            Input::Pair(first, second) => {
                let (tokens, second) = text.tokenizer().encode_pair(first, second)?;
                Self { tokens, second }
            }
        })
    }

    /// Drops tokens from the end of the longer text, and keeps those that the tokenizer put around the
    /// texts. Says whether that left room for some of each text.
    pub fn truncate(&mut self, text: &Text, limit: usize) -> Result<bool, Error> {
        let is_pair = self.second < self.tokens.len();
        let empty = if is_pair { Input::Pair("".into(), "".into()) } else { Input::Text("".into()) };
        Ok(self.cut(&Self::new(text, &empty)?, limit))
    }

    /// `frame` is what an empty input of the same kind gives.
    fn cut(&mut self, frame: &Self, limit: usize) -> bool {
        let (parts, frames) = (self.tokens.split_at(self.second), frame.tokens.split_at(frame.second));
        let own =
            [parts.0.len().saturating_sub(frames.0.len()), parts.1.len().saturating_sub(frames.1.len())];
        let room = limit.saturating_sub(frame.tokens.len());
        if room < own.iter().filter(|&&length| length > 0).count().max(1) {
            return false;
        }
        // The shorter text keeps up to half of the room, and the longer gets the rest.
        let shorter = own[0].min(own[1]).min(room / 2);
        let kept = if own[0] > own[1] { [room - shorter, shorter] } else { [shorter, room - shorter] };
        let shorten = |part: &[u32], frame: &[u32], excess: usize| {
            let closing = part.iter().rev().zip(frame.iter().rev()).take_while(|(a, b)| a == b).count();
            let end = part.len() - closing;
            [&part[..end - excess], &part[end..]].concat()
        };
        let first = shorten(parts.0, frames.0, own[0] - kept[0]);
        let second = shorten(parts.1, frames.1, own[1] - kept[1]);
        *self = Self { second: first.len(), tokens: [first, second].concat() };
        true
    }
}

/// Enough of an input to find it by.
pub fn excerpt(input: &Input) -> String {
    let (Input::Text(text) | Input::Pair(_, text)) = input;
    text.chars().take(40).collect()
}

#[cfg(test)]
mod tests {
    use super::Passage;

    /// Letters stand for tokens, and a space parts the two texts.
    fn cut(tokens: &str, frame: &str, limit: usize) -> Option<String> {
        let parse = |text: &str| Passage {
            tokens: text.replace(' ', "").chars().map(u32::from).collect(),
            second: text.find(' ').unwrap_or(text.len()),
        };
        let mut passage = parse(tokens);
        passage.cut(&parse(frame), limit).then_some(())?;
        let mut text: String = passage.tokens.into_iter().filter_map(char::from_u32).collect();
        text.insert(passage.second, ' ');
        Some(text.trim_end().to_owned())
    }

    #[test]
    fn the_longer_text_loses_its_end_and_the_frame_stays() {
        for (tokens, frame, limit, expected) in [
            ("[abcdef]", "[]", 5, Some("[abc]")),
            ("[abcdef", "[", 3, Some("[ab")),
            ("abcdef", "", 2, Some("ab")),
            ("[ab] uvwxyz]", "[] ]", 8, Some("[ab] uvw]")),
            ("[abcdef] yz]", "[] ]", 8, Some("[abc] yz]")),
            ("[abcde]] uvwxyz]", "[]] ]", 9, Some("[ab]] uvw]")),
            ("[abc]", "[]", 2, None),
            ("[ab] yz]", "[] ]", 4, None),
        ] {
            assert_eq!(cut(tokens, frame, limit).as_deref(), expected);
        }
    }
}
