//! The causal convolution along a sequence.

use std::ops::Range;

use oxherd_graph::Convolve;

use crate::{
    activation,
    simd::{LANES, Simd, vectorized},
    state::StatePages,
    step::{Matrix, Step, Target, piece},
};

/// The columns of a task. Its taps and its latest rows stay in the first-level cache.
const COLUMNS: usize = 256;

/// Runs [`Op::Convolve`](oxherd_graph::Op::Convolve).
pub fn run<S: Simd>(step: &mut Step<S>, op: &Convolve, slots: &StatePages, x: Matrix, output: &Target) {
    let (s, batch) = (step.simd, step.batch);
    let taps = Matrix { floats: step.weights.transposed(op.taps), width: x.width };
    let bias = op.bias.map(|bias| step.weights.floats(bias));
    let count = taps.floats.len() / x.width;
    let (earlier, strips) = ((count - 1) * op.dilation, x.width.div_ceil(COLUMNS));
    let update = |rows: Range<usize>, columns: &Range<usize>, history: &mut [f32]| {
        // The sequence's rows, counted from the first that the slot holds.
        let width = columns.len();
        let fresh = |index: usize| &x.row(rows.start + index - earlier)[columns.clone()];

        vectorized!(s, {
            for (index, row) in rows.clone().enumerate() {
                // SAFETY: no other task has these columns of this row.
                let sums = unsafe { output.cells(row, columns.clone()) };
                match bias {
                    Some(bias) => sums.copy_from_slice(&bias[columns.clone()]),
                    None => sums.fill(0.0),
                }
                for tap in 0..count {
                    let index = index + tap * op.dilation;
                    let source =
                        if index < earlier { &history[index * width..][..width] } else { fresh(index) };
                    let terms = source.iter().zip(&taps.row(tap)[columns.clone()]);
                    sums.iter_mut().zip(terms).for_each(|(sum, (x, tap))| *sum += x * tap);
                }
                if let Some(function) = op.activation {
                    for sums in sums.chunks_mut(LANES) {
                        s.store_some(activation::apply(s, function, s.load_some(sums)), sums);
                    }
                }
            }
        });
        let kept = earlier.saturating_sub(rows.len());
        history.copy_within((earlier - kept) * width.., 0);
        for index in kept..earlier {
            history[index * width..][..width].copy_from_slice(fresh(rows.len() + index));
        }
    };
    step.team.run(batch.sequences().len() * strips, |task, _| {
        let columns = piece(task % strips, COLUMNS, x.width);
        let items = earlier * columns.start..earlier * columns.end;
        // SAFETY: no other sequence has this slot, and no other task these columns of it.
        unsafe { slots.update(batch, task / strips, items, |rows, history| update(rows, &columns, history)) };
    });
}
