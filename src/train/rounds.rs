//! The training thread: round after round, evaluating now and then, until the end or a stop.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use super::crew::{Crew, Setback};
use super::mailbox::{End, Mailbox, Span};
use super::plan::Plan;
use super::protocol::{Failure, Figures};
use super::round::{self, learning_rate};
use super::state::{Record, State};
use super::tally::{Line, Tally, slowest};
use super::worker::unless_it_panics;
use crate::backend::Kind;
use crate::config::Config;
use crate::env::batch::Batch;
use crate::eval::{self, Evaluation, Match, Spectator, Transition};
use crate::run::checkpoint::Best;
use crate::{Error, Result};

/// The episodes whose mean return says which policy is best, without `eval.every`.
const RECENT_EPISODES: usize = 100;
/// Losing workers this often in one round means that the round itself kills them.
const MAX_LOSSES: usize = 5;

pub(super) struct Rounds {
    pub plan: Arc<Plan>,
    /// `None` once the last round is over.
    pub crew: Option<Box<dyn Crew>>,
    pub mailbox: Arc<Mailbox>,
    pub state: Arc<State>,
    pub trace: bool,
    /// The step of an evaluation that the log has already, though it may have to be made again.
    pub logged_evaluation: Option<u64>,
}

/// A state's evaluation, and whether one was due but abandoned for a stop.
enum Evaluated {
    NotDue,
    Abandoned,
    Done(Evaluation),
}

impl Rounds {
    pub fn run(mut self) {
        let mut tally = Tally::default();
        let end =
            unless_it_panics(|| self.train(&mut tally)).unwrap_or_else(|panic| Err(panic.into()));
        let last_line = tally.take(&self.plan.config, &self.state);
        self.mailbox.post(|mail| mail.lines.extend(last_line));
        // Environments close first, so that no subprocess outlives the run.
        self.dismiss_crew();
        self.mailbox.post(|mail| mail.end = Some(end.unwrap_or_else(End::Failed)));
    }

    fn train(&mut self, tally: &mut Tally) -> Result<End, Failure> {
        let plan = self.plan.clone();
        let (config, total) = (&plan.config, plan.config.total_steps());
        let (started, earlier) = (Instant::now(), self.state.record.seconds);
        let clock = || earlier + started.elapsed().as_secs_f64();
        let (mut restored, mut evaluated) = (false, Evaluated::NotDue);
        if self.state.shared.step >= total || evaluation_is_due(config, &self.state) {
            // The run was stopped during this state's evaluation, or has nothing else left to do.
            evaluated = self.conclude(State::clone(&self.state), tally)?;
        }
        while self.state.shared.step < total {
            if self.mailbox.is_stopping() {
                return Ok(End::Stopped);
            }
            let (start, lr) = (clock(), learning_rate(config, self.state.shared.step));
            let (mut state, figures) = self.play(&mut restored)?;
            state.record.seconds = clock();
            let seconds = state.record.seconds - start;
            tally.add(&figures, state.shared.step - self.state.shared.step, seconds, lr);
            remember(&mut state.record, &figures);
            if self.trace {
                self.mailbox.post(|mail| mail.spans.extend(spans(&figures, start, seconds)));
            }
            evaluated = self.conclude(state, tally)?;
        }
        Ok(match evaluated {
            Evaluated::Abandoned => End::Stopped,
            Evaluated::NotDue => End::Finished(None),
            Evaluated::Done(evaluation) => End::Finished(Some(evaluation)),
        })
    }

    /// Plays the next round, again if it loses a worker.
    fn play(&mut self, restored: &mut bool) -> Result<(State, Vec<Figures>), Failure> {
        let crew = self.crew.as_deref_mut().expect("a round is left to play");
        let (state, mailbox) = (&*self.state, &self.mailbox);
        let warn = |warning: String| mailbox.post(|mail| mail.warnings.push(warning));
        let mut losses = 0;
        loop {
            let mut attempt = || {
                if !std::mem::replace(restored, true)
                    && let Some(why) = round::restore(crew, state)?
                {
                    warn(format!(
                        "the environments start new episodes, so this run will differ from an unbroken one: {why}"
                    ));
                }
                round::play(crew, &self.plan.config, state)
            };
            match attempt() {
                Ok(round) => return Ok(round),
                Err(Setback::Failed(failure)) => return Err(failure),
                Err(Setback::Lost(why)) if losses == MAX_LOSSES => {
                    return Err(Error::failed(format!(
                        "{why}, after {losses} other losses in this round"
                    ))
                    .into());
                }
                Err(Setback::Lost(why)) => {
                    warn(format!("{why}; redoing the round from step {}", state.shared.step))
                }
            }
            (*restored, losses) = (false, losses + 1);
        }
    }

