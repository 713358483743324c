//! What the training thread leaves for the thread that writes files.
//!
//! Training replaces `latest` and goes on, and the writer looks in a few dozen times a second. Only
//! states that must be saved wake the writer, and only a queue of those makes training wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Thread;
use std::time::{Duration, Instant};

use super::metrics::MetricsEvent;
use super::signals::Watch;
use super::state::State;
use crate::algorithm::metrics::Span;
use crate::eval::Evaluation;
use crate::halt::Halt;
use crate::workers::Failure;

/// Training waits once this many states are queued for saving, which bounds the memory.
const MAX_QUEUED: usize = 4;
/// How long a round that is given up gets to notice, and to close its environments.
const HALTING: Duration = Duration::from_secs(1);

/// How training ended.
pub(super) enum End {
    Finished(Option<Evaluation>),
    Stopped,
    Failed(Failure),
}

/// What the training thread is busy with.
pub(super) enum Doing {
    Restoring,
    Round,
    /// With how far it has come.
    Evaluating(String),
}

#[derive(Default)]
pub(super) struct Mail {
    pub latest: Option<Arc<State>>,
    /// If that has changed.
    pub doing: Option<Doing>,
    /// A state that has become the best since the writer last looked.
    pub best: Option<Arc<State>>,
    /// States that must be saved, oldest first, each with `best` as it was then.
    pub to_save: Vec<(Option<Arc<State>>, Arc<State>)>,
    pub lines: Vec<MetricsEvent>,
    pub warnings: Vec<String>,
    /// For `--trace`, in seconds of the run.
    pub spans: Vec<Span>,
    pub end: Option<End>,
}

pub(super) struct Mailbox {
    mail: Mutex<Mail>,
    writer: Thread,
    stop: AtomicBool,
    /// `None` for a run that leaves signals alone.
    signals: Option<Watch>,
}

impl Mailbox {
    /// The calling thread is the writer.
    pub fn new(signals: Option<Watch>) -> Self {
        Self { mail: Mutex::default(), writer: std::thread::current(), stop: false.into(), signals }
    }

    pub fn open(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds to the mail, all at once as the writer sees it.
    pub fn post(&self, add: impl FnOnce(&mut Mail)) {
        let mut mail = self.open();
        add(&mut mail);
        let (urgent, queued) = (mail.end.is_some() || !mail.to_save.is_empty(), mail.to_save.len());
        drop(mail);
        if urgent {
            self.writer.unpark();
        }
        while queued >= MAX_QUEUED && self.open().to_save.len() >= MAX_QUEUED && !self.is_stopping()
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Asks training to end after this round.
    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    /// Ends training in mid-round, and waits a moment for that: a step of the calling program's own
    /// environment cannot be cut short, but none follows it.
    pub fn give_up(&self, halt: &Halt) {
        self.stop();
        halt.set();
        let began = Instant::now();
        while self.open().end.is_none() && began.elapsed() < HALTING {
            std::thread::park_timeout(HALTING / 20);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.signal().is_some()
    }

    pub fn signal(&self) -> Option<i32> {
        self.signals?.received()
    }
}
