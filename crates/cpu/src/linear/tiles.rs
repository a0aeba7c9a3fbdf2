//! The loops that multiply one panel by one tile of input rows.
//!
//! Each output adds up its groups in order, by the same operations, however many rows there are.
//! The loops differ only in what they keep in registers.

use super::{
    formats::{Float, Quantized},
    inputs::{Floats, GROUP, Rounded},
};
use crate::simd::{CACHE_LINE, Simd, vectorized};

const QUADS: usize = GROUP / 4;
/// The most rows whose sums stay in registers, where there is room for a group's codes beside them.
const HELD: usize = 16;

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
    if const { S::ACCUMULATORS > 1 } {
        match sums.len() {
            1 => return vectorized!(s, few_rows::<S, F, 1>(s, blocks, tile, sums)),
            2 => return vectorized!(s, few_rows::<S, F, 2>(s, blocks, tile, sums)),
            3 => return vectorized!(s, few_rows::<S, F, 3>(s, blocks, tile, sums)),
            4 => return vectorized!(s, few_rows::<S, F, 4>(s, blocks, tile, sums)),
            5..=HELD if const { S::ACCUMULATORS > HELD + QUADS } => {
                return vectorized!(s, some_rows::<S, F>(s, blocks, tile, sums));
            }
            _ => {}
        }
    }
    vectorized!(s, many_rows::<S, F>(s, blocks, tile, sums));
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

/// Runs `$body` for each quad of a group. It is written out, so that every condition on the quad is
/// decided when compiling.
macro_rules! for_quads {
    ($quad:ident => $body:block) => {
        for_quads!($quad in 0 1 2 3 4 5 6 7 => $body)
    };
    ($quad:ident in $($value:literal)* => $body:block) => {$(
        let $quad: usize = $value;
        $body
    )*};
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
    for (block, inputs) in blocks.iter().zip(tile.as_chunks::<N>().0.chunks_exact(F::GROUPS)) {
        for_groups!(F, group => {
            prefetch_group::<S, F>(s, block, group);
            let codes = F::codes(s, block, group);
            add_group::<S, F, N>(
                s,
                false,
                #[inline(always)]
                |quad| s.codes(F::BITS, codes(quad)),
                #[inline(always)]
                |part| factors::<S, F>(s, block, group, part),
                &inputs[group],
                &mut sums,
            );
        });
    }
    output.copy_from_slice(&sums);
}

/// Unpacks each group once, and keeps the sums in registers.
#[inline(always)]
fn some_rows<S: Simd, F: Quantized>(s: S, blocks: &[F::Block], tile: &[Rounded], mut output: &mut [S::F]) {
    let (rows, zero) = (output.len(), s.zero());
    let mut sets = ([zero; 4], [zero; 4], [zero; 4], [zero; 4], [zero; 2], [zero; 1]);
    // Each set takes the next rows, if there are enough left to fill it.
    macro_rules! for_sets {
        ($sums:ident => $body:block) => { for_sets!($sums in [0 1 2 3 4 5] => $body) };
        ($sums:ident in [$($set:tt)*] => $body:block) => {$(
            let $sums = &mut sets.$set;
            $body
        )*};
    }
    for (block, inputs) in blocks.iter().zip(tile.chunks_exact(rows * F::GROUPS)) {
        for_groups!(F, group => {
            let (unpacked, mut rest) = (Unpacked::new::<F>(s, block, group), &inputs[group * rows..][..rows]);
            for_sets!(sums => {
                if let Some(inputs) = rest.split_off(..sums.len()).and_then(<[_]>::first_chunk) {
                    unpacked.add::<F, _>(s, inputs, sums);
                }
            });
        });
    }
    for_sets!(sums => {
        if let Some(output) = output.split_off_mut(..sums.len()) {
            output.copy_from_slice(sums);
        }
    });
}

