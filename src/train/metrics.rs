//! The log's `progress` and `eval` lines.

use super::state::State;
use crate::algorithm::metrics::{Metrics, Span};
use crate::config::Config;
use crate::eval::Evaluation;
use crate::run::checkpoint::Unlogged;
use crate::workers::Plan;

/// What every run logs, apart from `info/NAME` and its algorithm's metrics.
pub(crate) const PROGRESS_KEYS: [&str; 5] =
    ["seconds", "return", "episodes", "length", "steps_per_second"];
pub(crate) const EVALUATION_KEYS: [&str; 3] = ["return_mean", "return_std", "length_mean"];

/// A line is written once it covers this share of the run, or this many seconds.
const LINE_SHARE: f64 = 0.005;
const LINE_SECONDS: f64 = 2.0;

/// An event that is all numbers.
pub(super) struct MetricsEvent {
    pub name: &'static str,
    pub step: u64,
    pub values: Vec<(String, f64)>,
}

/// The rounds since the last progress line.
#[derive(Default)]
pub(super) struct Pending {
    pub metrics: Metrics,
    pub sums: Unlogged,
    /// The time in each phase; for the workers' phases, that of an average worker.
    phases: Vec<(&'static str, f64)>,
}

/// Further digits of a loss or a timing are noise, and would double the size of the log.
fn six_digits(x: f64) -> f64 {
    format!("{x:.5e}").parse().unwrap_or(x)
}

/// A `log.info` metric, and how many episodes reported it if not all did.
fn info_columns(key: &str, mean: f64, count: f64, episodes: f64) -> Vec<(String, f64)> {
    let few = (count < episodes).then(|| (format!("info_episodes/{key}"), count));
    [(format!("info/{key}"), mean)].into_iter().chain(few).collect()
}

impl Pending {
    /// Goes on from the rounds that a checkpoint has, and no line of the log.
    pub fn after(state: &State) -> Self {
        Self { sums: state.record.unlogged.clone().unwrap_or_default(), ..Self::default() }
    }

    /// Counts the round that has just been added to `metrics`, and gives its spans.
    pub fn end_round(&mut self, steps: u64, seconds: f64, plan: &Plan) -> Vec<Span> {
        let Plan { config, model, .. } = plan;
        let (sums, finished) = (&mut self.sums, std::mem::take(&mut self.metrics.episodes));
        (sums.steps, sums.seconds) = (sums.steps + steps, sums.seconds + seconds);
        sums.episodes += finished.returns.len() as u64;
        sums.returns = finished.returns.iter().fold(sums.returns, |sum, x| sum + x);
        sums.lengths += finished.steps;
        for (key, (sum, count)) in model.spec.info_keys(config).into_iter().zip(finished.info) {
            let total = sums.info.entry(key.into()).or_default();
            *total = (total.0 + sum, total.1 + count);
        }
        let workers = config.workers.count;
        for span in &self.metrics.spans {
            let seconds = span.seconds / span.worker.map_or(1.0, |_| workers as f64);
            match self.phases.iter_mut().find(|(name, _)| *name == span.name) {
                Some((_, total)) => *total += seconds,
                None => self.phases.push((span.name, seconds)),
            }
        }
        std::mem::take(&mut self.metrics.spans)
    }

    pub fn is_due(&self, config: &Config) -> bool {
        self.sums.steps as f64 >= LINE_SHARE * config.total_steps() as f64
            || self.sums.seconds >= LINE_SECONDS
    }

    /// Empties it into a line, unless it is empty already.
    pub fn take(
        &mut self,
        Plan { config, model, .. }: &Plan,
        state: &State,
    ) -> Option<MetricsEvent> {
        let Self { metrics, sums, phases } = std::mem::take(self);
        let (Unlogged { steps, seconds, .. }, episodes) = (&sums, sums.episodes as f64);
        let (steps, seconds) = (*steps, *seconds);
        let per_episode = |total: f64| (episodes > 0.0).then_some(total / episodes);
        let [clock, mean_return, count, length, speed] = PROGRESS_KEYS;
        let exact = [
            (clock, Some(state.record.seconds)),
            (mean_return, per_episode(sums.returns)),
            (count, Some(episodes)),
            (length, per_episode(sums.lengths)),
        ];
        let exact = exact.into_iter().filter_map(|(name, x)| Some((name.to_owned(), x?)));
        let built_in = metrics.columns().chain([(speed, (steps as f64 / seconds).round())]);
        let rounded = (built_in.map(|(name, x)| (name.to_owned(), x)))
            .chain(phases.into_iter().map(|(name, x)| (format!("{name}_seconds"), x)))
            .map(|(name, x)| (name, six_digits(x)));
        let info =
            model.spec.info_keys(config).into_iter().filter_map(|key| sums.info.get_key_value(key));
        let info = info.filter(|(_, (_, count))| *count > 0).flat_map(|(key, &(sum, count))| {
            info_columns(key, sum / count as f64, count as f64, episodes)
        });
        let values = exact.chain(rounded).chain(info).collect();
        (steps > 0).then_some(MetricsEvent { name: "progress", step: state.step(), values })
    }
}

pub(super) fn of_evaluation(evaluation: &Evaluation, state: &State) -> MetricsEvent {
    let values = [vec![("seconds".into(), state.record.seconds)], evaluation_figures(evaluation)];
    MetricsEvent { name: "eval", step: state.step(), values: values.concat() }
}

/// Under the names that a log gives them.
pub(crate) fn evaluation_figures(evaluation: &Evaluation) -> Vec<(String, f64)> {
    let Evaluation {
        episodes,
        return_mean,
        return_std,
        length_mean,
        ref info,
        ref info_episodes,
        ..
    } = *evaluation;
    let built_in = [("episodes", episodes as f64)].into_iter();
    let built_in =
        built_in.chain(EVALUATION_KEYS.into_iter().zip([return_mean, return_std, length_mean]));
    let info = info.iter().flat_map(|(key, mean)| {
        info_columns(key, *mean, info_episodes[key] as f64, episodes as f64)
    });
    built_in.map(|(name, x)| (name.to_owned(), x)).chain(info).collect()
}
