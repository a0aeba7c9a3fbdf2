//! The files of questions that llama.cpp takes, and its choice of some of their tasks.

use std::{fmt, num::NonZeroUsize};

use rand_mt::Mt;

use super::Fault;
use crate::Error;

/// The most answers of a multiple-choice task.
const MAX_ANSWERS: usize = 100;

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskFormat {
    /// Six lines a task: a context, the number of the right ending from 0 to 3, and four endings.
    HellaSwag,
    /// CSV: an index, a sentence with a `_`, two choices for it, and the number of the right one, 1 or 2.
    Winogrande,
    /// The binary files of MMLU, ARC and TruthfulQA.
    MultipleChoice,
}

impl fmt::Display for TaskFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HellaSwag => "HellaSwag",
            Self::Winogrande => "Winogrande",
            Self::MultipleChoice => "multiple-choice",
        })
    }
}

/// Texts that differ in one part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// Its place in the file, counting from 1.
    pub number: usize,
    pub before: String,
    /// Each choice, and whether it is right.
    pub choices: Vec<(String, bool)>,
    pub after: String,
}

/// A file's tasks, or some of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tasks {
    pub(super) format: TaskFormat,
    pub(super) tasks: Vec<Task>,
}

impl Tasks {
    /// Reads [`TaskFormat::HellaSwag`]. Blank lines between tasks are skipped.
    pub fn hellaswag(text: &str) -> Result<Self, Error> {
        Self::new(TaskFormat::HellaSwag, hellaswag(text))
    }

    /// Reads [`TaskFormat::Winogrande`], with or without a header.
    pub fn winogrande(text: &str) -> Result<Self, Error> {
        Self::new(TaskFormat::Winogrande, winogrande(text))
    }

    /// Reads [`TaskFormat::MultipleChoice`].
    pub fn multiple_choice(bytes: &[u8]) -> Result<Self, Error> {
        Self::new(TaskFormat::MultipleChoice, Binary(bytes).tasks())
    }

    fn new(format: TaskFormat, tasks: Result<Vec<Task>, String>) -> Result<Self, Error> {
        let some =
            |tasks: Vec<Task>| if tasks.is_empty() { Err("it has no tasks".into()) } else { Ok(tasks) };
        Ok(Self { format, tasks: tasks.and_then(some).map_err(|reason| Fault::Tasks { format, reason })? })
    }

    /// Keeps as many tasks as the limit allows: those that llama.cpp draws on Linux.
    #[must_use]
    pub fn select(mut self, limit: NonZeroUsize) -> Self {
        if limit.get() >= self.tasks.len() {
            return self;
        }
        let mut random = Mt::new(1);
        let mut left: Vec<usize> = (0..self.tasks.len()).collect();
        let drawn = (0..limit.get()).map(|_| match self.format {
            TaskFormat::HellaSwag => left.remove(below(&mut random, left.len() as u32)),
            _ => {
                let place = random.next_u32() as f32 / 2_f32.powi(32) * left.len() as f32;
                left.swap_remove((place as usize).min(left.len() - 1))
            }
        });
        self.tasks = drawn.map(|index| self.tasks[index].clone()).collect();
        self
    }
}

/// Lemire's unbiased draw, which is what GCC's `uniform_int_distribution` makes of a 32-bit generator.
fn below(random: &mut Mt, bound: u32) -> usize {
    loop {
        let product = u64::from(random.next_u32()) * u64::from(bound);
        if product as u32 >= bound.wrapping_neg() % bound {
            return (product >> 32) as usize;
        }
    }
}

fn numbered(choices: impl IntoIterator<Item = String>, right: usize) -> Vec<(String, bool)> {
    choices.into_iter().enumerate().map(|(index, choice)| (choice, index == right)).collect()
}

fn hellaswag(text: &str) -> Result<Vec<Task>, String> {
    let (mut lines, mut tasks) = (text.lines().zip(1_usize..), Vec::new());
    while let Some((context, start)) = lines.find(|(line, _)| !line.trim().is_empty()) {
        let rest: Vec<&str> = lines.by_ref().take(5).map(|(line, _)| line).collect();
        let label = rest.first().copied().unwrap_or_default();
        let right = label.trim().parse().ok().filter(|&right: &usize| right < 4).ok_or_else(|| {
            format!(
                "line {} should be the number of the right ending, from 0 to 3, not {:?}",
                start + 1,
                cut(label)
            )
        })?;
        if rest.len() < 5 || rest.iter().any(|line| line.trim().is_empty()) {
            return Err(format!("the task on line {start} has fewer than four endings"));
        }
        let choices = numbered(rest[1..].iter().map(|&ending| ending.to_owned()), right);
        tasks.push(Task {
            number: tasks.len() + 1,
            before: format!("{context} "),
            choices,
            after: String::new(),
        });
    }
    Ok(tasks)
}

