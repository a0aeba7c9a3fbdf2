use oxherd_graph::{Activation, DistanceBias, Heads, Pool, StateId, ValueId};

use super::{Block, Normalization, Rotary};
use crate::{
    Error,
    keys::{MAX_HEAD_WIDTH, check_size},
    loader::Loader,
};

const HEADS: &str = "attention.head_count";
const KEY_VALUE_HEADS: &str = "attention.head_count_kv";

/// Self-attention with grouped queries. The batch's rows say whether it is causal.
///
/// It is [`project`](Self::project), [`prepare`](Self::prepare), [`attend`](Self::attend) and
/// [`output`](Self::output), which an odd model may call itself.
#[derive(Clone)]
pub struct Attention {
    pub query_heads: usize,
    pub heads: Heads,
    pub rotary: Option<Rotary>,
    /// Multiplies the scores.
    pub scale: f32,
    /// How many places a row sees, its own included.
    pub window: Option<u32>,
    /// `attn_q_norm` and `attn_k_norm`, over each head and before rotary.
    pub head_norm: Option<Normalization>,
    /// Over each head of the values, with no weight.
    pub value_norm: Option<Normalization>,
    /// `attn_sub_norm`, before the output matrix.
    pub inner_norm: Option<Normalization>,
    /// Whether the layer has `attn_sinks.weight`.
    pub sinks: bool,
    pub bias: Option<DistanceBias>,
    /// Whether each head's query is followed by a gate, whose sigmoid multiplies the head's result.
    pub gated: bool,
    /// Whether a layer with no `attn_v` takes its keys, before their norm, as values.
    pub values_from_keys: bool,
    pub cache: Cache,
}

/// Where a layer's keys and values are.
#[derive(Clone, Copy)]
pub enum Cache {
    /// In a cache that no other layer reads.
    Own,
    /// In this one, from [`Attention::declare_cache`], which the layer fills.
    Fills(StateId),
    /// In this one, which an earlier layer has filled. The layer's own keys and values are skipped.
    Reads(StateId),
}

/// What attention makes of its input.
#[derive(Clone, Copy)]
pub struct Projected {
    pub queries: ValueId,
    /// Absent under [`Cache::Reads`].
    pub keys_values: Option<[ValueId; 2]>,
    pub gate: Option<ValueId>,
}

/// The width of a key and a query, in layers with no window.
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

