//! Guesses with the draft head that is part of the model.

use super::{Draft, Drafter, GRADES, Target, by_probability, likeliest};
use crate::{Error, RequestId};

/// Drafts the likeliest tokens of [`Engine::guess`](crate::Engine::guess).
pub struct OwnHead;

impl Drafter for OwnHead {
    fn propose(&mut self, target: &mut Target, draft: &mut Draft) -> Result<(), Error> {
        target.engine.guess(target.sequence, draft.text()[draft.text().len() - 1], draft.room(), |logits| {
            let (token, grade) = likeliest(logits);
            draft.offer(token, grade).then_some(token)
        })
    }

    fn priors(&self) -> [f32; GRADES] {
        by_probability()
    }

    fn always_guesses(&self) -> bool {
        true
    }

    fn forget(&mut self, _: RequestId, _: &[u32]) {}
}
