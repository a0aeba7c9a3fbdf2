//! What every tokenizer knows of its tokens: their bytes, kinds and roles.

use ahash::AHashMap;
use oxherd_gguf::Metadata;

use crate::tokenizer::pre::{self, Alphabet, Pre};
use crate::tokenizer::{bpe, rwkv};
use crate::{Error, Result, keys};

/// SentencePiece's spelling of a space.
pub(crate) const SPACE_MARK: &str = "\u{2581}";

/// Tokens that end a reply, whatever type their file gives them. These are the ones that llama.cpp knows.
#[rustfmt::skip]
const END_TEXTS: &[&str] = &[
    "</s>", "<eos>", "[EOS]", "<EOT>", "_<EOT>", "[EOT]", "[e~[", "<end_of_turn>", "<end_of_utterance>",
    "<turn|>", "<|tool_response>", "<|call|>", "<|calls|>", "<|end|>", "<|end_of_text|>", "<|endoftext|>",
    "<|eom_id|>", "<|eot|>", "<|eot_id|>", "<|flush|>", "<|ifm|im_end|>", "<|im_end|>", "<|return|>",
    "<｜end▁of▁sentence｜>",
];

/// Fill-in-the-middle tokens: the key, whether the token ends a reply, and its texts in files without the key.
#[rustfmt::skip]
const FILL_TOKENS: &[(&str, bool, &[&str])] = &[
    ("tokenizer.ggml.fim_pre_token_id", false, &[
        "<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>",
        "<|code_prefix|>", "<|prefix|>",
    ]),
    ("tokenizer.ggml.fim_suf_token_id", false, &[
        "<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>",
        "<|code_suffix|>", "<|suffix|>",
    ]),
    ("tokenizer.ggml.fim_mid_token_id", false, &[
        "<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>",
        "<|code_middle|>", "<|middle|>",
    ]),
    (keys::FIM_PAD, true, &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"]),
    (keys::FIM_REPOSITORY, true, &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"]),
    (keys::FIM_SEPARATOR, true, &["<|file_sep|>"]),
];

/// The algorithm that a vocabulary was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    /// BPE with a list of merges and a named pre-tokenizer, most often over bytes.
    Bpe,
    /// The same with its pre-tokenizer implied.
    Gemma4,
    SentencePiece,
    WordPiece,
    Unigram,
    Rwkv,
}

impl Family {
    pub const ALL: [Self; 6] =
        [Self::Bpe, Self::Gemma4, Self::SentencePiece, Self::WordPiece, Self::Unigram, Self::Rwkv];

    /// The value of `tokenizer.ggml.model`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bpe => "gpt2",
            Self::Gemma4 => "gemma4",
            Self::Rwkv => "rwkv",
            Self::SentencePiece => "llama",
            Self::WordPiece => "bert",
            Self::Unigram => "t5",
        }
    }

    /// The pre-tokenizer, for the families that have one.
    pub fn pre(self, metadata: &Metadata) -> Result<Option<&'static Pre>> {
        match self {
            Self::Bpe => pre::named(metadata.get(keys::PRE)?).map(Some),
            Self::Gemma4 => pre::named(Some(pre::GEMMA4)).map(Some),
            _ => Ok(None),
        }
    }

    pub fn of(metadata: &Metadata) -> Result<Self> {
        match metadata.get::<&str>(keys::MODEL)? {
            None | Some("none" | "no_vocab") => Err(Error::NoTokenizer),
            Some("whitespace") => Ok(Self::Bpe),
            Some(name) => Self::ALL
                .into_iter()
                .find(|family| family.name() == name)
                .ok_or_else(|| Error::UnsupportedTokenizer(name.into())),
        }
    }
}

/// A token's type, numbered as in GGUF and SentencePiece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

impl Kind {
    pub fn from_number(number: i32) -> Option<Self> {
        Some(match number {
            1 => Self::Normal,
            2 => Self::Unknown,
            3 => Self::Control,
            4 => Self::UserDefined,
            // Zero is the format's "undefined".
            0 | 5 => Self::Unused,
            6 => Self::Byte,
            _ => return None,
        })
    }

    /// Whether plain text can make the token by spelling it.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Normal | Self::UserDefined)
    }

    /// Whether the token is structure rather than text: hidden in output, and never made from plain text.
    pub fn is_control(self) -> bool {
        matches!(self, Self::Control | Self::Unknown)
    }
}

