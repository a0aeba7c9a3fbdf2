//! The crate's tests. docs/text.md and docs/chat.md name the scripts that write the files in `fixtures`.

mod chat;
mod checkpoint;
mod conformance;
mod families;
mod replies;
mod tokenizer;

use std::path::{Path, PathBuf};

use oxherd_gguf::Metadata;
use oxherd_text::{EncodeOptions, Tokenizer, vocabulary_from_checkpoint};
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

const PLAIN: EncodeOptions = EncodeOptions { add_special: false, parse_special: false };
const PROMPT: EncodeOptions = EncodeOptions { add_special: true, parse_special: true };
/// More rows than any fixture has tokens.
const ROWS: usize = 400;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

fn json_fixture<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&fixture(name)).unwrap()
}

fn test_data(folder: &str) -> PathBuf {
    Path::new(&std::env::var_os("OXHERD_TEST_DATA").expect("OXHERD_TEST_DATA is not set")).join(folder)
}

fn folder_of(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn convert(files: &[(&str, &[u8])]) -> oxherd_text::Result<Metadata> {
    let mut metadata = Metadata::default();
    vocabulary_from_checkpoint(folder_of(files).path(), ROWS, &mut metadata).map(|()| metadata)
}

/// Control tokens: 0 `<|begin|>` (BOS), 1 `<|im_start|>`, 2 `<|im_end|>`, 3 `<stop>`. User-defined: 340 `<think>`
/// and 341 `</think>`.
fn byte_level() -> Metadata {
    convert(&[("tokenizer.json", &fixture("byte_level.json"))]).unwrap()
}

/// Control tokens: 0 `<unk>`, 1 `<s>` (BOS), 2 `</s>` (EOS).
fn sentencepiece() -> Metadata {
    convert(&[("tokenizer.model", &fixture("sentencepiece.model"))]).unwrap()
}

fn tokenizer(metadata: &Metadata) -> Tokenizer {
    Tokenizer::from_metadata(metadata).unwrap()
}

fn fnv_1a(text: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    format!("{:016x}", text.bytes().fold(0xCBF2_9CE4_8422_2325, step))
}

#[track_caller]
fn assert_fails<T>(result: oxherd_text::Result<T>, cause: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}
