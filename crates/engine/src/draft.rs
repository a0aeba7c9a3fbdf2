//! Speculation: guesses at the next tokens, which a step checks at little cost.
//!
//! A guess is accepted when it equals the token that is sampled at its place, so no drafter can change a
//! reply. A draft goes on while the chance that all of it is right repays one more row, and both the
//! chances and the cost of a row are measured as replies are generated.

mod cost;
mod head;
mod lookup;
mod model;
mod stored;

use std::time::{Duration, Instant};

pub use {head::OwnHead, lookup::Lookup, model::DraftModel, stored::StoredNGrams};

use self::cost::Cost;
use crate::{Engine, Error, RequestId, SequenceId};

/// The number of grades that a drafter can give its guesses.
pub const GRADES: usize = 10;
/// Each row of a draft needs its own copy of any recurrent state.
const MOST_WHEN_RECURRENT: usize = 7;
/// A drafter that does not seem worth its time is still tried once in this many steps.
const RETRY: u32 = 32;

/// What a draft is for.
pub struct Target<'a> {
    /// The request.
    pub request: RequestId,
    /// The engine that will check the draft.
    pub engine: &'a mut Engine,
    /// The request's sequence there, which holds all of its text but the last token.
    pub sequence: SequenceId,
}

/// A source of guesses.
pub trait Drafter: Send {
    /// Offers tokens to follow [`Draft::text`] until it has none or one is refused. Between two calls for
    /// one request, the text has only grown.
    fn propose(&mut self, target: &mut Target, draft: &mut Draft) -> Result<(), Error>;

    /// The chance that a guess of each grade is right, before any has been checked.
    fn priors(&self) -> [f32; GRADES];

    /// Whether it has a guess for any text, so that an earlier drafter's unlikely one should give way to it.
    fn always_guesses(&self) -> bool {
        false
    }

    /// Drops what it keeps for a request, which has ended or paused with this text.
    fn forget(&mut self, request: RequestId, text: &[u32]);
}

/// The share of a kind of guess that was right, with recent ones counting most.
#[derive(Clone, Copy)]
struct Record {
    right: f32,
    checked: f32,
}

impl Record {
    /// The prior counts as this many checks.
    fn new(prior: f32) -> Self {
        Self { right: 6.0 * prior, checked: 6.0 }
    }

    fn add(&mut self, right: bool) {
        const MEMORY: f32 = 0.99;
        *self = Self { right: MEMORY * self.right + f32::from(right), checked: MEMORY * self.checked + 1.0 };
    }

    fn chance(self) -> f32 {
        self.right / self.checked
    }
}

struct Source {
    drafter: Box<dyn Drafter>,
    grades: [Record; GRADES],
    overall: Record,
    /// The time that a guess has taken it.
    seconds: f32,
    skipped: u32,
}

impl Source {
    /// The chance of the draft so far that repays making one more guess, if a row needs `row`.
    fn threshold(&self, row: f32, cost: Option<&Cost>) -> f32 {
        // A guess that takes real time is made only where the drafter's usual success repays it.
        let own = cost.map_or(0.0, |cost| cost.of_time(self.seconds));
        if own < 0.01 { 0.0 } else { (row + own) / self.overall.chance() }
    }
}

/// The likeliest token, with its probability as a grade.
fn likeliest(logits: &[f32]) -> (u32, usize) {
    // A model that cannot be sampled from is only a poor drafter.
    let top =
        oxherd_sampling::log_probabilities(logits, 0, 1).map_or((0, f32::NEG_INFINITY), |found| found.top[0]);
    (top.0, ((GRADES as f32 * top.1.exp()) as usize).min(GRADES - 1))
}

/// The priors of grades that [`likeliest`] gives.
fn by_probability() -> [f32; GRADES] {
    std::array::from_fn(|grade| 0.15 + 0.085 * grade as f32)
}

/// A token that a drafter offered. The last of a draft was refused, but checking it is free.
pub(crate) struct Guess {
    source: usize,
    grade: usize,
    index: usize,
    token: u32,
}

/// A draft in the making.
pub struct Draft<'a> {
    tokens: &'a mut Vec<u32>,
    guesses: &'a mut Vec<Guess>,
    start: usize,
    end: usize,
    vocabulary: usize,
    source: usize,
    grades: [Record; GRADES],
    /// The chance that the draft so far is right.
    chance: f32,
    /// The chance that repays a row, and that which repays making one more guess too.
    thresholds: [f32; 2],
    /// The chance that a later drafter's first guess would have.
    rival: f32,
}

