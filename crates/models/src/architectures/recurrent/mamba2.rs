//! Mamba-2 and Codestral Mamba.

use serde_json::Value;

use super::Architecture;
use crate::{
    Error,
    blocks::{Decoder, Layer, Normalization, recurrent::Mamba2},
    checkpoint::{Config, Mapping, Source},
    keys::MAX_SIZE,
    loader::Loader,
};

pub const ARCHITECTURE: Architecture =
    Architecture { name: "mamba2", build, classes: &[("Mamba2ForCausalLM", "mamba2")], import };

fn build(model: &mut Loader) -> Result<(), Error> {
    let (norm, mixer) = (Normalization::rms(model)?, Mamba2::new(model)?);
    let layers = Layer::each(model, |_| Ok(Layer::mixer_only(norm, mixer)))?;
    Decoder::new(norm).build(model, &layers).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let (_, inner) = map.state_space(config, 128, false)?;
    let head_width = config.optional_size("head_dim", MAX_SIZE)?.unwrap_or(64);
    let heads = config.optional_size("num_heads", MAX_SIZE)?.unwrap_or(inner / head_width);
    if heads * head_width != inner {
        let expected = format!("the inner width, {inner}, divided among the {heads} heads");
        return Err(Error::invalid(config.name("head_dim"), head_width, expected));
    }
    let groups = config.optional_size("n_groups", MAX_SIZE)?.unwrap_or(8);
    map.set("ssm.time_step_rank", heads as u32);
    map.set("ssm.group_count", groups as u32);
    if config.get("time_step_limit").is_some_and(|limits| !is_unbounded(limits)) {
        config.refuse("time_step_limit", "bounds on the time steps")?;
    }
    let stored = |name: &str| Source::stored(format!("backbone.layers.#.mixer.{name}"));
    map.tensor("blk.#.ssm_dt.bias", stored("dt_bias"));
    map.tensor("blk.#.ssm_norm.weight", stored("norm.weight").reshape(&[groups, inner / groups]));
    Ok(())
}

/// Whether the limits are zero and infinity, which JSON has no number for.
fn is_unbounded(limits: &Value) -> bool {
    let (lower, upper) = (&limits[0], &limits[1]);
    let infinite = upper["__float__"] == "Infinity"
        || upper == "Infinity"
        || upper.as_f64().is_some_and(|upper| upper >= f32::MAX.into());
    infinite && lower.as_f64().is_some_and(|lower| lower <= 0.0)
}
