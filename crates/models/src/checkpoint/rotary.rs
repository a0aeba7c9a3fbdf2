//! transformers' rotary options, in their old and new spellings.

use std::f64::consts::TAU;

use super::{Config, Defaults, Mapping, decoder::Sizes};
use crate::{Error, blocks::rotary::yarn_magnitude, keys::MAX_CONTEXT};

const ORIGINAL: &str = "original_max_position_embeddings";

impl Mapping {
    /// Sets the rotary keys, for heads of `sizes.head_width`.
    pub fn rotary(&mut self, config: &Config, defaults: &Defaults, sizes: &Sizes) -> Result<(), Error> {
        // transformers prefers the old section where a checkpoint has both.
        let section = config.section("rope_scaling")?.or(config.section("rope_parameters")?);
        self.rotary_from(config, section, defaults, sizes)
    }

    /// Like [`rotary`](Self::rotary), from a section that the caller picks, such as one kind of layer's.
    pub fn rotary_from(
        &mut self,
        config: &Config,
        section: Option<Config>,
        defaults: &Defaults,
        sizes: &Sizes,
    ) -> Result<(), Error> {
        let (mut base, mut fraction, partial) =
            (defaults.rotary_base, defaults.rotary_fraction, "partial_rotary_factor");
        for options in [Some(config), section.as_ref()].into_iter().flatten() {
            match fraction {
                Some(_) => fraction = options.positive(partial)?.or(fraction),
                None => options.refuse_factor(partial, "rotary positions on part of a head")?,
            }
            base = options.positive("rope_theta")?.unwrap_or(base);
        }
        let width = (sizes.head_width as f64 * fraction.unwrap_or(1.0)) as u32;
        self.set("rope.dimension_count", width);
        self.set("rope.freq_base", base as f32);

        let Some(options) = section else { return Ok(()) };
        options.refuse_sections("rotary options that differ between layers")?;
        let original =
            config.optional_size(ORIGINAL, MAX_CONTEXT)?.or(options.optional_size(ORIGINAL, MAX_CONTEXT)?);
        let original = original.unwrap_or(sizes.context);
        let key = if options.text("rope_type")?.is_some() { "rope_type" } else { "type" };
        match options.text(key)?.unwrap_or("default") {
            "default" => Ok(()),
            "linear" => {
                self.set("rope.scaling.type", "linear");
                self.set("rope.scaling.factor", required(&options, "factor")? as f32);
                Ok(())
            }
            "yarn" => self.yarn(&options, original, sizes.context),
            "llama3" => self.llama3(&options, original, base, sizes.head_width.min(width as usize)),
            other => options.refuse(key, &format!("{other:?} rotary scaling")),
        }
    }

    fn yarn(&mut self, options: &Config, original: usize, context: usize) -> Result<(), Error> {
        // Other engines read these two and transformers does not, so they have no one meaning.
        options.refuse_factor("extrapolation_factor", "YaRN with partial extrapolation")?;
        options.refuse_factor("attn_factor", "a multiplier of YaRN's attention factor")?;
        let factor = options.positive("factor")?.unwrap_or(context as f64 / original as f64);
        self.set("rope.scaling.type", "yarn");
        self.set("rope.scaling.factor", factor as f32);
        self.set("rope.scaling.original_context_length", original as u32);

        let nonzero = |key| Ok::<_, Error>(options.number(key)?.filter(|&number| number != 0.0));
        for key in ["beta_fast", "beta_slow"] {
            if let Some(beta) = nonzero(key)? {
                self.set(&format!("rope.scaling.yarn_{key}"), beta as f32);
            }
        }
        if !options.flag("truncate", true)? {
            self.set("rope.scaling.yarn_truncate", false);
        }
        let ratio = nonzero("mscale")?.zip(nonzero("mscale_all_dim")?);
        let ratio = ratio.map(|(above, below)| yarn_magnitude(factor, above) / yarn_magnitude(factor, below));
        if let Some(magnitude) = options.positive("attention_factor")?.or(ratio) {
            // This key multiplies the usual magnitude, in llama.cpp too.
            self.set("rope.scaling.attn_factor", (magnitude / yarn_magnitude(factor, 1.0)) as f32);
        }
        Ok(())
    }

    /// Llama 3.1 slows the pairs that turn seldom in the original context, and keeps the fast ones.
    fn llama3(&mut self, options: &Config, original: usize, base: f64, width: usize) -> Result<(), Error> {
        let factor = required(options, "factor")?;
        let (slow, fast) = (required(options, "low_freq_factor")?, required(options, "high_freq_factor")?);
        if fast < slow {
            return Err(Error::invalid(options.name("high_freq_factor"), fast, "at least low_freq_factor"));
        }
        let divisor = |pair: usize| {
            let turns = original as f64 / TAU * base.powf(-2.0 * pair as f64 / width as f64);
            let kept = if turns >= fast { 1.0 } else { ((turns - slow) / (fast - slow)).max(0.0) };
            (kept + (1.0 - kept) / factor).recip() as f32
        };
        self.computed("rope_freqs.weight", (0..width / 2).map(divisor).collect());
        Ok(())
    }
}

fn required(options: &Config, key: &str) -> Result<f64, Error> {
    options.positive(key)?.ok_or_else(|| options.missing(key))
}
