//! What one more row costs, in tokens that the same time would otherwise give.

/// Before steps of several sizes have been seen, a row is taken to cost this share of a step of one.
const PRIOR: f32 = 0.15;

/// Means over recent steps, for a straight line through their rows and seconds.
#[derive(Default)]
pub struct Cost {
    steps: f32,
    rows: f32,
    rows_squared: f32,
    seconds: f32,
    rows_by_seconds: f32,
    tokens: f32,
    drafting: f32,
}

impl Cost {
    pub fn add(&mut self, rows: usize, tokens: usize, mut seconds: f32, drafting: f32) {
        let rows = rows as f32;
        if self.steps > 0.0 {
            // A step that lost its core says little about the next.
            seconds = seconds.min(2.0 * (self.seconds + self.slope() * (rows - self.rows).max(0.0)));
        }
        self.steps = (self.steps + 1.0).min(64.0);
        for (mean, value) in [
            (&mut self.rows, rows),
            (&mut self.rows_squared, rows * rows),
            (&mut self.seconds, seconds),
            (&mut self.rows_by_seconds, rows * seconds),
            (&mut self.tokens, tokens as f32),
            (&mut self.drafting, drafting.min(seconds)),
        ] {
            *mean += (value - *mean) / self.steps;
        }
    }

    /// The seconds of one more row, drawn towards the prior while the steps have been alike.
    fn slope(&self) -> f32 {
        const DOUBT: f32 = 0.5;
        let prior = PRIOR * self.seconds / (1.0 + PRIOR * (self.rows - 1.0));
        let covariance = self.rows_by_seconds - self.rows * self.seconds;
        ((covariance + DOUBT * prior) / (self.rows_squared - self.rows * self.rows + DOUBT)).max(0.0)
    }

    /// The tokens that generation gives in this time.
    pub fn of_time(&self, seconds: f32) -> f32 {
        if self.seconds > 0.0 { seconds * self.tokens / (self.seconds + self.drafting) } else { 0.0 }
    }

    /// The tokens that generation gives in the time of one more row. The limits keep both short and long
    /// steps coming, to be measured.
    pub fn of_row(&self) -> f32 {
        self.of_time(self.slope()).clamp(PRIOR, 0.9)
    }
}

#[cfg(test)]
mod tests {
    use super::Cost;

    /// After steps of these rows and tokens, on a device that takes 10 ms and then 2 ms a row.
    fn of_row(steps: &[(usize, usize)]) -> f32 {
        let mut cost = Cost::default();
        for &(rows, tokens) in steps.iter().cycle().take(600) {
            cost.add(rows, tokens, 0.010 + 0.002 * rows as f32, 0.0);
        }
        cost.of_row()
    }

    #[test]
    fn a_row_costs_more_as_steps_give_more() {
        // Ten tokens in 44 ms, and 48 in 116.
        assert!((of_row(&[(2, 1), (10, 9)]) - 2.0 * 10.0 / 44.0).abs() < 0.02);
        assert!((of_row(&[(16, 16), (32, 32)]) - 2.0 * 48.0 / 116.0).abs() < 0.02);
        assert!(of_row(&[(1, 1)]) < 0.2 && of_row(&[(32, 32)]) > 0.8);
    }
}
