//! The samplers that need nothing but this step's logits.

use crate::math::{entropy, exp, sum};
use crate::pool::Pool;
use crate::select::{Candidate, by_rank};
use crate::{Error, Settings};

/// `next_min_p` is that of a min-p that follows at once, or zero. Both keep a run of the likeliest tokens, so
/// its cut can go first and spare most of the sorting.
pub(crate) fn top_p(pool: &mut Pool, share: f32, next_min_p: f32, min_keep: usize) -> Result<(), Error> {
    let (max, total) = pool.softmax()?;
    // All the tokens lighter than this weigh less together than what top-p drops.
    let light = 0.5 * f64::from(1.0 - share) * total / pool.size as f64;
    let kept = pool.keep_from(max + (light.ln() as f32).max(next_min_p.ln()), min_keep)?;
    keep_nucleus(kept, max, f64::from(share) * total, min_keep);
    pool.settle(min_keep);
    Ok(())
}

/// Keeps, by rank, the fewest likeliest tokens whose weights reach `wanted`, sorting little more than those.
fn keep_nucleus(kept: &mut Vec<Candidate>, max: f32, wanted: f64, min_keep: usize) {
    let (mut sorted, mut sum) = (0, 0.0);
    while sorted < kept.len() {
        let rest = &mut kept[sorted..];
        let count = (3 * sorted).max(256).min(rest.len());
        rest.select_nth_unstable_by(count - 1, by_rank);
        rest[..count].sort_unstable_by(by_rank);
        let last = rest[..count].iter().zip(sorted + 1..).find(|(token, length)| {
            sum += f64::from(exp(token.logit - max));
            sum >= wanted && *length >= min_keep
        });
        if let Some((_, length)) = last {
            return kept.truncate(length);
        }
        sorted += count;
    }
}

pub(crate) fn min_p(pool: &mut Pool, factor: f32, min_keep: usize) -> Result<(), Error> {
    let max = pool.best()?.logit;
    pool.keep_from(max + factor.ln(), min_keep)?;
    pool.settle(min_keep);
    Ok(())
}

pub(crate) fn top_n_sigma(pool: &mut Pool, n: f32) -> Result<(), Error> {
    let max = pool.best()?.logit;
    let logits = pool.logits();
    let possible = |logit: f32, term: f32| if logit > f32::NEG_INFINITY { term } else { 0.0 };
    let count = sum(logits, |logit| possible(logit, 1.0));
    let mean = (sum(logits, |logit| possible(logit, logit)) / count) as f32;
    let variance = sum(logits, |logit| possible(logit, (logit - mean) * (logit - mean))) / count;
    pool.keep_from(max - n * variance.sqrt() as f32, 1)?;
    Ok(())
}

pub(crate) fn typical(pool: &mut Pool, share: f32, min_keep: usize) -> Result<(), Error> {
    let (max, total) = pool.softmax()?;
    // The logit of a token whose surprise equals the entropy.
    let centre = f64::from(max) + total.ln() - entropy(pool.logits(), max, total);
    let distance = |token: &Candidate| (f64::from(token.logit) - centre).abs();
    let list = pool.list()?;
    list.sort_unstable_by(|a, b| distance(a).total_cmp(&distance(b)).then(a.id.cmp(&b.id)));
    let mut left = f64::from(share) * total;
    let within = list.iter().take_while(|token| {
        left -= f64::from(exp(token.logit - max));
        left >= 0.0
    });
    let length = within.count() + 1;
    list.truncate(length.max(min_keep));
    pool.settle(min_keep);
    Ok(())
}

pub(crate) fn tail_free(pool: &mut Pool, share: f32, min_keep: usize) -> Result<(), Error> {
    let (max, total) = pool.softmax()?;
    let list = pool.sorted()?;
    let probability = |token: Candidate| f64::from(exp(token.logit - max)) / total;
    let bend = |three: &[Candidate]| {
        (probability(three[0]) - 2.0 * probability(three[1]) + probability(three[2])).abs()
    };
    let curvature: f64 = list.windows(3).map(bend).sum();
    let mut passed = 0.0;
    let cut = list.windows(3).position(|three| {
        // Along a straight line, every place counts alike.
        passed += if curvature > 1e-6 { bend(three) / curvature } else { 1.0 / (list.len() - 2) as f64 };
        passed > f64::from(share)
    });
    // The last two tokens have no curvature of their own, so no cut falls on them.
    if let Some(cut) = cut.map(|cut| cut.max(min_keep).max(1)).filter(|&cut| cut < list.len() - 2) {
        list.truncate(cut);
        pool.settle(min_keep);
    }
    Ok(())
}

pub(crate) fn xtc(pool: &mut Pool, threshold: f32, min_keep: usize) -> Result<(), Error> {
    let (max, total) = pool.softmax()?;
    let size = pool.size;
    let list = pool.list()?;
    let likely = |token: &Candidate| (f64::from(exp(token.logit - max)) / total) as f32 >= threshold;
    let dropped = list.iter().filter(|token| likely(token)).count().saturating_sub(1);
    if dropped > 0 && size - dropped >= min_keep {
        let spared = list.iter().copied().filter(likely).max_by(by_rank);
        list.retain(|token| !likely(token) || Some(*token) == spared);
        pool.size -= dropped;
    }
    Ok(())
}

pub(crate) fn temperature(pool: &mut Pool, settings: &Settings) -> Result<(), Error> {
    let best = pool.best()?;
    let mut temperature = settings.temperature;
    if settings.is_dynamic() && pool.size > 1 {
        let (max, total) = pool.softmax()?;
        let spread = entropy(pool.logits(), max, total).max(0.0) / (pool.size as f64).ln();
        let (low, high) =
            ((temperature - settings.dynatemp_range).max(0.0), temperature + settings.dynatemp_range);
        temperature = (low + (high - low) * (spread as f32).powf(settings.dynatemp_exponent)).min(f32::MAX);
    }
    if temperature <= 0.0 {
        pool.keep_only(best);
    } else {
        // A later repeat penalty depends on the logits' signs, so they are shifted only against overflow.
        let shift = if (best.logit / temperature).is_finite() { 0.0 } else { best.logit };
        pool.map(|logit| (logit - shift) / temperature);
    }
    Ok(())
}
