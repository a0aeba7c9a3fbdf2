//! The pre-tokenizers of BPE, by the names that GGUF files give them.
//!
//! Patterns are spelled as in the publishers' `tokenizer.json`. That spelling selects the `tokenizers` crate's
//! hand-written scanners, and identifies a checkpoint's pre-tokenizer.

use super::rewrite::Rewrite;
use crate::{Error, Result};

/// What a vocabulary's tokens are made of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Alphabet {
    /// Bytes, each spelled as a character as in GPT-2.
    Bytes,
    Characters,
    /// Characters, with SentencePiece's spelling of a space.
    SpaceMarks,
    /// Characters, with white space dropped.
    NoSpaces,
}

/// Which pieces are taken whole if they are tokens, even if the merges would not reach them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Whole {
    Nothing,
    Words,
    LineFeeds,
}

pub(crate) struct Pre {
    /// The first is the one that converted files get.
    pub names: &'static [&'static str],
    /// Each cuts the pieces that the one before left, keeping both its matches and the text between.
    pub patterns: &'static [&'static str],
    pub alphabet: Alphabet,
    pub whole: Whole,
    pub rewrites: &'static [Rewrite],
    /// Whether BOS is added if the file does not say.
    pub adds_bos: bool,
}

impl Pre {
    /// SentencePiece cuts nothing.
    pub const SENTENCEPIECE: Self = Self::new(&[], &[]).over(Alphabet::SpaceMarks).adds_bos();

    const fn new(names: &'static [&'static str], patterns: &'static [&'static str]) -> Self {
        Self {
            names,
            patterns,
            alphabet: Alphabet::Bytes,
            whole: Whole::Nothing,
            rewrites: &[],
            adds_bos: false,
        }
    }

    const fn over(self, alphabet: Alphabet) -> Self {
        Self { alphabet, ..self }
    }

    const fn whole_words(self) -> Self {
        Self { whole: Whole::Words, ..self }
    }

    const fn whole_line_feeds(self) -> Self {
        Self { whole: Whole::LineFeeds, ..self }
    }

    const fn after(self, rewrites: &'static [Rewrite]) -> Self {
        Self { rewrites, ..self }
    }

    const fn adds_bos(self) -> Self {
        Self { adds_bos: true, ..self }
    }

    /// The patterns in the spelling that selects the `tokenizers` crate's scanners, if it has them.
    pub fn scanned_patterns(&self) -> Option<Vec<String>> {
        match self.patterns {
            [GPT2 | LLAMA3 | QWEN2 | QWEN35 | GPT4O | TEKKEN | KIMI_K2] | [DIGIT, GPT2] => {
                Some(self.patterns.iter().map(|&pattern| pattern.into()).collect())
            }
            // DeepSeek writes its line ends as themselves.
            [UP_TO_3_DIGITS, HAN_AND_KANA, DEEPSEEK_V3] => {
                Some(self.patterns.iter().map(|pattern| pattern.replace(r"\r\n", "\r\n")).collect())
            }
            _ => None,
        }
    }
}

/// Groups digits in threes from the right.
pub(crate) const THOUSANDS: &str = r"\d{1,3}(?=(?:\d{3})*\b)";
pub(crate) const GEMMA4: &str = "gemma4";
const LINES: &str = r"[^\n]+|[\n]+";
pub(crate) const DIGIT: &str = r"\p{N}";
pub(crate) const DIGITS: &str = r"\p{N}+";
const UP_TO_3_DIGITS: &str = r"\p{N}{1,3}";
const THREE_DIGITS: &str = "[0-9][0-9][0-9]";
const NEWLINE: &str = r"[\r\n]";
pub(crate) const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const BLOOM: &str = r" ?[^(\s|[.,!?…。，、।۔،])]+";
const DEEPSEEK_CJK: &str = "[\u{4E00}-\u{9FA5}\u{800}-\u{4E00}\u{AC00}-\u{D7FF}]+";
const HAN_AND_KANA: &str = "[\u{4E00}-\u{9FA5}\u{3040}-\u{309F}\u{30A0}-\u{30FF}]+";

/// GPT-4's pattern, around its rule for digits.
macro_rules! cl100k {
    ($digits:literal) => {
        concat!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|",
            $digits,
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
    };
}

