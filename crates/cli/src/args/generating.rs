//! The options of every command that generates.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, ValueEnum, error::ErrorKind, value_parser};
use oxherd::{Constraint, GenerateOptions, LoadOptions, Source, SpeculationOptions, chat::Chat, hub};
use serde_json::{Map, Value};

use super::{Load, WhichTemplate, sampling::SamplingArgs};
use crate::{error::Error, input};

#[derive(Args)]
pub struct Batch {
    /// JSON Lines: on each line a request with `messages` or a `prompt` [default: standard input]
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// The file for the replies, a line each; an interrupted run goes on where it stopped
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The most requests that run at once (-np) [default: 64]
    #[arg(long, value_name = "N")]
    pub parallel: Option<NonZeroUsize>,
    #[command(flatten)]
    pub generating: Generating,
}

#[derive(Args)]
pub struct Generating {
    /// The most tokens in a reply; -1 is no limit
    #[arg(short = 'n', long, alias = "n-predict", value_name = "N", default_value_t = -1)]
    #[arg(value_parser = value_parser!(i64).range(-2..))]
    predict: i64,
    /// A text that ends the reply; may be repeated
    #[arg(short, long, alias = "stop", value_name = "TEXT")]
    reverse_prompt: Vec<String>,
    /// Show control tokens (-sp)
    #[arg(long)]
    special: bool,
    /// When the context is full, drop the older half of it and go on
    #[arg(long, overrides_with = "no_context_shift")]
    pub context_shift: bool,
    /// End the reply there [default]
    #[arg(long)]
    no_context_shift: bool,
    /// The tokens at the start that a shift keeps; -1 keeps the prompt [default: 0]
    #[arg(long, value_name = "N", requires = "context_shift", value_parser = value_parser!(i64).range(-1..))]
    keep: Option<i64>,
    /// The MiB that all caches may take [default: most of what is free]
    #[arg(long, value_name = "MIB")]
    memory: Option<NonZeroUsize>,
    /// The MiB of those for earlier prompts (-cram); 0 is none and -1 no limit [default: a quarter, up to 8192]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(i64).range(-1..))]
    cache_ram: Option<i64>,
    #[command(flatten)]
    pub sampling: SamplingArgs,
    #[command(flatten)]
    constraint: WhichConstraint,
    #[command(flatten)]
    template: WhichTemplate,
    #[command(flatten)]
    pub reasoning: Reasoning,
    #[command(flatten)]
    speculation: Speculation,
    #[command(flatten)]
    pub load: Load,
}

impl Generating {
    pub fn apply(&self, options: LoadOptions) -> Result<LoadOptions, Error> {
        let bytes = |mebibytes: usize| mebibytes.saturating_mul(1 << 20);
        Ok(LoadOptions {
            chat_template: self.template.read()?,
            memory: self.memory.map(|size| bytes(size.get())),
            prefix_memory: self.cache_ram.map(|size| size.try_into().map_or(usize::MAX, bytes)),
            speculation: self.speculation.options(self.load.spec)?,
            ..options
        })
    }

    /// All but the sampling, which starts from the model's own, and the shift, which may depend on the prompt.
    pub fn options(&self) -> Result<GenerateOptions, Error> {
        self.sampling.check()?;
        Ok(GenerateOptions {
            limit: self.predict.try_into().ok(),
            stop: self.reverse_prompt.clone(),
            constraint: self.constraint.read()?,
            reasoning_budget: self.reasoning.reasoning_budget.and_then(|budget| budget.try_into().ok()),
            show_special: self.special,
            ..GenerateOptions::default()
        })
    }

