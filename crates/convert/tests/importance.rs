//! Importance matrices. The command's tests compare them with llama.cpp's own files.

use std::fs;

use oxherd_convert::{Importance, Sums};
use oxherd_gguf::{DataType, Metadata, TensorInfo, Writer};
use tempfile::TempDir;

const DENSE: &str = "blk.0.attn_q.weight";
const EXPERTS: &str = "blk.1.ffn_up_exps.weight";

fn sums(squares: &[f32], counts: &[u64]) -> Sums {
    Sums { squares: squares.to_vec(), counts: counts.to_vec() }
}

fn sample() -> Importance {
    let mut importance = Importance::new(2, 4);
    importance.datasets.push("text.txt".into());
    importance.add(DENSE, sums(&[8.0, 24.0], &[8])).unwrap();
    importance.add(EXPERTS, sums(&[6.0, 12.0, 0.0, 0.0, 1.0, 5.0], &[6, 0, 2])).unwrap();
    importance
}

fn check(importance: &Importance, layers: u32, tensors: &[(&str, &[usize])]) -> Result<(), String> {
    let mut metadata = Metadata::default();
    metadata.insert("general.architecture", "llama");
    metadata.insert("llama.block_count", layers + 1);
    metadata.insert("llama.nextn_predict_layers", 1_u32);
    importance.check(&metadata, tensors.iter().copied()).map_err(|error| error.to_string())
}

#[test]
fn weights_are_each_experts_own_means() {
    let (importance, means) = (sample(), vec![1.0, 2.0, 1.0, 1.0, 0.5, 2.5]);
    assert_eq!(importance.weights(DENSE, &[2, 9]), Some(vec![1.0, 3.0]));
    assert_eq!(importance.weights(EXPERTS, &[2, 9, 3]), Some(means.clone()));
    assert_eq!(importance.weights("blk.1.ffn_gate_up_exps.weight", &[2, 18, 3]), Some(means));
    assert_eq!(importance.weights(DENSE, &[3, 9]), None);
    assert_eq!(importance.weights("blk.0.attn_output.weight", &[2, 9]), None);
}

#[test]
fn both_forms_keep_the_weights() {
    let (importance, folder) = (sample(), TempDir::new().unwrap());
    let path = folder.path().join("matrix");
    importance.write(&path).unwrap();
    assert_eq!(Importance::read(&path).unwrap(), importance);
    importance.write_dat(&path).unwrap();
    let read = Importance::read(&path).unwrap();
    assert_eq!((read.chunks, &read.datasets), (2, &importance.datasets));
    assert!(read.iter().map(|(_, sums)| sums.means()).eq(importance.iter().map(|(_, sums)| sums.means())));
}

#[test]
fn merging_weighs_by_counts() {
    let mut other = Importance::new(1, 4);
    other.add(EXPERTS, sums(&[2.0, 4.0, 6.0, 8.0, 3.0, 3.0], &[2])).unwrap();
    let both = sample().merge(other).unwrap();
    assert_eq!(both.weights(EXPERTS, &[2, 9, 3]).unwrap(), [1.0, 2.0, 3.0, 4.0, 1.0, 2.0]);
    assert_eq!(both.chunks, 3);

    for (name, cause) in [(EXPERTS, "(6, 3) and (1, 1)"), (DENSE, "2 layers, and the other 1")] {
        let mut other = Importance::new(1, 4);
        other.add(name, sums(&[1.0], &[1])).unwrap();
        let message = sample().merge(other).unwrap_err().to_string();
        assert!(message.contains("another model") && message.contains(cause), "{message}");
    }
}

#[test]
fn another_model_is_refused() {
    let (dense, experts) = ((DENSE, &[2, 9][..]), (EXPERTS, &[2, 9, 3][..]));
    let third = ("blk.2.attn_q.weight", dense.1);
    let mut importance = sample();
    importance.add("blk.0.attn_q.weight (reshaped)", sums(&[1.0], &[1])).unwrap();
    check(&importance, 2, &[dense, experts, third]).unwrap();
    check(&importance, 2, &[("blk.0.attn_qkv.weight", &[2, 27]), experts]).unwrap();
    for (layers, tensors, cause) in [
        (
            2,
            &[dense, (EXPERTS, &[2, 9, 4])][..],
            "6 columns for blk.1.ffn_up_exps.weight, and the model has 8",
        ),
        (1, &[dense], "no tensor \"blk.1.ffn_up_exps.weight\""),
        (3, &[dense, experts, third], "nothing for layer 2 of 3"),
    ] {
        let message = check(&importance, layers, tensors).unwrap_err();
        assert!(message.contains("another model") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_damaged_dat_file_is_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("matrix.dat");
    sample().write_dat(&path).unwrap();
    let whole = fs::read(&path).unwrap();
    let read = |bytes: &[u8]| fs::write(&path, bytes).map(|()| Importance::read(&path)).unwrap();
    // The oldest files end after their entries.
    let entries_end = whole.len() - 8 - "text.txt".len();
    (0..whole.len()).for_each(|len| assert_eq!(read(&whole[..len]).is_ok(), len == entries_end, "{len}"));

    let chunks = 8 + DENSE.len();
    for (offset, word, cause) in [
        (0, (-1_i32).to_le_bytes(), "-1 for the number of entries"),
        (4, i32::MAX.to_le_bytes(), "the length of a name"),
        (chunks, (-2_i32).to_le_bytes(), "-2 for a number of chunks"),
        (chunks + 4, (1_i32 << 29).to_le_bytes(), "ends within the values of"),
        (chunks + 8, f32::NAN.to_le_bytes(), "NaN is not a sum of squares"),
    ] {
        let mut bytes = whole.clone();
        bytes[offset..offset + 4].copy_from_slice(&word);
        let message = read(&bytes).unwrap_err().to_string();
        assert!(message.contains("matrix.dat") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_damaged_gguf_file_is_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("matrix.gguf");
    let squares = ("x.in_sum2", &[1.0_f32, 2.0, 3.0][..]);
    for (tensors, cause) in [
        (&[("x.weight", squares.1)][..], "no tensor's name ends in .in_sum2"),
        (&[squares], "lacks tensor \"x.counts\""),
        (&[("x.counts", &[1.0])], "lacks tensor \"x.in_sum2\""),
        (&[squares, ("x.counts", &[1.0, 1.0])], "3 sums cannot be shared among its 2 counts"),
        (&[squares, ("x.counts", &[-1.0])], "-1 is not a count"),
        (&[squares, ("x.counts", &[1.0])], "imatrix.datasets"),
    ] {
        let infos = tensors.iter().map(|&(name, values)| TensorInfo {
            name: name.into(),
            data_type: DataType::F32,
            shape: vec![values.len()],
        });
        let mut writer = Writer::create(&path, &Metadata::default(), infos.collect()).unwrap();
        tensors.iter().flat_map(|tensor| tensor.1).for_each(|x| writer.write(&x.to_le_bytes()).unwrap());
        writer.finish().unwrap();
        let message = Importance::read(&path).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
