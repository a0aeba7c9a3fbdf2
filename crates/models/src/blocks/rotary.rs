//! Rotary positions. Every kind of scaling is folded into one frequency a pair and one magnitude.

use std::{f64::consts::TAU, str::FromStr};

use oxherd_graph::{AXES, Angles, Pairing, ValueId};

use super::attention::key_width;
use crate::{
    Error,
    keys::{Keys, MAX_CONTEXT, MAX_HEAD_WIDTH, check_positive},
    loader::Loader,
};

const FACTORS: &str = "rope_freqs.weight";

/// How positions are squeezed into the range that a model was trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaling {
    /// They are not, whatever the scale.
    None,
    /// Every pair is slowed by the same factor.
    Linear,
    /// Slow pairs are slowed, fast ones are kept, and attention is sharpened to make up for it.
    Yarn,
}

impl FromStr for Scaling {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "linear" => Ok(Self::Linear),
            "yarn" => Ok(Self::Yarn),
            _ => Err(Error::invalid("the rotary scaling", format!("{text:?}"), "none, linear or yarn")),
        }
    }
}

/// llama.cpp's `--rope-*` and `--yarn-*` options. `None` keeps the model's own value.
///
/// So do the values that mean "unset" there: zero for the base, the scale and the original context,
/// and a negative number for the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RotaryOverrides {
    /// `--rope-scaling`.
    pub scaling: Option<Scaling>,
    /// `--rope-freq-base`.
    pub freq_base: Option<f32>,
    /// `--rope-freq-scale`, or the inverse of `--rope-scale`.
    pub freq_scale: Option<f32>,
    /// `--yarn-ext-factor`: how much of their speed the fast pairs keep. 1 under YaRN, otherwise 0.
    pub yarn_ext_factor: Option<f32>,
    /// `--yarn-attn-factor`: multiplies queries and keys. As in llama.cpp, it applies only while the
    /// extrapolation factor is zero; otherwise YaRN derives the magnitude from the scale.
    pub yarn_attn_factor: Option<f32>,
    /// `--yarn-beta-fast`: a pair that turns more often than this in the original context is fast.
    pub yarn_beta_fast: Option<f32>,
    /// `--yarn-beta-slow`: a pair that turns less often than this is slow.
    pub yarn_beta_slow: Option<f32>,
    /// `--yarn-orig-ctx`: the context that the model was trained on before it was stretched.
    pub yarn_orig_ctx: Option<u32>,
}

/// Angles that layers share, and the columns that they turn.
#[derive(Clone, Copy)]
pub struct Rotary {
    pub angles: ValueId,
    pub pairing: Pairing,
}

impl Rotary {
    /// The usual kind: see [`RotarySettings::new`].
    pub fn new(model: &mut Loader, pairing: Pairing) -> Result<Self, Error> {
        RotarySettings::new(model)?.build(model, pairing)
    }

    /// Turns the start of each head.
    pub fn apply(self, model: &mut Loader, x: ValueId, head_width: usize) -> ValueId {
        model.graph.rotate(x, self.angles, head_width, self.pairing)
    }
}

/// How pairs are shared out among the axes of a position.
#[derive(Clone, Copy)]
pub enum Axes {
    /// All follow the first.
    One,
    /// The first three axes take turns while they have pairs left, and the fourth gets the rest.
    Interleaved([usize; AXES]),
}

impl Axes {
    /// The numbers of `rope.dimension_sections`.
    pub fn sections(model: &Loader) -> Result<[usize; AXES], Error> {
        let key = "rope.dimension_sections";
        let sections: Vec<usize> = model.keys.require(key)?;
        if sections.len() > AXES
            || sections.iter().all(|&pairs| pairs == 0)
            || sections.iter().any(|&pairs| pairs > MAX_HEAD_WIDTH)
        {
            let expected = format!("up to {AXES} numbers of pairs, not all zero");
            return Err(Error::invalid(
                model.keys.name(key),
                format!("{:.60}", format!("{sections:?}")),
                expected,
            ));
        }
        Ok(std::array::from_fn(|axis| sections.get(axis).copied().unwrap_or(0)))
    }

    fn of(self, pair: usize) -> u8 {
        let Self::Interleaved(sections) = self else { return 0 };
        let place = pair % sections.iter().sum::<usize>().max(1);
        let axis = Some(place % 3).filter(|&axis| place < 3 * sections[axis]);
        axis.unwrap_or(AXES - 1) as u8
    }
}

