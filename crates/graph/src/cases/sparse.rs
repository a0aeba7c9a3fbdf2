//! The cases of indexed attention and of the look-up by n-grams.

use oxherd_quant::DataType;

use super::{Case, Inputs, case, parts, random};
use crate::{Attention, Heads, Indexer, NGramHead, NGrams, Pool};

pub fn all() -> Vec<Case> {
    // Places in a block, blocks kept, the indexer's heads, window, length.
    let shapes = [
        (4, 3, 2, None, 70),
        (3, 5, 7, Some(50), 140),
        (4, 66, 1, None, 300),
        (21, 2, 3, None, 140),
        (1, 1, 2, None, 20),
        (50, 2, 2, None, 2170),
    ];
    let mut cases = Vec::from(shapes.map(indexed_attention));
    cases.push(n_grams());
    cases
}

/// With one head in the indexer, half of the scores tie at zero.
pub fn indexed_attention(
    (block, kept, heads, window, length): (usize, usize, usize, Option<u32>, usize),
) -> Case {
    let name = format!("attention to {kept} blocks of {block} chosen by {heads} heads, window {window:?}");
    let case = case(name, Inputs::Uniform(1.0), |b| {
        let [queries, keys, values, index_queries, index_keys, unread] =
            parts(b, [2 * 7 * 6, 2 * 6, 2 * 18, heads * 5, 5, 1]);
        let cache = b.cache(Pool::Paged { window }, Heads { count: 2, key_width: 6, value_width: 18 });
        let state = b.cache(Pool::Paged { window }, Heads { count: 1, key_width: 5, value_width: 1 });
        b.store(cache, keys, values);
        b.store(state, index_keys, unread);
        let indexer = Indexer { state, block, kept };
        b.indexed_attention([queries, index_queries], Attention::new(cache, 1.0), indexer)
    });
    Case { length, ..case }
}

fn n_grams() -> Case {
    let case = case("look up by n-grams", Inputs::Tokens(7), |b| {
        let [table, hashed] = ["table", "hashed"].map(|name| random(b, name, DataType::Q8_0, &[32, 90]));
        b.embed(table, 1.0);
        let heads = [(2, 0..23), (2, 23..52), (3, 52..83), (4, 1..90)];
        b.n_grams(NGrams {
            table: hashed,
            multipliers: vec![0x9e37_79b9_7f4a_7c15, 23_703_573_157_769, 3, 8_052_911_324_071],
            heads: heads.map(|(length, rows)| NGramHead { length, rows }).into(),
            boundary: 2,
            vector_token: 5,
        })
    });
    Case { length: 70, ..case }
}