    /// Evaluates a new state if that is due, ranks it, and posts it.
    fn conclude(&mut self, mut state: State, tally: &mut Tally) -> Result<Evaluated> {
        let evaluated = self.evaluate(&state, tally);
        let (plan, step) = (&*self.plan, state.shared.step);
        let evaluation =
            if let Ok(Evaluated::Done(evaluation)) = &evaluated { Some(evaluation) } else { None };
        let record = &mut state.record;
        if evaluation.is_some() {
            record.evaluated = step;
        }
        let by_evaluation = plan.config.eval.every.is_some();
        let score =
            if by_evaluation { evaluation.map(|e| e.return_mean) } else { recent_return(record) };
        // The mean of a few lucky episodes must not stand for good against means of a hundred.
        let provisional = !by_evaluation && record.recent.len() < RECENT_EPISODES;
        let beats = |score: &f64| {
            provisional
                || record
                    .best
                    .is_none_or(|best| best.evaluated != by_evaluation || *score >= best.score)
        };
        let best = score.filter(beats).map(|score| Best { step, score, evaluated: by_evaluation });
        record.best = best.or(record.best);

        let must_save = plan.is_milestone(step) || plan.config.checkpoint.seconds == 0.0;
        let progress = tally.is_due(&plan.config).then(|| tally.take(&plan.config, &state));
        let unlogged = evaluation.filter(|_| self.logged_evaluation != Some(step));
        let lines = progress
            .flatten()
            .into_iter()
            .chain(unlogged.map(|evaluation| eval_line(evaluation, &state)));
        let (lines, state): (Vec<Line>, _) = (lines.collect(), Arc::new(state));
        self.mailbox.post(|mail| {
            mail.lines.extend(lines);
            if best.is_some() {
                mail.best = Some(state.clone());
            }
            if must_save {
                mail.to_save.extend(mail.best.take().filter(|best| best.shared.step < step));
                mail.to_save.push(state.clone());
            }
            (mail.latest, mail.evaluating) = (Some(state.clone()), false);
        });
        self.state = state;
        evaluated
    }

    fn evaluate(&mut self, state: &State, tally: &mut Tally) -> Result<Evaluated> {
        let plan = self.plan.clone();
        let Plan { config, architecture, source, .. } = &*plan;
        if !evaluation_is_due(config, state) {
            return Ok(Evaluated::NotDue);
        }
        // An evaluation can be long, and the round must not go unsaved or unseen meanwhile.
        let (line, unranked) = (tally.take(config, state), Arc::new(state.clone()));
        self.mailbox.post(|mail| {
            mail.lines.extend(line);
            (mail.latest, mail.evaluating) = (Some(unranked), true);
        });
        if state.shared.step >= config.total_steps() {
            // Some environments allow only so many instances at once.
            self.dismiss_crew();
        }
        let game = Match {
            policy: &state.policy(architecture),
            config,
            source,
            kind: Kind::for_playing(architecture),
            episodes: config.eval.episodes,
            seed: config.seed,
            stochastic: false,
            halt: plan.halt.clone(),
        };
        let played =
            unless_it_panics(|| eval::play(&game, &mut [&mut UntilStopped(&self.mailbox)]));
        let advice = "evaluation makes environments of its own; `eval.episodes=0` turns it off";
        let played = played.map_err(|panic| panic.at("evaluation"))?;
        Ok(played
            .map_err(|error| Error::failed(error).hint(advice))?
            .map_or(Evaluated::Abandoned, Evaluated::Done))
    }

    fn dismiss_crew(&mut self) {
        let _ = unless_it_panics(|| self.crew = None);
    }
}

pub(super) fn evaluation_is_due(config: &Config, state: &State) -> bool {
    let (step, last) = (state.shared.step, state.record.evaluated);
    let periodic = config.eval.every.is_some_and(|every| step / every > last / every);
    config.eval.episodes > 0 && (periodic || step >= config.total_steps())
}

struct UntilStopped<'a>(&'a Mailbox);

impl Spectator for UntilStopped<'_> {
    fn step(&mut self, _: &mut dyn Batch, _: &Transition) -> Result<ControlFlow<()>> {
        Ok(if self.0.is_stopping() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

/// Keeps the latest hundred returns, or all of this round's if it has more.
fn remember(record: &mut Record, workers: &[Figures]) {
    let before = record.recent.len();
    record.recent.extend(workers.iter().flat_map(|figures| &figures.episodes.returns));
    let wanted = RECENT_EPISODES.max(record.recent.len() - before);
    record.recent.drain(..record.recent.len().saturating_sub(wanted));
}

pub(super) fn recent_return(record: &Record) -> Option<f64> {
    (!record.recent.is_empty())
        .then(|| record.recent.iter().sum::<f64>() / record.recent.len() as f64)
}

fn eval_line(evaluation: &Evaluation, state: &State) -> Line {
    let figures = [
        ("seconds", state.record.seconds),
        ("episodes", evaluation.episodes as f64),
        ("return_mean", evaluation.return_mean),
        ("return_std", evaluation.return_std),
        ("length_mean", evaluation.length_mean),
    ];
    let info = evaluation.info.iter().map(|(key, mean)| (format!("info/{key}"), *mean));
    let figures = figures.into_iter().map(|(name, x)| (name.to_owned(), x)).chain(info).collect();
    Line { event: "eval", step: state.shared.step, figures }
}

fn spans(workers: &[Figures], start: f64, seconds: f64) -> Vec<Span> {
    let mut spans = vec![];
    for (index, figures) in workers.iter().enumerate() {
        let (worker, start) = (Some(index), start + figures.waited_seconds);
        spans.push(Span { worker, name: "collect", start, seconds: figures.collect_seconds });
        spans.push(Span {
            worker,
            name: "learn",
            start: start + figures.collect_seconds,
            seconds: figures.learn_seconds,
        });
    }
    let busy = slowest(workers).min(seconds);
    spans.push(Span { worker: None, name: "merge", start: start + busy, seconds: seconds - busy });
    spans
}
