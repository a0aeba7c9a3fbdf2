//! Continuous batching under one memory budget.
//!
//! Each step gives every running reply a row, then either feeds prompts or checks drafts. If its pages do
//! not fit, cached prefixes go first, then drafts, and then the youngest request, which is computed again
//! later. None of that can change a token.

mod job;
mod prefixes;
mod request;

use std::{
    collections::VecDeque,
    io::{BufRead, Write},
    num::NonZeroUsize,
    ops::ControlFlow,
    time::Instant,
};

use oxherd_graph::PAGE;
pub use prefixes::common_length;
pub use request::{Event, Finish, Request, RequestId, Usage};

use self::{
    job::Job,
    prefixes::{Match, Prefixes},
};
use crate::{
    Engine, Error, Inputs, Run, check_context,
    draft::{Speculation, Target},
};

/// The prompt rows in a step that replies are waiting on: about four of their own steps' time.
const ROWS_BESIDE_REPLIES: usize = 64;
/// A request waits for another to compute what they share, if that saves it this many tokens.
const WORTH_WAITING: usize = 16;

type Receive<'a> = dyn FnMut(RequestId, Event) -> ControlFlow<()> + 'a;

/// A scheduler's limits.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The bytes that all sequences' state may take, cached prefixes included.
    pub budget: usize,
    /// The bytes of those that prefixes may take beyond the latest. `None` turns all reuse off.
    pub prefix_budget: Option<usize>,
    /// The most requests that run at once. Others wait their turn.
    pub parallel: NonZeroUsize,
}

impl Default for Options {
    fn default() -> Self {
        Self { budget: usize::MAX, prefix_budget: Some(usize::MAX), parallel: NonZeroUsize::new(64).unwrap() }
    }
}

/// Generates replies side by side, each exactly as it would come alone. Every call takes the engine that
/// it was made for.
pub struct Scheduler {
    options: Options,
    /// The longest sequence that fits both the context and the budget.
    capacity: u32,
    /// Oldest first.
    running: Vec<Job>,
    waiting: VecDeque<Job>,
    prefixes: Prefixes,
    speculation: Speculation,
    submitted: u64,
}

impl Scheduler {
    /// Makes one with nothing to do yet.
    pub fn new(engine: &Engine, options: Options, speculation: Speculation) -> Self {
        let fits = |length| length <= engine.context() && engine.memory_for(length) <= options.budget;
        let bits = (0..u32::BITS).rev().map(|bit| 1 << bit);
        let capacity = bits.fold(0, |length, bit| if fits(length | bit) { length | bit } else { length });
        let (running, waiting, prefixes) = Default::default();
        Self { options, capacity, running, waiting, prefixes, speculation, submitted: 0 }
    }

    /// Whether every request has had its last event.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Queues a request, or refuses one that could not run even alone.
    pub fn submit(&mut self, engine: &Engine, request: Request) -> Result<RequestId, Error> {
        engine.check_tokens(&request.prompt)?;
        self.check_length(engine, request.prompt.len())?;
        if let Some(keep) = request.shift_keeping {
            // Where a shift falls must not depend on how much memory there is.
            self.check_length(engine, engine.context() as usize)?;
            if keep > engine.context() as usize / 2 {
                return Err(Error::Keep { keep, context: engine.context() });
            }
        }
        self.submitted += 1;
        self.waiting.push_back(Job::new(RequestId(self.submitted), request));
        Ok(RequestId(self.submitted))
    }

    fn check_length(&self, engine: &Engine, needed: usize) -> Result<(), Error> {
        check_context(needed, engine.context())?;
        let (capacity, budget, bytes) =
            (self.capacity, self.options.budget, engine.memory_for(needed as u32));
        if needed > capacity as usize {
            Err(Error::Memory { needed, bytes, budget, capacity })
        } else {
            Ok(())
        }
    }

    /// Ends a request, if it has not ended. The next step does no more work for it, and reports its end.
    pub fn cancel(&mut self, id: RequestId) {
        let jobs = self.running.iter_mut().chain(&mut self.waiting);
        jobs.filter(|job| job.id == id).for_each(|job| job.end(Finish::Cancelled));
    }

