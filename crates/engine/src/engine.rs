//! The step: runs in, chunks through the device, logits out.

mod head;
mod memory;
mod saved;

use std::{
    collections::HashSet,
    num::NonZeroUsize,
    ops::{ControlFlow, Range},
    sync::Arc,
};

use oxherd_graph::{
    AXES, Batch, CARRIED, DRAFT, Device, Graph, GraphId, Input, Network, Op, Pool, PoolId, Program, Progress,
    Row,
};

use self::head::Head;
use crate::{
    Error, Inputs, Piece, Run, SequenceId, check_context, check_tokens, pages::Pages, sequences::Sequences,
};

/// The rows in a chunk, unless told otherwise.
pub const DEFAULT_CHUNK: NonZeroUsize = NonZeroUsize::new(512).unwrap();

/// What an [`Engine`] runs, and its limits.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The name of the graph that a step runs.
    pub graph: &'a str,
    /// The output of that graph that a [`Piece`] calls its logits. No other output is computed, and the
    /// weights that only the others need are not loaded.
    pub output: &'a str,
    /// The names of further values that each [`Piece`] carries.
    pub taps: &'a [&'a str],
    /// The most places that a sequence may have.
    pub context: u32,
    /// The most rows that the device gets at once.
    pub chunk: NonZeroUsize,
}

/// What a graph's rows may start from.
#[derive(Clone, Copy)]
struct Embedding {
    vocabulary: usize,
    width: usize,
}

impl Embedding {
    fn of(network: &Network, graph: GraphId) -> Result<Self, Error> {
        let graph = &network.graphs()[graph.0];
        let found = graph.nodes.iter().find_map(|node| {
            let Op::Embed { table, .. } = node.op else { return None };
            let vocabulary = table.map_or(0, |table| network.weights()[table.0].rows());
            Some(Self { vocabulary, width: graph.value(node.outputs[0]).width })
        });
        found.ok_or_else(|| Error::Missing(format!("input to its graph {}", graph.name)))
    }

    fn rows(self, inputs: Inputs) -> usize {
        match inputs {
            Inputs::Tokens(tokens) => tokens.len(),
            Inputs::Vectors(values) => values.len() / self.width,
        }
    }

    /// The pages of one pool that these runs need.
    fn growth<'a>(
        self,
        sequences: &Sequences,
        pool: usize,
        runs: impl Iterator<Item = Run<'a>>,
        chunk: usize,
    ) -> usize {
        runs.map(|run| sequences.growth(pool, run.sequence, [self.rows(run.inputs) as u32, run.draft], chunk))
            .sum()
    }

    fn check(self, inputs: Inputs) -> Result<(), Error> {
        match inputs {
            Inputs::Tokens(tokens) => check_tokens(tokens, self.vocabulary),
            Inputs::Vectors([]) => Err(Error::Empty),
            Inputs::Vectors(values) if values.len().is_multiple_of(self.width) => Ok(()),
            Inputs::Vectors(values) => Err(Error::Vectors { values: values.len(), width: self.width }),
        }
    }

    fn input(self, inputs: Inputs, row: usize, batch: &mut Batch) -> Input {
        match inputs {
            Inputs::Tokens(tokens) => Input::Token(tokens[row]),
            Inputs::Vectors(values) => batch.add_vector(&values[row * self.width..][..self.width]),
        }
    }
}

/// The rows of one run that are in the batch.
struct Part {
    run: usize,
    sequence: SequenceId,
    places: Range<u32>,
    wanted: usize,
    draft: usize,
}

/// A compiled network and its sequences.
pub struct Engine {
    network: Arc<Network>,
    program: Box<dyn Program>,
    graph: GraphId,
    embedding: Embedding,
    /// The output index and the width of the logits, and of each tap.
    logits: (usize, usize),
    taps: Vec<(usize, usize)>,
    head: Option<Head>,
    context: u32,
    chunk: usize,
    /// Whether the graph's layers take turns in one cache, so that no run can build on another.
    overwrites: bool,
    sequences: Sequences,
    batch: Batch,
    parts: Vec<Part>,
}

