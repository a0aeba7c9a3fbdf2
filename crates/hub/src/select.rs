//! Chooses a GGUF model among a repository's files, by their names.

use std::collections::BTreeMap;

use crate::listing::Listing;
use crate::source::{Pick, Repo};
use crate::{Error, Result};

/// Tried in this order when no QUANT is named, as in llama.cpp.
const DEFAULT_QUANTS: [&str; 2] = ["Q4_K_M", "Q8_0"];
/// Marks of the importance matrices and draft heads that are published beside a model. The letter
/// case counts: `Model-MTP-Q4_0.gguf` is a whole model.
const COMPANIONS: [&str; 5] = ["imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"];

pub(crate) fn strip_extension(path: &str) -> Option<&str> {
    let (stem, extension) = path.rsplit_once('.')?;
    extension.eq_ignore_ascii_case("gguf").then_some(stem)
}

/// A GGUF file, or all the shards of a split one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Model {
    /// The path less its shard numbers and extension.
    stem: String,
    /// The number of shards, if the name has one.
    count: Option<u32>,
    extension: String,
}

impl Model {
    /// The model that the file at `path` is, or is a shard of.
    pub fn of(path: &str) -> Option<Self> {
        let stem = strip_extension(path)?;
        let extension = path[stem.len()..].to_owned();
        let number = |text: &str| -> Option<u32> {
            (text.len() == 5 && text.bytes().all(|b| b.is_ascii_digit())).then(|| text.parse().ok())?
        };
        let split = stem.rsplit_once("-of-").and_then(|(rest, count)| {
            let (stem, index) = rest.rsplit_once('-')?;
            let count = number(count)?;
            (1..=count).contains(&number(index)?).then_some((stem, Some(count)))
        });
        let (stem, count) = split.unwrap_or((stem, None));
        Some(Self { stem: stem.to_owned(), count, extension })
    }

    fn shard(&self, index: u32) -> String {
        let Self { stem, extension, .. } = self;
        match self.count {
            Some(count) => format!("{stem}-{index:05}-of-{count:05}{extension}"),
            None => format!("{stem}{extension}"),
        }
    }

    /// The path that loads it.
    pub fn first(&self) -> String {
        self.shard(1)
    }

    pub fn files(&self) -> impl Iterator<Item = String> {
        (1..=self.count.unwrap_or(1)).map(|index| self.shard(index))
    }

    fn is_companion(&self) -> bool {
        let name = self.stem.rsplit('/').next().unwrap_or_default();
        name.to_ascii_lowercase().contains("mmproj") || COMPANIONS.iter().any(|c| name.contains(c))
    }

    /// The QUANT that its name ends with.
    pub fn quant(&self) -> Option<String> {
        let word = self.stem.rsplit(['-', '.', '/']).next()?.to_ascii_uppercase();
        let prefixes = ["Q", "IQ", "TQ", "F", "FP", "BF", "MXFP", "NVFP"];
        let digits = word.find(|c: char| c.is_ascii_digit())?;
        let plain = word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        (plain && prefixes.contains(&&word[..digits])).then_some(word)
    }

    /// How well `quant` names it, the lower the better. Only whole words count, so that Q4_K is not
    /// found in Q4_K_M, nor F16 in BF16.
    fn rank(&self, quant: &str) -> Option<u8> {
        let stem = self.stem.to_ascii_uppercase();
        let ranks = stem.match_indices(quant).filter_map(|(at, _)| {
            match (stem[..at].chars().next_back(), stem[at + quant.len()..].chars().next()) {
                (None | Some('-' | '.' | '/'), None) => Some(0),
                (None | Some('-' | '.' | '/'), Some('-' | '.')) => Some(1),
                (None | Some('-' | '.' | '/' | '_'), None | Some('-' | '.' | '/')) => Some(2),
                _ => None,
            }
        });
        ranks.min()
    }
}

/// The runnable models in a listing, in the order of their first files.
pub(crate) fn models(listing: &Listing) -> Vec<Model> {
    let models = listing.paths().filter_map(Model::of).filter(|model| !model.is_companion());
    let by_path: BTreeMap<_, _> = models.map(|model| (model.first(), model)).collect();
    by_path.into_values().collect()
}

/// The model that `pick` names: one, or several when it is published both whole and split.
pub(crate) fn choose(repo: &Repo, listing: &Listing, pick: &Pick) -> Result<Vec<Model>> {
    let models = models(listing);
    let (wanted, found) = match pick {
        Pick::File(path) => {
            // Of a cached model, the named shard may be the one that is missing.
            let named = Model::of(path).filter(|model| model.files().any(|f| listing.has(&f)));
            (format!("file {path}"), named.into_iter().collect())
        }
        Pick::Quant(quant) => (quant.clone(), best(&models, quant)),
        Pick::Default => DEFAULT_QUANTS
            .iter()
            .map(|quant| (quant.to_string(), best(&models, quant)))
            .find(|(_, found)| !found.is_empty())
            .unwrap_or_else(|| {
                let only = if is_one(&models) { models.clone() } else { Vec::new() };
                (format!("{} to take by default", DEFAULT_QUANTS.join(" or ")), only)
            }),
    };
    if found.is_empty() {
        let available = short_names(repo, &models);
        Err(Error::NoMatch { repo: repo.to_string(), wanted, available })
    } else if is_one(&found) {
        Ok(found)
    } else {
        let matches = found.iter().map(|model| repo.name(&Pick::File(model.first()))).collect();
        Err(Error::Ambiguous { repo: repo.to_string(), wanted, matches })
    }
}

/// Whether a choice among some of a repository's files would stand among all of them.
pub(crate) fn is_certain(pick: &Pick, model: &Model) -> bool {
    *pick != Pick::Default || model.rank(DEFAULT_QUANTS[0]).is_some()
}

fn best(models: &[Model], quant: &str) -> Vec<Model> {
    let best = models.iter().filter_map(|model| model.rank(quant)).min();
    models.iter().filter(|model| best.is_some() && model.rank(quant) == best).cloned().collect()
}

fn is_one(models: &[Model]) -> bool {
    models.iter().all(|model| model.stem == models[0].stem)
}

/// A name for each model: its QUANT where that is enough, and its path otherwise.
fn short_names(repo: &Repo, models: &[Model]) -> Vec<String> {
    let mut counts = BTreeMap::new();
    for model in models {
        *counts.entry(model.quant()).or_insert(0) += 1;
    }
    let name = |model: &Model| match model.quant() {
        Some(quant) if counts[&model.quant()] == 1 => repo.name(&Pick::Quant(quant)),
        _ => repo.name(&Pick::File(model.first())),
    };
    models.iter().map(name).collect()
}
