//! The options of `embed`.

use std::{num::NonZeroU8, path::PathBuf};

use clap::{
    Args, ValueEnum,
    builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser},
};
use oxherd::{EmbedOptions, Normalization, Pooling};

use super::Load;

#[derive(Args)]
pub struct Embed {
    /// The inputs, one a line; it may be repeated [default: standard input]
    #[arg(short, long, value_name = "TEXT", conflicts_with = "file")]
    pub prompt: Vec<String>,
    /// A file that holds them
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// What parts one input from the next; escapes such as \n are read
    #[arg(long, value_name = "TEXT", default_value = "\\n", value_parser = NonEmptyStringValueParser::new())]
    pub embd_separator: String,
    /// Score each input as a document for this query, with a reranker
    #[arg(short, long, value_name = "TEXT", conflicts_with = "cls_separator")]
    pub query: Option<String>,
    /// With rank pooling and no --query, what parts the two texts of a pair
    #[arg(long, value_name = "TEXT", default_value = "\\t", value_parser = NonEmptyStringValueParser::new())]
    pub cls_separator: String,
    /// How the tokens' vectors become one; none keeps each [default: the model's own]
    #[arg(long, value_name = "KIND", value_parser = pooling(), ignore_case = true)]
    pooling: Option<Pooling>,
    /// Whether a token sees later ones [default: the model's own]
    #[arg(long, value_name = "KIND", value_enum, ignore_case = true)]
    attention: Option<Attention>,
    /// -1 is none, 0 the range of 16-bit integers, and N a p-norm of one [default: 2, or -1 for scores]
    #[arg(long, value_name = "N", value_parser = normalization)]
    embd_normalize: Option<Normalization>,
    /// Cut an input that is too long for the model, rather than failing
    #[arg(long)]
    truncate: bool,
    /// How the results are written [default: by the extension of -o, or else json; ranking with --query]
    #[arg(long, alias = "format", value_name = "FORMAT", value_enum, ignore_case = true)]
    embd_output_format: Option<Format>,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub load: Load,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Attention {
    Causal,
    NonCausal,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// A list as OpenAI's API gives it
    Json,
    /// The same, with the cosine similarities
    #[value(name = "json+")]
    JsonPlus,
    /// A JSON array of arrays
    Array,
    /// One vector a line
    Raw,
    /// A NumPy matrix of f32
    Npy,
    /// The matrix of cosine similarities, one row a line
    Similarity,
    /// A reranker's scores from best to worst, as JSON
    Ranking,
}

fn pooling() -> impl TypedValueParser<Value = Pooling> {
    let names = PossibleValuesParser::new(["none", "mean", "cls", "last", "rank"]);
    names.map(|name| match name.to_ascii_lowercase().as_str() {
        "none" => Pooling::None,
        "mean" => Pooling::Mean,
        "cls" => Pooling::Cls,
        "last" => Pooling::Last,
        _ => Pooling::Rank,
    })
}

fn normalization(text: &str) -> Result<Normalization, &'static str> {
    match text {
        "-1" => Ok(Normalization::None),
        "0" => Ok(Normalization::Int16),
        _ => text.parse::<NonZeroU8>().map(Normalization::Norm).or(Err("expected a number from -1 to 255")),
    }
}

impl Embed {
    pub fn options(&self) -> EmbedOptions {
        EmbedOptions {
            pooling: self.pooling.or(self.query.as_ref().map(|_| Pooling::Rank)),
            causal: self.attention.map(|attention| attention == Attention::Causal),
            normalization: self.embd_normalize,
            truncate: self.truncate,
        }
    }

    pub fn format(&self) -> Format {
        let extension = self.output.as_ref().and_then(|path| path.extension());
        match self.embd_output_format {
            Some(format) => format,
            None if extension.is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) => Format::Npy,
            None if self.query.is_some() => Format::Ranking,
            None => Format::Json,
        }
    }
}
