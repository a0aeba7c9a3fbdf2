//! Progress reports, through which a caller can also cancel.

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use crate::{Error, Result};

/// Receives reports. [`ControlFlow::Break`] ends the work with [`Error::Cancelled`], and keeps
/// what has been downloaded for the next try.
pub type OnProgress<'a> = dyn FnMut(Progress<'_>) -> ControlFlow<()> + 'a;

/// What is happening now. Every report is repeated for as long as its state lasts.
#[derive(Debug, Clone, Copy)]
pub enum Progress<'a> {
    /// A file is arriving.
    Downloading {
        /// The file's name.
        file: &'a str,
        /// Bytes on disk. A resumed download starts above zero, and a restarted one goes back.
        done: u64,
        /// The file's size, if the server gave it.
        total: Option<u64>,
    },
    /// A downloaded file's hash is being checked.
    Verifying {
        /// The file's name.
        file: &'a str,
        /// Bytes checked.
        done: u64,
        /// The file's size.
        total: u64,
    },
    /// Another process is working on the same thing.
    Waiting {
        /// The file or model.
        name: &'a str,
    },
    /// A request failed and will be tried again.
    Retrying {
        /// The failure.
        cause: &'a Error,
        /// The time left until the next try.
        delay: Duration,
    },
}

/// How often a wait is reported, and so how soon it can be cancelled.
pub(crate) const TICK: Duration = Duration::from_millis(100);

pub(crate) fn report(progress: &mut OnProgress<'_>, event: Progress<'_>) -> Result<()> {
    match progress(event) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(Error::Cancelled),
    }
}

/// Sleeps before a retry.
pub(crate) fn pause(progress: &mut OnProgress<'_>, cause: &Error, mut delay: Duration) -> Result<()> {
    while !delay.is_zero() {
        report(progress, Progress::Retrying { cause, delay })?;
        thread::sleep(delay.min(TICK));
        delay = delay.saturating_sub(TICK);
    }
    Ok(())
}
