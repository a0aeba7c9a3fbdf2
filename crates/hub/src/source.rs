//! The names of models.

use std::fmt;
use std::str::FromStr;

use url::Url;

use crate::{Error, Result, disk, http, select};

/// A checked name of a remote model.
///
/// It parses from `owner/repo`, `owner/repo:QUANT`, `owner/repo:path/file.gguf` or an http(s) URL.
/// It displays the same way, but without a URL's password or query.
#[derive(Clone, PartialEq, Eq)]
pub struct Source(pub(crate) Kind);

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Kind {
    Repo(Repo, Pick),
    Url(Url),
}

/// A valid `owner/repo`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Repo(String);

/// Which of a repository's models is meant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Pick {
    Default,
    /// In upper case.
    Quant(String),
    File(String),
}

impl Source {
    /// `-hf owner/repo[:QUANT]`, with `--hf-file` if given. The file overrides QUANT.
    pub fn repo(name: &str, file: Option<&str>) -> Result<Self> {
        let (repo, suffix) = name.split_once(':').map_or((name, None), |(r, s)| (r, Some(s)));
        let repo = Repo::parse(repo).map_err(invalid(name))?;
        let pick = match (file, suffix) {
            (Some(file), _) => Pick::file(file).map_err(invalid(file))?,
            (None, Some(suffix)) => Pick::parse(suffix).map_err(invalid(name))?,
            (None, None) => Pick::Default,
        };
        Ok(Self(Kind::Repo(repo, pick)))
    }

    /// `--model-url`: the http(s) address of a GGUF file, or of one shard of a split model.
    pub fn url(url: &str) -> Result<Self> {
        Ok(Self(Kind::Url(http::parse_url(url, "the model URL")?)))
    }
}

fn invalid(name: &str) -> impl FnOnce(&'static str) -> Error {
    move |reason| Error::Name { name: name.to_owned(), reason }
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if name.contains("://") { Self::url(name) } else { Self::repo(name, None) }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match &self.0 {
            Kind::Repo(repo, pick) => repo.name(pick),
            Kind::Url(url) => http::shown(url),
        })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source({self})")
    }
}

/// Whether `text` may be an owner, a repository's name or a QUANT. These are the hub's rules.
fn is_word(text: &str) -> bool {
    (1..=96).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
        && text.trim_matches(['-', '.']) == text
        && !text.contains("--")
        && !text.contains("..")
}

impl Repo {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match text.split_once('/') {
            Some((owner, name)) if is_word(owner) && is_word(name) => Ok(Self(text.to_owned())),
            _ => Err("write owner/repo or owner/repo:QUANT, where each part has up to 96 letters, \
                      digits, '_' and inner '-' or '.'"),
        }
    }

    /// The inverse of [`Self::folder`].
    pub fn from_folder(folder: &str) -> Option<Self> {
        Self::parse(&folder.strip_prefix("models--")?.replacen("--", "/", 1)).ok()
    }

    /// The name of the repository's folder in the cache.
    pub fn folder(&self) -> String {
        format!("models--{}", self.0.replace('/', "--"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What a user would type for one of its models.
    pub fn name(&self, pick: &Pick) -> String {
        match pick {
            Pick::Default => self.0.clone(),
            Pick::Quant(suffix) | Pick::File(suffix) => format!("{self}:{suffix}"),
        }
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Pick {
    /// Parses what follows the colon.
    pub fn parse(suffix: &str) -> Result<Self, &'static str> {
        if select::strip_extension(suffix).is_some() {
            Self::file(suffix)
        } else if is_word(suffix) {
            Ok(Self::Quant(suffix.to_ascii_uppercase()))
        } else {
            Err("after the colon comes a quantization, such as Q4_K_M, or a .gguf file's path")
        }
    }

    fn file(path: &str) -> Result<Self, &'static str> {
        if disk::is_safe_path(path) && select::strip_extension(path).is_some() {
            Ok(Self::File(path.to_owned()))
        } else {
            Err("a file is named by its path inside the repository, which ends in .gguf")
        }
    }
}
