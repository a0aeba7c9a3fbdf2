//! Attention over the paged cache: cuts the work into tasks, and merges their results.

mod cache;
mod segment;

use std::{array, f32::consts::LOG2_E, ops::Range};

pub use cache::{CacheLayout, store};
use oxherd_graph::{Batch, Error, Network, PAGE, Pool, Rows, StateShape};

use self::segment::{Adjust, PAGES, Page, QUERIES, SEGMENT, Segment, partial_len};
use crate::{
    memory::{Buffer, Disjoint},
    simd::{LANES, Lanes, Simd, vectorized},
    state::StatePages,
    step::{Matrix, Step, Target, piece},
};

/// The most queries in a tile. They take a segment in turn while it is in the core's cache.
const TILE: usize = 16 * QUERIES;
/// With fewer tasks than this for each thread, the threads share out segments as well.
const TASKS_PER_THREAD: usize = 16;
/// The room for the partial results of segments that are shared out.
const PARTIALS_SIZE: usize = 64 << 20;

pub struct Workspace {
    tiles: Vec<Tile>,
    partials: Buffer,
}

impl Workspace {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { tiles: Vec::new(), partials: Buffer::sparse(PARTIALS_SIZE)? })
    }
}

/// Queries of one sequence, the same for each key-value head.
struct Tile {
    /// Numbered as the row times the size of a group of query heads, plus the head within it.
    queries: Range<usize>,
    /// A row of the batch that belongs to the sequence.
    row: usize,
    /// The places that any of them sees.
    places: Range<usize>,
}

impl Tile {
    fn segments(&self) -> Range<usize> {
        self.places.start / SEGMENT..self.places.end.div_ceil(SEGMENT)
    }
}

/// A thread's scratch.
struct Scratch<'a> {
    scores: &'a mut [[Lanes; SEGMENT / LANES]; QUERIES],
    partials: &'a mut [Lanes],
    totals: &'a mut [Lanes],
    queries: &'a mut [[f32; QUERIES]],
}

impl<'a> Scratch<'a> {
    fn sizes(layout: CacheLayout) -> [usize; 4] {
        let partial = partial_len(layout);
        [QUERIES * SEGMENT / LANES, QUERIES * partial, TILE * partial, TILE / LANES * layout.0.key_width]
    }

    fn new(buffer: &'a mut Buffer, layout: CacheLayout) -> Self {
        let mut rest: &mut [Lanes] = buffer.items_mut();
        let [scores, partials, totals, queries] = Self::sizes(layout)
            .map(|size| rest.split_off_mut(..size).expect("the scratch fits every layout"));
        let scores = &mut bytemuck::cast_slice_mut(scores)[0];
        Self { scores, partials, totals, queries: bytemuck::cast_slice_mut(queries) }
    }
}

/// The bytes of scratch that a thread needs.
pub fn scratch_size(network: &Network) -> usize {
    let vectors = network.states().iter().map(|state| match state.shape {
        StateShape::Cache(heads) => Scratch::sizes(CacheLayout(heads)).iter().sum(),
        _ => 0,
    });
    vectors.max().unwrap_or(0) * size_of::<Lanes>()
}

/// One [`Op::Attention`](oxherd_graph::Op::Attention).
pub struct Attention<'a> {
    pub settings: &'a oxherd_graph::Attention,
    pub layout: CacheLayout,
    pub pages: StatePages<'a>,
    pub pool: Pool,
    pub queries: Matrix<'a>,
    pub output: Target<'a>,
}

impl Attention<'_> {
    pub fn run<S: Simd>(&self, step: &mut Step<S>, workspace: &mut Workspace) {
        let (layout, heads) = (self.layout, self.layout.0.count);
        let group = self.queries.width / layout.0.key_width / heads;
        let sinks = self.settings.sinks.map(|sinks| step.weights.floats(sinks));
        let tasks =
            Tasks { sinks, s: step.simd, op: self, batch: step.batch, rows: step.rows, group, tiles: &[] };
        tasks.cut(&mut workspace.tiles);
        let tasks = Tasks { tiles: &workspace.tiles, ..tasks };
        let count = tasks.tiles.len() * heads;

        let most = |size: fn(&Tile) -> usize| tasks.tiles.iter().map(size).max().unwrap_or(0);
        let segments = most(|tile| tile.segments().len());
        let room = most(|tile| tile.queries.len()) * partial_len(layout);
        let partials: &mut [Lanes] = workspace.partials.items_mut();
        let threads = step.team.threads();
        let too_few = threads > 1 && segments > 1 && count < TASKS_PER_THREAD * threads;
        if !too_few || count * segments * room > partials.len() {
            return step.team.run(count, |task, scratch| tasks.whole(task, Scratch::new(scratch, layout)));
        }

        let partials = Disjoint::new(partials);
        step.team.run(count * segments, |chunk, scratch| {
            // SAFETY: each chunk has room of its own.
            let partials = unsafe { partials.part(chunk * room..(chunk + 1) * room) };
            tasks.one_segment(chunk / segments, chunk % segments, partials, Scratch::new(scratch, layout));
        });
        step.team.run(count, |task, scratch| {
            // SAFETY: the partial results are all written by now.
            let partials = unsafe { partials.read(task * segments * room..(task + 1) * segments * room) };
            tasks.merge_segments(task, partials.chunks(room), Scratch::new(scratch, layout));
        });
    }
}

