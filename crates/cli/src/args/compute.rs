//! The options that say how a model is loaded and run.

use std::{
    env,
    num::{NonZeroU32, NonZeroUsize},
    ops::BitOr,
    thread,
};

use clap::{Args, ValueEnum, builder::BoolishValueParser, value_parser};
use oxherd::{
    CacheType, CacheTypes, LoadOptions, RotaryOverrides, Scaling,
    cpu::{self, CpuMask, Panels, Priority},
    gguf::LoadMode,
};

use crate::error::Error;

#[derive(Args)]
pub struct Compute {
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    processor: Processor,
    #[command(flatten)]
    rotary: Rotary,
}

impl Compute {
    pub fn apply(&self, options: LoadOptions) -> Result<LoadOptions, Error> {
        let Self { loading, processor, rotary } = self;
        let chunk = loading.ubatch_size.unwrap_or(options.chunk);
        Ok(LoadOptions {
            context: NonZeroU32::new(loading.ctx_size),
            chunk: chunk.min(loading.batch_size.unwrap_or(chunk)),
            cache_types: CacheTypes { keys: loading.cache_type_k, values: loading.cache_type_v },
            load_mode: loading.mode(),
            check_tensors: loading.check_tensors,
            cpu: cpu::Options { lock: loading.mlock, ..processor.options()? },
            rotary: rotary.overrides(),
            ..options
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Loading")]
struct Loading {
    /// The most tokens in a sequence; 0 is the model's own length
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    ctx_size: u32,
    /// The most tokens computed at once (-ub) [default: 512]
    #[arg(long, value_name = "N")]
    ubatch_size: Option<NonZeroUsize>,
    /// A second limit on that
    #[arg(short, long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// The type of cached keys (-ctk): f32, f16, bf16, q8_0 or q4_0
    #[arg(long, value_name = "TYPE", default_value_t)]
    cache_type_k: CacheType,
    /// The type of cached values (-ctv)
    #[arg(long, value_name = "TYPE", default_value_t)]
    cache_type_v: CacheType,
    /// auto, none, mmap, mlock, mmap+mlock or dio (-lm) [default: auto]
    #[arg(long, value_name = "MODE", conflicts_with_all = ["mmap", "no_mmap", "direct_io"])]
    load_mode: Option<LoadMode>,
    /// Map the file
    #[arg(long, overrides_with = "no_mmap")]
    mmap: bool,
    /// Read the file, and never map it
    #[arg(long)]
    no_mmap: bool,
    /// Keep the weights from being swapped out
    #[arg(long)]
    mlock: bool,
    /// Read past the page cache, where the file system allows that (-dio)
    #[arg(long, overrides_with = "no_direct_io", conflicts_with = "mmap")]
    direct_io: bool,
    /// Read through the page cache (-ndio) [default]
    #[arg(long)]
    no_direct_io: bool,
    /// Refuse tensors that hold a NaN or an infinity
    #[arg(long)]
    check_tensors: bool,
}

impl Loading {
    fn mode(&self) -> LoadMode {
        match self {
            Self { load_mode: Some(mode), .. } => *mode,
            Self { direct_io: true, .. } => LoadMode::Dio,
            Self { no_mmap: true, .. } => LoadMode::None,
            Self { mmap: true, .. } => LoadMode::Mmap,
            _ => LoadMode::Auto,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    // `none` is llama.cpp's word for using no GPU.
    #[value(alias = "none")]
    Cpu,
    Gpu,
    Cuda,
}

#[derive(Args)]
#[command(next_help_heading = "Processor")]
struct Processor {
    /// What computes (-dev); this build has only the CPU
    #[arg(long, value_enum, ignore_case = true, default_value_t = Device::Cpu)]
    device: Device,
    /// Layers on the GPU (-ngl): a number, auto or all
    #[arg(long, alias = "n-gpu-layers", value_name = "N", default_value = "auto", value_parser = wants_gpu)]
    gpu_layers: std::primitive::bool,
    /// Threads; 0 or less is all that the system offers [default: one a core]
    #[arg(short, long, value_name = "N")]
    threads: Option<isize>,
    /// Threads for prompts and batches (-tb) [default: the same]
    #[arg(long, value_name = "N")]
    threads_batch: Option<isize>,
    /// The CPUs to run on, in hexadecimal
    #[arg(short = 'C', long, value_name = "MASK")]
    cpu_mask: Option<CpuMask>,
    /// The CPUs to run on, besides those of the mask (-Cr)
    #[arg(long, value_name = "LO-HI", value_parser = CpuMask::from_range)]
    cpu_range: Option<CpuMask>,
    /// Pin each thread to one CPU
    #[arg(long, value_name = "0|1", default_value = "0", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    cpu_strict: std::primitive::bool,
    /// Priority: -1 (low), 0, 1, 2 or 3 (real time)
    #[arg(long, value_name = "N", default_value = "0", value_parser = priority)]
    prio: Priority,
    /// How long an idle thread spins, from 0 to 100 [default: 50]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=100))]
    poll: Option<u8>,
    /// Where repacked weights are kept: auto, resident or mapped
    #[arg(long, value_name = "WHERE", default_value = "auto")]
    panels: Panels,
}

/// llama.cpp numbers `auto` as -1 and `all` as -2.
fn wants_gpu(layers: &str) -> Result<bool, &'static str> {
    match layers {
        "auto" => Ok(false),
        "all" => Ok(true),
        number => number
            .parse()
            .map(|count: i32| !(-1..=0).contains(&count))
            .or(Err("expected a number, auto or all")),
    }
}

fn priority(level: &str) -> Result<Priority, Box<dyn std::error::Error + Send + Sync>> {
    Ok(level.parse::<i32>()?.try_into()?)
}

impl Processor {
    fn options(&self) -> Result<cpu::Options, Error> {
        if self.device != Device::Cpu || self.gpu_layers {
            return Err(Error::NoGpu(if self.gpu_layers { "-ngl" } else { "--device" }));
        }
        let count = |count: isize| {
            NonZeroUsize::new(count.try_into().unwrap_or(0)).or_else(|| thread::available_parallelism().ok())
        };
        let isa = env::var_os("OXHERD_ISA").filter(|name| !name.is_empty());
        Ok(cpu::Options {
            threads: self.threads.and_then(count),
            batch_threads: self.threads_batch.and_then(count),
            cpu_mask: [&self.cpu_mask, &self.cpu_range].into_iter().flatten().cloned().reduce(BitOr::bitor),
            strict: self.cpu_strict,
            priority: self.prio,
            poll: self.poll,
            isa: isa.map(|name| name.to_string_lossy().parse()).transpose().map_err(Error::Isa)?,
            panels: self.panels,
            ..cpu::Options::default()
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Rotary positions (by default the model's own)")]
struct Rotary {
    /// none, linear or yarn
    #[arg(long, value_name = "KIND")]
    rope_scaling: Option<Scaling>,
    /// Stretch the context by this factor
    #[arg(long, value_name = "X", overrides_with = "rope_freq_scale", value_parser = stretch)]
    rope_scale: Option<f32>,
    /// The inverse of that factor
    #[arg(long, value_name = "X")]
    rope_freq_scale: Option<f32>,
    /// The base frequency
    #[arg(long, value_name = "X")]
    rope_freq_base: Option<f32>,
    /// YaRN: the context before it was stretched
    #[arg(long, value_name = "N")]
    yarn_orig_ctx: Option<u32>,
    /// YaRN: the share of extrapolation; 0 is full interpolation
    #[arg(long, value_name = "X")]
    yarn_ext_factor: Option<f32>,
    /// YaRN: the magnitude of attention
    #[arg(long, value_name = "X")]
    yarn_attn_factor: Option<f32>,
    /// YaRN: the turns above which a pair keeps its speed
    #[arg(long, value_name = "X")]
    yarn_beta_fast: Option<f32>,
    /// YaRN: the turns below which a pair is fully slowed
    #[arg(long, value_name = "X")]
    yarn_beta_slow: Option<f32>,
}

fn stretch(factor: &str) -> Result<f32, &'static str> {
    factor
        .parse()
        .ok()
        .filter(|factor: &f32| factor.is_normal() && *factor > 0.0)
        .ok_or("expected a number above 0")
}

impl Rotary {
    fn overrides(&self) -> RotaryOverrides {
        RotaryOverrides {
            scaling: self.rope_scaling,
            freq_base: self.rope_freq_base,
            freq_scale: self.rope_freq_scale.or(self.rope_scale.map(f32::recip)),
            yarn_ext_factor: self.yarn_ext_factor,
            yarn_attn_factor: self.yarn_attn_factor,
            yarn_beta_fast: self.yarn_beta_fast,
            yarn_beta_slow: self.yarn_beta_slow,
            yarn_orig_ctx: self.yarn_orig_ctx,
        }
    }
}
