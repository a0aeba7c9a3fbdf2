//! Runs a case on a device, cut into steps in several ways.

use std::{array, ops::ControlFlow, ops::Range, sync::Arc};

use super::{Case, Inputs};
use crate::{Batch, Device, GraphId, Input, NO_PAGE, Network, PAGE, Pool, PoolId, Reference, Row};

/// One way to cut a case's sequences into steps.
#[derive(Clone, Copy, Debug)]
struct Schedule {
    /// The most rows of one sequence in a step.
    chunk: usize,
    /// Whether the sequences share their steps, or run one after another in the same pages.
    together: bool,
    optimized: bool,
    /// The output is wanted of every this many rows.
    every: usize,
    /// How many further rows each step runs as a draft and takes back.
    rejected: usize,
}

const PLAIN: Schedule =
    Schedule { chunk: usize::MAX, together: false, optimized: false, every: 1, rejected: 0 };

/// An output row with its sequence and place.
type Outputs = Vec<((usize, usize), Vec<f32>)>;

impl Case {
    /// Checks that a device agrees with the reference, and with itself bit for bit however the rows
    /// are batched and whether or not the passes ran. Returns what [`output`](Self::output) does.
    ///
    /// # Panics
    /// If it does not.
    pub fn check(&self, device: &dyn Device) -> Vec<u32> {
        let (expected, found) = (self.run(&Reference, PLAIN), self.run(device, PLAIN));
        let largest =
            expected.iter().flat_map(|(_, row)| row).fold(0.0_f32, |largest, x| largest.max(x.abs()));
        assert!(largest > 0.0 && found.len() == expected.len(), "{}: no outputs to compare", self.name);
        for ((at, expected), (_, found)) in expected.iter().zip(&found) {
            let close = expected.iter().zip(found).all(|(a, b)| (a - b).abs() <= self.tolerance * largest);
            assert!(
                close,
                "{} on {}, row {at:?}:\n{found:?}\nshould be\n{expected:?}",
                self.name,
                device.name()
            );
        }

        let schedules =
            [(1, false, 1, 0), (1, true, 1, 0), (7, true, 3, 0), (usize::MAX, true, 1, 0), (4, true, 1, 2)];
        for (chunk, together, every, rejected) in schedules {
            let (chunk, rejected) = (chunk.max(self.block), rejected * self.block);
            let chunk = if rejected > 0 { chunk.next_multiple_of(self.block) } else { chunk };
            let schedule = Schedule { chunk, together, optimized: true, every, rejected };
            let wanted: Outputs =
                found.iter().filter(|((_, place), _)| place % every == 0).cloned().collect();
            let same = bits(&self.run(device, schedule)) == bits(&wanted);
            assert!(same, "{} on {} gives other bits with {schedule:?}", self.name, device.name());
        }
        bits(&found)
    }

    /// The bits of every output, for comparing two set-ups of one device.
    pub fn output(&self, device: &dyn Device) -> Vec<u32> {
        bits(&self.run(device, Schedule { chunk: 35, optimized: true, together: true, ..PLAIN }))
    }

