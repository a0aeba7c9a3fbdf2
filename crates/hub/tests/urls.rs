//! Models that are named by a URL.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use oxherd_hub::Error;
use ring::digest::{SHA256, digest};

use crate::mock::{Fault, Mock, headers, sha256};
use crate::{World, assert_has, gguf};

#[test]
fn a_url_is_fetched_once_listed_and_removed() {
    let mut world = World::new();
    world.config.token = Some("hf_token".into());
    let url = world.mock.file("/a/m.gguf", &gguf(1, 500));
    assert_eq!(world.read(&url), gguf(1, 500));
    assert_eq!(world.read(&url), gguf(1, 500));
    let requests = world.mock.take_requests();
    assert_eq!(requests.len(), 1);
    // Not even when the host is the hub's.
    assert!(!requests[0].headers.contains_key("authorization"));

    let namesake = world.mock.file("/b/m.gguf", &gguf(2, 600));
    assert_eq!(world.read(&namesake), gguf(2, 600));
    assert_eq!(world.list(), [(url.clone(), 500), (namesake.clone(), 600)]);
    assert_eq!(world.remove(&url).unwrap(), 500);
    assert!(matches!(world.remove(&url), Err(Error::NotCached { .. })));
    assert_eq!(world.remove(&namesake).unwrap(), 600);
    assert!(world.files().is_empty());
}

#[test]
fn every_shard_is_taken_with_the_same_query() {
    let world = World::new();
    let url = world.mock.file("/m-00001-of-00002.gguf", &gguf(1, 50)) + "?download=true";
    assert_has(&world.error(&url), "m-00002-of-00002.gguf answered HTTP 404");
    assert!(world.list().is_empty());
    world.mock.file("/m-00002-of-00002.gguf", &gguf(2, 60));
    let first = world.get(&url).unwrap();
    assert_eq!(fs::read(first.with_file_name("m-00002-of-00002.gguf")).unwrap(), gguf(2, 60));
    assert!(world.mock.take_requests().iter().all(|r| r.path.ends_with("?download=true")));
    assert_eq!(world.list(), [(url, 110)]);
}

#[test]
fn a_download_resumes_only_the_same_file() {
    for (ignore_ranges, ignore_if_range) in [(false, false), (true, false), (false, true)] {
        for now in [gguf(1, 5000), gguf(2, 5000), gguf(2, 100)] {
            let world = World::new();
            world.mock.state().ignore_ranges = ignore_ranges;
            world.mock.state().ignore_if_range = ignore_if_range;
            let url = world.mock.file("/m.gguf", &gguf(1, 5000));
            world.interrupt(&url, "m.gguf", 2000);
            world.mock.file("/m.gguf", &now);
            assert_eq!(world.read(&url), now);
            let ranges = world.ranges("m.gguf");
            assert_eq!(ranges[0], "bytes=2000-");
            assert_eq!(ranges.len(), if ignore_if_range && now != gguf(1, 5000) { 2 } else { 1 });
            assert!(world.partial_files().is_empty());
        }
    }
}

#[test]
fn a_file_with_no_validator_restarts() {
    let world = World::new();
    let url = world.mock.file_with("/m.gguf", &gguf(1, 5000), &[("ETag", "W/\"weak\"")]);
    world.mock.fail("m.gguf", &[Fault::Cut(2000)]);
    assert_eq!(world.read(&url), gguf(1, 5000));
    assert_eq!(world.ranges("m.gguf"), ["", ""]);
}

