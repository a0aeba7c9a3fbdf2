//! BERT's `vocab.txt`, and GGUF's spelling of WordPiece.

use std::path::Path;

use super::config::Config;
use super::files::read_text;
use super::{Table, Token};
use crate::vocabulary::{Family, Kind, SPACE_MARK};
use crate::{Result, keys};

/// How BERT marks a piece that continues a word.
pub(super) const CONTINUATION: &str = "##";

const ROLES: [(&str, &str); 6] = [
    ("[PAD]", keys::PADDING),
    ("[UNK]", keys::UNKNOWN),
    ("[CLS]", keys::BOS),
    ("[SEP]", keys::EOS),
    ("[SEP]", keys::SEPARATOR),
    ("[MASK]", keys::MASK),
];

pub(super) fn fill(path: &Path, config: &Config, table: &mut Table) -> Result<Family> {
    let text = read_text(path)?.unwrap_or_default();
    let lowercase = config.flag("do_lower_case").unwrap_or(true);
    fill_from(text.trim_end_matches('\n').lines().zip(0..), lowercase, config.flag("strip_accents"), table)
}

pub(super) fn fill_from<'a>(
    pieces: impl Iterator<Item = (&'a str, usize)>,
    lowercase: bool,
    strip_accents: Option<bool>,
    table: &mut Table,
) -> Result<Family> {
    for (text, id) in pieces {
        let mut kind = Kind::Normal;
        for (_, key) in ROLES.iter().filter(|(name, _)| *name == text) {
            table.metadata.insert(*key, id as u32);
            kind = Kind::Control;
        }
        table.set(id, Token { text: text.into(), score: 0.0, kind })?;
    }
    table.metadata.insert(keys::ADD_BOS, true);
    table.metadata.insert(keys::TOKEN_TYPE_COUNT, 1u32);
    table.metadata.insert(keys::LOWERCASE, lowercase);
    table.metadata.insert(keys::STRIP_ACCENTS, strip_accents.unwrap_or(lowercase));
    Ok(Family::WordPiece)
}

/// Marks the pieces that begin a word instead of those that continue one.
pub(super) fn respell(tokens: &mut [Token]) {
    for token in tokens.iter_mut().filter(|token| token.kind.is_text()) {
        token.text = match token.text.strip_prefix(CONTINUATION) {
            Some(rest) if !rest.is_empty() => rest.into(),
            _ => format!("{SPACE_MARK}{}", token.text),
        };
    }
}
