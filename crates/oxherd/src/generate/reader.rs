//! Turns one request's tokens into its reply, and steers its sampler by what they say.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    time::{Duration, Instant},
};

use oxherd_engine::{Finish, Usage};
use oxherd_sampling::{Constraint, Grammar, Sampler, StopStrings, log_probabilities};
use oxherd_text::{Decoder, Delta, ReplyParser};

use super::{Event, GenerateOptions, Rate, Reply, Timings};
use crate::{Error, Form, Prompt, Text};

type Receive<'a> = dyn FnMut(Event) -> ControlFlow<()> + 'a;

pub struct Reader {
    decoder: Decoder,
    parser: Option<ReplyParser>,
    stops: StopStrings,
    /// A constraint that waits for the content to begin.
    deferred: Option<Grammar>,
    /// The tokens of reasoning that are left, and those that close it.
    budget: Option<usize>,
    end_of_reasoning: Vec<u32>,
    alternatives: Option<usize>,
    prompt_length: usize,
    began: Instant,
    first_token: Option<Duration>,
    failure: Option<Error>,
    reply: Reply,
}

impl Reader {
    /// Also gives `sampler` the reply's constraint. An `encoded` prompt is not what the reply continues.
    pub fn new(
        text: &Text,
        prompt: &Prompt,
        encoded: bool,
        options: &GenerateOptions,
        sampler: &mut Sampler,
    ) -> Result<Self, Error> {
        let (decoder, turn) = match &prompt.form {
            Form::Turn(turn) => (turn.decoder(), Some(turn)),
            Form::Continuation if !encoded => (Decoder::continuation(text.tokenizer(), &prompt.tokens), None),
            Form::Continuation | Form::Message => (Decoder::reply(text.tokenizer()), None),
        };
        if let Some(calls) = turn.and_then(|turn| turn.grammar()) {
            if options.constraint.is_some() {
                return Err(Error::ConstraintWithTools);
            }
            sampler.constrain(&Constraint::Lark(calls.to_owned()))?;
        }
        let mut reader = Self {
            decoder: decoder.show_control(options.show_special),
            parser: turn.map(|turn| turn.parser()),
            stops: StopStrings::new(&options.stop),
            deferred: options
                .constraint
                .as_ref()
                .map(|constraint| constraint.compile(text.vocabulary()))
                .transpose()?,
            budget: options.reasoning_budget,
            end_of_reasoning: turn.map_or_else(Vec::new, |turn| turn.end_of_reasoning().to_vec()),
            alternatives: options.log_probabilities,
            prompt_length: prompt.tokens.len(),
            began: Instant::now(),
            first_token: None,
            failure: None,
            reply: Reply {
                text: String::new(),
                reasoning: None,
                tool_calls: Vec::new(),
                tokens: Vec::new(),
                finish: Finish::Cancelled,
                stop: None,
                log_probabilities: Vec::new(),
                prompt_log_probabilities: Vec::new(),
                usage: Usage::default(),
                timings: Timings::default(),
            },
        };
        reader.steer(sampler).map(|()| reader)
    }

    /// Takes one of the prompt's tokens.
    pub fn score(&mut self, token: u32, logits: &[f32]) -> ControlFlow<()> {
        match log_probabilities(logits, token, self.alternatives.unwrap_or(0)) {
            Ok(found) => self.reply.prompt_log_probabilities.push(found),
            Err(error) => return self.fail(error.into()),
        }
        Continue(())
    }

    /// Takes one of the reply's.
    pub fn read(
        &mut self,
        token: u32,
        logits: &[f32],
        sampler: &mut Sampler,
        receive: &mut Receive,
    ) -> ControlFlow<()> {
        self.try_read(token, logits, sampler, receive).unwrap_or_else(|error| self.fail(error))
    }

    fn fail(&mut self, error: Error) -> ControlFlow<()> {
        self.failure = Some(error);
        Break(())
    }

