//! Safetensors checkpoints, and the GGUF files that a caller converts them to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::cache::RepoCache;
use crate::disk::{self, Lock};
use crate::listing::Listing;
use crate::source::Pick;
use crate::{Error, OnProgress, Resolved, Result, select};

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_MODEL: &str = "tokenizer.model";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SMALL_FILES: [&str; 11] = [
    CONFIG,
    "modules.json",
    "rwkv_vocab_v20230424.txt",
    "generation_config.json",
    TOKENIZER,
    TOKENIZER_MODEL,
    TOKENIZER_CONFIG,
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
];
/// Fetched only in the absence of `tokenizer.json`. A converter that cannot read one must still see
/// it, or it would take the checkpoint for one without a tokenizer.
const OTHER_TOKENIZERS: [&str; 7] = [
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tekken.json",
    "tiktoken.model",
];
/// For each of the two files that arrive before the caller can refuse.
const MAX_JSON_BYTES: u64 = 128 << 20;

/// A repository's checkpoint, of which `config.json` is on disk and the weights may not be yet.
/// Dropping it downloads nothing more.
#[derive(Debug)]
pub struct Checkpoint<'a> {
    cache: RepoCache<'a>,
    listing: Listing,
    /// All that conversion reads, the weights last.
    files: Vec<String>,
    converted: Converted,
    /// Whether the listing is the hub's present one.
    is_latest: bool,
}

pub(crate) fn is_checkpoint(listing: &Listing) -> bool {
    listing.has(CONFIG) && (listing.has(WEIGHTS) || listing.has(INDEX))
}

impl<'a> Checkpoint<'a> {
    /// The checkpoint in a cached revision, if all of it is there.
    pub(crate) fn cached(cache: &RepoCache<'a>, listing: &Listing, pick: &Pick) -> Option<Self> {
        let has_tokenizer =
            listing.has(TOKENIZER_CONFIG) && (listing.has(TOKENIZER) || listing.has(TOKENIZER_MODEL));
        let usable = is_checkpoint(listing) && (listing.exhaustive || has_tokenizer);
        if !usable || !select::models(listing).is_empty() {
            return None;
        }
        let files = needed_files(cache, listing).ok()?;
        files.iter().all(|path| cache.has(listing, path)).then_some(())?;
        let converted = Converted::of(cache, pick)?;
        let (cache, listing) = (cache.clone(), listing.clone());
        Some(Self { cache, listing, files, converted, is_latest: false })
    }

    /// The checkpoint in the hub's listing, or its conversion if that is up to date.
    pub(crate) fn latest(
        cache: RepoCache<'a>,
        listing: Listing,
        converted: Converted,
        progress: &mut OnProgress<'_>,
    ) -> Result<Resolved<'a>> {
        let mut first = vec![CONFIG.to_owned()];
        first.extend((!listing.has(WEIGHTS)).then(|| INDEX.to_owned()));
        if let Some(path) = first.iter().find(|path| listing.files[*path].size > MAX_JSON_BYTES) {
            let reason = format!("its {path} is over the limit of {} MiB", MAX_JSON_BYTES >> 20);
            return Err(Error::Incomplete { repo: cache.repo.to_string(), reason });
        }
        let _hold = cache.hold(progress)?;
        cache.record(&listing)?;
        cache.fetch(&listing, &first, true, progress)?;
        let files = needed_files(&cache, &listing)?;
        let checkpoint = Self { cache, listing, files, converted, is_latest: true };
        Ok(if checkpoint.is_converted() {
            Resolved::Gguf(checkpoint.converted.file)
        } else {
            Resolved::Checkpoint(Box::new(checkpoint))
        })
    }

    /// The checkpoint's folder. Before [`Self::derive`], only `config.json` is sure to be in it.
    pub fn folder(&self) -> PathBuf {
        self.cache.snapshot(&self.listing.commit)
    }

    /// The path of `config.json`.
    pub fn config_path(&self) -> PathBuf {
        self.folder().join(CONFIG)
    }

    /// The QUANT that was asked for, in upper case.
    pub fn quant(&self) -> Option<&str> {
        self.converted.quant.as_deref()
    }

    /// Downloads the rest, calls `convert(checkpoint_folder, output_path)` and returns the path of
    /// the GGUF file, which later resolutions find with no network.
    ///
    /// Of several processes, one converts while the others wait for its result. The output path is
    /// in a scratch folder, so a conversion that fails or is killed leaves no model behind.
    pub fn derive<E: From<Error>>(
        &self,
        progress: &mut OnProgress<'_>,
        convert: impl FnOnce(&Path, &Path) -> Result<(), E>,
    ) -> Result<PathBuf, E> {
        let Self { cache, converted, .. } = self;
        let _hold = cache.hold(progress)?;
        let name = cache.repo.name(&converted.pick());
        let _lock = Lock::exclusive(&converted.lock, &name, progress)?;
        if self.is_converted() {
            return Ok(converted.file.clone());
        }
        cache.fetch(&self.listing, &self.files, true, progress)?;
        if self.is_latest {
            cache.set_main(&self.listing, progress)?;
        }

        let scratch = converted.scratch();
        disk::remove_folder(&scratch)?;
        disk::create_folder(&scratch)?;
        let output = scratch.join("model.gguf");
        let result = convert(&self.folder(), &output).and_then(|()| Ok(self.publish(&output)?));
        let cleaned = disk::remove_folder(&scratch);
        result?;
        cleaned?;
        Ok(converted.file.clone())
    }

    fn publish(&self, output: &Path) -> Result<()> {
        // The record comes into force only after the file that it describes.
        let record = output.with_extension("source");
        disk::write(&record, self.fingerprint().as_bytes())?;
        disk::remove_file(&self.converted.record())?;
        disk::publish(output, &self.converted.file)?;
        disk::publish(&record, &self.converted.record())
    }

    /// The inputs' hashes, so that a commit to the README alone needs no new conversion.
    fn fingerprint(&self) -> String {
        let line = |path: &String| {
            let digest = self.listing.files.get(path).and_then(|entry| entry.digest());
            format!("{} {path}\n", digest.as_ref().map_or(&*self.listing.commit, |d| d.as_str()))
        };
        self.files.iter().map(line).collect()
    }

    fn is_converted(&self) -> bool {
        self.converted.file.is_file()
            && fs::read_to_string(self.converted.record()).is_ok_and(|r| r == self.fingerprint())
    }
}

