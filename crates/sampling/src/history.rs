//! The samplers that look back at earlier tokens: the penalties and DRY.

use crate::pool::Pool;
use crate::{Settings, Vocabulary};

/// The last `last_n` of `tokens`, or all for -1.
fn window(tokens: &[u32], last_n: i32) -> &[u32] {
    &tokens[tokens.len().saturating_sub(last_n.try_into().unwrap_or(usize::MAX))..]
}

/// The repeat, frequency and presence penalties.
#[derive(Debug)]
pub(crate) struct Penalties {
    /// How often each token occurs in the window, in id order.
    counts: Vec<(u32, u32)>,
}

impl Penalties {
    pub fn new(settings: &Settings, prompt: &[u32]) -> Self {
        let mut tokens = window(prompt, settings.repeat_last_n).to_vec();
        tokens.sort_unstable();
        Self { counts: tokens.chunk_by(u32::eq).map(|run| (run[0], run.len() as u32)).collect() }
    }

    /// Counts `token`, which follows `history`.
    pub fn accept(&mut self, settings: &Settings, history: &[u32], token: u32) {
        let counts = &mut self.counts;
        match counts.binary_search_by_key(&token, |count| count.0) {
            Ok(index) => counts[index].1 += 1,
            Err(index) => counts.insert(index, (token, 1)),
        }
        let recent = window(history, settings.repeat_last_n);
        if Ok(recent.len()) == settings.repeat_last_n.try_into() {
            let oldest = counts.partition_point(|count| count.0 < recent[0]);
            counts[oldest].1 -= 1;
            if counts[oldest].1 == 0 {
                counts.remove(oldest);
            }
        }
    }

    pub fn apply(&self, pool: &mut Pool, settings: &Settings) {
        let Settings { repeat_penalty, frequency_penalty, presence_penalty, .. } = *settings;
        pool.adjust(&self.counts, |logit, count| {
            let scaled = if logit > 0.0 { logit / repeat_penalty } else { logit * repeat_penalty };
            (scaled - (count as f32 * frequency_penalty + presence_penalty)).max(f32::MIN)
        });
    }
}

/// DRY: a token that would repeat an earlier run pays more the longer that run is.
#[derive(Debug, Default)]
pub(crate) struct Dry {
    /// The length of the history when it was last searched for a breaker.
    searched: usize,
    /// The length of the history up to the end of its last breaker.
    broken: usize,
    /// For each distance back, how long a run ending there equals the history's end.
    matches: Vec<usize>,
    /// Each token that would extend a repeat, and the repeat's length.
    repeats: Vec<(u32, usize)>,
}

impl Dry {
    pub fn apply(&mut self, pool: &mut Pool, settings: &Settings, vocabulary: &Vocabulary, history: &[u32]) {
        let Settings { dry_multiplier, dry_base, dry_allowed_length: allowed, .. } = *settings;
        let breaks = |tokens: &[u32]| {
            settings
                .dry_sequence_breakers
                .iter()
                .any(|breaker| ends_with(vocabulary, tokens, breaker.as_bytes()))
        };
        let recent = window(history, settings.dry_penalty_last_n);
        let unsearched = self.searched.max(history.len() - recent.len()) + 1..=history.len();
        self.broken = unsearched.rev().find(|&length| breaks(&history[..length])).unwrap_or(self.broken);
        self.searched = history.len();
        let longest = history.len() - self.broken;
        if longest < allowed {
            return;
        }

        self.find_matches(recent);
        self.repeats.clear();
        for (distance, &length) in self.matches.iter().enumerate().skip(1) {
            if length >= allowed {
                self.repeats.push((recent[recent.len() - distance], length.min(longest)));
            }
        }
        self.repeats.sort_unstable_by_key(|&(token, length)| (token, std::cmp::Reverse(length)));
        self.repeats.dedup_by_key(|repeat| repeat.0);
        self.repeats.retain(|repeat| !breaks(&[repeat.0]));
        pool.adjust(&self.repeats, |logit, length| {
            (logit - dry_multiplier * dry_base.powf((length - allowed) as f32)).max(f32::MIN)
        });
    }

    /// The Z algorithm, from the end backwards.
    fn find_matches(&mut self, tokens: &[u32]) {
        let back = |distance: usize| tokens[tokens.len() - 1 - distance];
        self.matches.clear();
        self.matches.push(0);
        // The match that reaches furthest back covers these distances.
        let mut known = 0..0;
        for distance in 1..tokens.len() {
            let mut length = 0;
            if known.contains(&distance) {
                length = self.matches[distance - known.start].min(known.end - distance);
            }
            while distance + length < tokens.len() && back(length) == back(distance + length) {
                length += 1;
            }
            if distance + length > known.end {
                known = distance..distance + length;
            }
            self.matches.push(length);
        }
    }
}

/// Whether the last token holds `breaker`, or the last few end with it.
fn ends_with(vocabulary: &Vocabulary, tokens: &[u32], breaker: &[u8]) -> bool {
    let last = tokens.last().map_or(&[][..], |&token| vocabulary.bytes(token));
    if breaker.is_empty() || last.is_empty() {
        return false;
    }
    let backwards = tokens.iter().rev().flat_map(|&token| vocabulary.bytes(token).iter().rev());
    last.windows(breaker.len()).any(|part| part == breaker)
        || backwards.take(breaker.len()).eq(breaker.iter().rev())
}
