//! From a mix and the user's exceptions to the type of each tensor.

use std::{collections::HashMap, str::FromStr};

use oxherd_gguf::{Metadata, TensorInfo};
use oxherd_quant::DataType::{self, *};
use regex::bytes::{Regex, RegexBuilder};

use super::{Mix, Part, When};
use crate::Error;

pub const OUTPUT: &str = "output.weight";
pub const EMBEDDING: &str = "token_embd.weight";
pub const LAYER_EMBEDDING: &str = "per_layer_token_embd.weight";
/// The first of these that a name contains gives its part.
const PARTS: [(&str, Part); 10] = [
    ("attn_qkv.weight", Part::Value),
    ("attn_qkv_gate.weight", Part::Value),
    ("attn_kv_b.weight", Part::Value),
    ("attn_v.weight", Part::Value),
    ("attn_k.weight", Part::Key),
    ("attn_q.weight", Part::Query),
    ("attn_output.weight", Part::Mixer),
    ("ffn_up", Part::Up),
    ("ffn_gate", Part::Gate),
    ("ffn_down", Part::Down),
];

/// Which types a model's matrices get.
#[derive(Clone, Debug)]
pub struct Types {
    /// The type of each matrix that nothing below names.
    pub mix: Mix,
    /// Gives the mix's base type to all of those.
    pub pure: bool,
    /// For the output matrix, or the embedding that stands in for it.
    pub output: Option<DataType>,
    /// For the embedding.
    pub embedding: Option<DataType>,
    /// For the rest. The first that matches counts, and one that matches no matrix is an error.
    pub by_name: Vec<TypesByName>,
    /// Leaves the output matrix as it is.
    pub leave_output: bool,
}

impl From<Mix> for Types {
    fn from(mix: Mix) -> Self {
        Self { mix, pure: false, output: None, embedding: None, by_name: Vec::new(), leave_output: false }
    }
}

/// A type for the matrices in whose names a regular expression finds a match. It parses from `REGEX=TYPE`.
#[derive(Clone, Debug)]
pub struct TypesByName {
    pattern: Regex,
    data_type: DataType,
}

impl TypesByName {
    fn matches(&self, name: &str) -> bool {
        self.pattern.is_match(name.as_bytes())
    }
}

impl FromStr for TypesByName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |reason: String| Error::Pattern { text: text.to_owned(), reason };
        let parts = text.rsplit_once('=').filter(|(pattern, _)| !pattern.is_empty());
        let (pattern, name) = parts.ok_or_else(|| bad("expected REGEX=TYPE, such as attn_v=Q6_K".into()))?;
        let pattern = RegexBuilder::new(pattern).unicode(false).case_insensitive(true).build();
        Ok(Self {
            pattern: pattern.map_err(|error| bad(error.to_string()))?,
            data_type: name.parse().map_err(|error: oxherd_quant::Error| bad(error.to_string()))?,
        })
    }
}

/// The type of one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// What the mix or the user asks for.
    pub wanted: DataType,
    /// What it gets: another type, if its rows are not whole blocks of the wanted one.
    pub data_type: DataType,
}

/// What the rules ask about a model.
struct Outline {
    layers: usize,
    experts: usize,
    grouped: bool,
    /// Whether it has the shape of Llama 2 70B.
    large: bool,
    weighted: bool,
    /// The number of matrices that make attention's values.
    values: usize,
}

/// What they ask about a matrix.
struct Place<'a> {
    name: &'a str,
    part: Part,
    /// How many of its part the mix has had before it.
    turn: usize,
}

impl Types {
    /// A choice for each tensor. Each comes with whether it may be rounded, and otherwise keeps its type.
    /// `weighted` says whether there is an importance matrix.
    pub(crate) fn choose(
        &self,
        metadata: &Metadata,
        tensors: &[(&TensorInfo, bool)],
        weighted: bool,
    ) -> Result<Vec<Choice>, Error> {
        let names = || tensors.iter().map(|(tensor, _)| tensor.name.as_str());
        let values = names().filter(|name| part_of(name, false) == Part::Value).count();
        let (outline, tied) = (Outline::new(metadata, values, weighted)?, names().all(|name| name != OUTPUT));
        let mut order: Vec<_> = tensors.iter().enumerate().filter(|(_, (_, rounded))| *rounded).collect();
        if let Some(idle) =
            self.by_name.iter().find(|rule| !order.iter().any(|(_, (it, _))| rule.matches(&it.name)))
        {
            return Err(Error::IdlePattern(idle.pattern.to_string()));
        }
        // Some rules count matrices, so their order must not depend on the file's.
        order.sort_by_key(|(_, (tensor, _))| (layer_of(&tensor.name), &tensor.name));

        let kept = |tensor: &TensorInfo| Choice { wanted: tensor.data_type, data_type: tensor.data_type };
        let mut choices: Vec<_> = tensors.iter().map(|(tensor, _)| kept(tensor)).collect();
        let mut turns = HashMap::new();
        for (index, (TensorInfo { name, shape, .. }, _)) in order {
            if self.leave_output && name == OUTPUT {
                continue;
            }
            let part = part_of(name, tied);
            let (wanted, smaller) = match self.named(name, part).or(self.pure.then_some(self.mix.base)) {
                Some(wanted) => (wanted, with_smaller_blocks(wanted)),
                None => {
                    let turn = *turns.entry(part).and_modify(|turn| *turn += 1).or_insert(0);
                    let wanted = outline.usual(self.mix, &Place { name, part, turn });
                    (wanted, if part == Part::Output { Q8_0 } else { with_smaller_blocks(wanted) })
                }
            };
            choices[index] = Choice { wanted, data_type: first_fitting([wanted, smaller], shape[0]) };
        }
        Ok(choices)
    }