/// A task is one tile with one key-value head.
#[derive(Clone, Copy)]
struct Tasks<'a, S> {
    s: S,
    op: &'a Attention<'a>,
    batch: &'a Batch,
    rows: Rows,
    /// The number of query heads that share a key-value head.
    group: usize,
    sinks: Option<&'a [f32]>,
    tiles: &'a [Tile],
}

impl<'a, S: Simd> Tasks<'a, S> {
    fn cut(&self, tiles: &mut Vec<Tile>) {
        tiles.clear();
        for query in 0..self.batch.count(self.rows) * self.group {
            let (row, places) = (self.batch.row_index(self.rows, query / self.group), self.places(query));
            match tiles.last_mut() {
                Some(tile)
                    if tile.queries.len() < TILE && self.batch.owner(tile.row) == self.batch.owner(row) =>
                {
                    tile.queries.end += 1;
                    tile.places = tile.places.start.min(places.start)..tile.places.end.max(places.end);
                }
                _ => tiles.push(Tile { queries: query..query + 1, row, places }),
            }
        }
    }

    fn get(&self, task: usize) -> (&'a Tile, usize) {
        (&self.tiles[task / self.op.layout.0.count], task % self.op.layout.0.count)
    }

    /// The places that a query sees.
    fn places(&self, query: usize) -> Range<usize> {
        self.batch.keys(self.batch.row_index(self.rows, query / self.group), self.op.pool)
    }

    /// The part of a segment that a query sees, counted from the segment's start.
    fn seen(&self, query: usize, segment: usize) -> Range<usize> {
        let within = |place: usize| place.saturating_sub(segment * SEGMENT).min(SEGMENT);
        let places = self.places(query);
        within(places.start)..within(places.end)
    }

    /// Runs a task from start to finish.
    fn whole(&self, task: usize, scratch: Scratch) {
        let (tile, length) = (self.get(task).0, partial_len(self.op.layout));
        self.pack_queries(task, scratch.queries);
        self.start(task, scratch.totals);
        for segment in tile.segments() {
            let pages = self.pages(task, segment);
            for (set, totals) in
                scratch.totals[..tile.queries.len() * length].chunks_mut(QUERIES * length).enumerate()
            {
                let first = self.attend(
                    task,
                    set,
                    segment,
                    &pages,
                    scratch.queries,
                    scratch.scores,
                    scratch.partials,
                );
                self.merge(first, segment, totals, scratch.partials);
            }
        }
        self.finish(task, scratch.totals);
    }

    /// Writes the partial results of a task's `index`th segment, if it has that many.
    fn one_segment(&self, task: usize, index: usize, partials: &mut [Lanes], scratch: Scratch) {
        let (tile, length) = (self.get(task).0, partial_len(self.op.layout));
        let Some(segment) = tile.segments().nth(index) else { return };
        self.pack_queries(task, scratch.queries);
        let pages = self.pages(task, segment);
        for (set, partials) in
            partials[..tile.queries.len() * length].chunks_mut(QUERIES * length).enumerate()
        {
            self.attend(task, set, segment, &pages, scratch.queries, scratch.scores, partials);
        }
    }