    fn try_read(
        &mut self,
        token: u32,
        logits: &[f32],
        sampler: &mut Sampler,
        receive: &mut Receive,
    ) -> Result<ControlFlow<()>, Error> {
        self.first_token.get_or_insert_with(|| self.began.elapsed());
        self.reply.tokens.push(token);
        self.reply
            .log_probabilities
            .extend(self.alternatives.map(|top| log_probabilities(logits, token, top)).transpose()?);
        if self.is_reasoning() {
            self.budget = self.budget.map(|left| left.saturating_sub(1));
        }
        let piece = self.decoder.push(token)?.to_owned();
        let (is_whole, deltas) = (!piece.is_empty(), self.parse(piece)?);
        // Nothing can be put into the middle of a character.
        if is_whole {
            self.steer(sampler)?;
        }
        let stopped = receive(Event::Token(token, self.reply.log_probabilities.last())).is_break();
        let stopped = stopped || self.deliver(deltas, receive).is_break() || self.stops.matched().is_some();
        Ok(if stopped { Break(()) } else { Continue(()) })
    }

    fn is_reasoning(&self) -> bool {
        self.parser.as_ref().is_some_and(ReplyParser::is_reasoning)
    }

    fn parse(&mut self, piece: String) -> Result<Vec<Delta>, Error> {
        Ok(match &mut self.parser {
            Some(parser) => parser.push(&piece)?,
            None => vec![Delta::Content(piece)],
        })
    }

    fn steer(&mut self, sampler: &mut Sampler) -> Result<(), Error> {
        if self.budget == Some(0) && self.is_reasoning() {
            sampler.force(&self.end_of_reasoning);
        }
        if self.parser.as_ref().is_some_and(ReplyParser::is_before_content) {
            return Ok(());
        }
        if let Some(grammar) = self.deferred.take() {
            if self.parser.as_ref().is_some_and(|parser| !parser.message().content.is_empty()) {
                return Err(Error::Unconstrained);
            }
            sampler.follow(Some(grammar));
        }
        Ok(())
    }

    /// Passes on all but a stop string and what follows it.
    fn deliver(&mut self, deltas: Vec<Delta>, receive: &mut Receive) -> ControlFlow<()> {
        for delta in deltas {
            let (content, other) = match delta {
                Delta::Content(text) => (self.stops.push(&text), None),
                other => (self.stops.finish(), Some(other)),
            };
            self.release(content, receive)?;
            other
                .filter(|_| self.stops.matched().is_none())
                .map_or(Continue(()), |delta| receive(Event::Delta(delta)))?;
        }
        Continue(())
    }

    fn release(&mut self, content: String, receive: &mut Receive) -> ControlFlow<()> {
        self.reply.text += &content;
        if content.is_empty() { Continue(()) } else { receive(Event::Delta(Delta::Content(content))) }
    }

    /// Releases the text that was held back, and makes the reply.
    pub fn finish(
        mut self,
        finish: Result<Finish, oxherd_engine::Error>,
        usage: Usage,
        receive: &mut Receive,
    ) -> Result<Reply, Error> {
        let (finish, time) = (self.failure.take().map_or(Ok(finish?), Err)?, self.began.elapsed());
        if finish == Finish::Stop && self.deferred.is_some() {
            return Err(Error::Unconstrained);
        }
        if finish != Finish::Cancelled {
            let piece = self.decoder.finish().to_owned();
            let mut deltas = self.parse(piece)?;
            match self.parser.as_mut().map(ReplyParser::finish) {
                Some(Ok(rest)) => deltas.extend(rest),
                Some(Err(error)) if finish == Finish::Stop => return Err(error.into()),
                // A call that a limit cut short is left out, and the finish says why.
                Some(Err(_)) | None => {}
            }
            if self.deliver(deltas, receive).is_continue() {
                let held = self.stops.finish();
                let _ = self.release(held, receive);
            }
        }

        let Self { mut reply, parser, stops, prompt_length, first_token, .. } = self;
        if let Some(message) = parser.as_ref().map(ReplyParser::message) {
            (reply.reasoning, reply.tool_calls) = (message.reasoning.clone(), message.tool_calls.clone());
        }
        reply.stop = stops.matched().map(String::from);
        (reply.finish, reply.usage) = (if reply.stop.is_some() { Finish::Stop } else { finish }, usage);
        let (chosen, waited) =
            (reply.tokens.len() + usize::from(finish == Finish::Stop), first_token.unwrap_or(time));
        let computed =
            if chosen == 0 && finish == Finish::Cancelled { 0 } else { prompt_length - usage.cached };
        reply.timings = Timings {
            prompt: Rate { tokens: computed, time: waited },
            generation: Rate { tokens: chosen.saturating_sub(1), time: time - waited },
        };
        Ok(reply)
    }
}
