//! The builder's and the batch's checks, and the passes' promises.

mod checks;
mod passes;

use oxherd_graph::{Builder, Weight, WeightId};

/// A weight of fixed, irregular values.
fn weight(b: &mut Builder, name: &str, shape: &[usize]) -> WeightId {
    let values: Vec<f32> =
        (0..shape.iter().product()).map(|i: usize| ((i * i + name.len()) as f32).sin()).collect();
    b.weight(Weight::from_values(name, shape, &values))
}

#[test]
fn the_reference_agrees_with_itself_however_rows_are_batched() {
    for case in oxherd_graph::cases::all() {
        case.check(&oxherd_graph::Reference);
    }
}
