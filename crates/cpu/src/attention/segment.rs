//! Attention of a few queries over one segment of one head's keys.
//!
//! The softmax is cut into segments at fixed places of the sequence. Each segment gives a partial
//! result, and partial results are merged in order. A query's arithmetic is the same whichever
//! queries share its loads, and whichever threads take its segments.

use std::ops::Range;

use oxherd_graph::PAGE;

use super::cache::{CacheLayout, Page};
use crate::simd::{LANES, Lanes, Simd, vectorized};

/// The number of pages, and of places, in a segment.
pub const PAGES: usize = 4;
pub const SEGMENT: usize = PAGES * PAGE;
/// The most queries that share each load of a key or value.
pub const QUERIES: usize = 6;

/// Each query's score, and then its weight, for every place of a segment.
pub type Scores = [[Lanes; SEGMENT / LANES]; QUERIES];

/// The number of vectors in a partial result: the weighted sum of the values, and then one whose
/// first two lanes are the highest score and the sum of the weights.
pub fn partial_len(layout: &CacheLayout) -> usize {
    layout.value_vectors() + 1
}

/// Makes a partial result that of one key with this score and a value of zero, or of no key at all.
pub fn start(partial: &mut [Lanes], score: Option<f32>) {
    partial.fill([0.0; LANES]);
    let totals = &mut partial[partial.len() - 1];
    (totals[0], totals[1]) = score.map_or((f32::MIN, 0.0), |score| (score, 1.0));
}

/// Merges the partial result of the next segment into `total`.
#[inline(always)]
pub fn merge<S: Simd>(s: S, total: &mut [Lanes], next: &[Lanes]) {
    let last = total.len() - 1;
    let ([old_highest, old_sum, ..], [highest, sum, ..]) = (total[last], next[last]);
    let top = old_highest.max(highest);
    let mut exponents = [0.0; LANES];
    (exponents[0], exponents[1]) = (old_highest - top, highest - top);
    let [old_factor, factor, ..] = s.to_array(s.exp2(s.load(&exponents)));
    for (total, next) in total[..last].iter_mut().zip(next) {
        *total =
            s.to_array(s.mul_add(s.load(total), s.splat(old_factor), s.mul(s.load(next), s.splat(factor))));
    }
    (total[last][0], total[last][1]) = (top, old_sum * old_factor + sum * factor);
}

/// Writes the result of a query whose segments are all merged.
#[inline(always)]
pub fn finish<S: Simd>(s: S, total: &[Lanes], output: &mut [f32]) {
    let inverse = s.splat(1.0 / total[total.len() - 1][1]);
    for (total, output) in total.iter().zip(output.chunks_mut(LANES)) {
        s.store_some(s.mul(s.load(total), inverse), output);
    }
}

/// Changes the scores of one of a set's queries, for every place of the segment.
pub type Adjust<'a> = dyn Fn(usize, &mut [f32]) + 'a;

/// One segment of one head, and up to [`QUERIES`] queries.
pub struct Segment<'a> {
    pub layout: &'a CacheLayout,
    pub pages: &'a [Page<'a>; PAGES],
    /// For each column, each query's value times the scale of the scores, in powers of two.
    pub queries: &'a [[f32; QUERIES]],
    /// The places of the segment that each query sees.
    pub seen: &'a [Range<usize>],
    pub adjust: Option<&'a Adjust<'a>>,
}

impl Segment<'_> {
    /// Writes a partial result for each query that sees any of the segment.
    pub fn attend<S: Simd>(&self, s: S, scores: &mut Scores, partials: &mut [Lanes]) {
        let Some(places) = self.score(s, scores) else { return };
        let length = partial_len(self.layout);
        vectorized!(s, {
            for (query, seen) in self.seen.iter().enumerate() {
                if let Some(adjust) = self.adjust {
                    adjust(query, scores[query].as_flattened_mut());
                }
                let totals = &mut partials[query * length + length - 1];
                (totals[0], totals[1]) = weigh(s, &mut scores[query], blocks(&places), seen.clone());
            }
        });
        self.mix(s, &places, scores, partials);
    }
}

/// The blocks of 16 that hold these places.
#[inline(always)]
pub fn blocks(places: &Range<usize>) -> Range<usize> {
    places.start / LANES..places.end.div_ceil(LANES)
}

/// Turns the scores in `blocks` into weights, which are exactly zero outside `seen`. Returns the
/// highest score and the sum of the weights.
#[inline(always)]
fn weigh<S: Simd>(s: S, scores: &mut [Lanes], blocks: Range<usize>, seen: Range<usize>) -> (f32, f32) {
    let (start, end) = (blocks.start * LANES, blocks.end * LANES);
    let seen = if seen.is_empty() { start..start } else { seen };
    scores.as_flattened_mut()[start..seen.start].fill(f32::NEG_INFINITY);
    scores.as_flattened_mut()[seen.end..end].fill(f32::NEG_INFINITY);

    let mut highest = s.splat(f32::MIN);
    for scores in &scores[blocks.clone()] {
        highest = s.max(s.load(scores), highest);
    }
    let highest = s.largest(highest);
    let mut sum = s.zero();
    for scores in &mut scores[blocks] {
        let weights = s.exp2(s.sub(s.load(scores), s.splat(highest)));
        *scores = s.to_array(weights);
        sum = s.add(sum, weights);
    }
    (highest, s.sum(sum))
}
