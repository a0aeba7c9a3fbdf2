//! Settings, and how `huggingface_hub`'s environment variables give them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs, io};

use crate::{Error, Result};

/// Where models are kept and where they come from.
#[derive(Clone)]
pub struct Config {
    /// `HF_HOME`. Converted files and URL downloads go in its `oxherd` folder.
    pub home: PathBuf,
    /// `HF_HUB_CACHE`: repository files, shared with other tools.
    pub hub_cache: PathBuf,
    /// `HF_ENDPOINT`: the hub's address.
    pub endpoint: String,
    /// `HF_TOKEN`. It is sent to the endpoint's scheme, host and port, and nowhere else.
    pub token: Option<String>,
    /// `HF_HUB_OFFLINE`: never use the network.
    pub offline: bool,
    /// `HF_HUB_DOWNLOAD_TIMEOUT`: how long a connection may stay silent.
    pub timeout: Duration,
    /// The pause before the first retry. Each later pause is twice as long.
    pub retry_delay: Duration,
}

impl Config {
    /// The defaults for a cache in `home`: huggingface.co, online, with no token.
    pub fn new(home: impl Into<PathBuf>) -> Self {
        let home = home.into();
        Self {
            hub_cache: home.join("hub"),
            home,
            endpoint: "https://huggingface.co".into(),
            token: None,
            offline: false,
            timeout: Duration::from_secs(30),
            retry_delay: Duration::from_millis(500),
        }
    }

    /// Reads the process's environment, and the token file, as `huggingface_hub` does.
    pub fn from_env() -> Result<Self> {
        Self::from_vars(&|name| env::var_os(name), env::home_dir().as_deref())
    }

    fn from_vars(vars: &Vars<'_>, user_home: Option<&Path>) -> Result<Self> {
        let first = |names: &[&str]| names.iter().find_map(|n| vars(n).filter(|v| !v.is_empty()));
        let text = |names: &[&str]| first(names).map(|v| v.to_string_lossy().trim().to_owned());
        let path = |names: &[&str]| first(names).map(|v| expand(v, vars, user_home));
        let flag = |names: &[&str]| {
            text(names).is_some_and(|v| ["1", "ON", "YES", "TRUE"].contains(&&*v.to_uppercase()))
        };

        let home = path(&["HF_HOME"]).or_else(|| {
            let caches = path(&["XDG_CACHE_HOME"]).or_else(|| Some(user_home?.join(".cache")));
            Some(caches?.join("huggingface"))
        });
        let mut config = Self::new(home.ok_or(Error::NoHome)?);
        if let Some(folder) = path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]) {
            config.hub_cache = folder;
        }
        if let Some(endpoint) = text(&["HF_ENDPOINT"]) {
            config.endpoint = endpoint;
        }
        if let Some(seconds @ 1..) = text(&["HF_HUB_DOWNLOAD_TIMEOUT"]).and_then(|v| v.parse().ok()) {
            config.timeout = Duration::from_secs(seconds);
        }
        config.offline = flag(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]);
        if !config.offline && !flag(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
            let file = path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| config.home.join("token"));
            config.token = match text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]) {
                Some(token) if !token.is_empty() => Some(token),
                _ => read_token(&file)?,
            };
        }
        Ok(config)
    }

    /// The folder that only Oxherd writes to.
    pub(crate) fn own_folder(&self) -> PathBuf {
        self.home.join("oxherd")
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The token is secret, and the endpoint may hold a password.
        f.debug_struct("Config")
            .field("home", &self.home)
            .field("hub_cache", &self.hub_cache)
            .field("offline", &self.offline)
            .finish_non_exhaustive()
    }
}

type Vars<'a> = dyn Fn(&str) -> Option<OsString> + 'a;

fn read_token(file: &Path) -> Result<Option<String>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match fs::read_to_string(file) {
        Ok(text) => {
            let token = text.trim_start_matches('\u{feff}').trim();
            Ok((!token.is_empty()).then(|| token.to_owned()))
        }
        Err(e) if matches!(e.kind(), NotFound | NotADirectory) => Ok(None),
        Err(e) => Err(Error::io("read the token file", file)(e)),
    }
}

/// Expands a leading `~`, and `$NAME` or `${NAME}`, which reach a program unexpanded from `.env`
/// files and service definitions. An unknown name stays as it is written.
fn expand(value: OsString, vars: &Vars<'_>, user_home: Option<&Path>) -> PathBuf {
    let Some(text) = value.to_str() else { return value.into() };
    let mut parts = text.split('$');
    let mut expanded = OsString::from(parts.next().unwrap_or_default());
    for part in parts {
        let braced = part.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, rest) = braced.unwrap_or_else(|| {
            let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            part.split_at(end.unwrap_or(part.len()))
        });
        match vars(name) {
            Some(value) => expanded.extend([value, rest.into()]),
            None => expanded.push(format!("${part}")),
        }
    }
    let path = PathBuf::from(expanded);
    match (path.strip_prefix("~"), user_home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(vars: &[(&str, &str)]) -> Config {
        let lookup = |name: &str| vars.iter().find(|v| v.0 == name).map(|v| v.1.into());
        Config::from_vars(&lookup, Some(Path::new("/no-such-user"))).unwrap()
    }

    #[test]
    fn folders_follow_the_variables_in_order() {
        for (vars, hub_cache) in [
            (&[][..], "/no-such-user/.cache/huggingface/hub"),
            (&[("XDG_CACHE_HOME", "/x"), ("HF_HOME", "")], "/x/huggingface/hub"),
            (&[("XDG_CACHE_HOME", "/x"), ("HF_HOME", "~/hf")], "/no-such-user/hf/hub"),
            (&[("HF_HOME", "$A/${A}b/$B"), ("A", "a")], "a/ab/$B/hub"),
            (&[("HF_HOME", "/h"), ("HUGGINGFACE_HUB_CACHE", "/old")], "/old"),
            (&[("HF_HUB_CACHE", "/new"), ("HUGGINGFACE_HUB_CACHE", "/old")], "/new"),
        ] {
            assert_eq!(config(vars).hub_cache, Path::new(hub_cache));
        }
        assert!(matches!(Config::from_vars(&|_| None, None), Err(Error::NoHome)));
    }

    #[test]
    fn offline_takes_the_true_words_only() {
        for (value, offline) in [("1", true), ("yes", true), ("On", true), ("0", false)] {
            assert_eq!(config(&[("HF_HUB_OFFLINE", value)]).offline, offline);
        }
    }

    #[test]
    fn the_token_variable_wins_over_the_file() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("token"), "\u{feff}from-file\r\n").unwrap();
        let home = ("HF_HOME", folder.path().to_str().unwrap());
        assert_eq!(config(&[home]).token.as_deref(), Some("from-file"));
        assert_eq!(config(&[home, ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).token, None);
        let config = config(&[home, ("HF_TOKEN", " from-variable\n")]);
        assert_eq!(config.token.as_deref(), Some("from-variable"));
        assert!(!format!("{config:?}").contains("from-variable"));
    }
}
