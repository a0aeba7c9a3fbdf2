//! The recurrent scans, under one loop.
//!
//! A column of a head's matrix never reads another, so lanes run across columns. A task takes a strip
//! of columns through all of a sequence's rows, while the strip stays in the first-level cache.

use std::{array, ops::Range};

use oxherd_graph::{Heads, Rule, Scan};

use crate::{
    activation::exp,
    simd::{LANES, Lanes, Simd, vectorized},
    state::StatePages,
    step::{Matrix, Step, Target, piece},
    weights::Weights,
};

/// A slot holds whole strips of this many columns, on any instruction set.
const WIDEST_STRIP: usize = 4 * LANES;

/// The bytes of one sequence's state.
pub fn state_size(heads: Heads) -> usize {
    heads.count * heads.key_width * heads.value_width.next_multiple_of(WIDEST_STRIP) * size_of::<f32>()
}

/// Runs [`Op::Scan`](oxherd_graph::Op::Scan). A rule with one further input has it as the last two.
pub fn run<S: Simd>(step: &mut Step<S>, op: &Scan, slots: &StatePages, inputs: [Matrix; 5], output: &Target) {
    // A strip needs two accumulators for each of its vectors.
    if const { S::ACCUMULATORS >= 8 } {
        run_strips::<S, 4>(step, op, slots, inputs, output);
    } else {
        run_strips::<S, 2>(step, op, slots, inputs, output);
    }
}

fn run_strips<S: Simd, const V: usize>(
    step: &mut Step<S>,
    op: &Scan,
    slots: &StatePages,
    inputs: [Matrix; 5],
    output: &Target,
) {
    let (s, batch, weights) = (step.simd, step.batch, step.weights);
    let Heads { count, key_width, value_width } = op.heads;
    let per_head = value_width.div_ceil(V * LANES);
    step.team.run(batch.sequences().len() * count * per_head, |task, scratch| {
        let (sequence, index) = (task / (count * per_head), task % (count * per_head));
        let (head, columns) = (index / per_head, piece(index % per_head, V * LANES, value_width));
        let columns = head * value_width + columns.start..head * value_width + columns.end;
        let strip = Strip { s, op, weights, inputs, head, columns };
        let decays = &mut scratch.items_mut()[..key_width];
        let update = |rows: Range<usize>, state: &mut [Lanes]| {
            vectorized!(s, {
                for row in rows {
                    let results = strip.step(row, state.as_chunks_mut::<V>().0, decays);
                    // SAFETY: no other task has these columns of this row.
                    let cells = unsafe { output.cells(row, strip.columns.clone()) };
                    for (result, cells) in results.into_iter().zip(cells.chunks_mut(LANES)) {
                        s.store_some(result, cells);
                    }
                }
            });
        };
        // SAFETY: no other sequence has this slot, and no other task this strip of it.
        unsafe { slots.update(batch, sequence, index * key_width * V..(index + 1) * key_width * V, update) };
    });
}

struct Strip<'a, S> {
    s: S,
    op: &'a Scan,
    weights: &'a Weights,
    inputs: [Matrix<'a>; 5],
    head: usize,
    /// Its columns of the values and of the output.
    columns: Range<usize>,
}

