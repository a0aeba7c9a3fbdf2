//! Attention of a few queries over one segment of one head's keys.
//!
//! The softmax is cut into segments at fixed places of the sequence. Each segment gives a partial
//! result, and partial results are merged in order. A query's arithmetic is the same whichever
//! queries share its loads, and whichever threads take its segments.

use std::{array, ops::Range};

use oxherd_graph::PAGE;

use super::cache::{BLOCKS, CacheLayout, Halves};
use crate::simd::{LANES, Lanes, Simd, vectorized};

/// The number of pages, and of places, in a segment.
pub const PAGES: usize = 4;
pub const SEGMENT: usize = PAGES * PAGE;
/// The most queries that share each load of a key or value.
pub const QUERIES: usize = 6;

/// Each query's score, and then its weight, for every place of a segment.
pub type Scores = [[Lanes; SEGMENT / LANES]; QUERIES];

/// One head's part of one page.
#[derive(Clone, Copy, Default)]
pub struct Page<'a> {
    pub keys: &'a [Halves],
    pub values: &'a [Halves],
    /// The distance in bytes to the same part of the next segment that this thread will read.
    pub ahead: isize,
}

/// The number of vectors in a partial result: the weighted sum of the values, and then one whose
/// first two lanes are the highest score and the sum of the weights.
pub fn partial_len(layout: CacheLayout) -> usize {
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
    pub layout: CacheLayout,
    pub pages: &'a [Page<'a>; PAGES],
    /// For each column, each query's value times the scale of the scores, in powers of two.
    pub queries: &'a [[f32; QUERIES]],
    /// The places of the segment that each query sees.
    pub seen: &'a [Range<usize>],
    pub adjust: Option<&'a Adjust<'a>>,
}

/// Evaluates `$body` with the number of queries as a constant.
macro_rules! for_count {
    ($count:expr, $name:ident => $body:expr) => {
        for_count!($count, $name => $body, 1 2 3 4 5 6)
    };
    ($count:expr, $name:ident => $body:expr, $($each:literal)*) => {
        match $count {
            $($each => {
                const $name: usize = $each;
                $body
            })*
            count => unreachable!("{count} queries"),
        }
    };
}

