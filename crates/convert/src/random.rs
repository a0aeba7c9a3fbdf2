//! Models with seeded random weights, for tests and for timing.

use std::{ops::ControlFlow, path::Path};

use oxherd_gguf::{TensorInfo, Writer};
use oxherd_models::checkpoint::{Entry, Source};
use oxherd_quant::{DataType, decode, encode, random_blocks_of_size};

use crate::{Error, files, job::PIECE, mix::Types, parallel, plan, view::size};

/// Above any model that has been published.
const MAX_BYTES: u64 = 1 << 43;
/// The deviation of an embedding, and so of the stream that the first layer gets.
const STREAM: f32 = 1.0 / 8.0;
/// The matrices that add to the stream. They add no more than a token put there, so that rows stay unlike one
/// another at any depth, and routers spread them over all the experts.
const WRITERS: [&str; 5] = ["attn_output", "ffn_down", "ssm_out", "time_mix_output", "channel_mix_value"];

/// Writes a model with random weights, which appears whole or not at all. A seed always gives the same bytes.
///
/// `config` is a `config.json`, or a folder with one, whose tokenizer the model then gets. `progress` is told
/// the bytes written so far and in all. Breaking cancels.
pub fn random(
    config: &Path,
    output: &Path,
    types: &Types,
    seed: u64,
    progress: &mut dyn FnMut(u64, u64) -> ControlFlow<()>,
) -> Result<(), Error> {
    let folder = config.is_dir().then_some(config);
    let recipe = match folder {
        Some(folder) => plan::recipe(folder)?,
        None => oxherd_models::checkpoint::Recipe::new(&files::read_json(config)?, &|_| Ok(None))?,
    };
    files::refuse_overwriting(&folder.map_or_else(|| vec![config.to_owned()], files::side_inputs), [output])?;
    // What is optional is a bias that the configuration asks for, or a matrix that it ties.
    let entries: Vec<_> =
        recipe.tensors.iter().filter(|entry| entry.required || entry.name != "output.weight").collect();
    let describe = |entry: &Entry, data_type| TensorInfo {
        name: entry.name.clone(),
        data_type,
        shape: entry.shape.clone(),
    };
    let unrounded: Vec<_> = entries
        .iter()
        .map(|entry| describe(entry, if entry.exact { DataType::F32 } else { DataType::F16 }))
        .collect();
    let rounded = entries.iter().map(|entry| entry.is_quantizable());
    let (mix, candidates) = (types.mix, unrounded.iter().zip(rounded).collect::<Vec<_>>());
    let choices = types.choose(&recipe.metadata, &candidates, mix.needs_importance())?;
    let tensors = || entries.iter().copied().zip(choices.iter().map(|choice| choice.data_type));
    let len = |entry: &Entry| entry.shape.iter().product::<usize>();
    let total = tensors()
        .fold(0_u64, |total, (entry, data_type)| total.saturating_add(size(data_type, len(entry)) as u64));
    if total > MAX_BYTES {
        return Err(Error::TooLarge { size: total, limit: MAX_BYTES });
    }

    let metadata = plan::metadata(&recipe, folder, Some(format!("random (seed {seed})")), mix)?;
    let infos = tensors().map(|(entry, data_type)| describe(entry, data_type)).collect();
    let mut writer = Writer::create(output, &metadata, infos)?;
    let mut done = 0;
    for (entry, data_type) in tensors() {
        let starts: Vec<usize> = (0..len(entry)).step_by(PIECE).collect();
        let make = |&start: &usize| {
            piece(entry, data_type, start, PIECE.min(len(entry) - start), seed)
                .map_err(|error| Error::tensor(&entry.name, error))
        };
        parallel::in_order(None, &starts, make, |bytes| {
            writer.write(&bytes)?;
            done += bytes.len() as u64;
            if progress(done, total).is_break() { Err(Error::Cancelled) } else { Ok(()) }
        })?;
    }
    Ok(writer.finish()?)
}

fn piece(
    entry: &Entry,
    data_type: DataType,
    start: usize,
    len: usize,
    seed: u64,
) -> Result<Vec<u8>, oxherd_quant::Error> {
    if let Source::Computed(values) = &entry.source {
        return recode(data_type, values.iter().skip(start).take(len).copied());
    }
    let bytes = seed.to_le_bytes().into_iter().chain(entry.name.bytes()).chain((start as u64).to_le_bytes());
    let seed = bytes
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
    if entry.typical == 0.0 || data_type.block_len() > 1 {
        return random_blocks_of_size(data_type, len, seed, deviation(entry));
    }
    let mut drawn = vec![0.0; len];
    decode(DataType::F32, &random_blocks_of_size(DataType::F32, len, seed, deviation(entry))?, &mut drawn)?;
    recode(data_type, drawn.into_iter().map(|value| entry.typical + value))
}

fn deviation(entry: &Entry) -> f32 {
    let keeps_size = (entry.shape[0] as f32).sqrt().recip();
    match entry.name.as_str() {
        _ if entry.typical != 0.0 => entry.typical.abs() / 32.0,
        // A bias of any size would make some experts more popular than others.
        name if name.ends_with(".bias") || entry.shape.len() == 1 => 1.0 / 1024.0,
        name if name.contains("_embd.") => STREAM,
        name if WRITERS.iter().any(|writer| name.contains(writer)) => STREAM * keeps_size,
        _ => keeps_size,
    }
}

fn recode(data_type: DataType, values: impl Iterator<Item = f32>) -> Result<Vec<u8>, oxherd_quant::Error> {
    let values: Vec<f32> = values.collect();
    let mut bytes = vec![0; size(data_type, values.len())];
    encode(data_type, &values, &mut bytes).map(|()| bytes)
}
