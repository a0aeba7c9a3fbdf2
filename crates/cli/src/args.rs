//! The command line. Where llama.cpp has an option for the same thing, the spelling is its own.

mod compute;
mod embed;
mod evaluate;
mod gguf;
mod model;
mod quantize;
mod spelling;
mod template;

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use clap::{Args, Parser, Subcommand};
use oxherd::{Case, Sampling};

pub use compute::Compute;
pub use embed::{Embed, Format};
pub use evaluate::{Imatrix, MatrixFormat, Perplexity, Reading};
pub use gguf::{Files, Gguf};
pub use model::{Metadata, Which};
pub use quantize::{Quantize, TypeArgs};
pub use spelling::respell;
pub use template::{Template, WhichTemplate};

/// Runs GGUF language models, fast and with the same answer every time.
#[derive(Parser)]
#[command(name = "oxherd", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Answer a prompt, or chat
    Run(Run),
    /// Turn texts into vectors, or rerank them for a query
    #[command(alias = "embedding")]
    Embed(Embed),
    /// Measure tokens per second
    Bench(Bench),
    /// Measure perplexity, divergence from another model, or accuracy on tasks
    Perplexity(Perplexity),
    /// Make an importance matrix, which tells a quantizer where errors matter most
    Imatrix(Imatrix),
    /// Write the logits of every token to a .npy file
    Logits(Logits),
    /// Print the token ids of a text
    Tokenize(Tokenize),
    /// Print the prompt that an OpenAI chat body renders to
    Template(Template),
    /// Show a model's metadata and tensors
    Inspect(Inspect),
    /// Turn a safetensors checkpoint into a GGUF file
    Convert(Convert),
    /// Write a model in a smaller mix of types
    Quantize(Quantize),
    /// Split or merge GGUF files, or change their metadata
    #[command(subcommand)]
    Gguf(Gguf),
    /// Write a model with random weights, for tests and for timing
    Random(Random),
    /// Download a model or its newest version, and print its path
    Pull(Named),
    /// List the models in the cache
    List(List),
    /// Remove models from the cache
    Rm(Remove),
}

/// The options of every command that loads weights.
#[derive(Args)]
pub struct Load {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub metadata: Metadata,
    #[command(flatten)]
    pub compute: Compute,
    /// Speculative decoding, which this version does not have (also --spec-type none)
    #[arg(long, alias = "spec-type", value_name = "TYPE", value_parser = ["off", "none"])]
    #[arg(help_heading = "Speculation")]
    spec: Option<String>,
}

#[derive(Args)]
pub struct Run {
    /// The prompt [default: standard input, or a chat on a terminal]
    #[arg(short, long, value_name = "TEXT", conflicts_with = "file")]
    pub prompt: Option<String>,
    /// A file that holds the prompt
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// The system message (-sys)
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["raw", "system_prompt_file"])]
    pub system_prompt: Option<String>,
    /// A file that holds the system message (-sysf)
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    pub system_prompt_file: Option<PathBuf>,
    /// Continue the prompt as it is, with no chat template (-no-cnv)
    #[arg(long, alias = "no-conversation", conflicts_with_all = ["chat_template", "chat_template_file"])]
    pub raw: bool,
    /// Read \n, \t and the like in the prompt and the system message as escapes
    #[arg(short, long, overrides_with = "no_escape")]
    pub escape: bool,
    /// Keep backslashes as they are [default]
    #[arg(long)]
    no_escape: bool,
    /// The most tokens in a reply; -1 is no limit
    #[arg(short = 'n', long, alias = "n-predict", value_name = "N", default_value_t = -1)]
    #[arg(value_parser = clap::value_parser!(i64).range(-2..))]
    pub predict: i64,
    #[command(flatten)]
    pub sampling: SamplingArgs,
    #[command(flatten)]
    pub template: WhichTemplate,
    #[command(flatten)]
    pub load: Load,
}

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// The seed; -1 picks a random one and prints it
    #[arg(short, long, value_name = "N", default_value_t = Sampling::default().seed.into())]
    #[arg(value_parser = seed)]
    pub seed: i128,
    /// The temperature; 0 always takes the likeliest token
    #[arg(long, alias = "temperature", value_name = "X", default_value_t = Sampling::default().temperature)]
    pub temp: f32,
    /// Keep this many of the likeliest tokens; 0 keeps all
    #[arg(long, value_name = "N", default_value_t = Sampling::default().top_k as i64)]
    pub top_k: i64,
    /// Keep the likeliest tokens that hold this share of the probability; 1 keeps all
    #[arg(long, value_name = "X", default_value_t = Sampling::default().top_p)]
    pub top_p: f32,
    /// Keep tokens at least this many times as likely as the likeliest; 0 keeps all
    #[arg(long, value_name = "X", default_value_t = Sampling::default().min_p)]
    pub min_p: f32,
}

