//! What an architecture's `import` fills in.

use std::collections::HashMap;

use oxherd_gguf::{Metadata, Value};

use super::{RowOrder, Source};

/// Metadata, and the source of each tensor. In a name, `#` stands for the number of a layer.
pub struct Mapping {
    /// The checkpoint's `model_type`, on which the defaults of its options depend.
    pub model_type: &'static str,
    pub(super) metadata: Metadata,
    pub(super) skipped: Vec<&'static str>,
    architecture: &'static str,
    sources: HashMap<String, Source>,
}

impl Mapping {
    pub(super) fn new(architecture: &'static str, model_type: &'static str) -> Self {
        let mut metadata = Metadata::default();
        metadata.insert("general.architecture", architecture);
        Self { model_type, metadata, skipped: Vec::new(), architecture, sources: HashMap::new() }
    }

    /// Sets one of the architecture's own keys.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.insert(format!("{}.{key}", self.architecture), value);
    }

    /// `NAME.weight` is the checkpoint's `STORED.weight`.
    pub fn weight(&mut self, name: &str, stored: &str) {
        self.linear(name, stored, false, RowOrder::Same);
    }

    /// A weight and, if `bias` is set, its bias. A bias that is then absent is zero, as in transformers.
    pub fn linear(&mut self, name: &str, stored: &str, bias: bool, order: RowOrder) {
        self.stored(name, stored, "weight", true, order);
        if bias {
            self.stored(name, stored, "bias", false, order);
        }
    }

    /// The output matrix, which a checkpoint that ties it to the embedding need not hold.
    pub fn output(&mut self, stored: &str, tied: bool) {
        self.stored("output", stored, "weight", !tied, RowOrder::Same);
    }

    pub fn computed(&mut self, name: &str, values: Vec<f32>) {
        self.sources.insert(name.to_owned(), Source::Computed(values));
    }

    /// Declares that the checkpoint's tensors whose names end in `suffix` are left unused on purpose.
    pub fn skip(&mut self, suffix: &'static str) {
        self.skipped.push(suffix);
    }

    pub(super) fn source(&self, name: &str) -> Option<Source> {
        let Some(layer) = name.split('.').find(|part| part.parse::<usize>().is_ok()) else {
            return self.sources.get(name).cloned();
        };
        let mut source = self.sources.get(&name.replacen(&format!(".{layer}."), ".#.", 1))?.clone();
        if let Source::Stored { name, .. } = &mut source {
            *name = name.replace('#', layer);
        }
        Some(source)
    }

    fn stored(&mut self, name: &str, stored: &str, part: &str, required: bool, order: RowOrder) {
        let source = Source::Stored { name: format!("{stored}.{part}"), required, order };
        self.sources.insert(format!("{name}.{part}"), source);
    }
}