    /// Ends a task whose segments ran one by one.
    fn merge_segments<'p>(&self, task: usize, partials: impl Iterator<Item = &'p [Lanes]>, scratch: Scratch) {
        let (tile, length) = (self.get(task).0, partial_len(self.op.layout));
        let totals = &mut scratch.totals[..tile.queries.len() * length];
        self.start(task, totals);
        for (segment, partials) in tile.segments().zip(partials) {
            self.merge(tile.queries.start, segment, totals, partials);
        }
        self.finish(task, totals);
    }

    /// The query head of one of a task's queries.
    fn query_head(&self, task: usize, query: usize) -> usize {
        self.get(task).1 * self.group + query % self.group
    }

    /// Sets a task's totals to those of its sinks, or of no keys at all.
    fn start(&self, task: usize, totals: &mut [Lanes]) {
        for (query, total) in
            self.get(task).0.queries.clone().zip(totals.chunks_mut(partial_len(self.op.layout)))
        {
            segment::start(total, self.sinks.map(|sinks| sinks[self.query_head(task, query)] * LOG2_E));
        }
    }

    /// Scales a task's queries and interleaves each set of [`QUERIES`].
    fn pack_queries(&self, task: usize, packed: &mut [[f32; QUERIES]]) {
        let (tile, width) = (self.get(task).0, self.op.layout.0.key_width);
        let scale = self.op.settings.scale * LOG2_E;
        for (index, query) in tile.queries.clone().enumerate() {
            let start = self.query_head(task, query) * width;
            let source = &self.op.queries.row(query / self.group)[start..][..width];
            for (columns, x) in packed[index / QUERIES * width..].iter_mut().zip(source) {
                columns[index % QUERIES] = x * scale;
            }
        }
    }

    /// One of a task's pages, unless its queries see none of it.
    fn page(&self, task: usize, index: usize) -> Page<'a> {
        let (tile, head) = self.get(task);
        if !(tile.places.start / PAGE..tile.places.end.div_ceil(PAGE)).contains(&index) {
            return Page::default();
        }
        let page = self.op.pages.page(self.batch.table(tile.row, self.op.pages.pool)[index]);
        // SAFETY: this op has the state to itself, and only reads it.
        let (keys, values) =
            unsafe { (page.read(self.op.layout.keys(head)), page.read(self.op.layout.values(head))) };
        Page { keys, values, ahead: 0 }
    }

    /// A segment's pages, each pointing to its counterpart in the segment that most likely follows.
    fn pages(&self, task: usize, segment: usize) -> [Page<'a>; PAGES] {
        let last_task = self.tiles.len() * self.op.layout.0.count - 1;
        let (next_task, next) = if segment + 1 < self.get(task).0.segments().end || task == last_task {
            (task, segment + 1)
        } else {
            (task + 1, self.get(task + 1).0.segments().start)
        };
        array::from_fn(|index| {
            let (page, next) =
                (self.page(task, segment * PAGES + index), self.page(next_task, next * PAGES + index));
            let distance = next.keys.as_ptr().addr().wrapping_sub(page.keys.as_ptr().addr()).cast_signed();
            Page { ahead: if next.keys.is_empty() { 0 } else { distance }, ..page }
        })
    }

    /// Runs one set of a tile's queries over a segment, and returns the first of them.
    #[expect(clippy::too_many_arguments)]
    fn attend(
        &self,
        task: usize,
        set: usize,
        segment: usize,
        pages: &[Page; PAGES],
        packed: &[[f32; QUERIES]],
        scores: &mut [[Lanes; SEGMENT / LANES]; QUERIES],
        partials: &mut [Lanes],
    ) -> usize {
        let tile = self.get(task).0;
        let (layout, first) = (self.op.layout, tile.queries.start + set * QUERIES);
        let count = piece(set, QUERIES, tile.queries.len()).len();
        let seen: [_; QUERIES] =
            array::from_fn(|i| if i < count { self.seen(first + i, segment) } else { 0..0 });
        let queries = &packed[set * layout.0.key_width..][..layout.0.key_width];
        let add_bias = |index: usize, scores: &mut [f32]| {
            let Some(bias) = &self.op.settings.bias else { return };
            let (head, row) = (self.query_head(task, first + index), (first + index) / self.group);
            let place = self.batch.rows()[self.batch.row_index(self.rows, row)].place as isize;
            let offsets = (segment * SEGMENT + seen[index].start) as isize - place..;
            vectorized!(self.s, {
                for (offset, score) in offsets.zip(&mut scores[seen[index].clone()]) {
                    *score += bias.at(head, offset) * LOG2_E;
                }
            });
        };
        let adjust = self.op.settings.bias.is_some().then_some::<&Adjust>(&add_bias);
        Segment { layout, pages, queries, seen: &seen[..count], adjust }.attend(self.s, scores, partials);
        first
    }

    /// Merges a segment's partial results into the totals of the queries from `first` on.
    fn merge(&self, first: usize, segment: usize, totals: &mut [Lanes], partials: &[Lanes]) {
        let length = partial_len(self.op.layout);
        for (query, (total, partial)) in (first..).zip(totals.chunks_mut(length).zip(partials.chunks(length)))
        {
            if !self.seen(query, segment).is_empty() {
                vectorized!(self.s, segment::merge(self.s, total, partial));
            }
        }
    }

    fn finish(&self, task: usize, totals: &[Lanes]) {
        let (tile, width) = (self.get(task).0, self.op.layout.0.value_width);
        for (query, total) in tile.queries.clone().zip(totals.chunks(partial_len(self.op.layout))) {
            let start = self.query_head(task, query) * width;
            // SAFETY: each head of each row is one query of one task.
            let output = unsafe { self.op.output.cells(query / self.group, start..start + width) };
            vectorized!(self.s, segment::finish(self.s, total, output));
        }
    }
}
