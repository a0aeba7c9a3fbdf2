//! A prompt's state as a file, and the name of the model that it belongs to.

use std::{
    fs::File,
    io::{self, BufReader},
    path::Path,
};

use oxherd_engine::Engine;
use oxherd_gguf::{AtomicFile, Tensor, Value};
use oxherd_graph::CacheTypes;
use oxherd_models::{RotaryOverrides, Scaling};
use xxhash_rust::xxh3::Xxh3Default;

use crate::{Contents, Error, LoadOptions, Model};

/// All that a model's state depends on, besides the tokens and the back end.
pub struct Identity {
    architecture: String,
    cache_types: CacheTypes,
    /// The architecture's keys and the rotary overrides, as text.
    settings: Vec<String>,
    tensors: Vec<Tensor>,
    label: Option<String>,
}

impl Identity {
    pub fn new(architecture: &str, contents: &Contents, options: &LoadOptions) -> Self {
        let spell = |value: &Value| match value {
            Value::Array(array) => array.iter().map(|item| format!("{item},")).collect(),
            value => value.to_string(),
        };
        let own = contents.metadata.iter().filter(|(key, _)| key.split('.').next() == Some(architecture));
        let mut settings: Vec<_> = own.map(|(key, value)| format!("{key}={};", spell(value))).collect();
        settings.sort();
        let RotaryOverrides {
            scaling,
            freq_base,
            freq_scale,
            yarn_ext_factor,
            yarn_attn_factor,
            yarn_beta_fast,
            yarn_beta_slow,
            yarn_orig_ctx,
        } = options.rotary;
        let scaling = scaling.map(|scaling| match scaling {
            Scaling::None => 0,
            Scaling::Linear => 1,
            Scaling::Yarn => 2,
        });
        let numbers =
            [freq_base, freq_scale, yarn_ext_factor, yarn_attn_factor, yarn_beta_fast, yarn_beta_slow];
        let words =
            numbers.into_iter().map(|number| number.map(f32::to_bits)).chain([scaling, yarn_orig_ctx]);
        settings.extend(words.enumerate().filter_map(|(index, word)| Some(format!("{index}={};", word?))));
        let mut tensors = contents.tensors.clone();
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            architecture: architecture.to_owned(),
            cache_types: options.cache_types,
            settings,
            tensors,
            label: None,
        }
    }

    /// Every weight counts, since a fine-tune may differ from its base in a few rows. Saved files hold this
    /// label, so the way in which it is made must never change.
    fn label(&mut self) -> io::Result<&str> {
        if self.label.is_none() {
            let (mut hash, mut buffer) = (Xxh3Default::new(), vec![0; 256 << 10]);
            self.settings.iter().for_each(|setting| hash.update(setting.as_bytes()));
            for Tensor { name, data_type, data, .. } in &self.tensors {
                hash.update(format!("{name} {data_type} {};", data.len()).as_bytes());
                for start in (0..data.len()).step_by(buffer.len()) {
                    let length = buffer.len().min(data.len() - start);
                    data.read_at(start, &mut buffer[..length])?;
                    hash.update(&buffer[..length]);
                }
            }
            let CacheTypes { keys, values } = self.cache_types;
            self.label = Some(format!(
                "{} {:032x} with {keys} keys and {values} values",
                self.architecture,
                hash.digest128()
            ));
        }
        Ok(self.label.as_deref().unwrap_or_default())
    }
}

impl Model {
    /// Names the weights, settings and cache types, as [`Engine::save`] wants. The first call reads every weight.
    pub fn label(&mut self) -> Result<String, Error> {
        Ok(self.identity.label().map_err(oxherd_engine::Error::Io)?.to_owned())
    }

    /// The number of leading `tokens` that the prefix cache holds.
    pub fn cached(&self, tokens: &[u32]) -> usize {
        self.scheduler.cached(&self.engine, tokens)
    }

    /// Empties the prefix cache.
    pub fn clear_cache(&mut self) -> Result<(), Error> {
        Ok(self.scheduler.clear(&mut self.engine)?)
    }

    /// Saves the state of as many leading `tokens` as are [`cached`](Self::cached), and returns that number. It
    /// replaces no file but an earlier state.
    pub fn save_state(&mut self, path: &Path, tokens: &[u32]) -> Result<usize, Error> {
        if self.decoder_start().is_some() {
            return Err(Error::EncoderDecoder("save its state"));
        }
        let holds_something = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        if holds_something && !File::open(path).and_then(Engine::is_saved_state).unwrap_or(false) {
            return Err(Error::NotAState(path.to_owned()));
        }
        let (label, mut file) = (self.label()?, AtomicFile::create(path)?);
        let saved = self.scheduler.save(&mut self.engine, tokens, &label, &mut file)?;
        Ok(file.commit().map(|()| saved)?)
    }

    /// Puts a saved state in the prefix cache, and returns its tokens.
    pub fn restore_state(&mut self, path: &Path) -> Result<Vec<u32>, Error> {
        let file = File::open(path).map_err(|cause| Error::Path { path: path.to_owned(), cause })?;
        let label = self.label()?;
        let tokens = self.scheduler.restore(&mut self.engine, &label, BufReader::new(file));
        tokens.map_err(|cause| Error::Stored { path: path.to_owned(), cause })
    }
}
