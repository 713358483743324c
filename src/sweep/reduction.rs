//! A run's curve as one number.

use crate::plot::curve::Point;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reduction {
    Last,
    /// The mean of the values in this share of the steps, at the end.
    LastShare(f64),
    /// The same for so many steps.
    LastSteps(u64),
    /// The area under the curve, by trapezoids, over the steps that it spans.
    Area,
}

impl Reduction {
    pub(super) fn of(self, points: &[Point]) -> Option<f64> {
        let (first, last) = (points.first()?, points.last()?);
        let mean_of_last = |steps: f64| {
            let before =
                points[..points.len() - 1].partition_point(|point| point.step <= last.step - steps);
            points[before..].iter().map(|point| point.value).sum::<f64>()
                / (points.len() - before) as f64
        };
        Some(match self {
            Self::LastShare(share) => mean_of_last(share * last.step),
            Self::LastSteps(steps) => mean_of_last(steps as f64),
            Self::Area if last.step > first.step => {
                let area = |[a, b]: &[Point; 2]| (b.step - a.step) * (a.value + b.value) / 2.0;
                points.array_windows().map(area).sum::<f64>() / (last.step - first.step)
            }
            Self::Area | Self::Last => last.value,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Reduction::*;
    use super::*;

    #[test]
    fn each_reduction_by_hand() {
        let points = [(10.0, 0.0), (20.0, 4.0), (80.0, 6.0), (90.0, 2.0), (100.0, 1.0)]
            .map(|(step, value)| Point { step, seconds: None, value });
        let reductions = [Last, LastShare(0.2), LastSteps(21), LastSteps(500), Area];
        let area = (20.0 + 300.0 + 40.0 + 15.0) / 90.0;
        assert_eq!(
            reductions.map(|reduction| reduction.of(&points)),
            [1.0, 1.5, 3.0, 2.6, area].map(Some)
        );
        assert_eq!(reductions.map(|reduction| reduction.of(&points[1..2])), [Some(4.0); 5]);
        assert_eq!(Area.of(&[]), None);
    }
}
