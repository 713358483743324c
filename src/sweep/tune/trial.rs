//! A trial's stages, and which trials go on from one to the next.

use std::cmp::Ordering;

/// The share of its steps, after any warm-up, at which a trial is scored. It has the schedules of a whole run throughout.
/// Earlier scores would favour settings that learn fast over those that end well.
pub(super) const STAGES: [f64; 3] = [0.3, 0.6, 1.0];
/// Of the trials that end each stage but the last, the share that goes on.
const KEPT: [f64; 2] = [0.25, 0.5];
/// A trial is held against no more than this many before it, since trials get better as a search goes on.
const RIVALS: usize = 12;

/// Whether a trial runs to its end whatever it scores. Early scores can mislead: on Pendulum a policy
/// gets worse before it gets good, and a search that stopped all such would breed ones that learn nothing.
pub(super) fn is_spared(trial: usize) -> bool {
    trial < 4 || trial.is_multiple_of(10)
}

#[derive(Clone, Copy)]
pub(super) struct Score {
    pub steps: u64,
    /// NaN for a stage in which the metric was not logged, which [`Order`] puts last.
    pub value: f64,
}

pub(super) enum End {
    Finished,
    Stopped,
    Failed { steps: u64, error: String },
}

pub(super) struct Trial {
    /// `KEY=VALUE` for each key of the space. Trial 0 has none.
    pub overrides: Vec<String>,
    pub positions: Vec<Option<f64>>,
    /// One for each stage that it has come through.
    pub scores: Vec<Score>,
    /// Seconds on the clock that those took.
    pub took: f64,
    pub end: Option<End>,
}

impl Trial {
    pub fn new(overrides: Vec<String>, positions: Vec<Option<f64>>) -> Self {
        Self { overrides, positions, scores: Vec::new(), took: 0.0, end: None }
    }

    /// A run of a few long rounds may finish before its last stage.
    pub fn score(&mut self, score: Score, finished: bool, took: f64) {
        let finished = finished || self.scores.len() + 1 >= STAGES.len();
        self.scores.resize(if finished { STAGES.len() } else { self.scores.len() + 1 }, score);
        (self.took, self.end) = (self.took + took, finished.then_some(End::Finished));
    }

    /// Its latest score. One that failed has none, whatever it had before.
    pub fn value(&self) -> Option<f64> {
        let has_failed = matches!(self.end, Some(End::Failed { .. }));
        self.scores.last().map(|score| score.value).filter(|value| !has_failed && !value.is_nan())
    }

    pub fn steps(&self) -> u64 {
        match self.end {
            Some(End::Failed { steps, .. }) => steps,
            _ => self.scores.last().map_or(0, |score| score.steps),
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.end, Some(End::Finished))
    }
}

/// Whether lower values are better.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub minimize: bool,
}

impl Order {
    /// The better value is the lesser, and NaN the greatest.
    pub fn of(self, a: f64, b: f64) -> Ordering {
        let order = if self.minimize { a.partial_cmp(&b) } else { b.partial_cmp(&a) };
        order.unwrap_or(a.is_nan().cmp(&b.is_nan()))
    }

    /// The numbers of `trials`, best first: by how far they came, and then by their scores, the latest first.
    pub fn rank(self, trials: &[Trial]) -> Vec<usize> {
        let stages = |trial: &Trial| trial.value().map(|_| trial.scores.len());
        let mut numbers = Vec::from_iter(0..trials.len());
        numbers.sort_by(|&a, &b| {
            let scores = trials[a].scores.iter().zip(&trials[b].scores).rev();
            let by_scores = scores
                .filter(|_| stages(&trials[a]).is_some())
                .map(|(a, b)| self.of(a.value, b.value));
            by_scores.fold(stages(&trials[b]).cmp(&stages(&trials[a])), Ordering::then)
        });
        numbers
    }

    /// Whether the last of `trials` goes on after its latest score. `None` until every trial before
    /// it has come that far or ended, so that the answer does not depend on which ran faster.
    pub fn goes_on(self, trials: &[Trial]) -> Option<bool> {
        let (latest, earlier) = trials.split_last()?;
        let Some(stage) = latest.scores.len().checked_sub(1) else { return Some(true) };
        if earlier.iter().any(|trial| trial.end.is_none() && trial.scores.len() <= stage) {
            return None;
        }
        let rivals = earlier.iter().rev().filter(|trial| trial.scores.len() > stage).take(RIVALS);
        // Where rewards are sparse most scores are equal, and only the usual share of those goes on.
        let is_ahead =
            |rival: &&Trial| match self.of(rival.scores[stage].value, latest.scores[stage].value) {
                Ordering::Equal => {
                    !matches!(rival.end, Some(End::Stopped)) || rival.scores.len() > stage + 1
                }
                order => order.is_lt(),
            };
        let places = (KEPT[stage] * (rivals.clone().count() + 1) as f64).ceil() as usize;
        Some(rivals.filter(is_ahead).count() < places)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(values: &[f64]) -> Trial {
        let mut trial = Trial::new(vec![], vec![]);
        values.iter().for_each(|&value| trial.score(Score { steps: 1, value }, false, 0.0));
        trial
    }

    /// Which of the trials with these first scores go on.
    fn verdicts(values: &[f64], minimize: bool) -> String {
        let mut trials = Vec::new();
        let verdict = |&value: &f64| {
            trials.push(trial(&[value]));
            let goes_on = Order { minimize }.goes_on(&trials).unwrap();
            trials.last_mut().unwrap().end = (!goes_on).then_some(End::Stopped);
            if goes_on { '+' } else { '-' }
        };
        values.iter().map(verdict).collect()
    }

    #[test]
    fn the_best_quarter_goes_on_also_where_all_tie() {
        assert_eq!(verdicts(&[5.0, 3.0, 4.0, 9.0, 1.0, 6.0], false), "+--+-+");
        assert_eq!(verdicts(&[5.0, 3.0, 4.0, 9.0, 1.0, 6.0], true), "++--+-");
        assert_eq!(verdicts(&[-200.0; 8], false), "+---+---");
        assert_eq!(verdicts(&[f64::NAN, f64::NAN, 9.0, f64::NAN], true), "+-+-");
    }

    #[test]
    fn half_go_on_from_the_second_stage() {
        let goes_on = |latest: f64| {
            let trials = [7.0, 5.0, 3.0, latest].map(|value| trial(&[9.0, value]));
            Order { minimize: false }.goes_on(&trials).unwrap()
        };
        assert_eq!([8.0, 6.0, 4.0].map(goes_on), [true, true, false]);
    }

    #[test]
    fn a_verdict_waits_for_earlier_trials() {
        let order = Order { minimize: false };
        assert_eq!(order.goes_on(&[trial(&[1.0]), trial(&[2.0, 2.0])]), None);
        assert_eq!(order.goes_on(&[trial(&[1.0, 3.0]), trial(&[2.0, 2.0])]), Some(false));
    }

    #[test]
    fn trials_rank_by_how_far_they_came_and_a_failed_one_last() {
        let mut trials = [
            &[9.0, 9.0][..],
            &[8.0],
            &[1.0, 2.0, 3.0],
            &[1.0, 5.0, 3.0],
            &[0.0, 0.0, 4.0],
            &[9.0, 1.0],
        ]
        .map(trial);
        trials[0].end = Some(End::Failed { steps: 0, error: String::new() });
        assert_eq!(Order { minimize: false }.rank(&trials), [4, 3, 2, 5, 1, 0]);
    }
}
