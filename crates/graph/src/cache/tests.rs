use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

const QUANTIZED: [CacheType; 2] = [CacheType::Q8_0, CacheType::Q4_0];

fn keys(cache_type: CacheType, width: usize) -> Encoding {
    Encoding::new(cache_type, width, usize::MAX)
}

fn length(x: impl Iterator<Item = f32>) -> f32 {
    x.map(|x| x * x).sum::<f32>().sqrt()
}

#[test]
fn the_rotation_is_sylvesters_matrix_on_each_run() {
    for (width, run) in [(32, 32), (96, 32), (192, 64), (256, 256)] {
        for one in 0..width {
            let mut columns = vec![0.0; width];
            columns[one] = (run as f32).sqrt();
            keys(CacheType::Q8_0, width).rotate(&mut columns);
            for (column, found) in columns.into_iter().enumerate() {
                let sign = (-1.0_f32).powi(((one & column) % run).count_ones() as i32);
                let expected = if column / run == one / run { sign } else { 0.0 };
                assert!((found - expected).abs() < 1e-6, "{one} to {column} of {width}");
            }
        }
    }
}

#[test]
fn zeros_stay_zeros_and_what_is_not_finite_shows() {
    for cache_type in CacheType::ALL {
        let encoding = keys(cache_type, 40);
        assert_eq!(encoding.round(&[0.0; 40]), [0.0; 40]);
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let mut head = [1.0; 40];
            head[37] = bad;
            assert!(!encoding.round(&head)[37].is_finite(), "{bad} as {cache_type}");
        }
    }
    for cache_type in QUANTIZED {
        assert!(!keys(cache_type, 32).round(&[1e9; 32])[0].is_finite());
    }
}

#[test]
fn names_parse_in_any_case_and_others_list_the_choices() {
    for cache_type in CacheType::ALL {
        assert_eq!(cache_type.to_string().to_uppercase().parse::<CacheType>().unwrap(), cache_type);
    }
    assert!("q5_1".parse::<CacheType>().unwrap_err().to_string().contains("f32, f16, bf16, q8_0 or q4_0"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Unrotated, an outlier would take all of its block's levels for itself.
    #[test]
    fn the_error_is_a_small_share_of_a_head(mut head in vec(-1.0_f32..1.0, 24..300), outlier in -9.0_f32..9.0) {
        head[0] = outlier;
        for (cache_type, share) in QUANTIZED.into_iter().zip([0.008, 0.12]) {
            let rounded = keys(cache_type, head.len()).round(&head);
            let error = length(head.iter().zip(&rounded).map(|(a, b)| a - b));
            prop_assert!(error < share * length(head.iter().copied()), "{error} as {cache_type}");
            let along: f32 = head.iter().zip(&rounded).map(|(a, b)| a * b).sum();
            prop_assert!((along / length(head.iter().copied()).powi(2) - 1.0).abs() < 1e-3);
        }
    }
}
