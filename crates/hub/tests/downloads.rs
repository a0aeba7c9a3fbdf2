//! Transfers from a repository: faults, resumption, access and other processes.

use std::ops::ControlFlow;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use oxherd_hub::{Error, Hub, Progress};

use crate::mock::{Fault, Mock, sha256};
use crate::{World, assert_has, config, gguf, go};

const FILE: &str = "m-Q4_K_M.gguf";
const SIZE: usize = 100_000;

fn world() -> (World, Vec<u8>) {
    let (world, bytes) = (World::new(), gguf(1, SIZE));
    world.mock.commit("o/r", &[(FILE, &bytes)]);
    (world, bytes)
}

#[test]
fn progress_counts_up_to_the_size() {
    let (world, _) = world();
    let (mut seen, mut verified) = (Vec::new(), 0);
    let mut progress = |event: Progress<'_>| {
        match event {
            Progress::Downloading { file: FILE, done, total: Some(100_000) } => seen.push(done),
            Progress::Verifying { file: FILE, done, .. } => verified = done,
            other => panic!("{other:?}"),
        }
        ControlFlow::Continue(())
    };
    world.hub().resolve(&"o/r".parse().unwrap(), &mut progress).unwrap();
    assert!(seen.is_sorted());
    assert_eq!((seen[0], seen[seen.len() - 1], verified), (0, 100_000, 100_000));
}

#[test]
fn a_cached_model_needs_no_network() {
    let (mut world, bytes) = world();
    world.config.offline = true;
    assert_has(&world.error("o/r"), "HF_HUB_OFFLINE");
    assert!(world.mock.take_requests().is_empty());
    world.config.offline = false;
    world.get("o/r").unwrap();
    world.mock.take_requests();
    for name in ["o/r", "O/R:q4_k_m", "o/r:m-Q4_K_M.gguf"] {
        assert_eq!(world.read(name), bytes);
    }
    assert!(world.mock.take_requests().is_empty());
}

#[test]
fn a_cancelled_download_resumes() {
    let (world, bytes) = world();
    world.interrupt("o/r", FILE, 30_000);
    assert!(world.list().is_empty());
    assert_eq!(world.read("o/r"), bytes);
    assert_eq!(world.ranges(FILE), ["bytes=30000-"]);
    assert!(world.partial_files().is_empty());
}

#[test]
fn a_server_that_ignores_ranges_restarts_the_file() {
    let (world, bytes) = world();
    world.mock.state().ignore_ranges = true;
    world.interrupt("o/r", FILE, 30_000);
    assert_eq!(world.read("o/r"), bytes);
    assert_eq!(world.ranges(FILE), ["bytes=30000-"]);
}

#[test]
fn a_damaged_partial_file_is_replaced() {
    for size in [30_000, SIZE, 2 * SIZE] {
        let (world, bytes) = world();
        world.interrupt("o/r", FILE, 30_000);
        fs::write(&world.partial_files()[0], gguf(2, size)).unwrap();
        assert_eq!(world.read("o/r"), bytes);
    }
}

#[test]
fn a_file_that_changed_meanwhile_is_not_mixed() {
    let (world, _) = world();
    world.interrupt("o/r", FILE, 30_000);
    world.mock.commit("o/r", &[(FILE, &gguf(2, SIZE))]);
    assert_eq!(world.read("o/r"), gguf(2, SIZE));
    assert_eq!(world.remove("o/r").unwrap(), 130_000);
    assert!(world.files().is_empty());
}

#[test]
fn a_cut_cached_file_is_fetched_again() {
    let (world, bytes) = world();
    fs::write(world.get("o/r").unwrap(), &bytes[..10]).unwrap();
    assert!(world.list().is_empty());
    assert_eq!(world.read("o/r"), bytes);
}

#[test]
fn transient_failures_are_retried_while_there_is_progress() {
    let (mut world, bytes) = world();
    world.config.timeout = Duration::from_secs(1);
    world.mock.fail("/api/", &[Fault::Status(503), Fault::Cut(5), Fault::Raw(Vec::new())]);
    world.mock.fail(FILE, &[Fault::Status(429), Fault::Stall(10_000)]);
    world.mock.fail(FILE, &vec![Fault::Cut(10_000); 8]);
    assert_eq!(world.read("o/r"), bytes);
    assert_eq!(world.ranges(FILE).last().unwrap(), "bytes=90000-");
}

#[test]
fn retries_end() {
    let (world, _) = world();
    world.mock.fail(FILE, &vec![Fault::Status(503); 6]);
    assert_has(&world.error("o/r"), "HTTP 503");
    assert_eq!(world.ranges(FILE).len(), 6);

    world.mock.state().ignore_ranges = true;
    world.mock.fail(FILE, &vec![Fault::Cut(10); 50]);
    assert!(matches!(world.get("o/r"), Err(Error::Interrupted { .. })));
    assert_eq!(world.ranges(FILE).len(), 6);

    world.mock.fail("/api/", &vec![Fault::Raw(Vec::new()); 50]);
    assert_has(&world.error("o/r"), "cannot reach");
    assert_eq!(world.mock.take_requests().len(), 3);
}

#[test]
fn a_wrong_hash_leaves_nothing() {
    let (world, bytes) = world();
    world.mock.fail(FILE, &[Fault::Corrupt]);
    assert_has(&world.error("o/r"), &format!("not {}", sha256(&bytes)));
    assert_eq!(fs::read_dir(world.repo().join("blobs")).unwrap().count(), 0);
    assert_eq!(world.read("o/r"), bytes);
}

