//! One repository's place in the shared cache, and in Oxherd's own folder.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{fs, io};

use crate::digest::{Digest, is_hex};
use crate::disk::{self, Lock};
use crate::http::{self, Auth};
use crate::listing::{Entry, Listing};
use crate::source::Repo;
use crate::transfer::{self, Transfer, Version};
use crate::{Error, Hub, OnProgress, Result, api};

#[derive(Debug, Clone)]
pub(crate) struct RepoCache<'a> {
    pub hub: &'a Hub,
    pub repo: Repo,
    /// In Hugging Face's layout.
    pub shared: PathBuf,
    pub own: PathBuf,
}

/// The folder for `repo` in `root`. The hub ignores letter case, so an existing one in another
/// case is the same repository.
fn folder_in(root: &Path, repo: &Repo) -> Result<PathBuf> {
    let name = repo.folder();
    if root.join(&name).is_dir() {
        return Ok(root.join(name));
    }
    let other = disk::names_in(root)?.into_iter().find(|other| other.eq_ignore_ascii_case(&name));
    Ok(root.join(other.unwrap_or(name)))
}

impl<'a> RepoCache<'a> {
    pub fn new(hub: &'a Hub, repo: &Repo) -> Result<Self> {
        let shared = folder_in(&hub.config.hub_cache, repo)?;
        let own = folder_in(&hub.config.own_folder(), repo)?;
        Ok(Self { hub, repo: repo.clone(), shared, own })
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.shared.join("snapshots").join(commit)
    }

    pub fn tree(&self, commit: &str) -> PathBuf {
        self.shared.join("trees").join(format!("{commit}.json"))
    }

    pub fn main_ref(&self) -> PathBuf {
        self.shared.join("refs").join("main")
    }

    pub fn blob(&self, digest: &Digest) -> PathBuf {
        self.shared.join("blobs").join(digest.as_str())
    }

    /// Not the name that other tools use, since they may write to theirs without the lock.
    pub fn partial(&self, digest: &Digest) -> PathBuf {
        disk::with_suffix(&self.blob(digest), ".oxherd.incomplete")
    }

    /// The lock that `huggingface_hub` and llama.cpp take for the same blob.
    pub fn blob_lock(&self, digest: &Digest) -> PathBuf {
        let folder = self.shared.file_name().unwrap_or_default();
        let locks = self.hub.config.hub_cache.join(".locks").join(folder);
        locks.join(format!("{}.lock", digest.as_str()))
    }

    /// Exists if the commit has been seen as the main branch.
    pub fn revision_mark(&self, commit: &str) -> PathBuf {
        self.own.join("revisions").join(commit)
    }

    pub fn fetched_marks(&self) -> PathBuf {
        self.own.join("fetched")
    }

    /// Whether `file` is the very copy that Oxherd downloaded for a conversion. The mark holds its
    /// modification time, since another tool may have deleted it and downloaded its own.
    pub fn is_fetched(&self, digest: &Digest, file: &Path) -> bool {
        let mark = fs::read_to_string(self.fetched_marks().join(digest.as_str()));
        mark.is_ok_and(|mark| Some(mark) == modified(file))
    }

    /// The lock file for the repository as a whole, or with a `part`, for that part.
    pub fn lock_file(&self, part: &str) -> PathBuf {
        let locks = self.hub.config.own_folder().join("locks");
        locks.join(self.repo.folder().to_ascii_lowercase()).join(format!("{part}.lock"))
    }

    /// Keeps `rm` away while files are being added.
    pub fn hold(&self, progress: &mut OnProgress<'_>) -> Result<Lock> {
        Lock::shared(&self.lock_file("repo"), self.repo.as_str(), progress)
    }

