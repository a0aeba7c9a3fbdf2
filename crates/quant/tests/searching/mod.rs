//! The types whose scales are found by search.

use oxherd_quant::DataType::{self, *};
use oxherd_quant::{Error, check, encode_weighted, random_blocks};

use super::{DIRECT, decoded, encoded, fixture, floats};

const WIDTH: usize = 512;

fn searched() -> impl Iterator<Item = DataType> {
    DataType::ALL.into_iter().filter(|t| t.can_encode() && !DIRECT.contains(t))
}

/// Rows, and their columns' importance.
fn weights() -> (Vec<f32>, Vec<f32>) {
    let mut rows = floats(&fixture("weights.f32"));
    let importance = rows.split_off(rows.len() - WIDTH);
    (rows, importance)
}

fn weighted(t: DataType, values: &[f32], importance: Option<&[f32]>) -> Result<Vec<u8>, Error> {
    // What the buffer held must not matter.
    let mut bytes = vec![0xa5; t.row_bytes(values.len())?];
    encode_weighted(t, values, importance, &mut bytes).map(|()| bytes)
}

/// The weighted squared difference between `values` and what `bytes` hold.
fn error(t: DataType, bytes: &[u8], values: &[f32], importance: &[f32]) -> f64 {
    check(t, bytes).unwrap();
    let terms = decoded(t, bytes).into_iter().zip(values).zip(importance.iter().cycle());
    terms.map(|((back, value), &weight)| f64::from(weight) * f64::from(back - value).powi(2)).sum()
}

/// The share of the energy of `values` that encoding loses.
fn loss(t: DataType, values: &[f32], importance: Option<&[f32]>) -> f64 {
    let energy: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
    error(t, &weighted(t, values, importance).unwrap(), values, &[1.0]) / energy
}

#[test]
fn the_error_is_no_more_than_llama_cpps() {
    let (rows, importance) = weights();
    let table = String::from_utf8(fixture("errors.txt")).unwrap();
    assert_eq!(table.lines().count(), searched().count());
    for line in table.lines() {
        let fields: Vec<_> = line.split(' ').collect();
        let t = fields[0].parse().unwrap();
        for (importance, theirs) in [(None, fields[1]), (Some(&importance[..]), fields[2])] {
            let ours =
                error(t, &weighted(t, &rows, importance).unwrap(), &rows, importance.unwrap_or(&[1.0]));
            // Theirs has six digits, and for Q1_0 both find the same blocks.
            assert!(ours <= theirs.parse::<f64>().unwrap() * 1.00001, "{ours:e} for {line}");
        }
    }
}

#[test]
fn importance_lowers_the_weighted_error() {
    let (rows, importance) = weights();
    for t in searched() {
        let error = |given| error(t, &weighted(t, &rows, given).unwrap(), &rows, &importance);
        assert!(error(Some(&importance)) < error(None), "{t}");
    }
}

#[test]
fn a_row_is_the_same_alone_and_among_others() {
    let (rows, importance) = weights();
    for t in searched() {
        let width = if t.block_len() < 256 { 3 * t.block_len() } else { 256 };
        let (rows, importance) = (&rows[..7 * width], Some(&importance[..width]));
        let apart = rows.chunks(width).flat_map(|row| weighted(t, row, importance).unwrap());
        assert!(apart.eq(weighted(t, rows, importance).unwrap()), "{t}");
    }
}

/// Models are trained to some types' levels, and then published in floats.
#[test]
fn what_a_type_holds_exactly_comes_back_exactly() {
    let pairs = [(TQ1_0, TQ2_0), (TQ1_0, Q2_0)];
    for (from, t) in [Q1_0, Q2_0, TQ1_0, Q4_0, IQ4NL, MXFP4, NVFP4].map(|t| (t, t)).into_iter().chain(pairs) {
        let mut bytes = random_blocks(from, 4096, 3).unwrap();
        for block in bytes.chunks_mut(from.block_bytes()) {
            // Each scale came from its group's extreme value.
            match from {
                Q4_0 | IQ4NL => block[2] = 0,
                MXFP4 => block[1] = 7,
                NVFP4 => block[4..].iter_mut().step_by(8).for_each(|byte| *byte = 7),
                _ => {}
            }
        }
        let values = decoded(from, &bytes);
        for importance in [None, Some(&weights().1[..])] {
            assert_eq!(loss(t, &values, importance), 0.0, "{from} as {t}");
        }
    }
}

