//! What rounds report, summed until it becomes a progress line of the log.

use crate::math::moments::Moments;
use crate::workers::episodes::Finished;

/// A phase of a round. Times are seconds, from the round's start.
pub(crate) struct Span {
    /// None for the part of an algorithm that is not in a worker.
    pub worker: Option<usize>,
    pub name: &'static str,
    pub start: f64,
    pub seconds: f64,
}

/// One column of the line, and how rounds and workers add up in it.
pub(crate) enum Metric {
    Mean {
        sum: f64,
        count: usize,
    },
    /// The last that was given.
    Latest(f64),
    /// `1 - Var[errors] / Var[targets]`.
    ExplainedVariance {
        errors: Moments,
        targets: Moments,
    },
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub episodes: Finished,
    pub spans: Vec<Span>,
    columns: Vec<(&'static str, Metric)>,
}

impl Metrics {
    /// Columns are in the order of their first mention.
    pub fn add(&mut self, name: &'static str, new: Metric) {
        use Metric::*;
        match (self.columns.iter_mut().find(|(known, _)| *known == name), new) {
            (Some((_, Mean { sum, count })), Mean { sum: more, count: of }) => {
                (*sum, *count) = (*sum + more, *count + of);
            }
            (
                Some((_, ExplainedVariance { errors, targets })),
                ExplainedVariance { errors: e, targets: t },
            ) => {
                errors.merge(&e);
                targets.merge(&t);
            }
            (Some((_, old)), new) => *old = new,
            (None, new) => self.columns.push((name, new)),
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.episodes.merge(&later.episodes);
        self.spans.extend(later.spans);
        later.columns.into_iter().for_each(|(name, metric)| self.add(name, metric));
    }

    /// The algorithm's own, without those that have no value.
    pub fn columns(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let value = |metric: &Metric| match metric {
            Metric::Mean { sum, count } => (*count > 0).then(|| sum / *count as f64),
            Metric::Latest(value) => Some(*value),
            Metric::ExplainedVariance { errors, targets } => {
                (targets.m2[0] > 0.0).then(|| 1.0 - errors.m2[0] / targets.m2[0])
            }
        };
        self.columns.iter().filter_map(move |(name, metric)| Some((*name, value(metric)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_adds_up_in_its_own_way() {
        let mut metrics = Metrics::default();
        for (sum, count, errors, targets) in
            [(1.0, 1, [0.0f32, 1.0], [0.0f32, 4.0]), (9.0, 4, [1.0, 0.0], [4.0, 0.0])]
        {
            metrics.add("mean", Metric::Mean { sum, count });
            metrics.add("never", Metric::Mean { sum: 0.0, count: 0 });
            metrics.add("latest", Metric::Latest(sum));
            let [errors, targets] = [errors, targets].map(|values| Moments::of(&values, 1));
            metrics.add("explained", Metric::ExplainedVariance { errors, targets });
        }
        let columns: Vec<_> = metrics.columns().collect();
        assert_eq!(columns, [("mean", 2.0), ("latest", 9.0), ("explained", 1.0 - 1.0 / 16.0)]);
    }
}
