use oxherd_graph::{
    Attention, Batch, Builder, GraphId, Heads, Indexer, Input, NGramHead, NGrams, NO_PAGE, Network, Pool, Row,
};

use crate::weight;

const HEADS: Heads = Heads { count: 2, key_width: 2, value_width: 2 };

fn refusal(build: impl FnOnce(&mut Builder)) -> String {
    let mut b = Builder::new("main");
    b.scope("blk.0");
    build(&mut b);
    b.finish().unwrap_err().to_string()
}

#[test]
fn the_first_shape_that_does_not_fit_is_reported_by_name() {
    let message = refusal(|b| {
        let (x, matrix) = (b.vectors(4), weight(b, "blk.0.up.weight", &[5, 3]));
        let y = b.linear(x, matrix, None);
        b.add(x, y);
    });
    assert!(
        message.ends_with("at blk.0.up: blk.0.up.weight F32 [5, 3] cannot multiply 4 columns"),
        "{message}"
    );

    let message = refusal(|b| {
        let (x, cache) = (b.vectors(6), b.cache(Pool::Paged { window: None }, HEADS));
        b.attention(x, Attention::new(cache, 1.0));
    });
    assert!(message.ends_with("6 query columns do not divide among 2 heads of 2"), "{message}");

    let message = refusal(|b| _ = b.cache(Pool::Paged { window: None }, Heads { count: 0, ..HEADS }));
    assert!(message.contains("it has no heads"), "{message}");
    let message = refusal(|b| _ = b.cache(Pool::Paged { window: Some(0) }, HEADS));
    assert!(message.contains("its window is zero"), "{message}");
}

#[test]
fn an_indexer_or_a_hash_that_would_stray_is_refused() {
    let indexed = |window, block| {
        refusal(|b| {
            let (x, cache) = (b.vectors(4), b.cache(Pool::Paged { window: None }, HEADS));
            let state = b.cache(Pool::Paged { window }, Heads { count: 1, ..HEADS });
            b.indexed_attention([x, x], Attention::new(cache, 1.0), Indexer { state, block, kept: 2 });
        })
    };
    assert!(indexed(Some(3), 4).contains("in another pool"));
    assert!(indexed(None, 0).contains("cannot keep 2 blocks of 0 places"));

    let hashed = |length, rows| {
        refusal(|b| {
            let (table, heads) = (weight(b, "table", &[4, 10]), vec![NGramHead { length, rows }]);
            b.n_grams(NGrams { table, multipliers: vec![3, 5], heads, boundary: 0, vector_token: 0 });
        })
    };
    assert!(hashed(3, 0..10).contains("cannot hash 3 tokens"));
    assert!(hashed(2, 5..11).contains("has no rows 5..11"));
    assert!(hashed(2, 5..5).contains("has no rows 5..5"));
}

fn attention() -> Network {
    let mut b = Builder::new("main");
    let table = weight(&mut b, "table", &[4, 10]);
    let (x, cache) = (b.embed(table, 1.0), b.cache(Pool::Paged { window: Some(5) }, HEADS));
    b.store(cache, x, x);
    let y = b.attention(x, Attention::new(cache, 1.0));
    b.output("y", y);
    b.finish().unwrap()
}

/// Checks sequences, each a page table and rows, against three reserved pages.
fn check(sequences: &[(&[u32], &[Row])]) -> Result<(), String> {
    let mut batch = Batch::default();
    batch.add_vector(&[0.0; 3]);
    for (table, rows) in sequences {
        batch.add_sequence(&[table], 0);
        rows.iter().for_each(|row| batch.add_row(row.clone(), true));
    }
    batch.check(&attention(), GraphId(0), |_| 3).map_err(|error| error.to_string())
}

#[test]
fn a_batch_that_would_make_a_kernel_stray_is_refused() {
    let row = |place| Row::causal(Input::Token(9), place);
    assert_eq!(check(&[(&[0, 1], &[row(63), row(64)]), (&[NO_PAGE, 2], &[row(68)])]), Ok(()));

    let refused = |sequences: &[(&[u32], &[Row])], reason: &str| {
        let message = check(sequences).unwrap_err();
        assert!(message.contains(reason), "{message}");
    };
    refused(&[(&[0], &[Row::causal(Input::Token(10), 0)])], "token id 10 is out of range");
    refused(&[(&[0], &[Row::causal(Input::Vector(0), 0)])], "does not have the model's width");
    refused(&[(&[0], &[row(0), row(2)])], "consecutive places");
    refused(&[(&[0], &[row(64)])], "needs a page");
    refused(&[(&[3], &[row(0)])], "needs a page");
    refused(&[(&[NO_PAGE, 2], &[row(67)])], "needs a page");
    refused(&[(&[1], &[row(0)]), (&[1], &[row(7)])], "written twice");
    refused(&[(&[0], &[Row { keys: 0..2, ..row(0) }])], "not written yet");
    refused(&[(&[0], &[Row { keys: 0..0, ..row(0) }])], "sees no keys");
}