fn find_graph(network: &Network, name: &str) -> Result<GraphId, Error> {
    network.graph(name).ok_or_else(|| Error::Missing(format!("graph named {name}")))
}

fn overwrites(graph: &Graph) -> bool {
    let mut written = HashSet::new();
    graph.nodes.iter().filter_map(|node| node.op.writes()).any(|state| !written.insert(state))
}

impl Engine {
    /// Optimizes a network and loads it onto a device. No state is committed until a step uses it.
    pub fn new(
        mut network: Network,
        device: &dyn Device,
        options: &Options,
        progress: &mut Progress,
    ) -> Result<Self, Error> {
        let graph = find_graph(&network, options.graph)?;
        for index in 0..network.graphs().len() {
            let is_run = index == graph.0 || network.graphs()[index].name == DRAFT;
            let kept = if is_run { &[options.output, CARRIED][..] } else { &[] };
            network.keep_outputs(GraphId(index), kept);
        }
        let logits = network.graphs()[graph.0].output(options.output);
        let logits = logits.ok_or_else(|| Error::Missing(format!("output named {}", options.output)))?;
        let taps: Vec<_> =
            options.taps.iter().map(|name| network.tap(graph, name)).collect::<Result<_, _>>()?;
        let network = Arc::new(network.optimize());
        let nodes = &network.graphs()[graph.0];
        let with_width = |output: usize| (output, nodes.value(nodes.outputs[output].value).width);
        let mut program = device.compile(Arc::clone(&network), progress)?;
        let pools = network.pools().iter().enumerate();
        let pools =
            pools.map(|(id, &pool)| Pages::new(pool, program.pages().page_size(PoolId(id)))).collect();
        let head = Head::of(&network, nodes, options.output);
        Ok(Self {
            graph,
            head,
            embedding: Embedding::of(&network, graph)?,
            logits: with_width(logits),
            taps: taps.into_iter().map(with_width).collect(),
            context: options.context,
            chunk: options.chunk.get(),
            overwrites: overwrites(nodes),
            sequences: Sequences::new(pools, head.map_or(0, |head| head.width)),
            batch: Batch::default(),
            parts: Vec::new(),
            program,
            network,
        })
    }

    /// The number of logits in a row.
    pub fn vocabulary(&self) -> usize {
        self.logits.1
    }

    /// The most places that a sequence may have.
    pub fn context(&self) -> u32 {
        self.context
    }

    /// The most rows that the device gets at once.
    pub fn chunk(&self) -> usize {
        self.chunk
    }

    /// Whether it has recurrent state, which a draft needs a copy of for each row.
    pub fn is_recurrent(&self) -> bool {
        self.network.pools().contains(&Pool::Slot)
    }

    /// Whether a sequence can always be rewound to any length: it has no window and no recurrent state.
    pub fn rewinds_freely(&self) -> bool {
        !self.is_recurrent()
            && !self.network.pools().iter().any(|pool| matches!(pool, Pool::Paged { window: Some(_) }))
    }

    /// Starts an empty sequence.
    pub fn create(&mut self) -> SequenceId {
        self.sequences.create()
    }

    /// Starts a sequence as a copy of another. They share their pages until one of them writes to one.
    pub fn fork(&mut self, sequence: SequenceId) -> Result<SequenceId, Error> {
        self.sequences.fork(sequence)
    }

    /// Ends a sequence. Its pages go to later ones.
    pub fn remove(&mut self, sequence: SequenceId) -> Result<(), Error> {
        self.sequences.remove(sequence)
    }

    /// The number of places that a sequence has.
    pub fn length(&self, sequence: SequenceId) -> Result<u32, Error> {
        Ok(self.sequences.get(sequence)?.length)
    }

    /// Cuts a sequence back to `length` places.
    ///
    /// Zero always works, and so does any length within the last step's draft. Recurrent state goes back
    /// nowhere else, and a window only as far as it still has pages; both refuse with [`Error::Rewind`].
    pub fn rewind(&mut self, sequence: SequenceId, length: u32) -> Result<(), Error> {
        self.sequences.rewind(sequence, length)
    }

