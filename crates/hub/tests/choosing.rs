//! Names, and the files that they stand for.

use oxherd_hub::{Error, Source};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{World, assert_has};

/// A repository in which each file holds its own path.
fn world(paths: &[&str]) -> World {
    let world = World::new();
    world.mock.commit("o/r", &paths.iter().map(|p| (*p, p.as_bytes())).collect::<Vec<_>>());
    world
}

fn chosen(paths: &[&str], name: &str) -> String {
    String::from_utf8(world(paths).read(name)).unwrap()
}

#[test]
fn names_are_checked() {
    for (name, shown) in [
        ("Own_er/re-po.v2", "Own_er/re-po.v2"),
        ("o/r:ud-q4_k_xl", "o/r:UD-Q4_K_XL"),
        ("o/r:Sub/a b.GGUF", "o/r:Sub/a b.GGUF"),
        ("https://user:secret@a.test/m.gguf?key=secret#x", "https://a.test/m.gguf"),
    ] {
        assert_eq!(name.parse::<Source>().unwrap().to_string(), shown);
    }
    let bad = ["", "r", "o/", "/r", "o/r/x", "../r", "o/a--b", "o/r.", "o/é", "o/r:", "o/r:a:b"];
    for name in bad.into_iter().chain(["o/r:../x.gguf", "o/r:/x.gguf", "ftp://a.test/x", "http://"]) {
        assert!(name.parse::<Source>().is_err(), "{name}");
    }
    assert_eq!(Source::repo("o/r:Q8_0", Some("x.gguf")).unwrap().to_string(), "o/r:x.gguf");
    assert_has(&Source::repo("o/r", Some("x.bin")).unwrap_err().to_string(), "ends in .gguf");
}

#[test]
fn a_quant_matches_a_whole_word_in_any_case() {
    let paths = [
        "m-BF16.gguf",
        "m-Q4_K_M.gguf",
        "m-UD-Q4_K_XL.gguf",
        "m-f16.gguf",
        "m.Q4_K.gguf",
        "m-Q8_0-imat.gguf",
        "m_q5_0.gguf",
        "IQ1_S/m.gguf",
    ];
    for (name, path) in [
        ("o/r", "m-Q4_K_M.gguf"),
        ("o/r:q4_k", "m.Q4_K.gguf"),
        ("o/r:F16", "m-f16.gguf"),
        ("o/r:bf16", "m-BF16.gguf"),
        ("o/r:Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        ("o/r:UD-Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        ("o/r:Q8_0", "m-Q8_0-imat.gguf"),
        ("o/r:Q5_0", "m_q5_0.gguf"),
        ("o/r:IQ1_S", "IQ1_S/m.gguf"),
        ("o/r:m-f16.gguf", "m-f16.gguf"),
    ] {
        assert_eq!(chosen(&paths, name), path, "{name}");
    }
}

#[test]
fn the_default_falls_back_to_q8_0_and_then_to_the_only_model() {
    assert_eq!(chosen(&["a-F16.gguf", "a-Q8_0.gguf"], "o/r"), "a-Q8_0.gguf");
    let companions = ["imatrix.gguf", "mmproj-Q8_0.gguf", "mtp-a-Q4_K_M.gguf", "z-MTP-x.gguf"];
    assert_eq!(chosen(&companions, "o/r"), "z-MTP-x.gguf");
    assert_has(&world(&["a-F16.gguf", "a-Q2_K.gguf"]).error("o/r"), "o/r:F16, o/r:Q2_K");
}

#[test]
fn an_absent_or_ambiguous_quant_lists_what_there_is() {
    let world = world(&["a-Q8_0.gguf", "b-Q8_0.gguf", "a-Q4_K_M.gguf", "mmproj-F16.gguf"]);
    let all = "it has: o/r:Q4_K_M, o/r:a-Q8_0.gguf, o/r:b-Q8_0.gguf";
    for name in ["o/r:Q4_K", "o/r:F16", "o/r:c.gguf"] {
        assert!(world.error(name).ends_with(all), "{}", world.error(name));
    }
    assert!(world.error("o/r:q8_0").ends_with("name one of: o/r:a-Q8_0.gguf, o/r:b-Q8_0.gguf"));
    assert!(world.files().is_empty());
}

#[test]
fn every_shard_is_taken() {
    let shards = [1, 2, 3].map(|i| format!("Q8_0/ü #%-Q8_0-0000{i}-of-00003.gguf"));
    let world = world(&[&shards[0], &shards[1], &shards[2], "Q8_0/ü #%-Q8_0.gguf", "x.gguf"]);
    let first = world.get("o/r:Q8_0").unwrap();
    assert_eq!(world.mock.take_downloads(), shards);
    assert!(first.ends_with(&shards[0]));
    assert!(first.with_file_name(&shards[2][5..]).is_file());
    assert_eq!(world.get(&format!("o/r:{}", shards[1])).unwrap(), first);
    assert_eq!(world.list(), [("o/r:Q8_0".into(), 3 * shards[0].len() as u64)]);
}

#[test]
fn a_missing_shard_is_refused_before_any_download() {
    let world = world(&["m-00001-of-00003.gguf", "m-00003-of-00003.gguf"]);
    assert_has(&world.error("o/r"), "lacks the file \"m-00002-of-00003.gguf\"");
    assert!(world.mock.take_downloads().is_empty());
}

#[test]
fn a_repository_with_no_model_says_so() {
    let world = world(&["config.json", "pytorch_model.bin", "mmproj.gguf"]);
    assert!(matches!(world.get("o/r"), Err(Error::NoModel { .. })));
}

#[test]
fn paths_that_lead_out_of_the_cache_are_ignored() {
    let world = world(&["../../../../a-Q8_0.gguf", "/a-Q8_0.gguf", "..\\a-Q8_0.gguf", "b-F16.gguf"]);
    assert!(world.error("o/r:Q8_0").ends_with("it has: o/r:F16"));
    assert_eq!(world.read("o/r"), b"b-F16.gguf");
    assert!(world.files().iter().all(|file| file.starts_with(&world.config.home)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_listed_name_runs_and_removes_its_own_model(
        paths in prop::collection::btree_map(
            "(d/)?[ab][-._](Q4_K|Q4_K_M|F16|BF16)(-x)?\\.gguf", any::<bool>(), 1..6,
        ),
    ) {
        let mut world = world(&paths.keys().map(String::as_str).collect::<Vec<_>>());
        let wanted: Vec<_> = paths.iter().filter(|(_, wanted)| **wanted).collect();
        for (path, _) in &wanted {
            world.get(&format!("o/r:{path}")).unwrap();
        }
        world.config.offline = true;
        let mut models = world.hub().list().unwrap();
        prop_assert_eq!(models.len(), wanted.len());
        while let Some(model) = models.pop() {
            prop_assert_eq!(world.get(&model.name).unwrap(), model.path);
            prop_assert_eq!(world.remove(&model.name).unwrap(), model.size);
            prop_assert_eq!(&world.hub().list().unwrap(), &models);
        }
        prop_assert!(world.files().is_empty());
    }
}
