//! Fitting a search into its `--time`.

use std::time::Duration;

use super::{Search, Task};
use crate::run::Overview;
use crate::{Error, Result};

/// Your config, and one other.
const FEWEST_TRIALS: usize = 2;
/// A run's speed is believed once it has trained for this many seconds.
const SETTLED: f64 = 2.0;
/// A search that would end no more seconds than this late is not worth refusing.
const GRACE: f64 = 10.0;

fn spell(seconds: f64) -> String {
    let step = if seconds < 600.0 { 1.0 } else { 60.0 };
    let whole = Duration::from_secs(((seconds / step).ceil() * step) as u64);
    humantime::format_duration(whole).to_string().replace(' ', "")
}

impl Search {
    /// How long a whole run of the user's config takes, as soon as that can be told. Its present
    /// stage has been `going` for so many seconds.
    pub(super) fn pace(&self, going: f64) -> Option<f64> {
        let baseline = self.journal.trials.first()?;
        if baseline.end.is_some() {
            return baseline.is_finished().then_some(baseline.took);
        }
        let line = Overview::read(&self.run(Task::Trial(0))).ok()?.latest;
        let [step, seconds, speed] =
            ["step", "seconds", "steps_per_second"].map(|key| line.get(key)?.as_f64());
        let left =
            (self.config.steps as f64 - step?).max(0.0) / speed.filter(|&speed| speed > 0.0)?;
        (seconds? >= SETTLED).then_some(baseline.took + going + left)
    }

    /// Whether the time has yet to be held against the [`pace`](Self::pace).
    pub(super) fn is_young(&self) -> bool {
        self.plan.budget.seconds.is_some()
            && self.journal.repeats.is_empty()
            && !self.has_searched()
    }

    fn has_searched(&self) -> bool {
        self.journal.trials.iter().filter(|trial| trial.end.is_some()).count() > FEWEST_TRIALS
    }

    /// An error if even the smallest search would end late, and a warning if most of the time would go
    /// into confirming a few trials.
    pub(super) fn check_time(&self, one_run: f64, jobs: usize) -> Result<Option<String>> {
        let Some(limit) = self.plan.budget.seconds else { return Ok(None) };
        let repeats = self.most_repeats(FEWEST_TRIALS);
        let time_for = |trials: usize| (trials + repeats).div_ceil(jobs) as f64 * one_run;
        let enough = time_for(self.plan.budget.trials.map_or(repeats, |asked| asked.min(repeats)));
        let problem = format!(
            "--time {} is too short to search: a run takes about {}, and confirming the best trial \
             takes {repeats} runs, {jobs} at a time",
            spell(limit),
            spell(one_run),
        );
        let remedy = format!("give --time {} or more, or fewer `steps` or --seeds", spell(enough));
        match time_for(FEWEST_TRIALS) > limit + GRACE {
            true => Err(Error::input(problem).hint(remedy)),
            false => Ok((enough > limit).then(|| format!("{problem}; {remedy}"))),
        }
    }

    /// Whether one more trial would leave too little time to confirm the best.
    pub(super) fn is_time_up(&self, jobs: usize) -> bool {
        let (trials, seconds) = (&self.journal.trials, self.seconds());
        let Some(limit) = self.plan.budget.seconds.filter(|_| trials.len() >= FEWEST_TRIALS) else {
            return false;
        };
        let took = Vec::from_iter(self.finalists().into_iter().map(|number| trials[number].took));
        if took.is_empty() {
            return seconds >= limit / 2.0;
        }
        let one_run = took.iter().sum::<f64>() / took.len() as f64;
        let going = trials.iter().filter(|trial| trial.end.is_none()).count();
        let turns = (1 + going / 2 + self.most_repeats(trials.len() + 1)).div_ceil(jobs);
        seconds + turns as f64 * one_run >= limit
    }
}
