//! A mixture of experts: routes the rows, sorts them by expert, and multiplies each expert's rows
//! together. Only the chosen experts' weights are read.

use oxherd_graph::{Activation, Error, Experts, Finish, Routing, Scoring};

use crate::{
    activation,
    linear::{self, Order, Product},
    memory::{Buffer, Disjoint},
    rowwise,
    simd::{LANES, Simd, vectorized},
    step::{Matrix, Step, Target},
    weights::Weights,
};

#[derive(Clone, Copy, Default)]
struct Choice {
    expert: usize,
    weight: f32,
    /// Its place among all the step's choices, once they are sorted by expert.
    position: usize,
}

#[derive(Default)]
pub struct Workspace {
    /// Each row's, in routing order.
    choices: Vec<Choice>,
    /// The row at each position.
    rows: Vec<usize>,
    counts: Vec<usize>,
    hidden: Buffer,
    results: Buffer,
}

impl Workspace {
    /// Writes the further outputs of the op that has just run.
    pub fn reveal<S: Simd>(&self, step: &mut Step<S>, chosen: &Target, inner: &Target) {
        let (used, hidden) =
            (chosen.width, Matrix { floats: self.hidden.items(), width: inner.width / chosen.width });
        let choices = &self.choices[..];
        step.for_rows(inner.width, |rows, _| {
            for row in rows {
                // SAFETY: each row belongs to one chunk.
                let (chosen, inner) =
                    unsafe { (chosen.cells(row, 0..used), inner.cells(row, 0..inner.width)) };
                let outputs = chosen.iter_mut().zip(inner.chunks_mut(hidden.width));
                for ((expert, inner), choice) in outputs.zip(&choices[row * used..]) {
                    *expert = choice.expert as f32;
                    inner.copy_from_slice(hidden.row(choice.position));
                }
            }
        });
    }
}

/// The bytes of scratch that a thread needs to route among this many experts.
pub fn scratch_size(experts: usize) -> usize {
    4 * experts * size_of::<f32>()
}

/// Runs [`Op::Experts`](oxherd_graph::Op::Experts).
pub fn run<S: Simd>(
    step: &mut Step<S>,
    (workspace, products): (&mut Workspace, &mut linear::Workspace),
    op: &Experts,
    [x, scores]: [Matrix; 2],
    output: &Target,
) -> Result<(), Error> {
    let (s, weights, used) = (step.simd, step.weights, op.routing.used);
    let Workspace { choices, rows, counts, hidden, results } = workspace;
    let positions = step.row_count() * used;
    choices.resize(positions, Choice::default());
    let shared = Disjoint::new(choices);
    step.for_rows(scores.width * used, |rows, scratch| {
        for row in rows {
            // SAFETY: each row belongs to one chunk.
            let choices = unsafe { shared.part(row * used..(row + 1) * used) };
            vectorized!(s, route(s, &op.routing, weights, scores.row(row), scratch.items_mut(), choices));
        }
    });

    counts.clear();
    counts.resize(scores.width, 0);
    choices.iter().for_each(|choice| counts[choice.expert] += 1);
    products.tiling.cut(counts.iter().copied());
    // A counting sort: each count becomes its expert's next free position.
    counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    rows.resize(positions, 0);
    for (index, choice) in choices.iter_mut().enumerate() {
        choice.position = counts[choice.expert];
        counts[choice.expert] += 1;
        rows[choice.position] = index / used;
    }

    let width = weights.matrix(op.up.weight).packing.rows;
    let hidden = hidden.at_least(positions * width)?;
    let target = Target::new(Disjoint::new(hidden), width);
    let matrices = &|index| op.gate.into_iter().chain([op.up]).nth(index);
    let finish = if op.gate.is_some() { Finish::Gated } else { Finish::Activated }(op.activation);
    let outputs = &|_| target.with_width(width);
    Product { order: Order::Gathered(rows), ..Product::new(x, matrices, finish, outputs) }
        .run(step, products)?;

    let results = results.at_least(positions * output.width)?;
    let target = Target::new(Disjoint::new(results), output.width);
    let (matrices, outputs) =
        (&|index| (index == 0).then_some(op.down), &|_| target.with_width(output.width));
    Product::new(Matrix { floats: hidden, width }, matrices, Finish::Separate, outputs)
        .run(step, products)?;

    let results = Matrix { floats: results, width: output.width };
    step.fill_rows(
        output,
        #[inline(always)]
        |row, sums| {
            sums.fill(0.0);
            for choice in &choices[row * used..][..used] {
                sums.iter_mut()
                    .zip(results.row(choice.position))
                    .for_each(|(sum, x)| *sum += choice.weight * x);
            }
        },
    );
    Ok(())
}

#[inline(always)]
fn route<S: Simd>(
    s: S,
    routing: &Routing,
    weights: &Weights,
    scores: &[f32],
    scratch: &mut [f32],
    choices: &mut [Choice],
) {
    let mut parts = scratch.chunks_exact_mut(scores.len());
    let [shares, ranks, group_ranks, copy] =
        [(); 4].map(|()| parts.next().expect("the scratch has four parts"));

    let highest = s.splat(scores.iter().copied().fold(f32::MIN, f32::max));
    for (scores, shares) in scores.chunks(LANES).zip(shares.chunks_mut(LANES)) {
        let share = match routing.scoring {
            Scoring::Softmax => activation::exp(s, s.sub(s.load_some(scores), highest), 1.0),
            Scoring::Sigmoid => activation::apply(s, Activation::Sigmoid, s.load_some(scores)),
        };
        s.store_some(share, shares);
    }
    if routing.scoring == Scoring::Softmax {
        let total = rowwise::sum::<S, false>(s, shares);
        shares.iter_mut().for_each(|share| *share /= total);
    }

    ranks.copy_from_slice(shares);
    if let Some(bias) = routing.bias {
        ranks.iter_mut().zip(weights.floats(bias)).for_each(|(rank, bias)| *rank += bias);
    }
    if let Some(groups) = routing.groups {
        let (size, group_ranks) = (ranks.len() / groups.count, &mut group_ranks[..groups.count]);
        copy.copy_from_slice(ranks);
        for (rank, group) in group_ranks.iter_mut().zip(copy.chunks_mut(size)) {
            *rank = (0..groups.ranked_by).map(|_| take_best(group).1).sum();
        }
        copy.copy_from_slice(ranks);
        ranks.fill(f32::NEG_INFINITY);
        for _ in 0..groups.used {
            let first = take_best(group_ranks).0 * size;
            ranks[first..][..size].copy_from_slice(&copy[first..][..size]);
        }
    }

    for choice in &mut *choices {
        choice.expert = take_best(ranks).0;
    }
    let chosen = choices.iter().map(|choice| shares[choice.expert]);
    let total = if routing.normalize { chosen.sum::<f32>() + 1e-20 } else { 1.0 };
    for Choice { expert, weight, .. } in choices {
        *weight = shares[*expert] / total * routing.scale;
    }
}

/// Takes the first of the highest ranks out, and returns it with its index. A NaN counts as highest,
/// so that it reaches the output.
#[inline(always)]
fn take_best(ranks: &mut [f32]) -> (usize, f32) {
    let highest = ranks.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let index = ranks.iter().position(|&rank| rank == highest || rank.is_nan()).unwrap_or(0);
    (index, std::mem::replace(&mut ranks[index], f32::NEG_INFINITY))
}