    /// The type that the user gave a matrix.
    fn named(&self, name: &str, part: Part) -> Option<DataType> {
        let by_name = self.by_name.iter().find(|rule| rule.matches(name)).map(|rule| rule.data_type);
        let as_output = self.output.filter(|_| part == Part::Output);
        match name {
            OUTPUT => as_output.or(by_name),
            EMBEDDING => self.embedding.or(by_name).or(as_output),
            LAYER_EMBEDDING => by_name.or(self.embedding).or(as_output),
            _ => by_name,
        }
    }
}

impl Outline {
    fn new(metadata: &Metadata, values: usize, weighted: bool) -> Result<Self, Error> {
        let architecture: &str = metadata.require("general.architecture")?;
        let layers = metadata.require(&format!("{architecture}.block_count"))?;
        let in_first_layer = |key: &str| -> Result<Option<usize>, Error> {
            let each = metadata.per_layer(&format!("{architecture}.{key}"), layers)?;
            Ok(each.and_then(|each| each.first().copied()))
        };
        let heads = in_first_layer("attention.head_count")?.unwrap_or(0);
        let sharing = heads.checked_div(in_first_layer("attention.head_count_kv")?.unwrap_or(heads));
        let large =
            layers == 80 && (architecture == "qwen2" || architecture == "llama" && sharing != Some(1));
        let experts = in_first_layer("expert_count")?.unwrap_or(0);
        let large = large && !(architecture == "llama" && experts == 8);
        Ok(Self { layers, experts, grouped: sharing >= Some(4), large, weighted, values })
    }

    fn usual(&self, mix: Mix, place: &Place) -> DataType {
        let mut rules = mix.rules.into_iter().flatten();
        let rule = rules.find(|(part, all, _)| {
            [place.part, Part::Any].contains(part) && all.iter().all(|&when| self.holds(when, place))
        });
        let lowest = matches!(mix.base, IQ1S | IQ1M | IQ2XXS | IQ2XS | IQ2S);
        match rule.map_or(mix.base, |rule| rule.2) {
            Q3K | Q4K if self.large && place.part == Part::Value && !lowest => Q5K,
            data_type => data_type,
        }
    }

    fn holds(&self, when: When, place: &Place) -> bool {
        let (at, count) = match place.part {
            Part::Value => (place.turn, self.values),
            // With shared experts, a layer has several matrices of one part.
            _ if self.experts > 1 => (layer_of(place.name).unwrap_or(place.turn), self.layers),
            _ => (place.turn, self.layers),
        };
        let middle = count / 8..7 * count / 8;
        match when {
            When::Grouped => self.grouped,
            When::SomeExperts => self.experts >= 4,
            When::EightExperts => self.experts == 8,
            When::Routed => place.name.contains("_exps."),
            When::Weighted => self.weighted,
            When::Unweighted => !self.weighted,
            When::First(few) => at < few,
            When::Early(fraction) => at < count / fraction,
            When::EarlyInTurn => place.turn < count / 8,
            When::Middle => middle.contains(&at),
            When::Sensitive => !middle.contains(&at) || (at - middle.start) % 3 == 2,
        }
    }
}

fn part_of(name: &str, tied: bool) -> Part {
    match name {
        OUTPUT => Part::Output,
        EMBEDDING | LAYER_EMBEDDING if tied => Part::Output,
        EMBEDDING | LAYER_EMBEDDING => Part::Embedding,
        _ => PARTS.iter().find(|(text, _)| name.contains(text)).map_or(Part::Any, |&(_, part)| part),
    }
}

/// The `N` of a name that starts with `blk.N.`.
pub fn layer_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}

/// A type with blocks of 32 values at most, and no fewer bits.
fn with_smaller_blocks(data_type: DataType) -> DataType {
    match data_type {
        IQ1S | IQ1M | IQ2XXS | IQ2XS | IQ2S | IQ3XXS | IQ3S | IQ4XS => IQ4NL,
        Q1_0 | Q2_0 | TQ1_0 | TQ2_0 | Q2K | Q3K | NVFP4 => Q4_0,
        Q4K => Q5_0,
        Q5K => Q5_1,
        Q6K => Q8_0,
        other => other,
    }
}

fn first_fitting(types: [DataType; 2], columns: usize) -> DataType {
    types.into_iter().find(|data_type| columns.is_multiple_of(data_type.block_len())).unwrap_or(F16)
}

/// The type itself if a row is whole blocks of it, or else the nearest that can hold the row.
pub fn fitting(wanted: DataType, columns: usize) -> DataType {
    first_fitting([wanted, with_smaller_blocks(wanted)], columns)
}
