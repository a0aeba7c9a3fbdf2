//! What a model calls to describe itself.

mod shapes;

use std::{collections::HashMap, mem, ops::Range};

use crate::{
    Activation, Angles, Attention, Cache, CacheTypes, Convolve, Error, Experts, Finish, Graph, Heads,
    Indexer, Key, KeySharing, Linear, NGrams, Network, Node, Norm, Op, Pairing, Pool, PoolId, Projection,
    Rows, Rule, Scan, Span, State, StateId, StateShape, Value, ValueId, Weight, WeightId,
};

/// Builds a [`Network`], one op at a time.
///
/// Ops return values rather than results, so that a model reads like its paper. The first op whose
/// shapes do not fit is remembered, and [`finish`](Self::finish) reports it.
#[derive(Default)]
pub struct Builder {
    network: Network,
    graph: Graph,
    weights_by_name: HashMap<String, WeightId>,
    /// How often each name has been given to a value of this graph.
    names: HashMap<String, usize>,
    scope: String,
    error: Option<Error>,
}

impl Builder {
    /// Starts a network with its first graph.
    pub fn new(graph: &str) -> Self {
        Self { graph: Graph { name: graph.to_owned(), ..Graph::default() }, ..Self::default() }
    }

    /// Starts one more graph of a finished network.
    pub fn extending(network: Network, graph: &str) -> Self {
        let names =
            network.weights.iter().enumerate().map(|(id, weight)| (weight.name.clone(), WeightId(id)));
        Self { weights_by_name: names.collect(), network, ..Self::new(graph) }
    }

    /// The weights, the state and the graphs before this one.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Ends this graph and starts another, which shares its weights and state but no values.
    pub fn next_graph(&mut self, name: &str) {
        let next = Graph { name: name.to_owned(), ..Graph::default() };
        self.network.graphs.push(mem::replace(&mut self.graph, next));
        self.names.clear();
        self.scope.clear();
    }

    /// The network, or the first thing that was wrong with it.
    pub fn finish(mut self) -> Result<Network, Error> {
        self.network.graphs.push(self.graph);
        self.error.map_or(Ok(self.network), Err)
    }

    /// Adds a weight. A name that was added before gives the same id, as tied weights need.
    pub fn weight(&mut self, weight: Weight) -> WeightId {
        if let Some(&id) = self.weights_by_name.get(&weight.name) {
            return id;
        }
        if let Err(reason) = shapes::check_weight(&weight) {
            self.fail(weight.name.clone(), reason);
        }
        let id = WeightId(self.network.weights.len());
        self.weights_by_name.insert(weight.name.clone(), id);
        self.network.weights.push(weight);
        id
    }

    /// Sets the prefix, such as `blk.3`, of the names of the values that follow.
    ///
    /// A value is named after its weight (`blk.3.attn_q`), or else its scope and op (`blk.3.attention`).
    pub fn scope(&mut self, scope: impl Into<String>) {
        self.scope = scope.into();
    }

    /// Renames a value within the scope, and returns it.
    pub fn named(&mut self, value: ValueId, name: &str) -> ValueId {
        self.graph.values[value.0].name = self.unique(self.scoped(name));
        value
    }

    /// The number of columns of a value.
    pub fn width(&self, value: ValueId) -> usize {
        self.graph.value(value).width
    }

    /// Makes a value an output, for the batch's wanted rows.
    pub fn output(&mut self, name: &str, value: ValueId) {
        self.graph.add_output(name, value, Rows::Wanted);
    }

    /// Declares a cache of keys and values, in a [`Pool::Paged`] or a [`Pool::Encoder`].
    pub fn cache(&mut self, pool: Pool, heads: Heads) -> StateId {
        self.state(pool, StateShape::Cache(Cache { heads, types: CacheTypes::default(), latent: false }))
    }

    /// Declares a cache whose values are the first columns of its keys, and stores `keys` in it.
    pub fn latents(&mut self, pool: Pool, heads: Heads, keys: ValueId) -> StateId {
        let state =
            self.state(pool, StateShape::Cache(Cache { heads, types: CacheTypes::default(), latent: true }));
        self.write(state, vec![keys]);
        state
    }

    /// Each token's row of `table` times `scale`, or the row's supplied vector.
    pub fn embed(&mut self, table: WeightId, scale: f32) -> ValueId {
        self.node(Op::Embed { table: Some(table), scale }, &[])
    }

    /// Each row's supplied vector, in a graph that takes no tokens.
    pub fn vectors(&mut self, width: usize) -> ValueId {
        self.push(Op::Embed { table: None, scale: 1.0 }, &[], width)
    }