/// The byte that a token such as `<0x0A>` stands for.
pub(crate) fn byte_of_token(text: &str) -> Option<u8> {
    let digits = text.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Whether a token ends a reply by its text alone.
pub(crate) fn is_end_text(text: &str) -> bool {
    END_TEXTS.contains(&text)
}

/// The id under `key`, checked against the vocabulary's size.
pub(crate) fn special_id(metadata: &Metadata, key: &str, vocab_size: usize) -> Result<Option<u32>> {
    match metadata.get::<u32>(key)? {
        Some(id) => checked_id(key, id, vocab_size).map(Some),
        None => {
            // Early files leave out the ids that are customary for their kind.
            let customary: &[(&str, u32)] = match Family::of(metadata) {
                Ok(Family::SentencePiece) => &[(keys::UNKNOWN, 0), (keys::BOS, 1), (keys::EOS, 2)],
                Ok(Family::WordPiece) => &[(keys::UNKNOWN, 100), (keys::BOS, 101), (keys::SEPARATOR, 102)],
                Ok(Family::Unigram) => &[(keys::EOS, 1), (keys::UNKNOWN, 2)],
                _ => &[],
            };
            let id = customary.iter().find(|(name, _)| *name == key).map(|&(_, id)| id);
            Ok(id.filter(|&id| (id as usize) < vocab_size))
        }
    }
}

fn checked_id(key: &str, id: u32, vocab_size: usize) -> Result<u32> {
    if id as usize >= vocab_size {
        return Err(Error::Vocabulary(format!("{key} is {id}, but there are {vocab_size} tokens")));
    }
    Ok(id)
}

/// Checks that the array under `key` has one entry for each token.
fn check_length(key: &str, length: usize, vocab_size: usize) -> Result<()> {
    if length != vocab_size {
        return Err(Error::Vocabulary(format!("{key} has {length} entries for {vocab_size} tokens")));
    }
    Ok(())
}

pub(crate) fn read_scores(metadata: &Metadata, vocab_size: usize) -> Result<Vec<f32>> {
    // Some files hold ranks, as integers.
    let scores = metadata.get::<Vec<f32>>(keys::SCORES).or_else(|error| {
        match metadata.get::<Vec<i32>>(keys::SCORES) {
            Ok(Some(ranks)) => Ok(Some(ranks.into_iter().map(|rank| rank as f32).collect())),
            _ => Err(error),
        }
    })?;
    let scores = scores.unwrap_or_else(|| vec![0.0; vocab_size]);
    check_length(keys::SCORES, scores.len(), vocab_size)?;
    if let Some(id) = scores.iter().position(|score| score.is_nan()) {
        return Err(Error::Vocabulary(format!("the score of token {id} is NaN")));
    }
    Ok(scores)
}

#[derive(Debug)]
pub(crate) struct Vocabulary {
    /// Every token's bytes, end to end, and where each starts.
    bytes: Vec<u8>,
    starts: Vec<usize>,
    pub kinds: Vec<Kind>,
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    /// The tokens that end a reply.
    pub ends: Vec<u32>,
    /// The tokens that mark a prefix, a suffix and the middle.
    pub fill: Option<[u32; 3]>,
    /// Whether encoding puts a space before the text, which decoding must take off.
    pub space_prefix: bool,
}

impl Vocabulary {
    pub fn new(metadata: &Metadata, family: Family, texts: &[String]) -> Result<Self> {
        if texts.is_empty() {
            return Err(Error::Vocabulary(format!("{} is empty", keys::TOKENS)));
        }
        let mut kinds = read_kinds(metadata, texts.len())?;
        let (ends, fill) = assign_roles(metadata, texts, &mut kinds)?;
        let alphabet = family.pre(metadata)?.map_or(Alphabet::SpaceMarks, |pre| pre.alphabet);
        let (mut bytes, mut starts) = (Vec::new(), vec![0]);
        for (id, (text, kind)) in texts.iter().zip(&kinds).enumerate() {
            match (kind, family) {
                (Kind::Unused, _) => {}
                (Kind::Byte, _) => bytes.push(byte_of_token(text).ok_or_else(|| {
                    Error::Vocabulary(format!(
                        "token {id} is a byte, but its text {text:?} is not like <0x0A>"
                    ))
                })?),
                (Kind::Normal, Family::Rwkv) => bytes.extend(rwkv::unescape(text).ok_or_else(|| {
                    Error::Vocabulary(format!("token {id}, {text:?}, has a malformed escape"))
                })?),
                (Kind::Normal, _) | (Kind::UserDefined, Family::WordPiece)
                    if alphabet == Alphabet::SpaceMarks =>
                {
                    for (index, part) in text.split('\u{2581}').enumerate() {
                        bytes.extend((index > 0).then_some(b' '));
                        bytes.extend_from_slice(part.as_bytes());
                    }
                }
                (Kind::Normal, _) if alphabet == Alphabet::Bytes && bpe::is_byte_level(text) => {
                    bytes.extend(text.chars().filter_map(bpe::byte_of_char));
                }
                _ => bytes.extend(text.bytes()),
            }
            starts.push(bytes.len());
        }
        let id = |key| special_id(metadata, key, texts.len());
        let (bos, eos) = match family {
            Family::WordPiece if metadata.value(keys::BOS).is_none() => {
                (id(keys::CLS)?.or(id(keys::BOS)?), id(keys::SEPARATOR)?)
            }
            Family::WordPiece => (id(keys::BOS)?, id(keys::SEPARATOR)?),
            _ => (id(keys::BOS)?, id(keys::EOS)?),
        };
        let space_prefix = match family {
            Family::Rwkv => false,
            Family::Bpe | Family::Gemma4 => {
                alphabet == Alphabet::SpaceMarks
                    && metadata.get::<&str>(keys::PREPEND_SCHEME)? == Some("first")
            }
            Family::WordPiece => true,
            Family::SentencePiece => metadata.get(keys::ADD_SPACE_PREFIX)?.unwrap_or(true),
            Family::Unigram => metadata.get(keys::ADD_SPACE_PREFIX)?.unwrap_or(false),
        };
        Ok(Self { bytes, starts, kinds, bos, eos, ends, fill, space_prefix })
    }

    pub fn bytes(&self, id: u32) -> Result<&[u8]> {
        match self.starts.get(id as usize..) {
            Some(&[start, end, ..]) => Ok(&self.bytes[start..end]),
            _ => Err(Error::TokenOutOfRange { id, vocab_size: self.kinds.len() }),
        }
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.kinds.get(id as usize).is_some_and(|kind| kind.is_control())
    }
}

fn read_kinds(metadata: &Metadata, vocab_size: usize) -> Result<Vec<Kind>> {
    let Some(numbers) = metadata.get::<Vec<i32>>(keys::TOKEN_TYPES)? else {
        return Ok(vec![Kind::Normal; vocab_size]);
    };
    check_length(keys::TOKEN_TYPES, numbers.len(), vocab_size)?;
    let kind = |(id, number)| {
        Kind::from_number(number)
            .ok_or_else(|| Error::Vocabulary(format!("token {id} has the unknown type {number}")))
    };
    numbers.into_iter().enumerate().map(kind).collect()
}

/// Makes control tokens of those that are known by their text, and returns the tokens that end a reply.
fn assign_roles(
    metadata: &Metadata,
    texts: &[String],
    kinds: &mut [Kind],
) -> Result<(Vec<u32>, Option<[u32; 3]>)> {
    // Every known text ends in a bracket or a quote, which spares hashing the whole vocabulary.
    let mut known: AHashMap<&str, u32> = texts
        .iter()
        .map(String::as_str)
        .zip(0..)
        .filter(|(text, _)| text.ends_with(['>', ']', '[', '"']))
        .collect();
    // Gemma 4 and Beam have `</s>` as an HTML tag.
    if known.contains_key("<|tool_response>") || known.contains_key("<rfl:parameter name=\"") {
        known.remove("</s>");
    }
    let mut promote = |texts: &[&str]| -> Vec<u32> {
        let ids = texts.iter().filter_map(|text| known.get(text).copied());
        ids.inspect(|&id| kinds[id as usize] = Kind::Control).collect()
    };

    let mut ends = promote(END_TEXTS);
    // Flint's replies end where the next turn begins.
    if metadata.get::<&str>(keys::PRE)? == Some("flint") {
        ends.extend(promote(&["<|user|>", "<|observation|>"]));
    }
    let mut fill = Vec::<u32>::new();
    for &(key, is_end, fill_texts) in FILL_TOKENS {
        let ids = special_id(metadata, key, texts.len())?.map_or_else(|| promote(fill_texts), |id| vec![id]);
        if is_end { ends.extend(ids) } else { fill.extend(ids.first()) }
    }
    for key in [keys::EOS, keys::EOT, keys::EOM] {
        ends.extend(special_id(metadata, key, texts.len())?);
    }
    for id in metadata.get::<Vec<u32>>(keys::MORE_END_TOKENS)?.unwrap_or_default() {
        ends.push(checked_id(keys::MORE_END_TOKENS, id, texts.len())?);
    }
    // In Harmony and its relatives, `<|end|>` closes one channel of a reply that goes on.
    let has_any = |texts: [&str; 2]| texts.iter().any(|text| known.contains_key(text));
    if has_any(["<|call|>", "<|calls|>"]) && has_any(["<|return|>", "<|flush|>"]) {
        ends.retain(|id| Some(id) != known.get("<|end|>"));
    }
    ends.sort_unstable();
    ends.dedup();
    Ok((ends, fill.try_into().ok()))
}