    /// Whether [`rewind`](Self::rewind) would work.
    pub fn can_rewind(&self, sequence: SequenceId, length: u32) -> bool {
        self.sequences.get(sequence).is_ok_and(|sequence| self.sequences.can_rewind(sequence, length))
    }

    /// Cuts a sequence back to `length` places if it can be, else to none, and returns its new length.
    pub fn rewind_or_clear(&mut self, sequence: SequenceId, length: u32) -> Result<u32, Error> {
        self.rewind(sequence, length).map(|()| length).or_else(|_| self.rewind(sequence, 0).map(|()| 0))
    }

    /// Runs the named encoder over a new sequence's whole input, for its later steps to attend to.
    pub fn encode(&mut self, id: SequenceId, graph: &str, inputs: Inputs) -> Result<(), Error> {
        let graph = find_graph(&self.network, graph)?;
        let embedding = Embedding::of(&self.network, graph)?;
        embedding.check(inputs)?;
        check_context(embedding.rows(inputs), self.context)?;
        let sequence = self.sequences.get(id)?;
        if sequence.length > 0 || sequence.encoded > 0 {
            return Err(Error::Begun);
        }
        let places = embedding.rows(inputs) as u32;
        let needed = |sequences: &Sequences, pool: usize| {
            let pages = &sequences.pools()[pool];
            if pages.pool == Pool::Encoder { pages.entries(places) } else { 0 }
        };
        self.sequences.provide(needed, |pool, size| self.program.reserve(pool, size))?;

        self.batch.clear();
        self.batch.add_sequence(&self.sequences.set_encoded(id, places).tables, places);
        for place in 0..places {
            let input = embedding.input(inputs, place as usize, &mut self.batch);
            self.batch.add_row(Row { keys: 0..places, ..Row::causal(input, place) }, false);
        }
        self.program.run(graph, &self.batch).map_err(|error| {
            self.sequences.set_encoded(id, 0);
            error.into()
        })
    }

