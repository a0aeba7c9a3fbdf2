//! The options that choose a chat template, and the command that renders one.

use std::path::PathBuf;

use clap::Args;
use oxherd::chat::ChatTemplate;

use super::{Metadata, Which};
use crate::{error::Error, input};

#[derive(Args)]
pub struct Template {
    /// An OpenAI chat body, as JSON [default: standard input]
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub template: WhichTemplate,
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub metadata: Metadata,
}

#[derive(Args)]
#[command(next_help_heading = "Chat template")]
pub struct WhichTemplate {
    /// A built-in template such as chatml or llama3, or Jinja source, in place of the model's
    #[arg(long, value_name = "NAME", conflicts_with = "chat_template_file")]
    chat_template: Option<String>,
    /// A file that holds a Jinja template, in place of the model's
    #[arg(long, value_name = "FILE")]
    pub chat_template_file: Option<PathBuf>,
    /// Render templates with Jinja [default]
    #[arg(long)]
    jinja: bool,
}

impl WhichTemplate {
    pub fn read(&self) -> Result<Option<ChatTemplate>, Error> {
        let is_jinja = |text: &str| text.contains("{{") || text.contains("{%");
        let template = match (&self.chat_template, &self.chat_template_file) {
            (Some(source), _) if is_jinja(source) => ChatTemplate::new(source),
            (Some(name), _) => ChatTemplate::named(name),
            (None, Some(path)) => match input::exact(Some(path))? {
                source if is_jinja(&source) => ChatTemplate::new(&source),
                _ => return Err(Error::NotJinja(path.clone())),
            },
            (None, None) => return Ok(None),
        };
        Ok(Some(template.map_err(oxherd::Error::from)?))
    }
}