#[test]
fn a_stated_hash_is_checked() {
    let (world, storage, bytes) = (World::new(), Mock::start(), gguf(1, 500));
    let base64 = BASE64_STANDARD.encode(digest(&SHA256, &bytes));
    let commit = world.mock.commit("o/r", &[("hub.gguf", &bytes)]);
    let linked = headers(&[("X-Linked-Etag", &format!("\"{}\"", sha256(&bytes)))]);
    world.mock.state().redirects.insert("/c.gguf".into(), (storage.file("/x", &bytes), linked));
    let urls = [
        world.mock.file_with("/a.gguf", &bytes, &[("Repr-Digest", &format!("sha-256=:{base64}:"))]),
        world.mock.file_with("/b.gguf", &bytes, &[("X-Checksum-Sha256", &sha256(&bytes))]),
        format!("{}/o/r/resolve/{commit}/hub.gguf", world.mock.url()),
        format!("{}/c.gguf", world.mock.url()),
    ];
    for url in urls {
        let server = if url.ends_with("/c.gguf") { &storage } else { &world.mock };
        server.fail("/", &[Fault::Corrupt]);
        assert!(matches!(world.get(&url), Err(Error::Corrupt { .. })), "{url}");
        assert!(world.partial_files().is_empty());
        assert_eq!(world.read(&url), bytes);
    }
}

#[test]
fn a_cut_file_never_passes_for_a_whole_one() {
    let world = World::new();
    let url = format!("{}/m.gguf", world.mock.url());
    let raw = |text: &str| Fault::Raw(format!("HTTP/1.1 200 OK\r\n{text}").into());
    world.mock.fail("m.gguf", &[raw("\r\nGGUF...")]);
    assert_has(&world.error(&url), "neither a size nor a hash");
    let chunk = "Transfer-Encoding: chunked\r\n\r\n4\r\nGGUF\r\n";
    world.mock.fail("m.gguf", &vec![raw(chunk); 6]);
    assert!(matches!(world.get(&url), Err(Error::Interrupted { .. })));
    assert!(world.files().is_empty());
    world.mock.fail("m.gguf", &[raw(&format!("{chunk}1\r\n!\r\n0\r\n\r\n"))]);
    assert_eq!(world.read(&url), b"GGUF!");
}

#[test]
fn a_web_page_or_a_redirect_loop_is_refused() {
    let world = World::new();
    assert_has(&world.error(&world.mock.file("/blob/m.gguf", b"<html>")), "not a GGUF file");
    world.mock.state().redirects.insert("/loop".into(), ("loop".into(), Vec::new()));
    assert_has(&world.error(&format!("{}/loop", world.mock.url())), "more than 10 redirects");
    assert!(world.files().is_empty());
}

#[test]
fn a_password_is_sent_but_neither_shown_nor_stored() {
    let world = World::new();
    let plain = format!("{}/m.gguf", world.mock.url());
    let url = plain.replace("://", "://user:secret@");
    assert!(!world.error(&format!("{url}?key=secret")).contains("secret"));
    world.mock.file("/m.gguf", &gguf(1, 50));
    world.get(&url).unwrap();
    assert_eq!(world.mock.take_requests()[1].headers["authorization"], "Basic dXNlcjpzZWNyZXQ=");
    assert_eq!(world.list(), [(plain, 50)]);
}

#[test]
fn an_encoded_file_name_stays_in_its_folder() {
    let world = World::new();
    world.mock.file("/../../m.gguf", &gguf(1, 50));
    let path = world.get(&format!("{}/..%2F..%2Fm.gguf", world.mock.url())).unwrap();
    assert_eq!(path.ancestors().nth(2).unwrap(), world.config.home.join("oxherd/urls"));
}

#[test]
fn pull_fetches_only_a_changed_file_and_keeps_the_old_one_until_then() {
    let world = World::new();
    let url = world.mock.file("/m.gguf", &gguf(1, 500));
    world.get(&url).unwrap();
    world.pull(&url).unwrap();
    assert_eq!(world.ranges("m.gguf"), ["", "bytes=0-0"]);
    world.mock.file("/m.gguf", &gguf(2, 500));
    world.mock.fail("m.gguf", &[Fault::Cut(1), Fault::Cut(100), Fault::Status(403)]);
    assert!(world.pull(&url).is_err());
    assert_eq!(world.read(&url), gguf(1, 500));
    world.pull(&url).unwrap();
    assert_eq!(world.read(&url), gguf(2, 500));
}