    /// Extends sequences, packing their runs in order into chunks. After each chunk, `receive` gets a
    /// [`Piece`] for each run in it, and may cancel the step by breaking.
    ///
    /// Every run is checked and every page committed before any work, and a step that fails leaves
    /// all sequences as they were. Only recurrent state cannot be put back once the device has run on
    /// it: such a sequence answers [`Error::StateLost`] until it is rewound to 0.
    ///
    /// A step allocates only when it needs more pages, rows or sequences than any before it.
    pub fn step<'a>(
        &mut self,
        runs: impl IntoIterator<Item = Run<'a>, IntoIter: Clone>,
        mut receive: impl FnMut(Piece) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let runs = runs.into_iter();
        self.prepare(runs.clone())?;
        let result = self.run_chunks(runs.clone(), &mut receive);
        for run in runs {
            match result {
                Ok(()) => self.sequences.settle(run.sequence, run.draft),
                Err(_) => self.sequences.abandon(run.sequence),
            }
        }
        result
    }

    /// Checks that a step could take this run.
    fn check(&self, run: Run) -> Result<(), Error> {
        let sequence = self.sequences.get(run.sequence)?;
        if sequence.lost {
            return Err(Error::StateLost);
        }
        if (self.overwrites || !run.causal) && sequence.length > 0 {
            return Err(Error::Begun);
        }
        if !run.causal && self.is_recurrent() {
            return Err(Error::Recurrent);
        }
        check_context(sequence.length as usize + self.embedding.rows(run.inputs), self.context)?;
        self.embedding.check(run.inputs)?;
        if run.draft as usize >= self.embedding.rows(run.inputs) { Err(Error::Draft) } else { Ok(()) }
    }

    /// Checks that there are tokens, and that each has an embedding.
    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<(), Error> {
        self.embedding.check(Inputs::Tokens(tokens))
    }

    /// Whether all of a run's rows must be in one batch.
    fn is_whole(&self, run: Run) -> bool {
        self.overwrites || !run.causal || run.draft > 0
    }

    fn prepare<'a>(&mut self, runs: impl Iterator<Item = Run<'a>> + Clone) -> Result<(), Error> {
        let mut rest = runs.clone();
        while let Some(run) = rest.next() {
            self.check(run)?;
            if rest.clone().any(|other| other.sequence == run.sequence) {
                return Err(Error::RepeatedSequence);
            }
        }
        let embedding = self.embedding;
        let whole = runs.clone().filter(|&run| self.is_whole(run));
        let chunk = whole.map(|run| embedding.rows(run.inputs)).fold(self.chunk, usize::max);
        runs.clone().for_each(|run| self.sequences.confirm(run.sequence));
        let needed = |sequences: &Sequences, pool| embedding.growth(sequences, pool, runs.clone(), chunk);
        self.sequences.provide(needed, |pool, size| self.program.reserve(pool, size))?;
        for run in runs {
            self.sequences.unshare(run.sequence, |pool, from, to| self.program.pages().copy(pool, from, to));
        }
        Ok(())
    }

    fn run_chunks<'a>(
        &mut self,
        runs: impl Iterator<Item = Run<'a>>,
        receive: &mut dyn FnMut(Piece) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        self.batch.clear();
        self.parts.clear();
        for (index, run) in runs.enumerate() {
            let (mut done, total) = (0, self.embedding.rows(run.inputs));
            let whole = self.is_whole(run);
            if whole && !self.parts.is_empty() && self.batch.rows().len() + total > self.chunk {
                self.flush(receive)?;
            }
            while done < total {
                let room = if whole { total } else { self.chunk - self.batch.rows().len() };
                let count = (total - done).min(room);
                self.add_part(index, run, done..done + count);
                done += count;
                if self.batch.rows().len() >= self.chunk {
                    self.flush(receive)?;
                }
            }
        }
        if self.parts.is_empty() { Ok(()) } else { self.flush(receive) }
    }

    fn add_part(&mut self, index: usize, run: Run, rows: Range<usize>) {
        let sequence = self.sequences.advance(run.sequence, rows.len() as u32, run.draft);
        let places = sequence.reached - rows.len() as u32..sequence.reached;
        self.batch.add_sequence(&sequence.tables, sequence.encoded);
        self.batch.set_draft(run.draft as usize);
        let wanted_rows = run.wanted.rows(self.embedding.rows(run.inputs), run.draft as usize);
        let wanted = rows.end.min(wanted_rows.end).saturating_sub(rows.start.max(wanted_rows.start));
        for (row, place) in rows.zip(places.clone()) {
            let input = self.embedding.input(run.inputs, row, &mut self.batch);
            let position = if place < run.gap.place { place } else { place.saturating_add(run.gap.width) };
            let keys = 0..if run.causal { place + 1 } else { places.end };
            let described =
                Row { position: [position.cast_signed(); AXES], keys, ..Row::causal(input, place) };
            self.batch.add_row(described, wanted_rows.contains(&row));
        }
        self.parts.push(Part {
            run: index,
            sequence: run.sequence,
            places,
            wanted,
            draft: run.draft as usize,
        });
    }

    fn flush(&mut self, receive: &mut dyn FnMut(Piece) -> ControlFlow<()>) -> Result<(), Error> {
        self.program.run(self.graph, &self.batch)?;
        let (program, taps) = (&*self.program, &self.taps[..]);
        let (mut rest, mut first_row) = (program.output(self.logits.0), 0);
        for &Part { run, ref places, wanted, .. } in &self.parts {
            let (logits, later) = rest.split_at(wanted * self.logits.1);
            if receive(Piece { run, places: places.clone(), logits, first_row, taps, program }).is_break() {
                return Err(Error::Cancelled);
            }
            (rest, first_row) = (later, first_row + places.len());
        }
        self.follow()?;
        self.batch.clear();
        self.parts.clear();
        Ok(())
    }
}
