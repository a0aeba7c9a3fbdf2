//! The ops that read state.

use std::iter;

use super::{Cell, Interpreter, activate, best, dot};
use crate::{
    Attention, Batch, Cache, Convolve, Encoding, Heads, Indexer, NGrams, PAGE, Rule, Scan, StateId,
    StateShape,
};

impl Interpreter {
    fn cell(&self, state: StateId, batch: &Batch, row: usize, place: usize) -> Cell {
        (state, batch.table(row, self.network.states[state.0].pool)[place / PAGE], place % PAGE)
    }

    fn cache(&self, state: StateId) -> Cache {
        match self.network.states[state.0].shape {
            StateShape::Cache(cache) => cache,
            _ => unreachable!("the builder checks the shape"),
        }
    }

    pub(super) fn store(&mut self, state: StateId, inputs: &[&[f32]], batch: &Batch, row: usize) {
        let cache = self.cache(state);
        let round = |encoding: Encoding, heads: &[f32]| -> Vec<f32> {
            heads.chunks(encoding.width).flat_map(|head| encoding.round(head)).collect()
        };
        let keys = round(cache.keys(), inputs[0]);
        let values = if cache.latent {
            keys.chunks(cache.heads.key_width)
                .flat_map(|key| &key[..cache.heads.value_width])
                .copied()
                .collect()
        } else {
            round(cache.values(), inputs[1])
        };
        self.cache.insert(self.cell(state, batch, row, batch.rows()[row].place as usize), [keys, values]);
    }

    /// The places that an indexer hides from a row, in order.
    pub(super) fn left_out(&self, op: Indexer, queries: &[f32], batch: &Batch, row: usize) -> Vec<usize> {
        let pool = self.network.pools[self.network.states[op.state.0].pool.0];
        let blocks = op.blocks(&batch.keys(row, pool));
        let places = |block: usize| block * op.block..(block + 1) * op.block;
        let score = |block| {
            let [key, _] = &self.cache[&self.cell(op.state, batch, row, places(block).end - 1)];
            queries.chunks(key.len()).fold(0.0, |sum, query| sum + dot(query, key).max(0.0))
        };
        let kept = best(&blocks.clone().map(score).collect::<Vec<f64>>(), op.kept);
        blocks.clone().filter(|block| !kept.contains(&(block - blocks.start))).flat_map(places).collect()
    }

    pub(super) fn attention(
        &self,
        op: &Attention,
        queries: &[f32],
        left_out: &[usize],
        batch: &Batch,
        row: usize,
    ) -> Vec<f32> {
        let (state, heads) = (self.network.states[op.state.0], self.cache(op.state).heads);
        let places = batch.keys(row, self.network.pools[state.pool.0]);
        let places: Vec<_> = places.filter(|place| left_out.binary_search(place).is_err()).collect();
        let places = places.iter().copied();
        let seen: Vec<_> =
            places.clone().map(|place| &self.cache[&self.cell(op.state, batch, row, place)]).collect();
        let group = queries.len() / heads.key_width / heads.count;

        let mut result = Vec::new();
        for (index, query) in queries.chunks(heads.key_width).enumerate() {
            let head = index / group;
            let score = |(place, [keys, _]): (usize, &&[Vec<f32>; 2])| {
                let offset = place as isize - batch.rows()[row].place as isize;
                let bias = op.bias.as_ref().map_or(0.0, |bias| bias.at(index, offset));
                dot(query, &keys[head * heads.key_width..]) * f64::from(op.scale) + f64::from(bias)
            };
            let mut scores: Vec<f64> = places.clone().zip(&seen).map(score).collect();
            scores.push(self.element(op.sinks, index, f64::NEG_INFINITY));
            let highest = scores.iter().copied().fold(f64::MIN, f64::max);
            let shares: Vec<f64> = scores.iter().map(|score| (score - highest).exp()).collect();
            let total: f64 = shares.iter().sum();
            for column in head * heads.value_width..(head + 1) * heads.value_width {
                let terms =
                    seen.iter().zip(&shares).map(|([_, values], share)| f64::from(values[column]) * share);
                result.push((terms.sum::<f64>() / total) as f32);
            }
        }
        result
    }

