use oxherd_graph::{Norm, NormKind, ValueId};

use crate::{Error, loader::Loader};

/// A norm, over a whole row or over each head.
#[derive(Clone, Copy)]
pub struct Normalization {
    pub kind: NormKind,
    pub epsilon: f32,
}

impl Normalization {
    pub fn rms(model: &Loader) -> Result<Self, Error> {
        Self::from_key(model, NormKind::Rms, "attention.layer_norm_rms_epsilon")
    }

    pub fn layer(model: &Loader) -> Result<Self, Error> {
        Self::from_key(model, NormKind::Layer, "attention.layer_norm_epsilon")
    }

    fn from_key(model: &Loader, kind: NormKind, key: &str) -> Result<Self, Error> {
        let epsilon: f32 = model.keys.require(key)?;
        if !(epsilon.is_finite() && epsilon >= 0.0) {
            return Err(Error::invalid(model.keys.name(key), epsilon, "a finite number, zero or above"));
        }
        Ok(Self { kind, epsilon })
    }

    /// Over the whole row, with `NAME.weight`. A layer norm adds `NAME.bias` where the model has one.
    pub fn apply(self, model: &mut Loader, x: ValueId, name: &str) -> Result<ValueId, Error> {
        self.per_head(model, x, name, model.graph.width(x))
    }

    /// Over each run of `width` columns, all of which share the weight.
    pub fn per_head(
        self,
        model: &mut Loader,
        x: ValueId,
        name: &str,
        width: usize,
    ) -> Result<ValueId, Error> {
        let weight = Some(model.weight(&format!("{name}.weight"), &[width])?);
        let bias = match self.kind {
            NormKind::Layer => model.optional_weight(&format!("{name}.bias"), &[width])?,
            NormKind::Rms => None,
        };
        Ok(model.graph.norm(x, Norm { weight, bias, ..self.op(width) }))
    }

    /// Over each run of `width` columns, with no weight.
    pub fn weightless(self, model: &mut Loader, x: ValueId, width: usize) -> ValueId {
        model.graph.norm(x, self.op(width))
    }

    /// The op, with no weight or bias yet.
    pub fn op(self, width: usize) -> Norm {
        Norm { kind: self.kind, width, epsilon: self.epsilon, weight: None, bias: None }
    }
}
