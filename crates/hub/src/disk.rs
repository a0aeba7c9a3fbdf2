//! File operations that are safe beside other processes and against a kill.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;

use crate::progress::{TICK, report};
use crate::{Error, OnProgress, Progress, Result};

/// Whether a `/`-separated path from outside stays within any folder that it is joined to.
pub(crate) fn is_safe_path(path: &str) -> bool {
    let forbidden = |c: char| c.is_control() || c == '\\' || (cfg!(windows) && c == ':');
    // Windows drops trailing dots and spaces, so ".. " is as dangerous as "..".
    path.len() <= 1024
        && !path.contains(forbidden)
        && path.split('/').all(|part| !part.trim_end_matches(['.', ' ']).is_empty())
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(Error::io("create the folder", path))
}

pub(crate) fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), create_folder)
}

/// The size of the file that `path` is or links to.
pub(crate) fn size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|m| m.len())
}

/// Writes a small file atomically, readable by whoever the umask allows.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with_mode(path, bytes, 0o666)
}

/// Writes a small file atomically, readable by its owner alone.
pub(crate) fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with_mode(path, bytes, 0o600)
}

#[cfg_attr(not(unix), allow(unused_variables, unused_mut))]
fn write_with_mode(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    create_parent(path)?;
    let write = || {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
        let mut file = builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
        file.as_file_mut().write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|e| e.error)
    };
    write().map_err(Error::io("write", path))
}

/// Gives a finished file its final name, once its bytes would survive a power cut.
pub(crate) fn publish(from: &Path, to: &Path) -> Result<()> {
    let synced = File::options().write(true).open(from).and_then(|file| file.sync_all());
    if let Err(cause) = synced {
        remove_file(from)?;
        return Err(Error::io("write", from)(cause));
    }
    fs::rename(from, to).map_err(Error::io("write", to))
}

/// Removes a file or link, if there is one, and returns the bytes freed.
pub(crate) fn remove_file(path: &Path) -> Result<Option<u64>> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(None) };
    fs::remove_file(path).map_err(Error::io("remove", path))?;
    Ok(Some(if metadata.is_file() { metadata.len() } else { 0 }))
}

/// Removes a folder and all in it, if there is one, and returns the bytes freed.
pub(crate) fn remove_folder(path: &Path) -> Result<Option<u64>> {
    if !path.is_dir() {
        return Ok(None);
    }
    let bytes = files_under(path)?.iter().filter_map(|file| size(&path.join(file))).sum();
    fs::remove_dir_all(path).map_err(Error::io("remove", path))?;
    Ok(Some(bytes))
}

/// The sorted names in a folder; none if it does not exist.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let read = || -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(folder)? {
            names.extend(entry?.file_name().into_string());
        }
        names.sort();
        Ok(names)
    };
    match read() {
        Err(e) if matches!(e.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        result => result.map_err(Error::io("read the folder", folder)),
    }
}

/// The `/`-separated paths of all files and links below a folder. Links are not followed.
pub(crate) fn files_under(folder: &Path) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for name in names_in(folder)? {
        let path = folder.join(&name);
        if fs::symlink_metadata(&path).is_ok_and(|m| m.is_dir()) {
            files.extend(files_under(&path)?.iter().map(|inner| format!("{name}/{inner}")));
        } else {
            files.push(name);
        }
    }
    Ok(files)
}

/// An advisory lock, which the system releases when its process dies.
///
/// Lock files are never deleted: a process could otherwise lock a file that has lost its name.
#[derive(Debug)]
pub(crate) struct Lock(File);

type TryLock = fn(&File) -> Result<(), TryLockError>;

impl Lock {
    pub fn exclusive(path: &Path, name: &str, progress: &mut OnProgress<'_>) -> Result<Self> {
        Self::take(path, File::try_lock, || report(progress, Progress::Waiting { name }))
    }

    pub fn shared(path: &Path, name: &str, progress: &mut OnProgress<'_>) -> Result<Self> {
        Self::take(path, File::try_lock_shared, || report(progress, Progress::Waiting { name }))
    }

    /// An exclusive lock, or [`Error::Busy`] at once.
    pub fn now(path: &Path, name: &str) -> Result<Self> {
        Self::take(path, File::try_lock, || Err(Error::Busy { name: name.to_owned() }))
    }

    fn take(path: &Path, lock: TryLock, mut on_busy: impl FnMut() -> Result<()>) -> Result<Self> {
        create_parent(path)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(Error::io("create", path))?;
        loop {
            match lock(&file) {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::WouldBlock) => on_busy()?,
                Err(TryLockError::Error(cause)) => return Err(Error::io("lock", path)(cause)),
            }
            thread::sleep(TICK);
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread has just forked shares the file.
        let _ = self.0.unlock();
    }
}
