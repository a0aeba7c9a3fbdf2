//! llama.cpp's mixes: a base type, and the parts of a model that get another.

mod choose;
mod table;

use std::{fmt, str::FromStr};

use oxherd_quant::DataType;

pub(crate) use self::choose::{Choice, EMBEDDING, LAYER_EMBEDDING, OUTPUT, fitting, layer_of};
pub use self::choose::{Types, TypesByName};
use crate::Error;

/// A way to give each matrix of a model a type, such as `Q4_K_M`.
///
/// It parses from its name in any letter case, or from its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mix {
    name: &'static str,
    code: u32,
    base: DataType,
    /// The first that fits a matrix gives its type.
    rules: [&'static [Rule]; 3],
}

/// A part, the conditions that must all hold, and the type.
type Rule = (Part, &'static [When], DataType);

/// What a matrix is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    /// The output matrix, or the embedding that stands in for it.
    Output,
    Embedding,
    Query,
    Key,
    /// Attention's values, alone or within a fused matrix.
    Value,
    /// The last matrix of attention.
    Mixer,
    Gate,
    Up,
    Down,
    /// A rule for this is for every matrix, and only such a rule is for the rest.
    Any,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum When {
    /// Four or more query heads share each key head, so that keys and values cost little.
    Grouped,
    /// The model has at least four experts.
    SomeExperts,
    /// The model has eight experts, as Mixtral does.
    EightExperts,
    /// The matrix holds routed experts.
    Routed,
    /// There is an importance matrix.
    Weighted,
    Unweighted,
    /// Among the first so many.
    First(usize),
    /// Within the first so-manyth of the layers.
    Early(usize),
    /// Among the first of its part, an eighth as many as there are layers.
    EarlyInTurn,
    /// In neither the first nor the last eighth of the layers.
    Middle,
    /// In those eighths, or in every third layer between.
    Sensitive,
}

impl Mix {
    /// Every mix.
    pub const ALL: &[Self] = table::MIXES;

    /// Its name, such as `Q4_K_M`.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its `general.file_type`.
    pub fn code(self) -> u32 {
        self.code
    }

    /// The type of the matrices for which it has no other.
    pub fn base(self) -> DataType {
        self.base
    }

    /// The first mix that is built on a type.
    pub(crate) fn of(base: DataType) -> Option<Self> {
        Self::ALL.iter().copied().find(|mix| mix.base == base)
    }

    /// Whether it gives any matrix a type that is of no use without an importance matrix.
    pub fn needs_importance(self) -> bool {
        let others = self.rules.into_iter().flatten().map(|rule| rule.2);
        others.chain([self.base]).any(|data_type| self.needs_importance_for(data_type))
    }

    pub(crate) fn needs_importance_for(self, data_type: DataType) -> bool {
        data_type.needs_importance() || (data_type == DataType::Q2K && self.name == "Q2_K_S")
    }
}

impl FromStr for Mix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = match text.to_ascii_uppercase() {
            short if ["Q3_K", "Q4_K", "Q5_K"].contains(&short.as_str()) => short + "_M",
            name => name,
        };
        let found = Self::ALL.iter().find(|mix| mix.name == name || Ok(mix.code) == name.parse());
        found.copied().ok_or_else(|| Error::Mix(text.to_owned()))
    }
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
