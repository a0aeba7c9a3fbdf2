//! The options of `run`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::Generating;

#[derive(Args)]
#[command(group = ArgGroup::new("plain").args(["raw", "in_prefix", "in_suffix", "infill"]).multiple(true).conflicts_with_all(
    ["system_prompt", "system_prompt_file", "chat_template", "chat_template_file", "chat_template_kwargs", "reasoning", "reasoning_budget"]
))]
pub struct Run {
    /// The prompt [default: standard input, or a chat on a terminal]
    #[arg(short, long, value_name = "TEXT", conflicts_with = "file")]
    pub prompt: Option<String>,
    /// A file that holds the prompt
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// The system message (-sys)
    #[arg(long, value_name = "TEXT", conflicts_with = "system_prompt_file")]
    pub system_prompt: Option<String>,
    /// A file that holds the system message (-sysf)
    #[arg(long, value_name = "FILE")]
    pub system_prompt_file: Option<PathBuf>,
    /// Continue the prompt as it is, with no chat template (-no-cnv)
    #[arg(long, alias = "no-conversation")]
    raw: bool,
    /// Read \n, \t and the like in prompts, messages, -r, --in-prefix and --in-suffix as escapes
    #[arg(short, long, overrides_with = "no_escape")]
    pub escape: bool,
    /// Keep backslashes as they are [default]
    #[arg(long)]
    no_escape: bool,
    /// After the prompt's reply, go on with a chat (-cnv)
    #[arg(short, long, alias = "conversation")]
    pub interactive: bool,
    /// The same, but wait for a first message that joins the prompt (-if)
    #[arg(long)]
    pub interactive_first: bool,
    /// End after one reply (-st) [default with a prompt]
    #[arg(long, conflicts_with_all = ["interactive", "interactive_first"])]
    pub single_turn: bool,
    /// Text before each input; implies --raw
    #[arg(long, value_name = "TEXT")]
    pub in_prefix: Option<String>,
    /// Text after each input; implies --raw
    #[arg(long, value_name = "TEXT")]
    pub in_suffix: Option<String>,
    /// Fill in the text between --in-prefix, with any prompt after it, and --in-suffix
    #[arg(long, conflicts_with_all = ["interactive", "interactive_first"])]
    pub infill: bool,
    /// Give the model the suffix first, as some were trained
    #[arg(long, requires = "infill")]
    pub spm_infill: bool,
    /// A file that keeps the prompt's state, so that later runs compute only what is new
    #[arg(long, value_name = "FILE")]
    pub prompt_cache: Option<PathBuf>,
    /// Keep the reply's state there too
    #[arg(long, requires = "prompt_cache", conflicts_with = "prompt_cache_ro")]
    pub prompt_cache_all: bool,
    /// Read that file, and never write it
    #[arg(long, requires = "prompt_cache")]
    pub prompt_cache_ro: bool,
    #[command(flatten)]
    pub generating: Generating,
}

impl Run {
    /// Whether prompts go to the model with no chat template.
    pub fn is_raw(&self) -> bool {
        self.raw || self.infill || self.in_prefix.is_some() || self.in_suffix.is_some()
    }
}
