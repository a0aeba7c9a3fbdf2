//! Tests against the fixtures of `scripts/quant_fixtures.py`, and of the crate's own properties.

mod searching;

use oxherd_quant::{DataType, Error, check, decode, encode, random_blocks};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The types that are encoded by rounding alone.
const DIRECT: [DataType; 5] =
    [DataType::F32, DataType::F16, DataType::BF16, DataType::F8E4M3, DataType::Q8_0];

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)).collect()
}

fn decoded(data_type: DataType, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![0.0; bytes.len() / data_type.block_bytes() * data_type.block_len()];
    decode(data_type, bytes, &mut values).unwrap();
    values
}

fn encoded(data_type: DataType, values: &[f32]) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; data_type.row_bytes(values.len())?];
    encode(data_type, values, &mut bytes).map(|()| bytes)
}

fn decodable() -> impl Iterator<Item = DataType> {
    DataType::ALL.into_iter().filter(|t| t.can_decode())
}

#[test]
fn the_table_is_llama_cpps() {
    let table = String::from_utf8(fixture("types.txt")).unwrap();
    assert_eq!(table.lines().count(), DataType::ALL.len());
    for (line, t) in table.lines().zip(DataType::ALL) {
        assert_eq!(line.to_uppercase(), format!("{} {t} {} {}", t.id(), t.block_len(), t.block_bytes()));
        assert_eq!(DataType::from_id(t.id()), Ok(t));
        assert_eq!(t.name().to_lowercase().parse(), Ok(t));
    }
}

#[test]
fn decoding_is_bit_exact_at_any_alignment() {
    assert_eq!(decodable().count(), 29);
    for t in decodable() {
        let file = fixture(&format!("{t}.decoded"));
        let blocks = file.len() / (t.block_bytes() + 4 * t.block_len());
        let (bytes, expected) = file.split_at(blocks * t.block_bytes());
        for shift in 0..4 {
            let shifted = [&[0; 4][..shift], bytes].concat();
            for (i, (ours, theirs)) in decoded(t, &shifted[shift..]).iter().zip(floats(expected)).enumerate()
            {
                let same = ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan());
                assert!(same, "{t} value {i}: {ours} is not {theirs}");
            }
        }
    }
}

#[test]
fn the_grids_are_the_formats() {
    use oxherd_quant::codebooks::*;
    let eights = [&IQ1_GRID[..], &IQ2_XXS_GRID, &IQ2_XS_GRID, &IQ2_S_GRID].concat();
    let fours = [&IQ3_XXS_GRID[..], &IQ3_S_GRID].concat();
    let ours = eights.as_flattened().iter().chain(fours.as_flattened());
    assert!(ours.map(|level| level.cast_unsigned()).eq(fixture("grids.i8")));
}

#[test]
fn encoding_gives_the_same_bytes() {
    let values = floats(&fixture("values.f32"));
    for t in DIRECT {
        let bound = if t == DataType::F8E4M3 { 448.0 } else { f32::MAX };
        let values: Vec<f32> = values.iter().map(|value| value.clamp(-bound, bound)).collect();
        assert_eq!(encoded(t, &values).unwrap(), fixture(&format!("{t}.encoded")), "{t}");
    }
}

#[test]
fn values_that_cannot_be_stored_are_refused() {
    let with = |value| [[1.0; 31].as_slice(), &[value]].concat();
    for value in [f32::NAN, f32::INFINITY, -1e7] {
        assert!(matches!(encoded(DataType::Q8_0, &with(value)), Err(Error::OutOfRange { .. })), "{value}");
    }
    assert_eq!(
        encoded(DataType::F16, &with(-65520.0)).unwrap_err().to_string(),
        "the value -6.552e4 cannot be stored as F16: use BF16 or F32"
    );
    let masked = with(f32::NEG_INFINITY);
    assert_eq!(decoded(DataType::F16, &encoded(DataType::F16, &masked).unwrap()), masked);
    assert_eq!(encoded(DataType::Q8_0, &[1e-40; 32]).unwrap(), [0; 34]);
}

