//! A built model: graphs of nodes over shared weights and state.

use crate::{CacheTypes, Error, Op, Operand, Pool, State, StateShape, Weight, passes};

/// The name of a draft head's graph. A row of it has a token and carries the [`CARRIED`] of the row before, and
/// its logits guess the token after. It may read the first graph's caches, or fill paged ones of its own.
pub const DRAFT: &str = "draft";
/// The output, of the first graph and of a draft head, that the head's next row carries.
pub const CARRIED: &str = "carried";

/// An index into [`Graph::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(pub usize);

/// An index into [`Network::graphs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GraphId(pub usize);

/// The symbolic row count of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// One for each row of the batch.
    All,
    /// One for each row whose output is wanted.
    Wanted,
}

/// A matrix that one node writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    /// Unique in its graph.
    pub name: String,
    /// The number of columns.
    pub width: usize,
    /// The number of rows.
    pub rows: Rows,
}

/// An op with its inputs and outputs.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// What it reads, in the op's order.
    pub inputs: Vec<ValueId>,
    /// What it writes.
    pub outputs: Vec<ValueId>,
}

/// A value that callers can read after a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The name that callers ask for.
    pub name: String,
    /// The value.
    pub value: ValueId,
}

/// Nodes in the order in which they run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// Its role in the model, such as `decoder`.
    pub name: String,
    /// Every value. Passes may leave some that no node writes any longer.
    pub values: Vec<Value>,
    /// The nodes.
    pub nodes: Vec<Node>,
    /// What a step gives back.
    pub outputs: Vec<Output>,
}

impl Graph {
    /// The value with this id.
    pub fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }

    /// The index of the named output, for [`Program::output`](crate::Program::output).
    pub fn output(&self, name: &str) -> Option<usize> {
        self.outputs.iter().position(|output| output.name == name)
    }

    /// The rows that a node computes.
    pub fn rows(&self, node: &Node) -> Rows {
        node.outputs.first().map_or(Rows::All, |&output| self.value(output).rows)
    }

    /// Appends a node that keeps the wanted rows of `source`.
    pub(crate) fn select(&mut self, source: ValueId) -> ValueId {
        let Value { name, width, .. } = self.value(source);
        let value = Value { name: format!("{name}.wanted"), width: *width, rows: Rows::Wanted };
        let id = ValueId(self.values.len());
        self.values.push(value);
        self.nodes.push(Node { op: Op::Select, inputs: vec![source], outputs: vec![id] });
        id
    }

    pub(crate) fn add_output(&mut self, name: &str, value: ValueId, rows: Rows) -> usize {
        let value = if rows == Rows::Wanted { self.select(value) } else { value };
        self.outputs.push(Output { name: name.to_owned(), value });
        self.outputs.len() - 1
    }
}

/// One or more graphs that share weights and state.
///
/// Only the [`Builder`](crate::Builder) and the passes can make or change one, so back ends may rely
/// on its shapes being consistent.
#[derive(Clone, Debug, Default)]
pub struct Network {
    pub(crate) weights: Vec<Weight>,
    pub(crate) pools: Vec<Pool>,
    pub(crate) states: Vec<State>,
    pub(crate) graphs: Vec<Graph>,
}

impl Network {
    /// Every weight, once.
    pub fn weights(&self) -> &[Weight] {
        &self.weights
    }

    /// The pools. A sequence has one page table for each.
    pub fn pools(&self) -> &[Pool] {
        &self.pools
    }

    /// The states.
    pub fn states(&self) -> &[State] {
        &self.states
    }

    /// The graphs.
    pub fn graphs(&self) -> &[Graph] {
        &self.graphs
    }

    /// The graph with this name.
    pub fn graph(&self, name: &str) -> Option<GraphId> {
        self.graphs.iter().position(|graph| graph.name == name).map(GraphId)
    }

    /// Makes the named value an output, for every row, and returns the output's index.
    ///
    /// Tap before [`optimize`](Self::optimize), which removes values that nothing reads. A tap
    /// changes no result.
    pub fn tap(&mut self, graph: GraphId, name: &str) -> Result<usize, Error> {
        self.add_output(graph, name, name, Rows::All)
    }

    /// Makes the value called `name` an output called `output`, and returns its index.
    pub fn add_output(
        &mut self,
        graph: GraphId,
        name: &str,
        output: &str,
        rows: Rows,
    ) -> Result<usize, Error> {
        let graph = &mut self.graphs[graph.0];
        let mut written = graph.nodes.iter().flat_map(|node| &node.outputs).copied();
        let value = written.find(|&id| graph.value(id).name == name && graph.value(id).rows == Rows::All);
        let value = value.ok_or_else(|| Error::UnknownValue(name.to_owned()))?;
        Ok(graph.add_output(output, value, rows))
    }

    /// Lists what a graph's matrices are multiplied with, and makes the values within experts tappable.
    /// Like a tap, it comes before [`optimize`](Self::optimize) and changes no result.
    pub fn operands(&mut self, graph: GraphId) -> Vec<Operand> {
        passes::operands(&mut self.graphs[graph.0], |weight| self.weights[weight.0].columns())
    }

    /// Drops a graph's other outputs. [`optimize`](Self::optimize) then drops the nodes that only they
    /// needed, and no device loads those nodes' weights.
    pub fn keep_outputs(&mut self, graph: GraphId, names: &[&str]) {
        self.graphs[graph.0].outputs.retain(|output| names.contains(&output.name.as_str()));
    }

    /// Sets the types of the caches that a graph attends to. They are F16 until then.
    pub fn set_cache_types(&mut self, graph: GraphId, types: CacheTypes) {
        let read = self.graphs[graph.0].nodes.iter().flat_map(|node| match &node.op {
            Op::Attention(attention) => [Some(attention.state), None],
            Op::IndexedAttention(attention, indexer) => [Some(attention.state), Some(indexer.state)],
            _ => [None, None],
        });
        for state in read.flatten() {
            if let StateShape::Cache(cache) = &mut self.states[state.0].shape {
                cache.types = types;
            }
        }
    }

    /// Changes the pairing of every rotation, so that a test can show that it would notice the wrong one.
    #[cfg(feature = "cases")]
    pub fn change_pairings(&mut self, change: impl Fn(crate::Pairing) -> crate::Pairing) {
        for node in self.graphs.iter_mut().flat_map(|graph| &mut graph.nodes) {
            if let Op::Rotate { pairing, .. } = &mut node.op {
                *pairing = change(*pairing);
            }
        }
    }

    /// Runs the passes that make a step faster and leave every bit of its outputs as it was.
    #[must_use]
    pub fn optimize(mut self) -> Self {
        for graph in &mut self.graphs {
            passes::narrow(graph);
            passes::fuse(graph);
        }
        self
    }
}
