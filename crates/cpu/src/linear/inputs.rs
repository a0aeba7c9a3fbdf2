//! A product's input, in the form that the tile loops read.
//!
//! Rows are cut into tiles. Within a tile, the same group of every row lies together, so that a
//! loop reads the tile as one stream.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use oxherd_graph::Error;

use crate::{
    memory::{Buffer, Disjoint},
    simd::{LANES, Quads, ROUNDER, Simd},
    step::piece,
};

/// The number of columns that share a scale.
pub const GROUP: usize = 32;
/// The number of rows that share the work of unpacking a panel.
pub const TILE: usize = 64;

/// One group of one row.
pub trait Group: Pod + Send + Sync {
    fn new<S: Simd>(s: S, halves: [S::F; 2]) -> Self;
}

/// For float weights.
pub type Floats = [[f32; LANES]; 2];

impl Group for Floats {
    #[inline(always)]
    fn new<S: Simd>(s: S, [low, high]: [S::F; 2]) -> Self {
        [s.to_array(low), s.to_array(high)]
    }
}

/// For quantized weights: the group rounded to `scale * code`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rounded {
    pub codes: Quads,
    pub scale: f32,
    /// The sum of the codes, which a weight's offset multiplies.
    pub sum: f32,
    /// -128 times that sum: what takes the middle code away from each of a weight's, if it has 8 bits.
    pub bias: i32,
    /// The same for each half.
    pub half_biases: [i32; 2],
}

impl Group for Rounded {
    #[inline(always)]
    fn new<S: Simd>(s: S, halves: [S::F; 2]) -> Self {
        let largest = s.largest(s.max(s.abs(halves[0]), s.abs(halves[1])));
        // Below this the inverse would overflow, and the group is as good as zero.
        let inverse = s.splat(if largest > 1e-35 { 127.0 / largest } else { 0.0 });

        let (mut codes, mut sums) = ([[0; LANES]; 2], [0.0; 2]);
        for half in 0..2 {
            let whole = s.sub(s.mul_add(halves[half], inverse, s.splat(ROUNDER)), s.splat(ROUNDER));
            (codes[half], sums[half]) = (s.to_bytes(whole), s.sum(whole));
        }
        let sum = sums[0] + sums[1];
        // A NaN or an infinity has made the sum NaN. It must reach the output, not turn into a code.
        let scale = largest / 127.0 + sum * 0.0;
        let half_biases = [-128 * sums[0] as i32, -128 * sums[1] as i32];
        Self { codes: bytemuck::cast(codes), scale, sum, bias: half_biases[0] + half_biases[1], half_biases }
    }
}

/// Rows that are multiplied by the same matrix.
pub struct Tile {
    /// Its rows' places in the order in which the product takes them.
    pub positions: Range<usize>,
    pub expert: usize,
}

/// Tiles that cover every position once, in order.
#[derive(Default)]
pub struct Tiling(Vec<Tile>);

impl Tiling {
    /// Starts again, given the number of rows of each expert. A plain product has one expert.
    pub fn cut(&mut self, counts: impl IntoIterator<Item = usize, IntoIter: Clone>) {
        let counts = counts.into_iter();
        self.0.clear();
        // Room for any split of these rows, so that a change of routing never allocates.
        self.0.reserve(counts.clone().count() + counts.clone().sum::<usize>() / TILE);
        for (expert, count) in counts.enumerate() {
            let start = self.positions();
            let rows = (0..count.div_ceil(TILE)).map(|index| piece(index, TILE, count));
            self.0.extend(rows.map(|rows| Tile { positions: start + rows.start..start + rows.end, expert }));
        }
    }

    pub(super) fn tiles(&self) -> &[Tile] {
        &self.0
    }

    pub(super) fn positions(&self) -> usize {
        self.0.last().map_or(0, |tile| tile.positions.end)
    }

    pub(super) fn tile_at(&self, position: usize) -> &Tile {
        &self.0[self.0.partition_point(|tile| tile.positions.end <= position)]
    }
}

/// Every tile of an input.
pub struct Prepared<'a, G> {
    groups: Disjoint<'a, G>,
    groups_per_row: usize,
}

impl<'a, G: Group> Prepared<'a, G> {
    pub fn new(buffer: &'a mut Buffer, tiling: &Tiling, width: usize) -> Result<Self, Error> {
        let groups_per_row = width.div_ceil(GROUP);
        Ok(Self {
            groups: Disjoint::new(buffer.at_least(tiling.positions() * groups_per_row)?),
            groups_per_row,
        })
    }

    /// # Safety
    /// No other thread may set the same position, or read a tile, meanwhile.
    #[inline(always)]
    pub unsafe fn set<S: Simd>(&self, s: S, tile: &Tile, position: usize, x: &[f32]) {
        let first = tile.positions.start * self.groups_per_row + position - tile.positions.start;
        for (index, x) in x.chunks(GROUP).enumerate() {
            let (low, high) = x.split_at(x.len().min(LANES));
            let at = first + index * tile.positions.len();
            let group = G::new(s, [s.load_some(low), s.load_some(high)]);
            // SAFETY: this item belongs to this position.
            unsafe { self.groups.part(at..at + 1)[0] = group };
        }
    }

    /// # Safety
    /// No thread may set a position while the tile is in use.
    #[inline(always)]
    pub unsafe fn tile(&self, tile: &Tile) -> &'a [G] {
        let Range { start, end } = tile.positions;
        // SAFETY: passed on to the caller.
        unsafe { self.groups.read(start * self.groups_per_row..end * self.groups_per_row) }
    }
}
