//! The driver under every op that multiplies by weights.

use std::ops::Range;

use oxherd_graph::{Error, ExpertMatrix, Finish, Norm};

use super::{
    ROWS, Workspace,
    formats::with_format,
    inputs::{Floats, Group, Prepared, Rounded, TILE, Tile},
    tiles,
};
use crate::{
    activation,
    memory::Buffer,
    rowwise,
    simd::{Lanes, Simd, vectorized},
    step::{Matrix, Step, Target, piece},
    weights::Weights,
};

/// The weights in a chunk where each is read once: few, so that the threads finish together.
const STREAMED_CHUNK: usize = 64 << 10;
/// The weights in a chunk where several tiles read them. They stay in a core's cache for all of them.
const REUSED_CHUNK: usize = 128 << 10;

/// For each of the two products of a gate, a panel's sums for each row of a tile.
type Sums = [[Lanes; TILE]; 2];

/// The bytes of scratch that a thread needs: for a normalized row, or for sums and a repacked panel.
pub fn scratch_size(columns: usize, panel_size: usize) -> usize {
    (size_of::<Sums>() + panel_size).max(columns * size_of::<f32>())
}

/// Which row of the input, and of the output, stands at each position of the tiles.
#[derive(Clone, Copy)]
pub enum Order<'a> {
    Same,
    /// These rows of the input. The output is in the order of the positions.
    Gathered(&'a [usize]),
    /// The first of every `blocks` rows, then the second, and so on.
    Transposed {
        rows: usize,
        blocks: usize,
    },
}

impl Order<'_> {
    fn source(self, position: usize) -> usize {
        if let Self::Gathered(rows) = self { rows[position] } else { self.target(position) }
    }

    #[inline(always)]
    fn target(self, position: usize) -> usize {
        match self {
            Self::Transposed { rows, blocks } => position % rows * blocks + position / rows,
            Self::Same | Self::Gathered(_) => position,
        }
    }
}

/// Products of one input, whose positions the workspace's tiling has cut into tiles.
pub struct Product<'a, 'o> {
    pub x: Matrix<'a>,
    pub norm: Option<Norm>,
    pub order: Order<'a>,
    /// Each product's weight, and then `None`. A tile uses the matrix of its expert.
    pub matrices: &'a (dyn Fn(usize) -> Option<ExpertMatrix> + Sync),
    pub finish: Finish,
    pub residual: Option<Matrix<'a>>,
    pub outputs: &'a (dyn Fn(usize) -> Target<'o> + Sync),
}

