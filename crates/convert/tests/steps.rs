//! Runs sequences through any kind of model, cut into steps.

use std::{ops::ControlFlow, sync::Arc};

use oxherd_graph::{Batch, Device, GraphId, Input, NO_PAGE, PAGE, Pool, PoolId, Row};
use oxherd_models::{ENCODER, Kind, Model};

/// An output of the model's last graph for each sequence, row after row. The sequences share their steps,
/// which take up to `chunk` rows of each. A decoder that follows an encoder gets the tokens in reverse.
pub fn run(
    device: &dyn Device,
    model: &Model,
    output: &str,
    sequences: &[&[u32]],
    chunk: usize,
) -> Vec<Vec<f32>> {
    let network = Arc::new(model.network.clone().optimize());
    let mut program = device.compile(Arc::clone(&network), &mut |_, _| ControlFlow::Continue(())).unwrap();
    let longest = sequences.iter().map(|tokens| tokens.len()).max().unwrap();
    let pages = longest.div_ceil(PAGE);
    for (index, pool) in network.pools().iter().enumerate() {
        program
            .reserve(PoolId(index), sequences.len() * if *pool == Pool::Slot { 1 } else { pages })
            .unwrap();
    }
    // The sequences' pages take turns, and those behind a window are freed.
    let table = |pool: &Pool, seat: usize, start: usize| -> Vec<u32> {
        let freed = match *pool {
            Pool::Paged { window: Some(window) } => (start + 1).saturating_sub(window as usize) / PAGE,
            _ => 0,
        };
        (0..pages)
            .map(|page| if page < freed { NO_PAGE } else { (page * sequences.len() + seat) as u32 })
            .collect()
    };

    let mut results = vec![Vec::new(); sequences.len()];
    for (id, graph) in network.graphs().iter().enumerate() {
        let causal = graph.name != ENCODER && model.info.causal;
        let reversed = graph.name != ENCODER && model.info.kind == Kind::EncoderDecoder;
        let chunk = if causal { chunk } else { longest };
        for start in (0..longest).step_by(chunk) {
            let (mut batch, mut owners) = (Batch::default(), Vec::new());
            for (seat, tokens) in sequences.iter().enumerate().filter(|(_, tokens)| start < tokens.len()) {
                let len = tokens.len();
                let tables: Vec<_> = network.pools().iter().map(|pool| table(pool, seat, start)).collect();
                batch.add_sequence(&tables, len as u32);
                for place in start..len.min(start + chunk) {
                    let token = tokens[if reversed { len - 1 - place } else { place }];
                    let row = Row::causal(Input::Token(token), place as u32);
                    batch.add_row(if causal { row } else { Row { keys: 0..len as u32, ..row } }, true);
                    owners.push(seat);
                }
            }
            program.run(GraphId(id), &batch).unwrap();
            if id + 1 == network.graphs().len() {
                let rows = program.output(graph.output(output).unwrap());
                for (&seat, row) in owners.iter().zip(rows.chunks(rows.len() / owners.len())) {
                    results[seat].extend(row);
                }
            }
        }
    }
    results
}
