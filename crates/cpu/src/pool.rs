//! The persistent workers.
//!
//! An op is a number of chunks. Each thread gets a run of consecutive chunks, so that it reads
//! memory as one stream, and steals from the far end of another's run when its own is done. The op
//! ends when its chunks are done, not when every worker has arrived, so a thread that the system is
//! not running costs only its share.

mod placement;

use std::{
    any::Any,
    hint,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
        mpsc,
    },
    thread::{self, JoinHandle, Thread},
    time::{Duration, Instant},
};

use placement::{Affinity, Placement};

use crate::{Error, MAX_THREADS, Options, memory::Disjoint};

/// How long a thread waits before it offers its core to others. It is longer than the gaps between
/// a step's ops, so workers that have a core each are woken once a step at the most.
const SPIN: Duration = Duration::from_micros(40);
/// How long an idle worker goes on polling, for each level of `poll`.
const POLL_LEVEL: Duration = Duration::from_micros(20);
/// How long the leader waits for another thread's chunk before it sleeps. A chunk this late is held
/// by a thread that has lost its core, and an idle core lets the system move it.
const STRAGGLER: Duration = Duration::from_micros(200);

/// Takes a chunk and the index of the thread that runs it.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Keeps a value that threads contend for on a cache line, and its prefetched twin, of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Seat {
    /// The unclaimed chunks: their start in the low half and their end in the high half.
    chunks: Padded<AtomicU64>,
    asleep: AtomicBool,
}

impl Seat {
    fn claim(&self, from_front: bool) -> Option<usize> {
        let ends = |run: u64| (run & u64::from(u32::MAX), run >> 32);
        let take = |run| {
            let (start, end) = ends(run);
            (start < end).then(|| if from_front { run + 1 } else { run - (1 << 32) })
        };
        let (start, end) = ends(self.chunks.0.fetch_update(Acquire, Relaxed, take).ok()?);
        Some(if from_front { start } else { end - 1 } as usize)
    }

    /// Waits until `ready`, which whoever makes it true follows with a look at `asleep`.
    fn wait(&self, patience: Duration, ready: impl Fn() -> bool) {
        let mut since = None;
        loop {
            for _ in 0..32 {
                if ready() {
                    return;
                }
                hint::spin_loop();
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waited > patience {
                self.asleep.store(true, SeqCst);
                if !ready() {
                    thread::park();
                }
                self.asleep.store(false, Relaxed);
            } else if waited > SPIN {
                thread::yield_now();
            }
        }
    }
}

#[derive(Default)]
struct Board {
    /// Counts the jobs.
    round: AtomicU64,
    /// How many threads take part in the current job. Zero closes the pool.
    threads: AtomicUsize,
    /// Points to the current [`Job`], which is alive for as long as any of its chunks is unfinished.
    job: AtomicPtr<()>,
}

#[derive(Default)]
struct Shared {
    /// The leader, which is whichever thread runs the step, has the first.
    seats: Vec<Seat>,
    board: Padded<Board>,
    unfinished: Padded<AtomicUsize>,
    leader: Mutex<Option<Thread>>,
    panicked: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    /// Runs chunks until none is left to claim.
    fn work(&self, me: usize, threads: usize) {
        let mut finished = 0;
        for seat in (me..threads).chain(0..me) {
            while let Some(chunk) = self.seats[seat].claim(seat == me) {
                // SAFETY: the job was posted before its chunks, and its leader stays in `Team::run`
                // until this chunk is counted as finished below.
                let job = unsafe { *self.board.0.job.load(Relaxed).cast::<Job>() };
                if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| job(chunk, me))) {
                    *lock(&self.panic) = Some(panic);
                    self.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        let last = finished > 0 && self.unfinished.0.fetch_sub(finished, SeqCst) == finished;
        if last && self.seats[0].asleep.load(SeqCst) {
            lock(&self.leader).iter().for_each(Thread::unpark);
        }
    }

    fn serve(&self, me: usize, patience: Duration) {
        let Board { round, threads, .. } = &self.board.0;
        let mut seen = 0;
        loop {
            let called = || round.load(SeqCst) != seen && !(1..=me).contains(&threads.load(Relaxed));
            self.seats[me].wait(patience, called);
            seen = round.load(Acquire);
            match threads.load(Relaxed) {
                0 => return,
                threads if me < threads => self.work(me, threads),
                _ => {}
            }
        }
    }
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Held for a step, so that models that share the pool take turns.
    turn: Mutex<()>,
    leader_affinity: Option<Affinity>,
    pub threads: usize,
    pub batch_threads: usize,
}

impl Pool {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let placement = Placement::new(options)?;
        let threads =
            options.threads.map_or_else(|| placement::default_threads(placement.as_ref()), Into::into);
        let batch_threads = options.batch_threads.map_or(threads, Into::into);
        let size = threads.max(batch_threads);
        if size > MAX_THREADS {
            return Err(Error::TooManyThreads(size));
        }
        let patience = match options.poll.unwrap_or(50) {
            level @ ..=100 => SPIN + POLL_LEVEL * level.into(),
            level => return Err(Error::value(level, "a polling level from 0 to 100")),
        };
        placement::set_priority(options.priority)?;

