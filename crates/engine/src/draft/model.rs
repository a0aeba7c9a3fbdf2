//! Guesses by running a smaller model with the same vocabulary.

use std::{collections::HashMap, ops::ControlFlow};

use super::{Draft, Drafter, GRADES, Target, by_probability, likeliest};
use crate::{Engine, Error, RequestId, Run, SequenceId, Wanted, scheduler::common_length};

/// Drafts a smaller model's likeliest tokens.
pub struct DraftModel {
    engine: Engine,
    /// Each request's sequence, which holds no drafts, with its tokens.
    sequences: HashMap<RequestId, (SequenceId, Vec<u32>)>,
    /// That of the last request to end, for the next turn of its conversation.
    spare: Option<(SequenceId, Vec<u32>)>,
}

impl DraftModel {
    /// Drafts with this engine's model.
    pub fn new(engine: Engine) -> Self {
        Self { engine, sequences: HashMap::new(), spare: None }
    }
}

/// Feeds tokens, and returns the likeliest next one with its probability as a grade.
fn guess(engine: &mut Engine, sequence: SequenceId, tokens: &[u32]) -> Result<(u32, usize), Error> {
    let mut best = (0, 0);
    engine.step([Run::tokens(sequence, tokens, Wanted::Last)], |piece| {
        best = likeliest(piece.logits);
        ControlFlow::Continue(())
    })?;
    Ok(best)
}

impl Drafter for DraftModel {
    fn propose(&mut self, target: &mut Target, draft: &mut Draft) -> Result<(), Error> {
        let (engine, text) = (&mut self.engine, draft.text());
        let fresh = || self.spare.take().unwrap_or_else(|| (engine.create(), Vec::new()));
        let (sequence, held) = self.sequences.entry(target.request).or_insert_with(fresh);
        let kept = common_length(held, &text[..text.len() - 1]);
        held.truncate(engine.rewind_or_clear(*sequence, kept as u32)? as usize);
        let unseen = &text[held.len()..];
        // Text that is too long for it, or has a token that it lacks, gets no draft.
        if text.len() > engine.context() as usize || engine.check_tokens(unseen).is_err() {
            return Ok(());
        }
        let (mut token, mut grade) = guess(engine, *sequence, unseen)?;
        held.extend_from_slice(unseen);

        // The guesses go to a fork, since not every model can take them back.
        let fork = engine.fork(*sequence)?;
        let mut go_on = || {
            while draft.offer(token, grade) && draft.text().len() <= engine.context() as usize {
                (token, grade) = guess(engine, fork, &[token])?;
            }
            Ok(())
        };
        go_on().and(engine.remove(fork))
    }

    fn priors(&self) -> [f32; GRADES] {
        by_probability()
    }

    fn always_guesses(&self) -> bool {
        true
    }

    fn forget(&mut self, request: RequestId, _: &[u32]) {
        if let Some((old, _)) = self.sequences.remove(&request).and_then(|latest| self.spare.replace(latest))
        {
            self.engine.remove(old).expect("only this drafter removes its sequences");
        }
    }
}
