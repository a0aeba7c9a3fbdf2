use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Error, Fault};

/// A buffered output file that appears whole at [`commit`](Self::commit), or not at all.
///
/// Until then, a file that is already at the path stays as it is. Its replacement keeps its
/// permissions; a new file gets the usual ones. Symbolic links are followed. A pipe or a device,
/// such as `/dev/null`, is written to directly and never replaced. Every error names the path.
#[derive(Debug)]
pub struct AtomicFile {
    // Declared first, so that the file is closed before its temporary name is removed.
    out: BufWriter<File>,
    staging: Staging,
    /// The path as given, for messages.
    path: PathBuf,
    /// Where the file goes, with links resolved.
    target: PathBuf,
    failed: bool,
}

#[derive(Debug)]
enum Staging {
    /// A file with no name, which vanishes even if the process is killed.
    #[cfg(target_os = "linux")]
    Unnamed,
    /// A hidden file beside the target, removed on drop.
    Named(TempPath),
    /// The pipe or device itself.
    Direct,
}

impl AtomicFile {
    /// Starts a file for `path`, whose folder must exist.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let (file, staging, target) = stage(path).map_err(|error| Fault::Io(error).writing(path))?;
        let out = BufWriter::with_capacity(256 << 10, file);
        Ok(Self { out, staging, path: path.to_owned(), target, failed: false })
    }

    /// Syncs the file to disk and moves it into place. Refuses if any write has failed.
    pub fn commit(self) -> Result<(), Error> {
        let Self { out, staging, path, target, failed } = self;
        if failed {
            return Err(Fault::EarlierFailure.writing(&path));
        }
        publish(out, staging, &target).map_err(|error| Fault::Io(error).writing(&path))
    }

    /// Does all of a commit that takes room on the disk.
    pub(crate) fn sync(&mut self) -> Result<(), Error> {
        if self.failed {
            return Err(Fault::EarlierFailure.writing(&self.path));
        }
        let regular = self.regular_target().is_some();
        let synced = self.attempt(|out| {
            out.flush().and_then(|()| if regular { out.get_ref().sync_all() } else { Ok(()) })
        });
        synced.map_err(|error| Fault::Io(error).writing(&self.path))
    }

    /// Where the file will be, unless it is a pipe or a device.
    pub(crate) fn regular_target(&self) -> Option<&Path> {
        (!matches!(self.staging, Staging::Direct)).then_some(&self.target)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes a later commit fail.
    pub(crate) fn poison(&mut self) {
        self.failed = true;
    }

    /// Runs a write, and remembers a failure, so that a file with a hole is never committed.
    pub(crate) fn attempt<T>(
        &mut self,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>,
    ) -> io::Result<T> {
        write(&mut self.out).inspect_err(|error| self.failed |= error.kind() != ErrorKind::Interrupted)
    }

    fn with_path(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), Fault::Io(error).writing(&self.path))
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write(bytes)).map_err(|error| self.with_path(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(BufWriter::flush).map_err(|error| self.with_path(error))
    }
}

fn stage(path: &Path) -> io::Result<(File, Staging, PathBuf)> {
    let (target, permissions) = match fs::metadata(path) {
        // A rename would ignore the protection that an ordinary write respects.
        Ok(old) if old.is_file() && old.permissions().readonly() => {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
        }
        Ok(old) if old.is_file() => (fs::canonicalize(path)?, Some(old.permissions())),
        Ok(old) if old.is_dir() => return Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder")),
        Ok(_) => return Ok((File::options().write(true).open(path)?, Staging::Direct, path.to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => (std::path::absolute(path)?, None),
        Err(error) => return Err(error),
    };
    // Found now, rather than at the rename that follows all the work.
    if target.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::Error::new(ErrorKind::IsADirectory, "it names a folder"));
    }
    #[cfg(target_os = "linux")]
    let (file, staging) = unnamed::create(folder(&target)).or_else(|_| named(&target))?;
    #[cfg(not(target_os = "linux"))]
    let (file, staging) = named(&target)?;
    if let Some(permissions) =
        permissions.filter(|old| file.metadata().is_ok_and(|new| new.permissions() != *old))
    {
        file.set_permissions(permissions)?;
    }
    Ok((file, staging, target))
}

fn folder(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

/// Calls `make` with fresh hidden names beside `target`, until it finds one that is free.
fn beside<T>(target: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".oxherd-").suffix(".tmp").make_in(folder(target), make)?.into_parts())
}

fn named(target: &Path) -> io::Result<(File, Staging)> {
    let (file, name) = beside(target, |name| File::create_new(name))?;
    Ok((file, Staging::Named(name)))
}

fn publish(out: BufWriter<File>, staging: Staging, target: &Path) -> io::Result<()> {
    let file = out.into_inner()?;
    let name = match staging {
        Staging::Direct => return Ok(()),
        Staging::Named(name) => file.sync_all().map(|()| name)?,
        #[cfg(target_os = "linux")]
        Staging::Unnamed => {
            file.sync_all()?;
            // A link cannot replace a file, so it goes by way of a temporary name.
            beside(target, |name| unnamed::link(&file, name))?.1
        }
    };
    drop(file);
    name.persist(target)?;
    // This makes the name durable. The file is whole either way, and not every system can do it.
    let _ = File::open(folder(target)).and_then(|folder| folder.sync_all());
    Ok(())
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, Staging, fs, io};

    pub fn create(folder: &Path) -> io::Result<(File, Staging)> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666))?);
        // Without /proc, the file could never be given a name.
        fs::metadata(proc_path(&file))?;
        Ok((file, Staging::Unnamed))
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, proc_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn proc_path(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Other systems always take this route; Linux, only on some file systems.
    #[test]
    fn a_named_temporary_file_is_removed_or_moved_into_place() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("out");
        let entries = || fs::read_dir(folder.path()).unwrap().count();
        drop(named(&target).unwrap());
        assert_eq!(entries(), 0);

        let (mut file, staging) = named(&target).unwrap();
        file.write_all(b"whole").unwrap();
        assert!(!target.exists());
        publish(BufWriter::new(file), staging, &target).unwrap();
        assert_eq!((entries(), fs::read(&target).unwrap()), (1, b"whole".to_vec()));
    }
}
