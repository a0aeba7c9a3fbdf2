//! The sampler against llama.cpp's, and against a plain sort.

use std::collections::BTreeMap;

use oxherd_sampling::{Candidate, Error, Kind, Sampler, Settings, Stage, StopStrings, log_probabilities};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_value};

use crate::{SIZE, VOCABULARY, off, sampler};

fn settings_of(case: &Value) -> Settings {
    let mut settings = off();
    macro_rules! where_given {
        ($($name:ident)*) => {$(
            if let Some(value) = case.get(stringify!($name)) {
                settings.$name = from_value(value.clone()).unwrap();
            }
        )*};
    }
    where_given!(
        min_keep temperature dynatemp_range dynatemp_exponent top_k top_p min_p typical_p tfs_z top_n_sigma
        xtc_probability xtc_threshold repeat_last_n repeat_penalty frequency_penalty presence_penalty
        dry_multiplier dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers
        adaptive_target adaptive_decay mirostat mirostat_tau mirostat_eta ignore_eos
    );
    let biases: Vec<(u32, Option<f32>)> = from_value(case["logit_bias"].clone()).unwrap_or_default();
    Settings {
        samplers: case["samplers"]
            .as_str()
            .map_or(settings.samplers, |letters| Kind::from_letters(letters).unwrap()),
        logit_bias: biases
            .into_iter()
            .map(|(token, bias)| (token, bias.unwrap_or(f32::NEG_INFINITY)))
            .collect(),
        ..settings
    }
}

/// The cases and the logits' formula are those of `scripts/sampling_fixture.py`.
#[test]
fn keeps_what_llama_cpp_keeps() {
    for line in include_str!("llama_cpp.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let name = format!("{} at spread {}", case["settings"], case["spread"]);
        let logits: Vec<f32> = (0..SIZE)
            .map(|token| f64::from((token * 7919 + 13) % SIZE))
            .map(|rank| ((2e7 / (rank + 20.0)).floor() - 64.0 * rank) * case["spread"].as_f64().unwrap())
            .map(|scaled| (scaled / 262_144.0) as f32)
            .collect();
        let prompt: Vec<u32> = from_value(case["settings"]["prompt"].clone()).unwrap_or_default();
        let mut sampler = Sampler::new(&settings_of(&case["settings"]), &VOCABULARY, &prompt).unwrap();
        for step in case["steps"].as_array().unwrap() {
            let kept: BTreeMap<_, _> =
                sampler.distribution(&logits, 0).unwrap().filter(|&(_, share)| share > 0.0).collect();
            assert_eq!(kept.len(), step["count"], "{name}");
            assert_eq!(kept.keys().sum::<u32>(), step["id_sum"], "{name}");
            for (token, share) in from_value::<Vec<(u32, f32)>>(step["shares"].clone()).unwrap() {
                assert!(
                    (kept[&token] / share - 1.0).abs() < 1e-4,
                    "{} for {token}, not {share}: {name}",
                    kept[&token]
                );
            }
            sampler.accept(from_value(step["drawn"].clone()).unwrap()).unwrap();
        }
    }
}

#[test]
fn greedy_takes_the_lowest_id_among_equals() {
    let mut logits = vec![-1.0; 100];
    (logits[40], logits[41], logits[99]) = (-0.0, 0.0, 0.0);
    for settings in
        [Settings::greedy(), Settings { temperature: -1.0, ..off() }, Settings { top_k: 1, ..off() }]
    {
        assert_eq!(sampler(&settings).sample(&logits, 0), Ok(40));
    }
}

#[test]
fn bad_logits_are_errors_on_every_path() {
    for settings in [Settings::greedy(), Settings::default(), off(), Settings { top_p: 0.5, ..off() }] {
        let mut sampler = sampler(&settings);
        for bad in [f32::NAN, -f32::NAN, f32::INFINITY] {
            for place in [0, 500, 999] {
                let mut logits: Vec<f32> = (0..1000).map(|i| -(i as f32)).collect();
                logits[place as usize] = bad;
                assert!(
                    matches!(sampler.sample(&logits, 0), Err(Error::BadLogit { token, .. }) if token == place)
                );
            }
        }
        assert_eq!(sampler.sample(&[f32::NEG_INFINITY; 100], 0), Err(Error::NoCandidate));
        assert_eq!(sampler.sample(&[], 0), Err(Error::NoCandidate));
        assert_eq!(sampler.sample(&[f32::MIN, f32::MAX, f32::NEG_INFINITY], 0), Ok(1));
    }
}

#[test]
fn settings_out_of_range_are_named() {
    let message = |settings| Sampler::new(&settings, &VOCABULARY, &[]).unwrap_err().to_string();
    assert_eq!(message(Settings { top_p: 1.5, ..off() }), "top-p must be between 0 and 1, not 1.5");
    assert_eq!(message(Settings { min_p: -0.1, ..off() }), "min-p must be between 0 and 1, not -0.1");
    assert_eq!(message(Settings { temperature: f32::NAN, ..off() }), "temperature must be finite, not NaN");
}

#[test]
fn draws_follow_the_distribution_over_positions_and_over_seeds() {
    let shares = [0.1f32, 0.0, 0.6, 0.3];
    let logits = shares.map(f32::ln);
    for key in [|n: u32| (5, n), |n: u32| (u64::from(n), 5)] {
        let mut counts = [0.0f32; 4];
        for (seed, position) in (0..40_000).map(key) {
            let token = sampler(&Settings { seed, ..off() }).sample(&logits, position).unwrap();
            counts[token as usize] += 1.0;
        }
        assert_eq!(counts[1], 0.0);
        assert!(counts.iter().zip(shares).all(|(count, share)| (count / 40_000.0 - share).abs() < 0.01));
    }
}

