//! Stop strings, matched on a stream of text.

use std::collections::HashMap;

/// Watches a reply for stop strings, and holds back text that may be the start of one.
///
/// The string that is complete first wins, and the longest among those, so the result does not depend on how
/// the text is cut into pieces.
///
/// ```
/// let mut stops = oxherd_sampling::StopStrings::new(["\nUser:"]);
/// assert_eq!(stops.push("Hello\nUs"), "Hello");
/// assert_eq!(stops.push("er: hi"), "");
/// assert_eq!(stops.matched(), Some("\nUser:"));
/// ```
#[derive(Clone, Debug)]
pub struct StopStrings {
    strings: Vec<String>,
    /// An Aho-Corasick automaton, with the empty prefix first. The text held back is the current prefix.
    prefixes: Vec<Prefix>,
    edges: HashMap<(usize, u8), usize>,
    current: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Prefix {
    /// A string that starts with it.
    string: usize,
    length: usize,
    /// The longest other prefix that it ends with.
    fallback: usize,
    /// The longest string that it ends with.
    matched: Option<usize>,
}

impl StopStrings {
    /// Watches for these strings. An empty one never matches.
    pub fn new(strings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let strings: Vec<String> = strings.into_iter().map(|string| string.as_ref().into()).collect();
        let mut growing: Vec<(usize, usize)> = (0..strings.len()).map(|string| (string, 0)).collect();
        let mut this = Self { strings, prefixes: vec![Prefix::default()], edges: HashMap::new(), current: 0 };
        // Shorter prefixes come first, since a fallback is found among them.
        while !growing.is_empty() {
            growing.retain_mut(|(string, prefix)| {
                this.grow(*string, *prefix).map(|next| *prefix = next).is_some()
            });
        }
        this
    }

    /// The prefix of `string` that is one byte longer than `parent`, added if it is new.
    fn grow(&mut self, string: usize, parent: usize) -> Option<usize> {
        let Prefix { length, fallback, .. } = self.prefixes[parent];
        let &byte = self.strings[string].as_bytes().get(length)?;
        let fallback = if parent == 0 { 0 } else { self.step(fallback, byte) };
        let next = *self.edges.entry((parent, byte)).or_insert_with(|| {
            let matched = self.prefixes[fallback].matched;
            self.prefixes.push(Prefix { string, length: length + 1, fallback, matched });
            self.prefixes.len() - 1
        });
        if length + 1 == self.strings[string].len() {
            self.prefixes[next].matched = Some(string);
        }
        Some(next)
    }

    fn step(&self, mut prefix: usize, byte: u8) -> usize {
        loop {
            match self.edges.get(&(prefix, byte)) {
                Some(&next) => return next,
                None if prefix == 0 => return 0,
                None => prefix = self.prefixes[prefix].fallback,
            }
        }
    }

    /// Takes the next piece of the reply, and returns the text that is now safe to show.
    ///
    /// A stop string and all that follows it are never returned.
    pub fn push(&mut self, piece: &str) -> String {
        if self.matched().is_some() {
            return String::new();
        }
        let (before, mut read) = (self.current, 0);
        while read < piece.len() && self.matched().is_none() {
            self.current = self.step(self.current, piece.as_bytes()[read]);
            read += 1;
        }
        let held = self.text(before);
        let safe = held.len() + read - self.matched().map_or(self.prefixes[self.current].length, str::len);
        [&held[..safe.min(held.len())], &piece[..safe.saturating_sub(held.len())]].concat()
    }

    /// The stop string that ended the reply, if one has.
    pub fn matched(&self) -> Option<&str> {
        self.prefixes[self.current].matched.map(|string| self.strings[string].as_str())
    }

    /// Releases the text that was held back, when the reply ends without a stop string.
    pub fn finish(&mut self) -> String {
        if self.matched().is_some() {
            return String::new();
        }
        let held = std::mem::take(&mut self.current);
        self.text(held).into()
    }

    fn text(&self, prefix: usize) -> &str {
        let Prefix { string, length, .. } = self.prefixes[prefix];
        self.strings.get(string).map_or("", |string| &string[..length])
    }
}
