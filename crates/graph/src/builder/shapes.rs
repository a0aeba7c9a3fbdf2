//! The rules that an op's inputs, weights and state must meet.

use crate::{AXES, Heads, Network, Op, Pool, StateId, StateShape, Weight, WeightId};

type Checked<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($holds:expr, $($reason:tt)+) => {
        if !$holds {
            return Err(format!($($reason)+));
        }
    };
}

pub fn check_weight(weight: &Weight) -> Checked {
    let Weight { shape, data_type, .. } = weight;
    let count = shape.iter().try_fold(data_type.block_bytes(), |count, &size| count.checked_mul(size));
    ensure!(count.is_some_and(|count| count > 0), "its shape {shape:?} is empty or too large");
    let whole_blocks = weight.columns().is_multiple_of(data_type.block_len());
    ensure!(whole_blocks, "a row of {} values is not whole {data_type} blocks", weight.columns());
    if let Some(bytes) = weight.data.bytes() {
        ensure!(bytes.len() == weight.size(), "it has {} bytes and needs {}", bytes.len(), weight.size());
    }
    Ok(())
}

pub fn check_state(pool: Pool, shape: StateShape) -> Checked {
    ensure!(pool != Pool::Paged { window: Some(0) }, "its window is zero");
    if let StateShape::Cache(Heads { count, key_width, value_width }) = shape {
        ensure!(pool != Pool::Slot, "a cache cannot live in a slot");
        let size = key_width.checked_add(value_width).and_then(|width| width.checked_mul(count));
        ensure!(count > 0 && key_width > 0 && value_width > 0, "it has no heads, or heads of no width");
        ensure!(size.is_some_and(|size| u32::try_from(size).is_ok()), "its heads are too large");
    }
    Ok(())
}

/// The width of the value that an op makes from inputs of these widths.
pub fn output_width(network: &Network, op: &Op, inputs: &[usize]) -> Checked<usize> {
    let weight = |id: WeightId| &network.weights[id.0];
    let vector = |id: Option<WeightId>, width: usize| -> Checked {
        if let Some(vector) = id.map(weight) {
            ensure!(vector.columns() == width && vector.rows() == 1, "{vector:?} should have {width} values");
        }
        Ok(())
    };
    let heads = |id: StateId| match network.states[id.0].shape {
        StateShape::Cache(heads) => Ok(heads),
        StateShape::Slot(_) => Err("its state is not a cache".to_owned()),
    };
    let x = inputs.first().copied().unwrap_or(0);

    Ok(match op {
        Op::Embed { table, .. } => table.map_or(0, |table| weight(table).columns()),
        Op::Norm(norm) => {
            ensure!(x.is_multiple_of(norm.width), "{x} columns are not whole runs of {}", norm.width);
            let usable = norm.epsilon.is_finite() && norm.epsilon >= 0.0;
            ensure!(usable, "its epsilon is {}", norm.epsilon);
            vector(norm.weight, norm.width)?;
            vector(norm.bias, norm.width)?;
            x
        }
        Op::Linear(linear) => {
            let matrix = weight(linear.projections[0].weight);
            ensure!(matrix.columns() == x, "{matrix:?} cannot multiply {x} columns");
            vector(linear.projections[0].bias, matrix.rows())?;
            matrix.rows()
        }
        Op::Angles(angles) => {
            let pairs = angles.frequencies.len();
            let on_axes = angles.axes.len() == pairs && angles.axes.iter().all(|&a| usize::from(a) < AXES);
            ensure!(on_axes, "each rotary pair needs an axis below {AXES}");
            let finite = angles.magnitude.is_finite() && angles.frequencies.iter().all(|f| f.is_finite());
            ensure!(finite, "its rotary frequencies or magnitude are not finite");
            2 * pairs
        }
        Op::Rotate { head_width, .. } => {
            let turned = inputs[1];
            ensure!(x.is_multiple_of(*head_width), "{x} columns are not whole heads of {head_width}");
            let fits = turned <= *head_width && turned.is_multiple_of(2);
            ensure!(fits, "cannot turn {turned} columns of a head of {head_width}");
            x
        }
        Op::Store(state) => {
            let Heads { count, key_width, value_width } = heads(*state)?;
            let expected = [count * key_width, count * value_width];
            ensure!(inputs == expected, "keys and values have widths {inputs:?}, not {expected:?}");
            0
        }
        Op::Attention { state, scale } => {
            let Heads { count, key_width, value_width } = heads(*state)?;
            let grouped = x.is_multiple_of(count * key_width);
            ensure!(grouped, "{x} query columns do not divide among {count} heads of {key_width}");
            ensure!(scale.is_finite(), "its scale is {scale}");
            x / key_width * value_width
        }
        Op::Convolve { taps, .. } => {
            ensure!(weight(*taps).rows() == x, "{:?} should have {x} rows", weight(*taps));
            x
        }
        Op::Gated(_) | Op::Add => {
            ensure!(x == inputs[1], "its inputs have {x} and {} columns", inputs[1]);
            x
        }
        Op::Columns(columns) => {
            ensure!(columns.end <= x, "columns {columns:?} lie outside {x}");
            columns.len()
        }
        Op::Scale(_) | Op::Select => x,
    })
}
