//! Loading in two stages, so that whatever can fail early does.

use std::{
    collections::HashMap,
    num::{NonZeroU32, NonZeroUsize},
    ops::ControlFlow,
    panic,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use oxherd_cpu::Cpu;
use oxherd_engine::{Engine, Scheduler, draft::Speculation};
use oxherd_gguf::{Metadata, Tensor};
use oxherd_graph::{CacheType, CacheTypes, DRAFT, Device, Network, Op};
use oxherd_models::{DECODER, ENCODER, Info, Kind, LOGITS, RotaryOverrides, Scaling, TensorRequest, Tensors};

use crate::{
    Contents, Error, LoadOptions, Model, Progress, Source, Text, source, speculation, state::Identity,
};

/// A model whose metadata and shapes have been checked, and whose weights have not been read.
pub struct Unloaded {
    contents: Contents,
    built: oxherd_models::Model,
    cpu: Cpu,
    options: LoadOptions,
    /// The values that each step gives beside its output.
    taps: Vec<String>,
}

impl Model {
    /// Loads a model, downloading and converting it first if need be.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Self, Error> {
        Self::open(source, options)?.load()
    }

    /// Does all of [`load`](Self::load) but reading the weights and building the tokenizer.
    pub fn open(source: impl Into<Source>, options: &LoadOptions) -> Result<Unloaded, Error> {
        // The device comes first, so that a bad option does not wait for a download.
        let cpu = device(options)?;
        Unloaded::of_file(source::read(source.into(), options)?, cpu, options)
    }

    /// Loads a model that has no file. `supply` is asked once for each tensor that the model can use,
    /// and answers `None` for one that it lacks.
    pub fn from_tensors(
        mut metadata: Metadata,
        mut supply: impl FnMut(&TensorRequest) -> Option<Tensor>,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        source::apply_overrides(&mut metadata, options)?;
        let mut tensors = Vec::new();
        let mut keep =
            |request: &TensorRequest| supply(request).inspect(|tensor| tensors.push(tensor.clone()));
        let built = oxherd_models::build(&metadata, Tensors::Callback(&mut keep), &options.rotary)?;
        let contents = Contents { files: Vec::new(), metadata, tensors };
        Unloaded::new(contents, built, device(options)?, options)?.load()
    }
}

fn device(options: &LoadOptions) -> Result<Cpu, Error> {
    let lock = options.cpu.lock || options.load_mode.locks();
    Ok(Cpu::new(oxherd_cpu::Options { lock, ..options.cpu.clone() })?)
}

fn set_cache_types(network: &mut Network, types: CacheTypes) {
    // An encoder's own keys and values last for one step, so a coarser type would gain nothing.
    let fine = |wanted| if wanted == CacheType::F32 { wanted } else { CacheType::F16 };
    let passing = CacheTypes { keys: fine(types.keys), values: fine(types.values) };
    for (name, types) in [(ENCODER, passing), (DECODER, types), (DRAFT, types)] {
        if let Some(graph) = network.graph(name) {
            network.set_cache_types(graph, types);
        }
    }
}

fn angles(network: &Network) -> Vec<&Op> {
    let ops = network.graphs().iter().flat_map(|graph| &graph.nodes).map(|node| &node.op);
    ops.filter(|op| matches!(op, Op::Angles(_))).collect()
}

impl Unloaded {
    fn of_file(contents: Contents, cpu: Cpu, options: &LoadOptions) -> Result<Self, Error> {
        let built =
            oxherd_models::build(&contents.metadata, Tensors::File(&contents.tensors), &options.rotary)?;
        Self::new(contents, built, cpu, options)
    }

