//! The hub's HTTP interface.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::digest::is_hex;
use crate::http::{self, Auth};
use crate::listing::{Entry, Listing};
use crate::source::Repo;
use crate::{Error, Hub, OnProgress, Result};

/// For all the answers about one repository together. A file takes about 300 bytes.
const MAX_BYTES: u64 = 32 << 20;
const MAX_PAGES: usize = 1000;

#[derive(Deserialize)]
struct Info {
    sha: String,
}

#[derive(Deserialize)]
struct Item {
    r#type: String,
    path: String,
    #[serde(default)]
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Lfs>,
    #[serde(rename = "xetHash")]
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
    size: u64,
}

/// The files on the main branch, as it is now.
pub(crate) fn listing(hub: &Hub, repo: &Repo, progress: &mut OnProgress<'_>) -> Result<Listing> {
    let mut budget = MAX_BYTES;
    let url = route(hub, &format!("api/models/{repo}/revision/main"))?;
    let (Info { sha: commit }, _) = page(hub, &url, &mut budget, progress)?;
    if !is_hex(&commit, 40) {
        return Err(http::unexpected(&url, "the revision is not a commit hash"));
    }

    let mut url = route(hub, &format!("api/models/{repo}/tree/{commit}"))?;
    url.set_query(Some("recursive=true&expand=false"));
    let mut files = BTreeMap::new();
    for _ in 0..MAX_PAGES {
        let (items, next): (Vec<Item>, _) = page(hub, &url, &mut budget, progress)?;
        for item in items.into_iter().filter(|item| item.r#type == "file") {
            let (lfs_sha256, lfs_size) = item.lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
            let size = lfs_size.unwrap_or(item.size);
            let xet_hash = item.xet_hash;
            files.insert(item.path, Entry { size, blob_id: item.oid, lfs_sha256, lfs_size, xet_hash });
        }
        // Only the cursor is taken, because a mirror's links may name the hub behind it.
        match next {
            Some(next) => url.set_query(next.query()),
            None => return Ok(Listing::new(commit, files)),
        }
    }
    Err(http::unexpected(&url, format!("the file list has more than {MAX_PAGES} pages")))
}

pub(crate) fn file_url(hub: &Hub, repo: &Repo, commit: &str, path: &str) -> Result<Url> {
    route(hub, &format!("{repo}/resolve/{commit}/{path}"))
}

fn route(hub: &Hub, path: &str) -> Result<Url> {
    let mut url = hub.endpoint()?;
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/'));
    }
    Ok(url)
}

/// One JSON answer, and the address of the next page.
fn page<T: DeserializeOwned>(
    hub: &Hub,
    url: &Url,
    budget: &mut u64,
    progress: &mut OnProgress<'_>,
) -> Result<(T, Option<Url>)> {
    let (bytes, next) = hub.retry(progress, |_, _| {
        let response = hub.get(url, Auth::Token, &[])?.response;
        let next = http::header(response.headers(), "link").and_then(|links| {
            let link = links.split('<').find(|link| link.contains("rel=\"next\""))?;
            url.join(link.split_once('>')?.0).ok()
        });
        let mut bytes = Vec::new();
        let mut body = response.into_body().into_reader().take(*budget + 1);
        body.read_to_end(&mut bytes).map_err(|e| http::read_error(url, e))?;
        Ok((bytes, next))
    })?;
    *budget = budget
        .checked_sub(bytes.len() as u64)
        .ok_or_else(|| http::unexpected(url, format!("it is over the limit of {} MiB", MAX_BYTES >> 20)))?;
    // The parser's own message is left out, because it quotes the answer.
    let value = serde_json::from_slice(&bytes)
        .map_err(|_| http::unexpected(url, "it is not the JSON of a Hugging Face hub; check HF_ENDPOINT"))?;
    Ok((value, next))
}

/// Says what a refusal by the hub means for this repository.
pub(crate) fn explain(hub: &Hub, repo: &Repo, error: Error) -> Error {
    let Error::Status { status, code, url, .. } = &error else { return error };
    let Ok(page) = route(hub, repo.as_str()) else { return error };
    let from_hub = url.starts_with(&format!("{}/", page.origin().ascii_serialization()));
    match (*status, code.as_deref()) {
        (_, Some("GatedRepo")) => Error::Gated { repo: repo.to_string(), page: http::shown(&page) },
        (_, Some("RevisionNotFound" | "EntryNotFound")) => error,
        // The repository has just been listed, so it is the file that is missing.
        (404, None) if url.starts_with(&format!("{}/resolve/", http::shown(&page))) => error,
        (status @ (401 | 403 | 404), _) if from_hub => {
            Error::NoAccess { repo: repo.to_string(), status, with_token: hub.config.token.is_some() }
        }
        _ => error,
    }
}
