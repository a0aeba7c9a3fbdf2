//! The mixture-of-experts feed-forward.

use oxherd_graph::{Activation, ExpertGroups, ExpertMatrix, Experts, Routing, Scoring, ValueId};

use super::{Block, FeedForward};
use crate::{
    Error,
    checkpoint::{Mapping, ROWS, Source},
    keys::Keys,
    loader::Loader,
};

/// Far above any real model, and low enough that no product of three sizes overflows.
pub const MAX_EXPERTS: usize = 1 << 14;

/// Routed experts, and the shared one that every row goes through.
#[derive(Clone, Copy)]
pub struct MixtureOfExperts {
    pub count: usize,
    /// The inner width of a routed expert.
    pub width: usize,
    pub activation: Activation,
    /// Its vectors are filled in from the layer's tensors.
    pub routing: Routing,
    pub shared: Option<SharedExpert>,
}

/// A gated feed-forward beside the routed experts. Several shared experts are one wide one.
#[derive(Clone, Copy)]
pub struct SharedExpert {
    pub width: usize,
    /// Whether it is weighed by the sigmoid of a score of its own, as in Qwen.
    pub weighed: bool,
}

impl MixtureOfExperts {
    /// Softmax routing whose chosen weights sum to one, unless the keys say otherwise, and no shared expert.
    pub fn new(model: &Loader, layer: usize, activation: Activation) -> Result<Self, Error> {
        let keys = model.keys;
        let count = keys.size("expert_count", MAX_EXPERTS)?;
        let scale = "expert_weights_scale";
        // Zero stands for no scale.
        let scale = if keys.get::<f32>(scale)? == Some(0.0) { None } else { keys.positive(scale)? };
        let scoring = match keys.get::<u32>("expert_gating_func")? {
            None | Some(0 | 1) => Scoring::Softmax,
            Some(2) => Scoring::Sigmoid,
            Some(other) => {
                return Err(Error::unsupported(
                    keys.name("expert_gating_func"),
                    format!("gating function {other}"),
                ));
            }
        };
        let routing = Routing {
            scoring,
            groups: groups(keys, count, scoring)?,
            normalize: keys.get("expert_weights_norm")?.unwrap_or(true),
            scale: scale.unwrap_or(1.0) as f32,
            ..Routing::softmax(keys.size("expert_used_count", count)?)
        };
        let width = match keys.optional_layer_size("expert_feed_forward_length", layer)? {
            Some(width) => width,
            None => keys.layer_size("feed_forward_length", layer)?,
        };
        Ok(Self { count, width, activation, routing, shared: None })
    }

    /// The weighted sum of the routed experts, for a router that reads an input of its own.
    pub fn routed(&self, model: &mut Loader, x: ValueId, router_input: ValueId) -> Result<ValueId, Error> {
        let (outer, &Self { count, width, activation, .. }) = (model.graph.width(x), self);
        let scores = model.linear(router_input, "ffn_gate_inp", count)?;
        let [gate, up] = match model.optional_tensor("ffn_gate_up_exps.weight", &[outer, 2 * width, count])? {
            Some(mut both) => {
                both.shape = vec![outer, width, 2 * count];
                let weight = model.graph.weight(both);
                let bias = model.optional_weight("ffn_gate_up_exps.bias", &[2 * width, count])?;
                let scale = model.optional_weight("ffn_gate_up_exps.scale", &[count])?;
                [0, 1].map(|index| ExpertMatrix { weight, scale, bias, stacked: 2, index })
            }
            None => [
                model.experts("ffn_gate_exps", [outer, width, count])?,
                model.experts("ffn_up_exps", [outer, width, count])?,
            ],
        };
        let down = model.experts("ffn_down_exps", [width, outer, count])?;
        let routing = Routing { bias: model.optional_weight("exp_probs_b.bias", &[count])?, ..self.routing };
        Ok(model.graph.experts(x, scores, Experts { routing, gate: Some(gate), up, down, activation }))
    }
}

