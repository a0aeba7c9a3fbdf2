//! What a request gives back.

use std::time::Duration;

use oxherd_engine::{Finish, Usage};
use oxherd_sampling::LogProbabilities;
use oxherd_text::{Delta, Message, ToolCall};

use crate::Error;

/// News of one request.
#[derive(Debug)]
pub enum Event<'a> {
    /// The next token, with its log-probabilities if they were asked for. Any text that it completes follows.
    Token(u32, Option<&'a LogProbabilities>),
    /// More of the reply's text.
    Delta(Delta),
    /// The last event, which every request gets.
    Finished(Result<Box<Reply>, Error>),
}

/// A finished reply.
#[derive(Clone, Debug)]
pub struct Reply {
    /// Its content.
    pub text: String,
    /// What the model thought first.
    pub reasoning: Option<String>,
    /// The calls that it completed.
    pub tool_calls: Vec<ToolCall>,
    /// Its tokens, without one that ends a reply.
    pub tokens: Vec<u32>,
    /// Why it ended. Only [`Finish::Stop`] means that it is complete.
    pub finish: Finish,
    /// The stop string that ended it, if one did.
    pub stop: Option<String>,
    /// One for each of its tokens, if they were asked for.
    pub log_probabilities: Vec<LogProbabilities>,
    /// One for each of the prompt's tokens after the first, if they were asked for.
    pub prompt_log_probabilities: Vec<LogProbabilities>,
    /// What the prefix cache and speculation saved it.
    pub usage: Usage,
    /// How long it took.
    pub timings: Timings,
}

impl Reply {
    /// The reply as a conversation's next message.
    pub fn message(&self) -> Message {
        Message {
            reasoning: self.reasoning.clone(),
            tool_calls: self.tool_calls.clone(),
            ..Message::assistant(&self.text)
        }
    }

    /// Why it ended, in OpenAI's words where they have one: `stop`, `tool_calls`, `length` or `cancelled`.
    pub fn finish_reason(&self) -> &'static str {
        match self.finish {
            Finish::Stop if self.tool_calls.is_empty() => "stop",
            Finish::Stop => "tool_calls",
            Finish::Limit | Finish::Context => "length",
            Finish::Cancelled => "cancelled",
        }
    }
}

/// Where a reply's time went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    /// The prompt's tokens that were not cached, from the request's arrival until its first token was chosen.
    pub prompt: Rate,
    /// The tokens after that.
    pub generation: Rate,
}

/// Tokens computed, and the time that they took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    /// The number of tokens.
    pub tokens: usize,
    /// The time.
    pub time: Duration,
}

impl Rate {
    /// Tokens per second, if there were any.
    pub fn per_second(&self) -> Option<f64> {
        (self.tokens > 0 && !self.time.is_zero()).then(|| self.tokens as f64 / self.time.as_secs_f64())
    }
}
