//! Downloads one file into a partial file: resumed, retried and verified.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use ureq::http::HeaderMap;
use url::Url;

use crate::digest::{Digest, hex, is_hex};
use crate::http::{self, Answer, Auth, header};
use crate::progress::report;
use crate::{Error, Hub, OnProgress, Progress, Result, disk};

/// What tells one version of a remote file from another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub size: Option<u64>,
    pub digest: Option<Digest>,
    /// A strong `ETag`, or else `Last-Modified`.
    pub validator: Option<String>,
}

impl Version {
    fn of(answer: &Answer) -> Self {
        let last = answer.response.headers();
        let mut hops = answer.redirects.iter().chain([last]);
        let linked_size = hops.clone().find_map(|h| header(h, "x-linked-size")?.parse().ok());
        let size = match answer.response.status().as_u16() {
            206 => content_range(last).map(|(_, size)| size),
            _ => answer.response.body().content_length(),
        };
        let etag = header(last, "etag").filter(|tag| !tag.starts_with("W/"));
        Self {
            size: size.or(linked_size),
            digest: hops.find_map(stated_digest),
            validator: etag.or_else(|| header(last, "last-modified")).map(str::to_owned),
        }
    }

    /// Whether both are known to be the same content.
    pub fn is_same(&self, other: &Self) -> bool {
        match (&self.digest, &other.digest) {
            (Some(a), Some(b)) => a == b,
            _ => {
                self.validator.is_some()
                    && self.validator == other.validator
                    && (self.size.zip(other.size)).is_none_or(|(a, b)| a == b)
            }
        }
    }
}

/// The hash in a response's headers. An `ETag` is opaque, unless a Hugging Face hub sent it.
fn stated_digest(headers: &HeaderMap) -> Option<Digest> {
    let hub_etag = header(headers, "x-repo-commit").and(header(headers, "etag"));
    if let Some(tag) = header(headers, "x-linked-etag").or(hub_etag) {
        return Digest::parse(tag.trim_start_matches("W/").trim_matches('"'));
    }
    let standard = header(headers, "repr-digest").and_then(|list| {
        let value = list.split(',').find_map(|item| item.trim().strip_prefix("sha-256=:"))?;
        Some(hex(&BASE64_STANDARD.decode(value.split(':').next()?).ok()?))
    });
    let sha256 = standard.as_deref().or(header(headers, "x-checksum-sha256"));
    Digest::parse(sha256.filter(|text| is_hex(text, 64))?)
}

/// The first byte and the whole size in `Content-Range: bytes 5-9/10`.
fn content_range(headers: &HeaderMap) -> Option<(u64, u64)> {
    let (range, size) = header(headers, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()?))
}

/// Asks which version the server has now.
pub(crate) fn probe(hub: &Hub, url: &Url, auth: Auth, progress: &mut OnProgress<'_>) -> Result<Version> {
    // Not HEAD, which a signed URL does not cover.
    let range = [("range", "bytes=0-0".to_owned())];
    hub.retry(progress, |_, _| Ok(Version::of(&hub.get(url, auth, &range)?)))
}

/// One download. The caller holds a lock that covers `partial`.
pub(crate) struct Transfer<'a> {
    pub hub: &'a Hub,
    pub url: &'a Url,
    pub auth: Auth,
    /// The file's name in reports.
    pub name: &'a str,
    pub partial: &'a Path,
    /// The version wanted. With none, the server's is taken, and noted beside the partial file.
    pub wanted: Option<Version>,
}