/// Unpacks each group once, and keeps the sums in memory.
#[inline(always)]
fn many_rows<S: Simd, F: Quantized>(s: S, blocks: &[F::Block], tile: &[Rounded], sums: &mut [S::F]) {
    sums.fill(s.zero());
    let rows = sums.len();
    for (block, inputs) in blocks.iter().zip(tile.chunks_exact(rows * F::GROUPS)) {
        for_groups!(F, group => {
            let (unpacked, inputs) = (Unpacked::new::<F>(s, block, group), &inputs[group * rows..][..rows]);
            in_registers!([8, 4, 2, 1] up to S::ACCUMULATORS, inputs, sums => {
                unpacked.add::<F, _>(s, inputs, sums);
            });
        });
    }
}

/// One group of a panel.
struct Unpacked<S: Simd> {
    codes: [S::Codes; QUADS],
    factors: [[S::F; 2]; 2],
}

impl<S: Simd> Unpacked<S> {
    #[inline(always)]
    fn new<F: Quantized>(s: S, block: &F::Block, group: usize) -> Self {
        prefetch_group::<S, F>(s, block, group);
        let factors = [factors::<S, F>(s, block, group, 0), factors::<S, F>(s, block, group, F::PARTS - 1)];
        let (unpack, mut codes) = (F::codes(s, block, group), [s.codes(F::BITS, s.splat_word(0)); QUADS]);
        for_quads!(quad => { codes[quad] = s.codes(F::BITS, unpack(quad)) });
        if const { S::PAIRS_ROWS } {
            for two in codes.as_chunks_mut().0 {
                *two = s.pair_codes(*two);
            }
        }
        Self { codes, factors }
    }

    #[inline(always)]
    fn add<F: Quantized, const N: usize>(&self, s: S, inputs: &[Rounded; N], sums: &mut [S::F; N]) {
        add_group::<S, F, N>(
            s,
            S::PAIRS_ROWS,
            #[inline(always)]
            |quad| self.codes[quad],
            #[inline(always)]
            |part| self.factors[part],
            inputs,
            sums,
        );
    }
}

#[inline(always)]
fn prefetch_group<S: Simd, F: Quantized>(s: S, block: &F::Block, group: usize) {
    let size = size_of::<F::Block>() / F::GROUPS;
    prefetch(s, block, group * size, size);
}

/// A part's scale and offset. A half's offset is divided by -128, since it will multiply a bias.
#[inline(always)]
fn factors<S: Simd, F: Quantized>(s: S, block: &F::Block, group: usize, part: usize) -> [S::F; 2] {
    let (scale, offset) = (F::scale(s, block, group, part), F::offset(s, block, group, part));
    [scale, if F::PARTS == 1 { offset } else { s.mul(offset, s.splat(-1.0 / 128.0)) }]
}

/// Adds one group's products to the sums of `N` rows. The integer sums are exact, so it changes no bit
/// whether the codes are `paired`.
#[inline(always)]
fn add_group<S: Simd, F: Quantized, const N: usize>(
    s: S,
    paired: bool,
    codes: impl Fn(usize) -> S::Codes,
    factors: impl Fn(usize) -> [S::F; 2],
    inputs: &[Rounded; N],
    sums: &mut [S::F; N],
) {
    let quads = QUADS / F::PARTS;
    let (steps, whole_words) = (S::dot_steps(F::BITS).min(quads), S::dot_steps(F::BITS) == usize::MAX);
    let zero = s.splat_word(0);
    let (mut partial, mut total, mut scaled) = ([zero; N], [zero; N], [s.zero(); N]);
    let mut pairs = [[zero; 2]; N];
    for_quads!(quad => {
        let (weights, part) = (codes(quad), quad / quads);
        if const { S::PAIRS_ROWS } && paired {
            add_pairs::<S, F, N>(s, weights, quad, inputs, &mut pairs, &mut total);
        } else {
            for row in 0..N {
                if quad.is_multiple_of(quads) {
                    let start = start::<S, F>(s, &inputs[row], part);
                    (partial[row], total[row]) = if whole_words { (start, zero) } else { (zero, start) };
                }
                partial[row] = s.dot(F::BITS, partial[row], weights, &inputs[row].codes, quad);
                if (quad + 1).is_multiple_of(steps) {
                    total[row] = s.add_words(total[row], s.dot_finish(F::BITS, partial[row]));
                    partial[row] = zero;
                }
            }
        }
        if (quad + 1).is_multiple_of(quads) {
            let factors = factors(part);
            for row in 0..N {
                scaled[row] = scale::<S, F>(s, total[row], factors, &inputs[row], part, scaled[row]);
                if part + 1 == F::PARTS {
                    sums[row] = s.mul_add(scaled[row], s.splat(inputs[row].scale), sums[row]);
                }
            }
        }
    });
}

