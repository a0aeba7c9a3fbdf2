//! The `tokenizers` library's `tokenizer.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ahash::AHashMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use super::files::{problem, read_json};
use super::{AddedToken, Table, Token, wordpiece_vocabulary};
use crate::tokenizer::pre;
use crate::vocabulary::{Family, Kind, SPACE_MARK, byte_of_token};
use crate::{Error, Result, keys};

/// Below the score of any merge.
const UNMERGED_SCORE: f32 = -1e9;

#[derive(Deserialize)]
pub(super) struct TokenizerJson {
    #[serde(skip)]
    path: PathBuf,
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    model: Value,
}

#[derive(Deserialize)]
struct Model<'a> {
    #[serde(borrow)]
    vocab: BTreeMap<&'a str, usize>,
    merges: Vec<Merge<'a>>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
    continuing_subword_prefix: Option<&'a str>,
    end_of_word_suffix: Option<&'a str>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge must be a string or a pair of strings")]
enum Merge<'a> {
    Line(&'a str),
    Pair(&'a str, &'a str),
}

impl Merge<'_> {
    fn line(&self) -> String {
        match self {
            Self::Line(line) => (*line).into(),
            Self::Pair(left, right) => format!("{left} {right}"),
        }
    }
}

/// The steps of a normalizer, pre-tokenizer or post-processor, with sequences flattened.
fn steps(stage: &Value) -> Vec<&Value> {
    match ["normalizers", "pretokenizers", "processors"].iter().find_map(|key| stage[key].as_array()) {
        Some(inner) => inner.iter().flat_map(steps).collect(),
        None if stage.is_null() => Vec::new(),
        None => vec![stage],
    }
}