impl Transfer<'_> {
    /// Leaves the whole, verified file at `partial`. After a failure, that file is kept only if a
    /// later run could continue it.
    pub fn run(&self, progress: &mut OnProgress<'_>) -> Result<Version> {
        let result = self.hub.retry(progress, |reached, progress| {
            match self.resume_point() {
                Some((start, version)) => match self.resume(start, version, reached, progress) {
                    // The part on disk is no start of the server's file.
                    Ok(None) | Err(Error::Corrupt { .. } | Error::Status { status: 416, .. }) => {
                        self.discard()?
                    }
                    Ok(Some(version)) => return Ok(version),
                    Err(error) => return Err(error),
                },
                None => self.discard()?,
            }
            self.restart(self.hub.get(self.url, self.auth, &[])?, reached, progress)
        });
        match &result {
            Ok(_) => drop(disk::remove_file(&self.note())?),
            Err(Error::Corrupt { .. } | Error::DiskFull { .. } | Error::Io { .. }) => self.discard()?,
            Err(_) if self.resume_point().is_none() => self.discard()?,
            Err(_) => {}
        }
        result
    }

    fn note(&self) -> PathBuf {
        disk::with_suffix(self.partial, ".json")
    }

    fn discard(&self) -> Result<()> {
        disk::remove_file(self.partial)?;
        disk::remove_file(&self.note()).map(drop)
    }

    /// Where to continue, if it is known which version the bytes on disk belong to.
    fn resume_point(&self) -> Option<(u64, Version)> {
        let noted = || serde_json::from_slice::<Version>(&fs::read(self.note()).ok()?).ok();
        let version = self.wanted.clone().or_else(noted)?;
        // Always leave a byte to ask for, so that the server confirms the version.
        let start = disk::size(self.partial)?.min(version.size?.saturating_sub(1));
        let checkable = version.digest.is_some() || version.validator.is_some();
        (start > 0 && checkable).then_some((start, version))
    }

    /// Returns `None` if the server offers the rest of a different file.
    fn resume(
        &self,
        start: u64,
        version: Version,
        reached: &mut u64,
        progress: &mut OnProgress<'_>,
    ) -> Result<Option<Version>> {
        let mut headers = vec![("range", format!("bytes={start}-"))];
        headers.extend(version.validator.clone().map(|validator| ("if-range", validator)));
        let answer = self.hub.get(self.url, self.auth, &headers)?;
        if answer.response.status() == 200 {
            return self.restart(answer, reached, progress).map(Some);
        }
        let offered = Version::of(&answer);
        let checked_later = self.wanted.is_some() || (version.digest.is_some() && offered.digest.is_none());
        let fits = content_range(answer.response.headers()) == version.size.map(|s| (start, s));
        if !fits || !(checked_later || version.is_same(&offered)) {
            return Ok(None);
        }
        self.receive(answer, start, &version, reached, progress)?;
        Ok(Some(version))
    }

    /// Takes an answer that holds the whole file.
    fn restart(&self, answer: Answer, reached: &mut u64, progress: &mut OnProgress<'_>) -> Result<Version> {
        if content_range(answer.response.headers()).is_some_and(|(start, _)| start > 0) {
            return Err(http::unexpected(self.url, "a part of the file that was not asked for"));
        }
        let offered = Version::of(&answer);
        let version = self.wanted.clone().unwrap_or_else(|| offered.clone());
        if let Some((wanted, offered)) = version.size.zip(offered.size).filter(|(a, b)| a != b) {
            return Err(self.corrupt(format!("the server sends {offered} bytes, not {wanted}")));
        }
        let encoding = header(answer.response.headers(), "transfer-encoding");
        let chunked = encoding.is_some_and(|e| e.eq_ignore_ascii_case("chunked"));
        if version.size.is_none() && version.digest.is_none() && !chunked {
            let reason = "it states neither a size nor a hash, so a cut file would pass for a \
                          whole one; download the file with another tool and pass its path";
            return Err(http::unexpected(self.url, reason));
        }
        // In this order, a kill never leaves one version's bytes under another's note.
        self.discard()?;
        if self.wanted.is_none() {
            disk::write(&self.note(), serde_json::json!(version).to_string().as_bytes())?;
        }
        self.receive(answer, 0, &version, reached, progress)?;
        Ok(version)
    }

    /// Writes the answer's body from `start` on, and verifies the whole file.
    fn receive(
        &self,
        answer: Answer,
        start: u64,
        version: &Version,
        done: &mut u64,
        progress: &mut OnProgress<'_>,
    ) -> Result<()> {
        let failed = || Error::io("write", self.partial);
        let mut file =
            File::options().create(true).write(true).truncate(false).open(self.partial).map_err(failed())?;
        file.set_len(start).map_err(failed())?;
        file.seek(SeekFrom::Start(start)).map_err(failed())?;
        let mut body = answer.response.into_body().into_reader();
        let mut buffer = vec![0; 1 << 18];
        let total = version.size;
        *done = start;
        loop {
            report(progress, Progress::Downloading { file: self.name, done: *done, total })?;
            let count = body.read(&mut buffer).map_err(|e| http::read_error(self.url, e))?;
            if count == 0 {
                break;
            }
            *done += count as u64;
            if let Some(total) = total.filter(|total| *done > *total) {
                return Err(self.corrupt(format!("the server sends more than its {total} bytes")));
            }
            file.write_all(&buffer[..count]).map_err(failed())?;
        }
        if let Some(total) = total.filter(|total| *done < *total) {
            let cause = format!("only {done} of {total} bytes arrived");
            return Err(Error::Interrupted { url: http::shown(self.url), cause });
        }
        version.digest.as_ref().map_or(Ok(()), |digest| self.verify(digest, *done, progress))
    }

    fn verify(&self, wanted: &Digest, total: u64, progress: &mut OnProgress<'_>) -> Result<()> {
        let found = wanted.recompute(self.partial, total, |done| {
            report(progress, Progress::Verifying { file: self.name, done, total })
        })?;
        if found == *wanted {
            return Ok(());
        }
        Err(self.corrupt(format!("its hash is {}, not {}", found.as_str(), wanted.as_str())))
    }

    fn corrupt(&self, reason: String) -> Error {
        Error::Corrupt { file: self.name.to_owned(), reason }
    }
}
