//! Writes a Hugging Face checkpoint's tokenizer as GGUF metadata.

mod config;
mod files;
mod rwkv_vocabulary;
mod sentencepiece_model;
mod tokenizer_json;
mod wordpiece_vocabulary;

use std::path::Path;

use oxherd_gguf::Metadata;

use self::config::Config;
use self::files::problem;
use self::tokenizer_json::TokenizerJson;
use crate::vocabulary::{Family, Kind, SPACE_MARK};
use crate::{Result, Tokenizer, keys};

const TOKENIZER_JSON: &str = "tokenizer.json";
const SENTENCEPIECE_MODELS: [&str; 3] = ["tokenizer.model", "spiece.model", sentencepiece_model::FAIRSEQ];
const RWKV_VOCABULARY: &str = "rwkv_vocab_v20230424.txt";
const WORDPIECE_VOCABULARY: &str = "vocab.txt";
/// Sixteen times the largest vocabularies in use.
const MAX_VOCAB_SIZE: usize = 1 << 22;
/// The scores that llama.cpp's converter gives to added tokens and to padding.
const ADDED_SCORE: f32 = -1000.0;
const PADDING_SCORE: f32 = -10000.0;
/// The special tokens that Gemma 4's replies must show, for their reasoning and tool calls to be read.
const GEMMA4_SHOWN: [&str; 7] = [
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|\"|>",
];

/// Whether the folder holds a tokenizer in any form. One that is not supported counts, so that it is not ignored.
pub fn has_tokenizer(folder: &Path) -> bool {
    [TOKENIZER_JSON, WORDPIECE_VOCABULARY, RWKV_VOCABULARY, "vocab.json", "tekken.json", "tiktoken.model"]
        .iter()
        .chain(&SENTENCEPIECE_MODELS)
        .any(|name| folder.join(name).exists())
}

/// Adds the `tokenizer.*` keys for the checkpoint in `folder`, as llama.cpp's converter writes them.
///
/// `vocab_size` is the number of rows in the model's embedding, up to which the vocabulary is padded. The result
/// is checked by building a [`Tokenizer`] from it.
pub fn vocabulary_from_checkpoint(folder: &Path, vocab_size: usize, metadata: &mut Metadata) -> Result<()> {
    if !(1..=MAX_VOCAB_SIZE).contains(&vocab_size) {
        return Err(problem(
            folder,
            format!("vocab_size is {vocab_size}; it must be from 1 to {MAX_VOCAB_SIZE}"),
        ));
    }
    let config = Config::read(folder)?;
    let json = TokenizerJson::read(&folder.join(TOKENIZER_JSON))?;
    let find = |name| Some(folder.join(name)).filter(|path| path.exists());
    let model = SENTENCEPIECE_MODELS.into_iter().find_map(find);
    let mut table = Table { tokens: vec![None; vocab_size], folder, metadata };
    table.metadata.insert(keys::PRE, "default");
    let family = if let Some(path) = find(RWKV_VOCABULARY) {
        rwkv_vocabulary::fill(&path, &mut table)?
    } else if let Some(json) = json.as_ref().filter(|json| model.is_none() || !json.lacks_scores()) {
        json.fill(&mut table)?
    } else if let Some(path) = model {
        sentencepiece_model::fill(&path, &mut table)?
    } else if let Some(path) = find(WORDPIECE_VOCABULARY) {
        wordpiece_vocabulary::fill(&path, &config, &mut table)?
    } else {
        let remedy = "save the tokenizer again with transformers to get one";
        return Err(problem(folder, format!("there is no {TOKENIZER_JSON} or tokenizer.model; {remedy}")));
    };
    // RWKV's configuration repeats tokens of its file under other ids.
    if family != Family::Rwkv {
        let described = json.iter().flat_map(|json| json.added_tokens.iter().cloned());
        config.added_tokens().chain(described).for_each(|token| table.add(token));
    }

    let padding = |id| Token { text: format!("[PAD{id}]"), score: PADDING_SCORE, kind: Kind::Unused };
    let mut tokens: Vec<Token> = table
        .tokens
        .into_iter()
        .enumerate()
        .map(|(id, token)| token.unwrap_or_else(|| padding(id)))
        .collect();
    metadata.insert(keys::MODEL, family.name());
    config.write(family, json.as_ref(), &mut tokens, metadata)?;
    match family {
        Family::Bpe => {}
        Family::Rwkv => rwkv_vocabulary::write_roles(&tokens, metadata),
        Family::Gemma4 => {
            for token in tokens.iter_mut().filter(|token| GEMMA4_SHOWN.contains(&token.text.as_str())) {
                token.kind = Kind::UserDefined;
            }
            metadata.insert(keys::PRE, family.name());
            metadata.insert(keys::ADD_BOS, true);
        }
        Family::WordPiece => wordpiece_vocabulary::respell(&mut tokens),
        Family::SentencePiece | Family::Unigram => {
            metadata.insert(keys::SCORES, tokens.iter().map(|token| token.score).collect::<Vec<_>>());
            if let Some(space_prefix) = config.flag("add_prefix_space") {
                metadata.insert(keys::ADD_SPACE_PREFIX, space_prefix);
            }
        }
    }
    metadata.insert(keys::TOKEN_TYPES, tokens.iter().map(|token| token.kind as i32).collect::<Vec<_>>());
    metadata.insert(keys::TOKENS, tokens.into_iter().map(|token| token.text).collect::<Vec<_>>());
    Tokenizer::from_metadata(metadata).map(drop).map_err(|error| problem(folder, error))
}