impl Block for MixtureOfExperts {
    fn apply(&self, model: &mut Loader, x: ValueId) -> Result<ValueId, Error> {
        let routed = self.routed(model, x, x)?;
        let Some(SharedExpert { width, weighed }) = self.shared else { return Ok(routed) };
        let shared = FeedForward { suffix: "_shexp", ..FeedForward::of_width(width, self.activation) };
        let mut shared = shared.apply(model, x)?;
        if weighed {
            let score = model.linear(x, "ffn_gate_inp_shexp", 1)?;
            let weight = model.graph.activate(Activation::Sigmoid, score);
            shared = model.graph.multiply(shared, weight);
        }
        Ok(model.graph.add(routed, shared))
    }
}

fn groups(keys: Keys, experts: usize, scoring: Scoring) -> Result<Option<ExpertGroups>, Error> {
    let Some(count) = keys.get::<usize>("expert_group_count")?.filter(|&count| count > 1) else {
        return Ok(None);
    };
    if !experts.is_multiple_of(count) {
        let expected = format!("a divisor of the {experts} experts");
        return Err(Error::invalid(keys.name("expert_group_count"), count, expected));
    }
    // DeepSeek-V2, which has the softmax, was trained to rank a group by its best expert, and V3 by its best two.
    let ranked_by = if scoring == Scoring::Softmax { 1 } else { 2 };
    Ok(Some(ExpertGroups { count, used: keys.size("expert_group_used_count", count)?, ranked_by }))
}

/// How many experts a checkpoint has, and of what inner width.
#[derive(Clone, Copy)]
pub struct ExpertSizes {
    pub count: usize,
    pub used: usize,
    pub width: usize,
}

impl Mapping {
    /// Sets the keys of the experts' sizes.
    pub fn expert_sizes(&mut self, sizes: ExpertSizes) {
        self.set("expert_count", sizes.count as u32);
        self.set("expert_used_count", sizes.used as u32);
        self.set("expert_feed_forward_length", sizes.width as u32);
    }

    /// The sizes, router and routed experts of a layer's `mlp`, under transformers' usual names.
    pub fn experts(&mut self, sizes: ExpertSizes) {
        self.experts_named(sizes, "mlp", ["gate_proj", "up_proj", "down_proj"]);
    }

    /// Like [`experts`](Self::experts), for other names of the module and of an expert's gate, up and down.
    /// A checkpoint has a tensor for each expert, or else all of them fused, as transformers holds them.
    pub fn experts_named(&mut self, sizes: ExpertSizes, module: &str, parts: [&str; 3]) {
        self.expert_sizes(sizes);
        let stored = |name: &str| {
            let [named, usual] = [module, "mlp"].map(|module| format!("model.layers.#.{module}.{name}"));
            Source::stored(named).or(Source::stored(usual))
        };
        self.tensor("blk.#.ffn_gate_inp.weight", stored("gate.weight"));
        let ExpertSizes { count, width, .. } = sizes;
        let half = |start| stored("experts.gate_up_proj").take(ROWS, 2 * width, start..start + width);
        let fused = [("gate", half(0)), ("up", half(width)), ("down", stored("experts.down_proj"))];
        for ((name, fused), part) in fused.into_iter().zip(parts) {
            let each = Source::stored(format!("model.layers.#.{module}.experts.*.{part}.weight"));
            self.tensor(&format!("blk.#.ffn_{name}_exps.weight"), fused.or(each.stack(count)));
        }
    }

    /// The shared expert, which is `module` within a layer's `mlp`, and the score that may weigh it.
    pub fn shared_expert(&mut self, module: &str, bias: bool) {
        for part in ["gate", "up", "down"] {
            let stored = format!("model.layers.#.mlp.{module}.{part}_proj");
            self.linear(&format!("blk.#.ffn_{part}_shexp"), &stored, bias);
        }
        self.weight("blk.#.ffn_gate_inp_shexp", &format!("model.layers.#.mlp.{module}_gate"));
    }
}
