//! Which drafters a model gets.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use oxherd_engine::{
    Engine,
    draft::{DraftModel, Lookup, OwnHead, Speculation, StoredNGrams},
};
use oxherd_gguf::{AtomicFile, Metadata};

use crate::{Error, Model, Source};

/// Guessing tokens ahead, which changes how fast a reply comes and never what it is.
///
/// By default guesses come from the request's own text, from its constraint, and from the model's draft head if
/// its file has one.
#[derive(Clone, Debug)]
pub struct SpeculationOptions {
    /// The most tokens in a draft. Zero turns speculation off.
    pub most: usize,
    /// A draft goes on while the chance that all of it is right is at least this. By default, that is whatever
    /// makes generation fastest.
    pub threshold: Option<f32>,
    /// A smaller model with the same vocabulary, or a file with a draft head for this model.
    pub draft: Option<Source>,
    /// A lookup cache of llama.cpp's, which is only read.
    pub static_n_grams: Option<PathBuf>,
    /// One that learns from each reply, and that [`Model::save_n_grams`] writes. It need not exist yet.
    pub dynamic_n_grams: Option<PathBuf>,
}

impl Default for SpeculationOptions {
    fn default() -> Self {
        Self { most: Speculation::default().most, ..Self::off() }
    }
}

/// The stored n-grams of a model that is being loaded.
#[derive(Default)]
pub struct NGrams {
    fixed: Option<StoredNGrams>,
    pub learning: Option<(PathBuf, StoredNGrams)>,
}

impl SpeculationOptions {
    /// No speculation.
    pub fn off() -> Self {
        Self { most: 0, threshold: None, draft: None, static_n_grams: None, dynamic_n_grams: None }
    }

    pub(crate) fn read_n_grams(&self, vocabulary: usize) -> Result<NGrams, Error> {
        let read = |path: &Path, may_be_new| {
            let bytes = match fs::read(path) {
                Err(error) if may_be_new && error.kind() == ErrorKind::NotFound => Vec::new(),
                bytes => bytes.map_err(|cause| Error::Path { path: path.to_owned(), cause })?,
            };
            StoredNGrams::read(&bytes, vocabulary)
                .map_err(|cause| Error::Stored { path: path.to_owned(), cause })
        };
        let learning = |path: &PathBuf| read(path, true).map(|table| (path.clone(), table.learning()));
        Ok(NGrams {
            fixed: self.static_n_grams.as_ref().map(|path| read(path, false)).transpose()?,
            learning: self.dynamic_n_grams.as_ref().map(learning).transpose()?,
        })
    }

    /// The drafters, cheapest first.
    pub(crate) fn build(&self, engine: &Engine, n_grams: &NGrams, draft: Option<Engine>) -> Speculation {
        let mut speculation = Speculation::default().with(Lookup::default());
        (speculation.most, speculation.threshold) = (self.most, self.threshold);
        let stored = n_grams.learning.iter().map(|(_, table)| table).chain(&n_grams.fixed);
        let speculation = stored.cloned().fold(speculation, Speculation::with);
        match draft {
            Some(draft) => speculation.with(DraftModel::new(draft)),
            None if engine.has_head() => speculation.with(OwnHead),
            None => speculation,
        }
    }
}

/// A draft model with other tokens could do no harm but waste time, and is surely a mistake.
pub fn check_same_tokens(model: &Metadata, draft: &Metadata) -> Result<(), Error> {
    let [model, draft] = [model, draft].map(|keys| keys.get::<Vec<&[u8]>>("tokenizer.ggml.tokens"));
    let (model, draft) = (model?.unwrap_or_default(), draft?.unwrap_or_default());
    // Models of one family differ in their padding and in a few control tokens.
    let differing = model.iter().zip(&draft).filter(|(ours, theirs)| ours != theirs).count();
    match differing + model.len().abs_diff(draft.len()) {
        count if count > model.len() / 100 => Err(Error::DraftTokens(count)),
        _ => Ok(()),
    }
}

impl Model {
    /// Writes [`SpeculationOptions::dynamic_n_grams`], if it was given, with what the replies so far have added.
    pub fn save_n_grams(&self) -> Result<(), Error> {
        let Some((path, table)) = &self.learning else { return Ok(()) };
        let mut file = AtomicFile::create(path)?;
        table.write(&mut file).map_err(oxherd_engine::Error::Io)?;
        Ok(file.commit()?)
    }
}
