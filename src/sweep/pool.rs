//! Keeping the cores busy with runs.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::child::{Child, Ended};
use crate::Result;
use crate::config::Config;
use crate::train::signals::Listener;

const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Resources {
    /// How many runs go at once, and the cores that they share.
    pub jobs: usize,
    pub cores: usize,
    /// More arguments for every `rlkit train`.
    pub flags: Vec<String>,
}

/// How many such runs fit on a Ray cluster at once. With more, runs could each hold some of their
/// workers and wait for ever for the rest. GPUs are not counted, so runs on them go in turn.
pub(super) fn room_on_cluster(config: &Config, cpus: usize) -> usize {
    let on_cpus = config.devices.iter().all(|device| device == "cpu");
    if on_cpus { (cpus / config.workers.count).max(1) } else { 1 }
}

/// Starts jobs in their order, until a signal comes.
pub(super) struct Pool<'a, Job> {
    resources: &'a Resources,
    at_once: usize,
    listener: Listener,
    pub waiting: VecDeque<Job>,
    /// By how many were started before.
    running: HashMap<usize, (Job, Child)>,
    started: usize,
    ended: (Sender<usize>, Receiver<usize>),
}

impl<'a, Job> Pool<'a, Job> {
    pub fn new(resources: &'a Resources) -> Self {
        Self {
            resources,
            at_once: resources.jobs,
            listener: Listener::start(),
            waiting: VecDeque::new(),
            running: HashMap::new(),
            started: 0,
            ended: mpsc::channel(),
        }
    }

    pub fn signal(&self) -> Option<i32> {
        self.listener.watch.received()
    }

    pub fn running(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.running.values().map(|(job, _)| job)
    }

    /// Whether one more job would start at once.
    pub fn has_room(&self) -> bool {
        self.signal().is_none() && self.running.len() + self.waiting.len() < self.at_once
    }

    pub fn is_done(&self) -> bool {
        self.running.is_empty() && (self.waiting.is_empty() || self.signal().is_some())
    }

    /// Has every job save and stop, and waits for that.
    pub fn stop(mut self) {
        self.running.values_mut().for_each(|(_, child)| child.ask_to_stop());
        self.running.into_values().for_each(|(_, child)| drop(child.wait()));
    }

    /// Starts what there is room for, and waits a moment for a job to end. One that a signal has
    /// stopped is not given back.
    pub fn turn(
        &mut self,
        arguments: impl Fn(&Job) -> Vec<OsString>,
    ) -> Result<Option<(Job, Ended)>> {
        if self.signal().is_some() {
            self.waiting.clear();
            self.running.values_mut().for_each(|(_, child)| child.ask_to_stop());
        }
        while self.running.len() < self.at_once
            && let Some(job) = self.waiting.pop_front()
        {
            // One core each, until there are fewer runs left than cores.
            let taken = self.running.values().map(|(_, child)| child.threads).sum();
            let sharing = (self.at_once - self.running.len()).min(self.waiting.len() + 1);
            let threads = (self.resources.cores.saturating_sub(taken) / sharing).max(1);
            let mut arguments = arguments(&job);
            arguments.splice(1..1, self.resources.flags.iter().map(OsString::from));
            self.started += 1;
            match Child::start(&arguments, threads, self.started, self.ended.0.clone()) {
                Ok(child) => drop(self.running.insert(self.started, (job, child))),
                Err(error) if self.running.is_empty() => return Err(error),
                // At a limit on processes or files, there is room again once a run has ended.
                Err(_) => {
                    self.waiting.push_front(job);
                    self.at_once = self.running.len();
                }
            }
        }
        let number = self.ended.1.recv_timeout(TICK).ok();
        let Some((job, child)) = number.and_then(|number| self.running.remove(&number)) else {
            return Ok(None);
        };
        let ended = child.wait()?;
        // Ctrl+C reaches the children as soon as it does their parent.
        Ok((self.signal().is_none() || !ended.was_signalled()).then_some((job, ended)))
    }
}
