//! The reference interpreter, which is the specification of every op.
//!
//! It decodes all weights to f32, sums in f64, and rounds nothing but values and the cache. Keep it
//! plain: it is meant to be read, and too slow for anything but tests.

use std::{collections::HashMap, f64::consts::PI, sync::Arc};

use half::f16;

use crate::{
    Activation, Batch, Device, Error, Finish, Graph, GraphId, Input, Linear, Network, Node, Norm, NormKind,
    Op, PAGE, Pairing, PoolId, Program, Progress, Projection, StateId, StateShape, WeightId,
};

/// The device that every other one is compared with.
pub struct Reference;

impl Device for Reference {
    fn name(&self) -> String {
        "reference interpreter".to_owned()
    }

    fn compile(&self, network: Arc<Network>, progress: &mut Progress) -> Result<Box<dyn Program>, Error> {
        let total = network.weights.iter().map(|weight| weight.size() as u64).sum();
        let (mut weights, mut done) = (Vec::new(), 0);
        for weight in &network.weights {
            weights.push(weight.decode()?);
            done += weight.size() as u64;
            if progress(done, total).is_break() {
                return Err(Error::Cancelled);
            }
        }
        let reserved = vec![0; network.pools.len()];
        let (cache, slots, outputs) = Default::default();
        Ok(Box::new(Interpreter { network, weights, reserved, cache, slots, outputs }))
    }
}

/// A cached place: its state, its page, and its index in the page.
type Cell = (StateId, u32, usize);

struct Interpreter {
    network: Arc<Network>,
    weights: Vec<Vec<f32>>,
    reserved: Vec<usize>,
    /// The keys and the values of every head.
    cache: HashMap<Cell, [Vec<f32>; 2]>,
    slots: HashMap<(StateId, u32), Vec<f32>>,
    outputs: Vec<Vec<f32>>,
}

impl Program for Interpreter {
    fn reserve(&mut self, pool: PoolId, pages: usize) -> Result<(), Error> {
        self.reserved[pool.0] = self.reserved[pool.0].max(pages);
        Ok(())
    }

    fn run(&mut self, graph: GraphId, batch: &Batch) -> Result<(), Error> {
        let network = Arc::clone(&self.network);
        batch.check(&network, graph, |pool| self.reserved[pool.0])?;
        let graph = &network.graphs[graph.0];
        let mut values = vec![Vec::new(); graph.values.len()];
        for node in &graph.nodes {
            self.run_node(graph, node, batch, &mut values);
        }
        self.outputs = graph.outputs.iter().map(|output| values[output.value.0].clone()).collect();
        Ok(())
    }

    fn output(&self, index: usize) -> &[f32] {
        &self.outputs[index]
    }
}

impl Interpreter {
    fn run_node(&mut self, graph: &Graph, node: &Node, batch: &Batch, values: &mut [Vec<f32>]) {
        let rows = graph.rows(node);
        for index in 0..batch.count(rows) {
            let row = batch.row_index(rows, index);
            let source = if node.op == Op::Select { row } else { index };
            let inputs = node.inputs.iter().map(|&id| {
                let width = graph.value(id).width;
                &values[id.0][source * width..][..width]
            });
            let results = self.run_row(&node.op, &inputs.collect::<Vec<_>>(), batch, row);
            for (output, result) in node.outputs.iter().zip(results) {
                values[output.0].extend(result);
            }
        }
    }

    /// One row of each of an op's outputs.
    fn run_row(&mut self, op: &Op, inputs: &[&[f32]], batch: &Batch, row: usize) -> Vec<Vec<f32>> {
        let result = match *op {
            Op::Embed { table, scale } => match batch.rows()[row].input {
                Input::Token(token) => {
                    let table = table.expect("the batch's check refuses a token with no table");
                    self.weight_row(table, token as usize).iter().map(|x| x * scale).collect()
                }
                Input::Vector(index) => batch.vector(index).to_vec(),
            },
            Op::Norm(norm) => self.norm(norm, inputs[0]),
            Op::Linear(ref linear) => return self.linear(linear, inputs),
            Op::Angles(ref angles) => {
                let mut result = vec![0.0; 2 * angles.frequencies.len()];
                angles.evaluate(batch.rows()[row].position, &mut result);
                result
            }
            Op::Rotate { head_width, pairing } => rotate(inputs[0], inputs[1], head_width, pairing),
            Op::Store(state) => {
                let cell = self.cell(state, batch, row, batch.rows()[row].place as usize);
                let round = |x: &[f32]| x.iter().map(|&x| f16::from_f32(x).to_f32()).collect();
                self.cache.insert(cell, [round(inputs[0]), round(inputs[1])]);
                return Vec::new();
            }
            Op::Attention { state, scale } => self.attention(state, scale, inputs[0], batch, row),
            Op::Convolve { state, taps } => self.convolve(state, taps, inputs[0], batch, row),
            Op::Gated(activation) => gated(activation, inputs[0], inputs[1]),
            Op::Add => add(inputs[0], inputs[1]),
            Op::Scale(factor) => inputs[0].iter().map(|x| x * factor).collect(),
            Op::Columns(ref columns) => inputs[0][columns.clone()].to_vec(),
            Op::Select => inputs[0].to_vec(),
        };
        vec![result]
    }