    /// Runs one step. `receive` hears of each request's progress, and cancels that request by breaking.
    ///
    /// A failure, of a sampler or of the device, ends only the requests that it touched.
    pub fn step(
        &mut self,
        engine: &mut Engine,
        mut receive: impl FnMut(RequestId, Event) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        self.retire(engine, &mut receive)?;
        self.admit(engine)?;
        let start = Instant::now();
        let only_replies = self.plan(engine)?;
        let (drafting, rows) = (start.elapsed(), self.running.iter().map(|job| job.rows).sum());
        if rows > 0 {
            self.compute(engine, &mut receive)?;
            let tokens = self.running.iter().map(|job| job.chosen.len()).sum();
            if only_replies {
                self.speculation.timed(rows, tokens, start.elapsed() - drafting, drafting);
            }
            self.follow_up(engine)?;
        }
        self.retire(engine, &mut receive)
    }

    /// Reports and removes the requests that have ended.
    fn retire(&mut self, engine: &mut Engine, receive: &mut Receive) -> Result<(), Error> {
        let mut ended: Vec<Job> = self.running.extract_if(.., |job| job.outcome.is_some()).collect();
        if self.waiting.iter().any(|job| job.outcome.is_some()) {
            let (gone, waiting): (VecDeque<_>, _) =
                self.waiting.drain(..).partition(|job| job.outcome.is_some());
            self.waiting = waiting;
            ended.extend(gone);
        }
        for mut job in ended {
            let outcome = job.outcome.take().expect("only those with an outcome were taken");
            self.stop(engine, &mut job, outcome.is_ok())?;
            let _ = receive(job.id, Event::Finished(outcome, job.usage));
        }
        Ok(())
    }

    /// Takes a request's state away, for the prefix cache if it is to be `kept`.
    fn stop(&mut self, engine: &mut Engine, job: &mut Job, kept: bool) -> Result<(), Error> {
        self.speculation.forget(job.id, &job.tokens[..job.known]);
        let (Some(sequence), computed) = (job.sequence.take(), std::mem::take(&mut job.computed)) else {
            return Ok(());
        };
        if kept && job.shares() {
            self.remember(engine, sequence, &job.tokens[..computed])
        } else {
            engine.remove(sequence)
        }
    }

    fn remember(
        &mut self,
        engine: &mut Engine,
        sequence: crate::SequenceId,
        tokens: &[u32],
    ) -> Result<(), Error> {
        let Some(budget) = self.options.prefix_budget else { return engine.remove(sequence) };
        self.prefixes.insert(engine, sequence, tokens)?;
        let lengths = self.running.iter().map(|job| job.computed).chain([tokens.len()]);
        let allowed =
            lengths.map(|length| engine.memory_for(length as u32)).fold(budget, usize::saturating_add);
        while engine.memory_used() > allowed && self.prefixes.len() > 1 {
            self.prefixes.evict(engine)?;
        }
        Ok(())
    }

    /// Starts waiting requests in order, while they fit beside what the running ones still need.
    fn admit(&mut self, engine: &mut Engine) -> Result<(), Error> {
        let (mut index, parallel) = (0, self.options.parallel.get());
        while self.running.len() < parallel && index < self.waiting.len().min(parallel) {
            let found = self.find(engine, self.waiting[index].reusable());
            if self.follows_another(engine, index, found) {
                index += 1;
                continue;
            }
            let job = &self.waiting[index];
            if !self.running.is_empty() && self.claimed(engine, job) > self.options.budget {
                break;
            }
            let mut job = self.waiting.remove(index).expect("the index is in range");
            self.start(engine, &mut job, found)?;
            self.running.insert(self.running.partition_point(|older| older.id < job.id), job);
        }
        Ok(())
    }

    /// The sequence, cached or running, that has the most of these tokens.
    fn find(&self, engine: &Engine, tokens: &[u32]) -> Match {
        let running = self.running.iter().filter(|job| job.shares() && self.options.prefix_budget.is_some());
        let matches = running
            .filter_map(|job| Some(Match::new(engine, job.sequence?, &job.tokens[..job.computed], tokens)));
        matches.fold(self.prefixes.find(engine, tokens), Match::or)
    }

