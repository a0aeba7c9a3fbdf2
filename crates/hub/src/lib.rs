//! Model downloads and the model cache.
//!
//! A [`Hub`] turns a [`Source`] into a GGUF file on disk. Repository files are kept in Hugging
//! Face's own cache layout and are shared with other tools; `docs/getting-models.md` describes it.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//! use oxherd_hub::{Config, Error, Hub, Resolved, Source};
//! # fn convert(_: &std::path::Path, _: &std::path::Path) -> Result<(), Error> { Ok(()) }
//!
//! let hub = Hub::new(Config::from_env()?);
//! let source: Source = "HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0".parse()?;
//! let mut progress = |_: oxherd_hub::Progress<'_>| ControlFlow::Continue(());
//! let path = match hub.resolve(&source, &mut progress)? {
//!     Resolved::Gguf(path) => path,
//!     // No weights have been fetched yet, so this is the place to refuse the model.
//!     Resolved::Checkpoint(checkpoint) => checkpoint.derive(&mut progress, convert)?,
//! };
//! # Ok::<(), Error>(())
//! ```

#![forbid(unsafe_code)]

mod api;
mod cache;
mod checkpoint;
mod config;
mod digest;
mod disk;
mod error;
mod http;
mod listing;
mod manage;
mod progress;
mod resolve;
mod select;
mod source;
mod transfer;
mod urls;

use std::path::PathBuf;

pub use checkpoint::Checkpoint;
pub use config::Config;
pub use error::Error;
pub use manage::CachedModel;
pub use progress::{OnProgress, Progress};
pub use source::Source;

use source::Kind;

type Result<T, E = Error> = std::result::Result<T, E>;

/// The model cache and the client that fills it. Threads and processes may share one cache.
#[derive(Debug)]
pub struct Hub {
    config: Config,
    agent: ureq::Agent,
}

/// What a [`Source`] turned out to be.
#[derive(Debug)]
pub enum Resolved<'a> {
    /// A GGUF file that is ready to load. Of a split model it is the first shard, and the others
    /// lie beside it under their own names, so the path must not be canonicalized.
    Gguf(PathBuf),
    /// A safetensors checkpoint that has yet to be converted.
    Checkpoint(Box<Checkpoint<'a>>),
}

impl Hub {
    /// Touches neither the disk nor the network.
    pub fn new(config: Config) -> Self {
        let agent = http::agent(&config);
        Self { config, agent }
    }

    /// Finds a model in the cache, and downloads it only if it is not there.
    pub fn resolve(&self, source: &Source, progress: &mut OnProgress<'_>) -> Result<Resolved<'_>> {
        match &source.0 {
            Kind::Repo(repo, pick) => resolve::cached_or_latest(self, repo, pick, progress),
            Kind::Url(url) => match urls::cached(self, url) {
                Some(path) => Ok(Resolved::Gguf(path)),
                None => urls::fetch(self, url, false, progress).map(Resolved::Gguf),
            },
        }
    }

    /// Asks the server for the newest version of a model, and downloads what has changed.
    pub fn pull(&self, source: &Source, progress: &mut OnProgress<'_>) -> Result<Resolved<'_>> {
        match &source.0 {
            Kind::Repo(repo, pick) => resolve::latest(self, repo, pick, progress),
            Kind::Url(url) => urls::fetch(self, url, true, progress).map(Resolved::Gguf),
        }
    }

    /// Every complete GGUF model in the cache, sorted by name.
    pub fn list(&self) -> Result<Vec<CachedModel>> {
        manage::list(self)
    }

    /// Removes a model and its unfinished downloads, and returns the number of bytes freed.
    ///
    /// The checkpoint files that Oxherd itself downloaded go with the last file converted from them.
    pub fn remove(&self, source: &Source) -> Result<u64> {
        let freed = match &source.0 {
            Kind::Repo(repo, pick) => manage::remove(self, repo, pick)?,
            Kind::Url(url) => urls::remove(self, url)?,
        };
        match freed {
            Some(bytes) => Ok(bytes),
            None => Err(Error::NotCached {
                name: source.to_string(),
                cached: manage::names_beside(self, source)?,
            }),
        }
    }
}
