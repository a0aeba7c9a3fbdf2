//! The library against a mock hub.

mod checkpoints;
mod choosing;
mod downloads;
mod mock;
mod sharing;
mod urls;

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mock::Mock;
use oxherd_hub::{Config, Error, Hub, Progress, Resolved};
use tempfile::TempDir;

/// A mock hub, and an empty cache that is set up to use it.
struct World {
    mock: Mock,
    config: Config,
    root: TempDir,
}

impl World {
    fn new() -> Self {
        let (mock, root) = (Mock::start(), tempfile::tempdir().unwrap());
        let config = config(&root.path().join("hf höme"), &mock.url());
        Self { mock, config, root }
    }

    fn hub(&self) -> Hub {
        Hub::new(self.config.clone())
    }

    fn get(&self, name: &str) -> Result<PathBuf, Error> {
        finish(self.hub().resolve(&name.parse()?, &mut go)?)
    }

    fn pull(&self, name: &str) -> Result<PathBuf, Error> {
        finish(self.hub().pull(&name.parse()?, &mut go)?)
    }

    /// Starts a download, and cancels it once a part has arrived.
    fn interrupt(&self, name: &str, file: &str, bytes: usize) {
        self.mock.fail(file, &[mock::Fault::Stall(bytes)]);
        let mut progress = |event: Progress<'_>| match event {
            Progress::Downloading { done, .. } if done == bytes as u64 => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        let result = match self.hub().resolve(&name.parse().unwrap(), &mut progress) {
            Ok(Resolved::Checkpoint(c)) => c.derive(&mut progress, convert).map(drop),
            other => other.map(drop),
        };
        assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
        self.mock.take_requests();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.get(name).unwrap()).unwrap()
    }

    fn error(&self, name: &str) -> String {
        self.get(name).unwrap_err().to_string()
    }

    fn remove(&self, name: &str) -> Result<u64, Error> {
        self.hub().remove(&name.parse()?)
    }

    fn list(&self) -> Vec<(String, u64)> {
        self.hub().list().unwrap().into_iter().map(|model| (model.name, model.size)).collect()
    }

    /// The folder of the repository `o/r`.
    fn repo(&self) -> PathBuf {
        self.config.hub_cache.join("models--o--r")
    }

    /// Every file and link that the test has made, but for locks.
    fn files(&self) -> Vec<PathBuf> {
        fn walk(path: PathBuf) -> Vec<PathBuf> {
            match fs::read_dir(&path) {
                Ok(entries) => entries.flat_map(|entry| walk(entry.unwrap().path())).collect(),
                Err(_) => vec![path],
            }
        }
        let mut files = walk(self.root.path().to_owned());
        files.retain(|file| file.extension().is_none_or(|e| e != "lock"));
        files.sort();
        files
    }

    fn partial_files(&self) -> Vec<PathBuf> {
        self.files().into_iter().filter(|f| f.to_string_lossy().contains(".incomplete")).collect()
    }

    /// The `Range` header of each request for `file` since the last look; empty for none.
    fn ranges(&self, file: &str) -> Vec<String> {
        let requests = self.mock.take_requests().into_iter().filter(|r| r.path.contains(file));
        requests.map(|mut r| r.headers.remove("range").unwrap_or_default()).collect()
    }
}

fn config(home: &Path, endpoint: &str) -> Config {
    Config { endpoint: endpoint.into(), retry_delay: Duration::from_millis(1), ..Config::new(home) }
}

fn go(_: Progress<'_>) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

/// Stands in for a converter: its output is the weights, doubled.
fn convert(folder: &Path, output: &Path) -> Result<(), Error> {
    fs::write(output, fs::read(folder.join("model.safetensors")).unwrap().repeat(2)).unwrap();
    Ok(())
}

fn finish(resolved: Resolved<'_>) -> Result<PathBuf, Error> {
    match resolved {
        Resolved::Gguf(path) => Ok(path),
        Resolved::Checkpoint(checkpoint) => checkpoint.derive(&mut go, convert),
    }
}

/// `size` bytes that start as a GGUF file does, and differ from place to place and by `seed`.
fn gguf(seed: u32, size: usize) -> Vec<u8> {
    let byte = |i: u32| ((i + seed * 7919).wrapping_mul(2_654_435_761) >> 24) as u8;
    b"GGUF".iter().copied().chain((0..).map(byte)).take(size).collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
