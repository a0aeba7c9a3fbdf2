//! Speed, measured on random tokens.

use std::{
    fmt,
    num::NonZeroU32,
    ops::ControlFlow,
    str::FromStr,
    time::{Duration, Instant},
};

use oxherd_engine::{Engine, Run, SequenceId, Wanted};

use crate::{Error, Model, model::with_sequences};

pub const MAX_SEQUENCES: u32 = 1024;
pub const MAX_TOKENS: u32 = 1 << 24;

/// What to measure: `pp` (a prompt) or `tg` (generation) and a token count, then optionally `xN`
/// (N sequences at once) and `@D` (after D tokens of context). `tg32x16@4096` is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    name: String,
    tokens: u32,
    /// The tokens that each sequence takes in one step.
    stride: u32,
    sequences: u32,
    depth: u32,
}

impl Case {
    /// The context that the case needs.
    pub fn length(&self) -> usize {
        (self.depth as usize + self.tokens as usize).max(self.warm_up() as usize)
    }

    /// The tokens that are fed before anything is timed.
    fn warm_up(&self) -> u32 {
        self.depth.max(2)
    }
}

impl FromStr for Case {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let (kind, rest) = name.split_at_checked(2).ok_or(Error::Case)?;
        let (rest, depth) = rest.split_once('@').unwrap_or((rest, "0"));
        let (tokens, sequences) = rest.split_once('x').unwrap_or((rest, "1"));
        match (kind, tokens.parse(), sequences.parse(), depth.parse()) {
            (
                "pp" | "tg",
                Ok(tokens @ 1..=MAX_TOKENS),
                Ok(sequences @ 1..=MAX_SEQUENCES),
                Ok(depth @ ..=MAX_TOKENS),
            ) => {
                let stride = if kind == "pp" { tokens } else { 1 };
                Ok(Self { name: name.to_owned(), tokens, stride, sequences, depth })
            }
            _ => Err(Error::Case),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl Model {
    /// The median tokens per second, over all sequences, of `runs` runs of a case.
    ///
    /// Every step computes the logits of each sequence's last token. Nothing is sampled.
    pub fn bench(&mut self, case: &Case, runs: NonZeroU32) -> Result<f64, Error> {
        if self.decoder_start().is_some() {
            return Err(Error::EncoderDecoder("be timed on random tokens"));
        }
        oxherd_engine::check_context(case.length(), self.context())?;
        let mut rates = with_sequences(&mut self.engine, case.sequences as usize, |engine, sequences| {
            feed(engine, sequences, case.warm_up())?;
            (0..runs.get()).map(|_| measure(engine, sequences, case)).collect::<Result<Vec<_>, _>>()
        })?;
        rates.sort_by(f64::total_cmp);
        Ok(rates[(rates.len() - 1) / 2].midpoint(rates[rates.len() / 2]))
    }
}

fn measure(engine: &mut Engine, sequences: &[SequenceId], case: &Case) -> Result<f64, oxherd_engine::Error> {
    for &sequence in sequences {
        if engine.rewind_or_clear(sequence, case.depth)? < case.depth {
            feed(engine, &[sequence], case.depth)?;
        }
    }
    let steps = (0..case.tokens / case.stride).map(|_| feed(engine, sequences, case.stride));
    let time = steps.sum::<Result<Duration, _>>()?;
    Ok(f64::from(case.tokens) * f64::from(case.sequences) / time.as_secs_f64())
}

/// Adds `count` random tokens to each sequence in one step, and returns the time of the step alone.
fn feed(engine: &mut Engine, sequences: &[SequenceId], count: u32) -> Result<Duration, oxherd_engine::Error> {
    let (count, vocabulary) = (count as usize, engine.vocabulary() as u32);
    let tokens: Vec<u32> = (1..count + sequences.len()).map(|_| fastrand::u32(..vocabulary)).collect();
    let runs =
        sequences.iter().zip(tokens.windows(count)).map(|(&id, run)| Run::tokens(id, run, Wanted::Last));
    let start = Instant::now();
    engine.step(runs, |_| ControlFlow::Continue(()))?;
    Ok(start.elapsed())
}

#[cfg(test)]
mod tests {
    use super::Case;

    #[test]
    fn names_parse_into_their_parts() {
        let parts = |name: &str| name.parse().ok().map(|c: Case| [c.tokens, c.stride, c.sequences, c.depth]);
        assert_eq!(parts("pp512"), Some([512, 512, 1, 0]));
        assert_eq!(parts("tg32x16@4096"), Some([32, 1, 16, 4096]));
        for bad in ["", "pp", "pp0", "tg4x0", "tg4x1025", "tg4@", "tg4@1x2", "xx4", "é", "pp99999999"] {
            assert_eq!(parts(bad), None, "{bad}");
        }
    }
}
