//! The search for types whose values are `scale * level`.
//!
//! It finds each group's best free scale, derives the block's factor from the largest, tries the
//! scales that can be stored around each, and lastly refits the factor to the levels that won.

use fearless_simd::prelude::*;

use super::codebook::{Codebook, Sums};
use super::lanes::{Best, Float, Lanes, all, block_extreme, block_sum, larger, ratio, whole};
use super::tile::Tile;
use super::{Found, Steps};

#[derive(Clone, Copy)]
pub struct Scale {
    pub levels: Levels,
    /// Whether a scale may be negative, so that a group's extreme can take the longer side of the levels.
    pub signed: bool,
    /// The levels to try for a group's extreme value. One past the last level clips it.
    pub reaches: &'static [Steps],
    /// How often to refit the best of those and round again.
    pub refits: u8,
    pub stored: Stored,
}

#[derive(Clone, Copy)]
pub enum Levels {
    /// The whole numbers from one to the other.
    Range(f32, f32),
    Table(&'static Table),
    Codebook(&'static Codebook),
}

#[derive(Clone, Copy)]
pub enum Stored {
    /// A float for each group, tried at these multiples of the free scale.
    Float(Float, Steps),
    /// An f16 factor for each block, of which each group's code picks a multiple.
    Multiples {
        multiples: Steps,
        /// The multiple that the block's largest free scale becomes.
        top: f32,
        /// The codes to try, counted from the nearest and away from zero.
        tries: Steps,
    },
}

/// Up to 16 uneven levels, ascending.
pub struct Table {
    levels: [f32; 16],
    /// The values above which each level is nearer than the one before.
    bounds: [f32; 16],
}

impl Table {
    pub const fn new(ascending: &[i8]) -> Self {
        let last = ascending[ascending.len() - 1] as f32;
        let (mut table, mut i) = (Self { levels: [last; 16], bounds: [f32::INFINITY; 16] }, 0);
        while i < ascending.len() {
            table.levels[i] = ascending[i] as f32;
            table.bounds[i] = 0.5 * (table.levels[i.saturating_sub(1)] + table.levels[i]);
            i += 1;
        }
        table
    }

    #[inline(always)]
    fn nearest<S: Simd>(&self, value: Lanes<S>) -> Lanes<S> {
        let mut level = all(value, self.levels[0]);
        for i in 1..16 {
            level = value.simd_gt(self.bounds[i]).select(all(value, self.levels[i]), level);
        }
        level
    }
}

/// Weighted sums over a group, of products of its residuals and its levels.
struct Fit<S: Simd> {
    error: Lanes<S>,
    cross: Lanes<S>,
    square: Lanes<S>,
}

impl<S: Simd> Fit<S> {
    #[inline(always)]
    fn add(&mut self, weight: Lanes<S>, residual: Lanes<S>, level: Lanes<S>) {
        let (weighted_residual, weighted_level) = (weight * residual, weight * level);
        self.error += weighted_residual * residual;
        self.cross += weighted_level * residual;
        self.square += weighted_level * level;
    }

    /// The best scale for the levels that `scale` gave, and its error.
    #[inline(always)]
    fn refit(&self, scale: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
        let change = ratio(self.cross, self.square);
        (scale + change, self.error - change * self.cross)
    }
}

impl Scale {
    /// The largest magnitude that the type holds with either sign.
    pub fn capacity(&self) -> f32 {
        let (low, high) = match self.levels {
            Levels::Range(low, high) => (low, high),
            Levels::Table(table) => (table.levels[0], table.levels[15]),
            Levels::Codebook(codebook) => (0.0, codebook.largest()),
        };
        high.max(-low)
            * match self.stored {
                Stored::Float(float, _) => float.largest,
                Stored::Multiples { top, .. } => Float::F16.largest * top.abs(),
            }
    }

    #[inline(always)]
    pub fn search<S: Simd>(&self, tile: &mut Tile<S>, sums: &mut Sums<S>) -> Found {
        let free = self.free_scale(tile, sums);
        let mut best = Best::new(tile.simd);
        let (float, factor, multiple, code) = match self.stored {
            Stored::Float(float, tries) => {
                for trial in tries.iter() {
                    let scale = float.round(free * trial);
                    let error =
                        if tries.count == 1 { all(free, 0.0) } else { self.round(tile, sums, scale).error };
                    best.offer(error, [scale]);
                }
                (float, best.found[0], all(free, 1.0), all(free, 0.0))
            }
            Stored::Multiples { multiples, top, tries } => {
                let factor = Float::F16.round_factor(block_extreme(free, tile.groups) / top);
                let wanted = free / factor;
                let (nearest, outwards) =
                    ((wanted - multiples.first) / multiples.step, all(free, 1.0).copysign(wanted));
                for trial in tries.iter() {
                    let code = whole(nearest + outwards * trial, 0.0, f32::from(multiples.count - 1));
                    let scale = factor * (code * multiples.step + multiples.first);
                    best.offer(self.round(tile, sums, scale).error, [code]);
                }
                let [code] = best.found;
                (Float::F16, factor, code * multiples.step + multiples.first, code)
            }
        };
        let fit = self.round(tile, sums, factor * multiple);
        let block = Fit {
            error: block_sum(fit.error, tile.groups),
            cross: block_sum(fit.cross * multiple, tile.groups),
            square: block_sum(fit.square * multiple * multiple, tile.groups),
        };
        let (factor, error) = block.refit(factor);
        let factor = block.square.simd_gt(0.0).select(factor, all(free, 0.0));
        let factor = float.round(factor * tile.gain(error));
        Found::new([factor, all(free, 0.0)], [code, all(free, 0.0)])
    }

    #[inline(always)]
    fn free_scale<S: Simd>(&self, tile: &mut Tile<S>, sums: &mut Sums<S>) -> Lanes<S> {
        let mut extreme = tile.values[0];
        for &value in &tile.values {
            extreme = larger(extreme, value);
        }
        let extreme = if self.signed { extreme } else { extreme.abs() };
        let mut best = Best::new(tile.simd);
        let mut reaches = self.reaches.iter().flat_map(|reaches| reaches.iter());
        let mut refits = 0..self.refits;
        loop {
            let scale = match reaches.next() {
                Some(reach) => extreme * reach.recip(),
                None if refits.next().is_some() => best.found[0],
                None => return best.found[0],
            };
            let (scale, error) = self.round(tile, sums, scale).refit(scale);
            best.offer(error, [if self.signed { scale } else { scale.abs() }]);
        }
    }

    /// Rounds the tile's values to their nearest levels under `scale`.
    #[inline(always)]
    fn round<S: Simd>(&self, tile: &mut Tile<S>, sums: &mut Sums<S>, scale: Lanes<S>) -> Fit<S> {
        tile.simd.vectorize(
            #[inline(always)]
            || {
                let zero = all(scale, 0.0);
                let inverse = ratio(all(scale, 1.0), scale);
                let mut fit = Fit { error: zero, cross: zero, square: zero };
                if let Levels::Codebook(codebook) = self.levels {
                    codebook.round(tile, sums, scale);
                }
                let places = tile.values.iter().zip(&tile.weights).zip(&mut tile.levels);
                match self.levels {
                    Levels::Range(low, high) => {
                        for ((&value, &weight), level) in places {
                            *level = whole(value * inverse, low, high);
                            fit.add(weight, value - scale * *level, *level);
                        }
                    }
                    Levels::Table(table) => {
                        for ((&value, &weight), level) in places {
                            *level = table.nearest(value * inverse);
                            fit.add(weight, value - scale * *level, *level);
                        }
                    }
                    Levels::Codebook(_) => {
                        for ((&value, &weight), level) in places {
                            fit.add(weight, value - scale * *level, *level);
                        }
                    }
                }
                fit
            },
        )
    }
}
