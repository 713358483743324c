//! Running count, mean and sum of squared deviations, in f64.

use serde::{Deserialize, Serialize};

/// The moments of each column of the rows seen so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Moments {
    pub count: u64,
    pub mean: Vec<f64>,
    /// The sum of squared deviations from the mean.
    pub m2: Vec<f64>,
}

/// Of one column.
impl Default for Moments {
    fn default() -> Self {
        Self::new(1)
    }
}

impl Moments {
    pub fn new(columns: usize) -> Self {
        Self { count: 0, mean: vec![0.0; columns], m2: vec![0.0; columns] }
    }

    /// The moments of `rows`, in two passes, which stays exact under a large mean.
    pub fn of<T: Copy + Into<f64>>(rows: &[T], columns: usize) -> Self {
        let count = rows.len() / columns;
        if count == 0 {
            return Self::new(columns);
        }
        let mut mean = column_sums(rows, &vec![0.0; columns], |x| x);
        mean.iter_mut().for_each(|sum| *sum /= count as f64);
        let m2 = column_sums(rows, &mean, |x| x * x);
        Self { count: count as u64, mean, m2 }
    }

    /// With `d = mean_b - mean_a` and `n = n_a + n_b`:
    /// `mean = mean_a + d n_b / n` and `M2 = M2_a + M2_b + d² n_a n_b / n`.
    pub fn merge(&mut self, other: &Self) {
        if other.count == 0 {
            return;
        }
        let share = other.count as f64 / (self.count + other.count) as f64;
        for column in 0..self.mean.len() {
            let delta = other.mean[column] - self.mean[column];
            self.mean[column] += delta * share;
            self.m2[column] += other.m2[column] + delta * delta * self.count as f64 * share;
        }
        self.count += other.count;
    }

    /// Gives both columns the mean and the variance that their values have together.
    pub fn pool(&mut self, a: usize, b: usize) {
        let half = (self.mean[b] - self.mean[a]) / 2.0;
        let m2 = (self.m2[a] + self.m2[b]) / 2.0 + self.count as f64 * half * half;
        let mean = self.mean[a] + half;
        (self.mean[a], self.mean[b], self.m2[a], self.m2[b]) = (mean, mean, m2, m2);
    }

    /// The population variance; 1 before anything has been seen.
    pub fn variance(&self, column: usize) -> f64 {
        if self.count == 0 { 1.0 } else { self.m2[column] / self.count as f64 }
    }

    /// Whether the column has held nothing but 0 and 1. It goes by the variance, which is then
    /// `mean (1 - mean)`. Other numbers have that only by a coincidence of nine digits.
    pub fn is_binary(&self, column: usize) -> bool {
        let (mean, variance) = (self.mean[column], self.variance(column));
        // Near 1, the mean's own rounding is much of `1 - mean`.
        (variance - mean * (1.0 - mean)).abs() <= 1e-9 * mean && (mean < 1.0 || variance == 0.0)
    }
}

/// `Σ f(x - centre)` for each column. Several rows are summed abreast, so that narrow rows fill
/// SIMD lanes too.
fn column_sums<T: Copy + Into<f64>>(
    rows: &[T],
    centre: &[f64],
    f: impl Fn(f64) -> f64,
) -> Vec<f64> {
    let columns = centre.len();
    let centres = centre.repeat(32usize.div_ceil(columns));
    let mut sums = vec![0.0; centres.len()];
    for block in rows.chunks(centres.len()) {
        for ((sum, &x), centre) in sums.iter_mut().zip(block).zip(&centres) {
            *sum += f(x.into() - centre);
        }
    }
    (0..columns).map(|column| sums[column..].iter().step_by(columns).sum()).collect()
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::math::random::{Purpose, stream};

    #[test]
    fn moments_by_hand() {
        let moments = Moments::of(&[1.0f32, 10.0, 2.0, 10.0, 6.0, 10.0], 2);
        assert_eq!(moments, Moments { count: 3, mean: vec![3.0, 10.0], m2: vec![14.0, 0.0] });
    }

    #[test]
    fn a_binary_column_stays_one_through_a_long_run() {
        let (mut random, mut merged) = (stream(1, 0, Purpose::Actions), Moments::new(5));
        for round in 0..200_000 {
            let mut flag = |chance| f32::from(random.random_bool(chance));
            let once = f32::from(round == 7);
            let rows = [0; 3].map(|_| [flag(0.3), once, 1.0 - once, flag(0.5) * 0.99, once * 1e-9]);
            merged.merge(&Moments::of(rows.as_flattened(), 5));
            if round > 20 {
                let found = [0, 1, 2, 3, 4].map(|column| merged.is_binary(column));
                assert_eq!(found, [true, true, true, false, false], "{round}");
            }
        }
    }

    #[test]
    fn merged_moments_equal_pooled_ones_after_many_rounds() {
        for offset in [0.0, 1e6] {
            let mut random = stream(1, 0, Purpose::Actions);
            let (mut merged, mut pooled) = (Moments::new(3), Vec::<f32>::new());
            for round in 0..3000 {
                let drift = offset + round as f32 * 1e-3;
                let rows = random.random_range(0..40);
                let part: Vec<f32> =
                    (0..rows * 3).map(|_| drift + random.random::<f32>()).collect();
                merged.merge(&Moments::of(&part, 3));
                pooled.extend(part);
            }
            assert_eq!(merged.count as usize, pooled.len() / 3);
            for column in 0..3 {
                let values = || pooled[column..].iter().step_by(3).map(|&x| f64::from(x));
                let mean = values().sum::<f64>() / merged.count as f64;
                let variance =
                    values().map(|x| (x - mean).powi(2)).sum::<f64>() / merged.count as f64;
                assert!((merged.mean[column] - mean).abs() < 1e-7);
                assert!((merged.variance(column) / variance - 1.0).abs() < 1e-7);
            }
        }
    }
}
