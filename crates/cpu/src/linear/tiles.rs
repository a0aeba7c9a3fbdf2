//! The loops that multiply one panel by one tile of input rows.
//!
//! Each output adds up its groups in order, by the same operations, however many rows there are.
//! The loops differ only in what they keep in registers.

use super::{
    formats::{Float, Quantized},
    inputs::{Floats, GROUP, Rounded},
};
use crate::simd::{CACHE_LINE, LANES, Simd, vectorized};

const QUADS: usize = GROUP / 4;

/// Prefetches for the reading of `size` bytes at `offset` in `block`.
#[inline(always)]
fn prefetch<S: Simd, B>(s: S, block: &B, offset: usize, size: usize) {
    let ahead = std::ptr::from_ref(block).cast::<u8>().wrapping_add(offset + S::PREFETCH_DISTANCE);
    for line in 0..size.div_ceil(CACHE_LINE) {
        s.prefetch(ahead.wrapping_add(line * CACHE_LINE));
    }
}

/// Runs `$body` on the inputs and sums of as many rows at a time as there are, out of the listed
/// counts. Counts that `S` lacks the registers for are left out.
macro_rules! in_registers {
    ([$($count:literal),*] up to $most:expr, $inputs:ident, $sums:ident => $body:expr) => {{
        let (mut $inputs, mut $sums) = (&*$inputs, &mut *$sums);
        $(if const { $count <= $most } {
            let (whole_inputs, whole_sums);
            (whole_inputs, $inputs) = $inputs.as_chunks::<$count>();
            (whole_sums, $sums) = $sums.as_chunks_mut::<$count>();
            for ($inputs, $sums) in whole_inputs.iter().zip(whole_sums) {
                $body;
            }
        })*
        debug_assert!($inputs.is_empty() && $sums.is_empty());
    }};
}

/// Sets `sums`, one vector for each row of the tile.
pub fn multiply_quantized<S: Simd, F: Quantized>(s: S, panel: &[u8], tile: &[Rounded], sums: &mut [S::F]) {
    let blocks = bytemuck::cast_slice(panel);
    match sums.len() {
        1 => vectorized!(s, few_rows::<S, F, 1>(s, blocks, tile, sums)),
        2 if const { S::ACCUMULATORS > 4 } => vectorized!(s, few_rows::<S, F, 2>(s, blocks, tile, sums)),
        3 if const { S::ACCUMULATORS > 4 } => vectorized!(s, few_rows::<S, F, 3>(s, blocks, tile, sums)),
        4 if const { S::ACCUMULATORS > 4 } => vectorized!(s, few_rows::<S, F, 4>(s, blocks, tile, sums)),
        _ => vectorized!(s, many_rows::<S, F>(s, blocks, tile, sums)),
    }
}

/// Runs `$body` for each group of a block.
///
/// Groups go in pairs, so that an unpacker's choice of nibble is a constant. Writing out more of
/// them would overflow the processor's cache of decoded instructions.
macro_rules! for_groups {
    ($format:ty, $group:ident => $body:block) => {
        for pair in 0..<$format>::GROUPS.div_ceil(2) {
            let $group = 2 * pair;
            $body
            if const { <$format>::GROUPS > 1 } {
                let $group = 2 * pair + 1;
                $body
            }
        }
    };
}

/// Unpacks codes as it uses them, which is all that a loop bound by memory has time for.
#[inline(always)]
fn few_rows<S: Simd, F: Quantized, const N: usize>(
    s: S,
    blocks: &[F::Block],
    tile: &[Rounded],
    output: &mut [S::F],
) {
    let mut sums = [s.zero(); N];
    let group_size = size_of::<F::Block>() / F::GROUPS;
    for (block, inputs) in blocks.iter().zip(tile.as_chunks::<N>().0.chunks_exact(F::GROUPS)) {
        for_groups!(F, group => {
            prefetch(s, block, group * group_size, group_size);
            add_group::<S, F, N>(
                s,
                #[inline(always)]
                |quad| s.codes(F::BITS, F::codes(s, block, group, quad)),
                #[inline(always)]
                |part| F::factors(s, block, group, part),
                &inputs[group],
                &mut sums,
            );
        });
    }
    output.copy_from_slice(&sums);
}

