//! Replies, streamed as text.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use oxherd_engine::{Finish, Inputs, Request};
use oxherd_models::ENCODER;
use oxherd_text::{Decoder, Message};

use crate::{Error, Model, Prompt, Sampling};

/// How a reply is generated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GenerateOptions {
    /// How tokens are chosen. The default seed is fixed.
    pub sampling: Sampling,
    /// The most tokens in the reply. By default only the context limits it.
    pub limit: Option<usize>,
}

/// A finished reply.
#[derive(Clone, Debug)]
pub struct Reply {
    /// Its text, without control tokens.
    pub text: String,
    /// Its tokens, without the one that stopped it.
    pub tokens: Vec<u32>,
    /// Why it ended. Only [`Finish::Stop`] means that the model had finished.
    pub finish: Finish,
    /// How long it took.
    pub timings: Timings,
}

/// Where a reply's time went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    /// The prompt's tokens that the cache already held.
    pub cached_tokens: usize,
    /// The rest of the prompt, until the first token was chosen.
    pub prompt: Rate,
    /// The steps after that, of one token each.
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

impl Model {
    /// Generates the assistant's next message. `receive` is as for [`generate`](Self::generate).
    pub fn chat(
        &mut self,
        messages: &[Message],
        options: &GenerateOptions,
        receive: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        self.generate(&self.text()?.chat_prompt(messages)?, options, receive)
    }

    /// Continues a text with no template. Special-token text in it is read as those tokens.
    pub fn complete(
        &mut self,
        prompt: &str,
        options: &GenerateOptions,
        receive: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        self.generate(&self.text()?.raw_prompt(prompt)?, options, receive)
    }

    /// Continues a prompt that is already tokenized.
    ///
    /// `receive` gets the text as it comes, in whole characters, and ends the reply by breaking.
    pub fn generate(
        &mut self,
        prompt: &Prompt,
        options: &GenerateOptions,
        mut receive: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        // A prompt that is refused should not cost the cache.
        oxherd_engine::check_context(prompt.tokens.len(), self.context())?;
        oxherd_engine::check_tokens(&prompt.tokens, self.info().vocabulary)?;
        let start = Instant::now();
        let decoder_start = self.decoder_start().map(|token| [token]);
        let (fed, cached_tokens) = match &decoder_start {
            Some(token) => (&token[..], self.encode(&prompt.tokens, token).map(|()| 0)?),
            None => (&prompt.tokens[..], self.reuse(&prompt.tokens)?),
        };
        let tokenizer = self.text.as_ref().ok_or(Error::NoText)?.tokenizer();
        let mut decoder = match prompt.is_chat || decoder_start.is_some() {
            true => Decoder::reply(tokenizer),
            false => Decoder::continuation(tokenizer, &prompt.tokens),
        };
        let request = Request {
            sequence: self.conversation,
            prompt: &fed[cached_tokens..],
            sampling: options.sampling,
            limit: options.limit,
            stop: tokenizer.end_of_generation(),
        };

        let (mut text, mut failure, mut first_token) = (String::new(), None, None);
        let mut emit = |piece: &str| {
            text += piece;
            if piece.is_empty() { ControlFlow::Continue(()) } else { receive(piece) }
        };
        let finish = self.engine.generate(&[request], |_, token| {
            first_token.get_or_insert_with(|| start.elapsed());
            self.history.push(token);
            decoder.push(token).map(&mut emit).unwrap_or_else(|error| {
                failure = Some(error);
                ControlFlow::Break(())
            })
        })?[0];
        let time = start.elapsed();
        failure.map_or(Ok(()), Err)?;
        if finish != Finish::Cancelled {
            let _ = emit(decoder.finish());
        }

        let (length, prompt_time) =
            (self.engine.length(self.conversation)? as usize, first_token.unwrap_or(time));
        let prompt_length = fed.len().min(length);
        let prompt_tokens =
            if decoder_start.is_some() { prompt.tokens.len() } else { prompt_length - cached_tokens };
        let timings = Timings {
            cached_tokens,
            prompt: Rate { tokens: prompt_tokens, time: prompt_time },
            generation: Rate { tokens: length - prompt_length, time: time - prompt_time },
        };
        Ok(Reply { text, tokens: self.history[fed.len()..].to_vec(), finish, timings })
    }

    /// Starts the conversation afresh, with an encoder's reading of `prompt`.
    fn encode(&mut self, prompt: &[u32], decoder_start: &[u32]) -> Result<(), Error> {
        self.engine.remove(self.conversation)?;
        self.conversation = self.engine.create();
        decoder_start.clone_into(&mut self.history);
        Ok(self.engine.encode(self.conversation, ENCODER, Inputs::Tokens(prompt))?)
    }

    /// Cuts the conversation back to what it shares with `prompt`, and returns that length.
    fn reuse(&mut self, prompt: &[u32]) -> Result<usize, Error> {
        let held = &self.history[..self.engine.length(self.conversation)? as usize];
        let shared = held.iter().zip(prompt).take_while(|(old, new)| old == new).count();
        // The last token is always computed, for its logits.
        let kept = self.engine.rewind_or_clear(self.conversation, shared.min(prompt.len() - 1) as u32)?;
        prompt.clone_into(&mut self.history);
        Ok(kept as usize)
    }
}
