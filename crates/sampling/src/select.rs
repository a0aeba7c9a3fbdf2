//! Finds the likeliest tokens in one pass over the logits.

use std::cmp::Ordering;

use crate::Error;

/// Logits compared at once. Most groups hold nothing above the threshold and cost a few vector compares.
const GROUP: usize = 32;

/// A token that may still be chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// The token.
    pub id: u32,
    /// Its logit, as the samplers so far have left it.
    pub logit: f32,
}

/// Likeliest first, and the lowest id among equals.
pub(crate) fn by_rank(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.total_cmp(&a.logit).then(a.id.cmp(&b.id))
}

/// Hands `visit` each token above `threshold`, in id order. It returns the threshold from there on.
#[inline(always)]
#[expect(clippy::neg_cmp_op_on_partial_ord, reason = "a NaN must count as above every threshold")]
fn scan(logits: &[f32], mut threshold: f32, mut visit: impl FnMut(Candidate) -> f32) -> Result<(), Error> {
    let mut look = |group: &[f32], first: usize, threshold: &mut f32| {
        for (offset, &logit) in group.iter().enumerate() {
            if !(logit <= *threshold) {
                let id = (first + offset) as u32;
                if !logit.is_finite() {
                    return Err(Error::BadLogit { token: id, value: logit });
                }
                // Adding zero turns -0 into +0, so that the two tie.
                *threshold = visit(Candidate { id, logit: logit + 0.0 });
            }
        }
        Ok(())
    };
    let (groups, rest) = logits.as_chunks::<GROUP>();
    for (index, group) in groups.iter().enumerate() {
        if group.iter().fold(false, |any, &logit| any | !(logit <= threshold)) {
            look(group, index * GROUP, &mut threshold)?;
        }
    }
    look(rest, groups.len() * GROUP, &mut threshold)
}

/// The likeliest token.
pub(crate) fn best(logits: &[f32]) -> Result<Candidate, Error> {
    let mut best = None;
    scan(logits, f32::NEG_INFINITY, |candidate| best.insert(candidate).logit)?;
    best.ok_or(Error::NoCandidate)
}

/// Fills `kept` with the `k` likeliest possible tokens, by rank. There is at least one.
pub(crate) fn top(logits: &[f32], k: usize, kept: &mut Vec<Candidate>) -> Result<(), Error> {
    let k = k.min(logits.len());
    kept.clear();
    kept.reserve(2 * k);
    let mut threshold = f32::NEG_INFINITY;
    scan(logits, threshold, |candidate| {
        kept.push(candidate);
        // Halving a buffer of 2k costs O(k), so even ascending logits take linear time.
        if kept.len() == 2 * k {
            threshold = kept.select_nth_unstable_by(k - 1, by_rank).1.logit;
            kept.truncate(k);
        }
        threshold
    })?;
    kept.sort_unstable_by(by_rank);
    kept.truncate(k);
    if kept.is_empty() { Err(Error::NoCandidate) } else { Ok(()) }
}

/// Fills `kept` with the possible tokens whose logit is at least `floor`, in id order.
pub(crate) fn at_least(logits: &[f32], floor: f32, kept: &mut Vec<Candidate>) -> Result<(), Error> {
    kept.clear();
    kept.reserve(logits.len());
    let threshold = floor.next_down();
    scan(logits, threshold, |candidate| {
        kept.push(candidate);
        threshold
    })
}
