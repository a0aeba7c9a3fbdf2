//! The look-up by hashed n-grams.

use std::{iter, ops::Range};

use oxherd_graph::{Error, NGrams};

use crate::{
    memory::Buffer,
    simd::Simd,
    state::StatePages,
    step::{Step, Target},
};

/// Runs [`Op::NGrams`](oxherd_graph::Op::NGrams). `workspace` is room for the step's table rows.
pub fn run<S: Simd>(
    step: &mut Step<S>,
    workspace: &mut Buffer,
    op: &NGrams,
    slots: &StatePages,
    output: &Target,
) -> Result<(), Error> {
    let (batch, weights, heads) = (step.batch, step.weights, op.heads.len());
    let picked: &mut [usize] = workspace.at_least(step.row_count() * heads)?;
    let mut update = |rows: Range<usize>, earlier: &mut [u32]| {
        for row in rows {
            let token = op.token(&batch.rows()[row]);
            if batch.rows()[row].place == 0 {
                earlier.fill(op.boundary);
            }
            for (picked, head) in picked[row * heads..].iter_mut().zip(&op.heads) {
                let terms = iter::once(&token).chain(&*earlier).zip(&op.multipliers[..head.length]);
                let hash = terms.fold(0, |hash, (&token, factor)| hash ^ factor.wrapping_mul(token.into()));
                *picked = head.rows.start + (hash % head.rows.len() as u64) as usize;
            }
            if token == op.boundary {
                earlier.fill(token);
            } else if let Some(last) = earlier.len().checked_sub(1) {
                earlier.copy_within(..last, 1);
                earlier[0] = token;
            }
        }
    };
    for sequence in 0..batch.sequences().len() {
        // SAFETY: only this thread is at work, on one slot at a time.
        unsafe { slots.update(batch, sequence, 0..op.earlier(), &mut update) };
    }

    // The table may be far larger than memory. A chunk for each look-up lets their page faults overlap.
    let output = output.with_width(output.width / heads);
    step.team.run(picked.len(), |index, _| {
        // SAFETY: each chunk has a run of columns of its own.
        weights.look_up(op.table, picked[index], 1.0, unsafe { output.cells(index, 0..output.width) });
    });
    Ok(())
}
