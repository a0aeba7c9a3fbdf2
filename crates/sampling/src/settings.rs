use std::str::FromStr;

use crate::{Error, Kind};

/// How to choose a token. The names, defaults and meanings are llama.cpp's.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// With a token's position, fixes its random numbers.
    pub seed: u64,
    /// The chain, in order. A sampler whose settings turn it off costs nothing.
    pub samplers: Vec<Kind>,
    /// The fewest tokens that tail-free, typical, top-p, min-p and XTC leave.
    pub min_keep: usize,
    /// Divides the logits. Zero or less takes the likeliest token.
    pub temperature: f32,
    /// Lets the temperature move this far down or up with the entropy. Zero is off.
    pub dynatemp_range: f32,
    /// The power of the entropy, as a share of the greatest possible, that sets the dynamic temperature.
    pub dynatemp_exponent: f32,
    /// Keeps this many of the likeliest tokens. Zero keeps all.
    pub top_k: usize,
    /// Keeps the fewest likeliest tokens that hold this share of the probability. One keeps all.
    pub top_p: f32,
    /// Keeps the tokens that are at least this many times as likely as the likeliest. Zero keeps all.
    pub min_p: f32,
    /// Keeps the most typical tokens that hold this share of the probability. One keeps all.
    pub typical_p: f32,
    /// Keeps the tokens before this share of the sorted probabilities' curvature. One keeps all.
    pub tfs_z: f32,
    /// Keeps the logits within this many standard deviations of the largest. Zero or less keeps all.
    pub top_n_sigma: f32,
    /// How often XTC acts. Zero is off.
    pub xtc_probability: f32,
    /// XTC drops all but the least likely of the tokens with at least this probability. Above 0.5 is off.
    pub xtc_threshold: f32,
    /// How many of the latest tokens the three penalties count, the prompt's included. -1 counts all.
    pub repeat_last_n: i32,
    /// Divides a recent token's logit, or multiplies it if negative. One is off.
    pub repeat_penalty: f32,
    /// Subtracted from a token's logit for each recent use.
    pub frequency_penalty: f32,
    /// Subtracted once from a recent token's logit.
    pub presence_penalty: f32,
    /// DRY's penalty for extending a repeat of the allowed length. Zero is off.
    pub dry_multiplier: f32,
    /// The factor by which DRY's penalty grows with each further token. Below one is off.
    pub dry_base: f32,
    /// The length from which DRY penalizes extending a repeat.
    pub dry_allowed_length: usize,
    /// How many of the latest tokens DRY searches. -1 searches all.
    pub dry_penalty_last_n: i32,
    /// Texts that end a repeat.
    pub dry_sequence_breakers: Vec<String>,
    /// The probability that adaptive-p aims for, if it is in the chain. Negative is off.
    pub adaptive_target: f32,
    /// The weight of the past in adaptive-p's running average.
    pub adaptive_decay: f32,
    /// 1 or 2 replaces the chain with a fixed temperature and that version of Mirostat. Zero is off.
    pub mirostat: u8,
    /// The surprise that Mirostat aims for, in bits.
    pub mirostat_tau: f32,
    /// Mirostat's learning rate.
    pub mirostat_eta: f32,
    /// Added to these tokens' logits before the chain. Negative infinity bans a token.
    pub logit_bias: Vec<(u32, f32)>,
    /// Bans the tokens that end a reply, unless a constraint allows nothing else.
    pub ignore_eos: bool,
}

impl Default for Settings {
    fn default() -> Self {
        use Kind::*;
        Self {
            seed: 0,
            samplers: vec![Penalties, Dry, TopNSigma, TopK, TailFree, Typical, TopP, MinP, Xtc, Temperature],
            min_keep: 0,
            temperature: 0.8,
            dynatemp_range: 0.0,
            dynatemp_exponent: 1.0,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            typical_p: 1.0,
            tfs_z: 1.0,
            top_n_sigma: -1.0,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            repeat_last_n: 64,
            repeat_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            dry_multiplier: 0.0,
            dry_base: 1.75,
            dry_allowed_length: 2,
            dry_penalty_last_n: 64,
            dry_sequence_breakers: ["\n", ":", "\"", "*"].map(String::from).to_vec(),
            adaptive_target: -1.0,
            adaptive_decay: 0.9,
            mirostat: 0,
            mirostat_tau: 5.0,
            mirostat_eta: 0.1,
            logit_bias: Vec::new(),
            ignore_eos: false,
        }
    }
}

/// Sets one setting from text, or says why it cannot.
type Setter = fn(&mut Settings, &str) -> Result<(), String>;

/// The keys under `general.sampling.` in a GGUF file.
const RECOMMENDED: [(&str, Setter); 12] = [
    ("sequence", |s, text| Kind::from_names(text).map(|kinds| s.samplers = kinds).map_err(|e| e.to_string())),
    ("top_k", |s, text| number(text).map(|k: i64| s.top_k = k.try_into().unwrap_or(0))),
    ("top_p", |s, text| number(text).map(|value| s.top_p = value)),
    ("min_p", |s, text| number(text).map(|value| s.min_p = value)),
    ("xtc_probability", |s, text| number(text).map(|value| s.xtc_probability = value)),
    ("xtc_threshold", |s, text| number(text).map(|value| s.xtc_threshold = value)),
    ("temp", |s, text| number(text).map(|value| s.temperature = value)),
    ("penalty_last_n", |s, text| number(text).map(|value| s.repeat_last_n = value)),
    ("penalty_repeat", |s, text| number(text).map(|value| s.repeat_penalty = value)),
    ("mirostat", |s, text| number(text).map(|value| s.mirostat = value)),
    ("mirostat_tau", |s, text| number(text).map(|value| s.mirostat_tau = value)),
    ("mirostat_eta", |s, text| number(text).map(|value| s.mirostat_eta = value)),
];