/// GPT-4o's pattern, around what may follow a word and its rules for digits and punctuation.
macro_rules! o200k {
    ($suffix:expr, $digits:literal) => {
        o200k!($suffix, $digits, r"| ?[^\s\p{L}\p{N}]+[\r\n/]*")
    };
    ($suffix:expr, $digits:literal, $punctuation:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $suffix,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $suffix,
            $digits,
            $punctuation,
            r"|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
    };
}

macro_rules! contraction {
    () => {
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    };
}

/// Jais 2's rule for white space.
macro_rules! space_powers {
    () => {
        concat!(
            r"|\s{512}(?!\S)|\s{256}(?!\S)|\s{128}(?!\S)|\s{64}(?!\S)|\s{32}(?!\S)|\s{16}(?!\S)|\s{8}(?!\S)",
            r"|\s{4}(?!\S)|\s{1,2}(?!\S)|\s{1}"
        )
    };
}
pub(super) use space_powers;

const LLAMA3: &str = cl100k!(r"\p{N}{1,3}");
const QWEN2: &str = cl100k!(r"\p{N}");
const GPT4O: &str = o200k!(contraction!(), r"|\p{N}{1,3}");
const TEKKEN: &str = o200k!("", r"|\p{N}");
const FLINT: &str = o200k!(contraction!(), "", r"| ?[\p{P}\p{S}]+[\r\n]*");
const JAIS2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+",
    space_powers!()
);
const EXAONE_MOE: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+"
);
const K2_HORIZON: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?(?:\p{L}|\p{M}|\u200C|\u200D)+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const SPARK: &str = concat!(
    r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"##,
    r"| ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+"
);
const YOUTU_SCRIPTS: &str = concat!(
    "[\u{AC00}-\u{D7A3}\u{3131}-\u{318E}]+|[！…“”‘’—：；，\u{3001}-\u{303F}\u{FE30}-\u{FE4F}]+",
    "|[\u{3105}-\u{312F}]+|[\u{4E00}-\u{9FA5}\u{3040}-\u{309F}\u{30A0}-\u{30FF}]+"
);
const AFMOE_SCRIPTS: &str = concat!(
    "[\u{4E00}-\u{9FFF}\u{3400}-\u{4DBF}\u{8C48}-\u{FAFF}\u{3040}-\u{30FF}\u{FF65}-\u{FF9F}\u{2F00}-\u{2FDF}",
    "\u{E40}-\u{EFF}\u{1780}-\u{17FF}\u{1000}-\u{109F}\u{AA60}-\u{AA7F}\u{A9E0}-\u{A9FF}\u{AC00}-\u{D7AF}",
    "\u{1100}-\u{11FF}]+"
);
const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const KIMI_K2: &str = concat!(
    r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const DEEPSEEK_V3: &str = concat!(
    r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"##,
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const BAILING: &str = concat!(
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
);
const SEED_CODER: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}",
    r"| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const UFAKZEKA: &str = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const DEEPSEEK_PUNCTUATION: &str =
    "\\s?[!-/:-~\u{FF01}-\u{FF0F}\u{FF1A}-\u{FF5E}\u{2018}-\u{201F}\u{3000}-\u{3002}]+";
/// Escaped, because Unicode normalization would change some of these letters.
const DEEPSEEK_LETTERS: &str = concat!(
    "\\s?[A-Za-z\u{B5}\u{C0}-\u{D6}\u{D8}-\u{F6}\u{F8}-\u{1BA}\u{1BC}-\u{1BF}\u{1C4}-\u{293}\u{295}-",
    "\u{2AF}\u{370}-\u{373}\u{376}\u{377}\u{37B}-\u{37D}\u{37F}\u{386}\u{388}-\u{38A}\u{38C}\u{38E}-",
    "\u{3A1}\u{3A3}-\u{3F5}\u{3F7}-\u{481}\u{48A}-\u{52F}\u{531}-\u{556}\u{10A0}-\u{10C5}\u{13A0}-",
    "\u{13F5}\u{13F8}-\u{13FD}\u{1C90}-\u{1CBA}\u{1CBD}-\u{1CBF}\u{1D00}-\u{1D2B}\u{1D6B}-\u{1D77}",
    "\u{1D79}-\u{1D9A}\u{1E00}-\u{1F15}\u{1F18}-\u{1F1D}\u{1F20}-\u{1F45}\u{1F48}-\u{1F4D}\u{1F50}-",
    "\u{1F57}\u{1F59}\u{1F5B}\u{1F5D}\u{1F5F}-\u{1F7D}\u{1F80}-\u{1FB4}\u{1FB6}-\u{1FBC}\u{1FBE}\u{1FC2}-",
    "\u{1FC4}\u{1FC6}-\u{1FCC}\u{1FD0}-\u{1FD3}\u{1FD6}-\u{1FDB}\u{1FE0}-\u{1FEC}\u{1FF2}-\u{1FF4}",
    "\u{1FF6}-\u{1FFC}\u{2102}\u{2107}\u{210A}-\u{2113}\u{2115}\u{2119}-\u{211D}\u{2124}\u{2126}\u{2128}",
    "\u{212A}-\u{212D}\u{212F}-\u{2134}\u{2139}\u{213C}-\u{213F}\u{2145}-\u{2149}\u{214E}\u{2183}\u{2184}",
    "\u{2C00}-\u{2C7B}\u{2C7E}-\u{2CE4}\u{2CEB}-\u{2CEE}\u{2CF2}\u{2CF3}\u{A640}-\u{A66D}\u{A680}-",
    "\u{A69B}\u{A722}-\u{A76F}\u{A771}-\u{A787}\u{A78B}-\u{A78E}\u{AB70}-\u{ABBF}\u{FB00}-\u{FB06}",
    "\u{FB13}-\u{FB17}\u{FF21}-\u{FF3A}\u{FF41}-\u{FF5A}\u{10400}-\u{1044F}\u{104B0}-\u{104D3}\u{104D8}-",
    "\u{104FB}\u{10C80}-\u{10CB2}\u{10CC0}-\u{10CF2}\u{118A0}-\u{118DF}\u{1E900}-\u{1E943}]+",
);

#[rustfmt::skip]
static TABLE: &[Pre] = &[
    Pre::new(&["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "jina-v5-nano"],
        &[LLAMA3]).whole_words().adds_bos(),
    Pre::new(&["smaug-bpe", "dbrx", "chatglm-bpe"], &[LLAMA3]),
    Pre::new(&["glm4", "glm5"], &[LLAMA3]).whole_words(),
    Pre::new(&["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"],
        &[DIGIT, GPT2]),
    Pre::new(&["gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "a.x-4.0", "mellum", "trillion", "exaone4",
        "granite-docling", "jina-es", "jina-de", "jina-v2-es", "jina-v2-de", "jina-v1-en", "jina-v2-code",
        "modern-bert", "roberta-bpe"], &[GPT2]),
    Pre::new(&["qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan", "solar-open", "grok-2", "kormo",
        "f2llmv2", "domyn-edge"], &[QWEN2]),
    Pre::new(&["qwen35"], &[QWEN35]),
    Pre::new(&["tekken", "pixtral"], &[TEKKEN]).whole_words().adds_bos(),
    Pre::new(&["gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"], &[GPT4O]),
    Pre::new(&["inkling2", "granite-embed-multi-97m"], &[GPT4O]).whole_words(),
    Pre::new(&["kimi-k2"], &[KIMI_K2]),
    Pre::new(&["deepseek-llm"],
        &[NEWLINE, DEEPSEEK_LETTERS, DEEPSEEK_PUNCTUATION, r"\s+$", DEEPSEEK_CJK, DIGITS]),
    Pre::new(&["deepseek-coder"], &[NEWLINE, r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, DIGIT]),
    Pre::new(&["deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"], &[UP_TO_3_DIGITS, HAN_AND_KANA, DEEPSEEK_V3]),
    Pre::new(&["falcon"], &[r"[\p{P}$+<=>^~|`]+", GPT2, THREE_DIGITS]),
    Pre::new(&["bloom", "poro-chat", "gpt3-finnish"], &[BLOOM]),
    Pre::new(&["viking"], &[BLOOM, DIGIT]),
    Pre::new(&["bailingmoe", "bailingmoe2", "llada-moe"], &[BAILING]),
    Pre::new(&["seed-coder"], &[SEED_CODER]),
    Pre::new(&["minicpm5"], &[UP_TO_3_DIGITS, cl100k!(r"\p{N}+")]).whole_words(),
    Pre::new(&["laguna"], &[LINES, QWEN2]),
    Pre::new(&["ufakzeka"], &[UFAKZEKA]),
    Pre::new(&["flint"], &[UP_TO_3_DIGITS, HAN_AND_KANA, FLINT]),
    Pre::new(&["spark2_5"], &[UP_TO_3_DIGITS, HAN_AND_KANA, SPARK, DIGIT]),
    Pre::new(&["youtu"], &[YOUTU_SCRIPTS, o200k!(contraction!(), r"|\p{N}")]).whole_words(),
    Pre::new(&["jais-2"], &[JAIS2]),
    Pre::new(&["tekken-num3"], &[o200k!("", r"|\p{N}+"), THOUSANDS]).whole_words().adds_bos(),
    Pre::new(&["nemotron-3.5-embed"], &[TEKKEN]).after(&[Rewrite::JoinBrackets]).whole_words().adds_bos(),
    Pre::new(&["exaone-moe"], &[EXAONE_MOE]),
    Pre::new(&["k2-horizon"], &[K2_HORIZON]),
    Pre::new(&["chameleon"], &["<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", r"[\t\n]|    |  ", DIGIT,
        r"[\p{P}[:punct:]]", GPT2]).adds_bos(),
    Pre::new(&["tiny_aya", "cohere2moe"], &[THOUSANDS, GPT4O]),
    Pre::new(&["superbpe"], &[DIGITS, THOUSANDS]),
    Pre::new(&["afmoe"], &[THOUSANDS, AFMOE_SCRIPTS, DEEPSEEK_V3]),
    Pre::new(&["zonos3"], &[r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"]),
    Pre::new(&[GEMMA4, "granite-embed-multi-311m"], &[LINES]).over(Alphabet::SpaceMarks).whole_line_feeds(),
    Pre::new(&["sarvam-moe", "domyn-small"], &[LINES]).over(Alphabet::SpaceMarks),
    Pre::new(&["mmbert"], &[r" [^ \n]*"]).over(Alphabet::SpaceMarks).whole_line_feeds()
        .after(&[Rewrite::SpaceBeforeLines]),
    Pre::new(&["soprano"], &[DIGIT, r"\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+"]).over(Alphabet::Characters)
        .after(&[Rewrite::Lowercase, Rewrite::SingleSpaces]),
    Pre::new(&["whitespace"], &[r"\S+"]).over(Alphabet::NoSpaces),
    Pre::new(&["default"], &[r"[\p{P}$+<=>^~|]+", GPT2, DIGITS, THREE_DIGITS]),
];

/// The pre-tokenizer that a file names.
pub(crate) fn named(name: Option<&str>) -> Result<&'static Pre> {
    let name = name.filter(|name| !name.is_empty()).ok_or(Error::PreTokenizer(None))?;
    TABLE.iter().find(|pre| pre.names.contains(&name)).ok_or_else(|| Error::PreTokenizer(Some(name.into())))
}

/// The byte-level pre-tokenizer with these patterns, preferring one that agrees on `whole_words`.
pub(crate) fn with_patterns(patterns: &[String], whole_words: bool) -> Option<&'static Pre> {
    let mut patterns: Vec<&str> = patterns.iter().map(String::as_str).collect();
    // This vocabulary joins no digits, so it is the same whether they are cut apart.
    if let [NEWLINE, DEEPSEEK_LETTERS, .., last @ DIGIT] = patterns.as_mut_slice() {
        *last = DIGITS;
    }
    // Merges reach all of GPT-4o's tokens, and llama.cpp's converter names it so.
    let whole_words = whole_words && patterns != [GPT4O];
    let rows = TABLE.iter().filter(|pre| pre.alphabet == Alphabet::Bytes && pre.patterns == patterns);
    rows.min_by_key(|pre| (pre.whole == Whole::Words) != whole_words)
}

/// One name for each distinct pre-tokenizer, as a list for an error message.
pub(crate) fn names() -> String {
    TABLE.iter().map(|pre| pre.names[0]).collect::<Vec<_>>().join(", ")
}
