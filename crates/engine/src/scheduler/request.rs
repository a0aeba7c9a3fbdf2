//! What a caller asks for, and what it hears back.

use oxherd_sampling::Sampler;

use crate::Error;

/// Names a request of one [`Scheduler`](super::Scheduler). Later requests have larger ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(super) u64);

/// One reply to generate.
pub struct Request {
    /// At least one token.
    pub prompt: Vec<u32>,
    /// Chooses the reply's tokens.
    pub sampler: Sampler,
    /// The most tokens in the reply.
    pub limit: Option<usize>,
    /// Tokens that end the reply, and are no part of it. In the prompt they mark the ends of messages.
    pub stop: Vec<u32>,
    /// With this, a reply that fills the context goes on: this many tokens stay at the start, the older
    /// half of the rest is dropped, and the newer half is computed again.
    pub shift_keeping: Option<usize>,
    /// Whether each prompt token after the first gives an [`Event::Scored`].
    pub score_prompt: bool,
    /// The name of an encoder's graph, and the tokens that it reads first.
    pub encoder: Option<(&'static str, Vec<u32>)>,
}

impl Request {
    /// A reply that only the context ends.
    pub fn new(prompt: Vec<u32>, sampler: Sampler) -> Self {
        Self {
            prompt,
            sampler,
            limit: None,
            stop: Vec::new(),
            shift_keeping: None,
            score_prompt: false,
            encoder: None,
        }
    }
}

/// News of one request.
#[derive(Debug)]
pub enum Event<'a> {
    /// The next token of the prompt, with the logits that came before it.
    Scored(u32, &'a [f32]),
    /// The next token of the reply, the logits that it was chosen from, and the sampler, to steer the tokens after.
    Token(u32, &'a [f32], &'a mut Sampler),
    /// The last event, which every request gets.
    Finished(Result<Finish, Error>, Usage),
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The model chose a stop token.
    Stop,
    /// The reply has as many tokens as were allowed.
    Limit,
    /// The context is full, or the memory budget holds no more of it.
    Context,
    /// The caller ended it.
    Cancelled,
}

/// The work that a request took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The prompt's tokens that it found already computed.
    pub cached: usize,
    /// The tokens that were guessed ahead.
    pub drafted: usize,
    /// Those of them that were right.
    pub accepted: usize,
    /// How often it gave its memory up for older requests.
    pub preemptions: usize,
    /// How often its context was shifted.
    pub shifts: usize,
}
