//! What goes into a step, and what comes out.

use std::ops::Range;

use oxherd_graph::Program;

use crate::{Error, SequenceId};

/// The rows that a run adds.
#[derive(Clone, Copy, Debug)]
pub enum Inputs<'a> {
    /// Token ids.
    Tokens(&'a [u32]),
    /// Vectors of the model's width, one after another.
    Vectors(&'a [f32]),
}

/// The rows of a run whose logits are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// None: the run only fills the cache.
    None,
    /// The first, where an encoder sums up its input.
    First,
    /// The last before any draft, and the draft: those to sample from.
    Last,
    /// The row of this index in the run, and all after it.
    From(usize),
    /// Every row.
    All,
}

impl Wanted {
    pub(crate) fn rows(self, total: usize, draft: usize) -> Range<usize> {
        match self {
            Self::None => 0..0,
            Self::First => 0..1,
            Self::Last => total - 1 - draft..total,
            Self::From(first) => first.min(total)..total,
            Self::All => 0..total,
        }
    }
}

/// A gap in a run's positions, which tells an encoder the second text of a pair from the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gap {
    /// The first place after it.
    pub place: u32,
    /// What it adds to the positions of the rows from there on.
    pub width: u32,
}

/// One sequence's share of a step.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    /// The sequence to extend.
    pub sequence: SequenceId,
    /// Its new rows.
    pub inputs: Inputs<'a>,
    /// Which of them give logits.
    pub wanted: Wanted,
    /// Whether a row is blind to later ones. Otherwise the run must be the whole of a new sequence,
    /// and is never cut: one that is longer than a chunk gets a larger chunk to itself.
    pub causal: bool,
    /// By default there is none, and a row's position is its place.
    pub gap: Gap,
    /// How many of its last rows are a draft. Until the next step, the sequence can be rewound to before any
    /// of them, in every kind of model. A run with a draft is never cut.
    pub draft: u32,
}

impl<'a> Run<'a> {
    /// A causal run.
    pub fn new(sequence: SequenceId, inputs: Inputs<'a>, wanted: Wanted) -> Self {
        Self { sequence, inputs, wanted, causal: true, gap: Gap::default(), draft: 0 }
    }

    /// A causal run of tokens.
    pub fn tokens(sequence: SequenceId, tokens: &'a [u32], wanted: Wanted) -> Self {
        Self::new(sequence, Inputs::Tokens(tokens), wanted)
    }
}

/// The results for the rows of one run that one chunk held.
pub struct Piece<'a> {
    /// The run's index in the step.
    pub run: usize,
    /// The places of those rows in their sequence.
    pub places: Range<u32>,
    /// The logits of the wanted ones among them, row after row. It may be empty.
    pub logits: &'a [f32],
    pub(crate) first_row: usize,
    /// Each tap's output index and width.
    pub(crate) taps: &'a [(usize, usize)],
    pub(crate) program: &'a dyn Program,
}

impl<'a> Piece<'a> {
    /// Each of [`Options::taps`](crate::Options::taps), for every row of the piece.
    pub fn taps(&self) -> impl Iterator<Item = &'a [f32]> {
        let (program, first, count) = (self.program, self.first_row, self.places.len());
        self.taps
            .iter()
            .map(move |&(output, width)| &program.output(output)[first * width..][..count * width])
    }
}

/// Checks that a sequence of `needed` tokens fits. A step does this too, but only after loading.
pub fn check_context(needed: usize, context: u32) -> Result<(), Error> {
    if needed > context as usize { Err(Error::Context { needed, context }) } else { Ok(()) }
}

/// Checks that there are tokens and that each has an embedding. A step does this too.
pub fn check_tokens(tokens: &[u32], vocabulary: usize) -> Result<(), Error> {
    match tokens.iter().find(|&&token| token as usize >= vocabulary) {
        Some(&token) => Err(oxherd_graph::Error::Token { token, vocabulary }.into()),
        None if tokens.is_empty() => Err(Error::Empty),
        None => Ok(()),
    }
}
