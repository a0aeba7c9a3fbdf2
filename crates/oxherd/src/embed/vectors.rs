//! Scales and compares results.

use std::num::NonZeroU8;

/// How a result is scaled. A vector of zeros stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Normalization {
    /// It is not.
    None,
    /// The largest magnitude becomes 32,760, so that the values round to 16-bit integers.
    Int16,
    /// The p-norm of this order becomes one.
    Norm(NonZeroU8),
}

impl Normalization {
    /// Unit length.
    pub const EUCLIDEAN: Self = Self::Norm(NonZeroU8::new(2).unwrap());

    pub(super) fn apply(self, vector: &mut [f32]) {
        let largest = f64::from(vector.iter().fold(0.0, |largest, value| value.abs().max(largest)));
        let divisor = match self {
            Self::None => return,
            _ if largest == 0.0 => return,
            Self::Int16 => largest / 32760.0,
            Self::EUCLIDEAN => dot(vector, vector).sqrt(),
            Self::Norm(order) => {
                // Relative to the largest value, no power overflows.
                let power = |&value: &f32| (f64::from(value.abs()) / largest).powi(order.get().into());
                largest * vector.iter().map(power).sum::<f64>().powf(f64::from(order.get()).recip())
            }
        };
        vector.iter_mut().for_each(|value| *value = (f64::from(*value) / divisor) as f32);
    }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// The cosine of the angle between two vectors, or zero if one of them is all zeros.
pub fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let lengths = (dot(a, a) * dot(b, b)).sqrt();
    if lengths == 0.0 { 0.0 } else { (dot(a, b) / lengths) as f32 }
}

/// Each score with its index, from highest to lowest. Equal scores keep their order.
pub fn best_first(scores: impl IntoIterator<Item = f32>) -> Vec<(usize, f32)> {
    let mut ranking: Vec<_> = scores.into_iter().enumerate().collect();
    ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranking
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_normalization_scales_as_defined() {
        let order = |order: u8| Normalization::Norm(order.try_into().unwrap());
        for (normalization, expected) in [
            (Normalization::None, [3e3, -4e3]),
            (Normalization::Int16, [24570.0, -32760.0]),
            (order(1), [3.0 / 7.0, -4.0 / 7.0]),
            (order(2), [0.6, -0.8]),
            (order(255), [0.75, -1.0]),
        ] {
            let (mut vector, mut zeros) = ([3e3, -4e3], [0.0; 2]);
            normalization.apply(&mut vector);
            normalization.apply(&mut zeros);
            assert_eq!((vector, zeros), (expected, [0.0; 2]), "{normalization:?}");
        }
        assert_eq!([cosine(&[3.0, 4.0], &[0.0, -2.0]), cosine(&[1.0], &[0.0])], [-0.8, 0.0]);
    }
}
