use std::{io, ops::ControlFlow, sync::Arc};

use oxherd_cpu::{Options, Panels};
use oxherd_graph::{Batch, Builder, Device, Error, GraphId, Input, Network, Row, Weight, WeightData};
use oxherd_quant::DataType;

use crate::cpu;

const WIDTH: usize = 256;
const TOKENS: usize = 2005;

/// Bytes that can be read but not addressed, like a file that is not mapped.
struct Unmapped(Vec<u8>);

impl WeightData for Unmapped {
    fn bytes(&self) -> Option<&[u8]> {
        None
    }

    fn read_at(&self, offset: usize, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset, buffer)
    }
}

fn bytes(data_type: DataType) -> Vec<u8> {
    oxherd_quant::random_blocks(data_type, WIDTH * TOKENS, 1).unwrap()
}

/// An embedding that is also the output, and takes several reads to load.
fn tied(data_type: DataType, data: impl WeightData + 'static) -> Arc<Network> {
    let mut b = Builder::new("main");
    let table = b.weight(Weight {
        name: "table".into(),
        data_type,
        shape: vec![WIDTH, TOKENS],
        data: Arc::new(data),
    });
    let x = b.embed(table, 1.0);
    let logits = b.linear(x, table, None);
    b.output("logits", logits);
    Arc::new(b.finish().unwrap())
}

fn logits(
    options: Options,
    network: Arc<Network>,
    input: impl FnOnce(&mut Batch) -> Input,
) -> Result<Vec<f32>, Error> {
    let mut program = cpu(3, options).compile(network, &mut |_, _| ControlFlow::Continue(()))?;
    let mut batch = Batch::default();
    batch.add_sequence(&[] as &[&[u32]], 0);
    let input = input(&mut batch);
    batch.add_row(Row::causal(input, 0), true);
    program.run(GraphId(0), &batch)?;
    Ok(program.output(0).to_vec())
}

fn last_token(_: &mut Batch) -> Input {
    Input::Token(TOKENS as u32 - 1)
}

#[test]
fn mapped_unmapped_and_locked_weights_give_the_same_logits() {
    let bytes = bytes(DataType::Q6K);
    let expected = logits(Options::default(), tied(DataType::Q6K, bytes.clone()), last_token).unwrap();
    assert_eq!(
        expected.iter().copied().reduce(f32::max),
        expected.last().copied(),
        "a row matches itself best"
    );
    for (panels, lock) in [(Panels::Resident, false), (Panels::Resident, true), (Panels::Mapped, true)] {
        for network in [tied(DataType::Q6K, bytes.clone()), tied(DataType::Q6K, Unmapped(bytes.clone()))] {
            let found = logits(Options { panels, lock, ..Options::default() }, network, last_token);
            assert_eq!(found.unwrap(), expected);
        }
    }
}

#[test]
fn progress_reaches_the_total_and_can_cancel() {
    let (cpu, network) = (cpu(2, Options::default()), tied(DataType::Q8_0, bytes(DataType::Q8_0)));
    let mut reports = Vec::new();
    let mut record = |done, total| {
        reports.push((done, total));
        ControlFlow::Continue(())
    };
    cpu.compile(Arc::clone(&network), &mut record).unwrap();
    let total = network.weights()[0].size() as u64;
    assert_eq!(reports, [(0, total), (total, total)]);
    assert!(matches!(cpu.compile(network, &mut |_, _| ControlFlow::Break(())), Err(Error::Cancelled)));
}

#[test]
fn a_failed_read_and_a_type_with_no_kernel_name_their_tensor() {
    let mut cut = bytes(DataType::Q8_0);
    cut.pop();
    let error = logits(Options::default(), tied(DataType::Q8_0, Unmapped(cut)), last_token).unwrap_err();
    assert!(error.to_string().starts_with("cannot read tensor table"), "{error}");

    let q8_k: DataType = "Q8_K".parse().unwrap();
    let error = logits(Options::default(), tied(q8_k, Unmapped(Vec::new())), last_token).unwrap_err();
    assert!(error.to_string().starts_with("tensor table has type Q8_K"), "{error}");
}

#[test]
fn a_nan_or_an_infinity_is_never_rounded_into_a_number() {
    for data_type in [DataType::Q8_0, DataType::Q4K] {
        for bad in [f32::NAN, f32::INFINITY] {
            let mut x = [0.0; WIDTH];
            x[77] = bad;
            let found =
                logits(Options::default(), tied(data_type, bytes(data_type)), |batch| batch.add_vector(&x));
            assert!(found.unwrap().iter().all(|logit| logit.is_nan()));
        }
    }
}
