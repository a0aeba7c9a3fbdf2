//! HTTP requests: redirects, the token, and retries.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{HeaderMap, HeaderValue, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};
use url::{Position, Url};

use crate::progress::pause;
use crate::{Config, Error, Hub, OnProgress, Result};

const MAX_REDIRECTS: usize = 10;
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const RETRIES: u32 = 5;
/// A server that has never answered is more likely mistyped or offline than briefly down.
const RETRIES_IF_UNREACHABLE: u32 = 2;

pub(crate) fn agent(config: &Config) -> Agent {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
        .build();
    let timeout = Some(config.timeout.min(MAX_TIMEOUT));
    Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("oxherd/", env!("CARGO_PKG_VERSION")))
        // Sizes, ranges and hashes all describe the file as it is stored.
        .accept_encoding("identity")
        .http_status_as_error(false)
        // `get` follows them, to decide on the token and to read the headers at each hop.
        .max_redirects(0)
        .timeout_resolve(timeout)
        .timeout_connect(timeout)
        .timeout_recv_response(timeout)
        .timeout_per_read(timeout)
        .timeout_per_write(timeout)
        .build()
        .new_agent()
}

pub(crate) fn parse_url(text: &str, what: &'static str) -> Result<Url> {
    let mut url = Url::parse(text).map_err(|e| Error::Url { what, reason: e.to_string() })?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Error::Url { what, reason: "it must start with http:// or https://".into() });
    }
    url.set_fragment(None);
    Ok(url)
}

/// A URL for messages: without the user, password and query, which may all be secret.
pub(crate) fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Whether a request may carry the token.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Auth {
    Token,
    None,
}

/// A successful answer.
pub(crate) struct Answer {
    pub response: Response<Body>,
    /// The headers of the redirects that led to it.
    pub redirects: Vec<HeaderMap>,
}

impl Hub {
    pub(crate) fn endpoint(&self) -> Result<Url> {
        parse_url(&self.config.endpoint, "HF_ENDPOINT")
    }

    pub(crate) fn get(&self, url: &Url, auth: Auth, headers: &[(&str, String)]) -> Result<Answer> {
        if self.config.offline {
            return Err(Error::Offline { name: shown(url) });
        }
        let mut hop = url.clone();
        let mut redirects = Vec::new();
        while redirects.len() <= MAX_REDIRECTS {
            let mut request = self.agent.get(&hop[..Position::AfterQuery]);
            for (name, value) in headers {
                request = request.header(*name, value);
            }
            if let Some(token) = &self.config.token
                && auth == Auth::Token
                && hop.origin() == self.endpoint()?.origin()
            {
                request = request.header("authorization", bearer(token)?);
            }
            let response = request.call().map_err(|e| request_error(&hop, e))?;
            match response.status().as_u16() {
                200 | 206 => return Ok(Answer { response, redirects }),
                301 | 302 | 303 | 307 | 308 => hop = next_hop(&hop, response.headers())?,
                status => return Err(status_error(&hop, status, response.headers())),
            }
            redirects.push(response.into_parts().0.headers);
        }
        Err(unexpected(url, format!("more than {MAX_REDIRECTS} redirects")))
    }

    /// Runs `attempt` until it succeeds or fails for good. It stores in its first argument how many
    /// bytes it has got to, and an attempt that gets further than any before renews the retries.
    pub(crate) fn retry<T>(
        &self,
        progress: &mut OnProgress<'_>,
        mut attempt: impl FnMut(&mut u64, &mut OnProgress<'_>) -> Result<T>,
    ) -> Result<T> {
        let (mut failures, mut furthest, mut answered) = (0, 0, false);
        loop {
            let mut reached = 0;
            let error = match attempt(&mut reached, progress) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if reached > furthest {
                (failures, furthest) = (0, reached);
            }
            answered |= !matches!(error, Error::Unreachable { .. });
            let (retries, asked) = match &error {
                Error::Unreachable { .. } if !answered => (RETRIES_IF_UNREACHABLE, None),
                Error::Unreachable { .. } | Error::Interrupted { .. } => (RETRIES, None),
                Error::Status { status: 408 | 429 | 500 | 502..=504, retry_after, .. } => {
                    (RETRIES, *retry_after)
                }
                _ => (0, None),
            };
            if failures >= retries {
                return Err(error);
            }
            let delay = self.config.retry_delay.saturating_mul(1 << failures);
            pause(progress, &error, delay.max(asked.unwrap_or_default().min(MAX_RETRY_AFTER)))?;
            failures += 1;
        }
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    if !token.bytes().all(|b| b.is_ascii_graphic()) {
        return Err(Error::BadToken);
    }
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).or(Err(Error::BadToken))?;
    value.set_sensitive(true);
    Ok(value)
}

fn next_hop(from: &Url, headers: &HeaderMap) -> Result<Url> {
    let location = headers.get("location").and_then(|v| str::from_utf8(v.as_bytes()).ok());
    match location.and_then(|location| from.join(location).ok()) {
        Some(to) if to.scheme() == "https" || to.scheme() == from.scheme() => Ok(to),
        Some(to) => Err(unexpected(from, format!("a redirect to the insecure {}", shown(&to)))),
        None => Err(unexpected(from, "a redirect without a valid address")),
    }
}

pub(crate) fn unexpected(url: &Url, reason: impl Into<String>) -> Error {
    Error::Response { url: shown(url), reason: reason.into() }
}

/// The server's own message is left out: it may repeat the request, token and all.
fn status_error(url: &Url, status: u16, headers: &HeaderMap) -> Error {
    let seconds = header(headers, "retry-after").and_then(|v| v.parse().ok());
    Error::Status {
        url: shown(url),
        status,
        code: header(headers, "x-error-code").map(str::to_owned),
        retry_after: seconds.map(Duration::from_secs),
    }
}

fn request_error(url: &Url, error: ureq::Error) -> Error {
    match error {
        ureq::Error::Rustls(_) | ureq::Error::Tls(_) => {
            Error::Tls { url: shown(url), cause: describe(error) }
        }
        ureq::Error::Io(ref e) if e.get_ref().is_some_and(|e| e.is::<rustls::Error>()) => {
            Error::Tls { url: shown(url), cause: describe(error) }
        }
        // These errors' own texts may quote the whole URL.
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
            Error::Url { what: "the address", reason: format!("cannot request {}", shown(url)) }
        }
        _ => Error::Unreachable { url: shown(url), cause: describe(error) },
    }
}

pub(crate) fn read_error(url: &Url, error: io::Error) -> Error {
    Error::Interrupted { url: shown(url), cause: describe(error.into()) }
}

fn describe(error: ureq::Error) -> String {
    match error {
        ureq::Error::Timeout(_) => "the connection timed out".into(),
        ureq::Error::Io(e) => e.to_string(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_never_leaves_https() {
        let hop = |from: &str, to: &'static str| {
            let headers = [(ureq::http::header::LOCATION, HeaderValue::from_static(to))];
            next_hop(&from.parse().unwrap(), &headers.into_iter().collect()).map(String::from).ok()
        };
        assert_eq!(hop("https://a.test/x/y", "z").as_deref(), Some("https://a.test/x/z"));
        assert_eq!(hop("http://a.test/", "https://b.test/").as_deref(), Some("https://b.test/"));
        assert_eq!(hop("https://a.test/", "http://a.test/"), None);
        assert_eq!(hop("http://a.test/", "ftp://a.test/"), None);
    }
}