    /// See [`Op::Carried`].
    pub fn carried(&mut self, width: usize) -> ValueId {
        self.push(Op::Carried, &[], width)
    }

    /// See [`Op::Norm`].
    pub fn norm(&mut self, x: ValueId, norm: Norm) -> ValueId {
        self.node(Op::Norm(norm), &[x])
    }

    /// `x * transpose(weight) + bias`.
    pub fn linear(&mut self, x: ValueId, weight: WeightId, bias: Option<WeightId>) -> ValueId {
        let projections = vec![Projection { weight, bias }];
        self.node(Op::Linear(Linear { norm: None, projections, finish: Finish::Separate }), &[x])
    }

    /// See [`Op::Angles`]. Layers with the same rotary settings should share one value.
    pub fn angles(&mut self, angles: Angles) -> ValueId {
        self.node(Op::Angles(angles), &[])
    }

    /// See [`Op::Rotate`].
    pub fn rotate(&mut self, x: ValueId, angles: ValueId, head_width: usize, pairing: Pairing) -> ValueId {
        self.node(Op::Rotate { head_width, pairing }, &[x, angles])
    }

    /// See [`Op::Store`].
    pub fn store(&mut self, state: StateId, keys: ValueId, values: ValueId) {
        self.write(state, vec![keys, values]);
    }

    /// See [`Attention`].
    pub fn attention(&mut self, queries: ValueId, attention: Attention) -> ValueId {
        self.node(Op::Attention(attention), &[queries])
    }

    /// See [`Op::IndexedAttention`].
    pub fn indexed_attention(
        &mut self,
        [queries, index_queries]: [ValueId; 2],
        attention: Attention,
        indexer: Indexer,
    ) -> ValueId {
        self.node(Op::IndexedAttention(attention, indexer), &[queries, index_queries])
    }

    /// See [`NGrams`]. It declares its own slot.
    pub fn n_grams(&mut self, grams: NGrams) -> ValueId {
        let state = self.state(Pool::Slot, StateShape::Slot(grams.earlier()));
        self.node(Op::NGrams(state, grams), &[])
    }

    /// See [`Op::LookUp`].
    pub fn look_up(&mut self, table: WeightId, key: Key, scale: f32) -> ValueId {
        self.node(Op::LookUp { table, key, scale }, &[])
    }

    /// See [`Op::BlockLinear`].
    pub fn block_linear(&mut self, x: ValueId, weight: WeightId) -> ValueId {
        self.node(Op::BlockLinear(weight), &[x])
    }

    /// See [`Experts`]. `scores` has a column for each expert.
    pub fn experts(&mut self, x: ValueId, scores: ValueId, experts: Experts) -> ValueId {
        self.node(Op::Experts(Box::new(experts)), &[x, scores])
    }

    /// See [`Convolve`]. It declares its own slot.
    pub fn convolve(
        &mut self,
        x: ValueId,
        taps: WeightId,
        dilation: usize,
        bias: Option<WeightId>,
        activation: Option<Activation>,
    ) -> ValueId {
        let earlier_rows = self.network.weights[taps.0].columns().saturating_sub(1).saturating_mul(dilation);
        let state = self.state(Pool::Slot, StateShape::Slot(earlier_rows.saturating_mul(self.width(x))));
        self.node(Op::Convolve(Convolve { state, taps, dilation, bias, activation }), &[x])
    }

    /// See [`Scan`]. `inputs` are the queries, keys and values, then the rule's. It declares its own slot.
    pub fn scan(&mut self, inputs: &[ValueId], rule: Rule, heads: Heads, sharing: KeySharing) -> ValueId {
        let state = self.state(Pool::Slot, StateShape::Matrices(heads));
        self.node(Op::Scan(Scan { state, rule, heads, sharing }), inputs)
    }

    /// `activation(x)`.
    pub fn activate(&mut self, activation: Activation, x: ValueId) -> ValueId {
        self.node(Op::Activate(activation), &[x])
    }

    /// See [`Op::Multiply`].
    pub fn multiply(&mut self, a: ValueId, b: ValueId) -> ValueId {
        self.node(Op::Multiply, &[a, b])
    }

    /// See [`Op::Affine`].
    pub fn affine(&mut self, x: ValueId, scale: Option<WeightId>, shift: Option<WeightId>) -> ValueId {
        self.node(Op::Affine { scale, shift }, &[x])
    }

