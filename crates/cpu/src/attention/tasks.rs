//! Cuts an attention into tasks, runs their segments, and merges the results.

use std::{array, f32::consts::LOG2_E, ops::Range};

use oxherd_graph::{Batch, PAGE, Rows};

use super::{
    Attention, Scratch, TILE,
    cache::Page,
    chosen::Chosen,
    latent,
    rotation::{rotate_back, rotated},
    segment::{self, Adjust, PAGES, QUERIES, SEGMENT, Scores, Segment, partial_len},
};
use crate::{
    simd::{Lanes, Simd, vectorized},
    step::piece,
};

/// Queries of one sequence, the same for each key-value head.
pub struct Tile {
    /// Numbered as the row times the size of a group of query heads, plus the head within it.
    pub queries: Range<usize>,
    /// A row of the batch that belongs to the sequence.
    row: usize,
    /// The places that any of them sees.
    places: Range<usize>,
    /// They are one row's, and an indexer left out some of its places. The rest are numbered from 0.
    gathered: bool,
}

impl Tile {
    pub fn segments(&self) -> Range<usize> {
        self.places.start / SEGMENT..self.places.end.div_ceil(SEGMENT)
    }
}

/// A task is one tile with one key-value head.
#[derive(Clone, Copy)]
pub struct Tasks<'a, S> {
    pub s: S,
    pub op: &'a Attention<'a>,
    pub batch: &'a Batch,
    pub rows: Rows,
    /// The number of query heads that share a key-value head.
    pub group: usize,
    pub sinks: Option<&'a [f32]>,
    pub tiles: &'a [Tile],
    /// For each row, the blocks that the indexer kept.
    pub kept: &'a [u32],
}

impl<'a, S: Simd> Tasks<'a, S> {
    pub fn cut(&self, tiles: &mut Vec<Tile>) {
        tiles.clear();
        // The most that these rows could need, so that a longer context allocates nothing.
        tiles.reserve(self.batch.count(self.rows) * self.group.div_ceil(TILE));
        for query in 0..self.batch.count(self.rows) * self.group {
            let (row, places) = (self.batch.row_index(self.rows, query / self.group), self.places(query));
            let gathered = self.chosen(query).is_some();
            let related = |tile: &Tile| {
                if gathered || tile.gathered {
                    tile.row == row
                } else {
                    self.batch.owner(tile.row) == self.batch.owner(row)
                }
            };
            match tiles.last_mut() {
                Some(tile) if tile.queries.len() < TILE && related(tile) => {
                    tile.queries.end += 1;
                    tile.places = tile.places.start.min(places.start)..tile.places.end.max(places.end);
                }
                _ => tiles.push(Tile { queries: query..query + 1, row, places, gathered }),
            }
        }
    }

    fn get(&self, task: usize) -> (&'a Tile, usize) {
        (&self.tiles[task / self.op.layout.heads], task % self.op.layout.heads)
    }

    /// The places that a query's row sees, before any indexer.
    fn keys(&self, query: usize) -> Range<usize> {
        self.batch.keys(self.batch.row_index(self.rows, query / self.group), self.op.pool)
    }