/// What YaRN multiplies queries and keys by when it stretches the context by `factor`.
pub fn yarn_magnitude(factor: f64, strength: f64) -> f64 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}

/// All that decides the angles. A model may have several, and may change any field before `build`.
#[derive(Clone, Copy)]
pub struct RotarySettings {
    /// The number of columns that turn.
    pub width: usize,
    pub scaling: Scaling,
    pub base: f64,
    /// The factor by which the context is stretched, unless `scaling` is `None`.
    pub factor: f64,
    pub original_context: f64,
    pub extrapolation: Option<f64>,
    pub beta_fast: f64,
    pub beta_slow: f64,
    /// Whether YaRN's ramp starts and ends on whole pairs.
    pub truncate: bool,
    /// The model's own multiplier, which always applies.
    pub magnitude: f64,
    /// The user's multiplier, which YaRN's `yarn_magnitude(stretch, 1)` replaces.
    pub plain_magnitude: f64,
    /// Whether `rope_freqs.weight` divides each pair's speed, where the model has it.
    pub divided: bool,
    pub axes: Axes,
}

fn turned_width(model: &Loader, key: &str, default: usize, head_width: usize) -> Result<usize, Error> {
    let width = model.keys.get::<usize>(key)?.unwrap_or(default);
    if width == 0 || width > head_width || !width.is_multiple_of(2) {
        let expected = format!("an even number from 2 to the width of a head, {head_width}");
        return Err(Error::invalid(model.keys.name(key), width, expected));
    }
    Ok(width)
}

impl RotarySettings {
    /// Reads the `rope.*` keys and the overrides, and extends the model's context as far as they reach.
    /// So a model calls it once.
    pub fn new(model: &mut Loader) -> Result<Self, Error> {
        let head_width = key_width(model)?;
        let width = turned_width(model, "rope.dimension_count", head_width, head_width)?;
        let trained = Self::read(model.keys, width, model.info.context_length)?;
        let settings = trained.with(model.overrides)?;
        model.info.context_length = settings.reach(&trained, model.info.context_length);
        Ok(settings)
    }

    /// For layers with a window: the base and width of the `_swa` keys, and no scaling or divisors.
    pub fn windowed(self, model: &Loader, default_base: f64) -> Result<Self, Error> {
        let head_width = model
            .keys
            .optional_size("attention.key_length_swa", MAX_HEAD_WIDTH)?
            .unwrap_or(key_width(model)?);
        let width = turned_width(model, "rope.dimension_count_swa", self.width.min(head_width), head_width)?;
        let base = model.keys.positive("rope.freq_base_swa")?.unwrap_or(default_base);
        Ok(Self { width, base, scaling: Scaling::None, divided: false, ..self })
    }

    /// Adds the angles to the graph. Call it outside any layer.
    pub fn build(&self, model: &mut Loader, pairing: Pairing) -> Result<Rotary, Error> {
        let factors = if self.divided { model.optional_values(FACTORS, self.width / 2)? } else { None };
        let factors = factors.unwrap_or_else(|| vec![1.0; self.width / 2]);
        for &factor in &factors {
            check_positive(&format!("a value of {FACTORS}"), factor.into())?;
        }
        Ok(Rotary { angles: model.graph.angles(self.angles(&factors)), pairing })
    }

