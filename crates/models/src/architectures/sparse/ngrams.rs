//! An embedding of the latest n-grams, which one layer adds to the streams.

use oxherd_graph::{Activation, NGramHead, NGrams, ValueId, WeightId};

use super::streams::Streams;
use crate::{
    Error,
    checkpoint::{Config, Mapping, ROWS, Source},
    keys::{MAX_HEAD_WIDTH, MAX_SIZE, check_size},
    loader::Loader,
};

const LAYERS: &str = "ple.layers";
const LENGTH: &str = "ple.ngram_size";
const HEADS: &str = "ple.heads_per_ngram";
const TAPS: &str = "ple.conv_kernel";
const MULTIPLIERS: &str = "ple.layer_multipliers";
const OFFSETS: &str = "ple.head_offsets";
const SIZES: &str = "ple.head_vocab_sizes";
const BOUNDARY: &str = "ple.eos_token_id";
const IMAGE: &str = "ple.image_token_id";
const HEAD_WIDTH: &str = "embedding_length_per_layer_input";
/// The table's rows with its padding. Only our converter writes it, to know the shape before any tensor.
const PADDED_ROWS: &str = "ple.table_rows";
const TABLE: &str = "per_layer_token_embd.weight";

const MAX_LENGTH: usize = 16;
const MAX_HEADS: usize = 256;
const MAX_TAPS: usize = 64;
const MAX_ROWS: usize = i32::MAX as usize;

/// The embedding of each row, and the layer that takes it.
pub struct NGramEmbedding {
    pub layer: usize,
    embedding: ValueId,
    length: usize,
    taps: usize,
}

impl NGramEmbedding {
    pub fn new(model: &mut Loader) -> Result<Option<Self>, Error> {
        let keys = model.keys;
        let layer = match keys.get::<Vec<usize>>(LAYERS)?.unwrap_or_default()[..] {
            [] => return Ok(None),
            [layer] if layer < model.info.layers => layer,
            [layer] => {
                return Err(Error::invalid(keys.name(LAYERS), layer, format!("below {}", model.info.layers)));
            }
            _ => return Err(Error::unsupported(keys.name(LAYERS), "n-grams in more than one layer")),
        };
        let (length, each) = (keys.size(LENGTH, MAX_LENGTH)?, keys.size(HEADS, MAX_HEADS)?);
        if length < 2 {
            return Err(Error::invalid(keys.name(LENGTH), length, "at least 2"));
        }
        let list = |key, count: usize| {
            let list: Vec<u64> = keys.require(key)?;
            let short = || Error::invalid(format!("the length of {}", keys.name(key)), list.len(), count);
            list.get(..count).map(<[u64]>::to_vec).ok_or_else(short)
        };
        let count = (length - 1) * each;
        let mut heads = Vec::new();
        for (index, (start, size)) in list(OFFSETS, count)?.into_iter().zip(list(SIZES, count)?).enumerate() {
            let size = check_size(&keys.name(SIZES), size as usize, MAX_ROWS)?;
            let end = check_size(&keys.name(OFFSETS), size.saturating_add(start as usize), MAX_ROWS)?;
            heads.push(NGramHead { length: 2 + index / each, rows: end - size..end });
        }
        let rows =
            heads.iter().map(|head| head.rows.end).chain(keys.optional_size(PADDED_ROWS, MAX_ROWS)?).max();
        let table = table(model, keys.size(HEAD_WIDTH, MAX_HEAD_WIDTH)?, rows.unwrap_or(1))?;
        let boundary = keys.require(BOUNDARY)?;
        let vector_token = keys.get(IMAGE)?.filter(|&token| token != 0).unwrap_or(boundary);
        let multipliers = list(MULTIPLIERS, length)?;
        let mut embedding = model.graph.n_grams(NGrams { table, multipliers, heads, boundary, vector_token });
        if let Some(scale) = model.optional_weight("per_layer_token_embd.scale", &[1])? {
            embedding = model.graph.affine(embedding, Some(scale), None);
        }
        Ok(Some(Self { layer, embedding, length, taps: keys.size(TAPS, MAX_TAPS)? }))
    }

    /// Adds the embedding's value to each stream as far as the stream matches its key, and a convolution
    /// of that.
    pub fn apply(&self, model: &mut Loader, streams: &Streams, x: ValueId) -> Result<ValueId, Error> {
        let (width, all) = (model.info.width, streams.count * model.info.width);
        let keys = model.linear(self.embedding, "ple_key", all)?;
        let keys = streams.normalize(model, keys, "ple_norm_key")?;
        let queries = streams.normalize(model, x, "ple_norm_query")?;
        let products = model.graph.multiply(keys, queries);
        let scores = model.graph.sum_runs(products, width);
        let scores = model.graph.scale(scores, (width as f32).sqrt().recip());
        let scores = model.graph.activate(Activation::SignedRoot { floor: 1e-6 }, scores);
        let gates = model.graph.activate(Activation::Sigmoid, scores);

        let value = model.linear(self.embedding, "ple_value", width)?;
        let values = streams.repeat(model, value);
        let gated = model.graph.multiply(values, gates);
        let normalized = streams.normalize(model, gated, "ple_norm_conv")?;
        let taps = model.weight("ple_conv1d.weight", &[self.taps, all])?;
        let convolved = model.graph.convolve(normalized, taps, self.length, None, Some(Activation::Silu));
        let change = model.graph.add(gated, convolved);
        Ok(model.graph.add(x, change))
    }
}

