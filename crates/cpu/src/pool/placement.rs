//! Which CPUs the workers run on, and at what priority.

use std::{io, num::NonZeroUsize, thread};

use crate::{Error, Options, Priority};

/// The CPUs for each thread of a pool.
#[derive(Clone)]
pub struct Placement {
    cpus: Vec<usize>,
    strict: bool,
}

impl Placement {
    /// `None` where the options leave placement to the system.
    pub fn new(options: &Options) -> Result<Option<Self>, Error> {
        if options.cpu_mask.is_none() && !options.strict {
            return Ok(None);
        }
        let allowed = Affinity::current().map_err(Error::Affinity)?.cpus();
        let in_mask =
            |cpu: &usize| options.cpu_mask.as_ref().is_none_or(|mask| mask.cpus().any(|c| c == *cpu));
        let cpus: Vec<usize> = allowed.iter().copied().filter(in_mask).collect();
        if cpus.is_empty() {
            let reason = format!("this process may use only CPUs {allowed:?}");
            return Err(Error::Affinity(io::Error::other(reason)));
        }
        Ok(Some(Self { cpus, strict: options.strict }))
    }

    pub fn affinity(&self, thread: usize) -> Affinity {
        let own = thread % self.cpus.len();
        Affinity::of(if self.strict { &self.cpus[own..=own] } else { &self.cpus })
    }
}

/// One thread a physical core: a core's second hardware thread adds no vector units or bandwidth.
pub fn default_threads(placement: Option<&Placement>) -> usize {
    // This respects both the affinity and the cgroup's quota.
    let allowed = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let limits = [sysinfo::System::physical_core_count(), placement.map(|placement| placement.cpus.len())];
    limits.into_iter().flatten().fold(allowed, usize::min).max(1)
}

/// Sets the calling thread's priority, which the threads that it starts inherit.
pub fn set_priority(priority: Priority) -> Result<(), Error> {
    let nice = match priority {
        Priority::Normal => return Ok(()),
        Priority::Low => 5,
        Priority::Medium => -5,
        Priority::High => -10,
        Priority::Realtime => -20,
    };
    set_nice(nice).map_err(Error::Priority)
}

#[cfg(unix)]
fn set_nice(nice: i32) -> io::Result<()> {
    // SAFETY: the call takes only integers.
    status(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, nice) })
}

#[cfg(not(unix))]
fn set_nice(_: i32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(unix)]
fn status(code: libc::c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

const WORD: usize = usize::BITS as usize;

/// The CPUs that a thread may run on, as the kernel's bit set.
#[derive(Clone, Copy, Default)]
pub struct Affinity([usize; crate::MAX_THREADS / WORD]);

impl Affinity {
    fn of(cpus: &[usize]) -> Self {
        let mut set = Self::default();
        cpus.iter().for_each(|cpu| set.0[cpu / WORD] |= 1 << (cpu % WORD));
        set
    }

    pub fn cpus(&self) -> Vec<usize> {
        (0..crate::MAX_THREADS).filter(|cpu| (self.0[cpu / WORD] >> (cpu % WORD)) & 1 == 1).collect()
    }
}

#[cfg(any(target_os = "linux", target_os = "android"))]
impl Affinity {
    /// The calling thread's.
    pub fn current() -> io::Result<Self> {
        let mut set = Self::default();
        // SAFETY: the kernel writes no more than the size that it is given.
        status(unsafe { libc::sched_getaffinity(0, size_of::<Self>(), set.0.as_mut_ptr().cast()) })?;
        Ok(set)
    }

    /// Makes it the calling thread's.
    pub fn apply(&self) -> io::Result<()> {
        // SAFETY: the kernel reads no more than the size that it is given.
        status(unsafe { libc::sched_setaffinity(0, size_of::<Self>(), self.0.as_ptr().cast()) })
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
impl Affinity {
    pub fn current() -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "CPU masks work only on Linux"))
    }

    pub fn apply(&self) -> io::Result<()> {
        Self::current().map(drop)
    }
}
