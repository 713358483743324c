//! The interquartile mean, and its bootstrap interval.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// Past a thousand runs the interval is narrow, and is not worth more than a moment.
fn resamples(runs: usize) -> usize {
    (50_000_000 / runs).clamp(5_000, 50_000)
}

#[derive(Clone, Copy, serde::Serialize)]
pub(crate) struct Estimate {
    pub iqm: f64,
    #[serde(rename = "ci_low")]
    pub low: f64,
    #[serde(rename = "ci_high")]
    pub high: f64,
}

/// The mean without the lowest and highest ⌊n/4⌋ values, as SciPy's `trim_mean(values, 0.25)`, and
/// its 95% percentile bootstrap interval. The same values, in any order, give the same interval.
pub(super) fn estimate(values: &[f64]) -> Option<Estimate> {
    let mut sorted = (!values.is_empty()).then(|| values.to_vec())?;
    sorted.sort_by(f64::total_cmp);
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut copies = vec![1; sorted.len()];
    let iqm = trimmed_mean(&sorted, &copies);
    if sorted.len() == 1 {
        return Some(Estimate { iqm, low: iqm, high: iqm });
    }
    let resample = |_| {
        copies.fill(0);
        (0..sorted.len()).for_each(|_| copies[rng.random_range(0..sorted.len())] += 1);
        trimmed_mean(&sorted, &copies)
    };
    let count = resamples(values.len());
    let mut means: Vec<f64> = (0..count).map(resample).collect();
    let [low, high] = [count / 40, count - 1 - count / 40]
        .map(|rank| *means.select_nth_unstable_by(rank, f64::total_cmp).1);
    Some(Estimate { iqm, low, high })
}

/// Of a sample that has each sorted value so many times, which spares sorting each resample.
fn trimmed_mean(sorted: &[f64], copies: &[usize]) -> f64 {
    let (first, last) = (sorted.len() / 4, sorted.len() - sorted.len() / 4);
    let (mut sum, mut rank) = (0.0, 0);
    for (value, copies) in sorted.iter().zip(copies) {
        sum += value * ((rank + copies).clamp(first, last) - rank.clamp(first, last)) as f64;
        rank += copies;
    }
    sum / (last - first) as f64
}
