//! Has a model answer each task with the choice whose tokens are likeliest, on average.

use std::ops::{ControlFlow, Range};

use oxherd_engine::{Engine, Run, SequenceId, Wanted, scheduler::common_length};

use super::{
    Estimate, Fault, TaskFormat, Tasks,
    rows::{self, in_parallel},
    statistics::Mean,
    tasks::Task,
};
use crate::{Error, Model, Text, model::with_sequences};

/// The tasks that share a batch. Answers are often a few tokens, too few to keep a processor busy.
const SIDE_BY_SIDE: usize = 16;
/// Winogrande judges a choice by the words after it alone, where more tokens than this follow the common start.
const SHORT_ENDING: usize = 3;

/// A whole text, and the places of the tokens that it is judged by.
#[derive(Clone, Debug)]
struct Choice {
    tokens: Vec<u32>,
    scored: Range<usize>,
    right: bool,
}

/// [`Tasks`] as a model's tokens.
#[derive(Clone, Debug)]
pub struct Questions {
    /// Each with its place in the file.
    tasks: Vec<(usize, Vec<Choice>)>,
    /// Whether the last of equal scores wins, rather than the first.
    last_wins: bool,
}

impl Questions {
    /// Tokenizes the tasks, and checks that each fits a context.
    pub fn new(text: &Text, tasks: &Tasks, context: u32) -> Result<Self, Error> {
        let cloze = tasks.format == TaskFormat::Winogrande;
        let each = tasks.tasks.iter().map(|task| Ok((task.number, choices(text, task, cloze, context)?)));
        Ok(Self { tasks: each.collect::<Result<_, Error>>()?, last_wins: cloze })
    }

    /// The number of tasks.
    pub fn count(&self) -> usize {
        self.tasks.len()
    }
}

fn choices(text: &Text, task: &Task, cloze: bool, context: u32) -> Result<Vec<Choice>, Error> {
    let tokenize =
        |choice: &str, after: &str| text.tokenize(&[&task.before, choice, after].concat(), true, false);
    let all =
        task.choices.iter().map(|choice| tokenize(&choice.0, &task.after)).collect::<Result<Vec<_>, _>>()?;
    let (shortest, longest) =
        all.iter().fold((usize::MAX, 0), |(a, b), it| (a.min(it.len()), b.max(it.len())));
    if longest > context as usize {
        return Err(Fault::LongTask { number: task.number, tokens: longest, context }.into());
    }
    if shortest < 2 {
        return Err(Fault::ShortTask(task.number).into());
    }
    // Nothing predicts a first token, and a choice that is the start of another still needs one to judge.
    let common = all.iter().map(|tokens| common_length(tokens, &all[0])).fold(shortest - 1, usize::min);
    let choice = |(tokens, (choice, right)): (Vec<u32>, &(String, bool))| {
        let mut scored = common.max(1)..tokens.len();
        if cloze && shortest - common > SHORT_ENDING {
            let after = tokenize(choice, "")?.len();
            scored.start = if (1..tokens.len()).contains(&after) { after } else { scored.start };
        }
        // The full stop says nothing.
        scored.end -= usize::from(cloze && scored.len() > 1);
        Ok(Choice { tokens, scored, right: *right })
    };
    all.into_iter().zip(&task.choices).map(choice).collect()
}

/// A model's answer to one task.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// The task's place in its file, counting from 1.
    pub task: usize,
    /// For each choice, the mean log-probability of the tokens that it is judged by.
    pub scores: Vec<f64>,
    /// The index of the best.
    pub chosen: usize,
    /// Whether that is a right one.
    pub right: bool,
}

/// The answers so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Accuracy {
    /// In the order of the tasks.
    pub answers: Vec<Answer>,
    right: Mean,
}

impl Accuracy {
    /// The share that are right.
    pub fn estimate(&self) -> Estimate {
        self.right.estimate()
    }

    /// Wilson's 95% interval for that share.
    pub fn interval(&self) -> [f64; 2] {
        let (count, share) = (self.answers.len() as f64, self.estimate().value);
        let weight = 1.959_963_984_54_f64.powi(2) / count;
        let reach = (weight * (share * (1.0 - share) + weight / 4.0)).sqrt();
        [-reach, reach].map(|reach| ((share + weight / 2.0 + reach) / (1.0 + weight)).clamp(0.0, 1.0))
    }

    /// One over the mean number of choices.
    pub fn chance(&self) -> f64 {
        self.answers.len() as f64
            / self.answers.iter().map(|answer| answer.scores.len()).sum::<usize>() as f64
    }
}

impl Model {
    /// Answers each task. `progress` hears of every few, and breaking ends the call with [`Error::Cancelled`].
    pub fn answer(
        &mut self,
        questions: &Questions,
        mut progress: impl FnMut(&Accuracy) -> ControlFlow<()>,
    ) -> Result<Accuracy, Error> {
        let mut choices = questions.tasks.iter().flat_map(|task| &task.1);
        choices.try_for_each(|choice| self.check_scores(&choice.tokens))?;
        let (mut result, threads) = (Accuracy::default(), self.threads);
        for group in questions.tasks.chunks(SIDE_BY_SIDE) {
            let work = |engine: &mut Engine, sequences: &[_]| Ok(score(engine, sequences, group, threads));
            for ((task, choices), scores) in
                group.iter().zip(with_sequences(&mut self.engine, group.len(), work)??)
            {
                let beats = |a: f64, b: f64| a > b || (questions.last_wins && a == b);
                let chosen = (0..scores.len())
                    .fold(0, |best, it| if beats(scores[it], scores[best]) { it } else { best });
                let right = choices[chosen].right;
                result.right.add(right.into());
                result.answers.push(Answer { task: *task, scores, chosen, right });
            }
            rows::proceed(progress(&result))?;
        }
        Ok(result)
    }
}

/// Each task has a sequence. A round runs every task's next choice, from where it parts with the one before.
fn score(
    engine: &mut Engine,
    sequences: &[SequenceId],
    tasks: &[(usize, Vec<Choice>)],
    threads: usize,
) -> Result<Vec<Vec<f64>>, Error> {
    let vocabulary = engine.vocabulary();
    let mut scores: Vec<Vec<f64>> = tasks.iter().map(|task| vec![0.0; task.1.len()]).collect();
    for round in 0..scores.iter().map(Vec::len).max().unwrap_or(0) {
        let (mut runs, mut running) = (Vec::new(), Vec::new());
        for (index, ((_, choices), &sequence)) in tasks.iter().zip(sequences).enumerate() {
            let Some(Choice { tokens, scored, .. }) = choices.get(round) else { continue };
            let held = &choices[round.saturating_sub(1)].tokens[..engine.length(sequence)? as usize];
            let shared = common_length(held, &tokens[..scored.start - 1]);
            let kept = engine.rewind_or_clear(sequence, shared as u32)? as usize;
            runs.push(Run::tokens(
                sequence,
                &tokens[kept..scored.end - 1],
                Wanted::From(scored.start - 1 - kept),
            ));
            running.push(index);
        }
        rows::step(engine, runs.iter().copied(), |piece| {
            let (index, choice) = (running[piece.run], &tasks[running[piece.run]].1[round]);
            let mut predictions = rows::predictions(&piece, vocabulary, &choice.tokens);
            for surprise in in_parallel(threads, &mut predictions, rows::surprise)? {
                scores[index][round] -= surprise / choice.scored.len() as f64;
            }
            Ok(())
        })?;
    }
    Ok(scores)
}