impl TokenizerJson {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        Ok(read_json(path)?.map(|json| Self { path: path.into(), ..json }))
    }

    /// The kind of model. Early files leave it to be told from their fields.
    fn kind(&self) -> &str {
        match self.model["type"].as_str() {
            Some(kind) => kind,
            None if self.model["vocab"].is_array() => "Unigram",
            None if self.model["max_input_chars_per_word"].is_number() => "WordPiece",
            None => "BPE",
        }
    }

    /// Whether this was made from a SentencePiece model whose scores it does not keep.
    pub fn lacks_scores(&self) -> bool {
        self.kind() == "BPE" && !self.is_byte_level()
    }

    fn is_byte_level(&self) -> bool {
        steps(&self.pre_tokenizer).iter().any(|step| step["type"] == "ByteLevel")
    }

    /// The tokens that the post-processor puts before and after a text, or `None` if it does not say.
    pub fn surrounding_tokens(&self) -> Option<[Option<&str>; 2]> {
        steps(&self.post_processor).iter().find_map(|step| match step["type"].as_str()? {
            "TemplateProcessing" => {
                let parts = step["single"].as_array().filter(|parts| parts.len() > 1)?;
                Some([parts.first()?, parts.last()?].map(|part| part["SpecialToken"]["id"].as_str()))
            }
            "RobertaProcessing" | "BertProcessing" => Some(["cls", "sep"].map(|key| step[key][0].as_str())),
            _ => None,
        })
    }

    /// The tokens that the post-processor puts between the texts of a pair, or `None` if it does not say.
    pub fn tokens_between(&self) -> Option<Vec<&str>> {
        steps(&self.post_processor).iter().find_map(|step| match step["type"].as_str()? {
            "TemplateProcessing" => {
                let between = step["pair"].as_array()?.split(|part| part["Sequence"].is_object()).nth(1)?;
                between.iter().map(|part| part["SpecialToken"]["id"].as_str()).collect()
            }
            "RobertaProcessing" => Some(vec![step["sep"][0].as_str()?; 2]),
            "BertProcessing" => Some(vec![step["sep"][0].as_str()?]),
            _ => None,
        })
    }

    pub fn fill(&self, table: &mut Table) -> Result<Family> {
        match self.kind() {
            "BPE" => self.fill_bpe(table),
            "WordPiece" => self.fill_wordpiece(table),
            "Unigram" => self.fill_unigram(table),
            _ => Err(self.unsupported("model", &self.model["type"])),
        }
    }

    fn fill_wordpiece(&self, table: &mut Table) -> Result<Family> {
        let prefix = &self.model["continuing_subword_prefix"];
        if prefix != wordpiece_vocabulary::CONTINUATION {
            return Err(self.unsupported("word affix", prefix));
        }
        let normalizer = &self.normalizer;
        let is_off = |setting| normalizer[setting] == false;
        if normalizer["type"] != "BertNormalizer" || is_off("clean_text") || is_off("handle_chinese_chars") {
            return Err(self.unsupported("normalizer", normalizer));
        }
        if self.pre_tokenizer["type"] != "BertPreTokenizer" {
            return Err(self.unsupported("pre-tokenizer", &self.pre_tokenizer));
        }
        let pieces = BTreeMap::<&str, usize>::deserialize(&self.model["vocab"])
            .map_err(|error| problem(&self.path, error))?;
        if let Some(&id) = self.model["unk_token"].as_str().and_then(|text| pieces.get(text)) {
            table.metadata.insert(keys::UNKNOWN, id as u32);
        }
        let strip_accents = normalizer["strip_accents"].as_bool();
        wordpiece_vocabulary::fill_from(pieces.into_iter(), !is_off("lowercase"), strip_accents, table)
    }

    fn fill_unigram(&self, table: &mut Table) -> Result<Family> {
        let (mut space_prefix, mut collapse_spaces) = (false, false);
        for step in [&self.normalizer, &self.pre_tokenizer].into_iter().flat_map(steps) {
            match step["type"].as_str().unwrap_or_default() {
                "Precompiled" => {
                    let map = BASE64_STANDARD
                        .decode(step["precompiled_charsmap"].as_str().unwrap_or_default())
                        .map_err(|error| problem(&self.path, format!("precompiled_charsmap: {error}")))?;
                    if !map.is_empty() {
                        table.metadata.insert(keys::CHARACTER_MAP, map);
                    }
                }
                "Replace"
                    if step["pattern"]["Regex"] == " {2,}"
                        && (step["content"] == " " || step["content"] == SPACE_MARK) =>
                {
                    collapse_spaces = true
                }
                "WhitespaceSplit" | "Strip" => collapse_spaces = true,
                "Metaspace" if step["replacement"] == SPACE_MARK => space_prefix = prepends(step),
                _ => return Err(self.unsupported("step", step)),
            }
        }
        if self.model["byte_fallback"] == true {
            return Err(problem(&self.path, "Unigram with byte fallback is not supported"));
        }
        let pieces = Vec::<(String, f32)>::deserialize(&self.model["vocab"])
            .map_err(|error| problem(&self.path, error))?;
        let unknown = u32::deserialize(&self.model["unk_id"])
            .map_err(|error| problem(&self.path, format!("unk_id: {error}")))?;
        for (id, (text, score)) in pieces.into_iter().enumerate() {
            let kind = if id == unknown as usize { Kind::Unknown } else { Kind::Normal };
            table.set(id, Token { text, score, kind })?;
        }
        table.metadata.insert(keys::UNKNOWN, unknown);
        table.metadata.insert(keys::ADD_SPACE_PREFIX, space_prefix);
        table.metadata.insert(keys::COLLAPSE_SPACES, collapse_spaces);
        Ok(Family::Unigram)
    }

    fn fill_bpe(&self, table: &mut Table) -> Result<Family> {
        let model = Model::deserialize(&self.model).map_err(|error| problem(&self.path, error))?;
        let affixes = [model.continuing_subword_prefix, model.end_of_word_suffix];
        if let Some(affix) = affixes.into_iter().flatten().find(|affix| !affix.is_empty()) {
            return Err(self.unsupported("word affix", &affix.into()));
        }
        if self.is_byte_level() {
            self.fill_byte_level(&model, table)
        } else if model.byte_fallback {
            self.fill_sentencepiece(&model, table)
        } else {
            Err(problem(&self.path, "BPE that is not byte-level and has no byte fallback is not supported"))
        }
    }

    fn fill_byte_level(&self, model: &Model, table: &mut Table) -> Result<Family> {
        let normalizers = steps(&self.normalizer);
        if let Some(step) = normalizers.iter().find(|step| step["type"] != "NFC") {
            return Err(self.unsupported("normalizer", &step["type"]));
        }
        let pre = patterns(&self.pre_tokenizer)
            .and_then(|patterns| pre::with_patterns(&patterns, model.ignore_merges))
            .ok_or_else(|| self.unsupported("pre-tokenizer", &self.pre_tokenizer))?;
        for (&text, &id) in &model.vocab {
            table.set(id, Token { text: text.into(), score: 0.0, kind: Kind::Normal })?;
        }
        table.metadata.insert(keys::PRE, pre.names[0]);
        table.metadata.insert(keys::MERGES, model.merges.iter().map(Merge::line).collect::<Vec<_>>());
        if !normalizers.is_empty() {
            table.metadata.insert(keys::NFC, true);
        }
        Ok(Family::Bpe)
    }

    fn fill_sentencepiece(&self, model: &Model, table: &mut Table) -> Result<Family> {
        let (mut space_prefix, mut is_gemma) = (false, false);
        for step in [&self.normalizer, &self.pre_tokenizer].into_iter().flat_map(steps) {
            match step["type"].as_str().unwrap_or_default() {
                "Prepend" if step["prepend"] == SPACE_MARK => space_prefix = true,
                "Replace" if step["pattern"]["String"] == " " && step["content"] == SPACE_MARK => {}
                // Gemma has this step, which finds no space left to cut at.
                "Split" if step["pattern"]["String"] == " " && !self.normalizer.is_null() => is_gemma = true,
                "Metaspace" if step["replacement"] == SPACE_MARK => space_prefix |= prepends(step),
                _ => return Err(self.unsupported("step", step)),
            }
        }
        // The file has no scores, but its merges are in their order: the earlier, the higher.
        let mut scores = AHashMap::with_capacity(model.vocab.len());
        for (rank, merge) in model.merges.iter().enumerate() {
            scores.entry(merge.line().replacen(' ', "", 1)).or_insert(-(rank as f32));
        }
        for (&text, &id) in &model.vocab {
            let kind = if byte_of_token(text).is_some() { Kind::Byte } else { Kind::Normal };
            let score = scores.get(text).copied().unwrap_or(UNMERGED_SCORE);
            table.set(id, Token { text: text.into(), score, kind })?;
        }
        table.metadata.insert(keys::ADD_SPACE_PREFIX, space_prefix);
        // GGUF's Gemma 4 tokenizer cuts at line feeds, so no merge may join one to other text.
        let crosses_lines = |line: String| line.contains('\n') && line.contains(|c| c != '\n' && c != ' ');
        if is_gemma && !space_prefix && !model.merges.iter().map(Merge::line).any(crosses_lines) {
            table.metadata.insert(keys::MERGES, model.merges.iter().map(Merge::line).collect::<Vec<_>>());
            return Ok(Family::Gemma4);
        }
        Ok(Family::SentencePiece)
    }

    fn unsupported(&self, what: &str, value: &Value) -> Error {
        problem(&self.path, format!("the {what} {value} is not supported"))
    }
}