/// Unpacks each group once, for all the rows.
#[inline(always)]
fn many_rows<S: Simd, F: Quantized>(s: S, blocks: &[F::Block], tile: &[Rounded], sums: &mut [S::F]) {
    sums.fill(s.zero());
    let (rows, group_size) = (sums.len(), size_of::<F::Block>() / F::GROUPS);
    for (block, inputs) in blocks.iter().zip(tile.chunks_exact(rows * F::GROUPS)) {
        for_groups!(F, group => {
            prefetch(s, block, group * group_size, group_size);
            let factors = [F::factors(s, block, group, 0), F::factors(s, block, group, F::PARTS - 1)];
            let mut codes = [s.codes(F::BITS, s.splat_word(0)); QUADS];
            for quad in 0..QUADS {
                codes[quad] = s.codes(F::BITS, F::codes(s, block, group, quad));
            }
            let inputs = &inputs[group * rows..][..rows];
            in_registers!([8, 4, 2, 1] up to S::ACCUMULATORS, inputs, sums => add_group::<S, F, _>(
                s,
                #[inline(always)]
                |quad| codes[quad],
                #[inline(always)]
                |part| factors[part],
                inputs,
                sums,
            ));
        });
    }
}

/// Adds one group's products to the sums of `N` rows. The integer sums are exact.
#[inline(always)]
fn add_group<S: Simd, F: Quantized, const N: usize>(
    s: S,
    codes: impl Fn(usize) -> S::Codes,
    factors: impl Fn(usize) -> [S::F; 2],
    inputs: &[Rounded; N],
    sums: &mut [S::F; N],
) {
    let quads = QUADS / F::PARTS;
    let steps = S::dot_steps(F::BITS).min(quads);
    let (mut partial, mut total) = ([s.splat_word(0); N], [s.splat_word(0); N]);
    // Written out, so that every condition is decided when compiling.
    macro_rules! quads {
        ($($quad:literal)*) => {$(
            let quad: usize = $quad;
            let weights = codes(quad);
            for row in 0..N {
                if quad % steps == 0 {
                    partial[row] = s.dot_start(F::BITS, inputs[row].bias);
                }
                partial[row] = s.dot(F::BITS, partial[row], weights, inputs[row].codes[quad]);
                if (quad + 1) % steps == 0 {
                    let finished = s.dot_finish(F::BITS, partial[row]);
                    total[row] = if quad % quads < steps { finished } else { s.add_words(total[row], finished) };
                }
            }
            if (quad + 1) % quads == 0 {
                add_part::<S, F, N>(s, &total, factors(quad / quads), quad / quads, inputs, sums);
            }
        )*};
    }
    quads!(0 1 2 3 4 5 6 7);
}

#[inline(always)]
fn add_part<S: Simd, F: Quantized, const N: usize>(
    s: S,
    dots: &[S::I; N],
    [scale, offset]: [S::F; 2],
    part: usize,
    inputs: &[Rounded; N],
    sums: &mut [S::F; N],
) {
    for row in 0..N {
        let input = &inputs[row];
        let mut sum = s.mul_add(s.to_floats(dots[row]), s.mul(scale, s.splat(input.scale)), sums[row]);
        if F::BITS < 8 {
            let input_sum = if F::PARTS == 1 { input.sum } else { input.half_sums[part] };
            sum = s.mul_add(offset, s.splat(input_sum), sum);
        }
        sums[row] = sum;
    }
}

/// Sets `sums`, one vector for each row of the tile.
pub fn multiply_floats<S: Simd, F: Float>(s: S, panel: &[u8], tile: &[Floats], sums: &mut [S::F]) {
    vectorized!(s, {
        sums.fill(s.zero());
        for (block, inputs) in bytemuck::cast_slice(panel).iter().zip(tile.chunks_exact(sums.len())) {
            prefetch::<S, F::Block>(s, block, 0, size_of::<F::Block>());
            in_registers!([12, 8, 6, 4, 2, 1] up to S::ACCUMULATORS, inputs, sums => {
                add_floats::<S, F, _>(s, block, inputs, sums);
            });
        }
    });
}

/// A group has a sum of its own, so that a single row does not wait on one long chain of additions.
#[inline(always)]
fn add_floats<S: Simd, F: Float, const N: usize>(
    s: S,
    block: &F::Block,
    inputs: &[Floats; N],
    sums: &mut [S::F; N],
) {
    let mut partial = [s.zero(); N];
    for column in 0..2 * LANES {
        let weights = F::column(s, block, column);
        for row in 0..N {
            partial[row] = s.mul_add(weights, s.splat(inputs[row].as_flattened()[column]), partial[row]);
        }
    }
    for row in 0..N {
        sums[row] = s.add(sums[row], partial[row]);
    }
}
