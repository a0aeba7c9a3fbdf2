//! The search for types whose values are `scale * level - minimum`, in the stages of [`super::scale`].

use fearless_simd::prelude::*;

use super::lanes::{Best, Float, Lanes, all, block_extreme, block_sum, ratio, whole};
use super::tile::Tile;
use super::{Found, Steps};

#[derive(Clone, Copy)]
pub struct Offset {
    /// The last level. The first is zero.
    pub top: f32,
    /// How many levels past its end of the range to try a group's least value, and its greatest.
    pub overshoots: Steps,
    /// The largest multiple of the block's two f16 factors, or 1 where each group has its own.
    pub multiples: f32,
}

/// The weighted error of `a * u + b * v`, and the sums that say how it changes with `a` and `b`.
struct Fit<S: Simd> {
    error: Lanes<S>,
    /// Residuals times `u`, and times `v`.
    cross: [Lanes<S>; 2],
    /// `u * u`, `u * v` and `v * v`.
    squares: [Lanes<S>; 3],
}

impl<S: Simd> Fit<S> {
    /// The best change to `a` if `b` follows it. None where `u` and `v` can hardly be told apart.
    #[inline(always)]
    fn first_change(&self) -> Lanes<S> {
        let ([ru, rv], [uu, uv, vv]) = (self.cross, self.squares);
        let slope = ratio(uv, vv);
        let own = uu - uv * slope;
        own.simd_gt(uu * 1e-5).select(ratio(ru - rv * slope, own), all(uu, 0.0))
    }

    /// The best change to `b`, given that to `a`.
    #[inline(always)]
    fn second_change(&self, first: Lanes<S>) -> Lanes<S> {
        ratio(self.cross[1] - first * self.squares[1], self.squares[2])
    }

    #[inline(always)]
    fn error_after(&self, a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
        let ([ru, rv], [uu, uv, vv]) = (self.cross, self.squares);
        self.error + a * (a * uu + b * uv - ru * 2.0) + b * (a * uv + b * vv - rv * 2.0)
    }
}

impl Offset {
    /// The largest magnitude that the type holds with either sign.
    pub fn capacity(&self) -> f32 {
        Float::F16.largest * self.multiples
    }

    /// Whether groups share their factors. Their minimums then share a sign, and none is negative.
    fn shared(&self) -> bool {
        self.multiples > 1.0
    }

    #[inline(always)]
    pub fn search<S: Simd>(&self, tile: &mut Tile<S>) -> Found {
        let [scale, minimum, centre] = self.free_line(tile);
        let mut factors = [Float::F16.round(scale), Float::F16.round(minimum)];
        let mut codes = [all(scale, 1.0); 2];
        if self.shared() {
            factors[0] = Float::F16.round_factor(block_extreme(scale, tile.groups) / self.multiples);
            factors[1] = Float::F16.round_factor(block_extreme(minimum, tile.groups) / self.multiples);
            let mut best = Best::new(tile.simd);
            for trial in [0.0, -1.0, 1.0] {
                let code = whole(scale / factors[0] + trial, 0.0, self.multiples);
                // The line turns about its centre, so that most values keep their levels.
                let nearest = (minimum + (code * factors[0] - scale) * centre) / factors[1];
                for trial in [-0.5, 0.5] {
                    let codes = [code, whole(nearest + trial, 0.0, self.multiples)];
                    best.offer(self.round(tile, codes[0] * factors[0], codes[1] * factors[1]).error, codes);
                }
            }
            codes = best.found;
        }
        let ([a, b], groups) = (codes, tile.groups);
        let Fit { error, cross: [ru, rv], squares: [uu, uv, vv] } =
            self.round(tile, a * factors[0], b * factors[1]);
        let block = Fit {
            error: block_sum(error, groups),
            cross: [block_sum(ru * a, groups), block_sum(rv * b, groups)],
            squares: [
                block_sum(uu * a * a, groups),
                block_sum(uv * a * b, groups),
                block_sum(vv * b * b, groups),
            ],
        };
        let change = block.first_change();
        let gain = tile.gain(block.error_after(change, block.second_change(change)));
        // The second factor makes up for the rounding of the first.
        let first = Float::F16.round((factors[0] + change) * gain);
        let second = Float::F16.round((factors[1] + block.second_change(first / gain - factors[0])) * gain);
        Found::new([first, if self.shared() { second } else { -second }], codes)
    }

    /// Each group's best scale and minimum, and the weighted mean of the levels that they give.
    #[inline(always)]
    fn free_line<S: Simd>(&self, tile: &mut Tile<S>) -> [Lanes<S>; 3] {
        let (mut least, mut greatest) = (tile.values[0], tile.values[0]);
        for &value in &tile.values {
            (least, greatest) = (least.min(value), greatest.max(value));
        }
        // Adding zero settles which zero it is, which `min` leaves to the processor.
        let least = if self.shared() { least.min(0.0) } else { least } + 0.0;
        let mut best = Best::new(tile.simd);
        for below in self.overshoots.iter() {
            for above in self.overshoots.iter() {
                let scale = (greatest - least + 0.0) * (self.top + below + above).recip();
                self.refit(tile, scale, -least - scale * below, &mut best);
            }
        }
        best.found
    }

    /// Offers the best line through the levels that this one gives.
    #[inline(always)]
    fn refit<S: Simd>(&self, tile: &mut Tile<S>, scale: Lanes<S>, minimum: Lanes<S>, best: &mut Best<S, 3>) {
        let fit = self.round(tile, scale, minimum);
        let mut a = fit.first_change();
        let mut b = fit.second_change(a);
        if self.shared() {
            let negative = (minimum + b).simd_lt(0.0);
            b = negative.select(-minimum, b);
            a = negative.select(ratio(fit.cross[0] - b * fit.squares[1], fit.squares[0]), a);
        }
        best.offer(
            fit.error_after(a, b),
            [(scale + a).abs(), minimum + b, ratio(-fit.squares[1], fit.squares[2])],
        );
    }

    /// Rounds the tile's values to their nearest levels. In the fit, `u` is the level and `v` is -1.
    #[inline(always)]
    fn round<S: Simd>(&self, tile: &mut Tile<S>, scale: Lanes<S>, minimum: Lanes<S>) -> Fit<S> {
        let inverse = ratio(all(scale, 1.0), scale);
        let [mut error, mut ru, mut rv, mut uu, mut uv, mut vv] = [all(scale, 0.0); 6];
        for ((&value, &weight), level) in tile.values.iter().zip(&tile.weights).zip(&mut tile.levels) {
            let raised = value + minimum;
            *level = whole(raised * inverse, 0.0, self.top);
            let residual = raised - scale * *level;
            let (weighted_residual, weighted_level) = (weight * residual, weight * *level);
            error += weighted_residual * residual;
            ru += weighted_level * residual;
            rv -= weighted_residual;
            uu += weighted_level * *level;
            uv -= weighted_level;
            vv += weight;
        }
        Fit { error, cross: [ru, rv], squares: [uu, uv, vv] }
    }
}
