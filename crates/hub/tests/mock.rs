//! A Hugging Face hub and plain file server on 127.0.0.1, with faults on demand.
//!
//! Other crates' tests include this file with `#[path]`. It needs `ring` and `serde_json`.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;

/// Entries in one page of a file list; small, so that every test turns pages.
const PAGE: usize = 3;

pub type Files = BTreeMap<String, Vec<u8>>;
pub type Headers = Vec<(String, String)>;

/// What goes wrong with one answer.
#[derive(Debug, Clone, PartialEq)]
pub enum Fault {
    /// This status, and no body.
    Status(u16),
    /// The connection closes after this many bytes of the body.
    Cut(usize),
    /// The connection falls silent after this many bytes of the body, until the client hangs up.
    Stall(usize),
    /// The body's last byte is wrong.
    Corrupt,
    /// These bytes in place of the whole HTTP response.
    Raw(Vec<u8>),
}

#[derive(Debug, Clone)]
pub struct Request {
    /// With the query, and percent-decoded.
    pub path: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Repo {
    /// Every commit with its files, the newest last.
    commits: Vec<(String, Files)>,
    /// The token without which the repository is refused.
    pub token: Option<String>,
    /// With `token`: whether the repository is gated rather than private.
    pub gated: bool,
}

/// The server's content and behaviour, which a test may change at any time.
#[derive(Default)]
pub struct State {
    pub repos: BTreeMap<String, Repo>,
    /// Plain files by URL path, each with the headers to send.
    pub files: BTreeMap<String, (Vec<u8>, Headers)>,
    /// Redirects by URL path, each with the headers to send.
    pub redirects: BTreeMap<String, (String, Headers)>,
    /// If set, a repository's large files redirect to this server, as `/<sha256>`.
    pub storage: Option<String>,
    pub ignore_ranges: bool,
    pub ignore_if_range: bool,
    pub requests: Vec<Request>,
    faults: Vec<(String, VecDeque<Fault>)>,
    stopped: bool,
}

/// Serves until it is dropped.
pub struct Mock {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = mock.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if state.lock().unwrap().stopped {
                    break;
                }
                let state = state.clone();
                // A client that hangs up is no error here.
                thread::spawn(move || serve(stream, &state).ok());
            }
        });
        mock
    }

    /// The value for `HF_ENDPOINT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Makes `files` the whole content of a repository's main branch, and returns the commit.
    pub fn commit(&self, repo: &str, files: &[(&str, &[u8])]) -> String {
        let mut state = self.state();
        let commits = &mut state.repos.entry(repo.to_lowercase()).or_default().commits;
        let commit = git_sha1(format!("{repo} {}", commits.len()).as_bytes());
        let files = files.iter().map(|(path, bytes)| (path.to_string(), bytes.to_vec()));
        commits.push((commit.clone(), files.collect()));
        commit
    }

    /// Serves a plain file, with an `ETag` that is not its hash, and returns its URL.
    pub fn file(&self, path: &str, bytes: &[u8]) -> String {
        let etag = format!("\"{}\"", sha256(&[b"opaque", bytes].concat()));
        self.file_with(path, bytes, &[("ETag", &etag)])
    }

    /// Serves a plain file with these headers, and returns its URL.
    pub fn file_with(&self, path: &str, bytes: &[u8], extra: &[(&str, &str)]) -> String {
        self.state().files.insert(path.to_owned(), (bytes.to_vec(), headers(extra)));
        format!("{}{path}", self.url())
    }

    /// Spoils the next requests whose path contains `part`, one fault each.
    pub fn fail(&self, part: &str, faults: &[Fault]) {
        self.state().faults.push((part.to_owned(), faults.iter().cloned().collect()));
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }

    /// The paths of the repository files asked for since the last call.
    pub fn take_downloads(&self) -> Vec<String> {
        let file = |r: &Request| Some(r.path.split_once("/resolve/")?.1.split_once('/')?.1.into());
        self.take_requests().iter().filter_map(file).collect()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let Ok(mut state) = self.state.lock() {
            state.stopped = true;
        }
        // Wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

pub fn git_sha1(bytes: &[u8]) -> String {
    let blob = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
    hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, &blob).as_ref())
}

