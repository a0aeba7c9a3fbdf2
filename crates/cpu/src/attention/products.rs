//! A segment's two products: queries by keys, and weights by values.
//!
//! Each is written once over the cache's [`Format`], and chooses it apart from the other. Codes are
//! widened to f32 as they are loaded, so queries and weights are never rounded.

use std::{array, ops::Range};

use oxherd_graph::{CACHE_BLOCK, PAGE};

use super::{
    cache::{BLOCKS, Page, Part},
    formats::{Format, with_format},
    segment::{self, PAGES, Scores, Segment},
};
use crate::simd::{CACHE_LINE, LANES, Lanes, Simd, vectorized};

/// The number of vectors of a value that share a scale.
const SHARING: usize = CACHE_BLOCK / LANES;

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

/// Evaluates `$body` for as many of the `$left` vectors as the registers allow, and gives that number.
macro_rules! widest {
    ($left:expr, $name:ident => $body:expr) => {
        widest!($left, $name => $body, 4 2)
    };
    ($left:expr, $name:ident => $body:expr, $($each:literal)*) => {
        match $left {
            $($each.. if const { $each * Q < S::ACCUMULATORS } => {
                const $name: usize = $each;
                $body;
                $name
            })*
            _ => {
                const $name: usize = 1;
                $body;
                $name
            }
        }
    };
}

impl<'a> Segment<'a> {
    /// Scores the places that any of the queries sees, and returns them.
    pub fn score<S: Simd>(&self, s: S, scores: &mut Scores) -> Option<Range<usize>> {
        let seen = self.seen.iter().filter(|seen| !seen.is_empty());
        let places = seen.cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        let blocks = segment::blocks(&places);
        with_format!(self.layout.keys.cache_type, F => for_count!(self.seen.len(), Q => {
            vectorized!(s, self.score_all::<S, F, Q>(s, blocks, scores));
        }));
        Some(places)
    }

    /// Sums the values of these places by each query's weights.
    pub fn mix<S: Simd>(&self, s: S, places: &Range<usize>, weights: &Scores, partials: &mut [Lanes]) {
        with_format!(self.layout.values.cache_type, F => for_count!(self.seen.len(), Q => {
            vectorized!(s, self.mix_all::<S, F, Q>(s, places, weights, partials));
        }));
    }

    #[inline(always)]
    fn score_all<S: Simd, F: Format, const Q: usize>(&self, s: S, blocks: Range<usize>, scores: &mut Scores) {
        let (mut block, parts) = (blocks.start, self.parts(|page| page.keys));
        while block < blocks.end {
            let left = (blocks.end - block).min(BLOCKS - block % BLOCKS);
            block += widest!(left, V => self.score_blocks::<S, F, Q, V>(s, &parts, block, scores));
        }
    }

    #[inline(always)]
    fn mix_all<S: Simd, F: Format, const Q: usize>(
        &self,
        s: S,
        places: &Range<usize>,
        weights: &Scores,
        partials: &mut [Lanes],
    ) {
        let (mut vector, count, parts) = (0, self.layout.value_vectors(), self.parts(|page| page.values));
        while vector < count {
            vector += widest!(count - vector, V => {
                // Saying that it is a multiple of `V` makes each vector's part of its cell a constant.
                self.mix_vectors::<S, F, Q, V>(s, &parts, places, vector / V * V, weights, partials)
            });
        }
    }

    #[inline(always)]
    fn parts(&self, part: fn(&Page<'a>) -> Part<'a>) -> Parts<'a> {
        let parts = self.pages.each_ref().map(part);
        Parts { parts, whole: parts.iter().all(|part| part.ahead != 0) }
    }

    /// Scores `V` blocks of keys, which lie in one page.
    #[inline(always)]
    fn score_blocks<S: Simd, F: Format, const Q: usize, const V: usize>(
        &self,
        s: S,
        keys: &Parts,
        first: usize,
        scores: &mut Scores,
    ) {
        let (page, block) = (first / BLOCKS, first % BLOCKS);
        let (cells, scales) = self.layout.keys.split::<F>(&keys.parts[page]);
        let per_block = cells.len() / BLOCKS;
        let ahead: [_; V] = array::from_fn(|index| keys.ahead::<F>(page, block + index, BLOCKS, per_block));
        // Columns that share a scale are summed apart from the others.
        let (groups, length) =
            if F::SCALED { (scales.len(), CACHE_BLOCK / F::PARTS) } else { (1, per_block) };
        for group in 0..groups {
            let runs =
                array::from_fn(|index| &cells[(block + index) * per_block + group * length..][..length]);
            let mut sums = [[s.zero(); V]; Q];
            // Written out, so that the part is a constant.
            macro_rules! parts {
                ($($part:literal)*) => {$(if const { $part < F::PARTS } {
                    let queries = &self.queries[(group * F::PARTS + $part) * length..][..length];
                    accumulate::<S, F, Q, V>(
                        s,
                        runs,
                        [$part; V],
                        ahead.map(|ahead| ($part == 0).then_some(ahead.wrapping_add(group * length))),
                        &mut sums,
                        #[inline(always)]
                        |query, _, column| queries[column][query],
                    );
                })*};
            }
            parts!(0 1);
            for index in 0..V {
                let scale =
                    if F::SCALED { keys.scale(s, page, &scales[group][block + index]) } else { s.zero() };
                for query in 0..Q {
                    let (sum, score) = (sums[query][index], &mut scores[query][first..][..V][index]);
                    *score = s.to_array(match group {
                        _ if !F::SCALED => sum,
                        0 => s.mul(sum, scale),
                        _ => s.mul_add(sum, scale, s.load(score)),
                    });
                }
            }
        }
    }

