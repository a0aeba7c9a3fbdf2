//! Finds the scales and levels that bring a block nearest to its values, by weighted squared error.
//!
//! A block is one or more groups, each with a scale. Sixteen groups are searched at once, one in each
//! vector lane, and no block's result depends on its neighbours.

pub mod codebook;
pub mod lanes;
pub mod offset;
pub mod scale;
mod tile;

use fearless_simd::{Level, dispatch, i32x16, prelude::*};

use lanes::{LANES, Lanes};
use tile::Tile;

/// Evenly spaced numbers.
#[derive(Clone, Copy)]
pub struct Steps {
    first: f32,
    step: f32,
    count: u16,
}

impl Steps {
    pub const fn new(first: f32, step: f32, count: u16) -> Self {
        Self { first, step, count }
    }

    fn iter(self) -> impl Iterator<Item = f32> {
        (0..self.count).map(move |i| self.first + self.step * f32::from(i))
    }
}

#[derive(Clone, Copy)]
pub enum Search {
    Scale(scale::Scale),
    Offset(offset::Offset),
}

/// What a search settles on for one block.
pub struct Block<'a> {
    /// The factor of its scales, and that of its offsets. The type holds each exactly.
    pub factors: [f32; 2],
    /// Each group's code for its scale, and for its minimum.
    pub codes: [&'a [u8]; 2],
    pub levels: &'a [i8],
}

/// The factors and codes of a tile's groups.
pub struct Found {
    factors: [[f32; LANES]; 2],
    codes: [[u8; LANES]; 2],
}

impl Found {
    #[inline(always)]
    fn new<S: Simd>(factors: [Lanes<S>; 2], codes: [Lanes<S>; 2]) -> Self {
        let codes = [codes[0].to_int::<i32x16<S>>().to_array(), codes[1].to_int::<i32x16<S>>().to_array()];
        Self { factors: factors.map(Into::into), codes: codes.map(|codes| codes.map(|code| code as u8)) }
    }
}

/// Whole rows of finite values, none past the search's capacity, and how they are cut up.
pub struct Rows<'a> {
    pub values: &'a [f32],
    pub importance: Option<&'a [f32]>,
    /// The number of values in a group: a multiple of 16.
    pub group_len: usize,
    /// The number of groups in a block: a power of two, up to 16.
    pub groups: usize,
    pub aim: Aim,
}

/// How the search departs from plain least squares, which is not what serves a model best.
#[derive(Clone, Copy)]
pub struct Aim {
    /// Outliers matter far more than their squared error says, and ordinary values no more. So an error
    /// counts `sqrt(1 + size⁴)` times, where `size` is `emphasis * value²` over the block's mean square.
    pub emphasis: f32,
    /// The most times that an error counts.
    pub ceiling: f32,
    /// Least squares shrinks values towards zero, by the share of their energy that is lost. Unlike
    /// noise, that adds up from layer to layer, so this much of it is undone.
    pub restore: f32,
}

impl Search {
    /// The largest magnitude that the type holds.
    pub fn capacity(&self) -> f32 {
        match self {
            Self::Scale(scale) => scale.capacity(),
            Self::Offset(offset) => offset.capacity(),
        }
    }

    /// Hands each block to `take`, in order.
    pub fn run(&self, level: Level, rows: &Rows, take: &mut dyn FnMut(Block)) {
        dispatch!(level, simd => self.run_on(simd, rows, take));
    }

    #[inline(always)]
    fn run_on<S: Simd>(&self, simd: S, rows: &Rows, take: &mut dyn FnMut(Block)) {
        let &Rows { values, importance, group_len, groups, aim } = rows;
        let mut tile = Tile::new(simd, group_len, groups, aim);
        let mut sums = Vec::new();
        let mut levels = vec![0; LANES * group_len];
        for (i, values) in values.chunks(levels.len()).enumerate() {
            tile.load(values, importance, importance.map_or(0, |row| i * levels.len() % row.len()));
            let Found { factors, codes } = match self {
                Self::Scale(scale) => scale.search(&mut tile, &mut sums),
                Self::Offset(offset) => offset.search(&mut tile),
            };
            tile.store(&mut levels);
            for (i, levels) in levels[..values.len()].chunks_exact(groups * group_len).enumerate() {
                let at = i * groups;
                let codes = [&codes[0][at..][..groups], &codes[1][at..][..groups]];
                take(Block { factors: [factors[0][at], factors[1][at]], codes, levels });
            }
        }
    }
}
