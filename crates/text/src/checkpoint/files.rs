//! Reads a checkpoint's files, any of which may be absent.

use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Several times the largest `tokenizer.json` in use.
const MAX_FILE_BYTES: u64 = 256 << 20;

pub(super) fn problem(path: &Path, problem: impl Display) -> Error {
    Error::Checkpoint { path: path.into(), problem: problem.to_string() }
}

pub(super) fn read_bytes(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(problem(path, error)),
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            Err(problem(path, format!("the file is larger than the limit of {MAX_FILE_BYTES} bytes")))
        }
        Ok(_) if bytes.starts_with(b"version https://git-lfs") => {
            Err(problem(path, "this is a Git LFS pointer, not the file; run `git lfs pull`"))
        }
        Ok(_) => Ok(Some(bytes)),
    }
}

/// A UTF-8 file's text, with no byte-order mark and with LF line ends.
pub(super) fn read_text(path: &Path) -> Result<Option<String>> {
    let Some(bytes) = read_bytes(path)? else { return Ok(None) };
    let text = str::from_utf8(&bytes).map_err(|error| problem(path, format!("not UTF-8 text: {error}")))?;
    Ok(Some(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n")))
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    read_text(path)?.map(|text| serde_json::from_str(&text).map_err(|error| problem(path, error))).transpose()
}
