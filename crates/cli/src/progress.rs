//! Progress on standard error: a bar on a terminal, and otherwise plain lines for the slow stages.

use std::{
    io::{self, IsTerminal},
    ops::ControlFlow,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use oxherd::{OnProgress, Progress, hub};

use crate::{signals, terminal};

/// How often a log gets a line about a stage that is still going.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// A callback that shows progress, and cancels the work when a signal is waiting.
pub fn reporter() -> OnProgress {
    let display = Mutex::new(Display::default());
    Arc::new(move |progress| -> ControlFlow<()> {
        display.lock().unwrap_or_else(PoisonError::into_inner).show(progress);
        signals::check()
    })
}

/// Progress through chunks or tasks, with the result so far.
pub struct Steps {
    unit: &'static str,
    total: usize,
    start: Option<(Instant, usize)>,
    last_line: Option<Instant>,
}

impl Steps {
    pub fn new(unit: &'static str, total: usize) -> Self {
        Self { unit, total, start: None, last_line: None }
    }

    /// Writes a line for the first step, the last, and some between. It breaks when a signal is waiting.
    pub fn show(&mut self, done: usize, detail: impl std::fmt::Display) -> ControlFlow<()> {
        // The first step's time includes loading, so the estimate starts after it.
        let (start, first) = *self.start.get_or_insert((Instant::now(), done));
        if done == self.total || self.last_line.is_none_or(|last| last.elapsed() >= LINE_INTERVAL) {
            self.last_line = Some(Instant::now());
            let left = (first < done && done < self.total).then(|| {
                let left = start.elapsed().mul_f64((self.total - done) as f64 / (done - first) as f64);
                format!("{} left", indicatif::HumanDuration(left))
            });
            let parts = [format!("{} {done} of {}", self.unit, self.total), detail.to_string()]
                .into_iter()
                .chain(left);
            terminal::note(parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", "));
        }
        signals::check()
    }
}

#[derive(Default)]
struct Display {
    label: String,
    bar: Option<ProgressBar>,
    last_line: Option<Instant>,
}

impl Display {
    fn show(&mut self, progress: Progress) {
        let (label, bytes, in_logs) = match progress {
            Progress::Fetching(hub::Progress::Downloading { file, done, total }) => {
                (format!("downloading {file}"), Some((done, total)), true)
            }
            Progress::Fetching(hub::Progress::Verifying { file, done, total }) => {
                (format!("verifying {file}"), Some((done, Some(total))), false)
            }
            Progress::Fetching(hub::Progress::Waiting { name }) => {
                (format!("waiting for another process that is fetching {name}"), None, true)
            }
            Progress::Fetching(hub::Progress::Retrying { cause, .. }) => {
                (format!("trying again: {cause}"), None, true)
            }
            Progress::Converting { done, total } => {
                ("converting".to_owned(), Some((done, Some(total))), true)
            }
            Progress::Warning(text) => (format!("warning: {text}"), None, true),
            Progress::Writing { done, total } => ("writing".to_owned(), Some((done, Some(total))), true),
            Progress::Checking { done, total } => ("checking".to_owned(), Some((done, Some(total))), false),
            Progress::Loading { done, total } => ("loading".to_owned(), Some((done, Some(total))), false),
        };
        if label != self.label {
            *self = Self { label, ..Self::default() };
        }
        match bytes {
            Some((done, total)) if io::stderr().is_terminal() => self.draw(done, total),
            _ if in_logs => self.log(bytes),
            _ => {}
        }
    }

    fn draw(&mut self, done: u64, total: Option<u64>) {
        if total == Some(done) {
            self.bar = None;
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let template = match total {
                Some(_) => "{msg} {wide_bar} {bytes}/{total_bytes} {eta}",
                None => "{msg} {bytes}",
            };
            let style = ProgressStyle::with_template(template).expect("both templates are valid");
            let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
            let bar = bar.with_message(terminal::printable(&self.label)).with_position(done);
            // A resumed download would otherwise count its head start as speed.
            bar.reset_eta();
            bar.with_finish(ProgressFinish::AndClear)
        });
        bar.set_position(done);
    }

    fn log(&mut self, bytes: Option<(u64, Option<u64>)>) {
        if self.last_line.is_some_and(|last| last.elapsed() < LINE_INTERVAL) {
            return;
        }
        self.last_line = Some(Instant::now());
        let amount = match bytes {
            Some((0, Some(total))) => format!(" ({})", HumanBytes(total)),
            Some((done, Some(total))) => format!(" ({} of {})", HumanBytes(done), HumanBytes(total)),
            Some((done, None)) => format!(" ({})", HumanBytes(done)),
            None => String::new(),
        };
        terminal::note(format_args!("{}{amount}", self.label));
    }
}
