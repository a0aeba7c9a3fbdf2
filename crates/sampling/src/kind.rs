//! The names of the samplers in a chain.

use std::fmt;

use crate::Error;

/// A sampler that can stand in [`Settings::samplers`](crate::Settings::samplers).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// The repeat, frequency and presence penalties.
    Penalties,
    /// Penalizes tokens that would extend a repeated run.
    Dry,
    /// Keeps the logits within some standard deviations of the largest.
    TopNSigma,
    /// Keeps a number of the likeliest tokens.
    TopK,
    /// Cuts where the sorted probabilities flatten out.
    TailFree,
    /// Keeps the tokens whose surprise is nearest the entropy.
    Typical,
    /// Keeps the likeliest tokens that hold a share of the probability.
    TopP,
    /// Keeps the tokens within a factor of the likeliest.
    MinP,
    /// Sometimes drops the top choices.
    Xtc,
    /// Temperature, fixed or dynamic.
    Temperature,
    /// For fill-in-the-middle: ends the reply unless the model is confident.
    Infill,
    /// Draws tokens near a target probability. It runs last wherever it stands.
    AdaptiveP,
}

/// Each sampler's letter and names, the first of which is the one shown.
const NAMES: [(Kind, char, &[&str]); 12] = [
    (Kind::Penalties, 'e', &["penalties"]),
    (Kind::Dry, 'd', &["dry"]),
    (Kind::TopNSigma, 's', &["top_n_sigma"]),
    (Kind::TopK, 'k', &["top_k"]),
    (Kind::TailFree, 'f', &["tfs_z", "tfs"]),
    (Kind::Typical, 'y', &["typ_p", "typ", "typical", "typical_p"]),
    (Kind::TopP, 'p', &["top_p", "nucleus"]),
    (Kind::MinP, 'm', &["min_p"]),
    (Kind::Xtc, 'x', &["xtc"]),
    (Kind::Temperature, 't', &["temperature", "temp"]),
    (Kind::Infill, 'i', &["infill"]),
    (Kind::AdaptiveP, 'a', &["adaptive_p"]),
];

impl Kind {
    /// Reads a chain as `--samplers` has it: names between semicolons or commas, such as `top_k;temp`.
    pub fn from_names(names: &str) -> Result<Vec<Self>, Error> {
        names.split([';', ',']).map(str::trim).filter(|name| !name.is_empty()).map(str::parse).collect()
    }

    /// Reads a chain as `--sampler-seq` has it: one letter a sampler, such as `edskypmxt`.
    pub fn from_letters(letters: &str) -> Result<Vec<Self>, Error> {
        let find = |letter: char| {
            let row = NAMES.iter().find(|row| row.1.eq_ignore_ascii_case(&letter));
            row.map(|row| row.0).ok_or_else(|| Error::UnknownSampler(letter.into()))
        };
        letters.trim().chars().map(find).collect()
    }

    pub(crate) fn list() -> String {
        NAMES.map(|(kind, letter, _)| format!("{kind} ({letter})")).join(", ")
    }
}

impl std::str::FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let bare = |name: &str| name.replace(['_', '-'], "").to_ascii_lowercase();
        let wanted = bare(name);
        let row = NAMES.iter().find(|row| row.2.iter().any(|known| bare(known) == wanted));
        row.map(|row| row.0).ok_or_else(|| Error::UnknownSampler(name.into()))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(NAMES[*self as usize].2[0])
    }
}