#[test]
fn errors_name_their_cause() {
    let cases = [
        (DataType::from_id(32).unwrap_err(), "Q4_0_4_8 has been retired from GGUF: use a Q4_0 file"),
        (DataType::from_id(31).unwrap_err(), "Q4_0_4_4 has been retired from GGUF: use a Q4_0 file"),
        ("q4_0_8_8".parse::<DataType>().unwrap_err(), "use a Q4_0 file"),
        (DataType::from_id(999).unwrap_err(), "unknown tensor type 999"),
        ("Q9".parse::<DataType>().unwrap_err(), "unknown tensor type \"Q9\""),
        (DataType::Q4K.row_bytes(576).unwrap_err(), "576 values do not fill whole Q4_K blocks of 256"),
        (DataType::F32.row_bytes(usize::MAX).unwrap_err(), "overflows"),
        (decode(DataType::Q8_0, &[0; 33], &mut [0.0; 32]).unwrap_err(), "take 34 bytes, not 33"),
        (encode(DataType::F16, &[0.0], &mut [0; 4]).unwrap_err(), "take 2 bytes, not 4"),
        (check(DataType::Q4_0, &[0; 19]).unwrap_err(), "19 bytes do not fill whole Q4_0 blocks"),
        (check(DataType::F16, &[0, 0, 0, 0x7c]).unwrap_err(), "F16 value 1 is NaN or infinite"),
    ];
    for (error, expected) in cases {
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn abilities_are_as_declared() {
    for t in DataType::ALL {
        let (mut bytes, mut values) = (vec![0; t.block_bytes()], vec![0.0; t.block_len()]);
        assert_eq!(decode(t, &bytes, &mut values).is_ok(), t.can_decode(), "{t}");
        assert_eq!(random_blocks(t, t.block_len(), 0).is_ok(), t.can_decode(), "{t}");
        assert_eq!(encode(t, &values, &mut bytes).is_ok(), t.can_encode(), "{t}");
    }
}

#[test]
fn checking_finds_the_bad_block_of_every_type() {
    use DataType::*;
    for t in DataType::ALL {
        let bytes = [vec![0; 2 * t.block_bytes()], vec![0xff; t.block_bytes()]].concat();
        let always_finite = matches!(t, I8 | I16 | I32 | I64 | NVFP4);
        let expected = if always_finite { Ok(()) } else { Err(Error::NotFinite { data_type: t, block: 2 }) };
        assert_eq!(check(t, &bytes), expected);
    }
}

#[test]
fn checking_agrees_with_decoding_wherever_the_damage_is() {
    for t in decodable() {
        for at in (0..t.block_bytes() - 1).step_by(2) {
            let mut block = random_blocks(t, t.block_len(), 1).unwrap();
            block[at..at + 2].fill(0xff);
            let finite = decoded(t, &block).iter().all(|value| value.is_finite());
            assert_eq!(check(t, &block).is_ok(), finite, "{t} at {at}");
        }
    }
}

#[test]
fn random_blocks_look_like_weights() {
    const LEN: usize = 1 << 17;
    for t in decodable() {
        let bytes = random_blocks(t, LEN, 7).unwrap();
        assert!(bytes == random_blocks(t, LEN, 7).unwrap() && bytes != random_blocks(t, LEN, 8).unwrap());
        check(t, &bytes).unwrap();
        let values = decoded(t, &bytes);
        let mean = values.iter().sum::<f32>() / LEN as f32;
        let deviation = (values.iter().map(|value| value * value).sum::<f32>() / LEN as f32).sqrt();
        assert!(mean.abs() < 1e-3 && (deviation * 32.0 - 1.0).abs() < 0.05, "{t}: {mean}, {deviation}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn q8_0_rounds_halves_away_from_zero(quarters in prop::array::uniform32(-508..=508i16)) {
        let mut values = quarters.map(|n| f32::from(n) / 4.0);
        values[0] = 127.0;
        let bytes = encoded(DataType::Q8_0, &values).unwrap();
        prop_assert_eq!(decoded(DataType::Q8_0, &bytes), values.map(f32::round));
    }

    #[test]
    fn q8_0_stays_within_half_a_step(values in prop::array::uniform32(-1000f32..1000.0)) {
        let step = values.iter().fold(0f32, |top, value| top.max(value.abs())) / 127.0;
        // The scale's own rounding to f16 adds up to 2^-11 of the value.
        for (back, value) in decoded(DataType::Q8_0, &encoded(DataType::Q8_0, &values).unwrap()).iter().zip(values) {
            prop_assert!((back - value).abs() <= step * (0.5 + 128.0 / 2048.0));
        }
    }
}