pub fn headers(pairs: &[(&str, &str)]) -> Headers {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn is_large(path: &str) -> bool {
    path.ends_with(".gguf") || path.ends_with(".safetensors")
}

fn decode(path: &str) -> String {
    let mut parts = path.split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}

struct Reply(u16, Headers, Vec<u8>);

fn refuse(status: u16, code: &str) -> Reply {
    Reply(status, headers(&[("X-Error-Code", code)]), Vec::new())
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let first = lines.next().unwrap_or_default();
    let Some(path) = first.split(' ').nth(1).map(decode) else { return Ok(()) };
    let pair = |line: String| line.split_once(": ").map(|(k, v)| (k.to_lowercase(), v.to_owned()));
    let request = Request { path, headers: lines.map_while(pair).collect() };

    let (mut reply, fault) = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let matching = state.faults.iter_mut().filter(|(part, _)| request.path.contains(part));
        let fault = matching.into_iter().find_map(|(_, queue)| queue.pop_front());
        (state.answer(&request), fault)
    };
    match &fault {
        Some(Fault::Raw(bytes)) => return stream.write_all(bytes),
        Some(Fault::Status(status)) => reply = Reply(*status, Vec::new(), Vec::new()),
        Some(Fault::Corrupt) => *reply.2.last_mut().unwrap() ^= 1,
        _ => {}
    }
    let Reply(status, headers, mut body) = reply;
    let mut head = format!("HTTP/1.1 {status} Mock\r\nConnection: close\r\n");
    for (name, value) in headers {
        head += &format!("{name}: {value}\r\n");
    }
    head += &format!("Content-Length: {}\r\n\r\n", body.len());
    if let Some(Fault::Cut(count) | Fault::Stall(count)) = fault {
        body.truncate(count);
    }
    stream.write_all(&[head.as_bytes(), &body].concat())?;
    if let Some(Fault::Stall(_)) = fault {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

impl State {
    fn answer(&self, request: &Request) -> Reply {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        if let Some((to, extra)) = self.redirects.get(path) {
            return Reply(302, [headers(&[("Location", to)]), extra.clone()].concat(), Vec::new());
        }
        if let Some((bytes, extra)) = self.files.get(path) {
            return self.send(request, bytes, extra.clone());
        }
        let api = path.strip_prefix("/api/models");
        let parts: Vec<&str> = api.unwrap_or(path).splitn(6, '/').collect();
        let ["", owner, name, route, revision, rest @ ..] = &parts[..] else {
            return Reply(404, Vec::new(), Vec::new());
        };
        let sent = request.headers.get("authorization").and_then(|v| v.strip_prefix("Bearer "));
        // The hub does not tell strangers whether a repository exists.
        let hidden = || refuse(if sent.is_some() { 404 } else { 401 }, "RepoNotFound");
        let Some(repo) = self.repos.get(&format!("{owner}/{name}").to_lowercase()) else {
            return hidden();
        };
        let allowed = repo.token.is_none() || repo.token.as_deref() == sent;
        if !allowed && !repo.gated {
            return hidden();
        }
        let mut commits = repo.commits.iter().rev();
        let Some((commit, files)) = commits.find(|c| *revision == "main" || c.0 == *revision) else {
            return refuse(404, "RevisionNotFound");
        };
        match (*route, rest) {
            ("revision", []) => Reply(200, Vec::new(), json!({"sha": commit}).to_string().into()),
            ("tree", []) => tree(request, query, files, allowed),
            ("resolve", _) if !allowed => refuse(if sent.is_some() { 403 } else { 401 }, "GatedRepo"),
            ("resolve", [path]) if files.contains_key(*path) => {
                let bytes = &files[*path];
                let hash = if is_large(path) { sha256(bytes) } else { git_sha1(bytes) };
                let mut extra = headers(&[("X-Repo-Commit", commit)]);
                if let Some(storage) = self.storage.as_ref().filter(|_| is_large(path)) {
                    extra.push(("Location".into(), format!("{storage}/{hash}?signature=secret")));
                    extra.push(("X-Linked-Etag".into(), format!("\"{hash}\"")));
                    return Reply(302, extra, Vec::new());
                }
                extra.push(("ETag".into(), format!("\"{hash}\"")));
                self.send(request, bytes, extra)
            }
            _ => refuse(404, "EntryNotFound"),
        }
    }

    fn send(&self, request: &Request, bytes: &[u8], mut extra: Headers) -> Reply {
        let is_current = request.headers.get("if-range").is_none_or(|validator| {
            self.ignore_if_range || extra.iter().any(|(_, value)| value == validator)
        });
        let range = request.headers.get("range").filter(|_| is_current && !self.ignore_ranges);
        let Some((start, end)) = range.and_then(|r| r.strip_prefix("bytes=")?.split_once('-')) else {
            return Reply(200, extra, bytes.to_vec());
        };
        let start: usize = start.parse().unwrap();
        if start >= bytes.len() {
            return Reply(416, Vec::new(), Vec::new());
        }
        let end = end.parse().unwrap_or(bytes.len() - 1);
        extra.push(("Content-Range".into(), format!("bytes {start}-{end}/{}", bytes.len())));
        Reply(206, extra, bytes[start..=end].to_vec())
    }
}

fn tree(request: &Request, query: &str, files: &Files, show_hashes: bool) -> Reply {
    let start = query.split_once("cursor=").map_or(0, |(_, at)| at.parse().unwrap());
    let item = |(path, bytes): (&String, &Vec<u8>)| {
        let size = bytes.len();
        let mut item = json!({"type": "file", "oid": git_sha1(bytes), "size": size, "path": path});
        if is_large(path) {
            let oid = if show_hashes { sha256(bytes) } else { "*".repeat(64) };
            item["oid"] = git_sha1(b"the pointer file").into();
            item["lfs"] = json!({"oid": oid, "size": size});
        }
        item
    };
    let mut items: Vec<_> = files.iter().skip(start).take(PAGE).map(item).collect();
    items.push(json!({"type": "directory", "oid": git_sha1(b""), "size": 0, "path": "folder.gguf"}));
    let mut extra = Vec::new();
    if start + PAGE < files.len() {
        let (host, path) = (&request.headers["host"], request.path.split('?').next().unwrap());
        let link = format!("<http://{host}{path}?recursive=true&cursor={}>", start + PAGE);
        extra.push(("Link".into(), format!("{link}; rel=\"next\"")));
    }
    Reply(200, extra, json!(items).to_string().into())
}