    /// What is left of them, if an indexer left any out.
    fn chosen(&self, query: usize) -> Option<Chosen<'a>> {
        let (indexer, places) = (self.op.indexer?, self.keys(query));
        (indexer.blocks(&places).len() > indexer.kept).then(|| {
            let blocks = &self.kept[query / self.group * indexer.kept..][..indexer.kept];
            Chosen { indexer, places, blocks }
        })
    }

    /// The places that a query sees, as its tile numbers them.
    fn places(&self, query: usize) -> Range<usize> {
        self.chosen(query).map_or_else(|| self.keys(query), |chosen| 0..chosen.count())
    }

    /// The part of a segment that a query sees, counted from the segment's start.
    fn seen(&self, query: usize, segment: usize) -> Range<usize> {
        within(&self.places(query), segment)
    }

    /// Runs a task from start to finish.
    pub fn whole(&self, task: usize, scratch: Scratch) {
        let (tile, length) = (self.get(task).0, partial_len(&self.op.layout));
        self.pack_queries(task, scratch.queries, scratch.row);
        self.start(task, scratch.totals);
        for segment in tile.segments() {
            let pages = self.pages(task, segment, scratch.gathered, scratch.values);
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

    /// Writes the partial results of a task's segments from its `first` on, one into each of `rooms`.
    pub fn some_segments<'p>(
        &self,
        task: usize,
        first: usize,
        rooms: impl Iterator<Item = &'p mut [Lanes]>,
        scratch: Scratch,
    ) {
        let (tile, length) = (self.get(task).0, partial_len(&self.op.layout));
        self.pack_queries(task, scratch.queries, scratch.row);
        for (segment, room) in tile.segments().skip(first).zip(rooms) {
            let pages = self.pages(task, segment, scratch.gathered, scratch.values);
            for (set, partials) in
                room[..tile.queries.len() * length].chunks_mut(QUERIES * length).enumerate()
            {
                self.attend(task, set, segment, &pages, scratch.queries, scratch.scores, partials);
            }
        }
    }

    /// Ends a task whose segments ran one by one.
    pub fn merge_segments<'p>(
        &self,
        task: usize,
        partials: impl Iterator<Item = &'p [Lanes]>,
        scratch: Scratch,
    ) {
        let (tile, length) = (self.get(task).0, partial_len(&self.op.layout));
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
            self.get(task).0.queries.clone().zip(totals.chunks_mut(partial_len(&self.op.layout)))
        {
            segment::start(total, self.sinks.map(|sinks| sinks[self.query_head(task, query)] * LOG2_E));
        }
    }

    /// Scales a task's queries and interleaves each set of [`QUERIES`].
    fn pack_queries(&self, task: usize, packed: &mut [[f32; QUERIES]], room: &mut [Lanes]) {
        let (tile, keys) = (self.get(task).0, &self.op.layout.keys);
        let (width, scale) = (keys.encoding.width, self.op.settings.scale * LOG2_E);
        for (index, query) in tile.queries.clone().enumerate() {
            let start = self.query_head(task, query) * width;
            let source = rotated(
                self.s,
                &keys.encoding,
                &self.op.queries.row(query / self.group)[start..][..width],
                room,
            );
            for (columns, x) in packed[index / QUERIES * source.len()..].iter_mut().zip(source) {
                columns[index % QUERIES] = x * scale;
            }
        }
    }

    /// One of a task's pages, unless its queries see none of it.
    fn page(&self, task: usize, index: usize) -> Page<'a> {
        let (tile, head) = self.get(task);
        if tile.gathered || !(tile.places.start / PAGE..tile.places.end.div_ceil(PAGE)).contains(&index) {
            return Page::default();
        }
        self.stored(tile, head, index)
    }

    fn stored(&self, tile: &Tile, head: usize, index: usize) -> Page<'a> {
        let page = self.batch.table(tile.row, self.op.pages.pool)[index];
        // SAFETY: this op has the state to itself, and only reads it.
        unsafe { self.op.layout.read(&self.op.pages, page, head) }
    }

    /// A segment's pages. Chosen places are copied into `gathered`, and latents' values into `values`.
    fn pages<'r>(
        &self,
        task: usize,
        segment: usize,
        gathered: &'r mut [u8],
        values: &'r mut [Lanes],
    ) -> [Page<'r>; PAGES]
    where
        'a: 'r,
    {
        let ((tile, head), layout) = (self.get(task), &self.op.layout);
        let mut pages = match self.chosen(tile.queries.start) {
            Some(chosen) => chosen.gather(layout, segment, &|index| self.stored(tile, head, index), gathered),
            None => self.pages_in_place(task, segment),
        };
        if layout.latent {
            latent::add_values(self.s, layout, &mut pages, within(&tile.places, segment), values);
        }
        pages
    }

    /// A segment's pages, each pointing to its counterpart in the segment that most likely follows.
    fn pages_in_place(&self, task: usize, segment: usize) -> [Page<'a>; PAGES] {
        let tile = self.get(task).0;
        let last_task = self.tiles.len() * self.op.layout.heads - 1;
        let (next_task, next) = if segment + 1 < tile.segments().end || task == last_task {
            (task, segment + 1)
        } else {
            (task + 1, self.get(task + 1).0.segments().start)
        };
        array::from_fn(|index| {
            let mut page = self.page(task, segment * PAGES + index);
            let (here, next) = (page.keys.bytes, self.page(next_task, next * PAGES + index).keys.bytes);
            if !here.is_empty() && !next.is_empty() {
                let distance = next.as_ptr().addr().wrapping_sub(here.as_ptr().addr()).cast_signed();
                (page.keys.ahead, page.values.ahead) = (distance, distance);
            }
            page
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
        scores: &mut Scores,
        partials: &mut [Lanes],
    ) -> usize {
        let tile = self.get(task).0;
        let (layout, first) = (&self.op.layout, tile.queries.start + set * QUERIES);
        let count = piece(set, QUERIES, tile.queries.len()).len();
        let seen: [_; QUERIES] =
            array::from_fn(|i| if i < count { self.seen(first + i, segment) } else { 0..0 });
        let queries = &packed[set * layout.keys.encoding.padded..][..layout.keys.encoding.padded];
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
        let length = partial_len(&self.op.layout);
        for (query, (total, partial)) in (first..).zip(totals.chunks_mut(length).zip(partials.chunks(length)))
        {
            if !self.seen(query, segment).is_empty() {
                vectorized!(self.s, segment::merge(self.s, total, partial));
            }
        }
    }

    fn finish(&self, task: usize, totals: &mut [Lanes]) {
        let (tile, values) = (self.get(task).0, &self.op.layout.values);
        let width = values.encoding.width;
        for (query, total) in tile.queries.clone().zip(totals.chunks_mut(partial_len(&self.op.layout))) {
            rotate_back(self.s, &values.encoding, total);
            let start = self.query_head(task, query) * width;
            // SAFETY: each head of each row is one query of one task.
            let output = unsafe { self.op.output.cells(query / self.group, start..start + width) };
            vectorized!(self.s, segment::finish(self.s, total, output));
        }
    }
}

/// The part of these places that lies in a segment, counted from the segment's start.
fn within(places: &Range<usize>, segment: usize) -> Range<usize> {
    let within = |place: usize| place.saturating_sub(segment * SEGMENT).min(SEGMENT);
    within(places.start)..within(places.end)
}
