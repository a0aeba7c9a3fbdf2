//! Where checkpoints keep the recurrent blocks' options and tensors.

use super::{
    GROUPS, INNER, MAX_TAPS, RANK, STATE, TAPS,
    delta::{INTERVAL, RECURRENT_LAYERS, USUAL_INTERVAL, periodic},
};
use crate::{
    Error,
    checkpoint::{COLUMNS, Config, Mapping, ROWS, Source},
    keys::{MAX_HEAD_WIDTH, MAX_LAYERS, MAX_SIZE, check_size},
};

/// A state of fixed size sets no limit, so this is only the number that llama.cpp's files have.
const UNLIMITED_CONTEXT: u32 = 1 << 20;

/// A scan's rates of decay, from the logarithms of their sizes.
fn rates(logarithms: Source) -> Source {
    logarithms.map(|logarithm| -logarithm.exp())
}

impl Mapping {
    /// Sets the sizes of a model that has no attention, and returns its width and its number of layers.
    pub fn recurrent_sizes(&mut self, config: &Config) -> Result<(usize, usize), Error> {
        let width = config.size("hidden_size", MAX_SIZE)?;
        let layers = config.size("num_hidden_layers", MAX_LAYERS)?;
        self.set("embedding_length", width as u32);
        self.set("block_count", layers as u32);
        self.set("vocab_size", config.size("vocab_size", MAX_SIZE)? as u32);
        self.set("context_length", UNLIMITED_CONTEXT);
        self.set("attention.head_count", 0_u32);
        Ok((width, layers))
    }

    /// All that Mamba and Mamba-2 have in common. Returns the model's width and the inner one.
    pub fn state_space(
        &mut self,
        config: &Config,
        state: usize,
        tied: bool,
    ) -> Result<(usize, usize), Error> {
        config.refuse_activation_but(&["silu", "swish"])?;
        let (width, _) = self.recurrent_sizes(config)?;
        let inner = (config.positive("expand")?.unwrap_or(2.0) * width as f64) as usize;
        let inner = check_size(&format!("hidden_size times {}", config.name("expand")), inner, MAX_SIZE)?;
        let taps = config.optional_size("conv_kernel", MAX_TAPS)?.unwrap_or(4);
        let state = config.optional_size("state_size", MAX_HEAD_WIDTH)?.unwrap_or(state);
        for (key, size) in [(INNER, inner), (TAPS, taps), (STATE, state), ("feed_forward_length", 0)] {
            self.set(key, size as u32);
        }
        let epsilon = config.number("layer_norm_epsilon")?.unwrap_or(1e-5);
        self.set("attention.layer_norm_rms_epsilon", epsilon as f32);

        let mixer = |name: &str| format!("backbone.layers.#.mixer.{name}");
        let bias = config.flag("use_bias", false)?;
        self.weight("token_embd", "backbone.embeddings");
        self.weight("blk.#.attn_norm", "backbone.layers.#.norm");
        self.linear("blk.#.ssm_in", &mixer("in_proj"), bias);
        self.linear("blk.#.ssm_conv1d", &mixer("conv1d"), true);
        if !config.flag("use_conv_bias", true)? {
            // llama.cpp needs the tensor.
            let zeros = Source::stored(mixer("conv1d.weight")).take(COLUMNS, taps, 0..1).map(|_| 0.0);
            self.tensor("blk.#.ssm_conv1d.bias", zeros);
        }
        self.tensor("blk.#.ssm_a", rates(Source::stored(mixer("A_log"))));
        self.tensor("blk.#.ssm_d", Source::stored(mixer("D")));
        self.linear("blk.#.ssm_out", &mixer("out_proj"), bias);
        self.weight("output_norm", "backbone.norm_f");
        self.output("lm_head", config.flag("tie_word_embeddings", tied)?);
        self.alias("backbone.embeddings.", "backbone.embedding.");
        self.alias("backbone.", "model.backbone.");
        self.alias("lm_head.", "model.lm_head.");
        Ok((width, inner))
    }

