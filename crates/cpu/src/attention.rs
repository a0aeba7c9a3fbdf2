//! Attention over the paged cache: shares out the tasks, and gives each its scratch.

mod cache;
mod chosen;
mod formats;
mod indexing;
mod latent;
mod products;
mod rotation;
mod segment;
mod store;
mod tasks;

pub use cache::CacheLayout;
pub use indexing::Indexing;
use oxherd_graph::{Error, Indexer, Network, Pool, StateShape};
pub use store::store;

use self::{
    segment::{PAGES, QUERIES, SEGMENT, Scores, partial_len},
    tasks::{Tasks, Tile},
};
use crate::{
    memory::{Buffer, Disjoint},
    simd::{LANES, Lanes, Simd},
    state::StatePages,
    step::{Matrix, Step, Target, piece},
};

/// The most queries in a tile. They take a segment in turn while it is in the core's cache.
const TILE: usize = 16 * QUERIES;
/// With fewer tasks than this for each thread, the threads share out segments as well.
const TASKS_PER_THREAD: usize = 16;
/// The room for the partial results of segments that are shared out, and for an indexer's scores.
const PARTIALS_SIZE: usize = 64 << 20;

pub struct Workspace {
    tiles: Vec<Tile>,
    partials: Buffer,
    /// For each row, the blocks that the latest indexer kept, in order.
    kept: Buffer,
}

impl Workspace {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { tiles: Vec::new(), partials: Buffer::sparse(PARTIALS_SIZE)?, kept: Buffer::default() })
    }
}

/// A thread's scratch.
struct Scratch<'a> {
    scores: &'a mut Scores,
    partials: &'a mut [Lanes],
    totals: &'a mut [Lanes],
    queries: &'a mut [[f32; QUERIES]],
    /// One head's part of a segment's pages, for places that an indexer chose.
    gathered: &'a mut [u8],
    /// A segment's values, where they are made from latents.
    values: &'a mut [Lanes],
    /// One head's key, value or query, to rotate.
    row: &'a mut [Lanes],
}

impl<'a> Scratch<'a> {
    fn sizes(layout: &CacheLayout) -> [usize; 7] {
        let (partial, key_width) = (partial_len(layout), layout.keys.encoding.padded);
        let segment_of = |bytes: usize| PAGES * bytes / size_of::<Lanes>();
        [
            QUERIES * SEGMENT / LANES,
            QUERIES * partial,
            TILE * partial,
            TILE / LANES * key_width,
            segment_of(layout.head(0).len()),
            if layout.latent { segment_of(layout.values.size) } else { 0 },
            key_width.div_ceil(LANES).max(layout.value_vectors()),
        ]
    }

    fn new(buffer: &'a mut Buffer, layout: &CacheLayout) -> Self {
        let mut rest: &mut [Lanes] = buffer.items_mut();
        let [scores, partials, totals, queries, gathered, values, row] = Self::sizes(layout)
            .map(|size| rest.split_off_mut(..size).expect("the scratch fits every layout"));
        let scores = &mut bytemuck::cast_slice_mut(scores)[0];
        Self {
            scores,
            partials,
            totals,
            queries: bytemuck::cast_slice_mut(queries),
            gathered: bytemuck::cast_slice_mut(gathered),
            values,
            row,
        }
    }
}

/// The bytes of scratch that a thread needs.
pub fn scratch_size(network: &Network) -> usize {
    let vectors = network.states().iter().map(|state| match state.shape {
        StateShape::Cache(cache) => Scratch::sizes(&CacheLayout::new(cache)).iter().sum(),
        _ => 0,
    });
    vectors.max().unwrap_or(0) * size_of::<Lanes>()
}

/// One [`Op::Attention`](oxherd_graph::Op::Attention), or the second half of an indexed one.
pub struct Attention<'a> {
    pub settings: &'a oxherd_graph::Attention,
    /// An [`Indexing`] has just run with it.
    pub indexer: Option<Indexer>,
    pub layout: CacheLayout,
    pub pages: StatePages<'a>,
    pub pool: Pool,
    pub queries: Matrix<'a>,
    pub output: Target<'a>,
}

impl Attention<'_> {
    pub fn run<S: Simd>(&self, step: &mut Step<S>, workspace: &mut Workspace) {
        let (layout, heads) = (&self.layout, self.layout.heads);
        let group = self.queries.width / layout.keys.encoding.width / heads;
        let sinks = self.settings.sinks.map(|sinks| step.weights.floats(sinks));
        let tasks = Tasks {
            sinks,
            s: step.simd,
            op: self,
            batch: step.batch,
            rows: step.rows,
            group,
            tiles: &[],
            kept: workspace.kept.items(),
        };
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
        let together = (count * segments / (TASKS_PER_THREAD * threads)).max(1);
        let chunks = segments.div_ceil(together);
        step.team.run(count * chunks, |chunk, scratch| {
            let (task, some) = (chunk / chunks, piece(chunk % chunks, together, segments));
            let first = task * segments + some.start;
            // SAFETY: each chunk has room of its own.
            let partials = unsafe { partials.part(first * room..(first + some.len()) * room) };
            tasks.some_segments(task, some.start, partials.chunks_mut(room), Scratch::new(scratch, layout));
        });
        step.team.run(count, |task, scratch| {
            // SAFETY: the partial results are all written by now.
            let partials = unsafe { partials.read(task * segments * room..(task + 1) * segments * room) };
            tasks.merge_segments(task, partials.chunks(room), Scratch::new(scratch, layout));
        });
    }
}
