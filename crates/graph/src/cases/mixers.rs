//! The cases of experts, scans, and attention with a bias.

use oxherd_quant::DataType;

use super::{Case, FLOAT, Inputs, ROUNDED, case, parts, random};
use crate::{
    Activation, Attention, DistanceBias, ExpertGroups, ExpertMatrix, Experts, Heads, KeySharing, Pool,
    Routing, Rule, Scoring,
};

pub fn all() -> Vec<Case> {
    let mut cases = vec![block_linear(DataType::F16), block_linear(DataType::Q8_0)];
    cases.extend([(1, 1, 21), (4, 1, 300), (3, 4, 21)].map(convolve));
    cases.extend(["softmax", "grouped", "stacked", "tied"].map(|kind| experts(kind, DataType::F32, FLOAT)));
    cases.push(experts("stacked", DataType::Q4_0, 2.0 * ROUNDED));
    for rule in ["decay", "delta", "selective", "wkv"] {
        cases.extend(
            [(KeySharing::Grouped, 7, 20), (KeySharing::Tiled, 16, 112)].map(|shape| scan(rule, shape)),
        );
    }
    cases.extend([("slopes", 1, 300), ("table", 7, 70), ("sinks", 1, 300)].map(biased_attention));
    cases
}

fn block_linear(data_type: DataType) -> Case {
    let case = case(format!("block linear {data_type}"), Inputs::Whole, |b| {
        let (x, weight) = (b.vectors(3 * 64), random(b, "weight", data_type, &[64, 21, 3]));
        b.block_linear(x, weight)
    });
    Case { length: 70, ..case }
}

fn convolve((taps, dilation, width): (usize, usize, usize)) -> Case {
    case(
        format!("convolve {width} columns with {taps} taps, dilation {dilation}"),
        Inputs::Uniform(9.0),
        |b| {
            let (x, weight) = (b.vectors(width), random(b, "taps", DataType::F32, &[taps, width]));
            let bias = (taps == 4).then(|| random(b, "bias", DataType::F32, &[width]));
            b.convolve(x, weight, dilation, bias, bias.map(|_| Activation::Silu))
        },
    )
}

fn experts(kind: &str, data_type: DataType, tolerance: f32) -> Case {
    const COUNT: usize = 12;
    let hidden = if data_type == DataType::F32 { 21 } else { 32 };
    let case = case(format!("experts, {kind}, {data_type}"), Inputs::Uniform(3.0), |b| {
        let [x, scores] = parts(b, [32, COUNT]);
        let mut matrix = |name: &str, columns, rows, stacked| {
            let weight = random(b, name, data_type, &[columns, rows, stacked * COUNT]);
            let bias = random(b, &format!("{name}.bias"), DataType::F32, &[rows, stacked * COUNT]);
            ExpertMatrix { stacked, ..ExpertMatrix::new(weight, (kind != "softmax").then_some(bias)) }
        };
        let (up, down) = (matrix("up", 32, hidden, 1), matrix("down", hidden, 37, 1));
        let (gate, both) = (matrix("gate", 32, hidden, 1), matrix("both", 32, hidden, 2));
        let plain = Experts {
            routing: Routing::softmax(3),
            gate: Some(gate),
            up,
            down,
            activation: Activation::Silu,
        };
        let vector = Some(random(b, "vector", DataType::F32, &[COUNT]));
        let groups = Some(ExpertGroups { count: 4, used: 2, ranked_by: 2 });
        let experts = match kind {
            "grouped" => {
                let routing =
                    Routing { scoring: Scoring::Sigmoid, bias: vector, groups, scale: 2.5, ..plain.routing };
                Experts { routing, gate: None, activation: Activation::GeluErf, ..plain }
            }
            "stacked" => {
                let routing = Routing { normalize: false, ..plain.routing };
                let factors: Vec<f32> = (0..COUNT).map(|expert| 0.5 + expert as f32 / 8.0).collect();
                let scale = Some(b.weight(crate::Weight::from_values("scale", &[COUNT], &factors)));
                let [both, down] = [both, down].map(|matrix| ExpertMatrix { scale, ..matrix });
                Experts { routing, gate: Some(both), up: ExpertMatrix { index: 1, ..both }, down, ..plain }
            }
            _ => plain,
        };
        // With equal scores every row goes to the same experts, more of them than fit in one tile.
        let scores = b.scale(scores, if kind == "tied" { 0.0 } else { 1.0 });
        b.experts(x, scores, experts)
    });
    Case { tolerance, length: 70, ..case }
}

fn scan(rule: &str, (sharing, key_width, value_width): (KeySharing, usize, usize)) -> Case {
    let heads = Heads { count: 4, key_width, value_width };
    let (keys, values) = (2 * key_width, heads.count * value_width);
    let case = case(
        format!("scan {rule}, {sharing:?} heads of {key_width}/{value_width}"),
        Inputs::Uniform(0.5),
        |b| {
            let [q, k, v, few, wide, strength] =
                parts(b, [keys, keys, values, heads.count, values, heads.count]);
            let mut decay = |x| {
                let positive = b.activate(Activation::ReluSquared, x);
                b.scale(positive, -2.0)
            };
            let (few, wide) = (decay(few), decay(wide));
            let (rule, rest) = match rule {
                "decay" => (Rule::Decay, vec![few, strength]),
                "delta" => (Rule::Delta, vec![few, strength]),
                "selective" => (
                    Rule::Selective { rates: random(b, "rates", DataType::F32, &[key_width, values]) },
                    vec![wide],
                ),
                _ => {
                    let bonus = random(b, "bonus", DataType::F32, &[key_width, heads.count]);
                    (Rule::Wkv { bonus }, vec![b.columns(wide, 0..heads.count * key_width)])
                }
            };
            b.scan(&[vec![q, k, v], rest].concat(), rule, heads, sharing)
        },
    );
    Case { length: 23, ..case }
}

fn biased_attention((kind, block, length): (&str, usize, usize)) -> Case {
    let case = case(format!("attention with {kind}"), Inputs::Uniform(1.0), |b| {
        let [queries, keys, values] = parts(b, [4 * 8, 2 * 8, 2 * 8]);
        let cache = b.cache(Pool::Paged { window: None }, Heads { count: 2, key_width: 8, value_width: 8 });
        b.store(cache, keys, values);
        let bias = match kind {
            "slopes" => Some(DistanceBias::Slopes([0.5, 0.1, 0.01, 0.0].into())),
            "table" => Some(DistanceBias::Table {
                reach: 4,
                biases: (0..36_u8).map(|i| f32::from(i * 7 % 5)).collect(),
            }),
            _ => None,
        };
        let sinks = bias
            .is_none()
            .then(|| b.weight(crate::Weight::from_values("sinks", &[4], &[-1.0, 0.5, 3.0, 8.0])));
        b.attention(queries, Attention { bias, sinks, ..Attention::new(cache, 1.0) })
    });
    Case { length, block, ..case }
}