/// ALiBi's slopes, which fall to `2^-max_bias`. Heads past a power of two take the slopes in between.
pub fn alibi(heads: usize, max_bias: f32) -> DistanceBias {
    let whole = 1 << heads.max(1).ilog2();
    let step = |head: usize| if head < whole { (head + 1) as f32 } else { (head - whole) as f32 + 0.5 };
    DistanceBias::Slopes((0..heads).map(|head| (-max_bias * step(head) / whole as f32).exp2()).collect())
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
        Ok(Self {
            query_heads,
            heads: Heads { count, key_width, value_width },
            rotary: None,
            scale: (key_width as f32).sqrt().recip(),
            window: None,
            head_norm: None,
            value_norm: None,
            inner_norm: None,
            sinks: false,
            bias: None,
            gated: false,
            values_from_keys: false,
            cache: Cache::Own,
        })
    }

    /// For a layer with a window, whose heads have the widths of the `_swa` keys where there are any.
    pub fn windowed(model: &Loader, layer: usize, window: u32) -> Result<Self, Error> {
        let full = Self::new(model, layer)?;
        let width = |key| model.keys.optional_size(key, MAX_HEAD_WIDTH);
        let key_width = width("attention.key_length_swa")?.unwrap_or(full.heads.key_width);
        let value_width = width("attention.value_length_swa")?.unwrap_or(full.heads.value_width);
        let heads = Heads { key_width, value_width, ..full.heads };
        Ok(Self { heads, scale: (key_width as f32).sqrt().recip(), window: Some(window), ..full })
    }

    pub fn declare_cache(&self, model: &mut Loader) -> StateId {
        model.graph.cache(Pool::Paged { window: self.window }, self.heads)
    }

    /// Queries, keys and values, from one stacked matrix or from three.
    pub fn project(&self, model: &mut Loader, x: ValueId) -> Result<Projected, Error> {
        let Heads { count, key_width, value_width } = self.heads;
        let stride = key_width + if self.gated { value_width } else { 0 };
        let (q, k, v) = (self.query_heads * stride, count * key_width, count * value_width);
        let stores = !matches!(self.cache, Cache::Reads(_));
        if !stores {
            ["attn_k.", "attn_v.", "attn_k_norm."].iter().for_each(|prefix| model.skip(prefix));
        }
        let (queries, keys_values) = match model.optional_linear(x, "attn_qkv", q + k + v)? {
            Some(all) => {
                let mut columns = |columns| model.graph.columns(all, columns);
                (columns(0..q), stores.then(|| [q..q + k, q + k..q + k + v].map(columns)))
            }
            None => (model.linear(x, "attn_q", q)?, stores.then(|| self.keys_values(model, x)).transpose()?),
        };
        if !self.gated {
            return Ok(Projected { queries, keys_values, gate: None });
        }
        let [queries, gate] = [(0, key_width), (key_width, stride)].map(|(start, end)| {
            model.graph.gather((0..q).step_by(stride).map(|head| (queries, head + start..head + end)))
        });
        Ok(Projected { queries, keys_values, gate: Some(gate) })
    }

    fn keys_values(&self, model: &mut Loader, x: ValueId) -> Result<[ValueId; 2], Error> {
        let Heads { count, key_width, value_width } = self.heads;
        let keys = model.linear(x, "attn_k", count * key_width)?;
        let values = if self.values_from_keys {
            model.optional_linear(x, "attn_v", count * value_width)?.unwrap_or(keys)
        } else {
            model.linear(x, "attn_v", count * value_width)?
        };
        Ok([keys, values])
    }

    /// Applies the norms and rotary positions.
    pub fn prepare(&self, model: &mut Loader, mut projected: Projected) -> Result<Projected, Error> {
        projected.queries = self.place(model, projected.queries, "attn_q_norm", "queries")?;
        if let Some([keys, values]) = &mut projected.keys_values {
            *keys = self.place(model, *keys, "attn_k_norm", "keys")?;
            if let Some(norm) = self.value_norm {
                *values = norm.weightless(model, *values, self.heads.value_width);
            }
        }
        Ok(projected)
    }

    fn place(&self, model: &mut Loader, mut x: ValueId, norm: &str, name: &str) -> Result<ValueId, Error> {
        if let Some(head_norm) = self.head_norm {
            x = head_norm.per_head(model, x, norm, self.heads.key_width)?;
        }
        if let Some(rotary) = self.rotary {
            let turned = rotary.apply(model, x, self.heads.key_width);
            x = model.graph.named(turned, name);
        }
        Ok(x)
    }

    /// Stores the keys and values, and mixes the values that each query sees.
    pub fn attend(&self, model: &mut Loader, projected: Projected) -> Result<ValueId, Error> {
        let state = match self.cache {
            Cache::Own => self.declare_cache(model),
            Cache::Fills(state) | Cache::Reads(state) => state,
        };
        if let Some([keys, values]) = projected.keys_values {
            model.graph.store(state, keys, values);
        }
        let sinks = self.sinks.then(|| model.weight("attn_sinks.weight", &[self.query_heads])).transpose()?;
        let mut op = oxherd_graph::Attention::new(state, self.scale);
        (op.bias, op.sinks) = (self.bias.clone(), sinks);
        Ok(model.graph.attention(projected.queries, op))
    }

    /// The gate, the inner norm and the output matrix.
    pub fn output(
        &self,
        model: &mut Loader,
        mut mixed: ValueId,
        gate: Option<ValueId>,
    ) -> Result<ValueId, Error> {
        if let Some(gate) = gate {
            mixed = model.graph.gated(Activation::Sigmoid, gate, mixed);
        }
        if let Some(norm) = self.inner_norm {
            mixed = norm.apply(model, mixed, "attn_sub_norm")?;
        }
        model.linear(mixed, "attn_output", model.info.width)
    }
}

impl Block for Attention {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let projected = self.project(model, x)?;
        let prepared = self.prepare(model, projected)?;
        let mixed = self.attend(model, prepared)?;
        self.output(model, mixed, prepared.gate)
    }
}