/// Whether a `Metaspace` step puts a space before the text.
fn prepends(step: &Value) -> bool {
    step["prepend_scheme"] != "never" && step["add_prefix_space"] != false
}

/// A pre-tokenizer as the patterns that it cuts by, if it does nothing else.
fn patterns(pre_tokenizer: &Value) -> Option<Vec<String>> {
    let mut patterns = Vec::new();
    for step in steps(pre_tokenizer) {
        let pattern = match step["type"].as_str()? {
            "ByteLevel" if step["add_prefix_space"] == true => return None,
            "ByteLevel" if step["use_regex"] == false => continue,
            "ByteLevel" => pre::GPT2,
            "Digits" if step["individual_digits"] == true => pre::DIGIT,
            "Digits" => pre::DIGITS,
            "Split" => {
                let pattern = step["pattern"]["Regex"].as_str()?;
                // Dropping the gaps is the same as keeping them for tiktoken's patterns, which leave none.
                let drops_no_text =
                    step["behavior"] == "Removed" && step["invert"] == true && pattern.ends_with(r"|\s+");
                (step["behavior"] == "Isolated" || drops_no_text).then_some(pattern)?
            }
            _ => return None,
        };
        patterns.push(pattern.replace('\r', r"\r").replace('\n', r"\n"));
    }
    Some(patterns)
}
