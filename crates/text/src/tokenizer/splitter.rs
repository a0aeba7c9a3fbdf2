//! Cuts text by a pre-tokenizer's patterns, in linear time.
//!
//! The patterns look ahead only in their last rule, for white space, and to group digits. Both are done by hand,
//! which leaves the rest to an engine that never backtracks.

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input, Match};

use super::pre;
use crate::{Error, Result};

/// How a pattern's last rule takes a run of white space. Each leaves the last of it to a word that follows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Run {
    Whole,
    /// A single space before a word is no match.
    WholeOrNone,
    PowersOfTwo,
}

/// Each rule as the patterns spell it, and what it matches without its look ahead.
const RUNS: [(&str, &str, Run); 3] = [
    (r"|\s+(?!\S)|\s+", r"\s+", Run::Whole),
    (r"| +(?!\S)", " +", Run::WholeOrNone),
    (pre::space_powers!(), r"\s+", Run::PowersOfTwo),
];

type Emit<'a, 'b> = &'b mut dyn FnMut(&'a str) -> Result<()>;

enum Stage {
    /// The regex's second pattern, if it has one, is the run of white space.
    Pattern(Regex, Run),
    Thousands,
}

pub(super) struct Splitter(Vec<Stage>);

impl Splitter {
    pub fn new(patterns: &[&str]) -> Result<Self> {
        patterns.iter().map(|pattern| Stage::new(pattern)).collect::<Result<_>>().map(Self)
    }

    /// Hands `emit` every piece of `text` in order. None is empty.
    pub fn split<'a>(&self, text: &'a str, emit: Emit<'a, '_>) -> Result<()> {
        split(&self.0, text, emit)
    }
}

fn split<'a>(stages: &[Stage], text: &'a str, emit: Emit<'a, '_>) -> Result<()> {
    match stages {
        _ if text.is_empty() => Ok(()),
        [] => emit(text),
        [Stage::Thousands, rest @ ..] => cut_thousands(text, |piece| split(rest, piece, emit)),
        [Stage::Pattern(regex, run), rest @ ..] => cut(regex, *run, text, |piece| split(rest, piece, emit)),
    }
}

impl Stage {
    fn new(pattern: &str) -> Result<Self> {
        if pattern == pre::THOUSANDS {
            return Ok(Self::Thousands);
        }
        // Where the table has possessive repeats, plain ones match the same.
        let pattern = pattern.replace("]?+", "]?").replace("]++", "]+");
        let with_run = |&(rule, plain, run)| Some((vec![pattern.strip_suffix(rule)?, plain], run));
        let (patterns, run) = RUNS.iter().find_map(with_run).unwrap_or((vec![&pattern], Run::Whole));
        Regex::new_many(&patterns)
            .map(|regex| Self::Pattern(regex, run))
            .map_err(|error| Error::Vocabulary(format!("its pre-tokenizer does not compile: {error}")))
    }
}

fn find(regex: &Regex, text: &str, from: usize) -> Option<Match> {
    // A match that starts where the last one ended needs no second pass to find its start.
    let input = Input::new(text).range(from..);
    match regex.search_half(&input.clone().anchored(Anchored::Yes)) {
        Some(end) => Some(Match::new(end.pattern(), from..end.offset())),
        None => regex.search(&input),
    }
}

/// Emits the matches and the text between them.
fn cut<'a>(
    regex: &Regex,
    run: Run,
    text: &'a str,
    mut emit: impl FnMut(&'a str) -> Result<()>,
) -> Result<()> {
    let (mut done, mut from) = (0, 0);
    while from < text.len()
        && let Some(found) = find(regex, text, from)
    {
        let (start, mut end) = (found.start(), found.end());
        let is_run = found.pattern().as_usize() == 1;
        if is_run && text[end..].starts_with(|c: char| !c.is_whitespace()) {
            let last = text.floor_char_boundary(end - 1);
            if last > start {
                end = last;
            } else if run == Run::WholeOrNone {
                from = end;
                continue;
            }
        }
        if done < start {
            emit(&text[done..start])?;
        }
        if is_run && run == Run::PowersOfTwo {
            cut_powers_of_two(&text[start..end], &mut emit)?;
        } else {
            emit(&text[start..end])?;
        }
        (done, from) = (end, end);
    }
    emit(&text[done..])
}

fn cut_powers_of_two<'a>(mut run: &'a str, emit: Emit<'a, '_>) -> Result<()> {
    while let Some(power) = run.chars().take(512).count().checked_ilog2() {
        let piece;
        (piece, run) = run.split_at(run.chars().take(1 << power).map(char::len_utf8).sum());
        emit(piece)?;
    }
    Ok(())
}

/// Cuts after each group of three digits, counting from a number's end.
fn cut_thousands<'a>(text: &'a str, mut emit: impl FnMut(&'a str) -> Result<()>) -> Result<()> {
    let (mut done, mut digits_left) = (0, 0);
    for (offset, c) in text.char_indices().filter(|(_, c)| c.is_numeric()) {
        if digits_left == 0 {
            digits_left = text[offset..].chars().take_while(|c| c.is_numeric()).count();
        }
        digits_left -= 1;
        if digits_left.is_multiple_of(3) {
            let end = offset + c.len_utf8();
            emit(&text[done..end])?;
            done = end;
        }
    }
    emit(&text[done..])
}
