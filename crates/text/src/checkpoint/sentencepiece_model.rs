//! SentencePiece's `tokenizer.model`. The messages are the part of its protocol buffer that GGUF can hold.

use std::path::Path;

use prost::Message;

use super::files::{problem, read_bytes};
use super::{Scheme, Table, Token};
use crate::Result;
use crate::vocabulary::Kind;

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
    #[prost(int32, tag = 3)]
    model_type: i32,
}

#[derive(Message)]
struct Normalizer {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(bytes = "vec", tag = 2)]
    character_map: Vec<u8>,
    #[prost(bool, optional, tag = 3, default = true)]
    add_dummy_prefix: Option<bool>,
}

pub(super) fn fill(path: &Path, table: &mut Table) -> Result<Scheme> {
    let bytes = read_bytes(path)?.unwrap_or_default();
    let model = Model::decode(bytes.as_slice())
        .map_err(|error| problem(path, format!("not a SentencePiece model: {error}")))?;
    if model.pieces.is_empty() {
        return Err(problem(path, "not a SentencePiece model: it has no pieces"));
    }
    if model.trainer.model_type != BPE {
        return Err(problem(path, "only SentencePiece's BPE models are supported, and this is not one"));
    }
    if !model.normalizer.character_map.is_empty() {
        return Err(problem(path, format!("the normalizer {:?} is not supported", model.normalizer.name)));
    }
    for (id, piece) in model.pieces.into_iter().enumerate() {
        let kind = Kind::from_number(piece.kind())
            .ok_or_else(|| problem(path, format!("piece {id} has the unknown type {}", piece.kind())))?;
        // In GGUF, a space is put after a user-defined token. SentencePiece puts none after its own.
        let kind = if kind == Kind::UserDefined { Kind::Normal } else { kind };
        table.set(id, Token { text: piece.text, score: piece.score, kind })?;
    }
    Ok(Scheme::SentencePiece { space_prefix: model.normalizer.add_dummy_prefix() })
}
