//! Samplers: logits in, token out.
//!
//! The filters run in llama.cpp's order: top-k, top-p, min-p, then temperature. A token depends only on the
//! logits, the [`Settings`] and its position, never on what was sampled before.
//!
//! ```
//! use oxherd_sampling::{Sampler, Settings};
//!
//! let mut sampler = Sampler::new(Settings { seed: 7, ..Settings::default() })?;
//! assert_eq!(sampler.sample(&[0.0, 9.0, 1.0], 12)?, 1);
//! # Ok::<(), oxherd_sampling::Error>(())
//! ```
#![forbid(unsafe_code)]

mod distribution;
mod math;
mod sampler;
mod select;
mod settings;

pub use distribution::Distribution;
pub use sampler::Sampler;
pub use settings::Settings;

/// Why a token could not be sampled.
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
    /// There are no logits, or all are negative infinity.
    #[error("no token can be sampled: none has a logit above negative infinity")]
    NoCandidate,
}