impl<'a, 'o> Product<'a, 'o> {
    pub fn new(
        x: Matrix<'a>,
        matrices: &'a (dyn Fn(usize) -> Option<ExpertMatrix> + Sync),
        finish: Finish,
        outputs: &'a (dyn Fn(usize) -> Target<'o> + Sync),
    ) -> Self {
        Self { x, norm: None, order: Order::Same, matrices, finish, residual: None, outputs }
    }

    pub fn run<S: Simd>(&self, step: &mut Step<S>, workspace: &mut Workspace) -> Result<(), Error> {
        let (s, weights, Workspace { tiling, rounded, floats }) = (step.simd, step.weights, workspace);
        let packings = (0..).map_while(self.matrices).map(|matrix| weights.matrix(matrix.weight).packing);
        let needs = |float| packings.clone().any(|packing| packing.is_float() == float);
        let rounded = needs(false).then(|| Prepared::new(rounded, tiling, self.x.width)).transpose()?;
        let floats = needs(true).then(|| Prepared::new(floats, tiling, self.x.width)).transpose()?;
        let inputs = Inputs { s, weights, rounded, floats };
        step.for_range(tiling.positions(), self.x.width, |positions, scratch| {
            for position in positions {
                // SAFETY: each position belongs to one chunk, and tiles are read only afterwards.
                unsafe { self.prepare(&inputs, tiling.tile_at(position), position, scratch) };
            }
        });

        // A strip is a run of one output's panels, and a chunk is one strip by one tile.
        let tiles = tiling.tiles();
        let reused = tiles.len() > 1 && tiles[0].expert == tiles[tiles.len() - 1].expert;
        let per_output = if matches!(self.finish, Finish::Gated(_)) { 2 } else { 1 };
        let strips = packings.step_by(per_output).map(|packing| {
            let length =
                if reused { REUSED_CHUNK } else { STREAMED_CHUNK }.div_ceil(packing.panel_size * per_output);
            (packing.panels().div_ceil(length), length, packing.panels())
        });
        let total: usize = strips.clone().map(|(count, ..)| count).sum();
        step.team.run(total * tiles.len(), |chunk, scratch| {
            let (mut strip, tile) = if reused {
                (chunk / tiles.len(), chunk % tiles.len())
            } else {
                (chunk % total, chunk / total)
            };
            for (output, (count, length, panels)) in strips.clone().enumerate() {
                if strip < count {
                    let matrix =
                        |index| (self.matrices)(output * per_output + index).filter(|_| index < per_output);
                    let (target, panels) = ((self.outputs)(output), piece(strip, length, panels));
                    return self.chunk(&inputs, [0, 1].map(matrix), panels, &tiles[tile], &target, scratch);
                }
                strip -= count;
            }
        });
        Ok(())
    }

    /// # Safety
    /// As for [`Prepared::set`].
    unsafe fn prepare<S: Simd>(
        &self,
        inputs: &Inputs<S>,
        tile: &Tile,
        position: usize,
        scratch: &mut Buffer,
    ) {
        let (s, mut x) = (inputs.s, self.x.row(self.order.source(position)));
        vectorized!(s, {
            if let Some(norm) = &self.norm {
                let normalized = &mut scratch.items_mut()[..x.len()];
                rowwise::normalize(s, norm, inputs.weights, x, normalized);
                x = normalized;
            }
            if let Some(prepared) = &inputs.rounded {
                // SAFETY: passed on to the caller.
                unsafe { prepared.set(s, tile, position, x) };
            }
            if let Some(prepared) = &inputs.floats {
                // SAFETY: as above.
                unsafe { prepared.set(s, tile, position, x) };
            }
        });
    }

    fn chunk<S: Simd>(
        &self,
        inputs: &Inputs<S>,
        matrices: [Option<ExpertMatrix>; 2],
        panels: Range<usize>,
        tile: &Tile,
        output: &Target,
        scratch: &mut Buffer,
    ) {
        let s = inputs.s;
        let (sums, scratch) = scratch.items_mut().split_at_mut(size_of::<Sums>());
        let sums: &mut [[S::F; TILE]; 2] = bytemuck::from_bytes_mut(sums);
        vectorized!(s, {
            for panel in panels {
                let columns = piece(panel, ROWS, output.width);
                // Each row's cells are far from the last's, where no hardware prefetcher looks.
                for row in tile.positions.clone().map(|position| self.order.target(position)) {
                    s.prefetch(output.address(row, columns.start));
                    if let Some(residual) = self.residual {
                        s.prefetch(residual.row(row)[columns.start..].as_ptr().cast());
                    }
                }
                for (matrix, sums) in matrices.iter().flatten().zip(&mut *sums) {
                    let sums = &mut sums[..tile.positions.len()];
                    inputs.multiply(matrix, panel, tile, scratch, sums);
                    if let Some(scale) = matrix.scale {
                        let scale = s.splat(inputs.weights.floats(scale)[tile.expert]);
                        for sum in &mut *sums {
                            *sum = s.mul(*sum, scale);
                        }
                    }
                    if let Some(bias) = matrix.bias {
                        let bias = &inputs.weights.floats(bias)[matrix.of(tile.expert) * output.width..];
                        let bias = s.load_some(&bias[columns.clone()]);
                        for sum in sums {
                            *sum = s.add(*sum, bias);
                        }
                    }
                }
                for (index, position) in tile.positions.clone().enumerate() {
                    let (row, sum) = (self.order.target(position), sums[0][index]);
                    let result = match (self.finish, self.residual) {
                        (Finish::Gated(function), _) => activation::gate(s, function, sum, sums[1][index]),
                        (Finish::Activated(function), _) => activation::apply(s, function, sum),
                        (_, Some(residual)) => s.add(sum, s.load_some(&residual.row(row)[columns.clone()])),
                        (_, None) => sum,
                    };
                    // SAFETY: no other chunk has both this output's panel and this tile.
                    s.store_some(result, unsafe { output.cells(row, columns.clone()) });
                }
            }
        });
    }
}

/// The input in each form that a product's weights need.
struct Inputs<'a, S> {
    s: S,
    weights: &'a Weights,
    rounded: Option<Prepared<'a, Rounded>>,
    floats: Option<Prepared<'a, Floats>>,
}

impl<S: Simd> Inputs<'_, S> {
    fn multiply(
        &self,
        matrix: &ExpertMatrix,
        panel: usize,
        tile: &Tile,
        scratch: &mut [u8],
        sums: &mut [S::F],
    ) {
        fn read<'a, G: Group>(prepared: &Option<Prepared<'a, G>>, tile: &Tile) -> &'a [G] {
            // SAFETY: every position is set before any product starts.
            unsafe { prepared.as_ref().expect("each form that a matrix needs is prepared").tile(tile) }
        }
        let weight = self.weights.matrix(matrix.weight);
        let panel = weight.panel(matrix.of(tile.expert) * weight.packing.panels() + panel, scratch);
        with_format!(weight.packing.data_type, F =>
            tiles::multiply_floats::<S, F>(self.s, panel, read(&self.floats, tile), sums),
            tiles::multiply_quantized::<S, F>(self.s, panel, read(&self.rounded, tile), sums),
            unreachable!("a packing exists only for a type with a kernel")
        );
    }
}
