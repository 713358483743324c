//! Rounds summed into the log's progress lines.

use super::protocol::Figures;
use super::state::State;
use crate::config::Config;
use crate::ppo::advantage::explained_variance;

/// A line is written once it covers this share of the run, or this many seconds.
const LINE_SHARE: f64 = 0.005;
const LINE_SECONDS: f64 = 2.0;

/// A log line that is all numbers.
pub(super) struct Line {
    pub event: &'static str,
    pub step: u64,
    pub figures: Vec<(String, f64)>,
}

/// The rounds since the last line.
#[derive(Default)]
pub(super) struct Tally {
    figures: Figures,
    steps: u64,
    seconds: f64,
    merge_seconds: f64,
    lr: f64,
}

/// How far into a round its last worker finished.
pub(super) fn slowest(workers: &[Figures]) -> f64 {
    workers
        .iter()
        .map(|own| own.waited_seconds + own.collect_seconds + own.learn_seconds)
        .fold(0.0, f64::max)
}

/// Further digits of a loss or a timing are noise, and would double the size of the log.
fn six_digits(x: f64) -> f64 {
    format!("{x:.5e}").parse().unwrap_or(x)
}

impl Tally {
    pub fn add(&mut self, workers: &[Figures], steps: u64, seconds: f64, lr: f64) {
        workers.iter().for_each(|figures| self.figures.merge(figures));
        self.steps += steps;
        self.seconds += seconds;
        self.merge_seconds += (seconds - slowest(workers)).max(0.0);
        self.lr = lr;
    }

    pub fn is_due(&self, config: &Config) -> bool {
        self.steps as f64 >= LINE_SHARE * config.total_steps() as f64
            || self.seconds >= LINE_SECONDS
    }

    /// Empties the tally into a line, unless it is empty already.
    pub fn take(&mut self, config: &Config, state: &State) -> Option<Line> {
        let Self { figures, steps, seconds, merge_seconds, lr } = std::mem::take(self);
        let (episodes, workers) =
            (figures.episodes.returns.len() as f64, config.workers.count as f64);
        let per_episode = |total: f64| (episodes > 0.0).then_some(total / episodes);
        let penalised =
            config.ppo.target_kl.is_some() && super::learn::kl_limit(&config.ppo).is_none();
        let progress = [
            ("seconds", Some(state.record.seconds)),
            ("return", per_episode(figures.episodes.returns.iter().sum())),
            ("episodes", Some(episodes)),
            ("length", per_episode(figures.episodes.steps as f64)),
        ];
        let rest = [
            ("explained_variance", explained_variance(&figures.advantages, &figures.targets)),
            ("kl_coef", penalised.then_some(state.shared.kl_coef.into())),
            ("lr", Some(lr)),
            ("steps_per_second", Some((steps as f64 / seconds).round())),
            ("collect_seconds", Some(figures.collect_seconds / workers)),
            ("learn_seconds", Some(figures.learn_seconds / workers)),
            ("merge_seconds", Some(merge_seconds)),
        ];
        let losses = figures.losses.means().map(|(name, mean)| (name, Some(mean)));
        let rounded = losses.into_iter().chain(rest).map(|(name, x)| (name, x.map(six_digits)));
        let named =
            progress.into_iter().chain(rounded).filter_map(|(name, x)| Some((name.to_owned(), x?)));
        let info =
            config.log.info.keys().zip(&figures.episodes.info).filter(|(_, (_, count))| *count > 0);
        let info = info.map(|(key, (sum, count))| (format!("info/{key}"), sum / *count as f64));
        (steps > 0).then(|| Line {
            event: "progress",
            step: state.shared.step,
            figures: named.chain(info).collect(),
        })
    }
}
