//! Logits are bit-identical however they are computed.

use std::{env, num::NonZeroUsize, ops::ControlFlow::Continue, path::Path};

use oxherd::{
    CacheType, CacheTypes, LoadOptions, Model,
    cpu::{self, Panels},
    engine::{Run, Wanted},
    gguf::DataType,
};
use oxherd_models::random::RandomLlama;

const TOKENS: usize = 700;

fn load(path: &Path, cache_types: CacheTypes, chunk: usize, threads: usize, panels: Panels) -> Model {
    let cpu = cpu::Options { threads: NonZeroUsize::new(threads), panels, ..cpu::Options::default() };
    let options =
        LoadOptions { chunk: NonZeroUsize::new(chunk).unwrap(), cache_types, cpu, ..LoadOptions::default() };
    Model::open(path, &options).unwrap().load_without_text().unwrap()
}

/// The bits of the logits of one fixed text. With `company`, it goes in steps of uneven length,
/// between two other sequences of which one keeps starting again.
fn logits(mut model: Model, company: bool) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(3);
    let vocabulary = model.info().vocabulary;
    let tokens: Vec<u32> = (0..TOKENS).map(|_| random.u32(..vocabulary as u32)).collect();
    let mut bits = Vec::with_capacity(TOKENS * vocabulary);
    let mut keep = |rows: &[f32]| {
        assert!(rows.iter().all(|logit| logit.is_finite()));
        bits.extend(rows.iter().map(|logit| logit.to_bits()));
        Continue(())
    };
    if company {
        let engine = model.engine();
        let [before, ours, after] = [(); 3].map(|()| engine.create());
        let (mut rest, mut lengths) = (&tokens[..], [1, 3, 130, 1, 17, 64].into_iter().cycle());
        while let Some(run) =
            rest.split_off(..lengths.next().unwrap().min(rest.len())).filter(|run| !run.is_empty())
        {
            engine.rewind(before, 0).unwrap();
            let runs = [
                Run::tokens(before, &tokens[5..][..random.usize(1..20)], Wanted::Last),
                Run::tokens(ours, run, Wanted::All),
                Run::tokens(after, &tokens[9..][..random.usize(1..5)], Wanted::None),
            ];
            engine
                .step(runs, |piece| if piece.run == 1 { keep(piece.logits) } else { Continue(()) })
                .unwrap();
        }
    } else {
        model.logits(&tokens, keep).unwrap();
    }
    assert_eq!(bits.len(), TOKENS * vocabulary);
    bits
}

/// Chunk, threads, panels and company.
type Setting = (usize, usize, Panels, bool);

fn assert_same(path: &Path, settings: impl IntoIterator<Item = Setting>) {
    assert_same_with(path, CacheTypes::default(), settings);
}

fn assert_same_with(path: &Path, types: CacheTypes, settings: impl IntoIterator<Item = Setting>) {
    let expected = logits(load(path, types, 512, 1, Panels::Resident), false);
    assert_ne!(expected[0], expected[1]);
    for setting @ (chunk, threads, panels, company) in settings {
        let found = logits(load(path, types, chunk, threads, panels), company);
        let difference = found.iter().zip(&expected).position(|(found, expected)| found != expected);
        let row = difference.map(|index| index / (expected.len() / TOKENS));
        assert_eq!(row, None, "the first row that differs, with {types:?} and {setting:?}");
    }
}

/// Every pair of values of any two settings.
const PAIRS: [Setting; 9] = [
    (1, 1, Panels::Mapped, true),
    (1, 2, Panels::Resident, false),
    (1, 5, Panels::Resident, true),
    (7, 1, Panels::Resident, false),
    (7, 2, Panels::Mapped, true),
    (7, 5, Panels::Mapped, false),
    (512, 1, Panels::Mapped, false),
    (512, 2, Panels::Resident, true),
    (512, 5, Panels::Mapped, true),
];

fn with_random_model(data_type: DataType, test: impl FnOnce(&Path)) {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    RandomLlama { data_type, biases: true, ..RandomLlama::default() }.write(&file).unwrap();
    test(&file);
}

#[test]
fn in_every_combination_of_chunk_threads_panels_and_company() {
    let ways =
        [Panels::Resident, Panels::Mapped].into_iter().flat_map(|panels| [(panels, false), (panels, true)]);
    let settings = ways
        .flat_map(|(panels, company)| PAIRS.map(|(chunk, threads, ..)| (chunk, threads, panels, company)));
    with_random_model(DataType::Q4K, |path| assert_same(path, settings));
}

#[test]
fn with_other_weight_types() {
    for data_type in [DataType::F16, DataType::Q8_0, DataType::Q6K] {
        with_random_model(data_type, |path| assert_same(path, PAIRS));
    }
}

/// Each type takes a turn as keys and as values. The op table has every pairing.
#[test]
fn with_other_cache_types() {
    with_random_model(DataType::Q8_0, |path| {
        for (keys, values) in CacheType::ALL.into_iter().zip(CacheType::ALL.into_iter().cycle().skip(1)) {
            assert_same_with(path, CacheTypes { keys, values }, [PAIRS[2], PAIRS[3], PAIRS[7]]);
        }
    });
}

#[test]
#[ignore = "needs real weights"]
fn on_real_weights() {
    let path = env::var_os("OXHERD_TEST_MODEL").expect("OXHERD_TEST_MODEL names a GGUF file");
    assert_same(Path::new(&path), PAIRS);
}
