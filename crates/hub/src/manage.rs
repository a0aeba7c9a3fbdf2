//! Lists and removes the cached models of repositories.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::cache::{RepoCache, linked_blob};
use crate::checkpoint::Converted;
use crate::digest::Digest;
use crate::disk::{self, Lock};
use crate::listing::Listing;
use crate::resolve::{cached_gguf, is_cached};
use crate::source::{Kind, Pick, Repo};
use crate::{Hub, Result, Source, select, urls};

/// A model that starts with no download and no conversion.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CachedModel {
    /// A name that parses as a [`Source`] and resolves to `path`.
    pub name: String,
    /// The bytes of all its shards.
    pub size: u64,
    /// The file, or its first shard.
    pub path: PathBuf,
}

pub(crate) fn list(hub: &Hub) -> Result<Vec<CachedModel>> {
    let mut folders = disk::names_in(&hub.config.own_folder())?;
    folders.extend(disk::names_in(&hub.config.hub_cache)?);
    let mut models = urls::list(hub)?;
    for repo in folders.iter().filter_map(|folder| Repo::from_folder(folder)) {
        models.extend(models_of(&RepoCache::new(hub, &repo)?)?);
    }
    // A repository may have a folder in both places.
    models.sort_by(|a, b| a.path.cmp(&b.path));
    models.dedup_by(|a, b| a.path == b.path);
    models.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(models)
}

/// The names of the cached models from the same repository as `source`.
pub(crate) fn names_beside(hub: &Hub, source: &Source) -> Result<Vec<String>> {
    let Kind::Repo(repo, _) = &source.0 else { return Ok(Vec::new()) };
    Ok(models_of(&RepoCache::new(hub, repo)?)?.into_iter().map(|model| model.name).collect())
}

fn models_of(cache: &RepoCache<'_>) -> Result<Vec<CachedModel>> {
    let mut by_name = BTreeMap::new();
    for converted in Converted::all(cache)? {
        if let Some(size) = disk::size(&converted.file) {
            by_name.insert(cache.repo.name(&converted.pick()), (size, converted.file));
        }
    }
    let revisions = cache.revisions()?;
    for listing in &revisions {
        for model in select::models(listing).iter().filter(|m| is_cached(cache, listing, m)) {
            // The shortest name that leads here. A copy that a newer one hides has none.
            let picks = model.quant().map(Pick::Quant).into_iter().chain([Pick::File(model.first())]);
            let mut names = picks.filter_map(|pick| {
                let (found_in, found) = cached_gguf(cache, &revisions, &pick)?;
                (found_in.commit == listing.commit && found == *model).then(|| cache.repo.name(&pick))
            });
            if let Some(name) = names.find(|name| !by_name.contains_key(name)) {
                let size = model.files().map(|path| listing.files[&path].size).sum();
                by_name.insert(name, (size, cache.snapshot(&listing.commit).join(model.first())));
            }
        }
    }
    Ok(by_name.into_iter().map(|(name, (size, path))| CachedModel { name, size, path }).collect())
}

/// Returns the bytes freed, or `None` if nothing was there.
pub(crate) fn remove(hub: &Hub, repo: &Repo, pick: &Pick) -> Result<Option<u64>> {
    let cache = RepoCache::new(hub, repo)?;
    if !cache.shared.exists() && !cache.own.exists() {
        return Ok(None);
    }
    let _lock = Lock::now(&cache.lock_file("repo"), repo.as_str())?;
    let revisions = cache.revisions()?;
    let mut removal = Removal { cache: &cache, freed: None };

    let converted = Converted::of(&cache, pick);
    if let Some(converted) = &converted {
        removal.count(converted.remove()?);
    }
    if removal.freed.is_none() {
        removal.gguf(&revisions, pick)?;
    }
    if converted.is_some() && Converted::all(&cache)?.is_empty() {
        removal.fetched_checkpoint(&revisions)?;
    }
    if removal.freed.is_some() {
        removal.tidy(&revisions)?;
    }
    Ok(removal.freed)
}

struct Removal<'a> {
    cache: &'a RepoCache<'a>,
    freed: Option<u64>,
}

