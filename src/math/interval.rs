//! The interquartile mean of some seeds, and its 95% interval, for tables and figures alike.

use std::f64::consts::FRAC_2_PI;

#[derive(Clone, Copy, serde::Serialize)]
pub(crate) struct Estimate {
    pub iqm: f64,
    #[serde(rename = "ci_low")]
    pub low: f64,
    #[serde(rename = "ci_high")]
    pub high: f64,
}

/// A single value has no interval, and so is both its ends.
pub(crate) fn estimate(values: &[f64]) -> Option<Estimate> {
    let (iqm, margin) = match values {
        [] => return None,
        [only] => (*only, 0.0),
        _ => Estimator::new(values.len()).iqm_and_margin(&mut values.to_vec()),
    };
    Some(Estimate { iqm, low: iqm - margin, high: iqm + margin })
}

/// The mean without the lowest and highest ⌊n/4⌋ values, as SciPy's `trim_mean(values, 0.25)`. It
/// leaves them sorted.
pub(crate) fn iqm(values: &mut [f64]) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let middle = &values[values.len() / 4..values.len() - values.len() / 4];
    middle.iter().sum::<f64>() / middle.len() as f64
}

/// For samples of one size, from two.
pub(crate) struct Estimator {
    /// How many values are left out at each end.
    trimmed: usize,
    /// What the deviation of the winsorised sample, and that of the whole one, are multiplied by.
    scales: [f64; 2],
}

impl Estimator {
    pub fn new(count: usize) -> Self {
        let scale = |kept: usize| {
            student_t_975(kept - 1) * ((count - 1) as f64 / (kept * (kept - 1)) as f64).sqrt()
        };
        let trimmed = count / 4;
        let kept = count - 2 * trimmed;
        // Of four values two are left, and their one degree of freedom would make the interval
        // several times as wide as that of three.
        let inner = if kept > 2 { scale(kept) } else { 0.0 };
        Self { trimmed, scales: [inner, scale(count)] }
    }

    /// The [`iqm`], and half the width of its interval.
    ///
    /// That is Tukey and McLaughlin's, but never narrower than Student's for the plain mean. Theirs
    /// alone shrinks to nothing when the middle seeds tie, as they do at a task's highest return.
    pub fn iqm_and_margin(&self, values: &mut [f64]) -> (f64, f64) {
        let iqm = iqm(values);
        let middle = &values[self.trimmed..values.len() - self.trimmed];
        let winsorised = values.iter().map(|x| x.max(middle[0]).min(middle[middle.len() - 1]));
        let (_, inner) = mean_and_deviation(winsorised);
        let (_, whole) = mean_and_deviation(values.iter().copied());
        (iqm, (self.scales[0] * inner).max(self.scales[1] * whole))
    }
}

/// The mean of `a - b`, and from two pairs on, half the width of Student's 95% interval for it.
pub(crate) fn paired_difference(a: &[f64], b: &[f64]) -> (f64, Option<f64>) {
    let differences = a.iter().zip(b).map(|(a, b)| a - b);
    let (pairs, (mean, deviation)) = (differences.len(), mean_and_deviation(differences));
    (mean, (pairs > 1).then(|| student_t_975(pairs - 1) * deviation / (pairs as f64).sqrt()))
}

/// The deviation is that of a sample, with n - 1.
pub(crate) fn mean_and_deviation(values: impl ExactSizeIterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, (values.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt())
}

/// The 97.5th percentile of Student's t, by bisecting its distribution function, which for whole
/// degrees of freedom is a finite series in θ = atan(t / √ν).
pub(crate) fn student_t_975(freedom: usize) -> f64 {
    let mass_within = |theta: f64| {
        let (sin, cos) = theta.sin_cos();
        let odd = freedom % 2;
        let (mut term, mut sum) = (if odd == 1 { cos } else { 1.0 }, 0.0);
        for power in (odd..freedom - 1).step_by(2) {
            sum += term;
            term *= cos * cos * (power + 1) as f64 / (power + 2) as f64;
        }
        if odd == 1 { FRAC_2_PI * (theta + sin * sum) } else { sin * sum }
    };
    let (mut low, mut high) = (0.0, std::f64::consts::FRAC_PI_2);
    for _ in 0..50 {
        let middle = (low + high) / 2.0;
        if mass_within(middle) < 0.95 { low = middle } else { high = middle }
    }
    (freedom as f64).sqrt() * low.tan()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_distr::{Exp1, StandardNormal};
    use rand_xoshiro::Xoshiro256PlusPlus as Random;

    use super::*;

    #[test]
    fn student_t_matches_the_tables() {
        for (freedom, expected) in
            [(1, 12.706), (2, 4.303), (3, 3.182), (4, 2.776), (9, 2.262), (100, 1.984)]
        {
            assert!((student_t_975(freedom) - expected).abs() < 1e-3, "{freedom}");
        }
    }

    #[test]
    fn pairs_cancel_what_they_have_in_common() {
        // The differences are 1, 2 and 3, so the standard error is 1 / √3.
        let (mean, margin) = paired_difference(&[101.0, -48.0, 3.0], &[100.0, -50.0, 0.0]);
        assert!(mean == 2.0 && (margin.unwrap() - 4.303 / 3f64.sqrt()).abs() < 1e-3);
        assert_eq!(paired_difference(&[1.0], &[3.0]), (-2.0, None));
    }

    #[test]
    fn the_interval_covers_the_true_iqm_of_normal_and_skewed_returns() {
        fn normal(random: &mut Random) -> f64 {
            random.sample(StandardNormal)
        }
        type Draw = fn(&mut Random) -> f64;
        let kinds: [(&str, Draw); 4] = [
            ("normal", normal),
            ("exponential", |random| random.sample(Exp1)),
            ("log-normal", |random| normal(random).exp()),
            ("a fifth fail", |random| normal(random) - 17.5 * f64::from(random.random_bool(0.2))),
        ];
        let random = &mut Random::seed_from_u64(0);
        for (name, sample) in kinds {
            let mut many = Vec::from_iter((0..400_000).map(|_| sample(random)));
            many.sort_by(f64::total_cmp);
            let truth = many[100_000..300_000].iter().sum::<f64>() / 200_000.0;
            for seeds in [3, 4, 5, 10] {
                let covers = |_: &usize| {
                    let found =
                        estimate(&Vec::from_iter((0..seeds).map(|_| sample(random)))).unwrap();
                    (found.low..=found.high).contains(&truth)
                };
                let share = (0..20_000).filter(covers).count() as f64 / 20_000.0;
                println!("{name}, {seeds} seeds: {share}");
                assert!((0.9..0.995).contains(&share), "{name}, {seeds} seeds: {share}");
            }
        }
    }
}
