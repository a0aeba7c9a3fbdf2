//! The reference interpreter, which is the specification of every op.
//!
//! It decodes all weights to f32, sums in f64, and rounds nothing but values and the cache. Keep it
//! plain: it is meant to be read, and too slow for anything but tests.

mod experts;
mod pages;
mod stateful;

use std::{
    collections::HashMap,
    f64::consts::{PI, SQRT_2},
    sync::Arc,
};

use crate::{
    Activation, Batch, Device, Error, Finish, Graph, GraphId, Input, Linear, Network, Node, Norm, NormKind,
    Op, PageMemory, Pairing, PoolId, Program, Progress, Projection, StateId, WeightId,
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

    fn pages(&mut self) -> &mut dyn PageMemory {
        self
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
            Op::Carried => batch.carried(row).to_vec(),
            Op::LookUp { table, key, scale } => {
                self.weight_row(table, key.of(&batch.rows()[row])).iter().map(|x| x * scale).collect()
            }
            Op::BlockLinear(weight) => {
                let runs = inputs[0].chunks(self.network.weights[weight.0].columns());
                runs.enumerate().flat_map(|(matrix, x)| self.project(weight, None, matrix, x)).collect()
            }
            Op::Norm(norm) => self.norm(norm, inputs[0]),
            Op::Linear(ref linear) => return self.linear(linear, inputs),
            Op::Angles(ref angles) => {
                let mut result = vec![0.0; 2 * angles.frequencies.len()];
                angles.evaluate(batch.rows()[row].position, &mut result);
                result
            }
            Op::Rotate { head_width, pairing } => rotate(inputs[0], inputs[1], head_width, pairing),
            Op::Store(state) => {
                self.store(state, inputs, batch, row);
                return Vec::new();
            }
            Op::Attention(ref attention) => self.attention(attention, inputs[0], &[], batch, row),
            Op::IndexedAttention(ref attention, indexer) => {
                let left_out = self.left_out(indexer, inputs[1], batch, row);
                self.attention(attention, inputs[0], &left_out, batch, row)
            }
            Op::NGrams(state, ref grams) => self.n_grams(state, grams, batch, row),
            Op::Experts(ref experts) => return self.experts(experts, inputs[0], inputs[1]),
            Op::Convolve(convolve) => self.convolve(convolve, inputs[0], batch, row),
            Op::Scan(scan) => self.scan(scan, inputs, batch, row),
            Op::Activate(activation) => activated(activation, inputs[0]),
            Op::Multiply => {
                let run = inputs[0].len() / inputs[1].len();
                inputs[0].iter().enumerate().map(|(i, a)| a * inputs[1][i / run]).collect()
            }
            Op::Affine { scale, shift } => {
                let columns = inputs[0].iter().map(|&x| f64::from(x)).enumerate();
                columns
                    .map(|(i, x)| (x * self.element(scale, i, 1.0) + self.element(shift, i, 0.0)) as f32)
                    .collect()
            }
            Op::SumRuns(width) => {
                inputs[0].chunks(width).map(|run| dot(run, &vec![1.0; width]) as f32).collect()
            }
            Op::MeanOfStreams(count) => {
                let width = inputs[0].len() / count;
                let sum = |i: usize| inputs[0][i..].iter().step_by(width).map(|&x| f64::from(x)).sum::<f64>();
                (0..width).map(|i| (sum(i) / count as f64) as f32).collect()
            }
            Op::AddToStreams => {
                let terms = inputs[2].iter().flat_map(|weight| inputs[1].iter().map(move |x| x * weight));
                add(inputs[0], &terms.collect::<Vec<_>>())
            }
            Op::Gated(activation) => gated(activation, inputs[0], inputs[1]),
            Op::Add => add(inputs[0], inputs[1]),
            Op::Scale(factor) => inputs[0].iter().map(|x| x * factor).collect(),
            Op::Gather(ref spans) => {
                spans.iter().flat_map(|span| &inputs[span.input][span.columns.clone()]).copied().collect()
            }
            Op::Select => inputs[0].to_vec(),
        };
        vec![result]
    }

    fn weight_row(&self, weight: WeightId, row: usize) -> &[f32] {
        let columns = self.network.weights[weight.0].columns();
        &self.weights[weight.0][row * columns..][..columns]
    }

    /// One value of a vector that may be absent, and that repeats.
    fn element(&self, vector: Option<WeightId>, index: usize, absent: f64) -> f64 {
        vector.map_or(absent, |id| f64::from(self.weights[id.0][index % self.weights[id.0].len()]))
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
            for (i, x) in (result.len()..).zip(run) {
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
        let project = |&Projection { weight, bias }| self.project(weight, bias, 0, &x);
        let products: Vec<_> = linear.projections.iter().map(project).collect();
        match linear.finish {
            Finish::Separate => products,
            Finish::Residual => vec![add(&products[0], inputs[1])],
            Finish::Activated(activation) => vec![activated(activation, &products[0])],
            Finish::Gated(activation) => vec![gated(activation, &products[0], &products[1])],
        }
    }

    /// The product with one of a weight's matrices.
    fn project(&self, weight: WeightId, bias: Option<WeightId>, matrix: usize, x: &[f32]) -> Vec<f32> {
        let count = self.network.weights[weight.0].matrix_rows();
        let rows = matrix * count..(matrix + 1) * count;
        rows.map(|i| (dot(self.weight_row(weight, i), x) + self.element(bias, i, 0.0)) as f32).collect()
    }
}

/// The indices of the `count` highest, from the highest down. A stable sort breaks ties by index.
fn best(ranks: &[f64], count: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..ranks.len()).collect();
    order.sort_by(|&a, &b| ranks[b].total_cmp(&ranks[a]));
    order.truncate(count);
    order
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn add(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

fn activate(activation: Activation, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match activation {
        Activation::Silu => x * sigmoid(x),
        Activation::Gelu => 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Activation::GeluErf => 0.5 * x * (1.0 + libm::erf(x / SQRT_2)),
        Activation::Relu => x.clamp(0.0, f64::INFINITY),
        Activation::ReluSquared => x.clamp(0.0, f64::INFINITY).powi(2),
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh { cap } => f64::from(cap) * (x / f64::from(cap)).tanh(),
        Activation::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Activation::Exp => x.exp(),
        Activation::SignedRoot { .. } if x == 0.0 => 0.0,
        Activation::SignedRoot { floor } => x.signum() * x.abs().max(floor.into()).sqrt(),
        Activation::ClampedSilu { slope, limit } => {
            let x = x.clamp(f64::NEG_INFINITY, limit.into());
            x * sigmoid(f64::from(slope) * x)
        }
    }
}

fn activated(activation: Activation, x: &[f32]) -> Vec<f32> {
    x.iter().map(|&x| activate(activation, x.into()) as f32).collect()
}

fn gated(activation: Activation, gate: &[f32], up: &[f32]) -> Vec<f32> {
    let up = up.iter().map(|&up| match activation {
        Activation::ClampedSilu { limit, .. } => f64::from(up.clamp(-limit, limit)) + 1.0,
        _ => f64::from(up),
    });
    gate.iter().zip(up).map(|(&gate, up)| (activate(activation, gate.into()) * up) as f32).collect()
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