    fn weight_row(&self, weight: WeightId, row: usize) -> &[f32] {
        let columns = self.network.weights[weight.0].columns();
        &self.weights[weight.0][row * columns..][..columns]
    }

    /// One value of a vector that may be absent.
    fn element(&self, vector: Option<WeightId>, index: usize, absent: f64) -> f64 {
        vector.map_or(absent, |id| f64::from(self.weights[id.0][index]))
    }

    fn norm(&self, norm: Norm, x: &[f32]) -> Vec<f32> {
        let mut result = Vec::new();
        for run in x.chunks(norm.width) {
            let run = run.iter().map(|&x| f64::from(x));
            let mean = match norm.kind {
                NormKind::Rms => 0.0,
                NormKind::Layer => run.clone().sum::<f64>() / norm.width as f64,
            };
            let square = run.clone().map(|x| (x - mean).powi(2)).sum::<f64>() / norm.width as f64;
            for (i, x) in run.enumerate() {
                let unit = (x - mean) / (square + f64::from(norm.epsilon)).sqrt();
                result.push(
                    (unit * self.element(norm.weight, i, 1.0) + self.element(norm.bias, i, 0.0)) as f32,
                );
            }
        }
        result
    }

    fn linear(&self, linear: &Linear, inputs: &[&[f32]]) -> Vec<Vec<f32>> {
        let x = linear.norm.map_or_else(|| inputs[0].to_vec(), |norm| self.norm(norm, inputs[0]));
        let project = |&Projection { weight, bias }| -> Vec<f32> {
            let rows = 0..self.network.weights[weight.0].rows();
            rows.map(|i| (dot(self.weight_row(weight, i), &x) + self.element(bias, i, 0.0)) as f32).collect()
        };
        let products: Vec<_> = linear.projections.iter().map(project).collect();
        match linear.finish {
            Finish::Separate => products,
            Finish::Residual => vec![add(&products[0], inputs[1])],
            Finish::Gated(activation) => vec![gated(activation, &products[0], &products[1])],
        }
    }

    fn cell(&self, state: StateId, batch: &Batch, row: usize, place: usize) -> Cell {
        (state, batch.table(row, self.network.states[state.0].pool)[place / PAGE], place % PAGE)
    }

    fn attention(&self, id: StateId, scale: f32, queries: &[f32], batch: &Batch, row: usize) -> Vec<f32> {
        let state = self.network.states[id.0];
        let StateShape::Cache(heads) = state.shape else { unreachable!("the builder checks the shape") };
        let places = batch.keys(row, self.network.pools[state.pool.0]);
        let seen: Vec<_> = places.map(|place| &self.cache[&self.cell(id, batch, row, place)]).collect();
        let group = queries.len() / heads.key_width / heads.count;

        let mut result = Vec::new();
        for (index, query) in queries.chunks(heads.key_width).enumerate() {
            let head = index / group;
            let score = |keys: &[f32]| dot(query, &keys[head * heads.key_width..]) * f64::from(scale);
            let scores: Vec<f64> = seen.iter().map(|[keys, _]| score(keys)).collect();
            let highest = scores.iter().copied().fold(f64::MIN, f64::max);
            let shares: Vec<f64> = scores.iter().map(|score| (score - highest).exp()).collect();
            let total: f64 = shares.iter().sum();
            for column in head * heads.value_width..(head + 1) * heads.value_width {
                let terms =
                    seen.iter().zip(&shares).map(|([_, values], share)| f64::from(values[column]) * share);
                result.push((terms.sum::<f64>() / total) as f32);
            }
        }
        result
    }

    fn convolve(&mut self, state: StateId, taps: WeightId, x: &[f32], batch: &Batch, row: usize) -> Vec<f32> {
        let slot = (state, batch.table(row, self.network.states[state.0].pool)[0]);
        let earlier_rows = self.network.weights[taps.0].columns() - 1;
        let mut history = match batch.rows()[row].place {
            0 => vec![0.0; earlier_rows * x.len()],
            _ => self.slots[&slot].clone(),
        };
        history.extend(x);
        let column = |i: usize| history[i..].iter().step_by(x.len()).copied().collect::<Vec<_>>();
        let result = (0..x.len()).map(|i| dot(self.weight_row(taps, i), &column(i)) as f32).collect();
        self.slots.insert(slot, history.split_off(x.len()));
        result
    }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn add(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

fn gated(activation: Activation, gate: &[f32], up: &[f32]) -> Vec<f32> {
    let activate = |x: f64| match activation {
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Gelu => 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
    };
    gate.iter().zip(up).map(|(&gate, &up)| (activate(gate.into()) * f64::from(up)) as f32).collect()
}

fn rotate(x: &[f32], angles: &[f32], head_width: usize, pairing: Pairing) -> Vec<f32> {
    let (cosines, sines) = angles.split_at(angles.len() / 2);
    let mut result = x.to_vec();
    for head in result.chunks_mut(head_width) {
        for (pair, (&cosine, &sine)) in cosines.iter().zip(sines).enumerate() {
            let (first, second) = match pairing {
                Pairing::Adjacent => (2 * pair, 2 * pair + 1),
                Pairing::Halves => (pair, pair + cosines.len()),
            };
            let point = [head[first], head[second]];
            head[first] = dot(&point, &[cosine, -sine]) as f32;
            head[second] = dot(&point, &[sine, cosine]) as f32;
        }
    }
    result
}
