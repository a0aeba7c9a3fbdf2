//! The table of op cases, which every back end runs against the [`Reference`](crate::Reference).
//!
//! Sizes are uneven on purpose: a case is there to reach the tails and boundaries of a kernel.

mod caches;
mod mixers;
mod runner;
mod sparse;

use std::sync::Arc;

use oxherd_quant::DataType;

use crate::{
    Activation, Angles, Attention, Builder, Heads, Key, Network, Norm, NormKind, Pairing, Pool, ValueId,
    Weight, WeightId,
};

/// For an op whose only error is f32's rounding, as a share of the largest output.
const FLOAT: f32 = 1e-5;
/// Where an input may lie on a rounding boundary of the F16 cache.
const CACHED: f32 = 1e-3;
/// Where a back end may round a product's input to 8 bits.
const ROUNDED: f32 = 1e-2;

/// A small network and the rows to give it.
pub struct Case {
    /// What it covers.
    pub name: String,
    network: Network,
    inputs: Inputs,
    /// The length of the longest sequence.
    length: usize,
    /// Rows see to the end of their block of this many places, as an image's patches do.
    block: usize,
    tolerance: f32,
}

#[derive(Clone, Copy)]
enum Inputs {
    /// Uniform from minus this to this.
    Uniform(f32),
    /// Numbers that survive rounding to 8 bits, so that integer kernels can be held to [`FLOAT`].
    Whole,
    /// The same, all of the largest magnitude, in long runs of one sign.
    Extreme,
    /// Tokens below this, with a supplied vector now and then.
    Tokens(u32),
}

/// Every case.
pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for data_type in DataType::ALL.iter().copied().filter(|data_type| data_type.can_decode()) {
        cases.extend(weight_type(data_type));
    }
    cases.extend(row_ops());
    cases.extend(rotary());
    cases.extend(ATTENTION.map(attention));
    cases.extend(caches::all());
    cases.extend(mixers::all());
    cases.extend(sparse::all());
    cases.extend([cross_attention(), fused(DataType::F32, FLOAT), fused(DataType::Q8_0, 2.0 * ROUNDED)]);
    cases
}

fn case(name: impl Into<String>, inputs: Inputs, build: impl FnOnce(&mut Builder) -> ValueId) -> Case {
    let mut b = Builder::new("main");
    let output = build(&mut b);
    b.output("output", output);
    let network = b.finish().expect("a case's shapes fit");
    Case { name: name.into(), network, inputs, length: 39, block: 1, tolerance: FLOAT }
}