#[derive(Clone)]
struct Token {
    text: String,
    score: f32,
    kind: Kind,
}

/// A token that transformers matches whole, before the tokenizer's model runs.
#[derive(Clone, serde::Deserialize)]
struct AddedToken {
    #[serde(default)]
    id: usize,
    content: String,
    #[serde(default)]
    special: bool,
}

/// The vocabulary as it is gathered, with a place for each row of the embedding.
struct Table<'a> {
    tokens: Vec<Option<Token>>,
    folder: &'a Path,
    /// Takes what the tokenizer needs beside its tokens.
    metadata: &'a mut Metadata,
}

impl Table<'_> {
    /// Places a token of the tokenizer's own model.
    fn set(&mut self, id: usize, token: Token) -> Result<()> {
        let size = self.tokens.len();
        let text = &token.text;
        let cause = match self.tokens.get_mut(id) {
            None => format!("the token {text:?} has id {id}, but the model's vocab_size is {size}"),
            Some(Some(other)) => format!("the tokens {:?} and {text:?} both have id {id}", other.text),
            Some(place) => {
                *place = Some(token);
                return Ok(());
            }
        };
        Err(problem(self.folder, cause))
    }

    /// Places an added token, over any that has its id.
    fn add(&mut self, AddedToken { id, content, special }: AddedToken) {
        // Fine-tunes often add a padding token and no row for it. The model can neither read nor write it.
        let Some(place) = self.tokens.get_mut(id) else { return };
        let was_control =
            place.as_ref().is_some_and(|token| token.kind.is_control() && token.text == content);
        *place = Some(if special || was_control || looks_special(&content) {
            Token { text: content, score: ADDED_SCORE, kind: Kind::Control }
        } else {
            Token { text: content.replace(SPACE_MARK, " "), score: ADDED_SCORE, kind: Kind::UserDefined }
        });
    }
}

/// Whether an added token is a control token by its spelling. Publishers often forget to flag them.
fn looks_special(text: &str) -> bool {
    let shapes = [("<|", "|>"), ("<｜", "｜>"), ("<unused", ">")];
    ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&text)
        || shapes.iter().any(|(start, end)| text.starts_with(start) && text.ends_with(end))
}
