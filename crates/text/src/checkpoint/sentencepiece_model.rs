//! SentencePiece's `tokenizer.model`. The messages are the part of its protocol buffer that GGUF can hold.

use std::path::Path;

use prost::Message;

use super::files::{problem, read_bytes};
use super::{Table, Token};
use crate::vocabulary::{Family, Kind};
use crate::{Result, keys};

/// XLM-RoBERTa's file, whose ids the model does not use as they are.
pub(super) const FAIRSEQ: &str = "sentencepiece.bpe.model";
const UNIGRAM: i32 = 1;
const BPE: i32 = 2;

#[derive(Message)]
struct Model {
    #[prost(message, repeated, tag = 1)]
    pieces: Vec<Piece>,
    #[prost(message, required, tag = 2)]
    trainer: Trainer,
    #[prost(message, required, tag = 3)]
    normalizer: Normalizer,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = 1)]
    text: String,
    #[prost(float, tag = 2)]
    score: f32,
    #[prost(int32, optional, tag = 3, default = 1)]
    kind: Option<i32>,
}

#[derive(Message)]
struct Trainer {
    #[prost(int32, optional, tag = 3, default = 1)]
    model_type: Option<i32>,
}

#[derive(Message)]
struct Normalizer {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(bytes = "vec", tag = 2)]
    character_map: Vec<u8>,
    #[prost(bool, optional, tag = 3, default = true)]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = 4, default = true)]
    remove_extra_whitespaces: Option<bool>,
}

pub(super) fn fill(path: &Path, table: &mut Table) -> Result<Family> {
    let bytes = read_bytes(path)?.unwrap_or_default();
    let mut model = Model::decode(bytes.as_slice())
        .map_err(|error| problem(path, format!("not a SentencePiece model: {error}")))?;
    if model.pieces.is_empty() {
        return Err(problem(path, "not a SentencePiece model: it has no pieces"));
    }
    let normalizer = model.normalizer;
    table.metadata.insert(keys::ADD_SPACE_PREFIX, normalizer.add_dummy_prefix());
    let family = match model.trainer.model_type() {
        BPE if normalizer.character_map.is_empty() => Family::SentencePiece,
        BPE => return Err(problem(path, format!("the normalizer {:?} is not supported", normalizer.name))),
        UNIGRAM => {
            table.metadata.insert(keys::COLLAPSE_SPACES, normalizer.remove_extra_whitespaces());
            if !normalizer.character_map.is_empty() {
                table.metadata.insert(keys::CHARACTER_MAP, normalizer.character_map);
            }
            Family::Unigram
        }
        _ => return Err(problem(path, "only SentencePiece's BPE and Unigram models are supported")),
    };
    if path.ends_with(FAIRSEQ) {
        renumber_as_fairseq(path, &mut model.pieces, table)?;
    }
    for (id, piece) in model.pieces.into_iter().enumerate() {
        let kind = Kind::from_number(piece.kind())
            .ok_or_else(|| problem(path, format!("piece {id} has the unknown type {}", piece.kind())))?;
        if kind == Kind::Unknown {
            table.metadata.insert(keys::UNKNOWN, id as u32);
        }
        // In GGUF, a space is put after a user-defined token. SentencePiece puts none after its own.
        let kind = if kind == Kind::UserDefined { Kind::Normal } else { kind };
        table.set(id, Token { text: piece.text, score: piece.score, kind })?;
    }
    Ok(family)
}

/// Fairseq starts with four special tokens in an order of its own, where SentencePiece has three.
fn renumber_as_fairseq(path: &Path, pieces: &mut Vec<Piece>, table: &mut Table) -> Result<()> {
    if !pieces.iter().map(|piece| &piece.text).take(3).eq(["<unk>", "<s>", "</s>"]) {
        return Err(problem(path, "its first pieces are not <unk>, <s> and </s>, so its ids are unknown"));
    }
    let control = |text: &str| Piece { text: text.into(), score: 0.0, kind: Some(Kind::Control as i32) };
    pieces[..3].rotate_left(1);
    pieces.insert(1, control("<pad>"));
    if pieces.len() < table.tokens.len() {
        pieces.push(control("<mask>"));
    }
    for (key, id) in [(keys::BOS, 0u32), (keys::PADDING, 1), (keys::EOS, 2), (keys::SEPARATOR, 2)] {
        table.metadata.insert(key, id);
    }
    for key in [keys::ADD_BOS, keys::ADD_EOS, keys::ADD_SEPARATOR] {
        table.metadata.insert(key, true);
    }
    Ok(())
}
