//! Guesses that the text goes on as it did after the longest earlier match of its end.

use std::collections::HashMap;

use super::{Draft, Drafter, GRADES, Target};
use crate::{Error, RequestId};

/// The lengths of the n-grams that are indexed, longest first.
const ORDERS: [usize; 3] = [8, 3, 1];
/// How many of an n-gram's latest occurrences are compared.
const CANDIDATES: usize = 8;
/// The shortest match of each grade.
const LENGTHS: [usize; GRADES] = [1, 2, 3, 4, 5, 7, 10, 14, 22, 40];

/// Drafts from each request's own prompt and reply. It takes no model and next to no time.
#[derive(Default)]
pub struct Lookup(HashMap<RequestId, Index>);

/// A place is where an n-gram ends, and so where the token that followed it is.
#[derive(Default)]
struct Index {
    /// The latest place of each n-gram's hash.
    latest: HashMap<u64, u32>,
    /// For each place and order, the place before it with the same hash, or zero.
    earlier: Vec<[u32; ORDERS.len()]>,
    /// How far behind the end the last match was. An edit leaves the text after it at that distance.
    distance: usize,
}

fn hash(text: &[u32], place: usize, order: usize) -> Option<u64> {
    let gram = &text[place.checked_sub(order)?..place];
    Some(gram.iter().fold(order as u64, |hash, &token| {
        (hash.rotate_left(29) ^ u64::from(token)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }))
}

impl Index {
    fn extend(&mut self, text: &[u32]) {
        for place in self.earlier.len()..text.len() {
            let insert = |order| self.latest.insert(hash(text, place, order)?, place as u32);
            self.earlier.push(ORDERS.map(insert).map(Option::unwrap_or_default));
        }
    }

    /// The length and the place of the best match for the text's end.
    fn best(&self, text: &[u32]) -> Option<(usize, usize)> {
        let places = ORDERS.iter().enumerate().flat_map(|(index, &order)| {
            let latest = hash(text, text.len(), order).and_then(|hash| self.latest.get(&hash).copied());
            let earlier =
                move |&place: &u32| Some(self.earlier[place as usize][index]).filter(|&place| place > 0);
            std::iter::successors(latest, earlier).take(CANDIDATES).map(|place| place as usize)
        });
        let continued = text.len().checked_sub(self.distance).filter(|_| self.distance > 0);
        let length = |place: usize| {
            let pairs = text[..place].iter().rev().zip(text.iter().rev());
            pairs.take(LENGTHS[GRADES - 1]).take_while(|(a, b)| a == b).count()
        };
        // Of equal matches the first stays: the one that was being followed, or else the latest.
        let matches = continued.into_iter().chain(places).map(|place| (length(place), place));
        matches
            .filter(|&(length, _)| length > 0)
            .reduce(|best, next| if next.0 > best.0 { next } else { best })
    }
}

impl Drafter for Lookup {
    fn propose(&mut self, target: &mut Target, draft: &mut Draft) -> Result<(), Error> {
        let index = self.0.entry(target.request).or_default();
        index.extend(draft.text());
        let Some((mut length, mut place)) = index.best(draft.text()) else { return Ok(()) };
        if length >= ORDERS[0] {
            index.distance = draft.text().len() - place;
        }
        // A match may run on into the draft itself, which repeats it.
        while draft.offer(draft.text()[place], LENGTHS.partition_point(|&least| least <= length) - 1) {
            (length, place) = (length + 1, place + 1);
        }
        Ok(())
    }

    fn priors(&self) -> [f32; GRADES] {
        [0.12, 0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.87, 0.93, 0.97]
    }

    fn forget(&mut self, request: RequestId, _: &[u32]) {
        self.0.remove(&request);
    }
}
