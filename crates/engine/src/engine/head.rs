//! Runs a model's draft head. Its cache lies in the sequences' own pages, so forks and rewinds take it along.

use oxherd_graph::{CARRIED, DRAFT, Graph, GraphId, Input, Network, Row, Rows};

use super::Engine;
use crate::{Error, Run, SequenceId, Wanted};

/// Where a head's inputs and outputs are.
#[derive(Clone, Copy)]
pub struct Head {
    graph: GraphId,
    /// The output of the model's graph that rows carry, and its width.
    source: usize,
    pub width: usize,
    /// The head's own outputs.
    logits: usize,
    carried: usize,
    /// Whether it has a cache, and so must see every row.
    fills: bool,
}

impl Head {
    pub fn of(network: &Network, model: &Graph, logits: &str) -> Option<Self> {
        let (graph, source) = (network.graph(DRAFT)?, model.output(CARRIED)?);
        let (own, value) = (&network.graphs()[graph.0], model.value(model.outputs[source].value));
        let (logits, carried) = (own.output(logits)?, own.output(CARRIED)?);
        Some(Self { graph, source, width: value.width, logits, carried, fills: value.rows == Rows::All })
    }
}

impl Engine {
    /// Whether the model has a draft head to [`guess`](Self::guess) with.
    pub fn has_head(&self) -> bool {
        self.head.is_some()
    }

    /// After a chunk: keeps the states that each sequence could go on from, and fills the head's cache.
    pub(super) fn follow(&mut self) -> Result<(), Error> {
        let Some(Head { graph, source, width, fills, .. }) = self.head else { return Ok(()) };
        let mut rest = self.program.output(source);
        for part in &self.parts {
            let rows = if fills { part.places.len() } else { part.wanted };
            let (states, kept) =
                (rest.split_off(..rows * width).unwrap_or_default(), self.sequences.carried(part.sequence));
            if fills {
                // After a rewind the state before is gone. Zeros in its place make guesses a little worse.
                kept.resize(kept.len().max(width), 0.0);
                self.batch.carry(&kept[kept.len() - width..]);
                self.batch.carry(&states[..states.len() - width]);
            }
            states[states.len().saturating_sub((part.draft + 1) * width)..].clone_into(kept);
        }
        self.batch.want_none();
        if fills { Ok(self.program.run(graph, &self.batch)?) } else { Ok(()) }
    }

    /// Has the draft head guess what follows `token`, which is to be the sequence's next. `choose` gets the logits
    /// of up to `most` guesses, and gives the token to go on from. The sequence stays as it was.
    ///
    /// It guesses nothing without a head, or unless the sequence's last row was wanted in the last step.
    pub fn guess(
        &mut self,
        id: SequenceId,
        token: u32,
        most: usize,
        choose: impl FnMut(&[f32]) -> Option<u32>,
    ) -> Result<(), Error> {
        let sequence = self.sequences.get(id)?;
        let most = most.min((self.context - sequence.length) as usize);
        let Some(head) = self.head.filter(|head| most > 0 && sequence.carried.len() >= head.width) else {
            return Ok(());
        };
        let rows = if head.fills { most } else { 1 };
        self.prepare([Run::tokens(id, &vec![token; rows], Wanted::None)].into_iter())?;
        self.sequences.lend(id, rows as u32);
        let result = self.run_head(head, id, token, most, choose);
        self.sequences.abandon(id);
        result
    }

    fn run_head(
        &mut self,
        head: Head,
        id: SequenceId,
        mut token: u32,
        most: usize,
        mut choose: impl FnMut(&[f32]) -> Option<u32>,
    ) -> Result<(), Error> {
        let sequence = self.sequences.get(id)?;
        let length = sequence.length;
        for index in 0..most as u32 {
            self.batch.clear();
            self.batch.add_sequence(&sequence.tables, sequence.encoded);
            // A head that only reads the model's caches stays at one place, and sees all before it.
            let row = match head.fills {
                true => Row::causal(Input::Token(token), length + index),
                false => Row { keys: 0..length, ..Row::causal(Input::Token(token), length) },
            };
            self.batch.add_row(row, true);
            let carried = if index == 0 { &sequence.carried } else { self.program.output(head.carried) };
            self.batch.carry(&carried[carried.len() - head.width..]);
            self.program.run(head.graph, &self.batch)?;
            let Some(next) = choose(self.program.output(head.logits)) else { break };
            token = next;
        }
        Ok(())
    }
}