        let affinity = |thread| placement.as_ref().map(|placement| placement.affinity(thread));
        let shared =
            Arc::new(Shared { seats: (0..size).map(|_| Seat::default()).collect(), ..Shared::default() });
        let (workers, turn) = Default::default();
        let mut pool = Self { shared, workers, turn, leader_affinity: affinity(0), threads, batch_threads };
        let (report, reports) = mpsc::channel();
        for me in 1..size {
            let (shared, report, affinity) = (Arc::clone(&pool.shared), report.clone(), affinity(me));
            let worker = thread::Builder::new().name(format!("oxherd-cpu-{me}")).spawn(move || {
                // The receiver is gone only if the pool is already closing.
                let _ = report.send(affinity.map_or(Ok(()), |affinity| affinity.apply()));
                shared.serve(me, patience);
            });
            pool.workers.push(worker.map_err(Error::Spawn)?);
        }
        reports.iter().take(size - 1).try_for_each(|placed| placed.map_err(Error::Affinity))?;
        Ok(pool)
    }

    /// The number of threads, the leader included.
    pub fn size(&self) -> usize {
        self.shared.seats.len()
    }

    /// Makes the calling thread the leader of `threads` threads, once the pool is free. `scratch`
    /// has an item for each of the pool's threads.
    pub fn team<'a, T: Send>(&'a self, threads: usize, scratch: &'a mut [T]) -> Team<'a, T> {
        assert!(threads <= self.size() && scratch.len() == self.size());
        let turn = lock(&self.turn);
        *lock(&self.shared.leader) = Some(thread::current());
        // The mask was checked when the pool was made. If the system has since taken those CPUs
        // away, running elsewhere is all that is left to do.
        let restore = self.leader_affinity.and_then(|affinity| {
            let before = Affinity::current().ok()?;
            affinity.apply().ok().map(|()| before)
        });
        Team { pool: self, threads, scratch, restore, _turn: turn }
    }

    fn post(&self, threads: usize) {
        self.shared.board.0.threads.store(threads, Relaxed);
        self.shared.board.0.round.fetch_add(1, SeqCst);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.post(0);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        // Workers catch the panics of jobs, so joining cannot fail.
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

/// The pool, held by one thread for one step.
pub struct Team<'a, T> {
    pool: &'a Pool,
    threads: usize,
    scratch: &'a mut [T],
    /// The leader belongs to the caller, so it gets its own affinity back.
    restore: Option<Affinity>,
    _turn: MutexGuard<'a, ()>,
}

impl<T: Send> Team<'_, T> {
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `job` once for each chunk, with the scratch of the thread that runs it.
    pub fn run(&mut self, chunks: usize, job: impl Fn(usize, &mut T) + Sync) {
        let (pool, threads) = (self.pool, self.threads.min(chunks));
        let scratch = Disjoint::new(self.scratch);
        // SAFETY: each thread takes only its own item, and runs one chunk at a time.
        let job = |chunk, thread| job(chunk, unsafe { &mut scratch.part(thread..thread + 1)[0] });
        Self::run_job(pool, threads, chunks, &job);
    }

    fn run_job(pool: &Pool, threads: usize, chunks: usize, job: Job) {
        if threads <= 1 {
            return (0..chunks).for_each(|chunk| job(chunk, 0));
        }
        let shared = &*pool.shared;
        let count = u64::from(u32::try_from(chunks).expect("no op has billions of chunks"));
        shared.board.0.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.unfinished.0.store(chunks, Relaxed);
        for (index, seat) in (0..).zip(&shared.seats[..threads]) {
            let boundary = |index: u64| count * index / threads as u64;
            seat.chunks.0.store(boundary(index) | boundary(index + 1) << 32, Release);
        }
        pool.post(threads);
        for (seat, worker) in shared.seats[1..threads].iter().zip(&pool.workers) {
            if seat.asleep.load(SeqCst) {
                worker.thread().unpark();
            }
        }

        shared.work(0, threads);
        shared.seats[0].wait(STRAGGLER, || shared.unfinished.0.load(SeqCst) == 0);
        if shared.panicked.load(Relaxed) {
            shared.panicked.store(false, Relaxed);
            panic::resume_unwind(lock(&shared.panic).take().expect("it is stored before the flag is set"));
        }
    }
}

impl<T> Drop for Team<'_, T> {
    fn drop(&mut self) {
        if let Some(affinity) = self.restore {
            // It fails only if those CPUs have gone.
            let _ = affinity.apply();
        }
    }
}

#[cfg(test)]
mod tests;
