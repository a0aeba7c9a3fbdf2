//! The sampler for fill-in-the-middle, which would rather end the reply than guess.

use crate::math::exp;
use crate::pool::Pool;
use crate::select::Candidate;
use crate::{Error, Vocabulary};

/// Text below this probability is a guess.
const CONFIDENT: f64 = 0.2;

/// `end` is the token to fall back on, if the reply may end here.
pub(crate) fn infill(pool: &mut Pool, vocabulary: &Vocabulary, end: Option<u32>) -> Result<(), Error> {
    let (max, total) = pool.softmax()?;
    let size = pool.size as f64;
    let list = pool.sorted()?;
    let best = list[0];
    let is_end = |token: &Candidate| vocabulary.is_end(token.id);
    let mut shares: Vec<(Candidate, f64)> =
        list.iter().map(|&token| (token, f64::from(exp(token.logit - max)) / total)).collect();
    let ending: f64 = shares.iter().filter(|(token, _)| is_end(token)).map(|(_, share)| share).sum();
    if 3.0 * ending * size > 1.0 - ending {
        list.retain(is_end);
    } else {
        merge_prefixes(&mut shares, vocabulary);
        shares.retain(|(token, share)| *share >= CONFIDENT || is_end(token));
        let texts = shares.iter().filter(|(token, _)| !is_end(token)).count();
        let floor = shares.iter().map(|(_, share)| share).sum::<f64>() / (texts + 1) as f64;
        list.clear();
        if texts == 0 {
            list.push(end.map_or(best, |id| Candidate { id, logit: 0.0 }));
        } else {
            list.extend(
                shares.iter().filter(|(token, share)| *share >= floor || is_end(token)).map(|pair| pair.0),
            );
        }
    }
    pool.settle(0);
    Ok(())
}

/// Where one token's text starts another's, moves both shares to the likelier. `shares` is by rank.
fn merge_prefixes(shares: &mut [(Candidate, f64)], vocabulary: &Vocabulary) {
    let texts: Vec<&[u8]> = shares.iter().map(|(token, _)| vocabulary.text(token.id)).collect();
    let mut alphabetical: Vec<usize> = (0..texts.len()).collect();
    alphabetical.sort_by_key(|&rank| texts[rank]);
    for (short, &text) in texts.iter().enumerate().filter(|(_, text)| !text.is_empty()) {
        let from = &alphabetical[alphabetical.partition_point(|&rank| texts[rank] < text)..];
        let mut longer = from[..from.partition_point(|&rank| texts[rank].starts_with(text))].to_vec();
        longer.sort_unstable();
        for long in longer.into_iter().filter(|&long| long != short) {
            if shares[short].1 == 0.0 {
                break;
            }
            let (winner, loser) =
                if shares[long].1 > shares[short].1 { (long, short) } else { (short, long) };
            shares[winner].1 += std::mem::take(&mut shares[loser].1);
        }
    }
}
