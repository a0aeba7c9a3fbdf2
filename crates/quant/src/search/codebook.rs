//! The exact nearest entry of an IQ grid, for 16 runs of values at once.
//!
//! An entry's error is a sum over its four quarters, each of which takes one of at most nine forms.
//! The errors of all first halves are tabled, and each second half needs only the least of those that
//! it may follow. The grids are so regular that those minimums share most of their comparisons.

use fearless_simd::{prelude::*, u32x16};

use super::lanes::{Best, Lanes, all};
use super::tile::Tile;

/// The error of each first half, and then the shared minimums of those. The low byte of each is its
/// half: two forms, a nibble each.
pub type Sums<S> = Vec<u32x16<S>>;

/// What a type stores beside its entries.
#[derive(Clone, Copy, PartialEq)]
pub enum Extra {
    /// A sign for each value.
    Signs,
    /// The same, but an even number of each eight are negative.
    EvenSigns,
    /// A shift of one eighth, up or down, for each run of this many values. Levels count eighths.
    Shift(usize),
}

pub struct Codebook {
    extra: Extra,
    /// The number of values in an entry: 4 or 8.
    len: usize,
    /// The levels of the lattice, ascending.
    levels: Vec<i8>,
    /// The levels in each form of a quarter. One of a single value has only the first.
    forms: Vec<[f32; 2]>,
    /// The two earlier sums of which each shared minimum is the lesser.
    shared: Vec<[u16; 2]>,
    /// For each second half, the sums that cover the first halves that it may follow.
    firsts: Vec<Vec<u16>>,
    /// The index of the entry at each point of the lattice.
    indices: Vec<u16>,
}

impl Codebook {
    pub fn new<const LEN: usize>(grid: &[[i8; LEN]], extra: Extra) -> Self {
        let mut levels = grid.as_flattened().to_vec();
        levels.sort_unstable();
        levels.dedup();
        let base = levels.len();
        let count = base.pow(LEN as u32 / 4);
        let unit = if let Extra::Shift(_) = extra { 8.0 } else { 1.0 };
        let forms =
            (0..count).map(|i| [i % base, i / base].map(|digit| unit * f32::from(levels[digit]))).collect();
        let (shared, firsts) = Default::default();
        let mut this =
            Self { extra, len: LEN, levels, forms, shared, firsts, indices: vec![0; count.pow(4)] };
        // For each sum, a bit for each second half that needs it.
        let halves = count * count;
        let mut users = vec![0u128; halves];
        for (index, entry) in (0..).zip(grid) {
            let point = this.point(entry.iter().copied());
            this.indices[point] = index;
            users[point % halves] |= 1 << (point / halves);
        }
        while let Some([a, b]) = most_shared(&users) {
            let both = users[a] & users[b];
            users[a] ^= both;
            users[b] ^= both;
            users.push(both);
            this.shared.push([a as u16, b as u16]);
        }
        for second in 0..halves {
            this.firsts.push(
                (0..users.len() as u16).filter(|&i| users[usize::from(i)] >> second & 1 == 1).collect(),
            );
        }
        this
    }

    #[inline]
    fn point(&self, entry: impl DoubleEndedIterator<Item = i8>) -> usize {
        let digit = |level| self.levels.iter().filter(|&&other| other < level).count();
        entry.rfold(0, |point, level| point * self.levels.len() + digit(level))
    }

    /// The index of the entry that [`Self::round`] turned into `levels`.
    pub fn index(&self, levels: &[i8]) -> u16 {
        self.indices[match self.extra {
            Extra::Shift(_) => self.point(levels.iter().map(|level| (level + 4) >> 3)),
            _ => self.point(levels.iter().map(|level| level.abs())),
        }]
    }

    pub fn largest(&self) -> f32 {
        self.forms[self.forms.len() - 1][0]
    }

    /// Sets the tile's levels to those with the least weighted error under `scale`.
    #[inline(always)]
    pub fn round<S: Simd>(&self, tile: &mut Tile<S>, sums: &mut Sums<S>, scale: Lanes<S>) {
        let run = if let Extra::Shift(run) = self.extra { run } else { 8 };
        let runs = tile.values.chunks_exact(run).zip(tile.weights.chunks_exact(run));
        for ((values, weights), levels) in runs.zip(tile.levels.chunks_exact_mut(run)) {
            let mut targets = [scale; 32];
            let targets = &mut targets[..run];
            if let Extra::Shift(_) = self.extra {
                let mut lowered = [scale; 32];
                for (target, &value) in targets.iter_mut().zip(values) {
                    *target = value - scale;
                }
                let up = self.nearest(targets, weights, scale, sums, levels);
                for (target, &value) in targets.iter_mut().zip(values) {
                    *target = value + scale;
                }
                let down = self.nearest(targets, weights, scale, sums, &mut lowered[..run]).simd_lt(up);
                for (level, &lowered) in levels.iter_mut().zip(&lowered) {
                    *level = down.select(lowered - 1.0, *level + 1.0);
                }
            } else {
                let signs = self.signs(values, weights);
                for ((target, &value), &sign) in targets.iter_mut().zip(values).zip(&signs) {
                    *target = value * sign;
                }
                self.nearest(targets, weights, scale, sums, levels);
                for (level, &sign) in levels.iter_mut().zip(&signs) {
                    *level *= sign;
                }
            }
        }
    }