    /// Sums `V` vectors of the values by their weights.
    #[inline(always)]
    fn mix_vectors<S: Simd, F: Format, const Q: usize, const V: usize>(
        &self,
        s: S,
        values: &Parts,
        places: &Range<usize>,
        first: usize,
        weights: &Scores,
        partials: &mut [Lanes],
    ) {
        let stride = self.layout.value_vectors();
        let mut sums = [[s.zero(); V]; Q];
        // For each block of columns, the weights times the places' scales.
        let mut scaled = [[[[0.0; LANES]; BLOCKS]; Q]; 2];
        for page in places.start / PAGE..places.end.div_ceil(PAGE) {
            let (cells, scales) = self.layout.values.split::<F>(&values.parts[page]);
            let (start, end) =
                (places.start.saturating_sub(page * PAGE), (places.end - page * PAGE).min(PAGE));
            let weights: [_; Q] = array::from_fn(|query| &weights[query].as_chunks::<BLOCKS>().0[page]);
            for group in 0..if F::SCALED { V.div_ceil(SHARING) } else { 0 } {
                for block in 0..BLOCKS {
                    let scale = values.scale(s, page, &scales[first / SHARING + group][block]);
                    for query in 0..Q {
                        scaled[group][query][block] =
                            s.to_array(s.mul(s.load(&weights[query][block]), scale));
                    }
                }
            }
            let (run, part) = (|vector| (first + vector) / F::PARTS, |vector| (first + vector) % F::PARTS);
            accumulate::<S, F, Q, V>(
                s,
                array::from_fn(|vector| &cells.as_chunks::<PAGE>().0[run(vector)][start..end]),
                array::from_fn(part),
                array::from_fn(|vector| {
                    (vector % F::PARTS == 0)
                        .then(|| values.ahead::<F>(page, run(vector), stride / F::PARTS, PAGE))
                }),
                &mut sums,
                #[inline(always)]
                |query, vector, place| {
                    let weights = if F::SCALED { &scaled[vector / SHARING][query] } else { weights[query] };
                    weights.as_flattened()[start..end][place]
                },
            );
        }
        for query in 0..Q {
            let partial = &mut partials[query * (stride + 1) + first..][..V];
            for vector in 0..V {
                partial[vector] = s.to_array(sums[query][vector]);
            }
        }
    }
}

/// A segment's keys, or its values.
struct Parts<'a> {
    parts: [Part<'a>; PAGES],
    /// Whether this segment and the next have all their pages.
    whole: bool,
}

impl Parts<'_> {
    /// What to prefetch while reading one of a page's `per_page` runs of `length` cells.
    ///
    /// Consecutive runs take different pages of the next segment, if it has them all: memory serves
    /// four distant streams about a third faster than four that lie side by side.
    #[inline(always)]
    fn ahead<F: Format>(&self, page: usize, run: usize, per_page: usize, length: usize) -> *const F::Cell {
        let index = page * per_page + run;
        let (page, run) = if self.whole { (index % PAGES, index / PAGES) } else { (page, run) };
        let Part { bytes, ahead } = self.parts[page];
        bytes.as_ptr().wrapping_offset(ahead).cast::<F::Cell>().wrapping_add(run * length)
    }

    /// Loads some of a page's scales, and prefetches the next segment's.
    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, page: usize, scales: &[u16; LANES]) -> S::F {
        s.prefetch(scales.as_ptr().cast::<u8>().wrapping_offset(self.parts[page].ahead));
        s.load_f16(scales)
    }
}

/// Adds up one part of each of `V` runs of cells, in order. `factor` gives the number that multiplies a
/// cell, by the query, the run and the cell's index.
#[inline(always)]
fn accumulate<S: Simd, F: Format, const Q: usize, const V: usize>(
    s: S,
    runs: [&[F::Cell]; V],
    parts: [usize; V],
    ahead: [Option<*const F::Cell>; V],
    sums: &mut [[S::F; V]; Q],
    factor: impl Fn(usize, usize, usize) -> f32,
) {
    let length = runs[0].len();
    let runs = runs.map(|run| &run[..length]);
    for index in 0..length {
        // With half a line in a cell, prefetching twice costs less than the branch.
        if !F::SCALED || index.is_multiple_of(CACHE_LINE / size_of::<F::Cell>()) {
            for vector in 0..V {
                if let Some(ahead) = ahead[vector] {
                    s.prefetch(ahead.wrapping_add(index).cast());
                }
            }
        }
        for vector in 0..V {
            let stored = F::load(s, &runs[vector][index], parts[vector]);
            for query in 0..Q {
                sums[query][vector] =
                    s.mul_add(stored, s.splat(factor(query, vector, index)), sums[query][vector]);
            }
        }
    }
}
