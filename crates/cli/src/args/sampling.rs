//! The options that say how tokens are chosen. Each replaces the model's own setting, or else the default.

use clap::{Args, error::ErrorKind};
use oxherd::{Sampling, Text, sampling::Kind};

use crate::{error::Error, input, terminal};

#[derive(Args)]
#[command(next_help_heading = "Sampling (a model's own settings replace the defaults)")]
pub struct SamplingArgs {
    /// The seed; -1 picks a random one and prints it
    #[arg(short, long, value_name = "N", default_value_t = Sampling::default().seed.into(), value_parser = seed)]
    seed: i128,
    /// The chain, in order [default: penalties;dry;top_n_sigma;top_k;tfs_z;typ_p;top_p;min_p;xtc;temperature]
    #[arg(long, value_name = "NAMES", value_parser = Kind::from_names, overrides_with = "sampler_seq")]
    samplers: Option<std::vec::Vec<Kind>>,
    /// The same with a letter for each [default: edskfypmxt]
    #[arg(long, alias = "sampling-seq", value_name = "LETTERS", value_parser = Kind::from_letters)]
    sampler_seq: Option<std::vec::Vec<Kind>>,
    /// Keep this many of the likeliest tokens; 0 keeps all [default: 40]
    #[arg(long, value_name = "N")]
    top_k: Option<i64>,
    /// The temperature; 0 always takes the likeliest token [default: 0.8]
    #[arg(long = "temp", alias = "temperature", value_name = "X")]
    temperature: Option<f32>,
    /// Keep the likeliest tokens that hold this share of the probability; 1 keeps all [default: 0.95]
    #[arg(long, value_name = "X")]
    top_p: Option<f32>,
    /// Keep tokens at least this many times as likely as the likeliest; 0 keeps all [default: 0.05]
    #[arg(long, value_name = "X")]
    min_p: Option<f32>,
    /// Keep the most typical tokens that hold this share; 1 keeps all [default: 1]
    #[arg(long = "typical", alias = "typical-p", value_name = "X")]
    typical_p: Option<f32>,
    /// Tail-free sampling; 1 keeps all [default: 1]
    #[arg(long = "tfs", alias = "tfs-z", value_name = "X")]
    tfs_z: Option<f32>,
    /// Keep logits within this many standard deviations of the largest; -1 keeps all [default: -1]
    #[arg(long, alias = "top-nsigma", value_name = "X")]
    top_n_sigma: Option<f32>,
    /// The fewest tokens that those filters leave [default: 0]
    #[arg(long, value_name = "N")]
    min_keep: Option<usize>,
    /// How far the temperature may move with the entropy [default: 0]
    #[arg(long, value_name = "X")]
    dynatemp_range: Option<f32>,
    /// The power of the entropy that moves it [default: 1]
    #[arg(long = "dynatemp-exp", value_name = "X")]
    dynatemp_exponent: Option<f32>,
    /// How often XTC drops the top choices [default: 0]
    #[arg(long, value_name = "X")]
    xtc_probability: Option<f32>,
    /// The probability from which a token is a top choice [default: 0.1]
    #[arg(long, value_name = "X")]
    xtc_threshold: Option<f32>,
    /// The latest tokens that the three penalties count; -1 is all [default: 64]
    #[arg(long, value_name = "N")]
    repeat_last_n: Option<i32>,
    /// Divide a recent token's logit by this [default: 1]
    #[arg(long, value_name = "X")]
    repeat_penalty: Option<f32>,
    /// Subtract this from it for each use [default: 0]
    #[arg(long, value_name = "X")]
    frequency_penalty: Option<f32>,
    /// Subtract this from it once [default: 0]
    #[arg(long, value_name = "X")]
    presence_penalty: Option<f32>,
    /// DRY's penalty for extending a repeat [default: 0]
    #[arg(long, value_name = "X")]
    dry_multiplier: Option<f32>,
    /// Its growth with each further token [default: 1.75]
    #[arg(long, value_name = "X")]
    dry_base: Option<f32>,
    /// The length of a repeat from which it applies [default: 2]
    #[arg(long, value_name = "N")]
    dry_allowed_length: Option<usize>,
    /// The latest tokens that it searches; -1 is all [default: 64]
    #[arg(long, value_name = "N")]
    dry_penalty_last_n: Option<i32>,
    /// The probability that adaptive_p aims for, where --samplers names it [default: -1]
    #[arg(long, value_name = "X")]
    adaptive_target: Option<f32>,
    /// The weight of the past in its average [default: 0.9]
    #[arg(long, value_name = "X")]
    adaptive_decay: Option<f32>,
    /// 1 or 2 replaces the chain with that version of Mirostat [default: 0]
    #[arg(long, value_name = "N")]
    mirostat: Option<u8>,
    /// The surprise that it aims for [default: 5]
    #[arg(long = "mirostat-ent", value_name = "X")]
    mirostat_tau: Option<f32>,
    /// Its learning rate [default: 0.1]
    #[arg(long = "mirostat-lr", value_name = "X")]
    mirostat_eta: Option<f32>,
    /// A text that ends one of DRY's repeats, or none; may be repeated [default: a line feed, :, " and *]
    #[arg(long, value_name = "TEXT")]
    dry_sequence_breaker: Vec<String>,
    /// Add to a token's logit, as in 15043+1 or 15043-inf; may be repeated
    #[arg(short, long, value_name = "ID+BIAS", value_parser = bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Never end the reply before a limit does
    #[arg(long)]
    ignore_eos: bool,
}