#[test]
fn a_token_does_not_depend_on_earlier_calls() {
    let mut sampler = sampler(&Settings::default());
    let mut draw = |position| sampler.sample(&[0.0; 100], position).unwrap();
    let forward: Vec<u32> = (0..50).map(&mut draw).collect();
    assert!((0..50).rev().map(draw).eq(forward.into_iter().rev()));
}

#[test]
fn a_models_own_settings_replace_the_defaults() {
    let with =
        |key: &str, value: &str| Settings::recommended(|asked| (asked == key).then(|| value.to_owned()));
    assert_eq!(
        with("general.sampling.temp", "0.6"),
        Ok(Settings { temperature: 0.6, ..Settings::default() })
    );
    assert_eq!(
        with("general.sampling.sequence", "top_k;temp").unwrap().samplers,
        [Kind::TopK, Kind::Temperature]
    );
    assert!(with("general.sampling.top_p", "7").unwrap_err().to_string().contains("general.sampling.top_p"));
}

#[test]
fn a_callers_stage_and_forced_tokens_steer_the_reply() {
    /// Never the same token twice, and never token 1.
    struct Fresh(Vec<u32>);
    impl Stage for Fresh {
        fn adjust(&mut self, logits: &mut [f32], _: u32) {
            self.0.iter().for_each(|&token| logits[token as usize] = f32::NEG_INFINITY);
        }
        fn filter(&mut self, candidates: &mut Vec<Candidate>, _: u32) {
            candidates.retain(|candidate| candidate.id != 1);
        }
        fn accept(&mut self, token: u32) {
            self.0.push(token);
        }
    }
    let mut sampler = sampler(&off());
    sampler.add(Box::new(Fresh(Vec::new())));
    sampler.force(&[3]);
    assert_eq!(sampler.forced(), [3]);
    let tokens = [0, 1, 2].map(|position| sampler.sample(&[0.0, 90.0, 40.0, 20.0], position));
    assert_eq!(tokens, [Ok(3), Ok(2), Ok(0)]);
}

#[test]
fn log_probabilities_are_the_models_own() {
    let found = log_probabilities(&[0.1_f32, 0.6, 0.3].map(|share| share.ln() + 5.0), 0, 2).unwrap();
    let shares = [found.token, found.top[0].1, found.top[1].1].map(|score| (100.0 * score.exp()).round());
    assert_eq!((shares, found.top[0].0, found.top[1].0), ([10.0, 60.0, 30.0], 1, 2));
}

/// The filters as their definitions read.
fn by_sorting(settings: &Settings, logits: &[f32]) -> Vec<u32> {
    let logit = |id: u32| f64::from(logits[id as usize]);
    let mut ids: Vec<u32> = (0..logits.len() as u32).filter(|&id| logit(id).is_finite()).collect();
    ids.sort_by(|&a, &b| logit(b).total_cmp(&logit(a)));
    if settings.top_k > 0 {
        ids.truncate(settings.top_k);
    }
    let max = logit(ids[0]);
    let weight = |id: u32| (logit(id) - max).exp();
    let mut left = f64::from(settings.top_p) * ids.iter().map(|&id| weight(id)).sum::<f64>();
    ids.retain(|&id| {
        let wanted = left > 0.0 || settings.top_p == 1.0;
        left -= weight(id);
        wanted && weight(id) >= f64::from(settings.min_p)
    });
    ids.sort_unstable();
    ids
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn keeps_what_a_full_sort_keeps(
        steps in prop::collection::vec(-40i8..40, 0..2000),
        top_k in prop_oneof![Just(0usize), 1usize..600],
        top_p in prop_oneof![Just(1.0f32), 0.01f32..1.0],
        min_p in prop_oneof![Just(0.0f32), 0.0f32..1.0],
    ) {
        // Few distinct values, so that ties fall on every cut.
        let logit = |&step: &i8| if step < -35 { f32::NEG_INFINITY } else { f32::from(step) / 8.0 };
        let logits: Vec<f32> = steps.iter().chain(&[0]).map(logit).collect();
        let settings = Settings { top_k, top_p, min_p, ..off() };
        let mut kept: Vec<u32> = sampler(&settings).distribution(&logits, 0).unwrap().map(|(token, _)| token).collect();
        kept.sort_unstable();
        prop_assert_eq!(kept, by_sorting(&settings, &logits));
    }

    #[test]
    fn a_stop_string_is_found_however_the_text_is_cut(
        strings in prop::collection::vec("[abé]{1,4}", 0..4),
        pieces in prop::collection::vec("[abéc]{0,3}", 0..12),
    ) {
        let (whole, mut stops) = (pieces.concat(), StopStrings::new(&strings));
        let shown = pieces.iter().map(|piece| stops.push(piece)).collect::<String>() + &stops.finish();
        let first = strings.iter().filter_map(|string| whole.find(string).map(|start| (start + string.len(), start))).min();
        prop_assert_eq!(&shown, &whole[..first.map_or(whole.len(), |(_, start)| start)]);
        prop_assert_eq!(stops.matched(), first.map(|(end, start)| &whole[start..end]));
    }
}
