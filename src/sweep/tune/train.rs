//! Training a search's runs, each stage in a process of its own.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::journal::Event;
use super::trial::{End, STAGES, Trial};
use super::{Search, Task};
use crate::run::curve::Curve;
use crate::run::{Overview, Status};
use crate::sweep::child::Ended;
use crate::sweep::display::Display;
use crate::sweep::pool::{Pool, Resources};
use crate::terminal::figure;
use crate::{Error, Result};

/// If this many trials have failed and none has a score, their settings are not the cause.
const HOPELESS: usize = 12;
const BAR_LENGTH: u64 = 1000;

struct Job {
    task: Task,
    began: Instant,
    is_retry: bool,
}

impl Search {
    /// Trains until nothing is left to do, or gives the signal that came first.
    pub fn train(&mut self, resources: &Resources) -> Result<Option<i32>> {
        let (mut pool, mut display) = (Pool::<Job>::new(resources), Display::new(0, BAR_LENGTH));
        let mut has_warned = false;
        loop {
            while pool.has_room() && !self.is_hopeless() {
                let busy = Vec::from_iter(pool.running().chain(&pool.waiting).map(|job| job.task));
                let Some(task) = self.next(&busy, resources.jobs, &display)? else { break };
                pool.waiting.push_back(Job { task, began: Instant::now(), is_retry: false });
            }
            if pool.is_done() {
                self.journal.flush();
                return Ok(pool.signal());
            }
            if let Some((job, mut ended)) = pool.turn(|job| self.arguments(job.task))? {
                ended.warnings.retain(|warning| self.is_for_the_user(job.task, warning));
                display.warn_once(std::mem::take(&mut ended.warnings));
                if self.was_disturbed(&job, &ended, &mut display) {
                    pool.waiting.push_back(Job { began: Instant::now(), is_retry: true, ..job });
                } else if job.task == Task::Trial(0) && ended.was_refused() {
                    // Other settings will not make the algorithm fit, or find the GPU.
                    return Err(Error::input(ended.error));
                } else {
                    self.conclude(&job, ended, &display)?;
                }
            }
            let baseline = pool.running().find(|job| job.task == Task::Trial(0));
            let going = baseline.map_or(0.0, |job| job.began.elapsed().as_secs_f64());
            let pace = self.is_young().then(|| self.pace(going)).flatten();
            match pace.map_or(Ok(None), |pace| self.check_time(pace, resources.jobs)) {
                Ok(Some(warning)) if !std::mem::replace(&mut has_warned, true) => {
                    display.warn_once(vec![warning]);
                }
                Ok(_) => {}
                Err(error) => {
                    pool.stop();
                    return Err(error);
                }
            }
            self.show(&display, pool.running().len());
        }
    }

    /// Advice to change a key is of no use where the search has chosen its value. The trial's log has it.
    fn is_for_the_user(&self, task: Task, warning: &str) -> bool {
        let mut searched = self.plan.space.iter().map(|dimension| format!("`{}`", dimension.key));
        task == Task::Trial(0) || !searched.any(|key| warning.contains(&key))
    }

    fn is_hopeless(&self) -> bool {
        let ended = self.journal.trials.iter().filter(|trial| trial.end.is_some());
        self.journal.has_no_score() && ended.count() >= HOPELESS
    }

    fn arguments(&self, task: Task) -> Vec<OsString> {
        let (Task::Trial(number) | Task::Repeat(number, _)) = task;
        let Trial { overrides, scores, .. } = &self.journal.trials[number];
        let mut run_overrides = overrides.clone();
        if let Task::Repeat(_, seed) = task {
            run_overrides.push(format!("seed={seed}"));
            return self.plan.base.arguments(&self.dir, &self.run(task), &run_overrides);
        }
        run_overrides.push("log.curve=false".into());
        // A trial needs its buffer for its next stage.
        run_overrides.extend((!self.config.replay.save).then(|| "replay.save=true".into()));
        let mut arguments = self.plan.base.arguments(&self.dir, &self.run(task), &run_overrides);
        let share = Some(STAGES[scores.len()]).filter(|&share| share < 1.0);
        // Before learning has begun, every trial has the same score.
        let warmup =
            self.config.learning().map_or(0, |_| self.config.replay.warmup.min(self.config.steps));
        let pause =
            share.map(|share| warmup + (share * (self.config.steps - warmup) as f64).ceil() as u64);
        arguments.extend(pause.map(|step| format!("--pause={step}").into()));
        arguments
    }

