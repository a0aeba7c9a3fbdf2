//! DeepSeek's latent attention.
//!
//! A head's key and value are both products of one short vector a token, the latent. Only that is
//! cached, as a single key-value head: the key's matrix moves over to the query, and the value's is
//! applied to the mixed latents. Prompts take this form too, so they give the same bits as generation.

use std::sync::Arc;

use oxherd_graph::{Attention, Heads, Pool, ValueId, Weight, WeightId};
use oxherd_quant::{DataType, decode, encode};

use super::{Block, Normalization, Rotary};
use crate::{
    Error,
    keys::{MAX_HEAD_WIDTH, MAX_SIZE, check_size},
    loader::Loader,
};

/// Far above any real model, and low enough that a span for each head is a short list.
const MAX_HEADS: usize = 1 << 12;

/// The sizes of latent attention, which are the same in every layer.
#[derive(Clone, Copy)]
pub struct LatentSizes {
    pub heads: usize,
    /// The width of the latent.
    pub rank: usize,
    /// The inner width of the queries' two matrices, unless they have just one.
    pub query_rank: Option<usize>,
    /// The first part of a head's key, which comes from the latent.
    pub content: usize,
    /// The rest, which turns with the position and is common to all heads.
    pub turned: usize,
    pub value: usize,
    /// Whether the file has `attn_k_b` and `attn_v_b`, or the older `attn_kv_b`.
    split: bool,
}

impl LatentSizes {
    pub fn new(model: &Loader) -> Result<Self, Error> {
        let keys = model.keys;
        let split = keys.get::<usize>("attention.key_length_mla")?.is_some_and(|width| width > 0);
        let suffix = if split { "_mla" } else { "" };
        let key = keys.size(&format!("attention.key_length{suffix}"), MAX_HEAD_WIDTH)?;
        let turned = keys.size("rope.dimension_count", key - 1)?;
        let query_rank = keys.get::<usize>("attention.q_lora_rank")?.filter(|&rank| rank > 0);
        let name = keys.name("attention.q_lora_rank");
        Ok(Self {
            heads: keys.size("attention.head_count", MAX_HEADS)?,
            rank: keys.size("attention.kv_lora_rank", MAX_HEAD_WIDTH)?,
            query_rank: query_rank.map(|rank| check_size(&name, rank, MAX_SIZE)).transpose()?,
            content: key - turned,
            turned,
            value: keys.size(&format!("attention.value_length{suffix}"), MAX_HEAD_WIDTH)?,
            split,
        })
    }

    /// Each head's matrices from a query to the latent, and from the latent to a value.
    fn matrices(self, model: &mut Loader, latent: ValueId) -> Result<[WeightId; 2], Error> {
        let Self { heads, rank, content, value, .. } = self;
        if self.split {
            let keys = model.weight("attn_k_b.weight", &[content, rank, heads])?;
            return Ok([keys, model.weight("attn_v_b.weight", &[rank, value, heads])?]);
        }
        let both = model.tensor("attn_kv_b.weight", &[rank, heads * (content + value)])?;
        let parts = self.separate(&both)?;
        // Nothing reads this product, so it never runs. It shows quantizers what the file's matrix is for.
        let whole = model.graph.weight(both);
        model.graph.linear(latent, whole, None);
        Ok(parts.map(|weight| model.graph.weight(weight)))
    }

    /// Takes `attn_kv_b` apart, with every value kept exactly. The values' rows are copied as they are.
    /// The keys' are transposed, across the blocks of a quantized type, so they become F32.
    fn separate(self, both: &Weight) -> Result<[Weight; 2], Error> {
        let Self { heads, rank, content, value, .. } = self;
        let key_type = if both.data_type.block_len() == 1 { both.data_type } else { DataType::F32 };
        let mut head = vec![0; (content + value) * both.row_bytes()];
        let mut decoded = vec![0.0; content * rank];
        let mut encoded = vec![0; key_type.row_bytes(content)? * rank];
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for index in 0..heads {
            both.read_rows(index * (content + value), &mut head)?;
            let (key_rows, value_rows) = head.split_at(content * both.row_bytes());
            decode(both.data_type, key_rows, &mut decoded)?;
            let columns = (0..rank).flat_map(|column| decoded[column..].iter().step_by(rank));
            encode(key_type, &columns.copied().collect::<Vec<f32>>(), &mut encoded)?;
            keys.extend_from_slice(&encoded);
            values.extend_from_slice(value_rows);
        }
        let weight = |name, data_type, shape, bytes: Vec<u8>| Weight {
            name: both.name.replace("attn_kv_b", name),
            data_type,
            shape,
            data: Arc::new(bytes),
        };
        Ok([
            weight("attn_k_b", key_type, vec![content, rank, heads], keys),
            weight("attn_v_b", both.data_type, vec![rank, value, heads], values),
        ])
    }
}

/// Causal self-attention over cached latents.
#[derive(Clone, Copy)]
pub struct LatentAttention {
    pub sizes: LatentSizes,
    /// Of the latent, and between the queries' two matrices.
    pub norm: Normalization,
    pub rotary: Rotary,
    /// Multiplies the scores.
    pub scale: f32,
}

impl LatentAttention {
    fn project_queries(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let LatentSizes { heads, query_rank, content, turned, .. } = self.sizes;
        let width = heads * (content + turned);
        let Some(rank) = query_rank else { return model.linear(x, "attn_q", width) };
        let narrow = model.linear(x, "attn_q_a", rank)?;
        let narrow = self.norm.apply(model, narrow, "attn_q_a_norm")?;
        model.linear(narrow, "attn_q_b", width)
    }
}

impl Block for LatentAttention {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let LatentSizes { heads, rank, content, turned, .. } = self.sizes;
        let both = model.linear(x, "attn_kv_a_mqa", rank + turned)?;
        let latent = model.graph.columns(both, 0..rank);
        let latent = self.norm.apply(model, latent, "attn_kv_a_norm")?;
        let position = model.graph.columns(both, rank..rank + turned);
        let position = self.rotary.apply(model, position, turned);
        let keys = model.graph.gather([(latent, 0..rank), (position, 0..turned)]);
        let keys = model.graph.named(keys, "keys");
        let shape = Heads { count: 1, key_width: rank + turned, value_width: rank };
        let cache = model.graph.latents(Pool::Paged { window: None }, shape, keys);

        let queries = self.project_queries(model, x)?;
        let [to_latent, to_value] = self.sizes.matrices(model, latent)?;
        let starts = (0..heads).map(|head| head * (content + turned));
        let contents = model.graph.gather(starts.clone().map(|start| (queries, start..start + content)));
        let contents = model.graph.block_linear(contents, to_latent);
        let positions =
            model.graph.gather(starts.map(|start| (queries, start + content..start + content + turned)));
        let positions = self.rotary.apply(model, positions, turned);
        let queries = model.graph.gather((0..heads).flat_map(|head| {
            [(contents, rank), (positions, turned)]
                .map(|(part, width)| (part, head * width..(head + 1) * width))
        }));
        let queries = model.graph.named(queries, "queries");

        let mixed = model.graph.attention(queries, Attention::new(cache, self.scale));
        let values = model.graph.block_linear(mixed, to_value);
        model.linear(values, "attn_output", model.info.width)
    }
}