    /// Whether a running request is about to compute a good part of a waiting one's prompt.
    fn follows_another(&mut self, engine: &Engine, index: usize, found: Match) -> bool {
        let tokens = self.waiting[index].reusable();
        let leaders =
            self.running.iter_mut().filter(|job| job.shares() && self.options.prefix_budget.is_some());
        let ahead = leaders.map(|job| (common_length(&job.tokens, tokens), job));
        let best = ahead.filter(|(common, job)| *common > job.computed).max_by_key(|(common, _)| *common);
        let Some((common, leader)) = best.filter(|(common, _)| *common >= found.usable + WORTH_WAITING)
        else {
            return false;
        };
        if !engine.rewinds_freely() && !leader.marks.contains(&common) {
            leader.marks.push(common);
        }
        true
    }

    /// The bytes that the running requests and one more need, with a page each to grow into.
    fn claimed(&self, engine: &Engine, job: &Job) -> usize {
        let own = |job: &Job| engine.memory_for((job.known + PAGE).min(self.capacity as usize) as u32);
        let mut total = 0_usize;
        for (index, job) in self.running.iter().chain([job]).enumerate() {
            // Next to each other in the order of arrival is where a prompt's samples are.
            let before = index.checked_sub(1).map_or(&[][..], |index| self.running[index].reusable());
            let shared = self.options.prefix_budget.map_or(0, |_| common_length(before, job.reusable()));
            total = total.saturating_add(own(job) - engine.memory_shared(shared as u32));
        }
        total
    }

    fn start(&mut self, engine: &mut Engine, job: &mut Job, found: Match) -> Result<(), Error> {
        let sequence = found.fork(engine)?;
        self.prefixes.touch(found);
        (job.sequence, job.computed) = (Some(sequence), found.usable);
        if job.usage.preemptions + job.usage.shifts == 0 {
            job.usage.cached = found.usable;
        }
        if engine.rewinds_freely() || self.options.prefix_budget.is_none() || !job.shares() {
            job.marks.clear();
        } else if found.common >= found.usable + PAGE {
            // Two prompts have parted here, so a third may.
            job.marks.push(found.common);
        }
        if let Some((graph, tokens)) = &job.request.encoder {
            job.outcome = engine.encode(sequence, graph, Inputs::Tokens(tokens)).err().map(Err);
        }
        Ok(())
    }

    /// Gives each running request its rows of a step that fits. Says whether all of them are replying.
    fn plan(&mut self, engine: &mut Engine) -> Result<bool, Error> {
        let replies = self.running.iter().filter(|job| job.is_replying()).count();
        let only_replies = replies == self.running.len();
        let mut room = engine.chunk().saturating_sub(replies);
        if replies > 0 && !only_replies {
            room = room.clamp(1, ROWS_BESIDE_REPLIES);
        }
        for job in &mut self.running {
            job.chosen.clear();
            job.guesses.clear();
            job.rows = match job.is_replying() {
                _ if job.outcome.is_some() => 0,
                true if only_replies => {
                    let most = job.draft_room(self.capacity).min(room);
                    let forced =
                        if self.speculation.is_on() { job.request.sampler.forced() } else { Vec::new() };
                    let target = &mut Target {
                        request: job.id,
                        engine,
                        sequence: job.sequence.expect("it is running"),
                    };
                    job.outcome = self
                        .speculation
                        .draft(target, &forced, most, &mut job.tokens, &mut job.guesses)
                        .err()
                        .map(Err);
                    room -= job.tokens.len() - job.known;
                    1 + job.tokens.len() - job.known
                }
                true => 1,
                false => {
                    let rows = job.pending().min(room);
                    room -= rows;
                    rows
                }
            };
        }

        while !engine.make_room(self.running.iter().filter_map(Job::run), self.options.budget) {
            if self.prefixes.evict(engine)? || self.running.iter_mut().any(Job::drop_draft) {
                continue;
            }
            // One request always runs. Only the caller's own sequences can leave too little for it.
            let several = self.running.len() > 1;
            let Some(mut job) = self.running.pop_if(|_| several) else { break };
            job.usage.preemptions += 1;
            self.pause(engine, job, false)?;
        }
        Ok(only_replies)
    }

