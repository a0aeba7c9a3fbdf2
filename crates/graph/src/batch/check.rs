//! Checks a batch against a graph, so that kernels can index without further checks.

use std::ops::Range;

use super::{Batch, Input};
use crate::{Error, GraphId, Network, Op, PAGE, Pool, PoolId, Weight};

fn ensure(holds: bool, reason: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Batch(reason.to_owned())) }
}

/// The entries of a page table that hold these places.
fn entries(places: Range<usize>) -> Range<usize> {
    places.start / PAGE..places.end.div_ceil(PAGE)
}

impl Batch {
    /// Checks that every token, vector, place and page is in range, and that no two rows write the
    /// same state. `reserved` gives each pool's page count. Devices call this before each step.
    pub fn check(
        &self,
        network: &Network,
        graph: GraphId,
        reserved: impl Fn(PoolId) -> usize,
    ) -> Result<(), Error> {
        for sequence in &self.sequences {
            ensure(sequence.tables.len() == network.pools.len(), "a sequence needs a page table a pool")?;
            let rows = &self.rows[sequence.rows.clone()];
            let in_order = rows.windows(2).all(|pair| pair[0].place.checked_add(1) == Some(pair[1].place));
            ensure(in_order, "a sequence's rows must have consecutive places")?;
            ensure(sequence.draft < rows.len().max(1), "a draft must follow a row that is certain")?;
        }

        let graph = network.graphs.get(graph.0);
        let graph = graph.ok_or_else(|| Error::Batch("the network has no such graph".to_owned()))?;
        for node in &graph.nodes {
            if let Op::Embed { table, .. } = node.op {
                let table = table.map(|id| &network.weights[id.0]);
                self.check_inputs(table, graph.value(node.outputs[0]).width)?;
            }
            if node.op == Op::Carried {
                let floats = self.rows.len() * graph.value(node.outputs[0]).width;
                ensure(
                    self.carried.len() == floats,
                    "each row must carry a vector of the draft head's width",
                )?;
            }
            if let Op::LookUp { table, key, .. } = node.op {
                let table = &network.weights[table.0];
                if let Some(index) =
                    self.rows.iter().map(|row| key.of(row)).find(|&index| index >= table.rows())
                {
                    return Err(Error::Batch(format!(
                        "{} has {} rows, and none for {index}",
                        table.name,
                        table.rows()
                    )));
                }
            }
        }

        for (index, &pool) in network.pools.iter().enumerate() {
            let id = PoolId(index);
            let in_pool = |state: crate::StateId| network.states[state.0].pool == id;
            let mut ops = graph.nodes.iter().map(|node| &node.op);
            if ops.clone().any(|op| op.writes().is_some_and(in_pool)) {
                self.check_writes(id, pool, reserved(id))?;
            }
            if ops.any(|op| op.attends().is_some_and(in_pool)) {
                self.check_reads(id, pool, reserved(id))?;
            }
        }
        Ok(())
    }

    fn check_inputs(&self, table: Option<&Weight>, width: usize) -> Result<(), Error> {
        let vocabulary = table.map_or(0, Weight::rows);
        self.rows.iter().try_for_each(|row| match row.input {
            Input::Token(token) if token as usize >= vocabulary => Err(Error::Token { token, vocabulary }),
            Input::Token(_) => Ok(()),
            Input::Vector(index) => {
                let fits = self.vectors.get(index).is_some_and(|vector| vector.len() == width);
                ensure(fits, "a supplied vector does not have the model's width")
            }
        })
    }

    fn check_pages(
        &self,
        row: usize,
        id: PoolId,
        entries: Range<usize>,
        reserved: usize,
    ) -> Result<(), Error> {
        let pages = self.table(row, id).get(entries);
        let usable = pages.is_some_and(|pages| pages.iter().all(|&page| (page as usize) < reserved));
        ensure(usable, "a row needs a page that its table lacks or that is not reserved")
    }

    fn check_writes(&self, id: PoolId, pool: Pool, reserved: usize) -> Result<(), Error> {
        let spans = self.sequences().filter(|rows| !rows.is_empty()).map(|rows| {
            let first = self.rows[rows.start].place as usize;
            let draft = self.sequences[self.owners[rows.start]].draft;
            (rows.start, if pool == Pool::Slot { 0..1 + draft } else { entries(first..first + rows.len()) })
        });
        for (row, entries) in spans.clone() {
            self.check_pages(row, id, entries, reserved)?;
        }
        // A step writes about one page a sequence, so comparing all pairs beats keeping a set.
        let mut pages = spans.flat_map(|(row, entries)| &self.table(row, id)[entries]);
        while let Some(page) = pages.next() {
            ensure(pages.clone().all(|other| other != page), "a page is written twice in one step")?;
        }
        Ok(())
    }

    fn check_reads(&self, id: PoolId, pool: Pool, reserved: usize) -> Result<(), Error> {
        for rows in self.sequences().filter(|rows| !rows.is_empty()) {
            let (mut start, mut end) = (usize::MAX, 0);
            for row in rows.clone() {
                let keys = self.keys(row, pool);
                ensure(!keys.is_empty(), "a row sees no keys")?;
                (start, end) = (start.min(keys.start), end.max(keys.end));
            }
            // Later places hold another sequence's leftovers.
            let written = self.rows[rows.end - 1].place as usize + 1;
            ensure(pool == Pool::Encoder || end <= written, "a row sees places that are not written yet")?;
            self.check_pages(rows.start, id, entries(start..end), reserved)?;
        }
        Ok(())
    }
}