impl Draft<'_> {
    /// The request's tokens, with the draft so far.
    pub fn text(&self) -> &[u32] {
        self.tokens
    }

    /// The most tokens that it still takes.
    pub fn room(&self) -> usize {
        self.end.saturating_sub(self.tokens.len())
    }

    /// Offers the next token, with a grade below [`GRADES`]. Says whether to offer another.
    pub fn offer(&mut self, token: u32, grade: usize) -> bool {
        self.guesses.push(Guess { source: self.source, grade, index: self.tokens.len() - self.start, token });
        self.chance *= self.grades[grade].chance();
        let least = self.thresholds[0].max(std::mem::take(&mut self.rival));
        if self.chance < least || self.room() == 0 || token as usize >= self.vocabulary {
            self.end = 0;
            return false;
        }
        self.tokens.push(token);
        self.chance >= self.thresholds[1] && self.tokens.len() < self.end
    }
}

/// A scheduler's drafters. The first that has a draft worth checking is used.
pub struct Speculation {
    /// The most tokens in a draft. Zero turns speculation off.
    pub most: usize,
    /// A draft goes on while the chance that all of it is right is at least this. By default, that is
    /// whatever makes generation fastest.
    pub threshold: Option<f32>,
    sources: Vec<Source>,
    cost: Cost,
}

impl Default for Speculation {
    /// Drafts only what a grammar forces, until drafters are added.
    fn default() -> Self {
        Self { most: 31, threshold: None, sources: Vec::new(), cost: Cost::default() }
    }
}

impl Speculation {
    /// No speculation.
    pub fn off() -> Self {
        Self { most: 0, ..Self::default() }
    }

    /// Adds a drafter after those that it has.
    pub fn with(mut self, drafter: impl Drafter + 'static) -> Self {
        let (grades, overall) = (drafter.priors().map(Record::new), Record::new(0.7));
        self.sources.push(Source { drafter: Box::new(drafter), grades, overall, seconds: 0.0, skipped: 0 });
        self
    }

    pub(crate) fn is_on(&self) -> bool {
        self.most > 0
    }

    /// Appends a draft of up to `most` tokens.
    pub(crate) fn draft(
        &mut self,
        target: &mut Target,
        forced: &[u32],
        most: usize,
        tokens: &mut Vec<u32>,
        guesses: &mut Vec<Guess>,
    ) -> Result<(), Error> {
        let most = most.min(self.most).min(if target.engine.is_recurrent() {
            MOST_WHEN_RECURRENT
        } else {
            usize::MAX
        });
        let (start, row) = (tokens.len(), self.threshold.unwrap_or_else(|| self.cost.of_row()));
        let (vocabulary, cost) = (target.engine.vocabulary(), self.threshold.is_none().then_some(&self.cost));
        tokens.extend(forced.iter().take(most).take_while(|&&token| (token as usize) < vocabulary));
        for index in 0..self.sources.len() {
            if tokens.len() > start || most == 0 {
                break;
            }
            let later = self.sources[index + 1..].iter();
            let rivals =
                later.filter(|later| later.drafter.always_guesses() && later.threshold(row, cost) <= 1.0);
            let rival = rivals.map(|later| later.overall.chance()).fold(0.0, f32::max);
            let source = &mut self.sources[index];
            let thresholds = [row, source.threshold(row, cost)];
            source.skipped += 1;
            if thresholds[1] > 1.0 && source.skipped < RETRY {
                continue;
            }
            let (began, before, grades) = (Instant::now(), guesses.len(), source.grades);
            let mut draft = Draft {
                tokens,
                guesses,
                start,
                end: start + most,
                vocabulary,
                source: index,
                grades,
                chance: 1.0,
                thresholds,
                rival,
            };
            source.drafter.propose(target, &mut draft)?;
            let seconds = began.elapsed().as_secs_f32() / (guesses.len() - before).max(1) as f32;
            // Reading a prompt, or losing the core, is no sign of what the next guess will take.
            (source.seconds, source.skipped) = (seconds.min(2.0 * source.seconds + 1e-4), 0);
        }
        Ok(())
    }

    /// Checks a step's guesses against the tokens that it chose.
    pub(crate) fn learn(&mut self, guesses: &[Guess], chosen: &[u32]) {
        for guess in guesses {
            if let Some(&token) = chosen.get(guess.index) {
                let source = &mut self.sources[guess.source];
                source.grades[guess.grade].add(token == guess.token);
                source.overall.add(token == guess.token);
            }
        }
    }

    /// Notes a step that had only replies.
    pub(crate) fn timed(&mut self, rows: usize, tokens: usize, computing: Duration, drafting: Duration) {
        self.cost.add(rows, tokens, computing.as_secs_f32(), drafting.as_secs_f32());
    }

    pub(crate) fn forget(&mut self, request: RequestId, text: &[u32]) {
        self.sources.iter_mut().for_each(|source| source.drafter.forget(request, text));
    }
}