/// Multiplies one of a group's paired codes by two rows at a time, and sets `total` at the end of a
/// part. An odd row is paired with itself.
#[inline(always)]
fn add_pairs<S: Simd, F: Quantized, const N: usize>(
    s: S,
    codes: S::Codes,
    quad: usize,
    inputs: &[Rounded; N],
    pairs: &mut [[S::I; 2]; N],
    total: &mut [S::I; N],
) {
    let quads = QUADS / F::PARTS;
    for pair in 0..N.div_ceil(2) {
        let (first, second) = (2 * pair, (2 * pair + 1).min(N - 1));
        let (a, b, halves) = (&inputs[first], &inputs[second], &mut pairs[pair]);
        if quad.is_multiple_of(quads) {
            *halves = s.pair_sums([start::<S, F>(s, a, quad / quads), start::<S, F>(s, b, quad / quads)]);
        }
        halves[quad % 2] = s.dot_pair(halves[quad % 2], codes, [&a.codes, &b.codes], quad);
        if (quad + 1).is_multiple_of(quads) {
            [total[first], total[second]] = s.pair_sums(*halves);
        }
    }
}

/// What a part's integer sum starts at, so that the middle code counts as zero.
#[inline(always)]
fn start<S: Simd, F: Quantized>(s: S, input: &Rounded, part: usize) -> S::I {
    if F::OFFSET || (F::BITS == 8 && !S::RAISES_SIGNED_CODES) {
        return s.splat_word(0);
    }
    let bias = if F::PARTS == 1 { input.bias } else { input.half_biases[part] };
    s.shift_right_signed(s.splat_word(bias.cast_unsigned()), 8 - F::BITS as usize)
}

/// A part's product in units of the input's scale, plus that of any part before it.
#[inline(always)]
fn scale<S: Simd, F: Quantized>(
    s: S,
    dots: S::I,
    [scale, offset]: [S::F; 2],
    input: &Rounded,
    part: usize,
    before: S::F,
) -> S::F {
    let dots = s.to_floats(dots);
    let scaled = if part == 0 { s.mul(dots, scale) } else { s.mul_add(dots, scale, before) };
    match (F::OFFSET, F::PARTS) {
        (false, _) => scaled,
        (true, 1) => s.mul_add(offset, s.splat(input.sum), scaled),
        (true, _) => {
            s.mul_add(offset, s.to_floats(s.splat_word(input.half_biases[part].cast_unsigned())), scaled)
        }
    }
}

/// Sets `sums`, one vector for each row of the tile.
pub fn multiply_floats<S: Simd, F: Float>(s: S, panel: &[u8], tile: &[Floats], sums: &mut [S::F]) {
    vectorized!(s, {
        sums.fill(s.zero());
        for (block, inputs) in bytemuck::cast_slice(panel).iter().zip(tile.chunks_exact(sums.len())) {
            prefetch::<S, F::Block>(s, block, 0, size_of::<F::Block>());
            in_registers!([16, 8, 6, 4, 2, 1] up to S::ACCUMULATORS, inputs, sums => {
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
    for quad in 0..QUADS {
        let columns = F::columns(s, block, quad);
        for column in 0..4 {
            let weights = columns(column);
            for row in 0..N {
                let input = s.splat(inputs[row].as_flattened()[4 * quad + column]);
                partial[row] = s.mul_add(weights, input, partial[row]);
            }
        }
    }
    for row in 0..N {
        sums[row] = s.mul_add(partial[row], s.splat(F::UNIT), sums[row]);
    }
}
