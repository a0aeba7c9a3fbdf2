//! Mamba and FalconMamba.

use super::Architecture;
use crate::{
    Error,
    blocks::{Decoder, Layer, Normalization, recurrent::Mamba},
    checkpoint::{Config, Mapping},
    keys::MAX_SIZE,
    loader::Loader,
};

pub const ARCHITECTURE: Architecture = Architecture {
    name: "mamba",
    build,
    classes: &[
        ("MambaForCausalLM", "mamba"),
        ("MambaLMHeadModel", "mamba"),
        ("FalconMambaForCausalLM", "falcon_mamba"),
    ],
    import,
};

fn build(model: &mut Loader) -> Result<(), Error> {
    let (norm, mixer) = (Normalization::rms(model)?, Mamba::new(model)?);
    let layers = Layer::each(model, |_| Ok(Layer::mixer_only(norm, mixer)))?;
    Decoder::new(norm).build(model, &layers).map(drop)
}

fn import(config: &Config, map: &mut Mapping) -> Result<(), Error> {
    let (width, _) = map.state_space(config, 16, true)?;
    let rank = match config.get("time_step_rank") {
        Some(rank) if rank != "auto" => config.size("time_step_rank", MAX_SIZE)?,
        _ => width.div_ceil(16),
    };
    map.set("ssm.time_step_rank", rank as u32);
    let falcon = map.model_type == "falcon_mamba";
    map.set("ssm.dt_b_c_rms", falcon);
    if falcon {
        map.set("ssm.dt_b_c_rms_epsilon", config.positive("mixer_rms_eps")?.unwrap_or(1e-6) as f32);
    }
    map.weight("blk.#.ssm_x", "backbone.layers.#.mixer.x_proj");
    map.linear("blk.#.ssm_dt", "backbone.layers.#.mixer.dt_proj", true);
    Ok(())
}