impl Removal<'_> {
    fn count(&mut self, bytes: Option<u64>) {
        if let Some(bytes) = bytes {
            *self.freed.get_or_insert(0) += bytes;
        }
    }

    /// Removes the model that `pick` would run, or else has begun to download, from every revision.
    fn gguf(&mut self, revisions: &[Listing], pick: &Pick) -> Result<()> {
        let models = match cached_gguf(self.cache, revisions, pick) {
            // Among a part of the files, the default is a guess, and nothing is deleted on a guess.
            Some((listing, model)) if !listing.exhaustive && !select::is_certain(pick, &model) => {
                return Ok(());
            }
            Some((_, model)) => vec![model],
            None => {
                let choose = |listing: &Listing| {
                    let mut models = select::choose(&self.cache.repo, listing, pick).ok()?;
                    models.retain(|model| listing.exhaustive || select::is_certain(pick, model));
                    Some(models)
                };
                revisions.iter().find_map(choose).unwrap_or_default()
            }
        };
        for path in models.iter().flat_map(|model| model.files()) {
            for listing in revisions {
                self.file(listing, &path)?;
            }
        }
        Ok(())
    }

    /// Removes the files that Oxherd downloaded for conversions.
    fn fetched_checkpoint(&mut self, revisions: &[Listing]) -> Result<()> {
        for listing in revisions {
            for (path, entry) in &listing.files {
                let Some(digest) = entry.digest() else { continue };
                let file = self.cache.snapshot(&listing.commit).join(path);
                if [file, self.cache.blob(&digest)].iter().any(|f| self.cache.is_fetched(&digest, f)) {
                    self.file(listing, path)?;
                } else if select::strip_extension(path).is_none() {
                    self.count(disk::remove_file(&self.cache.partial(&digest))?);
                }
            }
        }
        disk::remove_folder(&self.cache.fetched_marks()).map(drop)
    }

    /// Removes a file from a snapshot, and its blob if no other snapshot of any tool links to it.
    fn file(&mut self, listing: &Listing, path: &str) -> Result<()> {
        let cache = self.cache;
        let snapshot = cache.snapshot(&listing.commit);
        let link = snapshot.join(path);
        let digest = linked_blob(&link).or_else(|| listing.files.get(path)?.digest());
        let lock = digest.as_ref().map(|digest| Lock::now(&cache.blob_lock(digest), path));
        let _lock = lock.transpose()?;
        self.count(disk::remove_file(&link)?);
        remove_empty_parents(&link, &snapshot);
        if let Some(digest) = &digest {
            self.count(disk::remove_file(&cache.partial(digest))?);
            if cache.blob(digest).exists() && !self.is_linked(digest)? {
                self.count(disk::remove_file(&cache.blob(digest))?);
            }
        }
        Ok(())
    }

    fn is_linked(&self, digest: &Digest) -> Result<bool> {
        let snapshots = self.cache.shared.join("snapshots");
        let links = disk::files_under(&snapshots)?;
        Ok(links.iter().any(|link| linked_blob(&snapshots.join(link)).as_ref() == Some(digest)))
    }

    /// Removes the records of revisions that hold nothing, and then folders that hold nothing.
    fn tidy(&self, revisions: &[Listing]) -> Result<()> {
        let cache = self.cache;
        let (mut filled, mut empty) = (Vec::new(), Vec::new());
        for listing in revisions {
            let mut digests = listing.files.values().filter_map(|entry| entry.digest());
            if !disk::files_under(&cache.snapshot(&listing.commit))?.is_empty() {
                filled.push(listing);
            } else if !digests.any(|digest| cache.partial(&digest).exists()) {
                empty.push(listing);
            }
        }
        for listing in empty {
            if cache.main_commit().as_ref() == Some(&listing.commit) {
                // Other tools reach their older files only through the ref.
                match filled.first() {
                    Some(older) => disk::write(&cache.main_ref(), older.commit.as_bytes())?,
                    None => drop(disk::remove_file(&cache.main_ref())?),
                }
            }
            disk::remove_folder(&cache.snapshot(&listing.commit))?;
            disk::remove_file(&cache.tree(&listing.commit))?;
            disk::remove_file(&cache.revision_mark(&listing.commit))?;
        }
        for folder in [&cache.shared, &cache.own] {
            if disk::files_under(folder)?.is_empty() {
                disk::remove_folder(folder)?;
            }
        }
        Ok(())
    }
}

fn remove_empty_parents(file: &Path, root: &Path) {
    for folder in file.ancestors().skip(1).take_while(|folder| *folder != root) {
        if fs::remove_dir(folder).is_err() {
            break;
        }
    }
}
