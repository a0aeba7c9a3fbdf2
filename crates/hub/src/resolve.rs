//! Turns a repository's name into a model, from the cache or from the hub.

use crate::cache::RepoCache;
use crate::checkpoint::{self, Checkpoint, Converted};
use crate::listing::Listing;
use crate::select::{self, Model};
use crate::source::{Pick, Repo};
use crate::{Error, Hub, OnProgress, Resolved, Result, api};

pub(crate) fn cached_or_latest<'a>(
    hub: &'a Hub,
    repo: &Repo,
    pick: &Pick,
    progress: &mut OnProgress<'_>,
) -> Result<Resolved<'a>> {
    let cache = RepoCache::new(hub, repo)?;
    if let Some(converted) = Converted::of(&cache, pick).filter(|c| c.file.is_file()) {
        return Ok(Resolved::Gguf(converted.file));
    }
    let revisions = cache.revisions()?;
    let found = match cached_gguf(&cache, &revisions, pick) {
        Some((listing, model)) => {
            let path = cache.snapshot(&listing.commit).join(model.first());
            Some((Resolved::Gguf(path), listing.exhaustive || select::is_certain(pick, &model)))
        }
        None => revisions.iter().find_map(|listing| {
            let checkpoint = Checkpoint::cached(&cache, listing, pick)?;
            Some((Resolved::Checkpoint(Box::new(checkpoint)), listing.exhaustive))
        }),
    };
    match found {
        Some((resolved, true)) => Ok(resolved),
        // Another tool left these files without a list of the rest, which may hold the default
        // quantization or a chat template. They serve only when the hub does not answer.
        Some((resolved, false)) => match listing(hub, repo, pick, progress) {
            Ok(listing) => fetch(cache, listing, pick, progress),
            Err(Error::Cancelled) => Err(Error::Cancelled),
            Err(_) => Ok(resolved),
        },
        None => latest(hub, repo, pick, progress),
    }
}

/// The newest complete copy of the GGUF model that `pick` names.
pub(crate) fn cached_gguf<'a>(
    cache: &RepoCache<'_>,
    revisions: &'a [Listing],
    pick: &Pick,
) -> Option<(&'a Listing, Model)> {
    revisions.iter().find_map(|listing| {
        let models = select::choose(&cache.repo, listing, pick).ok()?;
        Some((listing, models.into_iter().find(|model| is_cached(cache, listing, model))?))
    })
}

pub(crate) fn is_cached(cache: &RepoCache<'_>, listing: &Listing, model: &Model) -> bool {
    model.files().all(|path| cache.has(listing, &path))
}

pub(crate) fn latest<'a>(
    hub: &'a Hub,
    repo: &Repo,
    pick: &Pick,
    progress: &mut OnProgress<'_>,
) -> Result<Resolved<'a>> {
    let listing = listing(hub, repo, pick, progress)?;
    fetch(RepoCache::new(hub, repo)?, listing, pick, progress)
}

fn listing(hub: &Hub, repo: &Repo, pick: &Pick, progress: &mut OnProgress<'_>) -> Result<Listing> {
    api::listing(hub, repo, progress).map_err(|error| match error {
        Error::Offline { .. } => Error::Offline { name: repo.name(pick) },
        error => api::explain(hub, repo, error),
    })
}

fn fetch<'a>(
    cache: RepoCache<'a>,
    listing: Listing,
    pick: &Pick,
    progress: &mut OnProgress<'_>,
) -> Result<Resolved<'a>> {
    let converted = Converted::of(&cache, pick);
    if let Some(converted) = converted.clone().filter(|_| select::models(&listing).is_empty()) {
        if !checkpoint::is_checkpoint(&listing) {
            return Err(Error::NoModel { repo: cache.repo.to_string() });
        }
        return Checkpoint::latest(cache, listing, converted, progress);
    }

    let models = select::choose(&cache.repo, &listing, pick)?;
    let model = models.iter().find(|m| is_cached(&cache, &listing, m)).unwrap_or(&models[0]);
    let _hold = cache.hold(progress)?;
    cache.record(&listing)?;
    cache.fetch(&listing, &model.files().collect::<Vec<_>>(), false, progress)?;
    cache.set_main(&listing, progress)?;
    // A conversion from before the repository had GGUF files would hide this one.
    if let Some(converted) = converted {
        converted.remove()?;
    }
    Ok(Resolved::Gguf(cache.snapshot(&listing.commit).join(model.first())))
}