fn random_bytes(name: &str, data_type: DataType, values: usize) -> Vec<u8> {
    let seed = name.bytes().fold(0_u64, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
    oxherd_quant::random_blocks(data_type, values, seed).expect("a case's rows are whole blocks")
}

fn random(b: &mut Builder, name: &str, data_type: DataType, shape: &[usize]) -> WeightId {
    let data = Arc::new(random_bytes(name, data_type, shape.iter().product()));
    b.weight(Weight { name: name.to_owned(), data_type, shape: shape.to_vec(), data })
}

fn weight_type(data_type: DataType) -> Vec<Case> {
    // Floats need not fill a group of 32.
    let width = match data_type.block_len() {
        1 => 77,
        32 => 160,
        block => 2 * block,
    };
    let linear = |b: &mut Builder| {
        let (x, weight) = (b.vectors(width), random(b, "weight", data_type, &[width, 37]));
        let bias = random(b, "bias", DataType::F32, &[37]);
        b.linear(x, weight, Some(bias))
    };
    let mut cases = vec![
        case(format!("linear {data_type}"), Inputs::Whole, linear),
        case(format!("embed {data_type}"), Inputs::Tokens(11), |b| {
            let table = random(b, "table", data_type, &[width, 11]);
            b.embed(table, 1.5)
        }),
    ];
    if data_type.block_len() > 1 {
        let rounded = case(format!("linear {data_type}, any input"), Inputs::Uniform(3.0), linear);
        cases.push(Case { tolerance: ROUNDED, length: 7, ..rounded });
        cases.push(Case { length: 7, ..extreme_codes(data_type, width) });
    }
    cases
}

/// The largest codes against the largest inputs, which overflow a careless 16-bit sum.
fn extreme_codes(data_type: DataType, width: usize) -> Case {
    const FILLS: [u8; 4] = [0xff, 0x80, 0x7f, 0x00];
    let mut bytes = random_bytes("extreme", data_type, width * FILLS.len());
    let (size, row_size) = (data_type.block_bytes(), bytes.len() / FILLS.len());
    // Everything but the floating-point factors, which must stay finite.
    let codes = match data_type {
        DataType::MXFP4 => 1..size,
        DataType::Q4_1 | DataType::Q5_1 | DataType::Q4K | DataType::Q5K | DataType::NVFP4 => 4..size,
        DataType::Q3K | DataType::Q6K | DataType::TQ1_0 | DataType::TQ2_0 => 0..size - 2,
        DataType::Q2K => 0..size - 4,
        DataType::IQ1M => 0..size - 8,
        _ => 2..size,
    };
    for (row, fill) in bytes.chunks_mut(row_size).zip(FILLS) {
        row.chunks_mut(size).for_each(|block| block[codes.clone()].fill(fill));
    }
    case(format!("linear {data_type}, extreme codes"), Inputs::Extreme, |b| {
        let shape = vec![width, FILLS.len()];
        let weight = b.weight(Weight { name: "weight".to_owned(), data_type, shape, data: Arc::new(bytes) });
        let x = b.vectors(width);
        b.linear(x, weight, None)
    })
}

/// Every row of every case carries a vector of this width.
const CARRIED_WIDTH: usize = 5;

/// Consecutive columns of one supplied vector.
fn parts<const N: usize>(b: &mut Builder, widths: [usize; N]) -> [ValueId; N] {
    let (x, mut end) = (b.vectors(widths.iter().sum()), 0);
    widths.map(|width| {
        end += width;
        b.columns(x, end - width..end)
    })
}

fn norm(b: &mut Builder, kind: NormKind, width: usize, weight: bool, bias: bool) -> Norm {
    let weight = weight.then(|| random(b, "norm.weight", DataType::F16, &[width]));
    let bias = bias.then(|| random(b, "norm.bias", DataType::F32, &[width]));
    Norm { kind, width, epsilon: 1e-2, weight, bias }
}

fn row_ops() -> Vec<Case> {
    let mut cases = vec![case("add and scale", Inputs::Uniform(1.0), |b| {
        let [x, y] = parts(b, [37, 37]);
        let sum = b.add(x, y);
        b.scale(sum, -0.3)
    })];
    for kind in [NormKind::Rms, NormKind::Layer] {
        for (width, weight, bias) in [(90, true, true), (90, true, false), (18, false, false)] {
            let name = format!("norm {kind:?} over {width}, weight {weight}, bias {bias}");
            cases.push(case(name, Inputs::Uniform(1.0), |b| {
                let (x, norm) = (b.vectors(90), norm(b, kind, width, weight, bias));
                b.norm(x, norm)
            }));
        }
    }
    cases.push(case("norm over 18, weight over 90", Inputs::Uniform(1.0), |b| {
        let (x, norm) = (b.vectors(90), norm(b, NormKind::Layer, 90, true, true));
        b.norm(x, Norm { width: 18, ..norm })
    }));
    for activation in [
        Activation::Silu,
        Activation::Gelu,
        Activation::GeluErf,
        Activation::Relu,
        Activation::ReluSquared,
        Activation::Sigmoid,
        Activation::Tanh { cap: 3.0 },
        Activation::Softplus,
        Activation::Exp,
        Activation::SignedRoot { floor: 0.25 },
        Activation::ClampedSilu { slope: 1.7, limit: 2.5 },
    ] {
        for reach in [4.0, if activation == Activation::Exp { 40.0 } else { 1000.0 }] {
            cases.push(case(format!("gated {activation:?} up to {reach}"), Inputs::Uniform(reach), |b| {
                let [gate, up] = parts(b, [37, 37]);
                b.gated(activation, gate, up)
            }));
        }
        cases.push(case(format!("activate {activation:?}"), Inputs::Uniform(4.0), |b| {
            let x = b.vectors(37);
            b.activate(activation, x)
        }));
    }
    cases.push(case("multiply, affine, sum and gather", Inputs::Uniform(1.0), |b| {
        let [x, y, factors] = parts(b, [42, 42, 2]);
        let (scale, shift) =
            (random(b, "scale", DataType::F32, &[21]), random(b, "shift", DataType::F32, &[1]));
        let product = b.multiply(x, y);
        let results =
            [b.multiply(product, factors), b.affine(x, Some(scale), Some(shift)), b.sum_runs(y, 21)];
        b.gather([(results[0], 0..42), (results[1], 0..42), (results[2], 0..2), (results[0], 5..9)])
    }));
    cases.push(case("add to streams and take their mean", Inputs::Uniform(1.0), |b| {
        let [streams, x, weights] = parts(b, [3 * 21, 21, 3]);
        let streams = b.add_to_streams(streams, x, weights);
        let mean = b.mean_of_streams(streams, 3);
        b.gather([(streams, 0..3 * 21), (mean, 0..21)])
    }));
    cases.push(case("carried", Inputs::Uniform(1.0), |b| {
        let (x, carried) = (b.vectors(CARRIED_WIDTH), b.carried(CARRIED_WIDTH));
        b.multiply(x, carried)
    }));
    cases.push(case("look up by token and position", Inputs::Tokens(11), |b| {
        let tables = ["table", "further", "positions"].map(|name| random(b, name, DataType::Q8_0, &[32, 45]));
        let rows = [
            b.embed(tables[0], 1.0),
            b.look_up(tables[1], Key::TokenOr(7), 2.0),
            b.look_up(tables[2], Key::Position, 1.0),
        ];
        b.gather(rows.map(|row| (row, 0..32)))
    }));
    cases
}

fn rotary() -> Vec<Case> {
    let shapes =
        [(Pairing::Adjacent, 20), (Pairing::Adjacent, 7), (Pairing::Halves, 20), (Pairing::Halves, 7)];
    let cases = shapes.map(|(pairing, pairs)| {
        case(format!("rotate {pairs} pairs, {pairing:?}"), Inputs::Uniform(1.0), |b| {
            let frequencies = (0..pairs).map(|pair| 0.7_f64.powi(pair.into())).collect();
            let angles = b.angles(Angles {
                frequencies,
                axes: (0..pairs).map(|pair| pair % 4).collect(),
                magnitude: 1.1,
            });
            let x = b.vectors(3 * 40);
            b.rotate(x, angles, 40, pairing)
        })
    });
    cases.into()
}

/// Key-value heads, query heads for each, key and value widths, window, length, block, scale.
type AttentionShape = (usize, usize, usize, usize, Option<u32>, usize, usize, f32);

const ATTENTION: [AttentionShape; 9] = [
    (2, 1, 64, 64, None, 70, 1, 0.5),
    (1, 2, 8, 8, None, 540, 1, 1.0),
    (2, 3, 20, 36, None, 70, 1, 0.5),
    (1, 7, 16, 112, None, 39, 1, 0.5),
    (1, 100, 4, 4, None, 9, 1, 1.0),
    (2, 1, 16, 16, None, 39, 1, 300.0),
    (1, 1, 16, 16, Some(1), 70, 1, 1.0),
    (1, 4, 8, 8, Some(70), 400, 1, 1.0),
    (1, 5, 16, 16, None, 77, 7, 1.0),
];

fn attention((count, group, key_width, value_width, window, length, block, scale): AttentionShape) -> Case {
    let name = format!(
        "attention {count}x{group} heads of {key_width}/{value_width}, window {window:?}, block {block}, scale {scale}"
    );
    let case = case(name, Inputs::Uniform(1.0), |b| {
        let queries = count * group * key_width;
        let [first, second, keys, values] =
            parts(b, [queries, queries, count * key_width, count * value_width]);
        let cache = b.cache(Pool::Paged { window }, Heads { count, key_width, value_width });
        b.store(cache, keys, values);
        // Two layers that share a cache.
        let (first, second) = (
            b.attention(first, Attention::new(cache, scale)),
            b.attention(second, Attention::new(cache, scale)),
        );
        b.add(first, second)
    });
    // A score's rounding error grows with its size.
    Case { length, block, tolerance: FLOAT * scale.max(10.0) / 10.0, ..case }
}

fn cross_attention() -> Case {
    let case = case("attention to an encoder's output", Inputs::Uniform(1.0), |b| {
        let cache = b.cache(Pool::Encoder, Heads { count: 2, key_width: 8, value_width: 8 });
        let [keys, values] = parts(b, [16, 16]);
        b.store(cache, keys, values);
        b.next_graph("decoder");
        let queries = b.vectors(32);
        b.attention(queries, Attention::new(cache, 1.0))
    });
    Case { length: 70, ..case }
}

/// A decoder layer, in which every fusion applies and products of both kinds share an input.
fn fused(data_type: DataType, tolerance: f32) -> Case {
    let case = case(format!("a layer of {data_type}"), Inputs::Uniform(1.0), |b| {
        let linear = |b: &mut Builder, x, name: &str, data_type, rows| {
            let weight = random(b, name, data_type, &[b.width(x), rows]);
            let bias = random(b, &format!("{name}.bias"), DataType::F32, &[rows]);
            b.linear(x, weight, Some(bias))
        };
        let (x, norm) = (b.vectors(96), norm(b, NormKind::Rms, 96, false, true));
        let h = b.norm(x, norm);
        let queries = linear(b, h, "q", data_type, 64);
        let (keys, values) = (linear(b, h, "k", DataType::F16, 16), linear(b, h, "v", data_type, 24));
        let cache = b.cache(Pool::Paged { window: None }, Heads { count: 1, key_width: 16, value_width: 24 });
        b.store(cache, keys, values);
        let mixed = b.attention(queries, Attention::new(cache, 4.0));
        let mixed = linear(b, mixed, "o", data_type, 96);
        let x = b.add(x, mixed);
        let h = b.norm(x, norm);
        let (gate, up) = (linear(b, h, "gate", data_type, 70), linear(b, h, "up", DataType::BF16, 70));
        let h = b.gated(Activation::Silu, gate, up);
        let h = linear(b, h, "down", DataType::F32, 50);
        b.activate(Activation::Tanh { cap: 0.1 }, h)
    });
    Case { tolerance: tolerance.max(CACHED), ..case }
}
