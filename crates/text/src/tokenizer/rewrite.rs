//! The changes that some tokenizers make to a text before they cut it.

use std::borrow::Cow;

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

#[derive(Clone, Copy)]
pub(crate) enum Rewrite {
    /// Unicode's composed form, NFC.
    Compose,
    Lowercase,
    /// Each run of white space becomes one space.
    SingleSpaces,
    /// Each line that has text begins with a space.
    SpaceBeforeLines,
    /// A zero-width non-joiner after `[` or `<` goes.
    JoinBrackets,
}

impl Rewrite {
    pub fn apply(self, text: Cow<'_, str>) -> Cow<'_, str> {
        Cow::Owned(match self {
            Self::Compose if is_composed(&text) => return text,
            Self::Compose => compose(&text),
            // `str::to_lowercase` has a rule for a final sigma, which tokenizers lack.
            Self::Lowercase => text.chars().flat_map(char::to_lowercase).collect(),
            Self::SingleSpaces => {
                let mut was_space = false;
                let spaced = text.chars().map(|c| if c.is_whitespace() { ' ' } else { c });
                spaced.filter(|&c| !std::mem::replace(&mut was_space, c == ' ') || c != ' ').collect()
            }
            Self::SpaceBeforeLines => {
                let space = |line: &str| if line.starts_with([' ', '\n', '\u{2581}']) { "" } else { " " };
                text.split_inclusive('\n').flat_map(|line| [space(line), line]).collect()
            }
            Self::JoinBrackets => text.replace("[\u{200C}", "[").replace("<\u{200C}", "<"),
        })
    }
}

fn is_composed(text: &str) -> bool {
    text.is_ascii() || is_nfc_quick(text.chars()) == IsNormalized::Yes
}

/// Composing is slow and never crosses a space, so only the words that may need it get it.
fn compose(text: &str) -> String {
    let mut composed = String::with_capacity(text.len());
    for word in text.split_inclusive(' ') {
        if is_composed(word) {
            composed += word;
        } else {
            composed.extend(word.nfc());
        }
    }
    composed
}