    pub fn main_commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.main_ref()).ok()?;
        is_hex(text.trim(), 40).then(|| text.trim().to_owned())
    }

    /// The cached states of the main branch, newest first. Snapshots that other tools made of other
    /// branches or of pinned commits are not among them.
    pub fn revisions(&self) -> Result<Vec<Listing>> {
        let main = self.main_commit();
        let mut commits = disk::names_in(&self.own.join("revisions"))?;
        commits.retain(|commit| is_hex(commit, 40) && Some(commit) != main.as_ref());
        commits.sort_by_cached_key(|commit| {
            Reverse(fs::metadata(self.revision_mark(commit)).and_then(|m| m.modified()).ok())
        });
        main.iter().chain(&commits).map(|commit| self.listing(commit)).collect()
    }

    fn listing(&self, commit: &str) -> Result<Listing> {
        let stored = fs::read(self.tree(commit)).ok();
        if let Some(listing) = stored.and_then(|json| Listing::from_json(commit, &json)) {
            return Ok(listing);
        }
        let snapshot = self.snapshot(commit);
        let mut files = BTreeMap::new();
        for path in disk::files_under(&snapshot)? {
            let file = snapshot.join(&path);
            let Some(size) = disk::size(&file) else { continue };
            let blob_id = linked_blob(&file).map(|d| d.as_str().to_owned()).unwrap_or_default();
            files.insert(path, Entry { size, blob_id, ..Entry::default() });
        }
        Ok(Listing { exhaustive: false, ..Listing::new(commit.to_owned(), files) })
    }

    /// Whether a file is in the snapshot, at its full size.
    pub fn has(&self, listing: &Listing, path: &str) -> bool {
        let size = disk::size(&self.snapshot(&listing.commit).join(path));
        listing.files.get(path).is_some_and(|entry| Some(entry.size) == size)
    }

    /// Notes a listing that came from the hub, before any of its files are fetched.
    pub fn record(&self, listing: &Listing) -> Result<()> {
        disk::create_folder(&self.snapshot(&listing.commit))?;
        let tree = self.tree(&listing.commit);
        if let Some(json) = listing.to_json().filter(|_| !tree.exists()) {
            disk::write(&tree, &json)?;
        }
        // The models of the revision that this one replaces must stay in reach.
        if let Some(old) = self.main_commit().filter(|old| !self.revision_mark(old).exists()) {
            disk::write(&self.revision_mark(&old), b"")?;
        }
        disk::write(&self.revision_mark(&listing.commit), b"")
    }

    /// Done last, so that a failed download leaves every tool with the revision that it had.
    pub fn set_main(&self, listing: &Listing, progress: &mut OnProgress<'_>) -> Result<()> {
        match self.main_commit() {
            Some(old) if old == listing.commit => return Ok(()),
            // Other tools look only where the ref points, so unchanged files move along with it.
            Some(old) => {
                let old = self.snapshot(&old);
                let unchanged = listing.files.iter().filter(|(path, entry)| {
                    let link = old.join(path);
                    disk::size(&link) == Some(entry.size)
                        && linked_blob(&link).is_some_and(|blob| Some(blob) == entry.digest())
                });
                let paths: Vec<_> = unchanged.map(|(path, _)| path.clone()).collect();
                self.fetch(listing, &paths, false, progress)?;
            }
            None => {}
        }
        disk::write(&self.main_ref(), listing.commit.as_bytes())
    }

    /// Brings files into the snapshot. `mark` notes the ones that have to be downloaded as Oxherd's.
    pub fn fetch(
        &self,
        listing: &Listing,
        paths: &[String],
        mark: bool,
        progress: &mut OnProgress<'_>,
    ) -> Result<()> {
        if let Some(path) = paths.iter().find(|path| !listing.has(path)) {
            let reason = format!("it lacks the file {path:?}");
            return Err(Error::Incomplete { repo: self.repo.to_string(), reason });
        }
        for path in paths.iter().filter(|path| !self.has(listing, path)) {
            self.fetch_file(listing, path, mark, progress)
                .map_err(|error| api::explain(self.hub, &self.repo, error))?;
        }
        Ok(())
    }

    fn fetch_file(
        &self,
        listing: &Listing,
        path: &str,
        mark: bool,
        progress: &mut OnProgress<'_>,
    ) -> Result<()> {
        let (hub, entry) = (self.hub, &listing.files[path]);
        let url = &api::file_url(hub, &self.repo, &listing.commit, path)?;
        let digest = match entry.digest() {
            Some(digest) => digest,
            None => transfer::probe(hub, url, Auth::Token, progress)?
                .digest
                .ok_or_else(|| http::unexpected(url, "the hub gives no hash for the file"))?,
        };
        let _lock = Lock::exclusive(&self.blob_lock(&digest), path, progress)?;
        if self.has(listing, path) {
            return Ok(());
        }

        let (blob, partial) = (self.blob(&digest), &self.partial(&digest));
        let is_new = !blob.exists();
        if disk::size(&blob) != Some(entry.size) {
            disk::create_parent(&blob)?;

            let size = Some(entry.size);
            let wanted = Some(Version { size, digest: Some(digest.clone()), validator: None });
            Transfer { hub, url, auth: Auth::Token, name: path, partial, wanted }.run(progress)?;
            if let Some(time) = modified(partial).filter(|_| mark && is_new) {
                disk::write(&self.fetched_marks().join(digest.as_str()), time.as_bytes())?;
            }
            disk::publish(partial, &blob)?;
        }

        let link = self.snapshot(&listing.commit).join(path);
        disk::create_parent(&link)?;
        disk::remove_file(&link)?;
        let mut target: PathBuf = path.split('/').map(|_| "..").collect();
        target.extend(["..", "blobs", digest.as_str()]);
        if symlink(&target, &link).is_ok() {
            return Ok(());
        }
        // Without symbolic links the snapshot holds the file itself, as with `huggingface_hub`.
        if is_new {
            return disk::publish(&blob, &link);
        }
        if let Err(cause) = fs::copy(&blob, partial) {
            disk::remove_file(partial)?;
            return Err(Error::io("write", partial)(cause));
        }
        disk::publish(partial, &link)
    }
}

/// The name of the blob that a snapshot's file links to.
pub(crate) fn linked_blob(link: &Path) -> Option<Digest> {
    Digest::parse(fs::read_link(link).ok()?.file_name()?.to_str()?)
}

/// A file's modification time, in nanoseconds since 1970.
fn modified(file: &Path) -> Option<String> {
    let time = fs::metadata(file).ok()?.modified().ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_nanos().to_string())
}

fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_file(target, link);
}
