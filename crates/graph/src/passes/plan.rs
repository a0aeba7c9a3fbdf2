//! Gives each value a place in one buffer, reusing the places of values that are no longer needed.

use std::ops::Range;

use crate::{Batch, Graph, Rows, ValueId};

/// Values start at multiples of this many floats, which is a cache line.
const ALIGN: usize = 16;

/// Where a graph's values lie in a buffer of f32.
///
/// Places are counted in floats a row, and multiplied by the row count at each step. So one plan
/// serves every batch, and a small batch stays small enough for the processor's cache.
#[derive(Clone, Debug)]
pub struct Plan {
    places: Vec<Place>,
    /// The floats that each row of the batch needs, and that each wanted row needs besides.
    all: usize,
    wanted: usize,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    rows: Rows,
    offset: usize,
    width: usize,
}

impl Place {
    fn end(self) -> usize {
        self.offset + self.width.next_multiple_of(ALIGN)
    }
}

impl Plan {
    /// Plans a graph. A node's outputs never overlap its inputs.
    pub fn new(graph: &Graph) -> Self {
        let mut last_reader = vec![0; graph.values.len()];
        for (index, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|input| last_reader[input.0] = index);
        }
        graph.outputs.iter().for_each(|output| last_reader[output.value.0] = usize::MAX);

        let places = graph.values.iter().map(|v| Place { rows: v.rows, offset: 0, width: v.width }).collect();
        let mut plan = Self { places, all: 0, wanted: 0 };
        // Kept in order of offset.
        let mut live: Vec<ValueId> = Vec::new();
        for (index, node) in graph.nodes.iter().enumerate() {
            live.retain(|value| last_reader[value.0] >= index);
            for &output in &node.outputs {
                let place = plan.first_fit(plan.places[output.0], &live);
                plan.places[output.0] = place;
                live.insert(live.partition_point(|other| plan.places[other.0].offset < place.offset), output);
                let total = if place.rows == Rows::All { &mut plan.all } else { &mut plan.wanted };
                *total = place.end().max(*total);
            }
        }
        plan
    }

    fn first_fit(&self, mut place: Place, live: &[ValueId]) -> Place {
        let rows = place.rows;
        for other in live.iter().map(|value| self.places[value.0]).filter(|other| other.rows == rows) {
            if place.end() <= other.offset {
                break;
            }
            place.offset = other.end();
        }
        place
    }

    /// The length of the buffer that a batch needs.
    pub fn floats(&self, batch: &Batch) -> usize {
        self.all * batch.count(Rows::All) + self.wanted * batch.count(Rows::Wanted)
    }

    /// Where a value lies in the buffer, row after row with no gaps.
    pub fn range(&self, value: ValueId, batch: &Batch) -> Range<usize> {
        let Place { rows, offset, width } = self.places[value.0];
        let base = if rows == Rows::All { 0 } else { self.all * batch.count(Rows::All) };
        let start = base + offset * batch.count(rows);
        start..start + width * batch.count(rows)
    }
}
