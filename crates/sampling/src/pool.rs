//! The tokens that are still in the running during one step.

use crate::Error;
use crate::math::total_weight;
use crate::select::{self, Candidate, by_rank};

/// Memory that is kept from step to step.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    row: Vec<f32>,
    pub list: Vec<Candidate>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// The model's own row, untouched.
    Raw,
    /// A changed copy of the row, with negative infinity for a token that is out.
    Row,
    /// A list of the tokens that are left.
    List,
}

/// Starts as a whole row of logits, and becomes a list at the first cut, which takes one pass and no full sort.
pub(crate) struct Pool<'a> {
    raw: &'a [f32],
    scratch: &'a mut Scratch,
    form: Form,
    /// How many candidates llama.cpp would hold here. It counts impossible tokens until a cut by rank removes
    /// them, and dynamic temperature, XTC and infill depend on that count.
    pub size: usize,
}

impl<'a> Pool<'a> {
    pub fn new(raw: &'a [f32], scratch: &'a mut Scratch) -> Self {
        Self { raw, scratch, form: Form::Raw, size: raw.len() }
    }

    /// The length of the model's row.
    pub fn width(&self) -> usize {
        self.raw.len()
    }

    /// The whole row, to change. Only for use before the first cut.
    pub fn row(&mut self) -> &mut [f32] {
        debug_assert!(self.form != Form::List);
        if self.form == Form::Raw {
            self.scratch.row.clear();
            self.scratch.row.extend_from_slice(self.raw);
            self.form = Form::Row;
        }
        &mut self.scratch.row
    }

    /// Rules out each token whose bit is clear or missing. Only for use before the first cut.
    pub fn mask(&mut self, allowed: &[u32]) {
        let words = allowed.iter().copied().chain(std::iter::repeat(0));
        for (group, word) in self.row().chunks_mut(32).zip(words) {
            // Adding, not assigning, lets a NaN through to be reported.
            if word == 0 {
                group.iter_mut().for_each(|logit| *logit += f32::NEG_INFINITY);
            } else {
                let mut banned = !word & (u32::MAX >> (32 - group.len()));
                while banned != 0 {
                    group[banned.trailing_zeros() as usize] += f32::NEG_INFINITY;
                    banned &= banned - 1;
                }
            }
        }
    }

    /// Changes the logits of a few tokens. `changes` is in id order.
    pub fn adjust<T: Copy>(&mut self, changes: &[(u32, T)], change: impl Fn(f32, T) -> f32) {
        let apply = |logit: &mut f32, with: T| {
            if logit.is_finite() {
                *logit = change(*logit, with).min(f32::MAX);
            }
        };
        if self.form == Form::List {
            for token in &mut self.scratch.list {
                if let Ok(index) = changes.binary_search_by_key(&token.id, |change| change.0) {
                    apply(&mut token.logit, changes[index].1);
                }
            }
        } else if !changes.is_empty() {
            let row = self.row();
            for &(id, with) in changes {
                if let Some(logit) = row.get_mut(id as usize) {
                    apply(logit, with);
                }
            }
        }
    }

    /// Changes every logit.
    pub fn map(&mut self, change: impl Fn(f32) -> f32) {
        if self.form == Form::List {
            self.scratch.list.iter_mut().for_each(|token| token.logit = change(token.logit));
        } else {
            self.row().iter_mut().for_each(|logit| *logit = change(*logit));
        }
    }

    /// The logits, for sums over them.
    pub fn logits(&mut self) -> &[f32] {
        if self.form == Form::List {
            self.scratch.row.clear();
            self.scratch.row.extend(self.scratch.list.iter().map(|token| token.logit));
        }
        if self.form == Form::Raw { self.raw } else { &self.scratch.row }
    }

    /// The row and the list to cut it into, unless that is done.
    fn uncut(&mut self) -> Option<(&[f32], &mut Vec<Candidate>)> {
        match self.form {
            Form::Raw => Some((self.raw, &mut self.scratch.list)),
            Form::Row => Some((&self.scratch.row, &mut self.scratch.list)),
            Form::List => None,
        }
    }

    /// The likeliest token. It also checks that there is one, and that no logit is bad.
    pub fn best(&mut self) -> Result<Candidate, Error> {
        if let Some((row, _)) = self.uncut() {
            return select::best(row);
        }
        let list = &mut self.scratch.list;
        list.retain(|token| token.logit != f32::NEG_INFINITY);
        if let Some(bad) = list.iter().find(|token| !token.logit.is_finite()) {
            return Err(Error::BadLogit { token: bad.id, value: bad.logit });
        }
        list.iter().copied().min_by(by_rank).ok_or(Error::NoCandidate)
    }

    /// The largest logit, and the sum of `e^(logit - largest)`.
    pub fn softmax(&mut self) -> Result<(f32, f64), Error> {
        let max = self.best()?.logit;
        Ok((max, total_weight(self.logits(), max)))
    }

    /// The `k` likeliest tokens by rank, leaving the pool as it is.
    pub fn peek(&mut self, k: usize) -> Result<&[Candidate], Error> {
        if let Some((row, list)) = self.uncut() {
            select::top(row, k, list)?;
        } else {
            self.best()?;
            let list = &mut self.scratch.list;
            let k = k.min(list.len());
            list.select_nth_unstable_by(k - 1, by_rank);
            list[..k].sort_unstable_by(by_rank);
        }
        Ok(&self.scratch.list[..k.min(self.scratch.list.len())])
    }

    /// Keeps the `k` likeliest tokens, by rank.
    pub fn keep_top(&mut self, k: usize) -> Result<(), Error> {
        self.peek(k)?;
        self.scratch.list.truncate(k);
        self.form = Form::List;
        self.size = self.size.min(k);
        Ok(())
    }

    /// Keeps one token.
    pub fn keep_only(&mut self, token: Candidate) {
        self.scratch.list.clear();
        self.scratch.list.push(token);
        self.form = Form::List;
    }

    /// Keeps the tokens whose logit reaches `floor`, or the `fewest` likeliest if those are more.
    pub fn keep_from(&mut self, floor: f32, fewest: usize) -> Result<&mut Vec<Candidate>, Error> {
        let floor = floor.max(f32::MIN);
        let count = if let Some((row, list)) = self.uncut() {
            select::at_least(row, floor, list)?;
            list.len()
        } else {
            self.scratch.list.iter().filter(|token| token.logit >= floor).count()
        };
        if count < fewest.max(1) {
            self.keep_top(fewest.max(1))?;
        } else {
            self.scratch.list.retain(|token| token.logit >= floor);
            self.form = Form::List;
        }
        Ok(&mut self.scratch.list)
    }

    /// The tokens that are left. There is at least one.
    pub fn list(&mut self) -> Result<&mut Vec<Candidate>, Error> {
        if self.form == Form::List {
            self.best()?;
        }
        self.keep_from(f32::MIN, 1)
    }

    /// The tokens that are left, by rank.
    pub fn sorted(&mut self) -> Result<&mut Vec<Candidate>, Error> {
        let list = self.list()?;
        list.sort_unstable_by(by_rank);
        Ok(list)
    }

    /// Notes that a sampler has cut the list, and with it the impossible tokens beyond the first `fewest`.
    pub fn settle(&mut self, fewest: usize) {
        self.size = self.scratch.list.len().max(fewest.min(self.size));
    }
}