/// The table, which may have rows of padding after those that the heads use.
fn table(model: &mut Loader, width: usize, rows: usize) -> Result<WeightId, Error> {
    match model.weight(TABLE, &[width, rows]) {
        Err(Error::TensorShape { found, .. }) if found.get(1).is_some_and(|&found| found > rows) => {
            model.weight(TABLE, &[width, found[1]])
        }
        table => table,
    }
}

/// Sets the keys, and maps the table. The hash's constants follow from the options, as they do when
/// transformers makes the checkpoint.
pub fn import(whole: &Config, map: &mut Mapping, width: usize) -> Result<(), Error> {
    let config = &whole.text_model()?;
    let layer = match config.counts("ple_layer_ids")?.unwrap_or_default()[..] {
        [] => return Ok(()),
        [number] => check_size(&config.name("ple_layer_ids"), number, MAX_SIZE)? - 1,
        _ => return config.refuse("ple_layer_ids", "n-grams in more than one layer"),
    };
    let size = |key, max, default| config.optional_size(key, max).map(|size| size.unwrap_or(default));
    let (length, each) = (size("ngram_size", MAX_LENGTH, 3)?, size("heads_per_ngram", MAX_HEADS, 8)?);
    let (heads, total_width) = ((length - 1) * each, size("ple_embed_dim", MAX_SIZE, width)?);
    if !total_width.is_multiple_of(heads) {
        let expected = format!("a multiple of the {heads} n-gram heads");
        return Err(Error::invalid(config.name("ple_embed_dim"), total_width, expected));
    }
    let least = size("ngram_vocab_size_base", MAX_ROWS / heads, 20_000_000)? as u64;
    let sizes: Vec<u64> = (least..).filter(|&size| is_prime(size)).take(heads).collect();
    let offsets: Vec<u64> = (0..heads).map(|head| sizes[..head].iter().sum()).collect();
    let multiple = size("make_ngram_vocab_size_divisible_by", MAX_SIZE, 128)?;
    let rows = sizes.iter().sum::<u64>().next_multiple_of(multiple as u64);
    let vocabulary = config.size("vocab_size", MAX_SIZE)?;
    let seed = config.typed("seed", "a whole number", serde_json::Value::as_i64)?.unwrap_or(1234);
    let first_token = |ids: &serde_json::Value| u32::try_from(ids.get(0).unwrap_or(ids).as_u64()?).ok();
    let boundary = config.typed("eos_token_id", "a token or a list of tokens", first_token)?;

    map.set(LAYERS, vec![layer as u32]);
    map.set(LENGTH, length as u32);
    map.set(HEADS, each as u32);
    map.set(TAPS, size("ple_conv_kernel_size", MAX_TAPS, 4)? as u32);
    map.set(BOUNDARY, boundary.ok_or_else(|| config.missing("eos_token_id"))?);
    map.set(HEAD_WIDTH, (total_width / heads) as u32);
    map.set(MULTIPLIERS, multipliers(seed.cast_unsigned(), length, vocabulary));
    map.set(OFFSETS, offsets);
    map.set(SIZES, sizes);
    map.set(PADDED_ROWS, rows);
    if let Some(token) = whole.count("image_token_id", MAX_SIZE)? {
        map.set(IMAGE, token as u32);
    }

    let stored = format!("model.layers.{layer}.ple.ple_embedding.ngram_embedding");
    let shards = 0..size("split_ngram_parts", 1 << 16, 512)?;
    let shards = shards.map(|index| Source::stored(format!("{stored}.shard_{index}.weight")));
    map.tensor(TABLE, Source::join(ROWS, shards).or(Source::stored(format!("{stored}.weight"))));
    for constants in [".layer_multipliers", ".ngram_heads_offsets", ".ngram_heads_vocab_sizes"] {
        map.skip(constants);
    }
    map.weight("blk.#.ple_key", "model.layers.#.ple.key_proj");
    map.weight("blk.#.ple_value", "model.layers.#.ple.value_proj");
    map.weight("blk.#.ple_conv1d", "model.layers.#.ple.conv1d");
    Ok(())
}

fn is_prime(number: u64) -> bool {
    number > 1 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

/// Odd numbers from SplitMix64, small enough that no product with a token passes 2^63.
fn multipliers(seed: u64, count: usize, vocabulary: usize) -> Vec<u64> {
    let choices = i64::MAX as u64 / vocabulary as u64 / 2;
    // The generator's second output comes first.
    let states = (2..).map(|step| seed.wrapping_add(0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(step)));
    let random = states.map(|x| {
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    });
    random.take(count).map(|x| 2 * (x % choices) + 1).collect()
}