#[test]
fn bad_api_answers_are_refused() {
    let (world, _) = world();
    let answer = |body: &[u8]| Fault::Raw([b"HTTP/1.1 200 OK\r\n\r\n", body].concat());
    for (body, reason) in [
        (&b"<html>Sign in</html>"[..], "check HF_ENDPOINT"),
        (br#"{"sha": "../../../escape"}"#, "not a commit hash"),
        (&vec![b' '; 33 << 20], "over the limit of 32 MiB"),
    ] {
        world.mock.fail("/api/", &[answer(body)]);
        assert_has(&world.error("o/r"), reason);
    }
    assert!(world.files().is_empty());
}

#[test]
fn refusals_are_explained_without_the_token() {
    let (mut world, bytes) = world();
    assert_has(&world.error("o/none"), "o/none does not exist or is private (HTTP 401)");
    world.mock.state().repos.get_mut("o/r").unwrap().token = Some("hf_right".into());
    assert_has(&world.error("o/r"), "set HF_TOKEN if it is private");
    world.config.token = Some("hf_wrong".into());
    assert_has(&world.error("o/r"), "is valid and may read it");
    world.mock.state().repos.get_mut("o/r").unwrap().gated = true;
    assert_has(&world.error("o/r"), &format!("gated: request access at {}/o/r", world.mock.url()));
    world.config.token = Some("hf_wrong\nX-Other: 1".into());
    assert!(matches!(world.get("o/r"), Err(Error::BadToken)));
    world.config.token = Some("hf_right".into());
    assert_eq!(world.read("o/r"), bytes);
    assert!(!format!("{:?}", world.hub()).contains("hf_right"));
}

#[test]
fn the_token_stays_with_the_hub() {
    let ((mut world, bytes), storage) = (world(), Mock::start());
    world.config.token = Some("hf_token".into());
    world.mock.state().storage = Some(storage.url());
    let error = world.error("o/r");
    assert!(error.contains("HTTP 404") && !error.contains("secret"), "{error}");

    storage.file(&format!("/{}", sha256(&bytes)), &bytes);
    storage.fail("/", &[Fault::Cut(500)]);
    assert_eq!(world.read("o/r"), bytes);
    let requests = storage.take_requests();
    assert_eq!(requests[2].headers["range"], "bytes=500-");
    assert!(requests.iter().all(|r| !r.headers.contains_key("authorization")));
    let requests = world.mock.take_requests();
    assert!(requests.iter().all(|r| r.headers["authorization"] == "Bearer hf_token"));
}

#[test]
fn simultaneous_downloads_fetch_once() {
    let (world, bytes) = world();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(world.read("o/r"), bytes));
        }
    });
    assert_eq!(world.mock.take_downloads(), [FILE]);
}

/// Makes `command`, which starts this binary, run the test `name` as a second process.
fn as_child<'a>(command: &'a mut Command, name: &str, world: &World) -> &'a mut Command {
    command.arg(name).env("CHILD_HOME", &world.config.home).env("CHILD_ENDPOINT", world.mock.url())
}

/// In such a second process, fetches `o/r` into the first one's cache.
fn fetch_if_child() -> Option<Result<(), Error>> {
    let (home, endpoint) = (env::var_os("CHILD_HOME")?, env::var("CHILD_ENDPOINT").ok()?);
    let hub = Hub::new(config(home.as_ref(), &endpoint));
    Some(hub.resolve(&"o/r".parse().unwrap(), &mut go).map(drop))
}

#[test]
#[cfg(unix)]
fn a_failed_write_leaves_no_partial_file() {
    if let Some(result) = fetch_if_child() {
        return assert_has(&result.unwrap_err().to_string(), "File too large");
    }
    let (world, _) = world();
    // A limit on the size of files fails a write midway, as a full disk does.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' XFSZ; ulimit -f 20; exec "$0" "$@""#]);
    shell.arg(env::current_exe().unwrap());
    let output = as_child(&mut shell, "a_failed_write_leaves_no_partial_file", &world).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(world.mock.take_downloads(), [FILE]);
    assert_eq!(fs::read_dir(world.repo().join("blobs")).unwrap().count(), 0);
}

#[test]
fn a_waiting_process_takes_over_from_a_killed_one() {
    if let Some(result) = fetch_if_child() {
        return result.unwrap();
    }
    let (world, bytes) = world();
    world.mock.fail(FILE, &[Fault::Stall(40_000)]);
    let mut command = Command::new(env::current_exe().unwrap());
    let mut child = as_child(&mut command, "a_waiting_process_takes_over_from_a_killed_one", &world)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let partial = world.repo().join(format!("blobs/{}.oxherd.incomplete", sha256(&bytes)));
    let start = Instant::now();
    while !fs::metadata(&partial).is_ok_and(|m| m.len() == 40_000) && start.elapsed().as_secs() < 20 {
        thread::sleep(Duration::from_millis(10));
    }
    let removal = world.remove("o/r");
    let mut progress = |event: Progress<'_>| {
        if let Progress::Waiting { .. } = event {
            child.kill().unwrap();
        }
        ControlFlow::Continue(())
    };
    world.hub().resolve(&"o/r".parse().unwrap(), &mut progress).unwrap();
    assert!(!child.wait().unwrap().success());
    assert!(matches!(removal, Err(Error::Busy { .. })), "{removal:?}");
    assert_eq!(world.ranges(FILE), ["", "bytes=40000-"]);
    assert_eq!(world.read("o/r"), bytes);
}
