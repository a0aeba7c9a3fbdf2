//! Byte-level BPE, on the `tokenizers` crate.

use ahash::AHashSet;
use oxherd_gguf::Metadata;
use tokenizers::models::bpe::{BPE, BpeConfig, Merges, Vocab};
use tokenizers::pipeline::{Model, PostProcessor, PreTokenizer};
use tokenizers::pre_tokenizers::{Digits, Sequence, Split, SplitPattern};
use tokenizers::{EncodeOptions, SplitDelimiterBehavior, Tokenizer};

use super::pre::{self, Pre};
use crate::vocabulary::Kind;
use crate::{Error, Result, keys};

/// The byte that a character of GPT-2's alphabet stands for.
///
/// Printable Latin-1 stands for itself. The other 68 bytes follow in order from U+0100.
pub(crate) fn byte_of_char(c: char) -> Option<u8> {
    match u32::from(c) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7F) as u8),
        0x143 => Some(0xAD),
        _ => None,
    }
}

/// Whether `text` is spelled in GPT-2's alphabet.
pub(crate) fn is_byte_level(text: &str) -> bool {
    text.chars().all(|c| byte_of_char(c).is_some())
}

pub(super) struct Bpe(Tokenizer);

impl Bpe {
    pub fn new(metadata: &Metadata, pre: &Pre, texts: &[String], kinds: &[Kind]) -> Result<Self> {
        // Only ordinary tokens go to the model, so no run of merges can spell a control token.
        let mut vocab = Vocab::with_capacity(texts.len());
        let mut left_out = AHashSet::new();
        for ((text, kind), id) in texts.iter().zip(kinds).zip(0..) {
            if *kind == Kind::Normal && !text.is_empty() && is_byte_level(text) {
                vocab.insert(text.clone(), id);
            } else {
                left_out.insert(text.as_str());
            }
        }
        if vocab.is_empty() {
            return Err(Error::Vocabulary("it has no ordinary tokens".into()));
        }
        left_out.retain(|text| !vocab.contains_key(*text));
        let merges = read_merges(metadata, &left_out)?;
        let mut config = BpeConfig::default();
        config.vocab = vocab;
        config.merges = merges;
        config.byte_level = true;
        config.ignore_merges = pre.whole_words;
        let malformed =
            |error| Error::Vocabulary(format!("{} does not fit the tokens: {error}", keys::MERGES));
        let model = BPE::from_config(config).map_err(malformed)?;
        let splits = pre.patterns.iter().map(|pattern| split(pattern)).collect::<Result<_>>()?;
        Ok(Self(Tokenizer::from_parts(
            Default::default(),
            Vec::new(),
            None,
            PreTokenizer::Sequence(Sequence::new(splits)),
            Model::BPE(model),
            PostProcessor::default(),
            None,
            Default::default(),
            None,
            None,
        )))
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let mut tokens = Vec::new();
        self.0
            .encode_into(text, &EncodeOptions::no_specials(), &mut tokens)
            .map_err(|error| Error::Encode(error.to_string()))?;
        ids.extend(tokens.into_iter().map(|token| token.id()));
        Ok(())
    }
}

/// The merges, without those that use or make a token in `left_out`.
fn read_merges(metadata: &Metadata, left_out: &AHashSet<&str>) -> Result<Merges> {
    let lines: &[String] = metadata.require(keys::MERGES)?;
    let mut merges = Merges::with_capacity(lines.len());
    let mut joined = String::new();
    for (index, line) in lines.iter().enumerate() {
        let (left, right) =
            line.split_once(' ').filter(|(left, right)| !left.is_empty() && !right.is_empty()).ok_or_else(
                || Error::Vocabulary(format!("merge {index}, {line:?}, is not two tokens and a space")),
            )?;
        joined.clear();
        joined.extend([left, right]);
        if ![left, right, &joined].iter().any(|text| left_out.contains(text)) {
            merges.push((left.to_owned(), right.to_owned()));
        }
    }
    Ok(merges)
}

fn split(pattern: &str) -> Result<PreTokenizer> {
    // The library has a scanner for digits that needs no regex.
    if let pre::DIGIT | pre::DIGITS = pattern {
        return Ok(PreTokenizer::Digits(Digits::new(pattern == pre::DIGIT)));
    }
    Split::new(SplitPattern::Regex(pre::for_engine(pattern).into()), SplitDelimiterBehavior::Isolated, false)
        .map(PreTokenizer::Split)
        .map_err(|error| Error::Vocabulary(format!("its pre-tokenizer does not compile: {error}")))
}
