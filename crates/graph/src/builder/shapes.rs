//! The rules that an op's inputs, weights and state must meet.

use crate::{
    AXES, Activation, Attention, Cache, DistanceBias, ExpertMatrix, Experts, Heads, Indexer, NGramHead,
    NGrams, Network, Op, Pool, Rule, Scan, StateId, StateShape, Weight, WeightId,
};

type Checked<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($holds:expr, $($reason:tt)+) => {
        if !$holds {
            return Err(format!($($reason)+));
        }
    };
}

pub fn check_weight(weight: &Weight) -> Checked {
    let Weight { shape, data_type, .. } = weight;
    let count = shape.iter().try_fold(data_type.block_bytes(), |count, &size| count.checked_mul(size));
    ensure!(count.is_some_and(|count| count > 0), "its shape {shape:?} is empty or too large");
    let whole_blocks = weight.columns().is_multiple_of(data_type.block_len());
    ensure!(whole_blocks, "a row of {} values is not whole {data_type} blocks", weight.columns());
    if let Some(bytes) = weight.data.bytes() {
        ensure!(bytes.len() == weight.size(), "it has {} bytes and needs {}", bytes.len(), weight.size());
    }
    Ok(())
}

pub fn check_state(pool: Pool, shape: StateShape) -> Checked {
    ensure!(pool != Pool::Paged { window: Some(0) }, "its window is zero");
    let size = match shape {
        StateShape::Slot(floats) => Some(floats),
        StateShape::Cache(Cache { heads: Heads { count, key_width, value_width }, .. })
        | StateShape::Matrices(Heads { count, key_width, value_width }) => {
            ensure!(count > 0 && key_width > 0 && value_width > 0, "it has no heads, or heads of no width");
            let cache = matches!(shape, StateShape::Cache(_));
            ensure!(cache != (pool == Pool::Slot), "a cache cannot live in a slot");
            let latent = matches!(shape, StateShape::Cache(Cache { latent: true, .. }));
            ensure!(!latent || value_width <= key_width, "its values are wider than the keys that hold them");
            let head =
                if cache { key_width.checked_add(value_width) } else { key_width.checked_mul(value_width) };
            head.and_then(|head| head.checked_mul(count))
        }
    };
    ensure!(size.is_some_and(|size| u32::try_from(size).is_ok()), "it is too large");
    Ok(())
}

