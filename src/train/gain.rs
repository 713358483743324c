//! Whether a run ended better than it began, by the episodes that it trained on.

use serde::Serialize;

use crate::math::interval::student_t_975;
use crate::math::moments::Moments;
use crate::run::checkpoint::Record;

/// A run's first episodes are those of its rounds until there are so many,
const FIRST_EPISODES: u64 = 30;
/// or until this share of it is over and there are enough to compare.
const FIRST_SHARE: f64 = 0.05;
const ENOUGH: u64 = 5;

/// Counts the `returns` of a round that began at this `share` of the run. It comes before they are
/// among the recent ones.
pub(super) fn count(record: &mut Record, returns: &[f64], share: f64) {
    let (count, mean, m2) = record.first;
    // A stored run may have had episodes that nothing counted.
    let is_whole = record.later == 0 && (count > 0 || record.recent.is_empty());
    if is_whole && (count < ENOUGH || count < FIRST_EPISODES && share < FIRST_SHARE) {
        let mut first = Moments { count, mean: vec![mean], m2: vec![m2] };
        first.merge(&Moments::of(returns, 1));
        record.first = (first.count, first.mean[0], first.m2[0]);
    } else {
        record.later += returns.len() as u64;
    }
}

/// The returns of some episodes.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Sample {
    pub episodes: u64,
    pub return_mean: f64,
    #[serde(skip)]
    m2: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Gain {
    pub first: Sample,
    /// Of other episodes than the first, if there were any.
    pub last: Option<Sample>,
    /// Half the width of the 95% interval of their difference, if there are enough of both.
    pub margin: Option<f64>,
}

impl Gain {
    pub(super) fn of(record: &Record) -> Option<Self> {
        let (episodes, return_mean, m2) = record.first;
        let first = (episodes > 0).then_some(Sample { episodes, return_mean, m2 })?;
        // In a short run, the recent episodes reach back to its start.
        let wanted = (record.later / 4).max(2 * ENOUGH).min(record.later) as usize;
        let returns = Vec::from_iter(record.recent.iter().rev().take(wanted).copied());
        let Moments { count, mean, m2 } = Moments::of(&returns, 1);
        let last = (count > 0).then(|| Sample { episodes: count, return_mean: mean[0], m2: m2[0] });
        Some(Self { first, last, margin: last.and_then(|last| margin([first, last])) })
    }
}

/// By Welch's test, with the degrees of freedom of the smaller sample, which errs on the wide side.
fn margin(samples: [Sample; 2]) -> Option<f64> {
    let fewest = samples[0].episodes.min(samples[1].episodes);
    let quantile = student_t_975(Some(fewest).filter(|&fewest| fewest >= ENOUGH)? as usize - 1);
    let of_mean =
        |sample: &Sample| sample.m2 / (sample.episodes - 1) as f64 / sample.episodes as f64;
    Some(quantile * samples.iter().map(of_mean).sum::<f64>().sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::train::best::remember;

    /// After rounds with these returns, each a tenth of the run.
    fn after(mut record: Record, rounds: &[&[f64]]) -> Option<Gain> {
        for (index, returns) in rounds.iter().enumerate() {
            count(&mut record, returns, index as f64 / 10.0);
            remember(&mut record, returns);
        }
        Gain::of(&record)
    }

    #[test]
    fn the_first_episodes_are_compared_with_others_by_students_interval() {
        let rounds: [&[f64]; 4] = [&[1.0, 2.0], &[], &[3.0, 4.0, 5.0], &[2.0, 4.0, 6.0, 8.0, 10.0]];
        let Gain { first, last, margin } = after(Record::default(), &rounds).unwrap();
        assert_eq!([first.return_mean, last.unwrap().return_mean], [3.0, 6.0]);
        // The means' variances are 0.5 and 2, and the table has 2.776 for four degrees of freedom.
        assert!((margin.unwrap() - 2.776 * 2.5f64.sqrt()).abs() < 0.005, "{margin:?}");
        assert!(after(Record::default(), &rounds[..3]).unwrap().last.is_none());
        assert!(after(Record::default(), &[rounds[3], rounds[0]]).unwrap().margin.is_none());
    }

    #[test]
    fn a_run_whose_start_was_not_counted_claims_none() {
        let record = Record { recent: [7.0].into(), ..Record::default() };
        assert!(after(record, &[&[], &[1.0; 6], &[2.0; 6]]).is_none());
    }
}
