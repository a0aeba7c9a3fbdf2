//! Models that are named by a URL.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::digest::sha256_hex;
use crate::disk::{self, Lock};
use crate::http::{self, Auth};
use crate::select::Model;
use crate::transfer::{self, Transfer, Version};
use crate::{CachedModel, Error, Hub, OnProgress, Result};

/// What is in a URL's folder. It holds nothing secret, so that users can share a cache.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// False until all shards are there, and while some are older than others.
    complete: bool,
    files: BTreeMap<String, Version>,
}

/// One URL's place in the cache.
struct UrlCache {
    /// The first shard's address, without a user or password.
    name: Url,
    folder: PathBuf,
    lock: PathBuf,
    /// Each shard's address, and its name in the folder.
    shards: Vec<(Url, String)>,
}

impl UrlCache {
    fn new(hub: &Hub, url: &Url) -> Self {
        let at = |path: String| {
            let mut shard = url.clone();
            shard.set_path(&path);
            shard
        };
        let urls = match Model::of(url.path()) {
            Some(model) => model.files().map(at).collect(),
            None => vec![url.clone()],
        };
        let mut name = urls[0].clone();
        // These fail only for URLs that have no host.
        let _ = (name.set_username(""), name.set_password(None));
        let key = &sha256_hex(name.as_str())[..32];
        let own = hub.config.own_folder();
        Self {
            name,
            folder: own.join("urls").join(key),
            lock: own.join("locks").join("urls").join(format!("{key}.lock")),
            shards: urls.into_iter().map(|url| (url.clone(), file_name(&url))).collect(),
        }
    }

    fn record(&self) -> Record {
        let json = fs::read(self.folder.join("files.json")).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    fn store(&self, record: &Record) -> Result<()> {
        let json = serde_json::json!(record).to_string();
        disk::write(&self.folder.join("files.json"), json.as_bytes())
    }

    /// The version of a file that is in the folder at its full size.
    fn version<'r>(&self, record: &'r Record, name: &str) -> Option<&'r Version> {
        let size = disk::size(&self.folder.join(name))?;
        record.files.get(name).filter(|version| version.size == Some(size))
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.shards[0].1)
    }

    fn is_complete(&self) -> bool {
        let record = self.record();
        record.complete && self.shards.iter().all(|(_, name)| self.version(&record, name).is_some())
    }
}

/// The URL's last segment, reduced to a name that every file system takes. Its end is kept, because
/// the shard numbers are there.
fn file_name(url: &Url) -> String {
    let segment = url.path().rsplit('/').next().unwrap_or_default();
    let plain = |b: u8| if b.is_ascii_alphanumeric() || b"-.".contains(&b) { b as char } else { '_' };
    let name: String = percent_decode_str(segment).map(plain).collect();
    match Model::of(&name) {
        Some(_) => name[name.len().saturating_sub(120)..].to_owned(),
        None => "model.gguf".to_owned(),
    }
}

pub(crate) fn cached(hub: &Hub, url: &Url) -> Option<PathBuf> {
    let cache = UrlCache::new(hub, url);
    cache.is_complete().then(|| cache.path())
}

/// Downloads the shards that are missing or have changed. Without `refresh`, a model that another
/// process completes in the meantime is taken as it is.
pub(crate) fn fetch(hub: &Hub, url: &Url, refresh: bool, progress: &mut OnProgress<'_>) -> Result<PathBuf> {
    if hub.config.offline {
        return Err(Error::Offline { name: http::shown(url) });
    }
    let cache = UrlCache::new(hub, url);
    let _lock = Lock::exclusive(&cache.lock, &cache.shards[0].1, progress)?;
    if !refresh && cache.is_complete() {
        return Ok(cache.path());
    }
    // The query may be a signature.
    disk::write_private(&cache.folder.join("url"), cache.name.as_str().as_bytes())?;
    let result = fetch_shards(hub, &cache, progress);
    if result.is_err() && disk::names_in(&cache.folder)? == ["url"] {
        disk::remove_folder(&cache.folder)?;
    }
    result.map(|()| cache.path())
}

fn fetch_shards(hub: &Hub, cache: &UrlCache, progress: &mut OnProgress<'_>) -> Result<()> {
    let auth = Auth::None;
    let mut record = cache.record();
    for (url, name) in &cache.shards {
        if let Some(version) = cache.version(&record, name)
            && version.is_same(&transfer::probe(hub, url, auth, progress)?)
        {
            continue;
        }
        let file = cache.folder.join(name);
        let partial = &disk::with_suffix(&file, ".incomplete");
        let version = Transfer { hub, url, auth, name, partial, wanted: None }.run(progress)?;
        if !is_gguf(partial) {
            disk::remove_file(partial)?;
            let reason = "it is not a GGUF file; the URL must be of the file, not of a page about it";
            return Err(http::unexpected(url, reason));
        }
        let size = disk::size(partial);
        record.complete = false;
        record.files.remove(name);
        cache.store(&record)?;
        disk::publish(partial, &file)?;
        record.files.insert(name.clone(), Version { size, ..version });
        cache.store(&record)?;
    }
    record.complete = true;
    cache.store(&record)
}

fn is_gguf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"GGUF"
}

pub(crate) fn list(hub: &Hub) -> Result<Vec<CachedModel>> {
    let root = hub.config.own_folder().join("urls");
    let model = |key: &String| {
        let text = fs::read_to_string(root.join(key).join("url")).ok()?;
        let cache = UrlCache::new(hub, &http::parse_url(&text, "the stored URL").ok()?);
        let sizes = cache.shards.iter().filter_map(|(_, name)| disk::size(&cache.folder.join(name)));
        let size = sizes.sum();
        cache.is_complete().then(|| CachedModel { name: text, size, path: cache.path() })
    };
    Ok(disk::names_in(&root)?.iter().filter_map(model).collect())
}

/// Returns the bytes freed, or `None` if nothing was there.
pub(crate) fn remove(hub: &Hub, url: &Url) -> Result<Option<u64>> {
    let cache = UrlCache::new(hub, url);
    if !cache.folder.exists() {
        return Ok(None);
    }
    let _lock = Lock::now(&cache.lock, &http::shown(url))?;
    // Left out of the count, which then equals the size that `list` gives.
    for bookkeeping in ["files.json", "url"] {
        disk::remove_file(&cache.folder.join(bookkeeping))?;
    }
    disk::remove_folder(&cache.folder)
}
