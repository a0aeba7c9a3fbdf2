use std::sync::Arc;

use oxherd_sampling::{Constraint, Stage};

use crate::{Error, Sampling, Text};

/// Makes a caller's own sampler for one reply.
pub type MakeStage = Arc<dyn Fn() -> Box<dyn Stage> + Send + Sync>;

/// How a reply is generated.
#[derive(Clone, Default)]
pub struct GenerateOptions {
    /// How tokens are chosen. By default it is [`Text::sampling`], whose seed is fixed.
    pub sampling: Option<Sampling>,
    /// The most tokens in the reply. By default only the context limits it.
    pub limit: Option<usize>,
    /// Texts that end the content, and are no part of it.
    pub stop: Vec<String>,
    /// The language that the content must belong to. Reasoning that the prompt has opened stays free.
    pub constraint: Option<Constraint>,
    /// The most tokens of reasoning, after which the model is made to answer.
    pub reasoning_budget: Option<usize>,
    /// Gives each token its log-probability, and those of this many of the likeliest tokens.
    pub log_probabilities: Option<usize>,
    /// Gives the same for each of the prompt's tokens after the first. The whole prompt is then computed.
    pub score_prompt: bool,
    /// Lets a reply go on when the context is full: this many tokens stay at the start, and the older half of the
    /// rest is dropped.
    pub shift_keeping: Option<usize>,
    /// Whether the text shows control tokens.
    pub show_special: bool,
    /// The caller's own samplers.
    pub stages: Vec<MakeStage>,
}

impl GenerateOptions {
    /// The settings that apply on a model with this text.
    pub fn sampling_for<'a>(&'a self, text: &'a Text) -> Result<&'a Sampling, Error> {
        self.sampling.as_ref().map_or_else(|| text.sampling(), Ok)
    }

    /// The options of one of several replies to a prompt: its seed is greater by `index`.
    pub fn for_sample(&self, text: &Text, index: usize) -> Result<Self, Error> {
        let mut sampling = self.sampling_for(text)?.clone();
        sampling.seed = sampling.seed.wrapping_add(index as u64);
        Ok(Self { sampling: Some(sampling), ..self.clone() })
    }
}

impl std::fmt::Debug for GenerateOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            sampling,
            limit,
            stop,
            constraint,
            reasoning_budget,
            log_probabilities,
            score_prompt,
            shift_keeping,
            show_special,
            stages,
        } = self;
        let reading = (log_probabilities, score_prompt, show_special);
        f.debug_tuple("GenerateOptions")
            .field(sampling)
            .field(&(limit, stop, constraint, reasoning_budget, shift_keeping))
            .field(&reading)
            .field(&stages.len())
            .finish()
    }
}
