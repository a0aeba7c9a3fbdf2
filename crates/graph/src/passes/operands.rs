//! Finds what each matrix is multiplied with, for importance matrices.

use std::collections::HashMap;

use crate::{Graph, Op, Rows, Value, ValueId, WeightId};

/// A value, and the matrices that multiply it. Its names are for [`Network::tap`](crate::Network::tap).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    /// The value's name.
    pub value: String,
    /// The matrices, each once.
    pub weights: Vec<WeightId>,
    /// For experts: the name of the value that lists each row's, and how many there are in all. A row of
    /// the operand is then one input for all its experts, or else each one's in turn.
    pub experts: Option<(String, usize)>,
}

/// Gives each [`Op::Experts`] its further outputs, and lists the operands of a graph that is not yet fused.
pub fn operands(graph: &mut Graph, inner_width: impl Fn(WeightId) -> usize) -> Vec<Operand> {
    let Graph { nodes, values, .. } = graph;
    let (mut operands, mut plain) = (Vec::<Operand>::new(), HashMap::new());
    for node in nodes {
        let name = |values: &[Value], value: ValueId| values[value.0].name.clone();
        let weight = match &node.op {
            Op::Linear(linear) => linear.projections[0].weight,
            Op::BlockLinear(weight) => *weight,
            Op::Experts(op) => {
                let (sum, used) = (name(values, node.outputs[0]), op.routing.used);
                if node.outputs.len() == 1 {
                    for (part, width) in [("chosen", used), ("inner", used * inner_width(op.down.weight))] {
                        node.outputs.push(ValueId(values.len()));
                        values.push(Value { name: format!("{sum}.{part}"), width, rows: Rows::All });
                    }
                }
                let experts = Some((name(values, node.outputs[1]), values[node.inputs[1].0].width));
                let mut first: Vec<_> = op.gate.iter().chain([&op.up]).map(|matrix| matrix.weight).collect();
                first.dedup();
                for (value, weights) in [(node.inputs[0], first), (node.outputs[2], vec![op.down.weight])] {
                    operands.push(Operand { value: name(values, value), weights, experts: experts.clone() });
                }
                continue;
            }
            _ => continue,
        };
        let index = *plain.entry(node.inputs[0]).or_insert_with(|| {
            operands.push(Operand { value: name(values, node.inputs[0]), weights: vec![], experts: None });
            operands.len() - 1
        });
        if !operands[index].weights.contains(&weight) {
            operands[index].weights.push(weight);
        }
    }
    operands
}
