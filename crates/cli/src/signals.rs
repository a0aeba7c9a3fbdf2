//! Lets a command that is writing a file remove it before a signal ends the process.

use std::{
    ops::ControlFlow,
    sync::{
        Arc, LazyLock, Once,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use signal_hook::{consts, flag, low_level};

/// The signal that was put off, or zero.
static PENDING: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Whether a signal acts at once.
static ACTS: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Puts off the first Ctrl-C or termination until [`resume`]. A second one acts at once.
pub fn defer() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(register);
    ACTS.store(PENDING.load(Relaxed) != 0, Relaxed);
}

fn register() {
    for signal in [consts::SIGINT, consts::SIGTERM] {
        // If this fails, the signal keeps its usual effect, and the output is still never partial.
        let _ = flag::register_conditional_default(signal, Arc::clone(&ACTS))
            .and_then(|_| flag::register(signal, Arc::clone(&ACTS)))
            .and_then(|_| flag::register_usize(signal, Arc::clone(&PENDING), signal as usize));
    }
}

/// Ends a [`defer`], and forgets a Ctrl-C that it put off. Breaks if a termination is waiting.
pub fn forgive() -> ControlFlow<()> {
    ACTS.store(true, Relaxed);
    let _ = PENDING.compare_exchange(consts::SIGINT as usize, 0, Relaxed, Relaxed);
    check()
}

/// Breaks once a signal is waiting.
pub fn check() -> ControlFlow<()> {
    if PENDING.load(Relaxed) == 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

/// Ends the process by the signal that was put off, if any, so that a shell's loop stops too.
pub fn resume() {
    if let signal @ 1.. = PENDING.load(Relaxed) {
        let _ = low_level::emulate_default_handler(signal as i32);
    }
}

/// Makes a write past `ulimit -f` an error like a full disk, rather than a core dump.
pub fn survive_file_size_limit() {
    #[cfg(unix)]
    let _ = flag::register(consts::SIGXFSZ, Arc::default());
}
