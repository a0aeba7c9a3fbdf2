//! A mixture of experts.

use super::{Interpreter, activate, activated, best, gated};
use crate::{Activation, ExpertMatrix, Experts, Routing, Scoring};

impl Interpreter {
    pub(super) fn experts(&self, op: &Experts, x: &[f32], scores: &[f32]) -> Vec<Vec<f32>> {
        let (mut chosen, mut inner) = (Vec::new(), Vec::new());
        let mut sum = vec![0.0; self.network.weights[op.down.weight.0].matrix_rows()];
        for (expert, weight) in self.route(&op.routing, scores) {
            let project = |matrix: &ExpertMatrix, x: &[f32]| {
                // The product is linear, so its input can take the scale.
                let scale = self.element(matrix.scale, expert, 1.0);
                let x: Vec<f32> = x.iter().map(|&x| (scale * f64::from(x)) as f32).collect();
                self.project(matrix.weight, matrix.bias, matrix.of(expert), &x)
            };
            let up = project(&op.up, x);
            let hidden = match &op.gate {
                Some(gate) => gated(op.activation, &project(gate, x), &up),
                None => activated(op.activation, &up),
            };
            sum.iter_mut().zip(project(&op.down, &hidden)).for_each(|(sum, x)| *sum += weight * f64::from(x));
            chosen.push(expert as f32);
            inner.extend(hidden);
        }
        vec![sum.into_iter().map(|sum| sum as f32).collect(), chosen, inner]
    }

    fn route(&self, routing: &Routing, scores: &[f32]) -> Vec<(usize, f64)> {
        let scores = scores.iter().map(|&score| f64::from(score));
        let weights: Vec<f64> = match routing.scoring {
            Scoring::Sigmoid => scores.map(|score| activate(Activation::Sigmoid, score)).collect(),
            Scoring::Softmax => {
                let highest = scores.clone().fold(f64::MIN, f64::max);
                let shares = scores.map(|score| (score - highest).exp());
                let total: f64 = shares.clone().sum();
                shares.map(|share| share / total).collect()
            }
        };

        let mut ranks: Vec<f64> =
            weights.iter().enumerate().map(|(i, w)| w + self.element(routing.bias, i, 0.0)).collect();
        if let Some(groups) = routing.groups {
            let size = ranks.len() / groups.count;
            let rank = |group: &[f64]| best(group, groups.ranked_by).iter().map(|&i| group[i]).sum();
            let kept = best(&ranks.chunks(size).map(rank).collect::<Vec<f64>>(), groups.used);
            let dropped = ranks.chunks_mut(size).enumerate().filter(|(group, _)| !kept.contains(group));
            dropped.for_each(|(_, group)| group.fill(f64::NEG_INFINITY));
        }

        let chosen = best(&ranks, routing.used);
        let total =
            if routing.normalize { chosen.iter().map(|&i| weights[i]).sum::<f64>() + 1e-20 } else { 1.0 };
        chosen
            .into_iter()
            .map(|expert| (expert, weights[expert] / total * f64::from(routing.scale)))
            .collect()
    }
}
