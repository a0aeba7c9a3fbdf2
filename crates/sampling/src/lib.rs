//! Samplers and constraints: logits in, token out.
//!
//! A [`Sampler`] serves one reply. It masks what a [`Constraint`] forbids, runs the chain of its [`Settings`],
//! and draws with a random number that depends on the seed and the position alone.
//!
//! ```
//! use std::sync::Arc;
//!
//! use oxherd_sampling::{Constraint, Sampler, Settings, Vocabulary};
//!
//! let tokens = ["<end>", "no", "yes", "maybe"].map(Vec::from).to_vec();
//! let vocabulary = Arc::new(Vocabulary::new(tokens, &[0], &[0]));
//! let mut sampler = Sampler::new(&Settings::greedy(), &vocabulary, &[])?;
//! sampler.constrain(&Constraint::Regex("yes|no".into()))?;
//! assert_eq!(sampler.sample(&[0.0, 1.0, 2.0, 9.0], 0)?, 2);
//! assert_eq!(sampler.sample(&[0.0, 1.0, 2.0, 9.0], 1)?, 0);
//! # Ok::<(), oxherd_sampling::Error>(())
//! ```
#![forbid(unsafe_code)]

mod choice;
mod constraint;
mod distribution;
mod filters;
mod history;
mod infill;
mod kind;
mod log_probabilities;
mod math;
mod pool;
mod sampler;
mod select;
mod settings;
mod stop;
mod vocabulary;

pub use constraint::{Constraint, Grammar};
pub use distribution::Distribution;
pub use kind::Kind;
pub use log_probabilities::{LogProbabilities, log_probabilities};
pub use sampler::{Sampler, Stage};
pub use select::Candidate;
pub use settings::Settings;
pub use stop::StopStrings;
pub use vocabulary::Vocabulary;

/// Why a sampler could not be made, or a token could not be sampled.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is outside its range.
    #[error("{name} must be {expected}, not {value}")]
    Setting {
        /// The setting's name.
        name: &'static str,
        /// The values that it accepts.
        expected: &'static str,
        /// The value that it was given.
        value: f32,
    },
    /// A name or a letter in a chain is no sampler's.
    #[error("there is no sampler `{0}`: the samplers are {list}", list = Kind::list())]
    UnknownSampler(String),
    /// A model recommends a setting that cannot be used.
    #[error("the model's `{key}` is `{value}`: {reason}")]
    Recommended {
        /// The metadata key.
        key: String,
        /// Its value.
        value: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A token id is past the last token.
    #[error("there is no token {token}: the model has {count}, numbered from 0")]
    UnknownToken {
        /// The id.
        token: u32,
        /// The number of tokens.
        count: usize,
    },
    /// A logit is NaN or positive infinity.
    #[error(
        "the logit of token {token} is {value}: the model's weights are damaged, or its values overflowed"
    )]
    BadLogit {
        /// The first token with such a logit.
        token: u32,
        /// Its logit.
        value: f32,
    },
    /// There are no logits, or every token is ruled out.
    #[error("no token can be sampled: each is ruled out by its logit, a bias or the constraint")]
    NoCandidate,
    /// A constraint is invalid, unsupported or too large.
    #[error("cannot use the {language}: {message}")]
    Constraint {
        /// What kind of constraint it is.
        language: &'static str,
        /// The place and the cause.
        message: String,
    },
    /// A constraint passed a limit or met a dead end in the middle of a reply.
    #[error("the constraint cannot be followed: {0}")]
    Stuck(String),
}