    /// Says which layers have the gated delta rule.
    fn recurrent_layers(
        &mut self,
        config: &Config,
        layers: usize,
        attention: &[&str],
    ) -> Result<Vec<bool>, Error> {
        let interval = config.optional_size(INTERVAL, MAX_SIZE)?.unwrap_or(USUAL_INTERVAL);
        self.set(INTERVAL, interval as u32);
        let Some(types) = config.texts("layer_types")? else { return Ok(periodic(layers, interval)) };
        if types.len() != layers {
            let found = format!("a list of {}", types.len());
            return Err(Error::invalid(config.name("layer_types"), found, format!("a list of {layers}")));
        }
        let recurrent = types.into_iter().map(|kind| match kind {
            "linear_attention" => Ok(true),
            _ if attention.contains(&kind) => Ok(false),
            _ => Err(Error::unsupported(config.name("layer_types"), format!("layers of kind {kind:.60}"))),
        });
        let recurrent = recurrent.collect::<Result<Vec<_>, _>>()?;
        self.set(RECURRENT_LAYERS, recurrent.clone());
        Ok(recurrent)
    }

    /// The keys of [`GatedDelta`](super::GatedDelta), and its tensors under `model.layers.#.linear_attn`.
    /// `attention` has the other `layer_types` that are known.
    pub fn gated_delta(&mut self, config: &Config, layers: usize, attention: &[&str]) -> Result<(), Error> {
        let recurrent = self.recurrent_layers(config, layers, attention)?;
        let size = |key, max, default| Ok::<_, Error>(config.optional_size(key, max)?.unwrap_or(default));
        let groups = size("linear_num_key_heads", MAX_SIZE, 16)?;
        let heads = size("linear_num_value_heads", MAX_SIZE, 32)?;
        let key_width = size("linear_key_head_dim", MAX_HEAD_WIDTH, 128)?;
        let value_width = size("linear_value_head_dim", MAX_HEAD_WIDTH, 128)?;
        if !heads.is_multiple_of(groups) {
            let expected = format!("a divisor of the {heads} value heads");
            return Err(Error::invalid(config.name("linear_num_key_heads"), groups, expected));
        }
        let inner = format!("linear_num_value_heads times {}", config.name("linear_value_head_dim"));
        let inner = check_size(&inner, heads * value_width, MAX_SIZE)?;
        let taps = size("linear_conv_kernel_dim", MAX_TAPS, 4)?;
        for (key, size) in [(INNER, inner), (RANK, heads), (GROUPS, groups), (STATE, key_width), (TAPS, taps)]
        {
            self.set(key, size as u32);
        }

        // Heads that share a key are neighbours in a checkpoint, and `groups` apart in GGUF. This reorders
        // an axis that has `before` other places and then `width` for each head.
        let tiled = |source: Source, axis, before: usize, width: usize| {
            let len = before + heads * width;
            source.pick(axis, len, len, move |place| {
                let Some(offset) = place.checked_sub(before) else { return place };
                let head = offset / width;
                before + (head % groups * (heads / groups) + head / groups) * width + offset % width
            })
        };
        let stored = |name: &str| Source::stored(format!("model.layers.#.linear_attn.{name}"));
        let keys = 2 * groups * key_width;
        let convolution = stored("conv1d.weight").reshape(&[keys + inner, taps]);
        // A layer with attention would take this name for its own stacked matrices.
        for layer in (0..layers).filter(|&layer| recurrent[layer]) {
            let source = tiled(stored("in_proj_qkv.weight"), ROWS, keys, value_width);
            self.tensor(&format!("blk.{layer}.attn_qkv.weight"), source);
        }
        for (name, source) in [
            ("attn_gate.weight", tiled(stored("in_proj_z.weight"), ROWS, 0, value_width)),
            ("ssm_beta.weight", tiled(stored("in_proj_b.weight"), ROWS, 0, 1)),
            ("ssm_alpha.weight", tiled(stored("in_proj_a.weight"), ROWS, 0, 1)),
            ("ssm_dt.bias", tiled(stored("dt_bias"), COLUMNS, 0, 1)),
            ("ssm_a", rates(tiled(stored("A_log"), COLUMNS, 0, 1))),
            ("ssm_conv1d.weight", tiled(convolution, ROWS, keys, value_width)),
            ("ssm_norm.weight", stored("norm.weight")),
            ("ssm_out.weight", tiled(stored("out_proj.weight"), COLUMNS, 0, value_width)),
        ] {
            self.tensor(&format!("blk.#.{name}"), source);
        }
        Ok(())
    }
}
