//! The lines that are done, kept beside the output until all are.
//!
//! The file is `OUTPUT.partial`. Its first line names the run, and a last line that is cut short is dropped.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, Write},
    path::{Path, PathBuf},
};

use oxherd::gguf::AtomicFile;
use serde_json::Value;

use crate::error::Error;

pub struct Journal {
    path: PathBuf,
    file: File,
    /// The length of the first line.
    header: u64,
    pub done: usize,
    failed: usize,
}

impl Journal {
    pub fn open(output: &Path, run: &str) -> Result<Self, Error> {
        let (path, header) = (output.with_added_extension("partial"), format!("oxherd batch 1 {run}\n"));
        let file = File::options().read(true).append(true).create(true).open(&path);
        let file = file.map_err(|cause| Error::Progress { path: path.clone(), cause })?;
        let mut journal = Self { path, file, header: header.len() as u64, done: 0, failed: 0 };
        match journal.resume(&header) {
            Ok(true) => Ok(journal),
            Ok(false) => Err(Error::ForeignProgress(journal.path)),
            Err(cause) => Err(journal.failure(cause)),
        }
    }

    /// Counts the lines that are there. Says whether they are this run's.
    fn resume(&mut self, header: &str) -> io::Result<bool> {
        if let Err(fs::TryLockError::WouldBlock) = self.file.try_lock() {
            return Err(io::Error::other("another process is using it"));
        }
        let (mut reader, mut line) = (BufReader::new(self.file.try_clone()?), Vec::new());
        reader.read_until(b'\n', &mut line)?;
        if line != header.as_bytes() {
            let is_new = header.as_bytes().starts_with(&line);
            return if is_new {
                self.file.write_all(&header.as_bytes()[line.len()..]).map(|()| true)
            } else {
                Ok(false)
            };
        }
        let mut whole = self.header;
        loop {
            line.clear();
            let length = reader.read_until(b'\n', &mut line)?;
            let Some(record) = serde_json::from_slice(&line).ok().filter(|_| line.ends_with(b"\n")) else {
                break;
            };
            self.count(&record);
            whole += length as u64;
        }
        self.file.set_len(whole).map(|()| true)
    }

    fn count(&mut self, record: &Value) {
        self.done += 1;
        self.failed += usize::from(record.get("error").is_some());
    }

    fn failure(&self, cause: io::Error) -> Error {
        Error::Progress { path: self.path.clone(), cause }
    }

    pub fn add(&mut self, record: &Value) -> Result<(), Error> {
        self.file.write_all(format!("{record}\n").as_bytes()).map_err(|cause| self.failure(cause))?;
        self.count(record);
        Ok(())
    }

    /// Moves the lines to the output, and returns how many of them are failures.
    pub fn finish(mut self, mut output: AtomicFile) -> Result<usize, Error> {
        self.file.seek(io::SeekFrom::Start(self.header)).map_err(|cause| self.failure(cause))?;
        io::copy(&mut self.file, &mut output).map_err(Error::Output)?;
        output.commit().map_err(oxherd::Error::from)?;
        fs::remove_file(&self.path).map_err(|cause| Error::Remove { path: self.path, cause })?;
        Ok(self.failed)
    }
}
