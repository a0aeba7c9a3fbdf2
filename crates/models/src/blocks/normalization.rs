use oxherd_graph::{Norm, NormKind, ValueId};

use crate::{Error, loader::Loader};

/// A norm over a whole row, with a learned weight.
#[derive(Clone, Copy)]
pub struct Normalization {
    pub kind: NormKind,
    pub epsilon: f32,
}

impl Normalization {
    pub fn rms(model: &Loader) -> Result<Self, Error> {
        let key = "attention.layer_norm_rms_epsilon";
        let epsilon: f32 = model.keys.require(key)?;
        if !(epsilon.is_finite() && epsilon >= 0.0) {
            return Err(Error::invalid(model.keys.name(key), epsilon, "a finite number, zero or above"));
        }
        Ok(Self { kind: NormKind::Rms, epsilon })
    }

    pub fn apply(self, model: &mut Loader, x: ValueId, name: &str) -> Result<ValueId, Error> {
        let (Self { kind, epsilon }, width) = (self, model.graph.width(x));
        let weight = Some(model.weight(&format!("{name}.weight"), &[width])?);
        Ok(model.graph.norm(x, Norm { kind, width, epsilon, weight, bias: None }))
    }
}