impl Segment<'_> {
    /// Writes each query's scores of the places that it sees, and no more.
    pub fn only_score<S: Simd>(&self, s: S, scores: &mut Scores) {
        for_count!(self.seen.len(), Q => vectorized!(s, _ = self.score_seen::<S, Q>(s, scores)));
    }

    /// Writes a partial result for each query that sees any of the segment.
    pub fn attend<S: Simd>(&self, s: S, scores: &mut Scores, partials: &mut [Lanes]) {
        for_count!(self.seen.len(), Q => vectorized!(s, self.run::<S, Q>(s, scores, partials)));
    }

    /// Scores the places that any of the queries sees, and returns them with their blocks.
    #[inline(always)]
    fn score_seen<S: Simd, const Q: usize>(&self, s: S, scores: &mut Scores) -> Option<[Range<usize>; 2]> {
        let seen = self.seen.iter().filter(|seen| !seen.is_empty());
        let places = seen.cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        let blocks = places.start / LANES..places.end.div_ceil(LANES);

        // Both products take as many vectors at a time as the registers allow.
        let mut block = blocks.start;
        while block < blocks.end {
            block += match (blocks.end - block).min(BLOCKS - block % BLOCKS) {
                4.. if const { 4 * Q < S::ACCUMULATORS } => self.score::<S, Q, 4>(s, block, scores),
                2.. if const { 2 * Q < S::ACCUMULATORS } => self.score::<S, Q, 2>(s, block, scores),
                _ => self.score::<S, Q, 1>(s, block, scores),
            };
        }
        Some([places, blocks])
    }

    #[inline(always)]
    fn run<S: Simd, const Q: usize>(&self, s: S, scores: &mut Scores, partials: &mut [Lanes]) {
        let Some([places, blocks]) = self.score_seen::<S, Q>(s, scores) else { return };
        let length = partial_len(self.layout);
        for query in 0..Q {
            if let Some(adjust) = self.adjust {
                adjust(query, scores[query].as_flattened_mut());
            }
            let seen = self.seen[query].clone();
            let totals = &mut partials[query * length + length - 1];
            (totals[0], totals[1]) = weigh(s, &mut scores[query], blocks.clone(), seen);
        }

        let mut vector = 0;
        while vector < length - 1 {
            vector += match length - 1 - vector {
                4.. if const { 4 * Q < S::ACCUMULATORS } => {
                    self.mix::<S, Q, 4>(s, &places, vector, scores, partials)
                }
                2.. if const { 2 * Q < S::ACCUMULATORS } => {
                    self.mix::<S, Q, 2>(s, &places, vector, scores, partials)
                }
                _ => self.mix::<S, Q, 1>(s, &places, vector, scores, partials),
            };
        }
    }

    /// What to prefetch while reading one of a page's `per_page` runs of keys or of values.
    ///
    /// Consecutive runs take different pages of the next segment, if it has them all: memory serves
    /// four distant streams about a third faster than four that lie side by side.
    #[inline(always)]
    fn ahead(
        &self,
        page: usize,
        run: usize,
        per_page: usize,
        length: usize,
        part: impl for<'p> Fn(&Page<'p>) -> &'p [Halves],
    ) -> *const Halves {
        let whole = self.pages.iter().all(|page| page.ahead != 0 && !page.keys.is_empty());
        let index = page * per_page + run;
        let (page, run) = if whole { (index % PAGES, index / PAGES) } else { (page, run) };
        part(&self.pages[page])
            .as_ptr()
            .wrapping_add(run * length)
            .wrapping_byte_offset(self.pages[page].ahead)
    }

    /// Scores `V` blocks of keys, which lie in one page, and returns `V`.
    #[inline(always)]
    fn score<S: Simd, const Q: usize, const V: usize>(
        &self,
        s: S,
        first: usize,
        scores: &mut Scores,
    ) -> usize {
        let (page, width) = (&self.pages[first / BLOCKS], self.queries.len());
        let keys = array::from_fn(|block| &page.keys[(first % BLOCKS + block) * width..][..width]);
        let mut sums = [[s.zero(); V]; Q];
        accumulate(
            s,
            keys,
            array::from_fn(|block| {
                self.ahead(first / BLOCKS, first % BLOCKS + block, BLOCKS, width, |page| page.keys)
            }),
            &mut sums,
            #[inline(always)]
            |query, column| self.queries[column][query],
        );
        for query in 0..Q {
            for block in 0..V {
                scores[query][first + block] = s.to_array(sums[query][block]);
            }
        }
        V
    }

    /// Sums `V` vectors of the values by their weights, and returns `V`.
    #[inline(always)]
    fn mix<S: Simd, const Q: usize, const V: usize>(
        &self,
        s: S,
        places: &Range<usize>,
        first: usize,
        weights: &Scores,
        partials: &mut [Lanes],
    ) -> usize {
        let stride = self.layout.value_vectors();
        let mut sums = [[s.zero(); V]; Q];
        for index in places.start / PAGE..places.end.div_ceil(PAGE) {
            let (page, base) = (&self.pages[index], index * PAGE);
            let (start, end) = (places.start.max(base), places.end.min(base + PAGE));
            let values = array::from_fn(|vector| {
                &page.values[(first + vector) * PAGE + start - base..][..end - start]
            });
            let weights: [_; Q] =
                array::from_fn(|query| &weights[query].as_flattened()[start..][..end - start]);
            accumulate(
                s,
                values,
                array::from_fn(|vector| self.ahead(index, first + vector, stride, PAGE, |page| page.values)),
                &mut sums,
                #[inline(always)]
                |query, place| weights[query][place],
            );
        }
        for query in 0..Q {
            for vector in 0..V {
                partials[query * (stride + 1) + first + vector] = s.to_array(sums[query][vector]);
            }
        }
        V
    }
}

/// Adds up `V` runs of stored vectors, in order, each times every query's factor for its index.
#[inline(always)]
fn accumulate<S: Simd, const Q: usize, const V: usize>(
    s: S,
    runs: [&[Halves]; V],
    ahead: [*const Halves; V],
    sums: &mut [[S::F; V]; Q],
    factor: impl Fn(usize, usize) -> f32,
) {
    let length = runs[0].len();
    let runs = runs.map(|run| &run[..length]);
    for index in 0..length {
        for vector in 0..V {
            s.prefetch(ahead[vector].wrapping_add(index).cast());
            let stored = s.load_f16(&runs[vector][index]);
            for query in 0..Q {
                sums[query][vector] = s.mul_add(stored, s.splat(factor(query, index)), sums[query][vector]);
            }
        }
    }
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
