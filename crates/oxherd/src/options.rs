use std::{
    num::{NonZeroU32, NonZeroUsize},
    ops::ControlFlow,
    sync::Arc,
};

use oxherd_engine::scheduler;
use oxherd_gguf::{LoadMode, Override};
use oxherd_graph::CacheTypes;
use oxherd_hub::{Config, Hub};
use oxherd_models::RotaryOverrides;
use oxherd_text::ChatTemplate;

use crate::{Error, SpeculationOptions};

/// What a load is doing. Amounts are in bytes.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "every amount is bytes done and in all")]
pub enum Progress<'a> {
    /// Getting a remote model's files.
    Fetching(oxherd_hub::Progress<'a>),
    /// Turning a checkpoint into a GGUF file.
    Converting { done: u64, total: u64 },
    /// A way in which that file differs from the mix that was asked for.
    Warning(&'a str),
    /// Writing a model.
    Writing { done: u64, total: u64 },
    /// Looking through tensors, for [`LoadOptions::check_tensors`].
    Checking { done: u64, total: u64 },
    /// Loading weights onto the device.
    Loading { done: u64, total: u64 },
}

/// Receives [`Progress`]. Breaking ends the call with [`Error::Cancelled`].
pub type OnProgress = Arc<dyn Fn(Progress<'_>) -> ControlFlow<()> + Send + Sync>;

/// How a model is found and loaded. The defaults suit most uses.
#[derive(Clone)]
pub struct LoadOptions {
    /// The most tokens in a sequence. By default it is the model's own length, which costs nothing,
    /// since the cache's memory is committed as it is used.
    pub context: Option<NonZeroU32>,
    /// The most tokens computed at once. It changes speed and memory, never a result.
    pub chunk: NonZeroUsize,
    /// The types of cached keys and values. Smaller ones trade some accuracy for memory and speed.
    pub cache_types: CacheTypes,
    /// The bytes that the caches of all requests may take. By default it is most of the memory that the machine and
    /// the cgroup allow once the weights are loaded.
    pub memory: Option<usize>,
    /// The bytes of those that may hold earlier prompts, besides the latest. Zero turns the prefix cache off. By
    /// default it is a quarter, up to 8 GiB.
    pub prefix_memory: Option<usize>,
    /// The most requests that run at once.
    pub parallel: NonZeroUsize,
    /// How tokens are guessed ahead.
    pub speculation: SpeculationOptions,
    /// Threads and kernels.
    pub cpu: oxherd_cpu::Options,
    /// How a file's tensors are reached.
    pub load_mode: LoadMode,
    /// Whether to refuse tensors that hold a NaN or an infinity.
    pub check_tensors: bool,
    /// Replacements for metadata. One that nothing reads is an error.
    pub overrides: Vec<Override>,
    /// A chat template in place of the model's own.
    pub chat_template: Option<ChatTemplate>,
    /// Replacements for the model's rotary settings.
    pub rotary: RotaryOverrides,
    /// The cache and the hub. By default they follow `HF_HOME` and the variables beside it.
    pub hub: Option<Config>,
    /// Never use the network, whatever `hub` says.
    pub offline: bool,
    /// An access token in place of `hub`'s.
    pub token: Option<String>,
    /// Told of downloading, converting and loading.
    pub progress: Option<OnProgress>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            context: None,
            chunk: oxherd_engine::DEFAULT_CHUNK,
            cache_types: CacheTypes::default(),
            memory: None,
            prefix_memory: None,
            parallel: scheduler::Options::default().parallel,
            speculation: SpeculationOptions::default(),
            cpu: oxherd_cpu::Options::default(),
            load_mode: LoadMode::default(),
            check_tensors: false,
            overrides: Vec::new(),
            chat_template: None,
            rotary: RotaryOverrides::default(),
            hub: None,
            offline: false,
            token: None,
            progress: None,
        }
    }
}

impl LoadOptions {
    pub(crate) fn report(&self, progress: Progress) -> ControlFlow<()> {
        self.progress.as_ref().map_or(ControlFlow::Continue(()), |report| report(progress))
    }

    /// The scheduler's limits, given the memory that is still free.
    pub(crate) fn limits(&self, available: Option<u64>) -> scheduler::Options {
        // The rest is for a step's own values, and for other programs.
        let usual = available.and_then(|bytes| usize::try_from(bytes - bytes / 8).ok());
        let budget = self.memory.or(usual).unwrap_or(usize::MAX);
        let prefixes = self.prefix_memory.unwrap_or((budget / 4).min((1_usize << 30).saturating_mul(8)));
        scheduler::Options {
            budget,
            prefix_budget: Some(prefixes).filter(|&bytes| bytes > 0),
            parallel: self.parallel,
        }
    }

    pub(crate) fn open_hub(&self) -> Result<Hub, Error> {
        let mut config = self.hub.clone().map_or_else(Config::from_env, Ok)?;
        config.offline |= self.offline;
        config.token = self.token.clone().or(config.token);
        Ok(Hub::new(config))
    }
}
