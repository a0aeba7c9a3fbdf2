//! The options that say which model is meant.

use std::path::PathBuf;

use clap::Args;
use oxherd::{DEFAULT_MODEL, LoadOptions, Source, gguf::Override, hub};

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Which {
    #[arg(help = format!("A GGUF file, a checkpoint folder, owner/repo[:QUANT] or a URL [default: {DEFAULT_MODEL}]"))]
    #[arg(short, long, conflicts_with_all = ["hf_repo", "model_url"])]
    model: Option<PathBuf>,
    /// A Hugging Face repository, even if a path has the same name (-hf)
    #[arg(long, value_name = "OWNER/REPO[:QUANT]", conflicts_with = "model_url")]
    hf_repo: Option<String>,
    /// A file of that repository, in place of QUANT (-hff)
    #[arg(long, value_name = "FILE", requires = "hf_repo", conflicts_with_all = ["model", "model_url"])]
    hf_file: Option<String>,
    /// The access token, in place of HF_TOKEN (-hft)
    #[arg(long, value_name = "TOKEN")]
    hf_token: Option<String>,
    /// The address of a GGUF file (-mu)
    #[arg(long, value_name = "URL")]
    model_url: Option<String>,
    /// Never use the network
    #[arg(long)]
    offline: bool,
}

impl Which {
    pub fn source(&self) -> Result<Source, oxherd::Error> {
        Ok(match (&self.hf_repo, &self.model_url) {
            (Some(repo), _) => Source::Remote(hub::Source::repo(repo, self.hf_file.as_deref())?),
            (None, Some(url)) => Source::Remote(hub::Source::url(url)?),
            (None, None) => self.model.as_ref().map_or_else(|| DEFAULT_MODEL.into(), Source::from),
        })
    }

    /// Whether a model was named, rather than left to the default.
    pub fn is_named(&self) -> bool {
        self.model.is_some() || self.hf_repo.is_some() || self.model_url.is_some()
    }

    pub fn options(&self) -> LoadOptions {
        LoadOptions { offline: self.offline, token: self.hf_token.clone(), ..LoadOptions::default() }
    }
}

#[derive(Clone)]
struct Overrides(Vec<Override>);

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Metadata {
    /// Replace metadata; TYPE is int, float, bool or str
    #[arg(long, value_name = "KEY=TYPE:VALUE,...")]
    #[arg(value_parser = |text: &str| Override::parse_list(text).map(Overrides))]
    override_kv: Vec<Overrides>,
}

impl Metadata {
    pub fn overrides(&self) -> Vec<Override> {
        self.override_kv.iter().flat_map(|list| list.0.clone()).collect()
    }
}
