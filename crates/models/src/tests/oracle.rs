//! The Rust side of `scripts/seeded_weights.py`. The tests of `oxherd-convert` use it too.

use std::{ops::ControlFlow, sync::Arc};

use oxherd_graph::{Batch, Device, GraphId, Input, Network, PoolId, Reference, Row};
use serde_json::Value;

const VOCABULARY: u32 = 53;
/// In logits that spread over about 10. We round the cache to F16, and the oracles keep it in F32.
pub const TOLERANCE: f32 = 0.03;

pub fn weights(name: &str, len: usize) -> Vec<f32> {
    let seed = name.bytes().fold(0_u32, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
    let value = |index: u32| {
        let start = index.wrapping_add(seed.wrapping_mul(0x9e37_79b1));
        let code = ((0..3).fold(start, |x, _| (x ^ (x >> 15)).wrapping_mul(0x2c1b_3c6d)) >> 25) as f32;
        match name {
            _ if name.ends_with("norm.weight") => 0.5 + code / 128.0,
            "rope_freqs.weight" => 1.0 + code / 32.0,
            _ => (code - 64.0) / 128.0,
        }
    };
    (0..len as u32).map(value).collect()
}

pub fn cases(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// An output of the first graph for the fixtures' 40 tokens.
pub fn run(network: Network, output: &str) -> Vec<f32> {
    let output = network.graphs()[0].output(output).unwrap();
    let network = Arc::new(network.optimize());
    let mut program = Reference.compile(network, &mut |_, _| ControlFlow::Continue(())).unwrap();
    program.reserve(PoolId(0), 1).unwrap();
    let mut batch = Batch::default();
    batch.add_sequence(&[[0]], 0);
    for place in 0..40 {
        batch.add_row(
            Row::causal(Input::Token((7 * place * place + 3 * place + 1) % VOCABULARY), place),
            true,
        );
    }
    program.run(GraphId(0), &batch).unwrap();
    program.output(output).to_vec()
}

/// The largest difference from the logits that a case stores.
pub fn distance(logits: &[f32], case: &Value) -> f32 {
    let rows = logits.chunks(VOCABULARY as usize).skip(9).step_by(10);
    let ours: Vec<f32> = rows.flat_map(|row| row.iter().step_by(13).copied()).collect();
    let theirs: Vec<f32> = serde_json::from_value(case["logits"].clone()).unwrap();
    assert_eq!(ours.len(), theirs.len());
    ours.iter().zip(theirs).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}
