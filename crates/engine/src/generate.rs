//! Samples replies for several sequences at once.

use std::{ops::ControlFlow, slice};

use oxherd_sampling::{Sampler, Settings};

use crate::{Engine, Error, Run, SequenceId, Wanted};

/// One reply to generate.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The sequence to continue. It ends up with the prompt and all but the last token sampled.
    pub sequence: SequenceId,
    /// The tokens that follow what the sequence holds. There must be at least one.
    pub prompt: &'a [u32],
    /// How tokens are chosen.
    pub sampling: Settings,
    /// The most tokens in the reply.
    pub limit: Option<usize>,
    /// Tokens that end the reply, and are no part of it.
    pub stop: &'a [u32],
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The model chose a stop token.
    Stop,
    /// The reply has as many tokens as were allowed.
    Limit,
    /// The context is full.
    Context,
    /// The caller's callback ended it.
    Cancelled,
}

/// A reply that is still going.
struct Reply {
    request: usize,
    /// The token to feed next, once the prompt is in.
    last: Option<u32>,
    length: usize,
}

impl Engine {
    /// Generates replies side by side, each exactly as it would come alone, and says why each ended.
    ///
    /// `receive` gets a request's index with each of its tokens, and ends that reply by breaking.
    pub fn generate(
        &mut self,
        requests: &[Request],
        mut receive: impl FnMut(usize, u32) -> ControlFlow<()>,
    ) -> Result<Vec<Finish>, Error> {
        let mut samplers = Vec::new();
        for request in requests {
            self.check(Run::tokens(request.sequence, request.prompt, Wanted::Last))?;
            samplers.push(Sampler::new(request.sampling)?);
        }
        let mut finishes = vec![Finish::Limit; requests.len()];
        let going = (0..requests.len()).filter(|&index| requests[index].limit != Some(0));
        let mut replies: Vec<_> = going.map(|request| Reply { request, last: None, length: 0 }).collect();
        let mut sampled = Vec::with_capacity(replies.len());

        while !replies.is_empty() {
            let runs = replies.iter().map(|reply| {
                let request = &requests[reply.request];
                let tokens = reply.last.as_ref().map_or(request.prompt, slice::from_ref);
                Run::tokens(request.sequence, tokens, Wanted::Last)
            });
            self.step(runs, |piece| {
                if !piece.logits.is_empty() {
                    let place = piece.places.end;
                    sampled.push((samplers[replies[piece.run].request].sample(piece.logits, place), place));
                }
                ControlFlow::Continue(())
            })?;

            let mut kept = 0;
            for (index, (token, place)) in sampled.drain(..).enumerate() {
                let (token, request, length) = (token?, replies[index].request, replies[index].length + 1);
                finishes[request] = if requests[request].stop.contains(&token) {
                    Finish::Stop
                } else if receive(request, token).is_break() {
                    Finish::Cancelled
                } else if requests[request].limit == Some(length) {
                    Finish::Limit
                } else if place == self.context() {
                    Finish::Context
                } else {
                    replies[kept] = Reply { request, last: Some(token), length };
                    kept += 1;
                    continue;
                };
            }
            replies.truncate(kept);
        }
        Ok(finishes)
    }
}
