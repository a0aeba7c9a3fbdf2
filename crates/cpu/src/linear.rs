//! Matrix products: prepares the input once, then shares out panels and tiles.

mod formats;
mod inputs;
mod panels;
mod tiles;

use std::ops::Range;

use oxherd_graph::{Error, Finish, Linear, Projection};
pub use panels::{Packing, ROWS};

use self::{
    formats::with_format,
    inputs::{Floats, GROUP, Group, Rounded, TILE, Tiles},
};
use crate::{
    memory::{Buffer, Disjoint},
    rowwise,
    simd::{Lanes, Simd, vectorized},
    step::{Matrix, Step, Target, piece},
};

/// The weights in a chunk where there is one tile: few, so that the threads finish together.
const STREAMED_CHUNK: usize = 32 << 10;
/// The weights in a chunk where there are several tiles. They stay in a core's cache for all of them.
const REUSED_CHUNK: usize = 128 << 10;

/// The prepared input of the product that is running.
#[derive(Default)]
pub struct Workspace {
    rounded: Buffer,
    floats: Buffer,
}

/// For each of the two products of a gate, a panel's sums for each row of a tile.
type Sums = [[Lanes; TILE]; 2];

/// The bytes of scratch that a thread needs: for a normalized row, or for sums and a repacked panel.
pub fn scratch_size(columns: usize, panel_size: usize) -> usize {
    (size_of::<Sums>() + panel_size).max(columns * size_of::<f32>())
}

/// Runs [`Op::Linear`](oxherd_graph::Op::Linear).
pub fn run<'a, S: Simd>(
    step: &mut Step<S>,
    workspace: &mut Workspace,
    op: &Linear,
    x: Matrix,
    residual: Option<Matrix>,
    outputs: &(impl Fn(usize) -> Target<'a> + Sync),
) -> Result<(), Error> {
    let (s, weights, rows) = (step.simd, step.weights, step.row_count());
    let packings = op.projections.iter().map(|projection| weights.matrix(projection.weight).packing);
    let needs = |float| packings.clone().any(|packing| packing.is_float() == float);
    let rounded = needs(false).then(|| tiles_in(&mut workspace.rounded, rows, x.width)).transpose()?;
    let floats = needs(true).then(|| tiles_in(&mut workspace.floats, rows, x.width)).transpose()?;

    step.for_rows(x.width, |rows, scratch| {
        for row in rows {
            vectorized!(s, {
                let mut x = x.row(row);
                if let Some(norm) = &op.norm {
                    let normalized = &mut scratch.items_mut()[..x.len()];
                    rowwise::normalize(s, norm, weights, x, normalized);
                    x = normalized;
                }
                if let Some(tiles) = &rounded {
                    // SAFETY: each row belongs to one chunk, and tiles are read only afterwards.
                    unsafe { tiles.set_row(s, row, x) };
                }
                if let Some(tiles) = &floats {
                    // SAFETY: as above.
                    unsafe { tiles.set_row(s, row, x) };
                }
            });
        }
    });

    // A strip is a run of one output's panels, and a chunk is one strip by one tile.
    let tiles = rows.div_ceil(TILE);
    let per_output = if matches!(op.finish, Finish::Gated(_)) { 2 } else { 1 };
    let strips = packings.step_by(per_output).map(|packing| {
        let length =
            if tiles == 1 { STREAMED_CHUNK } else { REUSED_CHUNK }.div_ceil(packing.panel_size * per_output);
        (packing.panels().div_ceil(length), length, packing.panels())
    });
    let product = Product { s, weights, rounded, floats };
    step.team.run(strips.clone().map(|(count, ..)| count).sum::<usize>() * tiles, |chunk, scratch| {
        let (mut strip, tile) = (chunk / tiles, chunk % tiles);
        for (index, (count, length, panels)) in strips.clone().enumerate() {
            if strip < count {
                let projections = &op.projections[index * per_output..][..per_output];
                let chunk = Chunk { projections, finish: op.finish, residual, output: outputs(index), tile };
                return product.run(&chunk, piece(strip, length, panels), piece(tile, TILE, rows), scratch);
            }
            strip -= count;
        }
    });
    Ok(())
}

fn tiles_in<G: Group>(buffer: &mut Buffer, rows: usize, width: usize) -> Result<Tiles<'_, G>, Error> {
    let groups_per_row = width.div_ceil(GROUP);
    Ok(Tiles { groups: Disjoint::new(buffer.at_least(rows * groups_per_row)?), rows, groups_per_row })
}

/// A prepared input, which no thread writes any more.
struct Product<'a, S> {
    s: S,
    weights: &'a crate::weights::Weights,
    rounded: Option<Tiles<'a, Rounded>>,
    floats: Option<Tiles<'a, Floats>>,
}

/// One tile of one output.
struct Chunk<'a> {
    projections: &'a [Projection],
    finish: Finish,
    residual: Option<Matrix<'a>>,
    output: Target<'a>,
    tile: usize,
}

impl<S: Simd> Product<'_, S> {
    fn run(&self, chunk: &Chunk, panels: Range<usize>, rows: Range<usize>, scratch: &mut Buffer) {
        let s = self.s;
        let (sums, scratch) = scratch.items_mut().split_at_mut(size_of::<Sums>());
        let sums: &mut [[S::F; TILE]; 2] = bytemuck::from_bytes_mut(sums);
        vectorized!(s, {
            for panel in panels {
                let columns = piece(panel, ROWS, chunk.output.width);
                for (projection, sums) in chunk.projections.iter().zip(&mut *sums) {
                    let sums = &mut sums[..rows.len()];
                    self.multiply(projection, panel, chunk.tile, scratch, sums);
                    if let Some(bias) = projection.bias {
                        let bias = s.load_some(&self.weights.floats(bias)[columns.clone()]);
                        for sum in sums {
                            *sum = s.add(*sum, bias);
                        }
                    }
                }
                for (index, row) in rows.clone().enumerate() {
                    let result = match (chunk.finish, chunk.residual) {
                        (Finish::Gated(activation), _) => {
                            rowwise::gate(s, activation, sums[0][index], sums[1][index])
                        }
                        (_, Some(residual)) => {
                            s.add(sums[0][index], s.load_some(&residual.row(row)[columns.clone()]))
                        }
                        (_, None) => sums[0][index],
                    };
                    // SAFETY: no other chunk has both this output's panel and this tile.
                    s.store_some(result, unsafe { chunk.output.cells(row, columns.clone()) });
                }
            }
        });
    }

    fn multiply(
        &self,
        projection: &Projection,
        panel: usize,
        tile: usize,
        scratch: &mut [u8],
        sums: &mut [S::F],
    ) {
        fn read<'a, G: Group>(tiles: &Option<Tiles<'a, G>>, tile: usize) -> &'a [G] {
            // SAFETY: every row was set before the `Product` was made.
            unsafe { tiles.as_ref().expect("each form that a matrix needs is prepared").tile(tile) }
        }
        let matrix = self.weights.matrix(projection.weight);
        let panel = matrix.panel(panel, scratch);
        with_format!(matrix.packing.data_type, F =>
            tiles::multiply_floats::<S, F>(self.s, panel, read(&self.floats, tile), sums),
            tiles::multiply_quantized::<S, F>(self.s, panel, read(&self.rounded, tile), sums),
            unreachable!("a packing exists only for a type with a kernel")
        );
    }
}
