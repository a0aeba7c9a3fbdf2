//! The options of the commands that write GGUF files.

use std::path::PathBuf;

use clap::Args;
use oxherd::{Mix, Types, TypesByName, gguf::DataType};

use crate::{error::Error, input};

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
