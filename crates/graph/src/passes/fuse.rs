//! Folds the ops around a matrix product into its node.
//!
//! A back end then prepares a shared input once, and the intermediate values never reach memory. A
//! fused node does the same arithmetic in the same order, so fusion changes no bit.

use std::mem;

use crate::{Finish, Graph, Linear, Node, Op, ValueId};

pub fn fuse(graph: &mut Graph) {
    for rule in [Fusion::finish, Fusion::share_input, Fusion::normalize_input] {
        let mut fusion = Fusion::new(graph);
        for index in 0..fusion.nodes.len() {
            rule(&mut fusion, index);
        }
        graph.nodes = fusion.nodes.into_iter().flatten().collect();
    }
}

/// One sweep over the nodes. A rule returns `None` where it does not apply.
struct Fusion {
    /// `None` once a node is folded into another.
    nodes: Vec<Option<Node>>,
    /// For each value, the node that writes it, and how many nodes and outputs read it.
    writers: Vec<usize>,
    readers: Vec<usize>,
    /// For each value, the first plain product that reads it.
    first_product: Vec<Option<usize>>,
}

/// The products of a node that does nothing else.
fn plain(node: &Node) -> Option<&Linear> {
    match &node.op {
        Op::Linear(linear @ Linear { norm: None, finish: Finish::Separate, .. }) => Some(linear),
        _ => None,
    }
}

impl Fusion {
    fn new(graph: &mut Graph) -> Self {
        let count = graph.values.len();
        let (mut writers, mut readers) = (vec![0; count], vec![0; count]);
        for (index, node) in graph.nodes.iter().enumerate() {
            node.outputs.iter().for_each(|output| writers[output.0] = index);
            node.inputs.iter().for_each(|input| readers[input.0] += 1);
        }
        graph.outputs.iter().for_each(|output| readers[output.value.0] += 1);
        let nodes = mem::take(&mut graph.nodes).into_iter().map(Some).collect();
        Self { nodes, writers, readers, first_product: vec![None; count] }
    }

    /// The node that writes `value` and nothing else, where `value` has a single reader.
    fn private_writer(&self, value: ValueId) -> Option<&Node> {
        let node = self.nodes[self.writers[value.0]].as_ref()?;
        (self.readers[value.0] == 1 && node.outputs == [value]).then_some(node)
    }

    /// Turns a gate over two products, or a function of one or a sum with one, into the products' finish.
    fn finish(&mut self, index: usize) -> Option<()> {
        let node = self.nodes[index].as_ref()?;
        let (&a, &b) = (node.inputs.first()?, node.inputs.last()?);
        let product = |value| {
            let writer = self.private_writer(value)?;
            plain(writer).map(|linear| (writer.inputs[0], linear.projections[0]))
        };
        let (finish, folded, inputs, projections) = match (&node.op, product(a), product(b)) {
            (&Op::Gated(activation), Some((x, gate)), Some((other, up))) if x == other => {
                (Finish::Gated(activation), vec![a, b], vec![x], vec![gate, up])
            }
            (&Op::Activate(activation), Some((x, product)), _) => {
                (Finish::Activated(activation), vec![a], vec![x], vec![product])
            }
            (Op::Add, _, Some((x, product))) => (Finish::Residual, vec![b], vec![x, a], vec![product]),
            (Op::Add, Some((x, product)), _) => (Finish::Residual, vec![a], vec![x, b], vec![product]),
            _ => return None,
        };
        folded.iter().for_each(|value| self.nodes[self.writers[value.0]] = None);
        let node = self.nodes[index].as_mut()?;
        (node.op, node.inputs) = (Op::Linear(Linear { norm: None, projections, finish }), inputs);
        Some(())
    }

    /// Moves a product into the first one of the same input.
    fn share_input(&mut self, index: usize) -> Option<()> {
        let node = self.nodes[index].as_ref()?;
        let projections = plain(node)?.projections.clone();
        let first = *self.first_product[node.inputs[0].0].get_or_insert(index);
        let moved = self.nodes[index].take_if(|_| first != index)?;
        let Node { op: Op::Linear(linear), outputs, .. } = self.nodes[first].as_mut()? else { return None };
        linear.projections.extend(projections);
        outputs.extend(moved.outputs);
        Some(())
    }

    /// Moves a norm into the one node of products that reads it.
    fn normalize_input(&mut self, index: usize) -> Option<()> {
        let node = self.nodes[index].as_ref()?;
        let Op::Linear(Linear { norm: None, .. }) = node.op else { return None };
        let normalized = node.inputs[0];
        let writer = self.private_writer(normalized)?;
        let Op::Norm(norm) = writer.op else { return None };
        let x = writer.inputs[0];
        self.nodes[self.writers[normalized.0]] = None;
        let Node { op: Op::Linear(linear), inputs, .. } = self.nodes[index].as_mut()? else { return None };
        (linear.norm, inputs[0]) = (Some(norm), x);
        Some(())
    }
}
