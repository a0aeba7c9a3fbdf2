//! Tests of the public API. `scripts/gguf_fixtures.py` makes the files in `tests/data`.

mod bad_files;
mod metadata;
mod properties;
mod reading;
mod splits;
mod writing;

use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};

use oxherd_gguf::{DataType, Error, Gguf, LoadMode, Metadata, Tensor, TensorInfo, Writer};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// A folder on a real file system, with a name that needs care.
fn folder() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("mes modèles ").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn open_bytes(bytes: &[u8]) -> Result<Gguf, Error> {
    let folder = folder();
    let path = folder.path().join("model.gguf");
    std::fs::write(&path, bytes).unwrap();
    Gguf::open(path, LoadMode::Auto)
}

fn info(name: &str, data_type: DataType, shape: &[usize]) -> TensorInfo {
    TensorInfo { name: name.to_owned(), data_type, shape: shape.to_vec() }
}

fn infos(file: &Gguf) -> Vec<TensorInfo> {
    file.tensors().iter().map(|t| info(&t.name, t.data_type, &t.shape)).collect()
}

fn write(path: &Path, metadata: &Metadata, tensors: Vec<TensorInfo>, data: &[u8]) {
    let mut writer = Writer::create(path, metadata, tensors).unwrap();
    writer.write(data).unwrap();
    writer.finish().unwrap();
}

fn read(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.data.len()];
    tensor.data.read_at(0, &mut bytes).unwrap();
    bytes
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T, impl Display>, expected: &str) {
    let message = result.expect_err(expected).to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
