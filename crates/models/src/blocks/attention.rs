use oxherd_graph::{Heads, Pool, ValueId};

use super::{Block, Rotary};
use crate::{
    Error,
    keys::{MAX_HEAD_WIDTH, check_size},
    loader::Loader,
};

const HEADS: &str = "attention.head_count";
const KEY_VALUE_HEADS: &str = "attention.head_count_kv";

/// Causal self-attention with grouped queries.
pub struct Attention {
    pub query_heads: usize,
    pub heads: Heads,
    pub rotary: Option<Rotary>,
    /// Multiplies the scores.
    pub scale: f32,
    pub window: Option<u32>,
}

/// The width of a key and a query, which is the same in every layer.
pub fn key_width(model: &Loader) -> Result<usize, Error> {
    head_width(model, "attention.key_length")
}

fn head_width(model: &Loader, key: &str) -> Result<usize, Error> {
    if let Some(width) = model.keys.optional_size(key, MAX_HEAD_WIDTH)? {
        return Ok(width);
    }
    let (width, heads) = (model.info.width, model.keys.layer_size(HEADS, 0)?);
    if !width.is_multiple_of(heads) {
        let expected = format!("a divisor of the model's width, {width}");
        return Err(Error::invalid(model.keys.name(HEADS), heads, expected));
    }
    check_size("the width of a head", width / heads, MAX_HEAD_WIDTH)
}

impl Attention {
    pub fn new(model: &Loader, layer: usize) -> Result<Self, Error> {
        let query_heads = model.keys.layer_size(HEADS, layer)?;
        let count = model.keys.optional_layer_size(KEY_VALUE_HEADS, layer)?.unwrap_or(query_heads);
        if !query_heads.is_multiple_of(count) {
            let expected = format!("a divisor of the {query_heads} query heads");
            return Err(Error::invalid(model.keys.name(KEY_VALUE_HEADS), count, expected));
        }
        let (key_width, value_width) = (key_width(model)?, head_width(model, "attention.value_length")?);
        let scale = (key_width as f32).sqrt().recip();
        Ok(Self {
            query_heads,
            heads: Heads { count, key_width, value_width },
            rotary: None,
            scale,
            window: None,
        })
    }

    /// Queries, keys and values, from one stacked matrix or from three.
    fn project(&self, model: &mut Loader, x: ValueId) -> Result<[ValueId; 3], Error> {
        let Heads { count, key_width, value_width } = self.heads;
        let (q, k, v) = (self.query_heads * key_width, count * key_width, count * value_width);
        Ok(match model.optional_linear(x, "attn_qkv", q + k + v)? {
            Some(all) => [0..q, q..q + k, q + k..q + k + v].map(|columns| model.graph.columns(all, columns)),
            None => {
                [model.linear(x, "attn_q", q)?, model.linear(x, "attn_k", k)?, model.linear(x, "attn_v", v)?]
            }
        })
    }
}

impl Block for Attention {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let [mut queries, mut keys, values] = self.project(model, x)?;
        if let Some(Rotary { angles, pairing }) = self.rotary {
            let turned = model.graph.rotate(queries, angles, self.heads.key_width, pairing);
            queries = model.graph.named(turned, "queries");
            let turned = model.graph.rotate(keys, angles, self.heads.key_width, pairing);
            keys = model.graph.named(turned, "keys");
        }
        let cache = model.graph.cache(Pool::Paged { window: self.window }, self.heads);
        model.graph.store(cache, keys, values);
        let mixed = model.graph.attention(queries, oxherd_graph::Attention::new(cache, self.scale));
        model.linear(mixed, "attn_output", model.info.width)
    }
}
