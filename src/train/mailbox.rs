//! What the training thread leaves for the thread that writes files.
//!
//! Training never waits for a disk: it replaces `latest` and goes on. Nor does it wake the writer,
//! who looks in a few dozen times a second.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Thread;
use std::time::Duration;

use super::protocol::Failure;
use super::state::State;
use super::tally::Line;
use crate::eval::Evaluation;

/// Training waits once this many states are queued for saving, which bounds the memory.
const MAX_QUEUED: usize = 4;

/// A phase, for `--trace`. Times are seconds of the run.
pub(super) struct Span {
    pub worker: Option<usize>,
    pub name: &'static str,
    pub start: f64,
    pub seconds: f64,
}

/// How training ended.
pub(super) enum End {
    Finished(Option<Evaluation>),
    Stopped,
    Failed(Failure),
}

#[derive(Default)]
pub(super) struct Mail {
    pub latest: Option<Arc<State>>,
    /// Whether `latest` is being evaluated.
    pub evaluating: bool,
    /// A state that has become the best since the writer last looked.
    pub best: Option<Arc<State>>,
    /// States that must be saved, oldest first, each after the best that it names.
    pub to_save: Vec<Arc<State>>,
    pub lines: Vec<Line>,
    pub warnings: Vec<String>,
    pub spans: Vec<Span>,
    pub end: Option<End>,
}

pub(super) struct Mailbox {
    mail: Mutex<Mail>,
    writer: Thread,
    stop: AtomicBool,
}

impl Mailbox {
    /// The calling thread is the writer.
    pub fn new() -> Self {
        Self { mail: Mutex::default(), writer: std::thread::current(), stop: false.into() }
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

    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || super::signals::received().is_some()
    }
}
