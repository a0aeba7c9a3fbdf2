//! The sampler against llama.cpp's, and against a plain sort.

use std::collections::BTreeMap;

use oxherd_sampling::{Error, Sampler, Settings};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

const OFF: Settings = Settings { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, seed: 0 };

fn distribution(settings: Settings, logits: &[f32]) -> BTreeMap<u32, f32> {
    Sampler::new(settings).unwrap().distribution(logits).unwrap().collect()
}

/// The cases and the logits' formula are those of `scripts/sampling_fixture.py`.
#[test]
fn keeps_what_llama_cpp_keeps() {
    for line in include_str!("llama_cpp.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let number = |value: &Value| value.as_f64().unwrap();
        let [temperature, top_k, top_p, min_p] = [0, 1, 2, 3].map(|i| number(&case["settings"][i]) as f32);
        let logits: Vec<f32> = (0..5003)
            .map(|token| (token * 7919 + 13) % 5003)
            .map(|rank| (f64::from(20_000_000 / (rank + 20) - 64 * rank) * number(&case["spread"])) as f32)
            .map(|scaled| scaled / 262_144.0)
            .collect();
        let kept =
            distribution(Settings { temperature, top_k: top_k as usize, top_p, min_p, seed: 0 }, &logits);
        assert_eq!(kept.len(), case["count"], "{line}");
        assert_eq!(kept.keys().sum::<u32>(), case["id_sum"], "{line}");
        for end in case["ends"].as_array().unwrap() {
            let ours = f64::from(kept[&(number(&end[0]) as u32)]);
            assert!((ours / number(&end[1]) - 1.0).abs() < 1e-5, "{ours} for {end} in {line}");
        }
    }
}

#[test]
fn greedy_takes_the_lowest_id_among_equals() {
    let mut logits = vec![-1.0; 100];
    (logits[40], logits[41], logits[99]) = (-0.0, 0.0, 0.0);
    for settings in [Settings::greedy(), Settings { temperature: -1.0, ..OFF }, Settings { top_k: 1, ..OFF }]
    {
        assert_eq!(Sampler::new(settings).unwrap().sample(&logits, 0), Ok(40));
    }
}

#[test]
fn bad_logits_are_errors_on_every_path() {
    for settings in [Settings::greedy(), Settings::default(), OFF, Settings { top_p: 0.5, ..OFF }] {
        let mut sampler = Sampler::new(settings).unwrap();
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
    let message = |settings| Sampler::new(settings).unwrap_err().to_string();
    assert_eq!(message(Settings { top_p: 1.5, ..OFF }), "top-p must be between 0 and 1, not 1.5");
    assert_eq!(message(Settings { min_p: -0.1, ..OFF }), "min-p must be between 0 and 1, not -0.1");
    assert_eq!(message(Settings { temperature: f32::NAN, ..OFF }), "temperature must be finite, not NaN");
}

#[test]
fn draws_follow_the_distribution_over_positions_and_over_seeds() {
    let shares = [0.1f32, 0.0, 0.6, 0.3];
    let logits = shares.map(f32::ln);
    for key in [|n: u32| (5, n), |n: u32| (u64::from(n), 5)] {
        let mut counts = [0.0f32; 4];
        for (seed, position) in (0..40_000).map(key) {
            let token = Sampler::new(Settings { seed, ..OFF }).unwrap().sample(&logits, position).unwrap();
            counts[token as usize] += 1.0;
        }
        assert_eq!(counts[1], 0.0);
        assert!(counts.iter().zip(shares).all(|(count, share)| (count / 40_000.0 - share).abs() < 0.01));
    }
}

#[test]
fn a_token_does_not_depend_on_earlier_calls() {
    let mut sampler = Sampler::new(Settings::default()).unwrap();
    let mut draw = |position| sampler.sample(&[0.0; 100], position).unwrap();
    let forward: Vec<u32> = (0..50).map(&mut draw).collect();
    assert!((0..50).rev().map(draw).eq(forward.into_iter().rev()));
}

/// The filters as their definitions read.
fn by_sorting(settings: Settings, logits: &[f32]) -> Vec<u32> {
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
        let settings = Settings { top_k, top_p, min_p, ..OFF };
        let kept: Vec<u32> = distribution(settings, &logits).into_keys().collect();
        prop_assert_eq!(kept, by_sorting(settings, &logits));
    }
}
