//! Byte-level BPE, on the `tokenizers` crate.

use ahash::AHashSet;
use oxherd_gguf::Metadata;
use tokenizers::models::bpe::{BPE, BpeConfig, Merges, Vocab};
use tokenizers::pipeline::{Model, PostProcessor, PreTokenizer};
use tokenizers::pre_tokenizers::{Digits, Sequence, Split, SplitPattern};
use tokenizers::{EncodeOptions, SplitDelimiterBehavior, Tokenizer};

use super::pre::{self, Pre, Whole};
use super::splitter::Splitter;
use super::words::WordCache;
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

pub(super) struct Bpe {
    library: Tokenizer,
    /// Cuts the text first, if the library has no scanner for the patterns.
    splitter: Option<Splitter>,
    /// Which bytes have no token, if any that text can hold. The library would skip them.
    missing: Option<Box<[bool; 256]>>,
}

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
        let mut missing = Box::new([true; 256]);
        for c in ('!'..='\u{143}').filter(|c| vocab.contains_key(&c.to_string())) {
            byte_of_char(c).into_iter().for_each(|byte| missing[usize::from(byte)] = false);
        }
        let missing = (0..0xC0).chain(0xC2..0xF5).any(|byte| missing[byte]).then_some(missing);
        let merges = read_merges(metadata, &left_out)?;
        let mut config = BpeConfig::default();
        config.vocab = vocab;
        config.merges = merges;
        config.byte_level = true;
        config.ignore_merges = pre.whole == Whole::Words;
        let malformed =
            |error| Error::Vocabulary(format!("{} does not fit the tokens: {error}", keys::MERGES));
        let model = BPE::from_config(config).map_err(malformed)?;
        let (splits, splitter) = match pre.scanned_patterns() {
            Some(patterns) => (patterns.iter().map(|pattern| split(pattern)).collect::<Result<_>>()?, None),
            None => (Vec::new(), Some(Splitter::new(pre.patterns)?)),
        };
        let library = Tokenizer::from_parts(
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
        );
        Ok(Self { library, splitter, missing })
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        if let Some(missing) = &self.missing
            && let Some(offset) = text.bytes().position(|byte| missing[usize::from(byte)])
        {
            return Err(Error::no_token(text, offset));
        }
        let (options, mut tokens) = (EncodeOptions::no_specials(), Vec::new());
        let mut encode = |text: &str, ids: &mut Vec<u32>| {
            self.library
                .encode_into(text, &options, &mut tokens)
                .map_err(|error| Error::Encode(error.to_string()))?;
            ids.extend(tokens.drain(..).map(|token| token.id()));
            Ok(())
        };
        let Some(splitter) = &self.splitter else { return encode(text, ids) };
        let mut cache = WordCache::default();
        splitter.split(text, &mut |word| cache.push(word, ids, |ids| encode(word, ids)))
    }
}

/// The two sides of each merge, best first.
pub(super) fn merges(metadata: &Metadata) -> Result<impl ExactSizeIterator<Item = Result<(&str, &str)>>> {
    let lines: &[String] = metadata.require(keys::MERGES)?;
    Ok(lines.iter().enumerate().map(|(index, line)| {
        // The left side may itself be a space.
        let space = line.bytes().skip(1).position(|byte| byte == b' ').filter(|space| space + 2 < line.len());
        space.map(|space| (&line[..=space], &line[space + 2..])).ok_or_else(|| {
            Error::Vocabulary(format!("merge {index}, {line:?}, is not two tokens and a space"))
        })
    }))
}

/// The merges, without those that use or make a token in `left_out`.
fn read_merges(metadata: &Metadata, left_out: &AHashSet<&str>) -> Result<Merges> {
    let all = merges(metadata)?;
    let (mut kept, mut joined) = (Merges::with_capacity(all.len()), String::new());
    for merge in all {
        let (left, right) = merge?;
        joined.clear();
        joined.extend([left, right]);
        if ![left, right, &joined].iter().any(|text| left_out.contains(text)) {
            kept.push((left.to_owned(), right.to_owned()));
        }
    }
    Ok(kept)
}

fn split(pattern: &str) -> Result<PreTokenizer> {
    // The library has a scanner for digits that needs no regex.
    if let pre::DIGIT | pre::DIGITS = pattern {
        return Ok(PreTokenizer::Digits(Digits::new(pattern == pre::DIGIT)));
    }
    Split::new(SplitPattern::Regex(pattern.to_owned().into()), SplitDelimiterBehavior::Isolated, false)
        .map(PreTokenizer::Split)
        .map_err(|error| Error::Vocabulary(format!("its pre-tokenizer does not compile: {error}")))
}
