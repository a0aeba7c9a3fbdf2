//! The checkpoint's folder.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs,
    path::{Component, Path, PathBuf},
};

use crate::{Error, INPUT_EXTENSIONS};

/// The limit on `config.json` and the index, which is that of a safetensors header.
pub const MAX_JSON_BYTES: u64 = 100_000_000;

pub fn read_json(path: &Path) -> Result<serde_json::Value, Error> {
    let file = fs::metadata(path).map_err(|error| Error::read(path, error))?;
    if !file.is_file() || file.len() > MAX_JSON_BYTES {
        return Err(Error::read(path, format!("it is not a file of at most {MAX_JSON_BYTES} bytes")));
    }
    let text = fs::read_to_string(path).map_err(|error| Error::read(path, error))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| Error::read(path, error))
}

/// Whether a relative path stays within its folder.
pub fn is_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// A JSON file that a checkpoint may have, by its path within the folder.
pub fn side_file(folder: &Path, name: &str) -> Result<Option<serde_json::Value>, Error> {
    if !is_inside(Path::new(name)) {
        return Err(Error::read(Path::new(name), "it is not a file within the checkpoint's folder"));
    }
    let path = folder.join(name);
    path.exists().then(|| read_json(&path)).transpose()
}

/// The folder's name, or the repository's for a snapshot in Hugging Face's cache.
pub fn model_name(checkpoint: &Path) -> Option<String> {
    let folder = fs::canonicalize(checkpoint).ok()?;
    let names: Vec<_> = folder.iter().rev().take(3).map(OsStr::to_string_lossy).collect();
    match &names[..] {
        [_, snapshots, repository] if snapshots == "snapshots" => {
            repository.rsplit("--").next().map(str::to_owned)
        }
        _ => names.first().map(|name| name.to_string()),
    }
}

/// The files of a checkpoint that its configuration or its tokenizer may be read from.
pub fn side_inputs(checkpoint: &Path) -> Vec<PathBuf> {
    let folders =
        [checkpoint.to_owned(), checkpoint.join("additional_chat_templates"), checkpoint.join("1_Pooling")];
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let is_input = |path: &PathBuf| {
        path.extension().is_some_and(|kind| INPUT_EXTENSIONS.iter().any(|known| kind == *known))
    };
    entries.filter(is_input).collect()
}

/// Refuses outputs of which one is, or links to, an input.
pub fn refuse_overwriting<'a>(
    inputs: &[PathBuf],
    outputs: impl IntoIterator<Item = &'a Path>,
) -> Result<(), Error> {
    let inputs: HashSet<_> = inputs.iter().flat_map(fs::canonicalize).collect();
    let is_input = |output: &&Path| fs::canonicalize(output).is_ok_and(|target| inputs.contains(&target));
    outputs.into_iter().find(is_input).map_or(Ok(()), |output| Err(Error::OutputIsInput(output.to_owned())))
}
