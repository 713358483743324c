//! The thread that writes a run's folder while another trains, and that ends the run in good order.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Summary;
use super::gain::Gain;
use super::mailbox::{End, Mail, Mailbox};
use super::progress::Progress;
use super::state::State;
use crate::env::compiled::crash::Witness;
use crate::run::checkpoint::Keeper;
use crate::run::{self, Logger, Status, Trace};
use crate::workers::{Failure, Plan};
use crate::{Error, Result, files, host};

/// How long a round may go on after a signal before the one before it is saved instead.
const GRACE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(40);
/// So that a new run can soon be evaluated, it is saved at the first of these ages, and at each
/// double of that before the second.
const YOUNG: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(60);

pub(super) struct Writer {
    plan: Arc<Plan>,
    logger: Logger,
    keeper: Keeper,
    trace: Option<Trace>,
    progress: Progress,
    latest: Arc<State>,
    /// The best state, until it is on disk.
    best: Option<Arc<State>>,
    /// The newest state on disk. A step is saved again if its evaluation came in since.
    saved: Option<Arc<State>>,
    /// When the newest saved state was taken from the mailbox.
    saved_at: Instant,
    /// Whether a compiled environment has. It may have damaged what is saved now, so the older
    /// checkpoints all stay.
    has_crashed: bool,
}

impl Writer {
    pub fn new(
        plan: Arc<Plan>,
        logger: Logger,
        state: Arc<State>,
        trace: bool,
        quiet: bool,
    ) -> Result<Self> {
        let keeper = Keeper::new(logger.dir(), plan.config.checkpoint.keep, state.step())?;
        host::tell(json!({"began": {"dir": logger.dir().to_string_lossy(), "step": state.step()}}));
        Ok(Self {
            saved: keeper.newest().map(|_| state.clone()),
            keeper,
            trace: trace.then(|| Trace::open(logger.dir())).transpose()?,
            progress: Progress::start(&plan, logger.id(), &state, quiet),
            plan,
            logger,
            latest: state,
            best: None,
            saved_at: Instant::now(),
            has_crashed: false,
        })
    }

    pub fn run(mut self, mailbox: &Mailbox, witness: &mut Witness) -> Summary {
        let interval = Duration::from_secs_f64(self.plan.config.checkpoint.seconds);
        let tick = if interval.is_zero() { TICK } else { TICK.min(interval / 2) };
        let mut trouble =
            self.latest.is_milestone(&self.plan.config).then(|| self.save_latest().err()).flatten();
        let (began, mut stopping_since) = (self.saved_at, None);
        let is_new = self.latest.step() == 0;
        let end = loop {
            let crash = witness.crash().inspect(|_| self.plan.halt.set());
            if crash.is_some() {
                // Freeing these could wait for ever for the allocator of the thread that crashed.
                std::mem::forget((self.latest.clone(), self.saved.clone(), self.best.clone()));
                self.has_crashed = true;
            }
            let mut mail = std::mem::take(&mut *mailbox.open());
            let end = crash.map(|error| End::Failed(error.into())).or(mail.end.take());
            let now = Instant::now();
            let mut written = self.write(mail);
            let early = (self.saved_at - began).max(YOUNG.start);
            let is_young = is_new && YOUNG.contains(&(self.saved_at - began + early));
            let due = self.saved_at + if is_young { early.min(interval) } else { interval };
            if written.is_ok() && trouble.is_none() && end.is_none() && now + tick >= due {
                written = self.save_latest();
            }
            let mut rest = tick;
            if written.is_ok() && end.is_none() && !mailbox.is_stopping() {
                written = self.save_early(tick).map(|left| rest = left);
            }
            if let Err(error) = written {
                trouble.get_or_insert(error);
            }
            if trouble.is_some() {
                mailbox.stop();
            }
            if let Some(end) = end {
                break end;
            }
            if mailbox.is_stopping() && stopping_since.is_none() {
                stopping_since = Some(now);
                self.progress.note("stopping after this round; Ctrl+C again quits at once");
            }
            if stopping_since.is_some_and(|since| now - since >= GRACE) {
                self.progress
                    .warn("the round did not end within ten seconds; saving the one before");
                mailbox.give_up(&self.plan.halt);
                break End::Stopped;
            }
            std::thread::park_timeout(rest);
        };
        self.close(end, trouble, mailbox.signal())
    }

    fn write(&mut self, mail: Mail) -> Result<()> {
        let Mail { latest, doing, best, to_save, lines, warnings, spans, .. } = mail;
        if let Some(latest) = latest {
            self.latest = latest;
        }
        self.progress.update(&self.latest, doing, self.plan.meter.steps());
        let logged = lines.iter().try_for_each(|line| {
            let values: Vec<_> = line.values.iter().map(|(name, x)| (name.as_str(), *x)).collect();
            self.logger.figures(line.name, line.step, &values)
        });
        let saved = to_save.into_iter().try_for_each(|(best, state)| {
            self.best = best.or(self.best.take());
            self.save(&state)
        });
        self.best = best.or(self.best.take());
        logged.and(saved)?;
        warnings.iter().try_for_each(|warning| self.warn(warning))?;
        if let Some(trace) = &mut self.trace {
            for span in spans {
                let [start, duration] = [span.start, span.seconds].map(Duration::from_secs_f64);
                trace.span(span.worker, span.name, start, duration)?;
            }
        }
        Ok(())
    }

    /// On the terminal and in the log.
    pub fn warn(&mut self, message: &str) -> Result<()> {
        self.progress.warn(message);
        self.logger.warning(self.latest.step(), message)
    }