fn winogrande(text: &str) -> Result<Vec<Task>, String> {
    let mut builder = csv::ReaderBuilder::new();
    let rows = builder.has_headers(false).flexible(true).trim(csv::Trim::Fields).from_reader(text.as_bytes());
    let (mut tasks, mut first) = (Vec::new(), true);
    for row in rows.into_records() {
        let row = row.map_err(|error| error.to_string())?;
        let (line, fields) = (row.position().map_or(0, csv::Position::line), Vec::from_iter(&row));
        if fields.iter().all(|field| field.is_empty()) {
            continue;
        }
        let Some((&[_, sentence, one, two, answer], _)) =
            fields.split_first_chunk().filter(|(_, more)| more.iter().all(|field| field.is_empty()))
        else {
            let expected = "an index, a sentence, two choices and an answer, separated by commas";
            return Err(format!("line {line} should have {expected}, but it has {} fields", fields.len()));
        };
        let may_be_header = std::mem::take(&mut first);
        let (before, after, right) = match (sentence.split_once('_'), answer.parse::<usize>()) {
            (None, Err(_)) if may_be_header => continue,
            (None, _) => return Err(format!("the sentence on line {line} has no _")),
            _ if one.is_empty() || two.is_empty() => return Err(format!("a choice on line {line} is empty")),
            (Some((before, after)), Ok(answer @ (1 | 2))) => {
                (before.to_owned(), after.to_owned(), answer - 1)
            }
            _ => return Err(format!("the answer on line {line} should be 1 or 2, not {:?}", cut(answer))),
        };
        let choices = numbered([one, two].map(str::to_owned), right);
        tasks.push(Task { number: tasks.len() + 1, before, choices, after });
    }
    Ok(tasks)
}

fn cut(text: &str) -> String {
    format!("{text:.40}")
}

/// Little-endian 32-bit numbers, and texts that start with their length. After the number of tasks and the
/// offset of each, a task is a question and two lists of answers, of which only the first is used.
struct Binary<'a>(&'a [u8]);

impl<'a> Binary<'a> {
    fn tasks(mut self) -> Result<Vec<Task>, String> {
        let count = self.number()?;
        self.take(count.saturating_mul(4)).map_err(|_| format!("it is too short for its {count} tasks"))?;
        (1..=count)
            .map(|number| self.task(number).map_err(|reason| format!("in task {number}, {reason}")))
            .collect()
    }

    fn task(&mut self, number: usize) -> Result<Task, String> {
        let (question, choices) = (self.text()?, self.answers()?);
        self.answers()?;
        if question.is_empty() || choices.is_empty() || choices.iter().any(|choice| choice.0.is_empty()) {
            return Err("the question or an answer is empty".into());
        }
        Ok(Task { number, before: question + " ", choices, after: String::new() })
    }

    /// Their number, their texts, and then a label for each: 1 if it is right.
    fn answers(&mut self) -> Result<Vec<(String, bool)>, String> {
        let count = self.number()?;
        if count > MAX_ANSWERS {
            return Err(format!("there are {count} answers, and the limit is {MAX_ANSWERS}"));
        }
        let texts = (0..count).map(|_| self.text()).collect::<Result<Vec<_>, _>>()?;
        texts.into_iter().map(|text| Ok((text, self.number()? == 1))).collect()
    }

    fn text(&mut self) -> Result<String, String> {
        let len = self.number()?;
        String::from_utf8(self.take(len)?.to_vec()).map_err(|_| "a text is not UTF-8".into())
    }

    fn number(&mut self) -> Result<usize, String> {
        Ok(u32::from_le_bytes(self.take(4)?.as_chunks().0[0]) as usize)
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], String> {
        self.0.split_off(..len).ok_or_else(|| "the file ends too soon".into())
    }
}