    fn read(keys: Keys, width: usize, context: usize) -> Result<Self, Error> {
        let scaling = keys.get::<&str>("rope.scaling.type")?.unwrap_or("linear");
        let unknown = |_| Error::unsupported(keys.name("rope.scaling.type"), format!("{scaling:?} scaling"));
        // Old files have the second key. Zero stands for no scaling, and for no original context.
        let (new, old) = ("rope.scaling.factor", "rope.scale_linear");
        let key = if keys.get::<f32>(new)?.is_some() { new } else { old };
        let factor = if keys.get::<f32>(key)? == Some(0.0) { None } else { keys.positive(key)? };
        let original =
            keys.get::<usize>("rope.scaling.original_context_length")?.filter(|&length| length > 0);
        Ok(Self {
            width,
            scaling: scaling.parse().map_err(unknown)?,
            base: keys.positive("rope.freq_base")?.unwrap_or(10_000.0),
            factor: factor.unwrap_or(1.0),
            original_context: original.unwrap_or(context) as f64,
            extrapolation: None,
            beta_fast: keys.positive("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
            beta_slow: keys.positive("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
            truncate: keys.get("rope.scaling.yarn_truncate")?.unwrap_or(true),
            magnitude: keys.positive("rope.scaling.attn_factor")?.unwrap_or(1.0),
            plain_magnitude: 1.0,
            divided: true,
            axes: Axes::One,
        })
    }

    fn with(self, overrides: &RotaryOverrides) -> Result<Self, Error> {
        let unless_zero = |option, value: Option<f32>| {
            value.filter(|&value| value != 0.0).map(|value| check_positive(option, value.into())).transpose()
        };
        let unless_negative = |option, value: Option<f32>| match value {
            Some(value) if !value.is_finite() => Err(Error::invalid(option, value, "a finite number")),
            _ => Ok(value.filter(|&value| value >= 0.0).map(f64::from)),
        };
        let beta = |option, value| {
            unless_negative(option, value)?.map(|value| check_positive(option, value)).transpose()
        };
        let original_context = overrides.yarn_orig_ctx.filter(|&length| length > 0);
        Ok(Self {
            scaling: overrides.scaling.unwrap_or(self.scaling),
            base: unless_zero("--rope-freq-base", overrides.freq_base)?.unwrap_or(self.base),
            factor: unless_zero("--rope-freq-scale", overrides.freq_scale)?.map_or(self.factor, f64::recip),
            original_context: original_context.map_or(self.original_context, f64::from),
            extrapolation: unless_negative("--yarn-ext-factor", overrides.yarn_ext_factor)?,
            beta_fast: beta("--yarn-beta-fast", overrides.yarn_beta_fast)?.unwrap_or(self.beta_fast),
            beta_slow: beta("--yarn-beta-slow", overrides.yarn_beta_slow)?.unwrap_or(self.beta_slow),
            plain_magnitude: unless_negative("--yarn-attn-factor", overrides.yarn_attn_factor)?
                .unwrap_or(1.0),
            ..self
        })
    }

    /// The factor by which the context is stretched.
    pub fn stretch(&self) -> f64 {
        if self.scaling == Scaling::None { 1.0 } else { self.factor }
    }

    fn angles(&self, factors: &[f32]) -> Angles {
        let (width, stretch) = (self.width as f64, self.stretch());
        let extrapolation = self.extrapolation.unwrap_or(f64::from(self.scaling == Scaling::Yarn));
        // The pair that turns this many times in the original context.
        let pair_turning = |turns: f64| width / 2.0 * (self.original_context / (turns * TAU)).log(self.base);
        let (start, end) = (pair_turning(self.beta_fast), pair_turning(self.beta_slow));
        let (start, end) = if self.truncate { (start.floor(), end.ceil()) } else { (start, end) };
        let (start, end) = (start.max(0.0), end.min(width - 1.0));

        let frequency = |(pair, &factor): (usize, &f32)| {
            let slowness = ((pair as f64 - start) / (end - start).max(0.001)).clamp(0.0, 1.0);
            let kept = if extrapolation == 0.0 { 0.0 } else { extrapolation * (1.0 - slowness) };
            self.base.powf(-2.0 * pair as f64 / width) / f64::from(factor) * (kept + (1.0 - kept) / stretch)
        };
        let magnitude =
            if extrapolation == 0.0 { self.plain_magnitude } else { yarn_magnitude(stretch, 1.0) };
        Angles {
            frequencies: factors.iter().enumerate().map(frequency).collect(),
            axes: (0..factors.len()).map(|pair| self.axes.of(pair)).collect(),
            magnitude: (magnitude * self.magnitude) as f32,
        }
    }

    /// How many positions these settings reach, in a model that reached `context` with `trained`.
    fn reach(&self, trained: &Self, context: usize) -> usize {
        let scaled = match self.scaling {
            Scaling::Yarn => self.original_context * self.stretch(),
            _ => context as f64 * self.stretch() / trained.stretch(),
        };
        // A larger base slows the slowest pair by this much.
        let rebased = (self.base / trained.base).powf(1.0 - 2.0 / self.width as f64);
        ((scaled * rebased).round() as usize).clamp(context, MAX_CONTEXT)
    }
}