    fn save_latest(&mut self) -> Result<()> {
        let (now, latest) = (Instant::now(), self.latest.clone());
        if self.saved.as_ref().is_none_or(|saved| !Arc::ptr_eq(saved, &latest)) {
            self.save(&latest)?;
            self.saved_at = now;
        }
        Ok(())
    }

    /// Writes segments that the last checkpoint will name, so that the run need not wait for them
    /// at its end. Gives what is left of `time`.
    fn save_early(&mut self, time: Duration) -> Result<Duration> {
        let (latest, deadline) = (self.latest.clone(), Instant::now() + time);
        for segment in latest.lasting_segments(&self.plan.config) {
            if self.keeper.lacks(segment) {
                self.in_folder(|keeper| keeper.save_early(segment))?;
                if Instant::now() >= deadline {
                    break;
                }
            }
        }
        Ok(deadline.saturating_duration_since(Instant::now()))
    }

    /// Says whether the run's folder had been moved or deleted.
    fn follow_folder(&mut self) -> Result<bool> {
        let Some(news) = self.logger.follow_folder()? else { return Ok(false) };
        self.keeper.move_to(self.logger.dir());
        self.warn(&news).map(|()| true)
    }

    /// Does `work` where the run's folder is now, and again if that is moved meanwhile.
    fn in_folder(&mut self, work: impl Fn(&mut Keeper) -> Result<()>) -> Result<()> {
        self.follow_folder()?;
        loop {
            let outcome = work(&mut self.keeper);
            if outcome.is_ok() || !self.follow_folder()? {
                return outcome;
            }
        }
    }

    /// Saves a state, after the best one that it names.
    fn save(&mut self, state: &Arc<State>) -> Result<()> {
        let (plan, owner, step) = (self.plan.clone(), self.logger.owner().clone(), state.step());
        let is_named =
            |best: &Arc<State>| state.record.best.is_some_and(|named| named.step == best.step());
        let checkpoint = |state: &State| state.to_checkpoint(&plan.config, &owner);
        if let Some(best) = self.best.clone().filter(is_named).filter(|best| best.step() < step) {
            self.in_folder(|keeper| keeper.save(checkpoint(&best).policy_only()))?;
        }
        self.in_folder(|keeper| keeper.save(checkpoint(state)))?;
        self.saved = Some(state.clone());
        self.best.take_if(|best| best.step() <= step);
        self.logger.event(
            "checkpoint",
            step,
            &json!({"best": state.record.best.map(|best| best.step)}),
        )?;
        if self.has_crashed { Ok(()) } else { self.in_folder(Keeper::prune) }
    }

    /// `trouble` is a failure to write, which outranks how training ended.
    fn close(mut self, end: End, trouble: Option<Error>, signal: Option<i32>) -> Summary {
        let step = self.latest.step();
        let flushed = self.trace.as_mut().map_or(Ok(()), Trace::flush);
        let trouble = trouble.or(self.save_latest().and(flushed).and(self.follow_folder()).err());
        let (mut evaluation, mut batch) = (None, None);
        let (mut status, mut error) = match end {
            End::Finished(result) => {
                evaluation = result;
                (Status::Finished, None)
            }
            End::Stopped => (Status::Interrupted, None),
            // A signal sent to every process of a job can bring down an environment first.
            End::Failed(failure) if signal.is_some() => {
                let _ = self.warn(&format!("while stopping: {}", failure.error));
                (Status::Interrupted, None)
            }
            End::Failed(failure) => {
                batch = self.save_batch(&failure);
                (Status::Failed, Some(failure.error))
            }
        };
        if let Some(trouble) = trouble {
            (status, error) =
                (Status::Failed, Some(error.map_or(trouble.clone(), |first| first.hint(trouble))));
        }

        let Self { plan, logger, keeper, latest, progress, .. } = self;
        drop(progress);
        let (id, dir) = (logger.id().to_owned(), logger.dir().to_owned());
        let draw = || plan.config.log.curve.then(|| run::curve::write_or_warn(&dir));
        // Nothing is left to do once a run is called finished. Any other last word is the more
        // urgent, since a kill may be about to follow.
        let drawn = (status == Status::Finished).then(draw).is_some();
        let logged = match (&error, status) {
            (Some(error), _) => logger.failed(step, error),
            (None, Status::Finished) => logger.finished(step),
            (None, _) => logger.interrupted(step),
        };
        if let (Err(trouble), None) = (logged, &error) {
            (status, error) = (Status::Failed, Some(trouble));
        }
        if !drawn {
            draw();
        }
        Summary {
            id,
            dir,
            status,
            steps: step,
            seconds: latest.record.seconds,
            backend: plan.backend.name(),
            weights_sha256: latest.policy.weights_sha256(),
            evaluation,
            gain: Gain::of(&latest.record),
            error: error.map(|error| {
                batch.iter().fold(error, |error, path| {
                    error.hint(format!("its samples are in {}", path.display()))
                })
            }),
            signal,
            saved: keeper.newest(),
            lacks_env: plan.config.lacks_env(),
        }
    }

    fn save_batch(&self, failure: &Failure) -> Option<PathBuf> {
        let path =
            self.logger.dir().join(format!("failed-batch-{:09}.safetensors", self.latest.step()));
        let written = files::write(&path, failure.batch.as_ref()?);
        written.inspect_err(|error| self.progress.warn(&error.to_string())).ok().map(|_| path)
    }
}
