//! Training the runs of a grid.

use std::ffi::OsString;

use super::Sweep;
use super::display::Display;
use super::plan::Member;
use super::pool::{Pool, Resources};
use crate::Result;
use crate::run::{Overview, Status};

#[derive(serde::Serialize)]
pub(crate) struct Failure {
    pub id: String,
    pub error: String,
    /// Whether it was turned down as bad input, rather than failing at work.
    #[serde(skip)]
    pub refused: bool,
}

pub(crate) struct Outcome {
    pub failures: Vec<Failure>,
    /// What stopped the sweep early, if anything did.
    pub signal: Option<i32>,
}

/// A run that has yet to finish.
struct Job<'a> {
    id: &'a str,
    member: &'a Member,
    /// The steps that it has to reach, and those that it had at first.
    goal: u64,
    steps: u64,
}

impl Sweep {
    /// Trains every run that has not finished, until all have ended or a signal comes.
    pub fn train(&self, resources: &Resources) -> Result<Outcome> {
        let mut pool = Pool::new(resources);
        let jobs = self.unfinished()?;
        let sum = |part: fn(&Job) -> u64| jobs.iter().map(part).fold(0, u64::saturating_add);
        let mut position = sum(|job| job.steps);
        let mut display = Display::new(position, sum(|job| job.goal));
        let total = self.plan.runs.len();
        let (mut count, mut failures) = (total - jobs.len(), Vec::new());
        pool.waiting.extend(jobs);
        while !pool.is_done() {
            if let Some((job, mut ended)) = pool.turn(|job| self.arguments(job))? {
                (count, position) = (count + 1, position.saturating_add(job.goal - job.steps));
                display.warn_once(std::mem::take(&mut ended.warnings));
                let run = format!(
                    "[{count}/{total}] run {} ({})",
                    job.id,
                    job.member.run_overrides().join(" ")
                );
                if ended.status.success() {
                    display.routine(format_args!("{run} finished"));
                } else {
                    display.note(format_args!("{run} failed: {}", ended.error));
                    let refused = ended.was_refused();
                    failures.push(Failure { id: job.id.into(), error: ended.error, refused });
                }
            }
            if !display.has_bar() {
                continue;
            }
            let gained = |job: &Job| {
                let steps = Overview::read(&self.run(job.id)).map_or(0, |run| run.steps);
                steps.min(job.goal).saturating_sub(job.steps)
            };
            let reached = pool.running().map(gained).fold(position, u64::saturating_add);
            let failed = match failures.len() {
                0 => String::new(),
                failed => format!(", {failed} failed"),
            };
            let going = pool.running().len();
            display.show(reached, format!("{count}/{total} runs, {going} going{failed}"));
        }
        Ok(Outcome { failures, signal: pool.signal() })
    }

    /// Seed by seed, so that a sweep cut short has covered the whole grid.
    fn unfinished(&self) -> Result<Vec<Job<'_>>> {
        let mut jobs = Vec::new();
        for (id, member) in &self.plan.runs {
            let goal = self
                .plan
                .steps
                .map_or_else(|| self.plan.config_of(member).map(|config| config.steps), Ok)?;
            let run = Overview::read(&self.run(id)).ok();
            let steps = run.as_ref().map_or(0, |run| run.steps.min(goal));
            if !run.is_some_and(|run| run.status == Status::Finished && steps == goal) {
                jobs.push(Job { id, member, goal, steps });
            }
        }
        jobs.sort_by_key(|job| job.member.seed);
        Ok(jobs)
    }

    fn arguments(&self, job: &Job) -> Vec<OsString> {
        let mut arguments =
            self.plan.base.arguments(&self.dir, &self.run(job.id), &job.member.run_overrides());
        arguments.extend(self.plan.steps.map(|steps| format!("steps={steps}").into()));
        arguments
    }
}
