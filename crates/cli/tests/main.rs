//! The binary, run as its users run it, on tiny random models.

mod bad_input;
mod batch;
mod chat;
mod commands;
mod downloads;
mod embed;
mod encoders;
mod evaluate;
mod files;
mod gguf;
#[path = "../../hub/tests/mock.rs"]
mod mock;
mod quantize;
mod run;
mod template;
#[path = "../../oxherd/tests/tiny.rs"]
mod tiny;
#[cfg(unix)]
mod unix;

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use tempfile::TempDir;

/// A folder to run in, with a model at `m.gguf` and a cache of its own. It is offline unless it has a hub.
struct Desk {
    folder: TempDir,
    hub: Option<String>,
}

#[derive(Debug)]
struct Outcome {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Desk {
    fn new() -> Self {
        let desk = Self { folder: TempDir::with_prefix("ox herd é 模型").unwrap(), hub: None };
        tiny::model().write_with(&desk.path("m.gguf"), &tiny::metadata()).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Makes a program run here, with none of the tester's own hub settings or proxies.
    fn prepare(&self, mut command: Command) -> Command {
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if ["HF_", "HUGGING", "TRANSFORMERS", "PROXY"].iter().any(|part| upper.contains(part)) {
                command.env_remove(name);
            }
        }
        match &self.hub {
            Some(url) => command.env("HF_ENDPOINT", url),
            None => command.env("HF_HUB_OFFLINE", "1"),
        };
        command.env("HF_HOME", self.path("cache")).current_dir(&self.folder);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The binary with these arguments, which are split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = self.prepare(Command::new(env!("CARGO_BIN_EXE_oxherd")));
        command.args(line.split_whitespace());
        command
    }

    fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    fn pipe(&self, line: &str, input: &str) -> Outcome {
        let mut child = self.command(line).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    /// The header and the values of the logits that these options give.
    fn logits(&self, options: &str) -> (String, Vec<f32>) {
        self.run(&format!("logits -o out.npy {options}")).ok();
        let bytes = self.read("out.npy");
        assert_eq!(&bytes[..8], b"\x93NUMPY\x01\x00");
        let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
        let values = data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        (String::from_utf8(header.to_vec()).unwrap(), values)
    }
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// The standard output of a success.
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.out
    }

    #[track_caller]
    fn fails(self, code: i32, cause: &str) {
        assert_eq!((self.code, self.out.as_str()), (Some(code), ""), "{self:?}");
        assert!(self.err.contains("error: ") && self.err.contains(cause), "expected {cause:?} in {self:?}");
    }
}
