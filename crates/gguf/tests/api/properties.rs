use oxherd_gguf::{Array, DataType, Gguf, LoadMode, Metadata, Override, Value, Writer};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::{fixture, folder, info, infos, open_bytes, read};

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn not_utf8() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..4).prop_map(|bytes| [bytes, vec![0xff]].concat())
}

fn value() -> impl Strategy<Value = Value> {
    let flat = prop_oneof![
        vec(any::<i16>(), 0..9).prop_map(Array::I16),
        vec(any::<u64>(), 0..9).prop_map(Array::U64),
        vec(any::<bool>(), 0..9).prop_map(Array::Bool),
        vec(".{0,5}", 0..9).prop_map(Array::String),
        vec(not_utf8(), 1..3).prop_map(Array::Bytes),
    ];
    prop_oneof![
        any::<u8>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e30..1e30f32).prop_map(Value::from),
        ".{0,20}".prop_map(Value::from),
        not_utf8().prop_map(Value::Bytes),
        flat.prop_recursive(3, 9, 3, |inner| vec(inner, 0..3).prop_map(Array::Array)).prop_map(Value::from),
    ]
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn what_is_written_is_read(
        keys in btree_map(".{1,9}", value(), 0..9),
        shapes in btree_map(".{1,9}", (select(&DataType::ALL[..]), vec(1..4usize, 1..=4)), 0..5),
        alignment in 0..13u32,
        piece in 1..700usize,
        mode in select(&LoadMode::ALL[..]),
    ) {
        let mut metadata = Metadata::default();
        keys.into_iter().for_each(|(key, value)| metadata.insert(key, value));
        metadata.insert("general.alignment", 1u32 << alignment);
        let (mut tensors, mut len) = (vec![], 0);
        for (name, (data_type, mut shape)) in shapes {
            len += shape.iter().product::<usize>() * data_type.block_bytes();
            shape[0] *= data_type.block_len();
            tensors.push(info(&name, data_type, &shape));
        }
        let data: Vec<u8> = (0..len).map(|n| (n % 251) as u8).collect();

        let folder = folder();
        let path = folder.path().join("model.gguf");
        let mut writer = Writer::create(&path, &metadata, tensors.clone())?;
        data.chunks(piece).try_for_each(|piece| writer.write(piece))?;
        writer.finish()?;

        let file = Gguf::open(&path, mode)?;
        prop_assert_eq!(&file.metadata, &metadata);
        prop_assert_eq!(infos(&file), tensors);
        prop_assert_eq!(file.tensors().iter().flat_map(read).collect::<Vec<_>>(), data);
    }
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn a_damaged_file_is_refused_or_is_sound(
        name in select(&["sample.gguf", "split-00002-of-00003.gguf"][..]),
        edits in vec((any::<Index>(), prop_oneof![0..14u8, any::<u8>(), Just(255)], select(&[1, 1, 4, 8][..])), 1..4),
    ) {
        let mut bytes = std::fs::read(fixture(name))?;
        for (at, byte, run) in edits {
            let at = at.index(bytes.len() - run);
            bytes[at..at + run].fill(byte);
        }
        match open_bytes(&bytes) {
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{error}"),
            Ok(file) => {
                prop_assert!(file.tensors().iter().map(|t| t.data.len()).sum::<usize>() < bytes.len());
                for tensor in file.tensors() {
                    prop_assert_eq!(tensor.data.len(), tensor.data_type.row_bytes(tensor.shape.iter().product())?);
                    prop_assert_eq!(tensor.data.bytes().unwrap(), read(tensor));
                }
            }
        }
    }

    #[test]
    fn any_text_survives_quoting_in_a_list(texts in vec("[\",=: aé]{0,6}", 1..4)) {
        let items: Vec<_> = texts.iter().map(|text| format!("key=str:{text}")).collect();
        let quoted: Vec<_> = items.iter().map(|item| format!("\"{}\"", item.replace('"', "\"\""))).collect();
        let expected = items.iter().map(|item| item.parse()).collect::<Result<Vec<Override>, _>>()?;
        prop_assert_eq!(Override::parse_list(&quoted.join(","))?, expected);
    }
}
