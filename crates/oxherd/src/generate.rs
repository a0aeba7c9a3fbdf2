//! Replies, streamed as text: one at a time, or many side by side.

mod fields;
mod options;
mod reader;
mod reply;

use std::{collections::HashMap, ops::ControlFlow};

pub use options::{GenerateOptions, MakeStage};
use oxherd_engine::{Request, RequestId};
use oxherd_models::ENCODER;
use oxherd_sampling::Sampler;
use oxherd_text::{Delta, Message};
pub(crate) use reader::Reader;
pub use reply::{Event, Rate, Reply, Timings};

use crate::{Error, Model, Prompt};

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
    /// `receive` gets the content as it comes, in whole characters and without any reasoning or calls. It ends the
    /// reply by breaking.
    pub fn generate(
        &mut self,
        prompt: &Prompt,
        options: &GenerateOptions,
        mut receive: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        let mut replies = self.run_all([(prompt, options)], |event| match event {
            Event::Delta(Delta::Content(text)) => receive(&text),
            _ => ControlFlow::Continue(()),
        })?;
        replies.remove(0)
    }

    /// Generates replies side by side, each exactly as it would come alone. One that fails stops no other.
    pub fn generate_all<'a>(
        &mut self,
        requests: impl IntoIterator<Item = (&'a Prompt, &'a GenerateOptions)>,
    ) -> Result<Vec<Result<Reply, Error>>, Error> {
        self.run_all(requests, |_| ControlFlow::Continue(()))
    }

    /// Generates `count` replies to a prompt, which is computed once. See [`GenerateOptions::for_sample`].
    pub fn samples(
        &mut self,
        prompt: &Prompt,
        options: &GenerateOptions,
        count: usize,
    ) -> Result<Vec<Reply>, Error> {
        let each =
            (0..count).map(|index| options.for_sample(self.text()?, index)).collect::<Result<Vec<_>, _>>()?;
        self.generate_all(each.iter().map(|options| (prompt, options)))?.into_iter().collect()
    }

    fn run_all<'a>(
        &mut self,
        requests: impl IntoIterator<Item = (&'a Prompt, &'a GenerateOptions)>,
        mut receive: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Vec<Result<Reply, Error>>, Error> {
        if !self.is_idle() {
            return Err(Error::Busy);
        }
        let ids: Vec<_> =
            requests.into_iter().map(|(prompt, options)| self.submit(prompt, options)).collect();
        let mut replies = HashMap::new();
        while !self.is_idle() {
            self.step(|id, event| {
                let Event::Finished(reply) = event else { return receive(event) };
                replies.insert(id, reply.map(|reply| *reply));
                ControlFlow::Continue(())
            })?;
        }
        Ok(ids.into_iter().map(|id| replies.remove(&id?).expect("every request has a last event")).collect())
    }

    /// Queues a reply for [`step`](Self::step) to generate, or says why it could not be generated even alone.
    pub fn submit(&mut self, prompt: &Prompt, options: &GenerateOptions) -> Result<RequestId, Error> {
        oxherd_engine::check_context(prompt.tokens.len(), self.context())?;
        oxherd_engine::check_tokens(&prompt.tokens, self.info().vocabulary)?;
        let (text, start) = (self.text()?, self.decoder_start());
        if start.is_some() && options.score_prompt {
            return Err(Error::EncoderDecoder("score its prompt"));
        }
        let fed = start.map_or_else(|| prompt.tokens.clone(), |token| vec![token]);
        let mut sampler = Sampler::new(options.sampling_for(text)?, text.vocabulary(), &fed)?;
        options.stages.iter().for_each(|make| sampler.add(make()));
        let reader = Reader::new(text, prompt, start.is_some(), options, &mut sampler)?;
        // A model that begins every text with a token of its own does badly without it.
        let least_kept = usize::from(start.is_some() || fed.first().copied() == text.tokenizer().bos());
        let request = Request {
            limit: options.limit,
            stop: text.tokenizer().end_of_generation().to_vec(),
            shift_keeping: options.shift_keeping.map(|keep| keep.max(least_kept)),
            score_prompt: options.score_prompt,
            encoder: start.map(|_| (ENCODER, prompt.tokens.clone())),
            ..Request::new(fed, sampler)
        };
        let id = self.scheduler.submit(&self.engine, request)?;
        self.readers.insert(id, reader);
        Ok(id)
    }

    /// Moves every request on by one step of the model. `receive` hears of each one's progress, and cancels it by
    /// breaking. A request's own failure is its last event.
    pub fn step(
        &mut self,
        mut receive: impl FnMut(RequestId, Event) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        Ok(self.scheduler.step(&mut self.engine, |id, event| {
            let (receive, lost) =
                (&mut |event: Event| receive(id, event), "each request has a reader until it ends");
            match event {
                oxherd_engine::Event::Scored(token, logits) => {
                    self.readers.get_mut(&id).expect(lost).score(token, logits)
                }
                oxherd_engine::Event::Token(token, logits, sampler) => {
                    self.readers.get_mut(&id).expect(lost).read(token, logits, sampler, receive)
                }
                oxherd_engine::Event::Finished(finish, usage) => {
                    let reply = self.readers.remove(&id).expect(lost).finish(finish, usage, receive);
                    receive(Event::Finished(reply.map(Box::new)))
                }
            }
        })?)
    }

    /// Ends a request. The next step does no more work for it, and gives its last event.
    pub fn cancel(&mut self, id: RequestId) {
        self.scheduler.cancel(id);
    }

    /// Whether every request has had its last event.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }
}