fn seed(text: &str) -> Result<i128, &'static str> {
    let seed = text.parse().ok().filter(|seed| (-1..=u64::MAX.into()).contains(seed));
    seed.ok_or("expected -1, or a whole number that fits in 64 bits")
}

fn bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parts = text.find(['+', '-']).map(|sign| text.split_at(sign));
    parts
        .and_then(|(token, bias)| token.parse().ok().zip(bias.parse().ok()))
        .ok_or("expected a token id, a sign and a number")
}

impl SamplingArgs {
    /// Finds what is wrong whatever the model, before it loads.
    pub fn check(&self) -> Result<(), Error> {
        self.over(Sampling::default())?
            .validate()
            .map_err(|error| Error::usage(ErrorKind::ValueValidation, error))
    }

    /// The settings for a model. A random seed is drawn here.
    pub fn settings(&self, text: &Text) -> Result<Sampling, Error> {
        let mut settings = self.over(text.sampling()?.clone())?;
        settings.seed = self.seed.try_into().unwrap_or_else(|_| {
            let seed = fastrand::u32(..).into();
            terminal::note(format_args!("seed: {seed}"));
            seed
        });
        for kind in settings.unused() {
            terminal::note(format_args!(
                "warning: {kind} does not run, since --samplers lacks it or Mirostat replaces it"
            ));
        }
        Ok(settings)
    }

    fn over(&self, mut settings: Sampling) -> Result<Sampling, Error> {
        macro_rules! where_given {
            ($($name:ident)*) => { $(settings.$name = self.$name.unwrap_or(settings.$name);)* };
        }
        where_given!(
            temperature top_p min_p typical_p tfs_z top_n_sigma min_keep dynatemp_range dynatemp_exponent
            xtc_probability xtc_threshold repeat_last_n repeat_penalty frequency_penalty presence_penalty
            dry_multiplier dry_base dry_allowed_length dry_penalty_last_n adaptive_target adaptive_decay
            mirostat mirostat_tau mirostat_eta
        );
        settings.top_k = self.top_k.map_or(settings.top_k, |count| count.try_into().unwrap_or(0));
        settings.samplers = self.samplers.clone().or(self.sampler_seq.clone()).unwrap_or(settings.samplers);
        if !self.dry_sequence_breaker.is_empty() {
            let breakers = self.dry_sequence_breaker.iter().filter(|text| *text != "none");
            settings.dry_sequence_breakers =
                breakers.map(|text| input::unescape(text)).collect::<Result<_, _>>()?;
        }
        Ok(Sampling { logit_bias: self.logit_bias.clone(), ignore_eos: self.ignore_eos, ..settings })
    }
}
