//! Remote models, and the cache that holds them.

use std::path::PathBuf;

use oxherd_hub::{CachedModel, Resolved};

use crate::{Error, LoadOptions, Progress, Source, checkpoint, source::Place};

/// Gets the newest version of a remote model into the cache, and returns the path of its GGUF file.
pub fn pull(source: impl Into<Source>, options: &LoadOptions) -> Result<PathBuf, Error> {
    let remote = match source.into().locate()? {
        Place::Local(path) => return Err(Error::NotRemote(path)),
        Place::Remote(remote) => remote,
    };
    let hub = options.open_hub()?;
    into_file(hub.pull(&remote, &mut |progress| options.report(Progress::Fetching(progress)))?, options)
}

/// The models in the cache, sorted by name.
pub fn list(options: &LoadOptions) -> Result<Vec<CachedModel>, Error> {
    Ok(options.open_hub()?.list()?)
}

/// Removes a model from the cache, by the name that [`list`] gives it, and returns the bytes freed.
/// The name is never taken as a path.
pub fn remove(name: &str, options: &LoadOptions) -> Result<u64, Error> {
    Ok(options.open_hub()?.remove(&name.parse()?)?)
}

/// The path of a remote model's GGUF file, which is downloaded only if the cache lacks it.
pub fn resolve(remote: &oxherd_hub::Source, options: &LoadOptions) -> Result<PathBuf, Error> {
    let hub = options.open_hub()?;
    into_file(hub.resolve(remote, &mut |progress| options.report(Progress::Fetching(progress)))?, options)
}

fn into_file(resolved: Resolved, options: &LoadOptions) -> Result<PathBuf, Error> {
    match resolved {
        Resolved::Gguf(path) => Ok(path),
        Resolved::Checkpoint(checkpoint) => checkpoint::derive(&checkpoint, options),
    }
}
