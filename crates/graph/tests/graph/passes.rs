use std::{ops::ControlFlow, sync::Arc};

use oxherd_graph::{
    Activation, Attention, Batch, Builder, Device, Graph, GraphId, Heads, Network, Norm, NormKind, Plan,
    Pool, PoolId, Reference, Row, Rows, ValueId,
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::weight;

const WIDTH: usize = 4;

/// Applies the op that `kind` picks to two values.
fn apply(b: &mut Builder, kind: u8, name: &str, x: ValueId, y: ValueId) -> ValueId {
    match kind {
        0 => b.norm(x, Norm { kind: NormKind::Rms, width: WIDTH, epsilon: 0.1, weight: None, bias: None }),
        1 => b.add(x, y),
        2 => b.gated(Activation::Silu, x, y),
        3 => b.activate(Activation::Sigmoid, x),
        4 => {
            let cache = b.cache(
                Pool::Paged { window: None },
                Heads { count: 1, key_width: WIDTH, value_width: WIDTH },
            );
            b.store(cache, y, y);
            b.attention(x, Attention::new(cache, 1.0))
        }
        _ => {
            let matrix = weight(b, name, &[WIDTH, WIDTH]);
            b.linear(x, matrix, None)
        }
    }
}

/// Each step is a kind of op and how far back its two inputs lie. The last value is the output.
fn network(steps: &[(u8, usize, usize)]) -> Network {
    let mut b = Builder::new("main");
    let mut values = vec![b.vectors(WIDTH)];
    for (index, &(kind, x, y)) in steps.iter().enumerate() {
        let [x, y] = [x, y].map(|back| values[index - back.min(index)]);
        let value = apply(&mut b, kind, &"w".repeat(index + 1), x, y);
        values.push(b.named(value, &index.to_string()));
    }
    b.output("output", values[steps.len()]);
    b.finish().unwrap()
}

fn batch(network: &Network) -> Batch {
    let mut batch = Batch::default();
    batch.add_sequence(&vec![[0]; network.pools().len()], 0);
    for place in 0..5_u8 {
        let input = batch.add_vector(&[1.0, -0.5, 0.25, 0.1].map(|x| (x * f32::from(place + 1)).sin()));
        batch.add_row(Row::causal(input, place.into()), place % 2 == 1);
    }
    batch
}

fn output_bits(network: &Network) -> Vec<Vec<u32>> {
    let mut program =
        Reference.compile(Arc::new(network.clone()), &mut |_, _| ControlFlow::Continue(())).unwrap();
    (0..network.pools().len()).for_each(|pool| program.reserve(PoolId(pool), 1).unwrap());
    program.run(GraphId(0), &batch(network)).unwrap();
    let outputs = 0..network.graphs()[0].outputs.len();
    outputs.map(|index| program.output(index).iter().map(|x| x.to_bits()).collect()).collect()
}

/// Marks each float of the buffer with the value that wrote it last, and checks every read.
fn assert_nothing_is_overwritten(graph: &Graph, batch: &Batch) {
    let plan = Plan::new(graph);
    let mut owners = vec![None; plan.floats(batch)];
    let intact = |owners: &[Option<ValueId>], value| {
        owners[plan.range(value, batch)].iter().all(|&o| o == Some(value))
    };
    for node in &graph.nodes {
        node.outputs.iter().for_each(|&value| owners[plan.range(value, batch)].fill(Some(value)));
        assert!(node.inputs.iter().chain(&node.outputs).all(|&value| intact(&owners, value)), "{node:?}");
    }
    assert!(graph.outputs.iter().all(|output| intact(&owners, output.value)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn passes_and_taps_change_no_bit(steps in prop::collection::vec((0..9_u8, 0..3_usize, 0..3_usize), 1..14), tap in 0..14_usize) {
        let plain = network(&steps);
        let mut tapped = plain.clone();
        tapped.tap(GraphId(0), &(tap % steps.len()).to_string()).unwrap();
        prop_assert_eq!(&output_bits(&tapped)[0], &output_bits(&plain)[0]);
        for network in [plain, tapped] {
            let optimized = network.clone().optimize();
            prop_assert_eq!(output_bits(&optimized), output_bits(&network));
            assert_nothing_is_overwritten(&optimized.graphs()[0], &batch(&network));
        }
    }
}

#[test]
fn a_layer_fuses_and_its_tail_runs_on_the_wanted_rows() {
    // Norm, keys, queries, attention, output, sum; norm, gate, up, gated, down, sum.
    let mixer = [(0, 0, 0), (5, 0, 0), (5, 1, 0), (4, 0, 1), (5, 0, 0), (1, 0, 5)];
    let feed_forward = [(0, 0, 0), (5, 0, 0), (5, 1, 0), (2, 1, 0), (5, 0, 0), (1, 0, 5)];
    let network = network(&[mixer, feed_forward, mixer, feed_forward].concat()).optimize();
    let graph = &network.graphs()[0];
    let ops = |rows| {
        let nodes = graph.nodes.iter().filter(|node| graph.rows(node) == rows);
        nodes.map(|node| node.op.name()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(ops(Rows::All), "embed linear store attention linear linear linear norm linear store");
    assert_eq!(ops(Rows::Wanted), "select linear attention select linear linear linear");

    let (plan, batch) = (Plan::new(graph), batch(&network));
    assert!(plan.floats(&batch) <= 4 * 16 * (5 + 2), "values that are done with give up their places");
}
