//! Means with their standard errors, and quantiles.

/// A measured value and its standard error, which treats tokens or tasks as independent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The value.
    pub value: f64,
    /// Its standard error, or zero where there was only one observation.
    pub uncertainty: f64,
}

impl Estimate {
    pub(super) fn exp(self) -> Self {
        Self { value: self.value.exp(), uncertainty: self.value.exp() * self.uncertainty }
    }

    pub(super) fn sqrt(self) -> Self {
        let value = self.value.sqrt();
        Self { value, uncertainty: if value > 0.0 { self.uncertainty / (2.0 * value) } else { 0.0 } }
    }
}

/// A running mean and variance, by Welford's method.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mean {
    pub count: usize,
    mean: f64,
    /// The sum of squared distances from the mean.
    squares: f64,
}

impl Mean {
    pub fn add(&mut self, value: f64) {
        self.count += 1;
        let distance = value - self.mean;
        self.mean += distance / self.count as f64;
        self.squares += distance * (value - self.mean);
    }

    pub fn estimate(&self) -> Estimate {
        let count = self.count.max(2) as f64;
        Estimate { value: self.mean, uncertainty: (self.squares / count / (count - 1.0)).sqrt() }
    }
}

/// One value for each token.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    values: Vec<f32>,
    mean: Mean,
    squares: Mean,
}

impl Sample {
    pub(super) fn add(&mut self, value: f64) {
        self.values.push(value as f32);
        self.mean.add(value);
        self.squares.add(value * value);
    }

    /// The values, in the text's order.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// Their mean.
    pub fn mean(&self) -> Estimate {
        self.mean.estimate()
    }

    /// The root of their mean square.
    pub fn root_mean_square(&self) -> Estimate {
        self.squares.estimate().sqrt()
    }

    /// For each fraction from 0 to 1, the value that this share of them lie below, by linear interpolation.
    pub fn quantiles<const N: usize>(&self, fractions: [f64; N]) -> [f64; N] {
        let mut sorted = self.values.clone();
        sorted.sort_unstable_by(f32::total_cmp);
        fractions.map(|fraction| {
            let place = fraction.clamp(0.0, 1.0) * sorted.len().saturating_sub(1) as f64;
            let [low, high] = [place.floor(), place.ceil()]
                .map(|place| sorted.get(place as usize).map_or(f64::NAN, |&value| value.into()));
            low + (high - low) * place.fract()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_sample_gives_the_textbook_figures() {
        let mut sample = Sample::default();
        [4.0, 1.0, 7.0, 2.0].into_iter().for_each(|value| sample.add(value));
        assert_eq!(sample.mean(), Estimate { value: 3.5, uncertainty: (21.0_f64 / 12.0).sqrt() });
        assert_eq!(sample.root_mean_square().value, 17.5_f64.sqrt());
        assert_eq!(sample.quantiles([0.0, 0.25, 0.5, 1.0]), [1.0, 1.75, 3.0, 7.0]);
    }
}