impl<S: Simd> Strip<'_, S> {
    /// The strip's columns of a row, and zeros after them.
    #[inline(always)]
    fn load<const V: usize>(&self, row: &[f32]) -> [S::F; V] {
        let mut vectors = [self.s.zero(); V];
        for (vector, lanes) in vectors.iter_mut().zip(row[self.columns.clone()].chunks(LANES)) {
            *vector = self.s.load_some(lanes);
        }
        vectors
    }

    /// Takes the state through one row, and returns that row's output.
    #[inline(always)]
    fn step<const V: usize>(&self, row: usize, state: &mut [[Lanes; V]], decays: &mut [f32]) -> [S::F; V] {
        let (s, head, width) = (self.s, self.head, state.len());
        let [queries, keys, values, first, second] = array::from_fn(|input| self.inputs[input].row(row));
        let start = self.op.key_head(head, keys.len() / width) * width;
        let (query, key) = (&queries[start..][..width], &keys[start..][..width]);
        let mut written: [S::F; V] = self.load(values);

        match self.op.rule {
            Rule::Decay | Rule::Delta => {
                let decay = exp(s, s.splat(first[head]), 1.0);
                if self.op.rule == Rule::Delta {
                    let known = read(s, state, key);
                    for v in 0..V {
                        written[v] = s.sub(written[v], s.mul(decay, known[v]));
                    }
                }
                for v in 0..V {
                    written[v] = s.mul(written[v], s.splat(second[head]));
                }
                update::<S, V, false>(
                    s,
                    state,
                    query,
                    key,
                    written,
                    #[inline(always)]
                    |_| [decay; V],
                )
            }
            Rule::Selective { rates } => {
                let rates = Matrix { floats: self.weights.transposed(rates), width: values.len() };
                let steps: [S::F; V] = self.load(first);
                for v in 0..V {
                    written[v] = s.mul(written[v], steps[v]);
                }
                update::<S, V, false>(
                    s,
                    state,
                    query,
                    key,
                    written,
                    #[inline(always)]
                    |index| {
                        let mut decays: [S::F; V] = self.load(rates.row(index));
                        for v in 0..V {
                            decays[v] = exp(s, s.mul(decays[v], steps[v]), 1.0);
                        }
                        decays
                    },
                )
            }
            Rule::Wkv { bonus } => {
                let (logs, bonus) =
                    (&first[head * width..][..width], &self.weights.floats(bonus)[head * width..]);
                let mut own = s.zero();
                for part in (0..width.div_ceil(LANES)).map(|index| piece(index, LANES, width)) {
                    let lanes = [logs, query, key, bonus].map(|x| &x[part.clone()]);
                    s.store_some(exp(s, s.load_some(lanes[0]), 1.0), &mut decays[part]);
                    own = s.mul_add(
                        s.mul(s.load_some(lanes[1]), s.load_some(lanes[2])),
                        s.load_some(lanes[3]),
                        own,
                    );
                }
                let decays = &decays[..width];
                let mut results = update::<S, V, true>(
                    s,
                    state,
                    query,
                    key,
                    written,
                    #[inline(always)]
                    |index| [s.splat(decays[index]); V],
                );
                for v in 0..V {
                    results[v] = s.mul_add(written[v], s.splat(s.sum(own)), results[v]);
                }
                results
            }
        }
    }
}

/// `key . state`.
#[inline(always)]
fn read<S: Simd, const V: usize>(s: S, state: &[[Lanes; V]], key: &[f32]) -> [S::F; V] {
    let mut sums = [s.zero(); V];
    for (cells, &key) in state.iter().zip(key) {
        for v in 0..V {
            sums[v] = s.mul_add(s.load(&cells[v]), s.splat(key), sums[v]);
        }
    }
    sums
}

/// `state = decay * state + key * written`. Returns `query . state`, from before that or after.
#[inline(always)]
fn update<S: Simd, const V: usize, const BEFORE: bool>(
    s: S,
    state: &mut [[Lanes; V]],
    query: &[f32],
    key: &[f32],
    written: [S::F; V],
    decay: impl Fn(usize) -> [S::F; V],
) -> [S::F; V] {
    let mut sums = [s.zero(); V];
    for (index, (cells, (&query, &key))) in state.iter_mut().zip(query.iter().zip(key)).enumerate() {
        let decay = decay(index);
        for v in 0..V {
            let old = s.load(&cells[v]);
            let new = s.mul_add(s.splat(key), written[v], s.mul(decay[v], old));
            cells[v] = s.to_array(new);
            sums[v] = s.mul_add(if BEFORE { old } else { new }, s.splat(query), sums[v]);
        }
    }
    sums
}
