//! What quantizing does to a model, for its user to read.

use oxherd_quant::DataType;

use crate::{Types, mix::OUTPUT};

/// What becomes of one tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// Its name.
    pub name: String,
    /// Its dimensions, with the length of a row first.
    pub shape: Vec<usize>,
    /// Its type in the input.
    pub before: DataType,
    /// The type that the mix or the user asks for.
    pub wanted: DataType,
    /// The type that it gets.
    pub data_type: DataType,
    /// Its size in the input.
    pub bytes_before: usize,
    /// Its size in the output.
    pub bytes: usize,
    /// Whether it misses the wanted type because it is quantized already, rather than for the length of its rows.
    pub kept: bool,
    /// Whether the importance matrix has nothing for it.
    pub overlooked: bool,
}

/// What becomes of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Each tensor, in the files' order.
    pub tensors: Vec<Change>,
    /// A sentence for each way in which the result differs from what was asked for.
    pub warnings: Vec<String>,
    /// Whether the model cannot be written without an importance matrix.
    pub needs_importance: bool,
}

impl Summary {
    pub(crate) fn new(types: &Types, tensors: Vec<Change>, needs_importance: bool) -> Self {
        let mut groups: Vec<(String, &str, usize)> = Vec::new();
        for Change { name, wanted, data_type, kept, overlooked, .. } in &tensors {
            let missed = (wanted != data_type).then(|| match kept {
                true => format!("left as {data_type}, which would otherwise be rounded a second time"),
                false => format!(
                    "{data_type} in place of {wanted}, which needs rows of a multiple of {}",
                    wanted.block_len()
                ),
            });
            let unweighted = overlooked.then(|| "no weights in the importance matrix".to_owned());
            for what in missed.into_iter().chain(unweighted) {
                match groups.iter_mut().find(|group| group.0 == what) {
                    Some(group) => group.2 += 1,
                    None => groups.push((what, name, 1)),
                }
            }
        }
        let sentence = |(what, first, count)| match count {
            1 => format!("{first}: {what}"),
            _ => format!("{first} and {} more: {what}", count - 1),
        };
        let mut warnings: Vec<_> = groups.into_iter().map(sentence).collect();
        let overruled =
            types.output.zip(types.embedding).is_some_and(|(output, embedding)| output != embedding);
        if (overruled || types.leave_output) && tensors.iter().all(|tensor| tensor.name != OUTPUT) {
            warnings.push(
                "the embedding is also the output matrix, so the option for the output has no effect".into(),
            );
        }
        Self { tensors, warnings, needs_importance }
    }

    /// The size of the tensors in the input, and in the output.
    pub fn bytes(&self) -> (u64, u64) {
        let sum = |size: fn(&Change) -> usize| self.tensors.iter().map(|tensor| size(tensor) as u64).sum();
        (sum(|tensor| tensor.bytes_before), sum(|tensor| tensor.bytes))
    }

    /// The output's mean size of a value.
    pub fn bits_per_weight(&self) -> f64 {
        let values: usize = self.tensors.iter().map(|tensor| tensor.shape.iter().product::<usize>()).sum();
        8.0 * self.bytes().1 as f64 / values as f64
    }
}
