//! Collecting and learning: in turns, or both at once.

use std::time::Instant;

use super::OffPolicy;
use super::messages::{Command, Reply, Report};
use super::method::{exploration_rates, learning};
use crate::algorithm::metrics::{Metric, Metrics, Span};
use crate::config::{Config, Synchrony};
use crate::workers::Setback;

/// Saving the state costs a good part of an update. So short rounds are played in groups of about
/// this many updates, or steps of each environment.
const GROUP: f64 = 32.0;

/// The step at which the group of rounds that begins at `step` ends.
fn end_of_group(config: &Config, step: u64) -> u64 {
    let round = config.workers.round() as u64;
    let each =
        (round as f64 * learning(config).updates_per_step).max(config.workers.rollout as f64);
    let group = round * ((GROUP / each) as u64).max(1);
    let periods = [Some(group), config.eval.every, config.checkpoint.every].into_iter().flatten();
    let ends = periods.map(|period| (step + 1).next_multiple_of(period).next_multiple_of(round));
    ends.fold(config.total_steps(), u64::min)
}

/// What a group of rounds adds to the log.
struct Record {
    began: Instant,
    metrics: Metrics,
}

impl Record {
    fn span(&mut self, worker: Option<usize>, name: &'static str, seconds: f64) {
        let start = (self.began.elapsed().as_secs_f64() - seconds).max(0.0);
        self.metrics.spans.push(Span { worker, name, start, seconds });
    }
}

impl OffPolicy {
    pub(super) fn play(&mut self) -> Result<Metrics, Setback> {
        let (plan, mut record) =
            (self.plan.clone(), Record { began: Instant::now(), metrics: Metrics::default() });
        let (config, end) = (&plan.config, end_of_group(&plan.config, self.learner.step));
        match config.workers.sync {
            Synchrony::Lockstep => self.in_turns(end, &mut record)?,
            Synchrony::Async => self.at_once(config, end, &mut record)?,
        }
        let (learner, mut metrics) = (&mut self.learner, record.metrics);
        learner.read_results()?;
        metrics.merge(std::mem::take(&mut learner.metrics));
        for rate in exploration_rates(config, learner.step, 0) {
            metrics.add("exploration", Metric::Mean { sum: rate, count: 1 });
        }
        metrics.add("lr", Metric::Latest(learner.lr()));
        metrics.add("updates", Metric::Latest(learner.counts.updates as f64));
        metrics.add("replay_size", Metric::Latest(learner.replay.len() as f64));
        Ok(metrics)
    }

    /// Every worker collects, and then the learner makes the updates that those steps have earned.
    fn in_turns(&mut self, end: u64, record: &mut Record) -> Result<(), Setback> {
        while self.learner.step < end {
            let shared = self.learner.shared()?;
            let with_state = shared.step + self.plan.round() as u64 >= end;
            let replies = self
                .transport
                .call(&|_| Command::Collect { shared: shared.clone(), with_state })?;
            for (worker, reply) in replies.into_iter().enumerate() {
                self.take(worker, reply, record)?;
            }
            let began = Instant::now();
            while self.learner.owes_an_update() {
                self.learner.update()?;
            }
            self.learner.read_results()?;
            record.span(None, "learn", began.elapsed().as_secs_f64());
        }
        Ok(())
    }

    /// Ape-X. A worker is held back while the learner is a round behind, and the learner waits only
    /// when it has caught up, for whichever worker is first.
    fn at_once(&mut self, config: &Config, end: u64, record: &mut Record) -> Result<(), Setback> {
        let most_owed = (self.plan.round() as f64 * learning(config).updates_per_step).max(1.0);
        let mut learning = 0.0;
        while self.learner.step < end
            || self.learner.step >= config.total_steps() && self.learner.owes_an_update()
        {
            if self.learner.step < end {
                if self.learner.counts.owed < most_owed && !self.idle.is_empty() {
                    let shared = self.learner.shared()?;
                    for worker in self.idle.drain(..) {
                        self.transport.post(
                            worker,
                            Command::Collect { shared: shared.clone(), with_state: true },
                        )?;
                    }
                }
                if let Some((worker, reply)) =
                    self.transport.receive(!self.learner.owes_an_update())?
                {
                    self.idle.push(worker);
                    self.take(worker, reply, record)?;
                    continue;
                }
            }
            let began = Instant::now();
            self.learner.update()?;
            learning += began.elapsed().as_secs_f64();
        }
        record.span(None, "learn", learning);
        Ok(())
    }

    fn take(&mut self, worker: usize, reply: Reply, record: &mut Record) -> Result<(), Setback> {
        let mut report = report_of(reply)?;
        self.learner.take(worker, &report)?;
        self.keep_worker(worker, &mut report);
        record.metrics.episodes.merge(&report.episodes);
        record.span(Some(worker), "collect", report.seconds);
        Ok(())
    }
}

pub(super) fn report_of(reply: Reply) -> Result<Box<Report>, Setback> {
    match reply {
        Reply::Report(report) => Ok(report),
        Reply::Lost(why) => Err(Setback::Lost(why)),
    }
}
