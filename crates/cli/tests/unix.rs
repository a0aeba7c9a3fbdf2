//! Pipes, full disks, signals and terminals.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use rustix::{
    process::{Pid, Signal, kill_process},
    pty::{self, OpenptFlags},
};

use crate::{
    Desk, Outcome,
    mock::{Fault, Mock},
};

const PRINTING: [&str; 5] = [
    "run -m m.gguf -p a -n 20",
    "bench -m m.gguf tg1",
    "tokenize -m m.gguf -p a",
    "inspect m.gguf",
    "--help",
];

impl Desk {
    /// Runs the binary with a limit of about a kilobyte on each file that it writes.
    pub fn run_with_small_files(&self, line: &str) -> Outcome {
        let mut shell = self.prepare(Command::new("sh"));
        shell.args(["-c", "ulimit -f 2 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_oxherd")]);
        Outcome::of(shell.args(line.split(' ')))
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let desk = Desk::new();
    for line in PRINTING {
        let outcome = Outcome::of(desk.command(line).stdout(io::pipe().unwrap().1));
        assert!(outcome.code == Some(0) && !outcome.err.contains("error"), "{outcome:?}");
        assert_eq!(Outcome::of(desk.command(line).stderr(io::pipe().unwrap().1)).code, Some(0));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error() {
    let desk = Desk::new();
    for line in PRINTING {
        Outcome::of(desk.command(line).stdout(File::create("/dev/full").unwrap())).fails(1, "No space left");
    }
    desk.run("logits -m m.gguf --tokens 1 -o /dev/full").fails(1, "No space left");
}

#[test]
fn a_write_that_fails_half_way_leaves_no_file() {
    let desk = Desk::new();
    desk.write_checkpoint("checkpoint");
    desk.run("convert checkpoint checkpoint.gguf").ok();
    let before = desk.names();
    for line in [
        "logits -m m.gguf --tokens 1,2,3,4,5,6 -o out.npy",
        "convert checkpoint out.gguf",
        "quantize checkpoint out.gguf Q4_0",
        "gguf split checkpoint.gguf out.gguf --split-max-tensors 1",
    ] {
        desk.run_with_small_files(line).fails(1, "cannot write out");
        assert_eq!(desk.names(), before);
    }
}

#[test]
fn ctrl_c_leaves_no_file() {
    // A download that keeps failing holds the command at a known point, with its output open.
    let mock = Mock::start();
    let desk = Desk { hub: Some(mock.url()), ..Desk::new() };
    let url = mock.file("/m.gguf", &desk.read("m.gguf"));
    mock.fail("m.gguf", &[const { Fault::Status(503) }; 20]);
    let mut child = desk.command(&format!("logits -m {url} --tokens 1 -o out.npy")).spawn().unwrap();
    while mock.take_requests().is_empty() {
        assert_eq!(child.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(5));
    }
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::INT.as_raw()));
    assert!(desk.names().iter().all(|name| name == "m.gguf" || name == "cache"), "{:?}", desk.names());
}

#[test]
fn ctrl_c_stops_a_reply_and_not_the_chat() {
    let desk = Desk::new();
    let mut child =
        desk.command("run -m m.gguf -i --ignore-eos --context-shift").stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"a\n/save chat\n").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 1]).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("the reply was stopped")
    );
    assert!(desk.path("chat").exists());
}

#[test]
fn a_terminal_gets_a_chat_that_reuses_the_cache() {
    let desk = Desk::new();
    let mut keyboard = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
    pty::grantpt(&keyboard).and_then(|()| pty::unlockpt(&keyboard)).unwrap();
    let terminal = File::open(OsStr::from_bytes(pty::ptsname(&keyboard, []).unwrap().as_bytes())).unwrap();
    write!(keyboard, "a\n\n{}\nb\n\x04", "c ".repeat(200)).unwrap();

    let outcome = Outcome::of(desk.command("run -m m.gguf -n 6 -c 150").stdin(terminal));
    let turns: Vec<_> = outcome.err.lines().filter(|line| line.starts_with("prompt: ")).collect();
    assert!(
        matches!(turns[..], [first, second] if !first.contains("cached") && second.contains("cached")),
        "{outcome:?}"
    );
    assert!(outcome.err.contains("do not fit in the context of 150"));
    assert!(outcome.ok().starts_with(&desk.run("run -m m.gguf -n 6 -p a").ok()));
}