    /// Has `change` bring a row's slot up to date.
    fn with_slot<T>(
        &mut self,
        (state, size): (StateId, usize),
        batch: &Batch,
        row: usize,
        change: impl FnOnce(&Self, &mut Vec<f32>) -> T,
    ) -> T {
        let table = batch.table(row, self.network.states[state.0].pool);
        let stage = batch.stages(batch.owner(row)).position(|rows| rows.contains(&row)).unwrap_or_default();
        let (key, before) = ((state, table[stage]), (state, table[stage.saturating_sub(1)]));
        let kept = self.slots.get(&before).filter(|_| batch.rows()[row].place > 0).cloned();
        let mut slot = kept.unwrap_or_else(|| vec![0.0; size]);
        let result = change(self, &mut slot);
        self.slots.insert(key, slot);
        result
    }

    pub(super) fn n_grams(&mut self, state: StateId, op: &NGrams, batch: &Batch, row: usize) -> Vec<f32> {
        // This slot keeps the bits of every token so far.
        self.with_slot((state, 0), batch, row, |this, history| {
            let token = op.token(&batch.rows()[row]);
            let earlier = history.iter().rev().map(|x| x.to_bits()).take_while(|&token| token != op.boundary);
            let tokens = iter::once(token).chain(earlier).chain(iter::repeat(op.boundary));
            let terms: Vec<u64> = tokens
                .zip(&op.multipliers)
                .map(|(token, factor)| factor.wrapping_mul(token.into()))
                .collect();
            history.push(f32::from_bits(token));
            let rows = op.heads.iter().map(|head| {
                let hash = terms[..head.length].iter().fold(0, |hash, term| hash ^ term);
                this.weight_row(op.table, head.rows.start + (hash % head.rows.len() as u64) as usize)
            });
            rows.flatten().copied().collect()
        })
    }

    pub(super) fn convolve(&mut self, op: Convolve, x: &[f32], batch: &Batch, row: usize) -> Vec<f32> {
        let earlier_rows = (self.network.weights[op.taps.0].columns() - 1) * op.dilation;
        self.with_slot((op.state, earlier_rows * x.len()), batch, row, |this, history| {
            history.extend(x);
            let result = (0..x.len()).map(|i| {
                let column: Vec<f32> = history[i..].iter().step_by(op.dilation * x.len()).copied().collect();
                let sum = dot(this.weight_row(op.taps, i), &column) + this.element(op.bias, i, 0.0);
                op.activation.map_or(sum, |activation| activate(activation, sum)) as f32
            });
            let result = result.collect();
            history.drain(..x.len());
            result
        })
    }

    pub(super) fn scan(&mut self, op: Scan, inputs: &[&[f32]], batch: &Batch, row: usize) -> Vec<f32> {
        let Heads { count, key_width, value_width } = op.heads;
        self.with_slot((op.state, count * value_width * key_width), batch, row, |this, state| {
            // Each column of the values has a column of its head's matrix to itself.
            let columns = state.chunks_mut(key_width).enumerate();
            columns.map(|(column, state)| this.scan_column(op, inputs, column, state) as f32).collect()
        })
    }

    fn scan_column(&self, op: Scan, inputs: &[&[f32]], column: usize, state: &mut [f32]) -> f64 {
        let (width, head) = (op.heads.key_width, column / op.heads.value_width);
        let first = op.key_head(head, inputs[0].len() / width) * width;
        let (query, key) = (&inputs[0][first..][..width], &inputs[1][first..][..width]);
        let at = |input: usize, index: usize| f64::from(inputs[input][index]);
        let value = at(2, column);

        let log_decay = |i: usize| match op.rule {
            Rule::Decay | Rule::Delta => at(3, head),
            Rule::Selective { rates } => at(3, column) * f64::from(self.weight_row(rates, column)[i]),
            Rule::Wkv { .. } => at(3, head * width + i),
        };
        let written = match op.rule {
            Rule::Decay => at(4, head) * value,
            Rule::Delta => at(4, head) * (value - log_decay(0).exp() * dot(key, state)),
            Rule::Selective { .. } => at(3, column) * value,
            Rule::Wkv { .. } => value,
        };
        let before = dot(query, state);
        for (i, cell) in state.iter_mut().enumerate() {
            *cell = (log_decay(i).exp() * f64::from(*cell) + f64::from(key[i]) * written) as f32;
        }
        let Rule::Wkv { bonus } = op.rule else { return dot(query, state) };
        let bonus = |i: usize| {
            f64::from(query[i]) * self.element(Some(bonus), head * width + i, 0.0) * f64::from(key[i])
        };
        before + (0..width).map(bonus).sum::<f64>() * value
    }
}