/// The width of the value that an op makes from inputs of these widths.
pub fn output_width(network: &Network, op: &Op, inputs: &[usize]) -> Checked<usize> {
    let weight = |id: WeightId| &network.weights[id.0];
    let vector = |id, width| check_vector(network, id, |values| values == width, width);
    let x = inputs.first().copied().unwrap_or(0);

    Ok(match op {
        Op::Embed { table, .. } => table.map_or(0, |table| weight(table).columns()),
        Op::Carried => unreachable!("the builder is given its width"),
        Op::LookUp { table, .. } => weight(*table).columns(),
        Op::NGrams(_, grams) => n_grams_width(network, grams)?,
        Op::Norm(norm) => {
            ensure!(x.is_multiple_of(norm.width), "{x} columns are not whole runs of {}", norm.width);
            let usable = norm.epsilon.is_finite() && norm.epsilon >= 0.0;
            ensure!(usable, "its epsilon is {}", norm.epsilon);
            for id in [norm.weight, norm.bias] {
                check_vector(network, id, |values| values == norm.width || values == x, norm.width)?;
            }
            x
        }
        Op::Linear(linear) => {
            let matrix = weight(linear.projections[0].weight);
            ensure!(
                matrix.columns() == x && matrix.matrices() == 1,
                "{matrix:?} cannot multiply {x} columns"
            );
            vector(linear.projections[0].bias, matrix.rows())?;
            matrix.rows()
        }
        Op::BlockLinear(id) => {
            let blocks = weight(*id);
            ensure!(blocks.columns() * blocks.matrices() == x, "{blocks:?} cannot multiply {x} columns");
            blocks.rows()
        }
        Op::Angles(angles) => {
            let pairs = angles.frequencies.len();
            let on_axes = angles.axes.len() == pairs && angles.axes.iter().all(|&a| usize::from(a) < AXES);
            ensure!(on_axes, "each rotary pair needs an axis below {AXES}");
            let finite = angles.magnitude.is_finite() && angles.frequencies.iter().all(|f| f.is_finite());
            ensure!(finite, "its rotary frequencies or magnitude are not finite");
            2 * pairs
        }
        Op::Rotate { head_width, .. } => {
            let turned = inputs[1];
            ensure!(x.is_multiple_of(*head_width), "{x} columns are not whole heads of {head_width}");
            let fits = turned <= *head_width && turned.is_multiple_of(2);
            ensure!(fits, "cannot turn {turned} columns of a head of {head_width}");
            x
        }
        Op::Store(state) => {
            let Cache { heads: Heads { count, key_width, value_width }, latent, .. } =
                cache(network, *state)?;
            let expected = &[count * key_width, count * value_width][..if latent { 1 } else { 2 }];
            ensure!(inputs == expected, "keys and values have widths {inputs:?}, not {expected:?}");
            0
        }
        Op::Attention(attention) => attention_width(network, attention, x)?,
        Op::IndexedAttention(attention, indexer) => {
            check_indexer(network, attention, indexer, inputs[1])?;
            attention_width(network, attention, x)?
        }
        Op::Experts(experts) => experts_width(network, experts, x, inputs[1])?,
        Op::Convolve(convolve) => {
            let taps = weight(convolve.taps);
            ensure!(taps.rows() == x, "{taps:?} should have {x} rows");
            ensure!(convolve.dilation > 0, "its dilation is zero");
            vector(convolve.bias, x)?;
            convolve.activation.map_or(Ok(()), check_activation)?;
            x
        }
        Op::Scan(scan) => scan_width(network, scan, inputs)?,
        Op::Activate(activation) => check_activation(*activation).map(|()| x)?,
        Op::Gated(_) | Op::Add | Op::Multiply => {
            if let Op::Gated(activation) = op {
                check_activation(*activation)?;
            }
            let fits = x == inputs[1] || (*op == Op::Multiply && x.is_multiple_of(inputs[1]));
            ensure!(fits, "its inputs have {x} and {} columns", inputs[1]);
            x
        }
        Op::Affine { scale, shift } => {
            for id in [*scale, *shift] {
                check_vector(network, id, |values| x.is_multiple_of(values), x)?;
            }
            x
        }
        Op::SumRuns(width) => {
            ensure!(x.is_multiple_of(*width), "{x} columns are not whole runs of {width}");
            x / width
        }
        Op::MeanOfStreams(count) => {
            ensure!(x.is_multiple_of(*count), "{x} columns are not {count} equal streams");
            x / count
        }
        Op::AddToStreams => {
            let (width, count) = (inputs[1], inputs[2]);
            ensure!(width.checked_mul(count) == Some(x), "{x} columns are not {count} streams of {width}");
            x
        }
        Op::Gather(spans) => {
            for span in spans {
                let (columns, width) = (&span.columns, inputs[span.input]);
                ensure!(
                    columns.start <= columns.end && columns.end <= width,
                    "columns {columns:?} lie outside {width}"
                );
            }
            spans.iter().map(|span| span.columns.len()).sum()
        }
        Op::Scale(factor) => {
            ensure!(factor.is_finite(), "its factor is {factor}");
            x
        }
        Op::Select => x,
    })
}

fn check_vector(
    network: &Network,
    id: Option<WeightId>,
    fits: impl Fn(usize) -> bool,
    usual: usize,
) -> Checked {
    if let Some(vector) = id.map(|id| &network.weights[id.0]) {
        ensure!(fits(vector.values()), "{vector:?} should have {usual} values");
    }
    Ok(())
}

fn check_activation(activation: Activation) -> Checked {
    if let Activation::Tanh { cap: bound }
    | Activation::ClampedSilu { limit: bound, .. }
    | Activation::SignedRoot { floor: bound } = activation
    {
        ensure!(bound.is_finite() && bound > 0.0, "its bound is {bound}");
    }
    Ok(())
}

fn cache(network: &Network, state: StateId) -> Checked<Cache> {
    match network.states[state.0].shape {
        StateShape::Cache(cache) => Ok(cache),
        _ => Err("its state is not a cache".to_owned()),
    }
}

fn attention_width(network: &Network, attention: &Attention, x: usize) -> Checked<usize> {
    let Heads { count, key_width, value_width } = cache(network, attention.state)?.heads;
    let grouped = x.is_multiple_of(count * key_width);
    ensure!(grouped, "{x} query columns do not divide among {count} heads of {key_width}");
    ensure!(attention.scale.is_finite(), "its scale is {}", attention.scale);
    let queries = x / key_width;
    check_vector(network, attention.sinks, |values| values == queries, queries)?;
    let fits = attention.bias.as_ref().is_none_or(|bias| match bias {
        DistanceBias::Slopes(slopes) => slopes.len() == queries,
        DistanceBias::Table { reach, biases } => {
            *reach < biases.len() && Some(biases.len()) == (2 * reach + 1).checked_mul(queries)
        }
    });
    ensure!(fits, "its bias is not for {queries} heads");
    Ok(queries * value_width)
}

