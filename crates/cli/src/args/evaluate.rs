//! The options of `perplexity` and `imatrix`.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{ArgGroup, Args, ValueEnum, value_parser};

use super::Load;

#[derive(Args)]
pub struct Reading {
    /// The text or the tasks; - is standard input
    #[arg(short, long, alias = "binary-file")]
    pub file: Option<PathBuf>,
    /// The most chunks to read; -1 is all. A chunk has -c tokens, by default 512
    #[arg(long, value_name = "N", value_parser = chunks)]
    chunks: Option<Limit>,
    /// Leave out this many chunks at the start
    #[arg(long, alias = "from-chunk", value_name = "N", default_value_t = 0)]
    pub chunk: usize,
    /// Read the text of special tokens as those tokens
    #[arg(long)]
    pub parse_special: bool,
}

#[derive(Clone, Copy)]
struct Limit(Option<NonZeroUsize>);

fn chunks(text: &str) -> Result<Limit, &'static str> {
    match text {
        "-1" => Ok(Limit(None)),
        _ => text.parse().map(|limit| Limit(Some(limit))).or(Err("expected -1, or a whole number above 0")),
    }
}

impl Reading {
    pub fn limit(&self) -> Option<NonZeroUsize> {
        self.chunks.and_then(|limit| limit.0)
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("tasks").requires("file").conflicts_with_all(["base", "kl_divergence", "chunks", "chunk", "parse_special"]))]
#[command(group = ArgGroup::new("base"), group = ArgGroup::new("input").multiple(true).required(true).args(["file", "kl_divergence"]))]
pub struct Perplexity {
    #[command(flatten)]
    pub reading: Reading,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Compare with this model, which runs beside it
    #[arg(long, value_name = "MODEL", group = "base", requires = "file", help_heading = "Divergence")]
    pub base_model: Option<PathBuf>,
    /// The file of a base's logits: written by default, and read with --kl-divergence
    #[arg(long, alias = "save-all-logits", value_name = "FILE", group = "base", help_heading = "Divergence")]
    pub kl_divergence_base: Option<PathBuf>,
    /// Compare with that file, on its own tokens
    #[arg(long, requires = "base", help_heading = "Divergence")]
    pub kl_divergence: bool,
    /// Answer the HellaSwag tasks in the file
    #[arg(long, group = "tasks", help_heading = "Tasks")]
    pub hellaswag: bool,
    /// How many to draw; 0 is all
    #[arg(long, value_name = "N", default_value_t = 400, requires = "hellaswag", help_heading = "Tasks")]
    #[arg(conflicts_with_all = ["winogrande", "multiple_choice"])]
    pub hellaswag_tasks: usize,
    /// Answer the Winogrande tasks in the file
    #[arg(long, group = "tasks", help_heading = "Tasks")]
    pub winogrande: bool,
    /// How many to draw; 0 is all
    #[arg(long, value_name = "N", default_value_t = 0, requires = "winogrande", help_heading = "Tasks")]
    #[arg(conflicts_with_all = ["hellaswag", "multiple_choice"])]
    pub winogrande_tasks: usize,
    /// Answer the multiple-choice tasks in the binary file (-bf)
    #[arg(long, group = "tasks", help_heading = "Tasks")]
    pub multiple_choice: bool,
    /// How many to draw; 0 is all
    #[arg(long, value_name = "N", default_value_t = 0, requires = "multiple_choice", help_heading = "Tasks")]
    #[arg(conflicts_with_all = ["hellaswag", "winogrande"])]
    pub multiple_choice_tasks: usize,
    #[command(flatten)]
    pub load: Load,
}

#[derive(Args)]
#[command(group = ArgGroup::new("input").multiple(true).required(true).args(["file", "in_file"]))]
pub struct Imatrix {
    #[command(flatten)]
    pub reading: Reading,
    /// The file to write
    #[arg(short, long, alias = "output-file", value_name = "FILE", default_value = "imatrix.gguf")]
    pub output: PathBuf,
    /// Its form
    #[arg(long, value_name = "FORMAT", value_enum, ignore_case = true, default_value = "gguf")]
    pub output_format: MatrixFormat,
    /// Earlier matrices to add, separated by commas; it may be repeated. With no -f they are only merged
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    pub in_file: Vec<PathBuf>,
    /// Take in the output matrix too
    #[arg(long, requires = "file")]
    pub process_output: bool,
    /// Measure the perplexity on the way [default]
    #[arg(long, overrides_with = "no_ppl")]
    ppl: bool,
    /// Skip that, which saves the output matrix's product
    #[arg(long)]
    pub no_ppl: bool,
    /// Also write the file after every N chunks (-ofreq) [default: only at the end]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), requires = "file")]
    pub output_frequency: Option<u32>,
    /// Keep a copy, FILE.at_CHUNK, after every N chunks; 0 keeps none
    #[arg(long, value_name = "N", default_value_t = 0, requires = "file")]
    pub save_frequency: u32,
    /// Describe the matrices of --in-file, and write nothing
    #[arg(long, conflicts_with_all = ["file", "output", "output_format"])]
    pub show_statistics: bool,
    #[command(flatten)]
    pub load: Load,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum MatrixFormat {
    /// With a count for each expert
    Gguf,
    /// llama.cpp's older form
    Dat,
}