    /// Whether its end may say nothing about its settings: someone has signalled it, or the child of
    /// a search that was killed is still saving it.
    fn was_disturbed(&self, job: &Job, ended: &Ended, display: &mut Display) -> bool {
        let is_held =
            || Overview::read(&self.run(job.task)).is_ok_and(|run| run.status == Status::Running);
        if ended.was_refused() && is_held() {
            display
                .warn_once(vec![format!("waiting for another process to leave {}", job.task.id())]);
            std::thread::sleep(Duration::from_millis(200));
            return true;
        }
        !job.is_retry && (ended.was_signalled() || ended.was_refused())
    }

    fn conclude(&mut self, job: &Job, ended: Ended, display: &Display) -> Result<()> {
        let metric = &self.plan.metric;
        let curve = Curve::read(&self.run(job.task), metric);
        let steps = curve.as_ref().map_or(0, |curve| curve.overview.steps);
        let finished = curve.as_ref().is_ok_and(|curve| curve.overview.status == Status::Finished);
        let result = match ended.status.success() {
            true => curve
                .map(|curve| curve.points.last().map(|point| point.value))
                .map_err(|error| error.to_string()),
            false => Err(without_advice(&ended.error, &job.task.id())),
        };
        let result = result.map(|value| value.filter(|value| value.is_finite()));
        let took = job.began.elapsed().as_millis() as f64 / 1e3;
        // Early on, no episode may have ended.
        if let (Task::Trial(trial), Ok(value), false) = (job.task, &result, finished) {
            return self.record(Event::Scored { trial, steps, value: *value, finished, took });
        }
        let value = result.and_then(|value| value.ok_or(format!("it has no final `{metric}`")));
        let event = match (job.task, value) {
            (Task::Trial(trial), Ok(value)) => {
                display.routine(format_args!("trial {trial}: {}", figure(value)));
                Event::Scored { trial, steps, value: Some(value), finished, took }
            }
            (Task::Trial(trial), Err(error)) => {
                display.note(format_args!(
                    "trial {trial} failed: {}",
                    error.lines().next().unwrap_or_default()
                ));
                Event::Failed { trial, steps, error }
            }
            (Task::Repeat(trial, seed), Ok(value)) => {
                display.routine(format_args!("trial {trial} on seed {seed}: {}", figure(value)));
                Event::Repeated { trial, seed, steps, value }
            }
            (Task::Repeat(trial, seed), Err(error)) => {
                display.note(format_args!("trial {trial} on seed {seed} failed: {error}"));
                self.failed_repeats.insert((trial, seed), error);
                return Ok(());
            }
        };
        self.record(event)
    }

    fn show(&self, display: &Display, going: usize) {
        if !display.has_bar() {
            return;
        }
        let (trials, budget) = (&self.journal.trials, self.plan.budget);
        let ended = trials.iter().filter(|trial| trial.end.is_some()).count();
        let total = if self.is_full() { Some(trials.len()) } else { budget.trials };
        // A trial is about half a run.
        let by_runs = total.map_or(0.0, |total| {
            let repeats = self.most_repeats(total);
            (ended + 2 * self.journal.repeats.len().min(repeats)) as f64
                / (total + 2 * repeats) as f64
        });
        let by_time =
            budget.seconds.filter(|_| !self.is_full()).map_or(0.0, |limit| self.seconds() / limit);
        let position = (by_runs.max(by_time).min(0.99) * BAR_LENGTH as f64) as u64;
        let failed =
            trials.iter().filter(|trial| matches!(trial.end, Some(End::Failed { .. }))).count();
        let parts = [
            Some(format!(
                "trials {ended}{}",
                total.map(|total| format!("/{total}")).unwrap_or_default()
            )),
            (failed > 0).then(|| format!("{failed} failed")),
            self.finalists()
                .first()
                .and_then(|&best| Some(format!("best {}", figure(trials[best].value()?)))),
            Some(if total == Some(ended) {
                "on fresh seeds".into()
            } else {
                format!("{going} going")
            }),
        ];
        display.show(position, Vec::from_iter(parts.into_iter().flatten()).join(", "));
    }
}

/// Leaves out the advice that names run `id`, such as how to resume it. A trial's error is then the
/// same in any search's folder.
fn without_advice(error: &str, id: &str) -> String {
    let is_advice = |line: &&str| line.starts_with("  ") && line.contains(id);
    Vec::from_iter(error.lines().filter(|line| !is_advice(line))).join("\n")
}