#[test]
fn zeros_and_denormals_become_zeros() {
    for t in searched() {
        for size in [0.0, -0.0, 1e-44, 1e-39, -1e-37] {
            let values: Vec<f32> = (0..256).map(|i| size * (i % 5 - 1) as f32).collect();
            assert_eq!(decoded(t, &encoded(t, &values).unwrap()), [0.0; 256], "{t}, {size:e}");
        }
    }
}

#[test]
fn constant_rows_stay_near() {
    for t in searched() {
        // FP4 has nothing within a fifth of 2.5, and the grids were made for values that vary.
        let bound = match t {
            MXFP4 | NVFP4 => 0.04,
            IQ1S | IQ1M | IQ2XXS | IQ2XS | IQ2S | IQ3XXS | IQ3S => 2.0 * loss(t, &weights().0, None),
            _ => 1e-3,
        };
        for value in [1.0, -1.0, 0.037, -0.037, 900.0] {
            let loss = loss(t, &[value; 256], None);
            assert!(loss < bound, "{t}, {value}: {loss}");
        }
    }
}

#[test]
fn the_loss_holds_at_any_size_and_with_any_importance() {
    let (rows, importance) = weights();
    let times = |values: &[f32], size: f32| values.iter().map(|value| value * size).collect::<Vec<_>>();
    for t in searched() {
        let plain = loss(t, &rows, None);
        // NVFP4's scales have a narrow range.
        for size in if t == NVFP4 { [10.0, 4000.0] } else { [0.01, 1e5] } {
            let loss = loss(t, &times(&rows, size), None);
            assert!(loss < 1.1 * plain, "{t}, {size}: {loss} against {plain}");
        }
        assert!(loss(t, &rows, Some(&[0.0; WIDTH])) < 1.01 * plain, "{t}");
        let usual = loss(t, &rows, Some(&importance));
        for size in [1e-25, 1e35] {
            assert!(loss(t, &rows, Some(&times(&importance, size))) < 1.01 * usual, "{t}, {size}");
        }
        // A column that outweighs the others by far may bend their block's factor, but not ruin them.
        let mut uneven = [1.0; WIDTH];
        uneven[3] = 1e12;
        assert!(loss(t, &rows, Some(&uneven)) < 2.0 * plain + 0.01, "{t}");
    }
}

#[test]
fn a_huge_value_is_stored_or_refused() {
    for t in searched() {
        let mut values = weights().0[..256].to_vec();
        // The coarsest types have no level of zero for the huge value's neighbours.
        let bound = if t == Q1_0 || t.needs_importance() { 1.0 } else { 0.5 };
        for power in 0..39 {
            values[77] = (-10f32).powi(power) * 3.0;
            match encoded(t, &values) {
                Ok(_) => {
                    let loss = loss(t, &values, None);
                    assert!(loss < bound, "{t}, {power}: {loss}");
                }
                Err(error) => {
                    assert_eq!(error, Error::OutOfRange { data_type: t, value: values[77] });
                    assert!(power >= 3, "{t}");
                }
            }
        }
        for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX] {
            values[77] = value;
            assert!(matches!(encoded(t, &values), Err(Error::OutOfRange { .. })), "{t}, {value}");
        }
    }
}

#[test]
fn bad_importance_is_refused() {
    let message = |importance: &[f32]| weighted(Q4_0, &[1.0; 96], Some(importance)).unwrap_err().to_string();
    assert!(message(&[1.0; 64]).contains("96 values do not fill whole rows"));
    assert!(message(&[]).contains("0 columns"));
    assert!(message(&[1.0; 48]).contains("48 values do not fill whole Q4_0 blocks"));
    for weight in [f32::NAN, f32::INFINITY, -1.0] {
        let mut importance = [1.0; 96];
        importance[40] = weight;
        assert!(message(&importance).starts_with("column 40 has the importance"));
    }
}