    fn new(
        contents: Contents,
        mut built: oxherd_models::Model,
        cpu: Cpu,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        // Zero means none, and so does a scale of one.
        let RotaryOverrides { scaling, freq_base, freq_scale, .. } = options.rotary;
        let turns = freq_base.is_some_and(|base| base != 0.0)
            || freq_scale.is_some_and(|scale| scale != 0.0 && scale != 1.0)
            || scaling == Some(Scaling::Yarn);
        if turns && angles(&built.network).is_empty() {
            return Err(Error::NoRotary(built.info.architecture));
        }
        // One is the neutral value, and a negative one means none.
        if options.rotary.yarn_attn_factor.is_some_and(|factor| factor >= 0.0 && factor != 1.0) {
            let without = RotaryOverrides { yarn_attn_factor: None, ..options.rotary };
            let plain = oxherd_models::build(&contents.metadata, Tensors::File(&contents.tensors), &without)?;
            if angles(&plain.network) == angles(&built.network) {
                return Err(Error::IdleAttentionFactor);
            }
        }
        set_cache_types(&mut built.network, options.cache_types);
        Ok(Self { contents, built, cpu, options: options.clone(), taps: Vec::new() })
    }

    pub(crate) fn network(&self) -> &Network {
        &self.built.network
    }

    pub(crate) fn chunk(&self) -> usize {
        self.options.chunk.get()
    }

    pub(crate) fn network_mut(&mut self) -> &mut Network {
        &mut self.built.network
    }

    pub(crate) fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Builds the tokenizer, so that a text can be checked before the weights load.
    pub fn text(&self) -> Result<Text, Error> {
        Text::new(&self.contents.metadata, &self.options)
    }

    /// The graph and the output that generation reads.
    fn logits(&self) -> Result<(&str, &str), Error> {
        match self.info().kind {
            Kind::Encoder => Err(Error::Encoder(self.info().architecture.clone())),
            Kind::Decoder | Kind::EncoderDecoder => Ok((DECODER, LOGITS)),
        }
    }

    /// The model's sizes.
    pub fn info(&self) -> &Info {
        &self.built.info
    }

    /// The files that the model is read from.
    pub fn files(&self) -> &[PathBuf] {
        &self.contents.files
    }

    /// The most tokens that a sequence will take.
    pub fn context(&self) -> u32 {
        let trained = u32::try_from(self.info().context_length).unwrap_or(u32::MAX);
        self.options.context.map_or(trained, NonZeroU32::get)
    }

    /// Checks that a sequence of this length fits the context.
    pub fn check_length(&self, length: usize) -> Result<(), Error> {
        Ok(oxherd_engine::check_context(length, self.context())?)
    }

    /// Checks that these tokens are in the vocabulary and fit the context.
    pub fn check_tokens(&self, tokens: &[u32]) -> Result<(), Error> {
        self.check_length(tokens.len())?;
        Ok(oxherd_engine::check_tokens(tokens, self.info().vocabulary)?)
    }

    /// Loads the weights, and the tokenizer if the model has one.
    pub fn load(self) -> Result<Model, Error> {
        let text = |model: &Self| match model.text() {
            Err(Error::Text(oxherd_text::Error::NoTokenizer)) => {
                source::refuse_unused_overrides(&model.contents.metadata).map(|()| (None, ()))
            }
            text => text.map(|text| (Some(text), ())),
        };
        self.load_to_generate(text).map(|(model, ())| model)
    }

    /// Loads the weights alone, for work on token ids. The tokenizer may be absent or unsupported.
    pub fn load_without_text(self) -> Result<Model, Error> {
        source::refuse_unused_overrides(&self.contents.metadata)?;
        let engine = self.load_weights(self.logits()?, &AtomicBool::new(false))?;
        Ok(self.into_model(engine, None, Speculation::off()))
    }

    /// Loads the weights alone, for steps of at most `chunk` rows that give these values too.
    pub(crate) fn load_tapped(mut self, taps: Vec<String>, chunk: NonZeroUsize) -> Result<Model, Error> {
        (self.taps, self.options.chunk) = (taps, chunk.min(self.options.chunk));
        self.load_without_text()
    }

    /// Loads the weights while another thread builds the tokenizer and has `prepare` make what needs it, such as
    /// the first prompt. If that fails, loading stops at once.
    pub fn load_preparing<T: Send>(
        self,
        prepare: impl FnOnce(&Self, &Text) -> Result<T, Error> + Send,
    ) -> Result<(Model, T), Error> {
        self.load_to_generate(|model| {
            let text = model.text()?;
            prepare(model, &text).map(|prepared| (Some(text), prepared))
        })
    }

