//! The files of a repository at one commit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::disk;

/// One file, with the fields that `huggingface_hub` stores in `trees/<commit>.json`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub size: u64,
    pub blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xet_hash: Option<String>,
}

impl Entry {
    /// The hash of the content, which is also its blob's name. A hub may hide it from those who
    /// have no access to a gated repository.
    pub fn digest(&self) -> Option<Digest> {
        Digest::parse(self.lfs_sha256.as_ref().unwrap_or(&self.blob_id))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Listing {
    pub commit: String,
    /// By path. Every path is safe to join to a folder.
    pub files: BTreeMap<String, Entry>,
    /// False if the repository may have other files, as when only its cached ones are known.
    pub exhaustive: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format_version: u32,
    files: BTreeMap<String, Entry>,
}

impl Listing {
    /// A full listing, less the files whose paths would lead out of the cache.
    pub fn new(commit: String, mut files: BTreeMap<String, Entry>) -> Self {
        let count = files.len();
        files.retain(|path, _| disk::is_safe_path(path));
        Self { commit, exhaustive: files.len() == count, files }
    }

    pub fn from_json(commit: &str, json: &[u8]) -> Option<Self> {
        let stored: Stored = serde_json::from_slice(json).ok()?;
        (stored.format_version == 1).then(|| Self::new(commit.to_owned(), stored.files))
    }

    /// `None` if it has gaps: other tools trust a stored listing for good.
    pub fn to_json(&self) -> Option<Vec<u8>> {
        if !self.exhaustive || self.files.values().any(|entry| entry.digest().is_none()) {
            return None;
        }
        serde_json::to_vec(&Stored { format_version: 1, files: self.files.clone() }).ok()
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }
}