fn check_indexer(network: &Network, attention: &Attention, indexer: &Indexer, queries: usize) -> Checked {
    let Indexer { state, block, kept } = *indexer;
    let Heads { count, key_width, .. } = cache(network, state)?.heads;
    ensure!(count == 1, "its indexer has {count} key heads, not one");
    ensure!(queries.is_multiple_of(key_width), "{queries} index columns are not whole heads of {key_width}");
    let same_pool = network.states[state.0].pool == network.states[attention.state.0].pool;
    ensure!(same_pool, "its indexer's keys are in another pool than its own");
    let places = block.checked_mul(kept).and_then(|places| u32::try_from(places).ok());
    ensure!(places.is_some_and(|places| places > 0), "it cannot keep {kept} blocks of {block} places");
    ensure!(attention.bias.is_none(), "it cannot have both an indexer and a bias");
    Ok(())
}

fn n_grams_width(network: &Network, grams: &NGrams) -> Checked<usize> {
    let (table, longest) = (&network.weights[grams.table.0], grams.multipliers.len());
    for NGramHead { length, rows } in &grams.heads {
        ensure!((1..=longest).contains(length), "it cannot hash {length} tokens with {longest} multipliers");
        ensure!(!rows.is_empty() && rows.end <= table.rows(), "{table:?} has no rows {rows:?}");
    }
    table.columns().checked_mul(grams.heads.len()).ok_or_else(|| "it is too wide".to_owned())
}

fn experts_width(network: &Network, experts: &Experts, x: usize, count: usize) -> Checked<usize> {
    let routing = &experts.routing;
    let mut choices = count;
    if let Some(groups) = routing.groups {
        let even = count.is_multiple_of(groups.count) && (1..=groups.count).contains(&groups.used);
        ensure!(
            even && (1..=count / groups.count).contains(&groups.ranked_by),
            "{groups:?} do not fit {count} experts"
        );
        choices = count / groups.count * groups.used;
    }
    ensure!((1..=choices).contains(&routing.used), "a row cannot use {} of {choices} experts", routing.used);
    ensure!(routing.scale.is_finite(), "the scale of its weights is {}", routing.scale);
    check_vector(network, routing.bias, |values| values == count, count)?;
    check_activation(experts.activation)?;

    let rows = |matrix: &ExpertMatrix, columns: usize| {
        let weight = &network.weights[matrix.weight.0];
        let all =
            matrix.index < matrix.stacked && count.checked_mul(matrix.stacked) == Some(weight.matrices());
        ensure!(
            all && weight.columns() == columns,
            "{weight:?} is not for {count} experts of {columns} columns"
        );
        check_vector(network, matrix.scale, |values| values == count, count)?;
        check_vector(network, matrix.bias, |values| values == weight.rows(), weight.rows())?;
        Ok(weight.matrix_rows())
    };
    let hidden = rows(&experts.up, x)?;
    if let Some(gate) = &experts.gate {
        ensure!(rows(gate, x)? == hidden, "its gate and up matrices differ in size");
    }
    rows(&experts.down, hidden)
}

fn scan_width(network: &Network, scan: &Scan, inputs: &[usize]) -> Checked<usize> {
    let Heads { count, key_width, value_width } = scan.heads;
    let (keys, values) = (inputs.first().copied().unwrap_or(0), count * value_width);
    let shared = keys.is_multiple_of(key_width) && count.is_multiple_of(keys / key_width);
    ensure!(shared, "{count} heads cannot share {keys} query columns in runs of {key_width}");
    let mut expected = vec![keys, keys, values];
    match scan.rule {
        Rule::Decay | Rule::Delta => expected.extend([count, count]),
        Rule::Selective { rates } => {
            let rates = &network.weights[rates.0];
            let fits = rates.columns() == key_width && rates.rows() == values;
            ensure!(fits, "{rates:?} should have {values} rows of {key_width}");
            expected.push(values);
        }
        Rule::Wkv { bonus } => {
            check_vector(network, Some(bonus), |values| values == count * key_width, count * key_width)?;
            expected.push(count * key_width);
        }
    }
    ensure!(inputs == expected, "its inputs have widths {inputs:?}, not {expected:?}");
    Ok(values)
}
