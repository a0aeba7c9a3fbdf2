//! Which type each tensor of a file gets.

use std::str::FromStr;

use oxherd_models::checkpoint::{Entry, Recipe};
use oxherd_quant::DataType::{self, BF16, F16, F32, MXFP4, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};

use crate::Error;

/// One type for every matrix, or llama.cpp's medium mix around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mix {
    pub base: DataType,
    pub medium: bool,
}

/// Each mix with its `general.file_type`. A K type alone has the code of its small mix.
const MIXES: [(DataType, bool, u32); 14] = [
    (F32, false, 0),
    (F16, false, 1),
    (BF16, false, 32),
    (Q8_0, false, 7),
    (Q6K, false, 18),
    (Q5K, true, 17),
    (Q5K, false, 16),
    (Q5_1, false, 9),
    (Q5_0, false, 8),
    (Q4K, true, 15),
    (Q4K, false, 14),
    (Q4_1, false, 3),
    (Q4_0, false, 2),
    (MXFP4, false, 38),
];

impl FromStr for Mix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mixes = MIXES.map(|(base, medium, _)| Self { base, medium });
        let found = mixes.into_iter().find(|mix| mix.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| Error::Mix { asked: text.to_owned(), known: mixes.map(Self::name).join(", ") })
    }
}

impl Mix {
    fn name(self) -> String {
        format!("{}{}", self.base, if self.medium { "_M" } else { "" })
    }

    /// Its `general.file_type`.
    pub fn code(self) -> u32 {
        MIXES.iter().find(|known| (known.0, known.1) == (self.base, self.medium)).map_or(0, |known| known.2)
    }

    /// The type of each of these tensors of a model.
    pub fn types(self, recipe: &Recipe, entries: &[&Entry]) -> Vec<DataType> {
        let part = |entry: &Entry, parts: &[&str]| parts.iter().any(|part| entry.name.contains(part));
        let values = ["attn_v.weight", "attn_qkv.weight", "attn_kv_b.weight"];
        let value_count = entries.iter().filter(|entry| part(entry, &values)).count();
        let layers = entries.iter().filter_map(|entry| entry.layer).max().map_or(1, |last| last + 1);
        let tied = entries.iter().all(|entry| entry.name != "output.weight");
        let experts = recipe.metadata.iter().find(|(key, _)| key.ends_with(".expert_count"));
        let eight_experts = experts.is_some_and(|(_, count)| *count == 8_u32.into());

        let mut values_seen = 0..;
        let mut usual = |entry: &Entry| match entry.name.as_str() {
            "output.weight" => Q6K,
            "token_embd.weight" | "per_layer_token_embd.weight" if tied => Q6K,
            _ if eight_experts && (part(entry, &values) || part(entry, &["attn_k.weight"])) => Q8_0,
            _ if eight_experts && part(entry, &["attn_output"]) => Q5K,
            _ if part(entry, &values) && values_seen.next().is_some_and(|at| is_sensitive(at, value_count)) => Q6K,
            _ if part(entry, &["ffn_down"]) && entry.layer.is_some_and(|at| is_sensitive(at, layers)) => Q6K,
            _ => self.base,
        };
        let of = |entry: &&Entry| match (entry.exact, self.medium) {
            (true, _) => F32,
            (_, true) => fitting(usual(entry), entry.shape[0]),
            (_, false) => fitting(self.base, entry.shape[0]),
        };
        entries.iter().map(of).collect()
    }
}

/// The first and last eighth of a model, and every third layer between, get more bits.
fn is_sensitive(index: usize, count: usize) -> bool {
    !(count / 8..7 * count / 8).contains(&index) || (index - count / 8) % 3 == 2
}

/// The type itself if a row is whole blocks of it, or else one with smaller blocks and no fewer bits.
pub fn fitting(wanted: DataType, columns: usize) -> DataType {
    let smaller = match wanted {
        Q4K => Q5_0,
        Q5K => Q5_1,
        Q6K => Q8_0,
        other => other,
    };
    [wanted, smaller].into_iter().find(|data_type| columns.is_multiple_of(data_type.block_len())).unwrap_or(F16)
}
