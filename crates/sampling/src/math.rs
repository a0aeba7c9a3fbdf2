//! Arithmetic that gives the same bits on every platform.

/// The random number in `[0, 1)` for one position.
///
/// SplitMix64's first output for `seed` becomes the state of a second SplitMix64, so that near seeds give
/// unrelated streams. The number is the top 53 bits of that stream's output at index `position`.
pub(crate) fn uniform(seed: u64, position: u32) -> f64 {
    let bits = split_mix(split_mix(seed, 0), position.into());
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

/// Output number `index`, from zero, of SplitMix64 started at `state`.
fn split_mix(state: u64, index: u64) -> u64 {
    let z = state.wrapping_add((index + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

/// `e^x` for `x <= 0`, and zero where that is subnormal. Unlike the system's, it vectorizes.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    const LOWEST: f32 = -87.0;
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    // ln 2 in two parts, the first short enough that its product with the exponent is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;

    let shifted = x * std::f32::consts::LOG2_E + ROUND;
    let exponent = shifted - ROUND;
    let r = x - exponent * LN_2_HIGH - exponent * LN_2_LOW;
    let tail = 1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0)));
    let series = 1.0 + r * (1.0 + r * (0.5 + r * tail));
    let scale = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < LOWEST { 0.0 } else { series * scale }
}

/// The sum of `term(logit)`, in a fixed order.
#[inline(always)]
pub(crate) fn sum(logits: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    sum_pairs(logits, logits, |logit, _| term(logit))
}

/// The sum of `term` over the pairs of `a` and `b`, in a fixed order.
#[inline(always)]
pub(crate) fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f64 {
    const LANES: usize = 16;
    // Short f32 sums vectorize well; adding them up in f64 keeps the long tail's share.
    let block_sum = |(a, b): (&[f32], &[f32])| {
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
        let mut sums = [0.0f32; LANES];
        for (a, b) in a.iter().zip(b) {
            for lane in 0..LANES {
                sums[lane] += term(a[lane], b[lane]);
            }
        }
        let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b));
        sums.into_iter().chain(rest).map(f64::from).sum::<f64>()
    };
    let len = a.len().min(b.len());
    a[..len].chunks(32 * LANES).zip(b[..len].chunks(32 * LANES)).map(block_sum).sum()
}

/// The sum of `e^(logit - max)`.
pub(crate) fn total_weight(logits: &[f32], max: f32) -> f64 {
    sum(logits, |logit| exp(logit - max))
}

/// The entropy in nats, given the largest logit and the total weight.
pub(crate) fn entropy(logits: &[f32], max: f32, total: f64) -> f64 {
    // The bound keeps an impossible token's term at zero.
    total.ln() - sum(logits, |logit| exp(logit - max) * (logit - max).max(f32::MIN)) / total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_mix_gives_the_published_sequence() {
        let outputs = [0, 1, 2].map(|index| split_mix(1_234_567, index));
        assert_eq!(outputs, [6457827717110365317, 3203168211198807973, 9817491932198370423]);
    }

    #[test]
    fn exp_is_accurate() {
        for step in 0..87_000 {
            let x = step as f32 / -1000.0;
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 4e-7, "{x}");
        }
        assert_eq!([0.0, -88.0, f32::MIN, f32::NEG_INFINITY].map(exp), [1.0, 0.0, 0.0, 0.0]);
    }
}
