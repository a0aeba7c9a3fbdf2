//! Attention to the blocks of keys that a small second attention ranks highest.

use oxherd_graph::{Heads, Indexer, Pool, ValueId, WeightId};

use crate::{
    Error,
    blocks::{Attention, Block, Normalization, Rotary},
    checkpoint::{Config, Mapping, ROWS, Source},
    keys::{MAX_HEAD_WIDTH, MAX_SIZE, check_size},
    loader::Loader,
};

const RATIOS: &str = "attention.compress_ratios";
const MAX_BLOCK: usize = 256;
const MAX_HEADS: usize = 256;
const HEADS: &str = "attention.indexer.head_count";
const WIDTH: &str = "attention.indexer.key_length";
const BUDGET: &str = "attention.indexer.top_k";

/// What the layers' indexers share. A block's key is the mean of its places' keys, normalized and then
/// turned to its first place's position.
#[derive(Clone, Copy)]
pub struct Indexers {
    heads: usize,
    width: usize,
    block: usize,
    kept: usize,
    norm: Normalization,
    rotary: Rotary,
    /// For each row, the angles of the first place of a block that ends there.
    block_rotary: Rotary,
    /// Taps that give the mean of a block that ends at each row.
    mean: WeightId,
}

impl Indexers {
    /// For each layer, its indexer if it has one.
    pub fn each(model: &mut Loader, norm: Normalization, rotary: Rotary) -> Result<Vec<Option<Self>>, Error> {
        let keys = model.keys;
        let ratios = keys.per_layer::<usize>(RATIOS)?.unwrap_or_else(|| vec![0; model.info.layers]);
        let Some(&block) = ratios.iter().find(|&&ratio| ratio > 0) else {
            return Ok(vec![None; ratios.len()]);
        };
        check_size(&keys.name(RATIOS), block, MAX_BLOCK)?;
        if ratios.iter().any(|&ratio| ratio != 0 && ratio != block) {
            return Err(Error::unsupported(keys.name(RATIOS), "blocks of several sizes"));
        }
        let budget = keys.size(BUDGET, MAX_SIZE)?;
        if !budget.is_multiple_of(block) {
            return Err(Error::invalid(keys.name(BUDGET), budget, format!("whole blocks of {block}")));
        }
        let heads = keys.size(HEADS, MAX_HEADS)?;
        let width = keys.size(WIDTH, MAX_HEAD_WIDTH)?;

        let mean = model.constant("indexer.mean", &[block, width], &vec![1.0 / block as f32; block * width]);
        let turned = model.graph.width(rotary.angles);
        let oldest: Vec<f32> = (0..block * turned).map(|tap| f32::from(tap % block == 0)).collect();
        let oldest = model.constant("indexer.oldest", &[block, turned], &oldest);
        let block_rotary =
            Rotary { angles: model.graph.convolve(rotary.angles, oldest, 1, None, None), ..rotary };
        let indexers = Self { heads, width, block, kept: budget / block, norm, rotary, block_rotary, mean };
        Ok(ratios.iter().map(|&ratio| (ratio > 0).then_some(indexers)).collect())
    }

    /// Stores one layer's block keys, and returns its queries with the op's settings.
    fn index(&self, model: &mut Loader, x: ValueId) -> Result<(ValueId, Indexer), Error> {
        let Self { heads, width, block, kept, norm, .. } = *self;
        let queries = model.linear(x, "indexer.q_proj", heads * width)?;
        let queries = norm.per_head(model, queries, "indexer.q_norm", width)?;
        let queries = self.rotary.apply(model, queries, width);

        let keys = model.linear(x, "indexer.k_proj", width)?;
        let keys = model.graph.convolve(keys, self.mean, 1, None, None);
        let keys = norm.apply(model, keys, "indexer.k_norm")?;
        let keys = self.block_rotary.apply(model, keys, width);
        let state = model
            .graph
            .cache(Pool::Paged { window: None }, Heads { count: 1, key_width: width, value_width: 1 });
        let unread = model.graph.columns(keys, 0..1);
        model.graph.store(state, keys, unread);
        Ok((queries, Indexer { state, block, kept }))
    }
}

/// An attention with no window, sinks or bias. With no indexer it sees every place.
pub struct IndexedAttention {
    pub attention: Attention,
    pub indexers: Option<Indexers>,
}

impl Block for IndexedAttention {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let attention = &self.attention;
        let Some(indexers) = self.indexers else {
            model.skip("indexer.");
            return attention.apply(model, x);
        };
        let projected = attention.project(model, x)?;
        let prepared = attention.prepare(model, projected)?;
        let (index_queries, indexer) = indexers.index(model, x)?;
        let cache = attention.declare_cache(model);
        if let Some([keys, values]) = prepared.keys_values {
            model.graph.store(cache, keys, values);
        }
        let op = oxherd_graph::Attention::new(cache, attention.scale);
        let mixed = model.graph.indexed_attention([prepared.queries, index_queries], op, indexer);
        attention.output(model, mixed, prepared.gate)
    }
}

/// Sets the keys, and takes apart the one matrix that makes an indexer's queries and key.
pub fn import(config: &Config, map: &mut Mapping, layers: usize) -> Result<(), Error> {
    config.refuse_factor("indexer_kv_heads", "an indexer with several key heads")?;
    let (heads, width) =
        (config.size("indexer_n_heads", MAX_HEADS)?, config.size("indexer_head_dim", MAX_HEAD_WIDTH)?);
    map.set(HEADS, heads as u32);
    map.set(WIDTH, width as u32);
    map.set(BUDGET, config.size("indexer_budget", MAX_SIZE)? as u32);
    let (block, kinds) =
        (config.size("indexer_compress_ratio", MAX_BLOCK)? as u32, config.texts("layer_types")?);
    let interval = config.optional_size("full_attention_interval", MAX_SIZE)?.unwrap_or(4);
    let attends = |layer: usize| match &kinds {
        Some(kinds) => kinds.get(layer) != Some(&"linear_attention"),
        None => (layer + 1).is_multiple_of(interval),
    };
    map.set(RATIOS, (0..layers).map(|layer| if attends(layer) { block } else { 0 }).collect::<Vec<_>>());

    let both = Source::stored("model.layers.#.self_attn.indexer.index_qk_proj.weight");
    let (queries, all) = (heads * width, (heads + 1) * width);
    map.tensor("blk.#.indexer.q_proj.weight", both.clone().take(ROWS, all, 0..queries));
    map.tensor("blk.#.indexer.k_proj.weight", both.take(ROWS, all, queries..all));
    Ok(())
}