    fn load_to_generate<T: Send>(
        mut self,
        work: impl FnOnce(&Self) -> Result<(Option<Text>, T), Error> + Send,
    ) -> Result<(Model, T), Error> {
        let n_grams = self.options.speculation.read_n_grams(self.info().vocabulary)?;
        let draft = if self.options.speculation.most > 0 { self.open_drafter()? } else { None };
        let (engine, (text, result)) = self.load_beside(self.logits()?, || work(&self))?;
        let draft =
            draft.map(|draft| draft.load_weights(draft.logits()?, &AtomicBool::new(false))).transpose()?;
        let speculation = self.options.speculation.build(&engine, &n_grams, draft);
        Ok((Model { learning: n_grams.learning, ..self.into_model(engine, text, speculation) }, result))
    }

    /// Adds a draft head to the network, or opens a draft model, if there is either.
    fn open_drafter(&mut self) -> Result<Option<Self>, Error> {
        let (overrides, rotary, context) = Default::default();
        let options = LoadOptions { overrides, rotary, context, ..self.options.clone() };
        let draft =
            options.speculation.draft.clone().map(|draft| source::read(draft, &options)).transpose()?;
        let Contents { metadata, tensors, .. } = draft.as_ref().unwrap_or(&self.contents);
        // A smaller model may have a head of its own, which is of no use to this one.
        let is_whole = || oxherd_models::build(metadata, Tensors::File(tensors), &rotary).is_ok();
        if oxherd_models::has_head(metadata, tensors) && (draft.is_none() || !is_whole()) {
            self.built = oxherd_models::add_head(self.built.clone(), metadata, tensors, &self.options.rotary)
                .map_err(Error::Head)?;
            set_cache_types(&mut self.built.network, options.cache_types);
            return Ok(None);
        }
        let Some(draft) = draft else { return Ok(None) };
        speculation::check_same_tokens(&self.contents.metadata, &draft.metadata)?;
        Self::of_file(draft, self.cpu.clone(), &options).map(Some)
    }

    pub(crate) fn load_beside<T: Send>(
        &self,
        target: (&str, &str),
        work: impl FnOnce() -> Result<T, Error> + Send,
    ) -> Result<(Engine, T), Error> {
        let failed = AtomicBool::new(false);
        thread::scope(|scope| {
            let work = || work().inspect_err(|_| failed.store(true, Relaxed));
            let worker = thread::Builder::new().spawn_scoped(scope, work).map_err(Error::Thread)?;
            let engine = self.load_weights(target, &failed);
            let result = worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?;
            Ok((engine?, result))
        })
    }

    fn load_weights(&self, (graph, output): (&str, &str), stop: &AtomicBool) -> Result<Engine, Error> {
        let report = |progress: Progress| match stop.load(Relaxed) {
            true => ControlFlow::Break(()),
            false => self.options.report(progress),
        };
        if self.options.check_tensors {
            source::check_tensors(&self.contents.tensors, &report)?;
        }
        let (context, chunk) = (self.context(), self.options.chunk);
        let taps = &self.taps.iter().map(String::as_str).collect::<Vec<_>>();
        let options = oxherd_engine::Options { graph, output, taps, context, chunk };
        let progress = &mut |done, total| report(Progress::Loading { done, total });
        Ok(Engine::new(self.built.network.clone(), &self.cpu, &options, progress)?)
    }

    fn into_model(self, engine: Engine, text: Option<Text>, speculation: Speculation) -> Model {
        let Self { contents, built, cpu, options, .. } = self;
        Model {
            identity: Identity::new(&built.info.architecture, &contents, &options),
            scheduler: Scheduler::new(&engine, options.limits(cpu.available_memory()), speculation),
            info: built.info,
            device: cpu.name(),
            threads: cpu.threads(),
            readers: HashMap::new(),
            learning: None,
            engine,
            text,
        }
    }
}