fn seed(text: &str) -> Result<i128, &'static str> {
    let seed = text.parse().ok().filter(|seed| (-1..=u64::MAX.into()).contains(seed));
    seed.ok_or("expected -1, or a whole number that fits in 64 bits")
}

#[derive(Args)]
pub struct Bench {
    /// pp (prompt) or tg (generation) and a token count, then optionally xN (N sequences at once) and
    /// @D (after D tokens)
    #[arg(value_name = "CASE", default_values = ["pp512", "tg128"])]
    pub cases: Vec<Case>,
    /// How often each case is timed; the median is reported
    #[arg(long, short, alias = "repetitions", value_name = "N", default_value = "3")]
    pub runs: NonZeroU32,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub load: Load,
}

#[derive(Args)]
pub struct Logits {
    /// Token ids, separated by commas
    #[arg(long, value_name = "1,2,3", value_parser = token_ids)]
    pub tokens: TokenIds,
    /// For an encoder-decoder, whose encoder reads --tokens [default: its start token, then all but the
    /// last of those]
    #[arg(long, value_name = "1,2,3", value_parser = token_ids)]
    pub decoder_tokens: Option<TokenIds>,
    /// The .npy file to write: f32, [tokens, vocabulary]
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The tokens in each step, in place of -b and -ub
    #[arg(long, value_name = "N")]
    pub chunk: Option<NonZeroUsize>,
    #[command(flatten)]
    pub load: Load,
}

/// Wider than any id, so that one out of range is not mistaken for a slip in usage.
#[derive(Clone)]
pub struct TokenIds(pub Vec<i128>);

fn token_ids(text: &str) -> Result<TokenIds, String> {
    // The brackets let the output of `tokenize` through.
    let ids = text.trim().trim_start_matches('[').trim_end_matches(']').split(',').map(str::trim);
    ids.map(|id| id.parse().map_err(|_| format!("{id:?} is not a token id")))
        .collect::<Result<_, _>>()
        .map(TokenIds)
}

#[derive(Args)]
pub struct Tokenize {
    /// A file whose exact text is tokenized [default: standard input]
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// The text itself
    #[arg(short, long, value_name = "TEXT", conflicts_with = "file")]
    pub prompt: Option<String>,
    /// Add no beginning-of-sequence token, even if the model uses one
    #[arg(long)]
    pub no_bos: bool,
    /// Read the text of special tokens as plain text
    #[arg(long)]
    pub no_parse_special: bool,
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub metadata: Metadata,
}

/// A model that may also be named without `-m`.
#[derive(Args)]
pub struct Named {
    /// The same as -m
    #[arg(value_name = "MODEL", conflicts_with_all = ["model", "hf_repo", "model_url"])]
    pub name: Option<PathBuf>,
    #[command(flatten)]
    pub which: Which,
}

#[derive(Args)]
pub struct Inspect {
    /// Print one JSON object, with every value in full
    #[arg(long)]
    pub json: bool,
    /// Look for NaNs and infinities in every tensor
    #[arg(long)]
    pub check_tensors: bool,
    #[command(flatten)]
    pub model: Named,
}

#[derive(Args)]
pub struct Convert {
    /// A folder with config.json and safetensors files
    pub checkpoint: PathBuf,
    /// The GGUF file to write
    pub output: PathBuf,
    /// F32, F16, BF16 or Q8_0 [default: the checkpoint's own precision]
    #[arg(long, alias = "type", value_name = "TYPE")]
    pub outtype: Option<oxherd::gguf::DataType>,
}

#[derive(Args)]
pub struct Random {
    /// A checkpoint's config.json, or a folder with one, whose tokenizer the model then gets
    pub config: PathBuf,
    /// The GGUF file to write
    pub output: PathBuf,
    /// A mix that `quantize` takes, such as F16, Q8_0 or Q4_K_M
    pub mix: oxherd::Mix,
    /// The same seed gives the same file
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub types: TypeArgs,
}

#[derive(Args)]
pub struct List {
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Remove {
    /// Names as `oxherd list` prints them
    #[arg(value_name = "MODEL", required = true)]
    pub names: Vec<String>,
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definitions_agree_with_each_other() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
