//! The small language in which formats are described, and its matching on text that is still arriving.
//!
//! In a pattern, `@` is a tool's name, `%` a parameter's, `#` a call's id, `~` an optional line feed and `^` an optional
//! space. A grammar holds a model to the pattern's white space, while matching takes any white space anywhere.

pub(super) const NAME: char = '@';
pub(super) const KEY: char = '%';
pub(super) const ID: char = '#';
pub(super) const LINE: char = '~';
pub(super) const SPACE: char = '^';

/// A match is tried again as each piece arrives, so this bound is what keeps the time linear.
pub(super) const MAX_BYTES: usize = 1024;

pub(super) enum Match<'a> {
    /// The length, and the name or the key.
    Yes(usize, &'a str),
    No,
    /// The text ended first.
    Maybe,
}

/// The pattern's characters that are not white space.
pub(super) fn solid(pattern: &str) -> impl Iterator<Item = char> {
    pattern.chars().filter(|&c| !c.is_ascii_whitespace() && c != LINE && c != SPACE)
}

/// The part of `text` that a match may span, and whether more could still come within that.
pub(super) fn window(text: &str) -> (&str, bool) {
    (&text[..text.floor_char_boundary(MAX_BYTES)], text.len() < MAX_BYTES)
}

/// Matches the start of `text` against whichever of the patterns fits.
pub(super) fn any<'a>(patterns: impl IntoIterator<Item = impl AsRef<str>>, text: &'a str) -> Match<'a> {
    let mut result = Match::No;
    for pattern in patterns {
        match one(pattern.as_ref(), text) {
            Match::No => {}
            Match::Maybe => result = Match::Maybe,
            yes => return yes,
        }
    }
    result
}

pub(super) fn one<'a>(pattern: &str, text: &'a str) -> Match<'a> {
    let (window, can_grow) = window(text);
    let ended = if can_grow { Match::Maybe } else { Match::No };
    let (mut rest, mut captured, mut pattern) = (window, "", solid(pattern).peekable());
    while let Some(wanted) = pattern.next() {
        rest = rest.trim_ascii_start();
        let length = if let NAME | KEY | ID = wanted {
            let next = pattern.peek().copied();
            let Some(length) = rest.find(|c| ends_field(wanted, next, c)) else { return ended };
            captured = if wanted == ID { captured } else { &rest[..length] };
            length
        } else {
            let Some(found) = rest.chars().next() else { return ended };
            if found == wanted { found.len_utf8() } else { 0 }
        };
        if length == 0 {
            return Match::No;
        }
        rest = &rest[length..];
    }
    Match::Yes(window.len() - rest.len(), captured)
}

fn ends_field(field: char, next: Option<char>, c: char) -> bool {
    Some(c) == next || c.is_control() || field != KEY && (c == ' ' || "\"<>[]{}\\".contains(c))
}

/// Whether `text` would be read back whole from the place of `field`.
pub(super) fn can_hold(pattern: &str, field: char, text: &str) -> bool {
    let next = solid(pattern).skip_while(|&c| c != field).nth(1);
    let is_plain = !text.starts_with(' ') && !text.contains(|c| ends_field(field, next, c));
    is_plain && (1..MAX_BYTES / 2).contains(&text.len())
}

/// The pattern with a name or key and an id in their places, and all its white space.
pub(super) fn fill(pattern: &str, field: &str, id: &str) -> String {
    let spell = |c| match c {
        NAME | KEY => field.into(),
        ID => id.into(),
        LINE => "\n".into(),
        SPACE => " ".into(),
        _ => c.to_string(),
    };
    pattern.chars().map(spell).collect()
}

/// The text before `marker`, and whether that came. An end that could begin the marker is left out.
pub(super) fn until<'a>(text: &'a str, marker: &str) -> (&'a str, bool) {
    if let Some((before, _)) = text.split_once(marker) {
        return (before, true);
    }
    let mut starts = text.len().saturating_sub(marker.len())..text.len();
    let held = starts.find(|&start| text.get(start..).is_some_and(|end| marker.starts_with(end)));
    (&text[..held.unwrap_or(text.len())], false)
}
