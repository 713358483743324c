//! The training thread: round after round, evaluating now and then, until the end or a stop.

use std::sync::Arc;
use std::time::Instant;

use super::mailbox::{Doing, End, Mailbox};
use super::metrics::{self, Pending};
use super::state::State;
use super::warnings::Warned;
use super::{best, evaluation, gain};
use crate::algorithm::Algorithm;
use crate::algorithm::metrics::Span;
use crate::eval::Evaluation;
use crate::workers::{Failure, Plan, Setback, unless_it_panics};
use crate::{Error, Result};

/// Losing workers this often in one round means that the round itself kills them.
const MAX_LOSSES: usize = 5;

pub(super) struct Driver {
    pub plan: Arc<Plan>,
    /// `None` once the last round is over.
    pub algorithm: Option<Box<dyn Algorithm>>,
    pub mailbox: Arc<Mailbox>,
    pub state: Arc<State>,
    pub pending: Pending,
    pub warned: Warned,
    pub trace: bool,
    /// As in [`Options`](super::Options).
    pub pause: Option<u64>,
    /// The step of an evaluation that the log has already, though it may have to be made again.
    pub logged_evaluation: Option<u64>,
}

/// A state's evaluation, and whether one was due but abandoned for a stop.
enum Evaluated {
    NotDue,
    Abandoned,
    Done(Evaluation),
}

impl Driver {
    pub fn run(mut self) {
        let end = unless_it_panics(|| self.train()).unwrap_or_else(|panic| Err(panic.into()));
        let last_line = self.pending.take(&self.plan, &self.state);
        self.mailbox.post(|mail| mail.lines.extend(last_line));
        // Environments close first, so that no subprocess outlives the run.
        self.close_workers();
        self.mailbox.post(|mail| mail.end = Some(end.unwrap_or_else(End::Failed)));
    }

    fn train(&mut self) -> Result<End, Failure> {
        let plan = self.plan.clone();
        let (config, total) = (&plan.config, plan.config.total_steps());
        let (started, earlier) = (Instant::now(), self.state.record.seconds);
        let clock = || earlier + started.elapsed().as_secs_f64();
        let (mut restored, mut evaluated) = (false, Evaluated::NotDue);
        if self.state.step() >= total || evaluation::is_due(config, &self.state, self.pause) {
            // The run was stopped during this state's evaluation, or has nothing else left to do.
            evaluated = self.conclude(State::clone(&self.state))?;
        }
        while self.state.step() < total {
            if self.mailbox.is_stopping() || self.is_last(&self.state) {
                return Ok(End::Stopped);
            }
            let start = clock();
            let (mut state, steps) = self.advance(&mut restored)?;
            (state.record.seconds, state.record.unlogged) = (clock(), None);
            let returns = &self.pending.metrics.episodes.returns;
            gain::count(&mut state.record, returns, state.before as f64 / total as f64);
            best::remember(&mut state.record, returns);
            let found = std::mem::take(&mut self.pending.metrics.episodes.warnings);
            for warning in self.warned.news(found, &plan, &state) {
                self.mailbox.post(|mail| mail.warnings.push(warning));
            }
            let spans = self.pending.end_round(steps, state.record.seconds - start, &self.plan);
            if self.trace {
                let placed =
                    spans.into_iter().map(|span| Span { start: start + span.start, ..span });
                self.mailbox.post(|mail| mail.spans.extend(placed));
            }
            evaluated = self.conclude(state)?;
        }
        Ok(match evaluated {
            Evaluated::Abandoned => End::Stopped,
            Evaluated::NotDue => End::Finished(None),
            Evaluated::Done(evaluation) => End::Finished(Some(evaluation)),
        })
    }

    /// Plays the next round, again if it loses a worker. Gives the new state, and the steps taken.
    fn advance(&mut self, restored: &mut bool) -> Result<(State, u64), Failure> {
        let algorithm = self.algorithm.as_deref_mut().expect("a round is left to play");
        let (state, mailbox) = (&*self.state, &self.mailbox);
        let warn = |warning: String| mailbox.post(|mail| mail.warnings.push(warning));
        let mut losses = 0;
        loop {
            let mut attempt = || {
                if !std::mem::replace(restored, true) {
                    mailbox.post(|mail| mail.doing = Some(Doing::Restoring));
                    algorithm.restore(&state.policy, &state.snapshot)?.into_iter().for_each(warn);
                    mailbox.post(|mail| mail.doing = Some(Doing::Round));
                }
                algorithm.advance(&mut self.pending.metrics)
            };
            match attempt() {
                Ok(steps) => {
                    return Ok((State::of(algorithm, state.record.clone(), state.step())?, steps));
                }
                Err(Setback::Failed(failure)) => return Err(failure),
                Err(Setback::Lost(why)) if losses == MAX_LOSSES => {
                    let problem = format!("{why}, after {losses} other losses in this round");
                    return Err(Error::failed(problem).into());
                }
                Err(Setback::Lost(why)) => {
                    warn(format!("{why}; redoing the round from step {}", state.step()))
                }
            }
            (*restored, losses) = (false, losses + 1);
        }
    }

    /// Evaluates a new state if that is due, ranks it, and posts it.
    fn conclude(&mut self, mut state: State) -> Result<Evaluated> {
        let evaluated = self.evaluate(&state);
        let (config, step) = (&self.plan.config, state.step());
        let evaluation =
            if let Ok(Evaluated::Done(evaluation)) = &evaluated { Some(evaluation) } else { None };
        let is_best = best::rank(&mut state.record, step, evaluation, config);
        let must_save = state.is_milestone(config) || config.checkpoint.seconds == 0.0;
        let progress = self.pending.is_due(config).then(|| self.pending.take(&self.plan, &state));
        let unlogged = evaluation.filter(|_| self.logged_evaluation != Some(step));
        let lines = [progress.flatten(), unlogged.map(|e| metrics::of_evaluation(e, &state))];
        state.record.unlogged = Some(self.pending.sums.clone()).filter(|sums| sums.steps > 0);
        let state = Arc::new(state);
        self.mailbox.post(|mail| {
            mail.lines.extend(lines.into_iter().flatten());
            if is_best {
                mail.best = Some(state.clone());
            }
            if must_save {
                mail.to_save.push((mail.best.take(), state.clone()));
            }
            (mail.latest, mail.doing) = (Some(state.clone()), Some(Doing::Round));
        });
        self.state = state;
        evaluated
    }

    fn evaluate(&mut self, state: &State) -> Result<Evaluated> {
        let config = &self.plan.config;
        if !evaluation::is_due(config, state, self.pause) {
            return Ok(Evaluated::NotDue);
        }
        // An evaluation can be long, and the round must not go unsaved or unseen meanwhile.
        let (line, unranked) = (self.pending.take(&self.plan, state), Arc::new(state.clone()));
        self.mailbox.post(|mail| {
            mail.lines.extend(line);
            (mail.latest, mail.doing) =
                (Some(unranked), Some(Doing::Evaluating("evaluating".into())));
        });
        if self.is_last(state) {
            // Some environments allow only so many instances at once.
            self.close_workers();
        }
        let played = evaluation::play(&self.plan, state, &self.mailbox)?;
        Ok(played.map_or(Evaluated::Abandoned, Evaluated::Done))
    }

    fn is_last(&self, state: &State) -> bool {
        state.step() >= self.plan.config.total_steps().min(self.pause.unwrap_or(u64::MAX))
    }

    fn close_workers(&mut self) {
        let _ = unless_it_panics(|| self.algorithm = None);
    }
}
