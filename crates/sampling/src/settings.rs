use crate::Error;

/// How to choose a token. The defaults and meanings are llama.cpp's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// Divides the logits that pass the filters. Zero or less takes the likeliest token.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. Zero keeps all.
    pub top_k: usize,
    /// Keeps the fewest likeliest tokens that hold this share of what top-k left. One keeps all.
    pub top_p: f32,
    /// Keeps the tokens that are at least this many times as likely as the likeliest. Zero keeps all.
    pub min_p: f32,
    /// With a token's position, fixes its random number.
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { temperature: 0.8, top_k: 40, top_p: 0.95, min_p: 0.05, seed: 0 }
    }
}

impl Settings {
    /// Settings that always take the likeliest token, the lowest id among equals.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::default() }
    }

    /// Checks that every setting is in its range.
    pub fn validate(&self) -> Result<(), Error> {
        if !self.temperature.is_finite() {
            return Err(Error::Setting { name: "temperature", expected: "finite", value: self.temperature });
        }
        for (name, value) in [("top-p", self.top_p), ("min-p", self.min_p)] {
            if !(0.0..=1.0).contains(&value) {
                return Err(Error::Setting { name, expected: "between 0 and 1", value });
            }
        }
        Ok(())
    }
}
