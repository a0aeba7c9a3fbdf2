//! The command line. Where llama.cpp has an option for the same thing, the spelling is its own.

mod compute;
mod embed;
mod evaluate;
mod generating;
mod gguf;
mod model;
mod quantize;
mod run;
mod sampling;
mod spelling;
mod template;

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use clap::{Args, Parser, Subcommand};
use oxherd::Case;

pub use compute::Compute;
pub use embed::{Embed, Format};
pub use evaluate::{Imatrix, MatrixFormat, Perplexity, Reading};
pub use generating::{Batch, Generating};
pub use gguf::{Files, Gguf};
pub use model::{Metadata, Which};
pub use quantize::{Quantize, TypeArgs};
pub use run::Run;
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
    /// Answer a file of requests side by side
    Batch(Batch),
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
    /// Guess tokens ahead, which is faster and gives the same reply: on or off [default: on where text is generated]
    #[arg(long, alias = "spec-type", value_name = "on|off", value_parser = speculates, help_heading = "Speculation")]
    pub spec: Option<bool>,
}

/// llama.cpp's kinds of drafter all mean `on`, since drafters are chosen by what they gain.
fn speculates(text: &str) -> Result<bool, &'static str> {
    const KINDS: [&str; 7] = [
        "draft-simple",
        "draft-mtp",
        "ngram-simple",
        "ngram-map-k",
        "ngram-map-k4v",
        "ngram-mod",
        "ngram-cache",
    ];
    match text {
        "off" | "none" => Ok(false),
        _ if text == "on" || text.split(',').all(|kind| KINDS.contains(&kind)) => Ok(true),
        _ => Err("expected on or off"),
    }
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
