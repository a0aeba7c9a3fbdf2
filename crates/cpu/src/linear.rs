//! Matrix products: prepares the input once, then shares out panels and tiles.

mod formats;
mod inputs;
mod panels;
mod product;
mod tiles;

pub use inputs::Tiling;
use oxherd_graph::{Error, ExpertMatrix, Finish, Linear, WeightId};
pub use panels::{Packing, ROWS};
pub use product::{Order, Product, scratch_size};

use crate::{
    memory::Buffer,
    simd::Simd,
    step::{Matrix, Step, Target},
};

/// The prepared input of the product that is running.
#[derive(Default)]
pub struct Workspace {
    pub tiling: Tiling,
    rounded: Buffer,
    floats: Buffer,
}

/// Runs [`Op::Linear`](oxherd_graph::Op::Linear).
pub fn run<'a, S: Simd>(
    step: &mut Step<S>,
    workspace: &mut Workspace,
    op: &Linear,
    x: Matrix,
    residual: Option<Matrix>,
    outputs: &(dyn Fn(usize) -> Target<'a> + Sync),
) -> Result<(), Error> {
    workspace.tiling.cut([step.row_count()]);
    let matrices = &|index: usize| op.projections.get(index).map(|p| ExpertMatrix::new(p.weight, p.bias));
    Product { norm: op.norm, residual, ..Product::new(x, matrices, op.finish, outputs) }.run(step, workspace)
}

/// Runs [`Op::BlockLinear`](oxherd_graph::Op::BlockLinear), by reading each run of columns as a row.
pub fn run_blocks<S: Simd>(
    step: &mut Step<S>,
    workspace: &mut Workspace,
    weight: WeightId,
    x: Matrix,
    output: &Target,
) -> Result<(), Error> {
    let (rows, blocks) = (step.row_count(), step.weights.matrix(weight).packing.matrices);
    workspace.tiling.cut(std::iter::repeat_n(rows, blocks));
    let matrices = &|index| (index == 0).then(|| ExpertMatrix::new(weight, None));
    let outputs = &|_| output.with_width(output.width / blocks);
    let product = Product::new(Matrix { width: x.width / blocks, ..x }, matrices, Finish::Separate, outputs);
    Product { order: Order::Transposed { rows, blocks }, ..product }.run(step, workspace)
}
