use std::{collections::HashSet, convert::Infallible};

use oxherd_graph::{NO_PAGE, PAGE, Pool};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{Pages, SequenceId, Sequences};

fn with_pools(pools: &[Pool]) -> Sequences {
    Sequences::new(pools.iter().map(|&pool| Pages::new(pool, 1)).collect(), 0)
}

#[derive(Clone, Debug)]
enum Action {
    Step { rows: u32, fails: bool },
    Rewind { back: u32 },
    Encode { places: u32 },
    Replace,
}

fn action() -> impl Strategy<Value = Action> {
    let rows = prop_oneof![1..4u32, 1..700u32];
    prop_oneof![
        6 => (rows, prop::bool::weighted(0.3)).prop_map(|(rows, fails)| Action::Step { rows, fails }),
        2 => (0..150u32).prop_map(|back| Action::Rewind { back }),
        1 => (0..200u32).prop_map(|places| Action::Encode { places }),
        1 => Just(Action::Replace),
    ]
}

/// No page has two owners, and the pools know how many are out.
fn assert_disjoint(sequences: &Sequences) {
    let mut seen = HashSet::new();
    for sequence in &sequences.sequences {
        for (pool, table) in sequence.tables.iter().enumerate() {
            assert!(table.iter().filter(|&&page| page != NO_PAGE).all(|&page| seen.insert((pool, page))));
        }
    }
    assert_eq!(seen.len(), sequences.pages_used());
}

/// Every place that a row from `first` on sees has a page, judged place by place.
fn assert_visible(pools: &[Pool], tables: &[Vec<u32>], first: u32, end: u32) {
    for (pool, table) in pools.iter().zip(tables) {
        match *pool {
            Pool::Paged { window } => {
                let seen = (0..end).filter(|place| window.is_none_or(|window| place + window > first));
                assert!(seen.map(|place| table[place as usize / PAGE]).all(|page| page != NO_PAGE));
            }
            Pool::Slot => assert_eq!(table.len(), usize::from(end > 0)),
            Pool::Encoder => {}
        }
    }
}

/// Advances as a step does, and returns the largest size that a pool grew to.
fn advance(sequences: &mut Sequences, pools: &[Pool], id: SequenceId, rows: u32, chunk: u32) -> usize {
    let mut largest = 0;
    let Ok(()) = sequences.provide::<Infallible>(
        |sequences, pool| sequences.growth(pool, id, [rows, 0], chunk as usize),
        |_, size| {
            largest = largest.max(size);
            Ok(())
        },
    );
    for done in (0..rows).step_by(chunk as usize) {
        let count = chunk.min(rows - done);
        let sequence = sequences.advance(id, count, 0);
        assert_visible(pools, &sequence.tables, sequence.reached - count, sequence.reached);
        assert_disjoint(sequences);
    }
    largest
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn pages_stay_consistent(
        window in prop_oneof![1..200u32, Just(64), Just(65)],
        chunk in 1..200u32,
        with_slot: bool,
        actions in prop::collection::vec((0..3usize, action()), 1..25),
    ) {
        let mut pools = vec![Pool::Paged { window: None }, Pool::Paged { window: Some(window) }, Pool::Encoder];
        pools.extend(with_slot.then_some(Pool::Slot));
        let mut sequences = with_pools(&pools);
        let mut ids = [(); 3].map(|()| sequences.create());
        for (index, action) in actions {
            let id = ids[index];
            let before = sequences.get(id).map(|sequence| (sequence.length, sequence.tables.clone())).unwrap();
            match action {
                Action::Step { rows, fails: true } => {
                    advance(&mut sequences, &pools, id, rows, chunk);
                    sequences.abandon(id);
                    let after = sequences.get(id).unwrap();
                    prop_assert_eq!(after.lost, with_slot && before.0 > 0);
                    prop_assert_eq!((after.length, after.tables.clone()), before);
                }
                Action::Step { rows, fails: false } => {
                    advance(&mut sequences, &pools, id, rows, chunk);
                    sequences.settle(id, 0);
                    let held = sequences.get(id).unwrap().tables[1].iter().filter(|&&page| page != NO_PAGE);
                    prop_assert!(held.count() <= (window as usize).div_ceil(PAGE) + 1);
                }
                Action::Rewind { back } => {
                    let target = before.0.saturating_sub(back);
                    let rewound = sequences.rewind(id, target).is_ok();
                    prop_assert!(rewound || target > 0);
                    prop_assert!(!(rewound && with_slot && target > 0 && back > 0));
                    prop_assert_eq!(sequences.get(id).unwrap().length, if rewound { target } else { before.0 });
                }
                Action::Encode { places } => {
                    let Ok(()) = sequences.provide::<Infallible>(|all, pool| all.pools()[pool].entries(places), |_, _| Ok(()));
                    let table = &sequences.set_encoded(id, places).tables[2];
                    prop_assert_eq!(table.len(), (places as usize).div_ceil(PAGE));
                }
                Action::Replace => {
                    sequences.remove(id).unwrap();
                    ids[index] = sequences.create();
                    prop_assert!(sequences.get(id).is_err());
                }
            }
            let sequence = sequences.get(ids[index]).unwrap();
            assert_visible(&pools, &sequence.tables, sequence.length, sequence.length);
            assert_disjoint(&sequences);
        }
        ids.into_iter().for_each(|id| sequences.remove(id).unwrap());
        prop_assert_eq!(sequences.pages_used(), 0);
    }
}

#[test]
fn an_ended_sequence_gives_its_pages_to_the_next() {
    let pools = [Pool::Paged { window: None }];
    let mut sequences = with_pools(&pools);
    for grown_to in [5, 0] {
        let id = sequences.create();
        assert_eq!(advance(&mut sequences, &pools, id, 300, 512), grown_to);
        sequences.settle(id, 0);
        sequences.remove(id).unwrap();
    }
}

#[test]
fn a_long_prompt_commits_only_a_window_and_a_chunk() {
    let pools = [Pool::Paged { window: Some(128) }];
    let mut sequences = with_pools(&pools);
    let id = sequences.create();
    assert_eq!(advance(&mut sequences, &pools, id, 50_000, 512), (128 + 512) / PAGE + 1);
}
