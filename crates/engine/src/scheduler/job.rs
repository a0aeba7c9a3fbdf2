//! One request's progress.

use std::ops::{ControlFlow, Range};

use oxherd_graph::PAGE;

use super::{Event, Finish, Receive, Request, RequestId, Usage};
use crate::{Error, Piece, Run, SequenceId, Wanted, draft::Guess};

pub struct Job {
    pub id: RequestId,
    /// Its prompt has moved to `tokens`.
    pub request: Request,
    /// The context: the prompt and the reply so far. During a step, the draft follows.
    pub tokens: Vec<u32>,
    /// The number of `tokens` before the draft.
    pub known: usize,
    /// Its state, while it runs, which holds the first `computed` tokens.
    pub sequence: Option<SequenceId>,
    pub computed: usize,
    /// The number of rows that it has in the coming step.
    pub rows: usize,
    /// Lengths at which the prefix cache should get its state.
    pub marks: Vec<usize>,
    /// What drafters expect of the coming step, and what that step then chose.
    pub guesses: Vec<Guess>,
    pub chosen: Vec<u32>,
    pub outcome: Option<Result<Finish, Error>>,
    pub usage: Usage,
    /// The rows whose logits have yet to score the prompt token after them.
    unscored: Range<usize>,
    prompt_length: usize,
    reply_length: usize,
}

impl Job {
    pub fn new(id: RequestId, mut request: Request) -> Self {
        let tokens = std::mem::take(&mut request.prompt);
        Self {
            id,
            known: tokens.len(),
            sequence: None,
            computed: 0,
            rows: 0,
            marks: boundaries(&tokens, &request.stop),
            guesses: Vec::new(),
            chosen: Vec::new(),
            outcome: None,
            usage: Usage::default(),
            unscored: 0..if request.score_prompt { tokens.len() - 1 } else { 0 },
            prompt_length: tokens.len(),
            reply_length: 0,
            tokens,
            request,
        }
    }

    /// The tokens that it may take from another sequence: those whose logits it does not need.
    pub fn reusable(&self) -> &[u32] {
        let needed = self.unscored.clone().next().unwrap_or(self.known - 1);
        &self.tokens[..if self.shares() { needed } else { 0 }]
    }

    /// Whether its state depends on its tokens alone.
    pub fn shares(&self) -> bool {
        self.request.encoder.is_none()
    }

    /// Whether its next row gives a token.
    pub fn is_replying(&self) -> bool {
        self.computed + 1 == self.known
    }

    /// The number of rows up to its next mark, or to its end.
    pub fn pending(&self) -> usize {
        self.marks.iter().copied().filter(|&mark| mark > self.computed).fold(self.known, usize::min)
            - self.computed
    }

    /// The longest draft that it could use.
    pub fn draft_room(&self, capacity: u32) -> usize {
        let left = self.request.limit.map_or(usize::MAX, |limit| limit.saturating_sub(self.reply_length + 1));
        left.min(capacity as usize - self.known)
    }

    /// Takes its draft out of the coming step. Says whether it had one.
    pub fn drop_draft(&mut self) -> bool {
        let draft = self.tokens.len() - self.known;
        self.tokens.truncate(self.known);
        self.rows -= draft;
        draft > 0
    }

    /// Its share of the coming step.
    pub fn run(&self) -> Option<Run<'_>> {
        let rows = self.computed..self.computed + self.rows;
        let wanted = match rows.end >= self.known {
            _ if !self.unscored.is_empty() => Wanted::All,
            true => Wanted::Last,
            false => Wanted::None,
        };
        let draft = (self.tokens.len() - self.known) as u32;
        Some(Run {
            draft,
            ..Run::tokens(self.sequence.filter(|_| self.rows > 0)?, &self.tokens[rows], wanted)
        })
    }

    /// Reads one chunk's logits, until the reply ends or parts from the draft.
    pub fn read(&mut self, piece: &Piece, vocabulary: usize, capacity: u32, receive: &mut Receive) {
        let (rows, end) = (piece.logits.chunks_exact(vocabulary), piece.places.end as usize);
        self.computed = end;
        self.usage.drafted += self.tokens.len() - self.known;
        for (place, logits) in (end - rows.len()..).zip(rows) {
            if self.outcome.is_some() {
                break;
            }
            if place + 1 < self.known {
                self.unscored.start = place + 1;
                self.obey(receive(self.id, Event::Scored(self.tokens[place + 1], logits)));
                continue;
            }
            self.computed = place + 1;
            let drafted = self.tokens.get(self.known).copied();
            match self.choose(logits, capacity, receive) {
                Ok(token) if token.is_some() && token == drafted => self.usage.accepted += 1,
                Ok(_) => break,
                Err(error) => self.outcome = Some(Err(error)),
            }
        }
        self.tokens.truncate(self.known);
    }

    /// Chooses the next token, and returns it unless the reply has ended without it.
    fn choose(&mut self, logits: &[f32], capacity: u32, receive: &mut Receive) -> Result<Option<u32>, Error> {
        if self.request.limit == Some(0) {
            self.end(Finish::Limit);
            return Ok(None);
        }
        // The position counts on through shifts, so that no random number is used twice.
        let token = self.request.sampler.sample(logits, (self.prompt_length + self.reply_length) as u32)?;
        self.chosen.push(token);
        if self.request.stop.contains(&token) {
            self.end(Finish::Stop);
            return Ok(None);
        }
        match self.tokens.get_mut(self.known) {
            Some(drafted) => *drafted = token,
            None => self.tokens.push(token),
        }
        (self.known, self.reply_length) = (self.known + 1, self.reply_length + 1);
        let answer = receive(self.id, Event::Token(token, logits, &mut self.request.sampler));
        self.obey(answer);
        if self.request.limit == Some(self.reply_length) {
            self.end(Finish::Limit);
        } else if self.known > capacity as usize && self.request.shift_keeping.is_none() {
            self.end(Finish::Context);
        }
        Ok(Some(token))
    }

    fn obey(&mut self, answer: ControlFlow<()>) {
        if answer.is_break() {
            self.end(Finish::Cancelled);
        }
    }

    /// Ends it, unless something else has.
    pub fn end(&mut self, finish: Finish) {
        self.outcome.get_or_insert(Ok(finish));
    }

    /// Drops the older half of what follows the first `keep` tokens.
    pub fn shift(&mut self, keep: usize) {
        self.tokens.drain(keep..keep + (self.known - keep).div_ceil(2));
        self.known = self.tokens.len();
        self.marks = vec![keep];
        self.usage.shifts += 1;
    }
}

/// The lengths at which later prompts are likely to part from this one: after its system message, after
/// its last message, and before its last token.
fn boundaries(prompt: &[u32], ends: &[u32]) -> Vec<usize> {
    let mut messages = (1..prompt.len()).filter(|&length| ends.contains(&prompt[length - 1]));
    let (first, last) = (messages.clone().next(), messages.next_back());
    // Each costs a step, which a short stretch of tokens does not repay.
    let whole = Some(prompt.len() - 1).filter(|&length| length >= last.unwrap_or(0) + PAGE);
    [first.filter(|&length| length >= PAGE), last, whole].into_iter().flatten().collect()
}
