//! The options that transformers' decoders have in common.

use super::{Config, Mapping};
use crate::{
    Error,
    keys::{MAX_CONTEXT, MAX_HEAD_WIDTH, MAX_LAYERS, MAX_SIZE},
};

/// What a transformers class assumes for the options that a checkpoint leaves out.
pub struct Defaults {
    pub context: usize,
    /// `None` for as many as there are query heads.
    pub key_value_heads: Option<usize>,
    pub epsilon: f64,
    pub rotary_base: f64,
}

impl Defaults {
    pub const LLAMA: Self =
        Self { context: 2048, key_value_heads: None, epsilon: 1e-6, rotary_base: 10_000.0 };
}

/// What an architecture may need of the common options.
pub struct Sizes {
    /// How many positions the model reaches.
    pub context: usize,
    pub head_width: usize,
}

impl Mapping {
    /// Sets the sizes, the norm's epsilon and the rotary keys.
    pub fn decoder(&mut self, config: &Config, defaults: &Defaults) -> Result<Sizes, Error> {
        for (key, causal) in [("is_causal", true), ("use_bidirectional_attention", false)] {
            if config.flag(key, causal)? != causal {
                config.refuse(key, "attention that is not causal")?;
            }
        }
        let width = config.size("hidden_size", MAX_SIZE)?;
        let heads = config.size("num_attention_heads", MAX_SIZE)?;
        let key_value_heads =
            config.optional_size("num_key_value_heads", MAX_SIZE)?.or(defaults.key_value_heads);
        let context =
            config.optional_size("max_position_embeddings", MAX_CONTEXT)?.unwrap_or(defaults.context);
        let head_width = match config.optional_size("head_dim", MAX_HEAD_WIDTH)? {
            Some(head_width) => head_width,
            None if width.is_multiple_of(heads) && width / heads <= MAX_HEAD_WIDTH => width / heads,
            None => {
                let expected =
                    format!("a divisor of hidden_size, {width}, that leaves at most {MAX_HEAD_WIDTH}");
                return Err(Error::invalid(config.name("num_attention_heads"), heads, expected));
            }
        };
        for (key, size) in [
            ("block_count", config.size("num_hidden_layers", MAX_LAYERS)?),
            ("context_length", context),
            ("embedding_length", width),
            ("feed_forward_length", config.size("intermediate_size", MAX_SIZE)?),
            ("attention.head_count", heads),
            ("attention.head_count_kv", key_value_heads.unwrap_or(heads)),
            ("attention.key_length", head_width),
            ("attention.value_length", head_width),
            ("vocab_size", config.size("vocab_size", MAX_SIZE)?),
            ("rope.dimension_count", head_width),
        ] {
            self.set(key, size as u32);
        }
        let epsilon = config.number("rms_norm_eps")?.unwrap_or(defaults.epsilon);
        self.set("attention.layer_norm_rms_epsilon", epsilon as f32);
        let sizes = Sizes { context, head_width };
        self.rotary(config, defaults.rotary_base, &sizes)?;
        Ok(sizes)
    }
}
