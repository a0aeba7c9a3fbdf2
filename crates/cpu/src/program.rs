//! A compiled network: walks a graph's nodes and hands each to its kernel.

use std::{ops::Range, sync::Arc};

use oxherd_graph::{
    Attention, Batch, Error, Graph, GraphId, Indexer, Input, Network, Node, Op, PageMemory, Plan, PoolId,
    Program, Progress, Rows, StateId, StateShape, ValueId,
};

use crate::{
    Cpu, attention, convolve, experts, linear,
    memory::{Buffer, Disjoint},
    ngrams,
    pool::Pool,
    rowwise, scan,
    simd::Simd,
    state::States,
    step::{Matrix, Step, Target},
    weights::Weights,
};

pub struct CpuProgram<S> {
    simd: S,
    pool: Arc<Pool>,
    network: Arc<Network>,
    weights: Weights,
    plans: Vec<Plan>,
    /// Every value of a step, as its graph's plan lays them out.
    values: Buffer,
    /// The last step's outputs, in `values`.
    outputs: Vec<Range<usize>>,
    /// One for each thread.
    scratch: Vec<Buffer>,
    memory: OpMemory,
}

/// What ops keep between steps.
struct OpMemory {
    states: States,
    linear: linear::Workspace,
    attention: attention::Workspace,
    experts: experts::Workspace,
    ngrams: Buffer,
}

impl<S: Simd> CpuProgram<S> {
    pub fn new(simd: S, cpu: &Cpu, network: Arc<Network>, progress: &mut Progress) -> Result<Self, Error> {
        let weights = Weights::load(cpu, &network, progress)?;
        let widest = network.graphs().iter().flat_map(|graph| &graph.values).map(|value| value.width);
        let widest = widest.chain(network.weights().iter().map(|weight| weight.columns())).max().unwrap_or(0);
        let scratch_size = linear::scratch_size(widest, weights.panel_size())
            .max(experts::scratch_size(widest))
            .max(attention::scratch_size(&network));
        let scratch = (0..cpu.pool.size()).map(|_| Buffer::sparse(scratch_size)).collect::<Result<_, _>>()?;
        let memory = OpMemory {
            states: States::new(&network, S::FUSED),
            linear: linear::Workspace::default(),
            attention: attention::Workspace::new()?,
            experts: experts::Workspace::default(),
            ngrams: Buffer::default(),
        };
        let plans = network.graphs().iter().map(Plan::new).collect();
        let (pool, values, outputs) = (Arc::clone(&cpu.pool), Buffer::default(), Vec::new());
        Ok(Self { simd, pool, network, weights, plans, values, outputs, scratch, memory })
    }
}

impl<S: Simd> Program for CpuProgram<S> {
    fn reserve(&mut self, pool: PoolId, pages: usize) -> Result<(), Error> {
        self.memory.states.reserve(pool, pages)
    }

    fn run(&mut self, id: GraphId, batch: &Batch) -> Result<(), Error> {
        self.outputs.clear();
        batch.check(&self.network, id, |pool| self.memory.states.reserved(pool))?;
        let (graph, plan) = (&self.network.graphs()[id.0], &self.plans[id.0]);
        let floats = Disjoint::new(self.values.at_least(plan.floats(batch))?);

        let threads = if batch.rows().len() > 1 { self.pool.batch_threads } else { self.pool.threads };
        let team = self.pool.team(threads, &mut self.scratch);
        let mut step = Step { simd: self.simd, team, batch, weights: &self.weights, rows: Rows::All };
        for node in &graph.nodes {
            step.rows = graph.rows(node);
            if step.row_count() > 0 {
                let operands = Operands { graph, node, plan, batch, floats: &floats };
                run_node(&mut step, &self.network, &operands, &mut self.memory)?;
            }
        }
        self.outputs.extend(graph.outputs.iter().map(|output| plan.range(output.value, batch)));
        Ok(())
    }

