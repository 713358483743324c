//! Scoring the runs of a sweep again.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::display::Display;
use super::metric::{EVALUATION, Logged, is_loss, is_of_evaluation};
use super::ranking::{self, Ranking, Score};
use super::{Failure, Plan, tune};
use crate::eval::Evaluation;
use crate::run::group::Environments;
use crate::run::{self, Log, Run, SWEEP_FILE, Status};
use crate::terminal::{Reminder, warn};
use crate::train::metrics::evaluation_figures;
use crate::{Error, ErrorKind, Result, parallel};

/// The finished runs of a sweep, or those behind a search's result.
pub(crate) struct Finished {
    pub runs: Vec<Run>,
    metric: String,
    minimize: bool,
    /// A search has none.
    grid: Option<Plan>,
}

impl Finished {
    /// Without a metric given, it is their own if an evaluation has that.
    pub fn of(dir: &Path, asked: Option<String>, minimize: bool) -> Result<Self> {
        let grid = dir.join(SWEEP_FILE).exists().then(|| Plan::read(dir)).transpose()?;
        let planned = match &grid {
            Some(plan) => (plan.metric.clone(), plan.minimize),
            None => tune::Plan::read(dir).map(|plan| (plan.metric, plan.minimize))?,
        };
        let (metric, lowest_first) = match (asked, planned) {
            (Some(metric), _) => (metric, false),
            (_, (metric, lowest_first)) if is_of_evaluation(&metric) => (metric, lowest_first),
            (_, (metric, lowest_first)) if metric.starts_with("info/") => (metric, lowest_first),
            _ => (EVALUATION.into(), false),
        };
        let metric = if metric.starts_with("info/") { format!("eval/{metric}") } else { metric };
        if !is_of_evaluation(&metric) || Logged::default().check_name(&metric).is_err() {
            return Err(Error::input(format!("an evaluation has no `{metric}`"))
                .hint("it has return_mean, return_std, length_mean and info/NAME"));
        }
        let mut runs = run::members(dir)?;
        let total = runs.len();
        runs.retain(|run| run::Overview::read(run).is_ok_and(|run| run.status == Status::Finished));
        match total - runs.len() {
            0 => {}
            _ if runs.is_empty() => {
                return Err(Error::input(format!("no run of {} has finished", dir.display())));
            }
            left => {
                warn(format_args!("{left} of {total} runs have not finished, and are left out"))
            }
        }
        Ok(Self { runs, minimize: minimize || lowest_first || is_loss(&metric), metric, grid })
    }

    /// By what `evaluate` gives for each, on every core.
    pub fn rank(
        self,
        evaluate: impl Fn(&Run) -> Result<Evaluation> + Sync,
    ) -> Result<(Ranking, Vec<Failure>)> {
        let key = self.metric.strip_prefix("eval/").unwrap_or(&self.metric);
        let (total, done, reminder) =
            (self.runs.len(), AtomicUsize::new(0), Mutex::new(Reminder::new()));
        let display = Display::new(0, total as u64);
        display.show(0, format!("{total} runs"));
        let score = |run: &Run| {
            let evaluation = evaluate(run);
            let count = done.fetch_add(1, Relaxed) + 1;
            match display.has_bar() {
                true => display.show(count as u64, format!("{total} runs")),
                false => reminder
                    .lock()
                    .iter_mut()
                    .for_each(|line| line.offer(format_args!("{count}/{total} runs"))),
            }
            let mut figures = evaluation_figures(&evaluation?).into_iter();
            let found = figures.find(|(name, value)| name == key && value.is_finite());
            let (_, value) =
                found.ok_or_else(|| Error::input(format!("its evaluation gave no `{key}`")))?;
            Result::<_>::Ok(Score::new(&Log::read(run)?.overview, Some(value)))
        };
        let (mut scores, mut failures) = (Vec::new(), Vec::new());
        for (run, result) in self.runs.iter().zip(parallel::map(&self.runs, score)) {
            match result {
                Ok(score) => scores.push(score),
                Err(error) => failures.push(Failure {
                    id: run.folder_name().into(),
                    refused: error.kind() == ErrorKind::Input,
                    error: error.to_string(),
                }),
            }
        }
        let groups = match &self.grid {
            Some(plan) => plan.groups(scores)?,
            None => {
                let labels = scores.iter().map(|score| tune::label_of(&score.run).into());
                ranking::groups(&scores, &Vec::from_iter(labels), Environments::Pooled)?
            }
        };
        Ok((Ranking::new(self.metric, groups, self.minimize), failures))
    }
}
