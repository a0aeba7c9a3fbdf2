//! Sixteen groups of values side by side, with the weight of each value's error.

use fearless_simd::{i32x16, prelude::*};

use super::Aim;
use super::lanes::{LANES, Lanes, all, block_extreme, block_sum, larger, ratio, transpose};

pub struct Tile<S: Simd> {
    pub simd: S,
    /// The number of groups in a block.
    pub groups: usize,
    aim: Aim,
    /// Each holds the same place of every group.
    pub values: Vec<Lanes<S>>,
    pub weights: Vec<Lanes<S>>,
    /// The multiples of the scale that the latest trial rounded the values to.
    pub levels: Vec<Lanes<S>>,
}

impl<S: Simd> Tile<S> {
    #[inline(always)]
    pub fn new(simd: S, group_len: usize, groups: usize, aim: Aim) -> Self {
        let zeros = vec![Lanes::splat(simd, 0.0); group_len];
        Self { simd, groups, aim, values: zeros.clone(), weights: zeros.clone(), levels: zeros }
    }

    /// Takes up to 16 groups, the first of which starts in column `column`.
    #[inline(always)]
    pub fn load(&mut self, values: &[f32], importance: Option<&[f32]>, column: usize) {
        let zero = Lanes::splat(self.simd, 0.0);
        gather(self.simd, values, 0, values.len(), &mut self.values);
        match importance {
            Some(importance) => gather(self.simd, importance, column, values.len(), &mut self.weights),
            None => self.weights.fill(all(zero, 1.0)),
        }
        let (mut energy, mut heaviest) = (zero, zero);
        for (&value, &weight) in self.values.iter().zip(&self.weights) {
            energy += value * value;
            heaviest = larger(heaviest, weight);
        }
        let len = all(zero, (self.groups * self.values.len()) as f32);
        let per_variance = ratio(len * self.aim.emphasis, block_sum(energy, self.groups));
        let per_heaviest = ratio(all(zero, 1.0), block_extreme(heaviest, self.groups));
        for (&value, weight) in self.values.iter().zip(&mut self.weights) {
            let size = value * value * per_variance;
            let emphasis = ((size * size) * (size * size) + 1.0).sqrt().min(self.aim.ceiling);
            // The floor leaves columns that calibration never reached something to go by.
            *weight = (*weight * per_heaviest).max(1e-8) * emphasis;
        }
    }

    /// What to multiply least-squares scales by, given the error that they leave in each block.
    #[inline(always)]
    pub fn gain(&self, error: Lanes<S>) -> Lanes<S> {
        let mut energy = all(error, 0.0);
        for (&value, &weight) in self.values.iter().zip(&self.weights) {
            energy += weight * value * value;
        }
        ratio(error, block_sum(energy, self.groups)).max(0.0).min(0.5) * self.aim.restore + 1.0
    }

    /// Writes the levels in the order of the values.
    #[inline(always)]
    pub fn store(&mut self, levels: &mut [i8]) {
        let group_len = self.levels.len();
        for (i, square) in self.levels.as_chunks_mut().0.iter_mut().enumerate() {
            transpose(square);
            for (group, run) in square.iter().enumerate() {
                let run = run.to_int::<i32x16<S>>().to_array();
                for (level, whole) in levels[group * group_len + i * LANES..][..LANES].iter_mut().zip(run) {
                    *level = whole as i8;
                }
            }
        }
    }
}

/// Transposes `len` values of `source`, from `start` on and wrapping around. Lanes left over are zero.
#[inline(always)]
fn gather<S: Simd>(simd: S, source: &[f32], start: usize, len: usize, target: &mut [Lanes<S>]) {
    let group_len = target.len();
    for (i, square) in target.as_chunks_mut().0.iter_mut().enumerate() {
        let mut at = start;
        for (group, run) in square.iter_mut().enumerate() {
            *run = if group * group_len < len {
                Lanes::from_slice(simd, &source[at + i * LANES..][..LANES])
            } else {
                Lanes::splat(simd, 0.0)
            };
            at = if at + group_len == source.len() { 0 } else { at + group_len };
        }
        transpose(square);
    }
}
