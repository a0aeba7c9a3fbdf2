//! The options of `gguf`, and those for splitting.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, Subcommand};
use oxherd::gguf::{Override, Split};

#[derive(Subcommand)]
pub enum Gguf {
    /// Cut a model into shards, by default of 128 tensors
    #[command(long_flag = "split")]
    Split {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        limits: SplitArgs,
    },
    /// Join a split model into one file
    #[command(long_flag = "merge")]
    Merge {
        #[command(flatten)]
        files: Files,
        /// Remove the shards once the file is whole
        #[arg(long)]
        delete_splits: bool,
    },
    /// Copy a model with keys added or changed
    Set {
        #[command(flatten)]
        files: Files,
        /// TYPE is int, float, bool or str
        #[arg(value_name = "KEY=TYPE:VALUE", required_unless_present = "from_file")]
        changes: Vec<Override>,
        /// Set a key to the text of a file, such as tokenizer.chat_template=chat.jinja
        #[arg(long, value_name = "KEY=FILE", value_parser = key_and_file)]
        from_file: Vec<(String, PathBuf)>,
    },
    /// Copy a model without some keys
    #[command(alias = "rm")]
    Remove {
        #[command(flatten)]
        files: Files,
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<String>,
    },
}

#[derive(Args)]
pub struct Files {
    /// A GGUF file, or the first shard of a split model
    pub input: PathBuf,
    /// The file to write; shards are named OUTPUT-00001-of-00003.gguf and so on
    pub output: PathBuf,
    /// List the files that would be written, and write none
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Shards")]
pub struct SplitArgs {
    /// The most tensors in a shard
    #[arg(long, value_name = "N", conflicts_with = "split_max_size")]
    split_max_tensors: Option<NonZeroUsize>,
    /// The most bytes of tensors in a shard, such as 500M or 45G (powers of 1,000)
    #[arg(long, value_name = "SIZE", value_parser = size)]
    split_max_size: Option<u64>,
    /// Give the metadata a shard of its own
    #[arg(long)]
    no_tensor_first_split: bool,
}

impl SplitArgs {
    /// `None` if nothing asks for a split, and none is `needed`.
    pub fn split(&self, needed: bool) -> Option<Split> {
        const USUAL: NonZeroUsize = NonZeroUsize::new(128).unwrap();
        let empty_first = self.no_tensor_first_split;
        let unasked = if needed { Some(USUAL) } else { empty_first.then_some(NonZeroUsize::MAX) };
        match self.split_max_size {
            Some(most) => Some(Split::Bytes { most, empty_first }),
            None => self.split_max_tensors.or(unasked).map(|most| Split::Tensors { most, empty_first }),
        }
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_uppercase();
    let text = text.strip_suffix('B').unwrap_or(&text);
    let mut units = [('K', 1e3), ('M', 1e6), ('G', 1e9), ('T', 1e12)].into_iter();
    let bytes = units.find_map(|(letter, unit)| Some(text.strip_suffix(letter)?.parse::<f64>().ok()? * unit));
    let bytes = bytes.filter(|bytes| (1.0..1e19).contains(bytes)).map(|bytes| bytes.round() as u64);
    bytes.ok_or("expected a size above zero in K, M, G or T, such as 500M or 45G")
}

fn key_and_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (key, path) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=FILE")?;
    Ok((key.to_owned(), path.into()))
}