/// The files that conversion reads. A sharded checkpoint's index must be in the snapshot.
fn needed_files(cache: &RepoCache<'_>, listing: &Listing) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let is_small = |path: &&str| {
        SMALL_FILES.contains(path)
            || (OTHER_TOKENIZERS.contains(path) && !listing.has(TOKENIZER))
            || path.ends_with("_Pooling/config.json")
            || (path.starts_with("additional_chat_templates/") && path.ends_with(".jinja"))
    };
    let mut files: Vec<String> = listing.paths().filter(is_small).map(str::to_owned).collect();
    if listing.has(WEIGHTS) {
        files.push(WEIGHTS.to_owned());
        return Ok(files);
    }
    let path = cache.snapshot(&listing.commit).join(INDEX);
    let json = fs::read(&path).map_err(Error::io("read", &path))?;
    let index: Index = serde_json::from_slice(&json).map_err(|e| Error::Incomplete {
        repo: cache.repo.to_string(),
        reason: format!("its {INDEX} is unreadable: {e}"),
    })?;
    files.push(INDEX.to_owned());
    files.extend(index.weight_map.into_values().collect::<BTreeSet<_>>());
    Ok(files)
}

/// The place of one converted file, whether or not it exists.
#[derive(Debug, Clone)]
pub(crate) struct Converted {
    pub file: PathBuf,
    quant: Option<String>,
    lock: PathBuf,
}

impl Converted {
    /// `None` if `pick` names a file of the repository.
    pub fn of(cache: &RepoCache<'_>, pick: &Pick) -> Option<Self> {
        let (stem, quant) = match pick {
            Pick::Default => ("model".to_owned(), None),
            Pick::Quant(quant) => (format!("model-{quant}"), Some(quant.clone())),
            Pick::File(_) => return None,
        };
        let file = cache.own.join("converted").join(format!("{stem}.gguf"));
        Some(Self { file, quant, lock: cache.lock_file(&stem) })
    }

    /// A repository's finished conversions.
    pub fn all(cache: &RepoCache<'_>) -> Result<Vec<Self>> {
        let parse = |name: &String| {
            let pick = match name.strip_prefix("model")?.strip_suffix(".gguf")? {
                "" => Pick::Default,
                suffix => Pick::parse(suffix.strip_prefix('-')?).ok()?,
            };
            Self::of(cache, &pick)
        };
        Ok(disk::names_in(&cache.own.join("converted"))?.iter().filter_map(parse).collect())
    }

    pub fn pick(&self) -> Pick {
        self.quant.clone().map_or(Pick::Default, Pick::Quant)
    }

    fn record(&self) -> PathBuf {
        self.file.with_extension("source")
    }

    fn scratch(&self) -> PathBuf {
        self.file.with_extension("incomplete")
    }

    /// Returns the bytes freed, or `None` if nothing was there.
    pub fn remove(&self) -> Result<Option<u64>> {
        let freed = [disk::remove_file(&self.file)?, disk::remove_folder(&self.scratch())?];
        disk::remove_file(&self.record())?;
        Ok(freed.into_iter().flatten().reduce(|a, b| a + b))
    }
}
