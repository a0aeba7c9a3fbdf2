//! Computes only the rows that something needs.
//!
//! A prompt wants the logits of its last row alone. So all that follows the last write to state,
//! the final layer's attention and feed-forward included, can run on the wanted rows.

use std::mem;

use crate::{Graph, Node, Op, Rows, ValueId};

/// Moves the selection of wanted rows as early as it can go, and drops nodes that nothing reads.
pub fn narrow(graph: &mut Graph) {
    // Take every selection out, remembering what stood behind it.
    let mut source: Vec<ValueId> = (0..graph.values.len()).map(ValueId).collect();
    let mut nodes = mem::take(&mut graph.nodes);
    nodes.retain_mut(|node| {
        node.inputs.iter_mut().for_each(|input| *input = source[input.0]);
        if node.op == Op::Select {
            source[node.outputs[0].0] = node.inputs[0];
        }
        node.op != Op::Select
    });
    let outputs: Vec<(ValueId, Rows)> =
        graph.outputs.iter().map(|output| (source[output.value.0], graph.value(output.value).rows)).collect();

    let node_rows = needed_rows(&nodes, &outputs, graph.values.len());
    let mut selections = vec![None; graph.values.len()];
    let mut with_rows = |graph: &mut Graph, value: ValueId, rows: Rows| {
        if graph.value(value).rows == rows {
            return value;
        }
        *selections[value.0].get_or_insert_with(|| graph.select(value))
    };
    for (mut node, rows) in nodes.into_iter().zip(node_rows) {
        let Some(rows) = rows else { continue };
        node.inputs.iter_mut().for_each(|input| *input = with_rows(graph, *input, rows));
        node.outputs.iter().for_each(|output| graph.values[output.0].rows = rows);
        graph.nodes.push(node);
    }
    for (index, (value, rows)) in outputs.into_iter().enumerate() {
        graph.outputs[index].value = with_rows(graph, value, rows);
    }
}

/// The rows that each node must compute, if any.
fn needed_rows(nodes: &[Node], outputs: &[(ValueId, Rows)], values: usize) -> Vec<Option<Rows>> {
    let wider = |a: Option<Rows>, b: Option<Rows>| if b == Some(Rows::All) { b } else { a.or(b) };
    let mut needed = vec![None; values];
    for &(value, rows) in outputs {
        needed[value.0] = wider(needed[value.0], Some(rows));
    }
    let mut node_rows = vec![None; nodes.len()];
    for (node, rows) in nodes.iter().zip(&mut node_rows).rev() {
        let for_state = node.op.writes().map(|_| Rows::All);
        *rows = node.outputs.iter().map(|output| needed[output.0]).fold(for_state, wider);
        node.inputs.iter().for_each(|input| needed[input.0] = wider(needed[input.0], *rows));
    }
    node_rows
}