    /// The sum of each run of `width` columns.
    pub fn sum_runs(&mut self, x: ValueId, width: usize) -> ValueId {
        self.node(Op::SumRuns(width), &[x])
    }

    /// See [`Op::MeanOfStreams`].
    pub fn mean_of_streams(&mut self, x: ValueId, count: usize) -> ValueId {
        self.node(Op::MeanOfStreams(count), &[x])
    }

    /// See [`Op::AddToStreams`].
    pub fn add_to_streams(&mut self, streams: ValueId, x: ValueId, weights: ValueId) -> ValueId {
        self.node(Op::AddToStreams, &[streams, x, weights])
    }

    /// Puts columns of several values side by side: it joins, repeats, and takes heads apart.
    pub fn gather(&mut self, parts: impl IntoIterator<Item = (ValueId, Range<usize>)>) -> ValueId {
        let mut inputs = Vec::new();
        let spans =
            parts.into_iter().map(|(value, columns)| Span { input: index_in(&mut inputs, value), columns });
        let spans = spans.collect();
        self.node(Op::Gather(spans), &inputs)
    }

    /// `activation(gate) * up`.
    pub fn gated(&mut self, activation: Activation, gate: ValueId, up: ValueId) -> ValueId {
        self.node(Op::Gated(activation), &[gate, up])
    }

    /// `a + b`.
    pub fn add(&mut self, a: ValueId, b: ValueId) -> ValueId {
        self.node(Op::Add, &[a, b])
    }

    /// `x * factor`.
    pub fn scale(&mut self, x: ValueId, factor: f32) -> ValueId {
        self.node(Op::Scale(factor), &[x])
    }

    /// Some of the columns of `x`.
    pub fn columns(&mut self, x: ValueId, columns: Range<usize>) -> ValueId {
        self.gather([(x, columns)])
    }

    fn state(&mut self, pool: Pool, shape: StateShape) -> StateId {
        if let Err(reason) = shapes::check_state(pool, shape) {
            self.fail(self.scoped("state"), reason);
        }
        let index = index_in(&mut self.network.pools, pool);
        self.network.states.push(State { pool: PoolId(index), shape });
        StateId(self.network.states.len() - 1)
    }

    fn write(&mut self, state: StateId, inputs: Vec<ValueId>) {
        self.checked_width(&Op::Store(state), &inputs);
        self.graph.nodes.push(Node { op: Op::Store(state), inputs, outputs: Vec::new() });
    }

    fn node(&mut self, op: Op, inputs: &[ValueId]) -> ValueId {
        let width = self.checked_width(&op, inputs);
        self.push(op, inputs, width)
    }

    fn checked_width(&mut self, op: &Op, inputs: &[ValueId]) -> usize {
        // After a failure the widths and weights mean nothing.
        if self.error.is_some() {
            return 0;
        }
        let widths: Vec<usize> = inputs.iter().map(|&input| self.width(input)).collect();
        shapes::output_width(&self.network, op, &widths).unwrap_or_else(|reason| {
            self.fail(self.default_name(op), reason);
            0
        })
    }

    fn push(&mut self, op: Op, inputs: &[ValueId], width: usize) -> ValueId {
        let name = self.unique(self.default_name(&op));
        if width == 0 {
            self.fail(name.clone(), "it has no columns".to_owned());
        }
        let id = ValueId(self.graph.values.len());
        self.graph.values.push(Value { name, width, rows: Rows::All });
        self.graph.nodes.push(Node { op, inputs: inputs.to_vec(), outputs: vec![id] });
        id
    }

    fn default_name(&self, op: &Op) -> String {
        let weight = match op {
            Op::Embed { table, .. } => *table,
            Op::LookUp { table: weight, .. } | Op::BlockLinear(weight) => Some(*weight),
            Op::Norm(norm) => norm.weight,
            Op::Linear(linear) => Some(linear.projections[0].weight),
            _ => None,
        };
        match weight {
            Some(id) => self.network.weights[id.0].name.trim_end_matches(".weight").to_owned(),
            None => self.scoped(op.name()),
        }
    }

    fn scoped(&self, name: &str) -> String {
        if self.scope.is_empty() { name.to_owned() } else { format!("{}.{name}", self.scope) }
    }

    fn unique(&mut self, name: String) -> String {
        let count = self.names.entry(name.clone()).or_default();
        *count += 1;
        if *count == 1 { name } else { format!("{name}#{count}") }
    }

    fn fail(&mut self, name: String, reason: String) {
        self.error.get_or_insert(Error::Shape { name, reason });
    }
}

/// The index of an item, which is added if it is new.
fn index_in<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
