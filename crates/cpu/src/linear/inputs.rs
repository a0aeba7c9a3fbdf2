//! A product's input, in the form that the tile loops read.
//!
//! Rows are cut into tiles. Within a tile, the same group of every row lies together, so that a
//! loop reads the tile as one stream.

use bytemuck::{Pod, Zeroable};

use crate::{
    memory::Disjoint,
    simd::{LANES, ROUNDER, Simd},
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
    pub codes: [[i8; 4]; GROUP / 4],
    pub scale: f32,
    /// The sum of the rounded values, which a weight's offset multiplies.
    pub sum: f32,
    /// The same for each half.
    pub half_sums: [f32; 2],
    /// See [`Simd::dot_start`].
    pub bias: i32,
}

impl Group for Rounded {
    #[inline(always)]
    fn new<S: Simd>(s: S, halves: [S::F; 2]) -> Self {
        let magnitude = s.splat_word(0x7fff_ffff);
        let low = s.as_floats(s.and(s.as_words(halves[0]), magnitude));
        let high = s.as_floats(s.and(s.as_words(halves[1]), magnitude));
        let largest = s.largest(s.max(low, high));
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
        let half_sums = [scale * sums[0], scale * sums[1]];
        Self { codes: bytemuck::cast(codes), scale, sum: scale * sum, half_sums, bias: -128 * sum as i32 }
    }
}

/// Every row of an input.
pub struct Tiles<'a, G> {
    pub groups: Disjoint<'a, G>,
    pub rows: usize,
    pub groups_per_row: usize,
}

impl<'a, G: Group> Tiles<'a, G> {
    /// # Safety
    /// No other thread may set the same row, or read a tile, meanwhile.
    #[inline(always)]
    pub unsafe fn set_row<S: Simd>(&self, s: S, row: usize, x: &[f32]) {
        let tile = piece(row / TILE, TILE, self.rows);
        let first = tile.start * self.groups_per_row + row % TILE;
        for (index, x) in x.chunks(GROUP).enumerate() {
            let (low, high) = x.split_at(x.len().min(LANES));
            let at = first + index * tile.len();
            let group = G::new(s, [s.load_some(low), s.load_some(high)]);
            // SAFETY: this item belongs to this row.
            unsafe { self.groups.part(at..at + 1)[0] = group };
        }
    }

    /// # Safety
    /// No thread may set a row while the tile is in use.
    #[inline(always)]
    pub unsafe fn tile(&self, index: usize) -> &'a [G] {
        let rows = piece(index, TILE, self.rows);
        // SAFETY: passed on to the caller.
        unsafe { self.groups.read(rows.start * self.groups_per_row..rows.end * self.groups_per_row) }
    }
}
