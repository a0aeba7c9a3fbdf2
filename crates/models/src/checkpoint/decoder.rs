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
    /// `None` for the width divided among the heads.
    pub head_width: Option<usize>,
    /// The default `partial_rotary_factor`. `None` for a class that turns whole heads only.
    pub rotary_fraction: Option<f64>,
    pub epsilon: f64,
    pub rotary_base: f64,
}

impl Defaults {
    pub const LLAMA: Self = Self {
        context: 2048,
        key_value_heads: None,
        head_width: None,
        rotary_fraction: None,
        epsilon: 1e-6,
        rotary_base: 10_000.0,
    };
}

/// What an architecture may need of the common options.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// How many positions the model reaches.
    pub context: usize,
    pub width: usize,
    pub layers: usize,
    pub heads: usize,
    pub key_value_heads: usize,
    pub head_width: usize,
}

impl Mapping {
    /// Sets the sizes, the norm's epsilon and the rotary keys.
    pub fn decoder(&mut self, config: &Config, defaults: &Defaults) -> Result<Sizes, Error> {
        config.refuse_unless("is_causal", true, "attention that is not causal")?;
        config.refuse_unless("use_bidirectional_attention", false, "attention that is not causal")?;
        let sizes = self.sizes(config, defaults)?;
        self.rotary(config, defaults, &sizes).map(|()| sizes)
    }

    /// Sets the sizes and the norm's epsilon. `feed_forward_length` is set where there is an `intermediate_size`.
    pub fn sizes(&mut self, config: &Config, defaults: &Defaults) -> Result<Sizes, Error> {
        let layers = config.size("num_hidden_layers", MAX_LAYERS)?;
        let width = config.size("hidden_size", MAX_SIZE)?;
        let heads = config.size("num_attention_heads", MAX_SIZE)?;
        let key_value_heads = config
            .optional_size("num_key_value_heads", MAX_SIZE)?
            .or(defaults.key_value_heads)
            .unwrap_or(heads);
        let context =
            config.optional_size("max_position_embeddings", MAX_CONTEXT)?.unwrap_or(defaults.context);
        let head_width = match config.optional_size("head_dim", MAX_HEAD_WIDTH)?.or(defaults.head_width) {
            Some(head_width) => head_width,
            None if width.is_multiple_of(heads) && width / heads <= MAX_HEAD_WIDTH => width / heads,
            None => {
                let expected =
                    format!("a divisor of hidden_size, {width}, that leaves at most {MAX_HEAD_WIDTH}");
                return Err(Error::invalid(config.name("num_attention_heads"), heads, expected));
            }
        };
        for (key, size) in [
            ("block_count", layers),
            ("context_length", context),
            ("embedding_length", width),
            ("attention.head_count", heads),
            ("attention.head_count_kv", key_value_heads),
            ("attention.key_length", head_width),
            ("attention.value_length", head_width),
            ("vocab_size", config.size("vocab_size", MAX_SIZE)?),
            ("rope.dimension_count", head_width),
        ] {
            self.set(key, size as u32);
        }
        if let Some(inner) = config.optional_size("intermediate_size", MAX_SIZE)? {
            self.set("feed_forward_length", inner as u32);
        }
        let epsilon = config.number("rms_norm_eps")?.unwrap_or(defaults.epsilon);
        self.set("attention.layer_norm_rms_epsilon", epsilon as f32);
        Ok(Sizes { context, width, layers, heads, key_value_heads, head_width })
    }

    /// The names that most decoders share with Llama: the embedding, the final norm, the output, a
    /// layer's two norms, attention and a gated feed-forward. A model asks only for those that it has,
    /// and a later mapping replaces an earlier one.
    pub fn llama_names(&mut self, attention_bias: bool, feed_forward_bias: bool, tied: bool) {
        self.weight("token_embd", "model.embed_tokens");
        self.weight("blk.#.attn_norm", "model.layers.#.input_layernorm");
        self.weight("blk.#.ffn_norm", "model.layers.#.post_attention_layernorm");
        for (name, stored) in [("q", "q"), ("k", "k"), ("v", "v"), ("output", "o")] {
            self.linear(
                &format!("blk.#.attn_{name}"),
                &format!("model.layers.#.self_attn.{stored}_proj"),
                attention_bias,
            );
        }
        for name in ["q", "k"] {
            self.weight(&format!("blk.#.attn_{name}_norm"), &format!("model.layers.#.self_attn.{name}_norm"));
        }
        for name in ["gate", "up", "down"] {
            self.linear(
                &format!("blk.#.ffn_{name}"),
                &format!("model.layers.#.mlp.{name}_proj"),
                feed_forward_bias,
            );
        }
        self.weight("output_norm", "model.norm");
        self.output("lm_head", tied);
        self.skip(".rotary_emb.inv_freq");
    }
}
