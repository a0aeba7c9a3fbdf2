//! Which layers have a window, in a GGUF file and in a checkpoint.

use oxherd_gguf::Value;

use crate::{
    Error,
    checkpoint::{Config, Mapping},
    keys::MAX_CONTEXT,
    loader::Loader,
};

/// How many places a row sees in a layer with a window.
pub const KEY: &str = "attention.sliding_window";
const PATTERN: &str = "attention.sliding_window_pattern";

/// Each layer's window. The pattern is a flag for each layer, or else a period whose last layer has none.
pub fn of_layers(model: &Loader, window: u32, usual_period: usize) -> Result<Vec<Option<u32>>, Error> {
    let keys = model.keys;
    let windowed = match keys.metadata.value(&keys.name(PATTERN)) {
        Some(Value::Array(_)) => keys.per_layer(PATTERN)?.unwrap_or_default(),
        _ => periodic(model.info.layers, keys.get(PATTERN)?.unwrap_or(usual_period)),
    };
    Ok(windowed.into_iter().map(|windowed| (windowed && window > 0).then_some(window)).collect())
}

/// Whether each of a checkpoint's layers has a window.
pub fn kinds(config: &Config, layers: usize, period: usize) -> Result<Vec<bool>, Error> {
    let key = "layer_types";
    let Some(kinds) = config.texts(key)? else { return Ok(periodic(layers, period)) };
    if kinds.len() != layers {
        return Err(Error::invalid(
            config.name(key),
            format!("a list of {}", kinds.len()),
            format!("a list of {layers}"),
        ));
    }
    let windowed = |kind| match kind {
        "sliding_attention" => Ok(true),
        "full_attention" => Ok(false),
        other => Err(Error::unsupported(config.name(key), format!("layers of kind {other:?}"))),
    };
    kinds.into_iter().map(windowed).collect()
}

/// Sets the window and the pattern.
pub fn import(
    config: &Config,
    map: &mut Mapping,
    windowed: &[bool],
    usual_window: usize,
) -> Result<(), Error> {
    let key = "sliding_window";
    if config.is_null(key) && windowed.contains(&true) {
        return Err(config.missing(key));
    }
    map.set(KEY, config.optional_size(key, MAX_CONTEXT)?.unwrap_or(usual_window) as u32);
    map.set(PATTERN, windowed.to_vec());
    Ok(())
}

/// With a period of zero, every layer has a window.
fn periodic(layers: usize, period: usize) -> Vec<bool> {
    (1..=layers).map(|number| !number.is_multiple_of(period)).collect()
}