    fn output(&self, index: usize) -> &[f32] {
        &self.values.items()[self.outputs[index].clone()]
    }

    fn pages(&mut self) -> &mut dyn PageMemory {
        &mut self.memory.states
    }
}

/// One node's inputs and outputs.
struct Operands<'a> {
    graph: &'a Graph,
    node: &'a Node,
    plan: &'a Plan,
    batch: &'a Batch,
    floats: &'a Disjoint<'a, f32>,
}

impl<'a> Operands<'a> {
    fn place(&self, value: ValueId) -> (Range<usize>, usize) {
        (self.plan.range(value, self.batch), self.graph.value(value).width)
    }

    fn input(&self, index: usize) -> Matrix<'a> {
        let (range, width) = self.place(self.node.inputs[index]);
        // SAFETY: only this node's outputs are written now, and the plan keeps them off its inputs.
        Matrix { floats: unsafe { self.floats.read(range) }, width }
    }

    fn output(&self, index: usize) -> Target<'a> {
        let (range, width) = self.place(self.node.outputs[index]);
        Target::new(self.floats.narrow(range), width)
    }
}

fn run_node<S: Simd>(
    step: &mut Step<S>,
    network: &Network,
    operands: &Operands,
    memory: &mut OpMemory,
) -> Result<(), Error> {
    let (s, batch, weights, rows) = (step.simd, step.batch, step.weights, step.rows);
    let input = |index| operands.input(index);
    let cache = |state: StateId| match network.states()[state.0].shape {
        StateShape::Cache(cache) => attention::CacheLayout::new(cache),
        _ => unreachable!("the builder checks the shape"),
    };
    let attend =
        |step: &mut Step<S>, settings: &Attention, indexer: Option<Indexer>, memory: &mut OpMemory| {
            let pool = network.pools()[network.states()[settings.state.0].pool.0];
            if let Some(indexer) = indexer {
                let (layout, pages) = (cache(indexer.state), memory.states.get(indexer.state));
                let op = attention::Indexing { indexer, layout, pages, pool, queries: input(1) };
                op.run(step, &mut memory.attention)?;
            }
            let (layout, pages) = (cache(settings.state), memory.states.get(settings.state));
            let (queries, output) = (input(0), operands.output(0));
            attention::Attention { settings, indexer, layout, pages, pool, queries, output }
                .run(step, &mut memory.attention);
            Ok::<_, Error>(())
        };
    macro_rules! fill_rows {
        (|$row:ident, $output:ident| $kernel:expr) => {
            step.fill_rows(
                &operands.output(0),
                #[inline(always)]
                |$row, $output| $kernel,
            )
        };
    }

    match operands.node.op {
        Op::Linear(ref op) => {
            let residual = (operands.node.inputs.len() > 1).then(|| input(1));
            linear::run(step, &mut memory.linear, op, input(0), residual, &|index| operands.output(index))?;
        }
        Op::Store(state) => {
            let values = (operands.node.inputs.len() > 1).then(|| input(1));
            attention::store(step, cache(state), &memory.states.get(state), input(0), values)
        }
        Op::BlockLinear(weight) => {
            linear::run_blocks(step, &mut memory.linear, weight, input(0), &operands.output(0))?
        }
        Op::Experts(ref op) => {
            experts::run(
                step,
                (&mut memory.experts, &mut memory.linear),
                op,
                [0, 1].map(input),
                &operands.output(0),
            )?;
            if operands.node.outputs.len() > 1 {
                memory.experts.reveal(step, &operands.output(1), &operands.output(2));
            }
        }
        Op::Attention(ref settings) => attend(step, settings, None, memory)?,
        Op::IndexedAttention(ref settings, indexer) => attend(step, settings, Some(indexer), memory)?,
        Op::NGrams(state, ref op) => {
            ngrams::run(step, &mut memory.ngrams, op, &memory.states.get(state), &operands.output(0))?;
        }
        Op::Convolve(ref op) => {
            convolve::run(step, op, &memory.states.get(op.state), input(0), &operands.output(0))
        }
        Op::Scan(ref op) => {
            let inputs = [0, 1, 2, 3, operands.node.inputs.len() - 1].map(input);
            scan::run(step, op, &memory.states.get(op.state), inputs, &operands.output(0));
        }
        Op::LookUp { table, key, scale } => fill_rows!(|row, output| {
            weights.look_up(table, key.of(&batch.rows()[batch.row_index(rows, row)]), scale, output);
        }),
        Op::Activate(function) => {
            fill_rows!(|row, output| rowwise::activate(s, function, input(0).row(row), output))
        }
        Op::Multiply => {
            fill_rows!(|row, output| rowwise::multiply(input(0).row(row), input(1).row(row), output))
        }
        Op::Affine { scale, shift } => fill_rows!(|row, output| {
            output.copy_from_slice(input(0).row(row));
            if let Some(scale) = scale {
                rowwise::combine(output, weights.floats(scale), |x, scale| x * scale);
            }
            if let Some(shift) = shift {
                rowwise::combine(output, weights.floats(shift), |x, shift| x + shift);
            }
        }),
        Op::SumRuns(width) => fill_rows!(|row, output| {
            for (sum, run) in output.iter_mut().zip(input(0).row(row).chunks(width)) {
                *sum = rowwise::sum::<S, false>(s, run);
            }
        }),
        Op::MeanOfStreams(_) => fill_rows!(|row, output| rowwise::mean_of_streams(input(0).row(row), output)),
        Op::AddToStreams => fill_rows!(|row, output| {
            rowwise::add_to_streams([0, 1, 2].map(|index| input(index).row(row)), output);
        }),
        Op::Embed { table, scale } => fill_rows!(|row, output| {
            match batch.rows()[batch.row_index(rows, row)].input {
                Input::Vector(index) => output.copy_from_slice(batch.vector(index)),
                Input::Token(token) => {
                    let table = table.expect("the batch's check refuses a token with no table");
                    weights.look_up(table, token as usize, scale, output);
                }
            }
        }),
        Op::Carried => {
            fill_rows!(|row, output| output.copy_from_slice(batch.carried(batch.row_index(rows, row))))
        }
        Op::Norm(ref norm) => {
            fill_rows!(|row, output| rowwise::normalize(s, norm, weights, input(0).row(row), output))
        }
        Op::Angles(ref angles) => {
            fill_rows!(
                |row, output| angles.evaluate(batch.rows()[batch.row_index(rows, row)].position, output)
            );
        }
        Op::Rotate { head_width, pairing } => {
            fill_rows!(|row, output| rowwise::rotate(
                input(0).row(row),
                input(1).row(row),
                head_width,
                pairing,
                output
            ));
        }
        Op::Gated(activation) => {
            fill_rows!(|row, output| rowwise::gated(
                s,
                activation,
                input(0).row(row),
                input(1).row(row),
                output
            ));
        }
        Op::Add => fill_rows!(|row, output| {
            let terms = input(0).row(row).iter().zip(input(1).row(row));
            output.iter_mut().zip(terms).for_each(|(output, (a, b))| *output = a + b);
        }),
        Op::Scale(factor) => fill_rows!(|row, output| {
            output.iter_mut().zip(input(0).row(row)).for_each(|(output, x)| *output = x * factor);
        }),
        Op::Gather(ref spans) => fill_rows!(|row, output| {
            let mut start = 0;
            for span in spans {
                output[start..][..span.columns.len()]
                    .copy_from_slice(&input(span.input).row(row)[span.columns.clone()]);
                start += span.columns.len();
            }
        }),
        Op::Select => {
            fill_rows!(|row, output| output.copy_from_slice(input(0).row(batch.row_index(rows, row))))
        }
    }
    Ok(())
}