    /// The signs of eight values. If one must be wrong, it is the one that costs the least.
    #[inline(always)]
    fn signs<S: Simd>(&self, values: &[Lanes<S>], weights: &[Lanes<S>]) -> [Lanes<S>; 8] {
        let one = all(values[0], 1.0);
        let (mut signs, mut product, mut cheapest) = ([one; 8], one, Best::new(one.simd));
        for (i, sign) in signs.iter_mut().enumerate() {
            *sign = one.copysign(values[i]);
            product *= *sign;
            cheapest.offer(weights[i] * values[i].abs(), [all(one, i as f32)]);
        }
        if self.extra == Extra::EvenSigns {
            for (i, sign) in signs.iter_mut().enumerate() {
                *sign *= cheapest.found[0].simd_eq(i as f32).select(product, one);
            }
        }
        signs
    }

    /// Sets `levels` to the nearest entries to `targets`, and returns their error.
    #[inline(always)]
    fn nearest<S: Simd>(
        &self,
        targets: &[Lanes<S>],
        weights: &[Lanes<S>],
        scale: Lanes<S>,
        sums: &mut Sums<S>,
        levels: &mut [Lanes<S>],
    ) -> Lanes<S> {
        sums.resize(self.firsts.len() + self.shared.len(), u32x16::splat(scale.simd, 0));
        scale.simd.vectorize(
            #[inline(always)]
            || {
                let mut total = all(scale, 0.0);
                for at in (0..targets.len()).step_by(self.len) {
                    let (targets, weights, levels) = (&targets[at..], &weights[at..], &mut levels[at..]);
                    total += match self.len {
                        8 => self.entry::<S, 2, 9>(targets, weights, scale, sums, levels),
                        _ => self.entry::<S, 1, 8>(targets, weights, scale, sums, levels),
                    };
                }
                total
            },
        )
    }

    /// Finds one entry, of four quarters that have `WIDTH` values and `FORMS` forms.
    #[inline(always)]
    fn entry<S: Simd, const WIDTH: usize, const FORMS: usize>(
        &self,
        targets: &[Lanes<S>],
        weights: &[Lanes<S>],
        scale: Lanes<S>,
        sums: &mut [u32x16<S>],
        levels: &mut [Lanes<S>],
    ) -> Lanes<S> {
        let (targets, weights, forms) = (&targets[..4 * WIDTH], &weights[..4 * WIDTH], &self.forms[..FORMS]);
        let mut errors = [[scale; FORMS]; 4];
        for (quarter, errors) in errors.iter_mut().enumerate() {
            for (error, form) in errors.iter_mut().zip(forms) {
                for (i, &level) in form[..WIDTH].iter().enumerate() {
                    let residual = targets[quarter * WIDTH + i] - scale * level;
                    let term = weights[quarter * WIDTH + i] * residual * residual;
                    *error = if i == 0 { term } else { *error + term };
                }
            }
        }
        for (high, sums) in sums[..FORMS * FORMS].as_chunks_mut::<FORMS>().0.iter_mut().enumerate() {
            for (low, sum) in sums.iter_mut().enumerate() {
                *sum = tagged(errors[0][low] + errors[1][high], low, high);
            }
        }
        for (at, &[a, b]) in (FORMS * FORMS..).zip(&self.shared) {
            sums[at] = sums[usize::from(a)].min(sums[usize::from(b)]);
        }
        let none = u32x16::splat(scale.simd, u32::MAX);
        let (mut least, mut least_first) = (none, none);
        for (high, firsts) in self.firsts[..FORMS * FORMS].as_chunks::<FORMS>().0.iter().enumerate() {
            for (low, firsts) in firsts.iter().enumerate() {
                let Some((&one, others)) = firsts.split_first() else { continue };
                let mut first = sums[usize::from(one)];
                for &other in others {
                    first = first.min(sums[usize::from(other)]);
                }
                let error = tagged(Lanes::from_bits(first) + (errors[2][low] + errors[3][high]), low, high);
                least_first = error.simd_lt(least).select(first, least_first);
                least = least.min(error);
            }
        }
        let chosen = [least_first & 15, least_first >> 4 & 15, least & 15, least >> 4 & 15];
        for (levels, chosen) in levels[..4 * WIDTH].as_chunks_mut::<WIDTH>().0.iter_mut().zip(chosen) {
            for (i, form) in (0..).zip(forms) {
                for (level, &found) in levels.iter_mut().zip(form) {
                    *level = chosen.simd_eq(i).select(all(scale, found), *level);
                }
            }
        }
        Lanes::from_bits(least)
    }
}

/// An error with its half in the low byte. Errors are never negative, so they order as their bits do.
#[inline(always)]
fn tagged<S: Simd>(error: Lanes<S>, low: usize, high: usize) -> u32x16<S> {
    error.to_bits() & !255 | (16 * high + low) as u32
}

/// The two sums that the most second halves both need, if several do.
fn most_shared(users: &[u128]) -> Option<[usize; 2]> {
    let (mut most, mut pair) = (1, None);
    for (b, &of_b) in users.iter().enumerate() {
        if of_b.count_ones() > most {
            for (a, &of_a) in users[..b].iter().enumerate() {
                if (of_a & of_b).count_ones() > most {
                    (most, pair) = ((of_a & of_b).count_ones(), Some([a, b]));
                }
            }
        }
    }
    pair
}