    /// The files that these options read.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let (WhichConstraint { grammar_file, json_schema_file, .. }, drafters) =
            (&self.constraint, &self.speculation);
        let Speculation { model_draft, lookup_cache_static, lookup_cache_dynamic, .. } = drafters;
        [
            grammar_file,
            json_schema_file,
            &self.template.chat_template_file,
            model_draft,
            lookup_cache_static,
            lookup_cache_dynamic,
        ]
        .into_iter()
        .flatten()
    }

    pub fn shift_keeping(&self, prompt_length: usize) -> Option<usize> {
        self.context_shift.then(|| self.keep.unwrap_or(0).try_into().unwrap_or(prompt_length))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Constraints")]
#[group(multiple = false)]
struct WhichConstraint {
    /// A GBNF grammar that the reply must follow, or a Lark grammar that begins with %llguidance
    #[arg(long, value_name = "TEXT")]
    grammar: Option<String>,
    /// A file with such a grammar; a name that ends in .lark is Lark
    #[arg(long, value_name = "FILE")]
    grammar_file: Option<PathBuf>,
    /// A JSON Schema that it must follow; {} is any JSON
    #[arg(short, long, value_name = "JSON")]
    json_schema: Option<String>,
    /// A file with one (-jf)
    #[arg(long, value_name = "FILE")]
    json_schema_file: Option<PathBuf>,
    /// A regular expression that it must match
    #[arg(long, value_name = "TEXT")]
    regex: Option<String>,
}

impl WhichConstraint {
    fn read(&self) -> Result<Option<Constraint>, Error> {
        let text = |text: &Option<String>, file: &Option<PathBuf>| {
            file.as_deref().map(|file| input::exact(Some(file))).or(text.clone().map(Ok)).transpose()
        };
        let extension = self.grammar_file.as_ref().and_then(|file| file.extension());
        let grammar = text(&self.grammar, &self.grammar_file)?.map(|text| {
            let is_lark = extension.is_some_and(|extension| extension.eq_ignore_ascii_case("lark"))
                || text.trim_start_matches('\u{feff}').trim_start().starts_with("%llguidance");
            if is_lark { Constraint::Lark(text) } else { Constraint::Gbnf(text) }
        });
        let schema = text(&self.json_schema, &self.json_schema_file)?.map(Constraint::JsonSchema);
        Ok(grammar.or(schema).or(self.regex.clone().map(Constraint::Regex)))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
    Auto,
}

#[derive(Args)]
#[command(next_help_heading = "Chat template")]
pub struct Reasoning {
    /// A JSON object of variables for the template
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Whether the template asks the model to think (-rea) [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    reasoning: Option<Switch>,
    /// The most tokens of reasoning; -1 is no limit [default: -1]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(-1..))]
    reasoning_budget: Option<i64>,
}

impl Reasoning {
    /// Gives a conversation the variables that it does not set itself.
    pub fn apply(&self, mut chat: Chat) -> Chat {
        let thinking = self.reasoning.filter(|&switch| switch != Switch::Auto);
        let thinking =
            thinking.map(|switch| ("enable_thinking".to_owned(), Value::Bool(switch == Switch::On)));
        for (name, value) in
            thinking.into_iter().chain(self.chat_template_kwargs.clone().into_iter().flatten())
        {
            chat.variables.entry(name).or_insert(value);
        }
        chat
    }
}

#[derive(Args)]
#[command(next_help_heading = "Speculation")]
struct Speculation {
    /// A smaller model with the same vocabulary, or a draft head such as Gemma 4's assistant (-md)
    #[arg(long, alias = "spec-draft-model", value_name = "MODEL")]
    model_draft: Option<PathBuf>,
    /// The same, from a Hugging Face repository (-hfd)
    #[arg(long, alias = "spec-draft-hf", value_name = "OWNER/REPO[:QUANT]", conflicts_with = "model_draft")]
    hf_repo_draft: Option<String>,
    /// The most tokens in a draft [default: 31]
    #[arg(long, aliases = ["draft", "draft-n", "spec-draft-n-max"], value_name = "N")]
    #[arg(value_parser = value_parser!(u8).range(1..))]
    draft_max: Option<u8>,
    /// Draft while the chance that all of a draft is right is at least this [default: whatever is fastest]
    #[arg(long, alias = "spec-draft-p-min", value_name = "X", value_parser = chance)]
    draft_p_min: Option<f32>,
    /// A lookup cache of n-grams to draft from (-lcs)
    #[arg(long, value_name = "FILE")]
    lookup_cache_static: Option<PathBuf>,
    /// One that also learns from each reply (-lcd)
    #[arg(long, value_name = "FILE")]
    lookup_cache_dynamic: Option<PathBuf>,
}

fn chance(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|chance| (0.0..=1.0).contains(chance)).ok_or("expected a number from 0 to 1")
}

impl Speculation {
    fn options(&self, wanted: Option<bool>) -> Result<SpeculationOptions, Error> {
        let remote = self.hf_repo_draft.as_ref().map(|repo| hub::Source::repo(repo, None)).transpose();
        let options = SpeculationOptions {
            most: self.draft_max.map_or(SpeculationOptions::default().most, usize::from),
            threshold: self.draft_p_min,
            draft: remote
                .map_err(oxherd::Error::from)?
                .map(Source::Remote)
                .or(self.model_draft.as_ref().map(Source::from)),
            static_n_grams: self.lookup_cache_static.clone(),
            dynamic_n_grams: self.lookup_cache_dynamic.clone(),
        };
        let names_a_drafter =
            options.draft.is_some() || options.static_n_grams.is_some() || options.dynamic_n_grams.is_some();
        match wanted {
            Some(false) if names_a_drafter => Err(Error::usage(
                ErrorKind::ArgumentConflict,
                "--spec off leaves a draft model or a lookup cache unused",
            )),
            Some(false) => Ok(SpeculationOptions::off()),
            _ => Ok(options),
        }
    }
}