    /// Puts a request back in its place in the queue.
    fn pause(&mut self, engine: &mut Engine, mut job: Job, kept: bool) -> Result<(), Error> {
        self.stop(engine, &mut job, kept)?;
        self.waiting.insert(self.waiting.partition_point(|older| older.id < job.id), job);
        Ok(())
    }

    fn compute(&mut self, engine: &mut Engine, receive: &mut Receive) -> Result<(), Error> {
        // Reading a chunk changes the requests, so the runs get a copy of their tokens.
        let (mut tokens, mut shares) = (Vec::new(), Vec::new());
        for (index, job) in self.running.iter().enumerate() {
            if let Some(Run { sequence, inputs: Inputs::Tokens(own), wanted, draft, .. }) = job.run() {
                shares.push((
                    index,
                    tokens.len()..tokens.len() + own.len(),
                    Run { draft, ..Run::tokens(sequence, &[], wanted) },
                ));
                tokens.extend_from_slice(own);
            }
        }
        let runs =
            shares.iter().map(|(_, own, run)| Run { inputs: Inputs::Tokens(&tokens[own.clone()]), ..*run });
        let (vocabulary, capacity) = (engine.vocabulary(), self.capacity);
        let result = engine.step(runs, |piece| {
            self.running[shares[piece.run].0].read(&piece, vocabulary, capacity, receive);
            ControlFlow::Continue(())
        });
        let failure = result.err().map(std::sync::Arc::new);
        for (index, _, run) in shares {
            let job = &mut self.running[index];
            match &failure {
                Some(failure) => job.outcome = Some(Err(Error::Step(failure.clone()))),
                None if run.draft > 0 => engine.rewind(run.sequence, job.computed as u32)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Scores the drafters, takes the snapshots that are due, and shifts the contexts that are full.
    fn follow_up(&mut self, engine: &mut Engine) -> Result<(), Error> {
        for index in (0..self.running.len()).rev() {
            let job = &mut self.running[index];
            self.speculation.learn(&job.guesses, &job.chosen);
            let Some(sequence) = job.sequence.filter(|_| job.rows > 0 && job.outcome.is_none()) else {
                continue;
            };
            if let Some(keep) = job.request.shift_keeping.filter(|_| job.known > self.capacity as usize) {
                let mut job = self.running.remove(index);
                self.stop(engine, &mut job, true)?;
                job.shift(keep);
                self.pause(engine, job, false)?;
            } else if job.marks.contains(&job.computed) {
                let (snapshot, tokens) = (engine.fork(sequence)?, job.tokens[..job.computed].to_vec());
                self.remember(engine, snapshot, &tokens)?;
            }
        }
        Ok(())
    }

    /// Saves the longest start of `tokens` that it has the state for, and returns that length.
    /// See [`Engine::save`].
    pub fn save(
        &self,
        engine: &mut Engine,
        tokens: &[u32],
        label: &str,
        file: impl Write,
    ) -> Result<usize, Error> {
        let found = self.find(engine, tokens);
        let sequence = found.fork(engine)?;
        let result = engine.save(sequence, &tokens[..found.usable], label, file);
        engine.remove(sequence).and(result).map(|()| found.usable)
    }

    /// Puts a saved state in the prefix cache, and returns its tokens. See [`Engine::restore`].
    pub fn restore(
        &mut self,
        engine: &mut Engine,
        label: &str,
        file: impl BufRead,
    ) -> Result<Vec<u32>, Error> {
        let (sequence, tokens) = engine.restore(label, file)?;
        self.remember(engine, sequence, &tokens).map(|()| tokens)
    }

    /// The number of leading `tokens` that a request would not have to compute.
    pub fn cached(&self, engine: &Engine, tokens: &[u32]) -> usize {
        self.find(engine, tokens).usable
    }

    /// Empties the prefix cache.
    pub fn clear(&mut self, engine: &mut Engine) -> Result<(), Error> {
        while self.prefixes.evict(engine)? {}
        Ok(())
    }
}
