//! Which of a model's tensors may be rounded, by what its graphs do with them.

use std::collections::{HashMap, HashSet};

use oxherd_gguf::{Metadata, Tensor};
use oxherd_graph::{Key, Network, Op, Role, Weight};

use crate::{
    Error, RotaryOverrides, TensorRequest, Tensors, architectures, loader,
    tensors::{Supplied, Supply},
};

/// The ends of the names of matrices and tables that are too sensitive to round: routers, whose rounding would
/// change their choice, token types, and the narrow pairs that give RWKV's blends and decays.
const EXACT: [&str; 7] = [
    "ffn_gate_inp.weight",
    "ffn_gate_inp_shexp.weight",
    "token_types.weight",
    "time_mix_w1.weight",
    "time_mix_w2.weight",
    "time_mix_decay_w1.weight",
    "time_mix_decay_w2.weight",
];
/// These keep the precision that they have: a product that every layer of Gemma 4 reads, and those by which an
/// indexer chooses keys.
const KEPT: [&str; 3] = ["per_layer_model_proj.weight", "indexer.q_proj.weight", "indexer.k_proj.weight"];
/// A matrix that reaches the graph in parts, under their names.
const CUT_UP: &str = "attn_kv_b.weight";

/// What a graph does with a weight.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    /// A table of positions counts as a vector.
    pub role: Role,
    /// Whether it multiplies columns, as a norm's weight does.
    pub multiplies: bool,
}

/// The use of each weight, by its name.
pub(crate) fn uses(network: &Network) -> HashMap<&str, Use> {
    let mut uses = HashMap::new();
    for node in network.graphs().iter().flat_map(|graph| &graph.nodes) {
        let positions = matches!(node.op, Op::LookUp { key: Key::Position, .. });
        let multiplier = match &node.op {
            Op::Norm(norm) => norm.weight,
            Op::Affine { scale, .. } => *scale,
            _ => None,
        };
        node.op.weights(|id, role| {
            let role = if positions { Role::Vector } else { role };
            uses.insert(
                network.weights()[id.0].name.as_str(),
                Use { role, multiplies: multiplier == Some(id) },
            );
        });
    }
    uses
}

/// Whether a tensor needs F32. It has no role if it is folded into something else at load.
pub(crate) fn is_exact(name: &str, shape: &[usize], role: Option<Role>) -> bool {
    shape.iter().filter(|&&size| size > 1).count() < 2
        || !(matches!(role, Some(Role::Matrix | Role::Table)) || name.ends_with(CUT_UP))
        || EXACT.iter().any(|end| name.ends_with(end))
}

/// Whether a tensor that does not need F32 keeps its type all the same, when a model is quantized.
pub(crate) fn keeps_its_type(name: &str) -> bool {
    KEPT.iter().any(|end| name.ends_with(end))
}

/// Whether each of a file's tensors may be quantized. It fails for a model that cannot be built.
///
/// A tensor that the model skips, such as one of a layer that drafts tokens, goes by its like in another layer.
pub fn quantizable(metadata: &Metadata, tensors: &[Tensor]) -> Result<Vec<bool>, Error> {
    let architecture = architectures::named(metadata.require("general.architecture")?)?;
    let mut supply = Noting { supply: Supplied::new(Tensors::File(tensors)), taken: HashSet::new() };
    let model = loader::load(architecture, metadata, &mut supply, &RotaryOverrides::default())?;
    let uses = uses(&model.network);
    let role = |name: &str| uses.get(name).map(|found| found.role);
    let kind = |name: &str| name.split('.').filter(|part| part.parse::<usize>().is_err()).collect::<String>();
    let by_kind: HashMap<_, _> = supply.taken.iter().map(|name| (kind(name), role(name))).collect();
    let each = tensors.iter().map(|Tensor { name, shape, .. }| {
        let role = match supply.taken.contains(name) {
            true => role(name),
            false => {
                by_kind.get(&kind(name)).copied().unwrap_or(name.ends_with(".weight").then_some(Role::Matrix))
            }
        };
        !is_exact(name, shape, role) && !keeps_its_type(name)
    });
    Ok(each.collect())
}

/// Notes which tensors a model takes.
struct Noting<'a> {
    supply: Supplied<'a>,
    taken: HashSet<String>,
}

impl Supply for Noting<'_> {
    fn take(&mut self, request: &TensorRequest) -> Option<Weight> {
        self.supply.take(request).inspect(|_| {
            self.taken.insert(request.name.clone());
        })
    }

    fn left(&self) -> Vec<&str> {
        self.supply.left()
    }
}
