//! Mixers that keep a state of fixed size for each sequence, in place of a cache that grows.

mod checkpoint;
mod delta;
mod mamba;
mod rwkv;

use oxherd_graph::{Activation, Heads, ValueId, Weight, WeightId};

pub use delta::GatedDelta;
pub use mamba::{Mamba, Mamba2};
pub use rwkv::{BLENDS, ChannelMix, TimeMix, TokenShift};

use crate::{
    Error,
    keys::{MAX_HEAD_WIDTH, MAX_SIZE},
    loader::Loader,
};

/// Real convolutions have 4 taps.
pub const MAX_TAPS: usize = 256;

const INNER: &str = "ssm.inner_size";
const STATE: &str = "ssm.state_size";
const TAPS: &str = "ssm.conv_kernel";
/// The rank of Mamba's time steps. Its successors keep their number of heads here.
const RANK: &str = "ssm.time_step_rank";
const GROUPS: &str = "ssm.group_count";

/// The heads of a scan, of which several may share one query and one key.
#[derive(Clone, Copy)]
pub struct SharedHeads {
    pub heads: Heads,
    /// The number of queries, and of keys.
    pub groups: usize,
}

impl SharedHeads {
    fn new(model: &Loader) -> Result<Self, Error> {
        let inner = model.keys.size(INNER, MAX_SIZE)?;
        let count = divisor(model, RANK, inner, "inner columns")?;
        let key_width = model.keys.size(STATE, MAX_HEAD_WIDTH)?;
        let heads = Heads { count, key_width, value_width: inner / count };
        Ok(Self { heads, groups: divisor(model, GROUPS, count, "heads")? })
    }

    /// The width of all keys, and of all queries.
    pub fn keys(self) -> usize {
        self.groups * self.heads.key_width
    }

    /// The width of all values.
    pub fn values(self) -> usize {
        self.heads.count * self.heads.value_width
    }
}

/// A size that must divide `whole`.
fn divisor(model: &Loader, key: &str, whole: usize, what: &str) -> Result<usize, Error> {
    let size = model.keys.size(key, MAX_SIZE)?;
    if !whole.is_multiple_of(size) {
        return Err(Error::invalid(model.keys.name(key), size, format!("a divisor of the {whole} {what}")));
    }
    Ok(size)
}

/// Cuts a value into consecutive runs of columns.
fn split<const N: usize>(model: &mut Loader, x: ValueId, widths: [usize; N]) -> [ValueId; N] {
    let mut end = 0;
    widths.map(|width| {
        end += width;
        model.graph.columns(x, end - width..end)
    })
}

/// A vector of equal values, which every layer shares.
fn filled(model: &mut Loader, value: f32, len: usize) -> WeightId {
    model.graph.weight(Weight::from_values(format!("filled.{value}x{len}"), &[len], &vec![value; len]))
}

/// The short convolution and SiLU in front of a scan.
fn convolve(model: &mut Loader, x: ValueId, taps: usize) -> Result<ValueId, Error> {
    let width = model.graph.width(x);
    let taps = model.weight("ssm_conv1d.weight", &[taps, width])?;
    let bias = model.optional_weight("ssm_conv1d.bias", &[width])?;
    Ok(model.graph.convolve(x, taps, 1, bias, Some(Activation::Silu)))
}

/// Each head's time step, and the logarithm of its decay over that step at the rates `ssm_a`.
fn steps_and_decays(model: &mut Loader, x: ValueId, rates_shape: &[usize]) -> Result<[ValueId; 2], Error> {
    let bias = model.weight("ssm_dt.bias", &[model.graph.width(x)])?;
    let rates = model.weight("ssm_a", rates_shape)?;
    let biased = model.graph.affine(x, None, Some(bias));
    let steps = model.graph.activate(Activation::Softplus, biased);
    Ok([steps, model.graph.affine(steps, Some(rates), None)])
}
