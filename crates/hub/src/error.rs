//! The crate's error type.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Why a model could not be fetched, listed or removed.
///
/// No message holds the token, or a URL's password or query.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error("{name:?} is not a model name: {reason}")]
    Name { name: String, reason: &'static str },

    #[error("{what} is not a usable URL: {reason}")]
    Url { what: &'static str, reason: String },

    #[error("no home folder is known, so there is no place for the model cache; set HF_HOME")]
    NoHome,

    #[error("the Hugging Face token holds characters that no token has; check HF_TOKEN or the token file")]
    BadToken,

    #[error(
        "{name} has to be fetched, but offline mode is on; unset HF_HUB_OFFLINE (or --offline) to \
         allow the download"
    )]
    Offline { name: String },

    #[error(
        "{repo} is gated: request access at {page}, then set HF_TOKEN to a token of the account \
         that was granted it"
    )]
    Gated { repo: String, page: String },

    #[error(
        "the repository {repo} does not exist or is private (HTTP {status}); check the name, and {}",
        if *.with_token { "that the token in HF_TOKEN or the token file is valid and may read it" }
        else { "set HF_TOKEN if it is private" }
    )]
    NoAccess { repo: String, status: u16, with_token: bool },

    #[error("{url} answered HTTP {status}{}", status_hint(*.status))]
    Status {
        url: String,
        status: u16,
        /// The server's `X-Error-Code` header.
        code: Option<String>,
        retry_after: Option<Duration>,
    },

    #[error("cannot reach {url}: {cause}; check the network connection and the address")]
    Unreachable { url: String, cause: String },

    #[error("no secure connection to {url}: {cause}; check the system's certificates and clock")]
    Tls { url: String, cause: String },

    #[error("the transfer of {url} broke off: {cause}; run the command again to continue")]
    Interrupted { url: String, cause: String },

    #[error("unexpected answer from {url}: {reason}")]
    Response { url: String, reason: String },

    #[error("the download of {file} is corrupt and was deleted: {reason}; try again")]
    Corrupt { file: String, reason: String },

    #[error("{repo} has no {wanted}; it has: {}", names(.available))]
    NoMatch { repo: String, wanted: String, available: Vec<String> },

    #[error("several files of {repo} match {wanted}; name one of: {}", names(.matches))]
    Ambiguous { repo: String, wanted: String, matches: Vec<String> },

    #[error(
        "{repo} holds neither a GGUF model nor a safetensors checkpoint (config.json with \
         model.safetensors or its index)"
    )]
    NoModel { repo: String },

    #[error("{repo} is incomplete: {reason}")]
    Incomplete { repo: String, reason: String },

    #[error("{name} is not in the cache{}", match &.cached[..] {
        [] => String::new(),
        cached => format!(", which has: {}", names(cached)),
    })]
    NotCached { name: String, cached: Vec<String> },

    #[error("another process is downloading or converting {name}; try again when it has finished")]
    Busy { name: String },

    #[error(
        "the disk is full: cannot write {}: {cause}; free some space, or point HF_HOME (and \
         HF_HUB_CACHE, if set) at another disk",
        .path.display()
    )]
    DiskFull { path: PathBuf, cause: io::Error },

    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("cancelled")]
    Cancelled,
}

impl Error {
    /// For `map_err` on a file operation.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| {
            let path = path.to_owned();
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull { path, cause },
                _ => Self::Io { action, path, cause },
            }
        }
    }
}

fn status_hint(status: u16) -> &'static str {
    match status {
        401 | 403 => {
            ": access was refused (HF_TOKEN is sent for a model named as owner/repo, never to a \
             model URL)"
        }
        404 | 410 => ": there is no such file; check the address",
        429 => ": too many requests; wait a while and try again",
        500.. => ": the server is failing; try again later",
        _ => "",
    }
}

fn names(names: &[String]) -> String {
    const SHOWN: usize = 60;
    match names.len() {
        0 => "no GGUF model".into(),
        1..=SHOWN => names.join(", "),
        count => format!("{} and {} more", names[..SHOWN].join(", "), count - SHOWN),
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_named() {
        let cause = io::Error::from_raw_os_error(28); // ENOSPC
        let message = Error::io("write", Path::new("blob"))(cause).to_string();
        assert!(message.starts_with("the disk is full: cannot write blob"), "{message}");
    }
}