fn number<T: FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

impl Settings {
    /// Settings that always take the likeliest token, the lowest id among equals.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::default() }
    }

    /// The defaults, with what a model recommends in their place.
    ///
    /// `lookup` gives the value of a metadata key, such as `general.sampling.temp`, as text.
    pub fn recommended(mut lookup: impl FnMut(&str) -> Option<String>) -> Result<Self, Error> {
        let mut settings = Self::default();
        for (name, set) in RECOMMENDED {
            let key = format!("general.sampling.{name}");
            let Some(value) = lookup(&key).filter(|value| !value.is_empty()) else { continue };
            set(&mut settings, &value)
                .and_then(|()| settings.validate().map_err(|error| error.to_string()))
                .map_err(|reason| Error::Recommended { key, value, reason })?;
        }
        Ok(settings)
    }

    /// Checks that every setting is in its range.
    pub fn validate(&self) -> Result<(), Error> {
        let check = |expected, holds: fn(f32) -> bool, settings: &[(&'static str, f32)]| {
            let bad = settings.iter().find(|(_, value)| !holds(*value));
            bad.map_or(Ok(()), |&(name, value)| Err(Error::Setting { name, expected, value }))
        };
        let finite = [
            ("temperature", self.temperature),
            ("dynatemp-range", self.dynatemp_range),
            ("dynatemp-exp", self.dynatemp_exponent),
            ("top-n-sigma", self.top_n_sigma),
            ("frequency-penalty", self.frequency_penalty),
            ("presence-penalty", self.presence_penalty),
            ("dry-multiplier", self.dry_multiplier),
            ("dry-base", self.dry_base),
            ("mirostat-ent", self.mirostat_tau),
            ("mirostat-lr", self.mirostat_eta),
        ];
        check("finite", f32::is_finite, &finite)?;
        let shares = [
            ("top-p", self.top_p),
            ("min-p", self.min_p),
            ("typical-p", self.typical_p),
            ("tfs-z", self.tfs_z),
            ("xtc-probability", self.xtc_probability),
            ("xtc-threshold", self.xtc_threshold),
        ];
        check("between 0 and 1", |value| (0.0..=1.0).contains(&value), &shares)?;
        let windows = [
            ("repeat-last-n", self.repeat_last_n as f32),
            ("dry-penalty-last-n", self.dry_penalty_last_n as f32),
        ];
        check("-1 or more", |value| value >= -1.0, &windows)?;
        let positive = |value: f32| value > 0.0 && value.is_finite();
        check("finite and above 0", positive, &[("repeat-penalty", self.repeat_penalty)])?;
        check("at most 1", |value| value <= 1.0, &[("adaptive-target", self.adaptive_target)])?;
        let decay = [("adaptive-decay", self.adaptive_decay)];
        check("between 0 and 0.99", |value| (0.0..=0.99).contains(&value), &decay)?;
        check("0, 1 or 2", |value| value <= 2.0, &[("mirostat", self.mirostat.into())])?;
        let mut biases = self.logit_bias.iter();
        biases.try_for_each(|&(_, bias)| check("a number", |value| !value.is_nan(), &[("logit-bias", bias)]))
    }

    /// The samplers that are off by default and turned on here, but do not run: the chain lacks them, or
    /// Mirostat replaces it. A front end should tell its user.
    pub fn unused(&self) -> Vec<Kind> {
        use Kind::*;
        let runs = |kind: &Kind| self.mirostat == 0 && self.samplers.contains(kind);
        let optional = [Penalties, Dry, TopNSigma, TailFree, Typical, Xtc, AdaptiveP];
        optional.into_iter().filter(|kind| self.is_on(*kind) && !runs(kind)).collect()
    }

    /// Whether a sampler can change anything.
    pub(crate) fn is_on(&self, kind: Kind) -> bool {
        match kind {
            Kind::Penalties => {
                let penalties = [self.repeat_penalty, self.frequency_penalty, self.presence_penalty];
                self.repeat_last_n != 0 && penalties != [1.0, 0.0, 0.0]
            }
            Kind::Dry => self.dry_multiplier != 0.0 && self.dry_base >= 1.0 && self.dry_penalty_last_n != 0,
            Kind::TopNSigma => self.top_n_sigma > 0.0,
            Kind::TopK => self.top_k > 0,
            Kind::TailFree => self.tfs_z < 1.0,
            Kind::Typical => self.typical_p < 1.0,
            Kind::TopP => self.top_p < 1.0,
            Kind::MinP => self.min_p > 0.0,
            Kind::Xtc => self.xtc_probability > 0.0 && self.xtc_threshold <= 0.5,
            Kind::Temperature => self.temperature != 1.0 || self.is_dynamic(),
            Kind::Infill => true,
            Kind::AdaptiveP => self.adaptive_target >= 0.0,
        }
    }

    pub(crate) fn is_dynamic(&self) -> bool {
        self.dynatemp_range > 0.0 && self.mirostat == 0
    }

    /// The samplers that have work to do before the draw, in order.
    pub(crate) fn chain(&self) -> Vec<Kind> {
        use Kind::*;
        let listed = if self.mirostat == 0 { &self.samplers[..] } else { &[Temperature] };
        let mut chain = Vec::new();
        for &kind in listed.iter().filter(|&&kind| kind != AdaptiveP && self.is_on(kind)) {
            if kind == Temperature && self.temperature <= 0.0 && !self.is_dynamic() {
                // These always keep the likeliest token, which is all that is wanted.
                while chain.pop_if(|last| matches!(last, TopNSigma | TopK | TailFree | TopP | MinP)).is_some()
                {
                }
            }
            chain.push(kind);
        }
        chain
    }
}
