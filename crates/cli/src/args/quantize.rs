//! The options of `quantize`, and those that choose types.

use std::{
    ffi::OsString,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use clap::{Args, error::ErrorKind};
use oxherd::{Mix, Types, TypesByName, gguf::DataType};

use super::{Metadata, gguf::SplitArgs};
use crate::{error::Error, input};

/// In place of a mix, it leaves every tensor as it is.
const COPY: &str = "COPY";

#[derive(Args)]
#[command(override_usage = "oxherd quantize [OPTIONS] <INPUT> [OUTPUT] <MIX> [THREADS]", after_help = mixes())]
pub struct Quantize {
    /// A GGUF file, a checkpoint folder or owner/repo[:QUANT]
    pub input: PathBuf,
    /// The file to write [default: ggml-model-MIX.gguf beside the input], the mix, and the number of threads
    #[arg(value_name = "OUTPUT MIX THREADS", required = true)]
    rest: Vec<OsString>,
    /// An importance matrix, from `oxherd imatrix` or llama.cpp
    #[arg(long, value_name = "FILE")]
    pub imatrix: Option<PathBuf>,
    /// Use it only for the tensors whose names contain this
    #[arg(long, value_name = "TEXT", requires = "imatrix", conflicts_with = "exclude_weights")]
    pub include_weights: Vec<String>,
    /// Do not use it for those
    #[arg(long, value_name = "TEXT", requires = "imatrix")]
    pub exclude_weights: Vec<String>,
    /// Round tensors that are quantized already, which loses more than starting from the original
    #[arg(long)]
    pub allow_requantize: bool,
    /// List each tensor's type and size, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The number of threads [default: one for each core]
    #[arg(short, long, value_name = "N")]
    threads: Option<i32>,
    /// Never use the network
    #[arg(long)]
    pub offline: bool,
    /// Write the shards that the input has
    #[arg(long, conflicts_with = "SplitArgs", help_heading = "Shards")]
    pub keep_split: bool,
    #[command(flatten)]
    pub limits: SplitArgs,
    #[command(flatten)]
    pub types: TypeArgs,
    #[command(flatten)]
    pub metadata: Metadata,
}

fn mixes() -> String {
    let names: Vec<_> = Mix::ALL.iter().map(|mix| mix.name()).chain([COPY]).collect();
    let lines: Vec<_> = names.chunks(10).map(|names| names.join(" ")).collect();
    format!("Mixes:\n  {}", lines.join("\n  "))
}

impl Quantize {
    /// The output, the mix unless the model is only copied, and the number of threads.
    pub fn positionals(&self) -> Result<(PathBuf, Option<Mix>, Option<NonZeroUsize>), Error> {
        let usage = |message: &dyn std::fmt::Display| Error::usage(ErrorKind::InvalidValue, message);
        let mix = |word: &OsString| match word.to_string_lossy() {
            word if word.eq_ignore_ascii_case(COPY) => Ok(None),
            word => word.parse::<Mix>().map(Some).map_err(|error| usage(&error)),
        };
        let (output, rest) = match &self.rest[..] {
            [first, rest @ ..] if !rest.is_empty() && mix(first).is_err() => (Some(first), rest),
            all => (None, all),
        };
        let (mix, threads) = match (rest, self.threads) {
            ([word], threads) => (mix(word)?, threads),
            ([word, count], None) => {
                let threads = count.to_str().and_then(|count| count.parse().ok());
                (
                    mix(word)?,
                    Some(
                        threads
                            .ok_or_else(|| usage(&format_args!("{count:?} is not a number of threads")))?,
                    ),
                )
            }
            _ => return Err(usage(&"expected INPUT [OUTPUT] MIX, and the number of threads at most once")),
        };
        if mix.is_none() && (self.imatrix.is_some() || self.types.is_given()) {
            return Err(usage(&"COPY changes no tensor, so it takes no types and no importance matrix"));
        }
        let folder = self.input.parent().filter(|_| self.input.exists()).unwrap_or(Path::new(""));
        let usual = || folder.join(format!("ggml-model-{}.gguf", mix.map_or(COPY, Mix::name)));
        let threads = threads.and_then(|count| NonZeroUsize::new(count.try_into().ok()?));
        Ok((output.map_or_else(usual, PathBuf::from), mix, threads))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Types")]
pub struct TypeArgs {
    /// Give every matrix the mix's base type
    #[arg(long)]
    pure: bool,
    /// The type of the matrices whose names match; the first that matches counts
    #[arg(long, value_name = "REGEX=TYPE")]
    tensor_type: Vec<TypesByName>,
    /// A file of those, separated by spaces or lines
    #[arg(long, value_name = "FILE")]
    tensor_type_file: Vec<PathBuf>,
    /// The type of the output matrix, or of the embedding that stands in for it
    #[arg(long, value_name = "TYPE", conflicts_with = "leave_output_tensor")]
    output_tensor_type: Option<DataType>,
    /// The type of the embedding
    #[arg(long, value_name = "TYPE")]
    token_embedding_type: Option<DataType>,
    /// Leave the output matrix as it is
    #[arg(long)]
    leave_output_tensor: bool,
}

impl TypeArgs {
    fn is_given(&self) -> bool {
        let named = self.tensor_type.len() + self.tensor_type_file.len() > 0;
        named
            || self.pure
            || self.leave_output_tensor
            || self.output_tensor_type.or(self.token_embedding_type).is_some()
    }

    /// The files that are read.
    pub fn files(&self) -> &[PathBuf] {
        &self.tensor_type_file
    }

    pub fn with(&self, mix: Mix) -> Result<Types, Error> {
        let mut by_name = self.tensor_type.clone();
        for path in &self.tensor_type_file {
            for word in input::prompt(Some(path), false)?.split_whitespace() {
                by_name.push(word.parse().map_err(oxherd::Error::from)?);
            }
        }
        let (output, embedding) = (self.output_tensor_type, self.token_embedding_type);
        Ok(Types { mix, pure: self.pure, output, embedding, by_name, leave_output: self.leave_output_tensor })
    }
}
