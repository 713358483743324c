//! From runs' points to the lines and bands that are drawn.

use super::Band;
use crate::math::interval::{Estimator, mean_and_deviation};

pub(crate) type Points = Vec<(f64, f64)>;

/// A mean is taken at no more places than this, which is more than a picture has columns.
const MAX_GRID: usize = 20_000;

/// What is drawn for one line of the legend.
#[derive(Default)]
pub(crate) struct Aggregate {
    /// Where all its runs have data. Under [`Band::Ci95`] it is the interquartile mean.
    pub mean: Points,
    /// The band's half-width at each point of the mean. Empty for a single run.
    pub spread: Vec<f64>,
    /// Single runs where not all have data, so that no mean jumps as runs drop out.
    pub overhangs: Vec<Points>,
    /// In place of all those, for a line of dots.
    pub dots: Points,
}

/// Below 1, `amount` is the weight of a debiased exponential average, as in TensorBoard. From 1 it
/// is the number of points in a centred moving average, which narrows towards the ends.
pub(crate) fn smooth(points: &mut Points, amount: f64) {
    if amount > 0.0 && amount < 1.0 {
        let (mut sum, mut weight) = (0.0, 0.0);
        for (_, value) in points {
            (sum, weight) = (amount * sum + *value, amount * weight + 1.0);
            *value = sum / weight;
        }
    } else if amount > 1.0 {
        let mut sums = vec![0.0];
        points.iter().for_each(|(_, value)| sums.push(sums[sums.len() - 1] + value));
        let (window, count) = ((amount as usize).min(2 * points.len()), points.len());
        for (index, (_, value)) in points.iter_mut().enumerate() {
            let (start, end) =
                (index.saturating_sub(window / 2), count.min(index + window.div_ceil(2)));
            *value = (sums[end] - sums[start]) / (end - start) as f64;
        }
    }
}

/// Each run must have points, sorted by x.
pub(super) fn summarise(mut runs: Vec<Points>, band: Band) -> Aggregate {
    if runs.len() <= 1 {
        return Aggregate { mean: runs.pop().unwrap_or_default(), ..Aggregate::default() };
    }
    let start = runs.iter().map(|run| run[0].0).fold(f64::MIN, f64::max);
    let end = runs.iter().map(|run| run[run.len() - 1].0).fold(f64::MAX, f64::min);
    let mut grid: Vec<f64> =
        runs.iter().flatten().map(|point| point.0).filter(|x| (start..=end).contains(x)).collect();
    grid.sort_by(f64::total_cmp);
    grid.dedup();
    if grid.len() > MAX_GRID {
        grid = (0..MAX_GRID).map(|index| grid[index * (grid.len() - 1) / (MAX_GRID - 1)]).collect();
    }

    let (estimator, mut aggregate) = (Estimator::new(runs.len()), Aggregate::default());
    for x in grid {
        let mut values: Vec<f64> = runs.iter().map(|run| interpolate(run, x)).collect();
        let (mean, spread) = match band {
            Band::Std => mean_and_deviation(values.iter().copied()),
            Band::Ci95 => estimator.iqm_and_margin(&mut values),
        };
        aggregate.mean.push((x, mean));
        aggregate.spread.push(spread);
    }
    if start > end {
        aggregate.overhangs = runs;
        return aggregate;
    }
    for run in &runs {
        let before = &run[..run.partition_point(|point| point.0 < start)];
        let after = &run[run.partition_point(|point| point.0 <= end)..];
        aggregate.overhangs.push([before, &[(start, interpolate(run, start))]].concat());
        aggregate.overhangs.push([&[(end, interpolate(run, end))], after].concat());
    }
    aggregate.overhangs.retain(|points| points.len() > 1);
    aggregate
}

/// `x` must lie within the run.
pub(crate) fn interpolate(run: &Points, x: f64) -> f64 {
    let next = run.partition_point(|point| point.0 < x);
    let ((x0, y0), (x1, y1)) = (run[next.saturating_sub(1)], run[next]);
    if x1 == x { y1 } else { y0 + (y1 - y0) * (x - x0) / (x1 - x0) }
}

/// Keeps the first, lowest, highest and last point in each of `columns` across the points' range.
/// The line looks the same, and takes bounded time to draw.
pub(crate) fn thin(points: Points, columns: usize) -> Points {
    if points.len() <= 4 * columns {
        return points;
    }
    let (start, width) = (points[0].0, points[points.len() - 1].0 - points[0].0);
    let column = |point: &(f64, f64)| ((point.0 - start) / width * columns as f64) as usize;
    let extremes = |points: &[(f64, f64)]| {
        let by_value = |a: &usize, b: &usize| points[*a].1.total_cmp(&points[*b].1);
        let (lowest, highest) =
            ((0..points.len()).min_by(by_value), (0..points.len()).max_by(by_value));
        let mut kept = [0, lowest.unwrap_or(0), highest.unwrap_or(0), points.len() - 1];
        kept.sort_unstable();
        kept.map(|index| points[index])
    };
    points.chunk_by(|a, b| column(a) == column(b)).flat_map(extremes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_covers_what_all_runs_cover() {
        let runs = vec![
            vec![(0.0, 0.0), (2.0, 4.0), (3.0, 9.0)],
            vec![(0.0, 2.0), (1.0, 6.0), (2.0, 4.0)],
        ];
        let std = summarise(runs.clone(), Band::Std);
        assert_eq!(std.mean, [(0.0, 1.0), (1.0, 4.0), (2.0, 4.0)]);
        assert_eq!(std.spread, [2f64.sqrt(), 8f64.sqrt(), 0.0]);
        assert_eq!(std.overhangs, [[(2.0, 4.0), (3.0, 9.0)]]);
        assert!((summarise(runs, Band::Ci95).spread[0] - 12.706).abs() < 1e-3);
    }

    #[test]
    fn a_band_is_the_interval_of_a_table() {
        let values = [3.0, 100.0, 1.0, 4.0, 2.0];
        let drawn = summarise(values.map(|value| vec![(0.0, value)]).into(), Band::Ci95);
        let table = crate::math::interval::estimate(&values).unwrap();
        assert_eq!((drawn.mean[0].1, 3.0 + drawn.spread[0]), (3.0, table.high));
    }

    #[test]
    fn smoothing_by_hand() {
        for (amount, expected) in
            [(0.0, [0.0, 3.0, 9.0]), (0.5, [0.0, 2.0, 6.0]), (3.0, [1.5, 4.0, 6.0])]
        {
            let mut points = vec![(0.0, 0.0), (1.0, 3.0), (2.0, 9.0)];
            smooth(&mut points, amount);
            assert_eq!(points.iter().map(|point| point.1).collect::<Vec<_>>(), expected);
        }
    }
}
