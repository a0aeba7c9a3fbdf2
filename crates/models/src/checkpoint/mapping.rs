//! What an architecture's `import` fills in.

use std::collections::HashMap;

use oxherd_gguf::{Metadata, Value};

use super::{COLUMNS, Config, ROWS, Source};
use crate::Error;

/// Metadata, and the source of each tensor. In a name, `#` stands for the number of a layer; a name
/// that spells the number out comes first.
pub struct Mapping {
    /// The checkpoint's `model_type`, on which the defaults of its options depend.
    pub model_type: &'static str,
    pub(super) metadata: Metadata,
    pub(super) names: Names,
    pub(super) architecture: &'static str,
    pub(super) quantized: bool,
    /// Each with whether a checkpoint without it is incomplete.
    sources: HashMap<String, (Source, bool)>,
}

/// What is known of a checkpoint's tensor names besides the sources.
#[derive(Clone, Debug, Default)]
pub struct Names {
    aliases: Vec<(&'static str, &'static str)>,
    skipped_ends: Vec<&'static str>,
    skipped_starts: Vec<String>,
}

impl Names {
    /// The name, then the others that a checkpoint may have in its place.
    pub fn spellings(&self, name: &str) -> impl Iterator<Item = String> {
        let others = self
            .aliases
            .iter()
            .filter_map(|(usual, other)| Some(format!("{other}{}", name.strip_prefix(usual)?)));
        [name.to_owned()].into_iter().chain(others)
    }

    /// Whether the model leaves this tensor of the checkpoint unused on purpose.
    pub fn skips(&self, name: &str) -> bool {
        let mut starts = self.skipped_starts.iter().flat_map(|start| self.spellings(start));
        self.skipped_ends.iter().any(|end| name.ends_with(end))
            || starts.any(|start| name.starts_with(&start))
    }
}

impl Mapping {
    pub(super) fn new(architecture: &'static str, model_type: &'static str) -> Self {
        let (metadata, names, sources) = Default::default();
        let mut mapping = Self { model_type, metadata, names, architecture, quantized: false, sources };
        mapping.switch_to(architecture);
        mapping
    }

    /// Makes the checkpoint another architecture's, where one class serves two. Call it before `set`.
    pub fn switch_to(&mut self, architecture: &'static str) {
        self.architecture = architecture;
        self.set_global("general.architecture", architecture);
    }

    /// Sets one of the architecture's own keys.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.insert(format!("{}.{key}", self.architecture), value);
    }

    /// Sets a key by its whole name.
    pub fn set_global(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.insert(key, value);
    }

    /// Says how the tensor of this whole name is made.
    pub fn tensor(&mut self, name: &str, source: Source) {
        self.sources.insert(name.to_owned(), (source, true));
    }

    /// Like [`tensor`](Self::tensor), for one that a checkpoint may lack.
    pub fn optional(&mut self, name: &str, source: Source) {
        self.sources.insert(name.to_owned(), (source, false));
    }

    /// `NAME.weight` is the checkpoint's `STORED.weight`.
    pub fn weight(&mut self, name: &str, stored: &str) {
        self.linear(name, stored, false);
    }

    /// A weight and, if `bias` is set, its bias. A bias that is then absent is zero, as in transformers.
    pub fn linear(&mut self, name: &str, stored: &str, bias: bool) {
        self.linear_with(name, stored, bias, |source, _| source);
    }

    /// Like [`linear`](Self::linear). `change` gets the weight and the bias, each with the axis of its outputs.
    pub fn linear_with(
        &mut self,
        name: &str,
        stored: &str,
        bias: bool,
        change: impl Fn(Source, usize) -> Source,
    ) {
        self.tensor(&format!("{name}.weight"), change(Source::stored(format!("{stored}.weight")), ROWS));
        if bias {
            self.optional(&format!("{name}.bias"), change(Source::stored(format!("{stored}.bias")), COLUMNS));
        }
    }

    /// The output matrix, which a checkpoint that ties it to the embedding need not hold.
    pub fn output(&mut self, stored: &str, tied: bool) {
        self.sources.insert("output.weight".to_owned(), (Source::stored(format!("{stored}.weight")), !tied));
    }

    pub fn computed(&mut self, name: &str, values: Vec<f32>) {
        self.tensor(name, Source::Computed(values));
    }

    /// A stored name that starts with `usual` may start with `other` instead.
    pub fn alias(&mut self, usual: &'static str, other: &'static str) {
        self.names.aliases.push((usual, other));
    }

    /// Declares that the checkpoint's tensors whose names end in `suffix` are left unused on purpose.
    pub fn skip(&mut self, suffix: &'static str) {
        self.names.skipped_ends.push(suffix);
    }

    /// Like [`skip`](Self::skip), for names that start with `prefix` or an alias of it.
    pub fn skip_prefix(&mut self, prefix: impl Into<String>) {
        self.names.skipped_starts.push(prefix.into());
    }

    /// Accepts a `quantization_config` of this method, and says whether the checkpoint has one.
    pub fn accept_quantization(&mut self, config: &Config, method: &str) -> Result<bool, Error> {
        if let Some(section) = config.section("quantization_config")? {
            self.quantized = section.text("quant_method")? == Some(method);
        }
        Ok(self.quantized)
    }

    /// A tensor's source, whether it is required, and the number of its layer.
    pub(super) fn source(&self, name: &str) -> Option<(Source, bool, Option<usize>)> {
        let layer = name.split('.').find_map(|part| part.parse::<usize>().ok());
        let general = || self.sources.get(&name.replacen(&format!(".{}.", layer?), ".#.", 1));
        let (source, required) = self.sources.get(name).or_else(general)?.clone();
        Some((source, required, layer))
    }
}