    fn run(&self, device: &dyn Device, schedule: Schedule) -> Outputs {
        let network = self.network.clone();
        let network = Arc::new(if schedule.optimized { network.optimize() } else { network });
        let mut program =
            device.compile(Arc::clone(&network), &mut |_, _| ControlFlow::Continue(())).unwrap();
        let lengths =
            [self.length, 2 * self.block + 3, self.block].map(|length| length / self.block * self.block);
        // With drafts, a slot's table has a page for each row of a step.
        let stages = if schedule.rejected > 0 { schedule.chunk + schedule.rejected } else { 1 };
        let pages = self.length.div_ceil(PAGE).max(stages) * lengths.len();
        (0..network.pools().len()).for_each(|pool| program.reserve(PoolId(pool), pages).unwrap());

        let (mut outputs, mut batch) = (Outputs::new(), Batch::default());
        let sets: &[&[usize]] = if schedule.together { &[&[1, 0, 2]] } else { &[&[0], &[1], &[2]] };
        for (set, (id, graph)) in
            sets.iter().flat_map(|set| network.graphs().iter().enumerate().map(move |g| (set, g)))
        {
            let width =
                graph.values.iter().find(|value| ["embed", "table"].contains(&&*value.name)).unwrap().width;
            for start in (0..lengths[set[set.len() / 2]]).step_by(schedule.chunk) {
                let mut wanted = Vec::new();
                batch.clear();
                for (seat, &sequence) in set.iter().enumerate() {
                    let kept = start.saturating_add(schedule.chunk);
                    let places = start..kept.saturating_add(schedule.rejected).min(lengths[sequence]);
                    let page = |index| (pages - 1 - index * set.len() - seat) as u32;
                    // The page of the last row that was kept comes first.
                    let turn = start / schedule.chunk * (schedule.chunk - 1);
                    let slots: Vec<_> = (0..stages).map(|stage| page((turn + stage) % stages)).collect();
                    let tables = tables(&network, &places, page, &slots, self.length);
                    batch.add_sequence(&tables, lengths[sequence] as u32);
                    batch.set_draft(places.len().min(stages).saturating_sub(1));
                    for place in places {
                        let input = self.input(&mut batch, (sequence * 10_000 + place) as u64, width);
                        let is_wanted = place % schedule.every == 0 && place < kept;
                        batch.add_row(self.row(input, place), is_wanted);
                        batch.carry(&array::from_fn::<_, { super::CARRIED_WIDTH }, _>(|column| {
                            (place + sequence * column) as f32
                        }));
                        wanted.extend(is_wanted.then_some((sequence, place)));
                    }
                }
                program.run(GraphId(id), &batch).unwrap();
                if let Some(output) = graph.outputs.first() {
                    let rows = program.output(0).chunks(graph.value(output.value).width);
                    assert_eq!(rows.len(), wanted.len());
                    outputs.extend(wanted.into_iter().zip(rows.map(<[f32]>::to_vec)));
                }
            }
        }
        outputs.sort_by_key(|&(at, _)| at);
        outputs
    }

    fn row(&self, input: Input, place: usize) -> Row {
        let position = array::from_fn(|axis| (place * (1 + 1000 * axis)) as i32 + 3 - 9 * axis as i32);
        Row {
            position,
            keys: 0..(place + 1).next_multiple_of(self.block) as u32,
            ..Row::causal(input, place as u32)
        }
    }

    fn input(&self, batch: &mut Batch, seed: u64, width: usize) -> Input {
        let random = |index: usize| {
            let mixed = (seed << 32 | index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as u32
        };
        let unit = |index| random(index) as f32 / (1 << 23) as f32 - 1.0;
        let value = |index: usize| match self.inputs {
            Inputs::Uniform(reach) => reach * unit(index),
            Inputs::Tokens(_) => unit(index),
            Inputs::Extreme => 127.0_f32.copysign(unit(index / 128)),
            // Each group of 32 holds 127 times its own power of two, or is all zeros.
            Inputs::Whole => {
                let scale = [0.0, 0.25, 0.5, 1.0, 1.0, 2.0][random(width + index / 32) as usize % 6];
                scale
                    * if index.is_multiple_of(32) {
                        127.0_f32.copysign(unit(index))
                    } else {
                        (127.0 * unit(index)).round()
                    }
            }
        };
        match self.inputs {
            Inputs::Tokens(vocabulary) if seed % 5 != 3 => Input::Token(random(0) % vocabulary),
            _ => batch.add_vector(&(0..width).map(value).collect::<Vec<_>>()),
        }
    }
}

/// A sequence's page tables for a step, with the pages behind each window freed.
fn tables(
    network: &Network,
    places: &Range<usize>,
    page: impl Fn(usize) -> u32,
    slots: &[u32],
    length: usize,
) -> Vec<Vec<u32>> {
    let table = |pool: &Pool| {
        let freed = match *pool {
            Pool::Paged { window: Some(window) } => (places.start + 1).saturating_sub(window as usize) / PAGE,
            Pool::Slot => return slots.to_vec(),
            _ => 0,
        };
        (0..length.div_ceil(PAGE)).map(|index| if index < freed { NO_PAGE } else { page(index) }).collect()
    };
    network.pools().iter().map(table).collect()
}

fn bits(outputs: &Outputs) -> Vec<u32> {
    outputs.iter().flat_map(|(_, row)| row).map(|x| x.to_bits()).collect()
}
