//! Keeping the cores busy with a sweep's runs.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::io::IsTerminal;
use std::sync::mpsc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::Sweep;
use super::child::{Child, Ended};
use super::plan::Member;
use crate::Result;
use crate::run::{Overview, Status};
use crate::terminal::{note, warn};
use crate::train::signals::Listener;

const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Resources {
    /// How many runs go at once, and the cores that they share.
    pub jobs: usize,
    pub cores: usize,
    /// More arguments for every `rlkit train`.
    pub flags: Vec<String>,
}

pub(crate) struct Failure {
    pub id: String,
    pub error: String,
    /// Whether it was turned down as bad input, rather than failing at work.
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
    /// The steps that it has to reach, and those that it has.
    goal: u64,
    steps: u64,
}

impl Sweep {
    /// Trains every run that has not finished, until all have ended or a signal comes.
    pub fn train(&self, resources: &Resources) -> Result<Outcome> {
        let listener = Listener::start();
        let mut jobs = self.unfinished()?;
        let mut waiting: VecDeque<usize> = (0..jobs.len()).collect();
        let mut running: HashMap<usize, Child> = HashMap::new();
        let mut display = Display::new(self.plan.runs.len(), &jobs);
        let (sender, ended) = mpsc::channel();
        let mut outcome = Outcome { failures: Vec::new(), signal: None };
        let mut at_once = resources.jobs;
        loop {
            outcome.signal = outcome.signal.or(listener.watch.received());
            if outcome.signal.is_some() {
                waiting.clear();
                running.values_mut().for_each(Child::ask_to_stop);
            }
            while running.len() < at_once
                && let Some(index) = waiting.pop_front()
            {
                // One core each, until there are fewer runs left than cores.
                let free = resources
                    .cores
                    .saturating_sub(running.values().map(|child| child.threads).sum());
                let threads = (free / (at_once - running.len()).min(waiting.len() + 1)).max(1);
                let arguments = self.arguments(&jobs[index], &resources.flags);
                match Child::start(&arguments, threads, index, sender.clone()) {
                    Ok(child) => drop(running.insert(index, child)),
                    Err(error) if running.is_empty() => return Err(error),
                    // At a limit on processes or files, there is room again once a run has ended.
                    Err(_) => {
                        waiting.push_front(index);
                        at_once = running.len();
                    }
                }
            }
            if running.is_empty() {
                return Ok(outcome);
            }
            if let Some((index, child)) =
                ended.recv_timeout(TICK).ok().and_then(|index| running.remove_entry(&index))
            {
                let (job, ended) = (&mut jobs[index], child.wait()?);
                // Ctrl+C reaches the children as soon as it does the sweep.
                let stopping = listener.watch.received().is_some()
                    && ended.status.code().is_none_or(|code| code > 128);
                if !stopping {
                    job.steps = job.goal;
                    outcome.failures.extend(display.report(job, ended));
                }
            }
            if display.bar.is_some() {
                for &index in running.keys() {
                    let job = &mut jobs[index];
                    job.steps =
                        Overview::read(&self.run(job.id)).map_or(0, |run| run.steps.min(job.goal));
                }
                display.update(&jobs, running.len());
            }
        }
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

    fn arguments(&self, job: &Job, flags: &[String]) -> Vec<OsString> {
        let option =
            |name: &str, value: &std::ffi::OsStr| OsString::from_iter([name.as_ref(), value]);
        let mut arguments =
            vec!["train".into(), "--json".into(), option("--runs-dir=", self.runs_dir().as_ref())];
        arguments.extend(flags.iter().map(OsString::from));
        if self.run(job.id).log.exists() {
            arguments.push(option("--resume=", job.id.as_ref()));
        } else {
            arguments.push(option("--id=", job.id.as_ref()));
            arguments.push(match self.plan.config_file(&self.dir) {
                Some(file) => option("--config=", file.as_ref()),
                None => option(
                    "--env=",
                    self.plan
                        .config_of(job.member)
                        .map(|config| config.env.id)
                        .unwrap_or_default()
                        .as_ref(),
                ),
            });
            arguments.extend(self.parent_flags(job.member).into_iter().flatten());
            arguments.extend(self.plan.arguments(job.member).into_iter().map(OsString::from));
        }
        arguments.extend(self.plan.steps.map(|steps| format!("steps={steps}").into()));
        arguments
    }
}

/// One bar for all runs on a terminal, and a line for each run elsewhere.
struct Display {
    bar: Option<ProgressBar>,
    total: usize,
    ended: usize,
    failed: usize,
    /// Runs of one config all give the same warnings, but for their figures.
    warned: HashSet<String>,
}

impl Display {
    fn new(total: usize, jobs: &[Job]) -> Self {
        let bar = (std::io::stderr().is_terminal() && !jobs.is_empty()).then(|| {
            let style = ProgressStyle::with_template(
                "{wide_bar:.cyan/blue} {percent:>3}%  {msg}  {eta} left",
            );
            ProgressBar::new(jobs.iter().fold(0, |sum, job| job.goal.saturating_add(sum)))
                .with_style(style.expect("the template is valid").progress_chars("━╸─"))
                .with_position(jobs.iter().map(|job| job.steps).sum())
        });
        Self { bar, total, ended: total - jobs.len(), failed: 0, warned: HashSet::new() }
    }

    fn update(&self, jobs: &[Job], running: usize) {
        let Some(bar) = &self.bar else { return };
        let failed =
            if self.failed > 0 { format!(", {} failed", self.failed) } else { String::new() };
        bar.set_position(jobs.iter().fold(0, |sum, job| job.steps.saturating_add(sum)));
        bar.set_message(format!("{}/{} runs, {running} going{failed}", self.ended, self.total));
    }

    fn report(
        &mut self,
        job: &Job,
        Ended { status, mut warnings, error }: Ended,
    ) -> Option<Failure> {
        self.ended += 1;
        self.failed += usize::from(!status.success());
        warnings.retain(|warning| self.warned.insert(without_figures(warning)));
        let settings =
            [&job.member.overrides[..], &[format!("seed={}", job.member.seed)]].concat().join(" ");
        let run = format!("[{}/{}] run {} ({settings})", self.ended, self.total, job.id);
        let print = || {
            warnings.iter().for_each(warn);
            if !status.success() {
                note(format_args!("{run} failed: {error}"));
            } else if self.bar.is_none() {
                note(format_args!("{run} finished"));
            }
        };
        self.bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
        (!status.success()).then(|| Failure {
            id: job.id.into(),
            error,
            refused: status.code() == Some(2),
        })
    }
}

/// A path is no figure, whatever digits it has.
fn without_figures(text: &str) -> String {
    text.split(' ').filter(|word| word.contains('/') || !word.contains(char::is_numeric)).collect()
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
