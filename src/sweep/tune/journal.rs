//! What has happened in a search: `trials.yaml`, a list that only grows, with an event on each line.
//!
//! Everything that was drawn or decided is in it, so a search goes on where it stopped whatever has
//! become of its trials' folders, or of the rules.

use std::collections::HashMap;
use std::ops::Deref;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::trial::{End, Score, Trial};
use crate::files::{self, Appender};
use crate::terminal::warn;
use crate::yaml::{self, Limits};
use crate::{Error, Result, secret};

const FILE: &str = "trials.yaml";

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub(super) enum Event {
    /// `positions` are the sampler's, in the order of the space.
    Drawn {
        trial: usize,
        overrides: Vec<String>,
        positions: Vec<Option<f64>>,
    },
    /// A trial has come through its next stage, or through all that were left.
    Scored {
        trial: usize,
        steps: u64,
        value: Option<f64>,
        finished: bool,
        took: f64,
    },
    Stopped {
        trial: usize,
    },
    Failed {
        trial: usize,
        steps: u64,
        error: String,
    },
    /// A trial's settings have been trained in full, on another seed.
    Repeated {
        trial: usize,
        seed: u64,
        steps: u64,
        value: f64,
    },
    /// The time is up, or the space has no more settings.
    Closed,
    /// That is undone. So is each failure, if no trial has a score: their cause lay elsewhere.
    Reopened,
}

#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(flatten)]
    event: Event,
    /// The search's own time so far, over all resumes.
    seconds: f64,
}

/// The file, and what its events add up to.
pub(super) struct Journal {
    file: Appender,
    history: History,
}

#[derive(Default)]
pub(super) struct History {
    pub trials: Vec<Trial>,
    /// By trial and seed.
    pub repeats: HashMap<(usize, u64), Score>,
    pub is_closed: bool,
    /// As of the last event.
    pub seconds: f64,
}

impl Deref for Journal {
    type Target = History;

    fn deref(&self) -> &History {
        &self.history
    }
}

impl Journal {
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        let file = Appender::open(&path)?;
        Ok(Self { history: History::parse(&file.content(0)?, &path)?, file })
    }

    /// A glance that needs no lock.
    pub fn shows_a_score(dir: &Path) -> bool {
        std::fs::read_to_string(dir.join(FILE)).is_ok_and(|text| text.contains("event: scored"))
    }

    pub fn clear(dir: &Path) -> Result<Self> {
        files::write(dir.join(FILE), "").and_then(|_| Self::open(dir))
    }

    pub fn add(&mut self, event: Event, seconds: f64) -> Result<()> {
        let line = Line { event, seconds: (seconds * 1e3).round() / 1e3 };
        let text = yaml::flow(&crate::sweep::to_stored(&line)?);
        self.file.append_line(format!("- {text}\n").as_bytes())?;
        self.history.take(line)
    }

    /// Has it reach the disk before a result is written that rests on it.
    pub fn flush(&self) {
        let _ = files::flush(self.file.file());
    }
}

impl History {
    /// Needs no lock, and writes nothing.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        Self::parse(&std::fs::read(&path).map_err(|error| Error::reading(&path, error))?, &path)
    }

    fn parse(content: &[u8], path: &Path) -> Result<Self> {
        let (text, mut history) = (yaml::decode(content), Self::default());
        for (index, line) in text.lines().enumerate().filter(|(_, line)| line.starts_with('-')) {
            let place = format!("{}:{}", path.display(), index + 1);
            let read = yaml::parse(&line[1..], &place, Limits::CONFIG).ok();
            match read.and_then(|node| serde_json::from_value(secret::reveal(&node.to_json())).ok())
            {
                Some(line) => history.take(line).map_err(|error| error.at(place))?,
                None => warn(format_args!("{place} is cut off or damaged, and is skipped")),
            }
        }
        Ok(history)
    }

    pub fn has_no_score(&self) -> bool {
        self.trials.iter().all(|trial| trial.scores.is_empty())
    }

    fn take(&mut self, Line { event, seconds }: Line) -> Result<()> {
        self.seconds = seconds;
        let unknown = |trial| Error::input(format!("the line that draws trial {trial} is missing"));
        let count = self.trials.len();
        match event {
            Event::Drawn { trial, .. } if trial != count => return Err(unknown(count)),
            Event::Drawn { overrides, positions, .. } => {
                self.trials.push(Trial::new(overrides, positions))
            }
            Event::Scored { trial, steps, value, finished, took } => {
                let record = self.trials.get_mut(trial).ok_or(unknown(trial))?;
                record.score(Score { steps, value: value.unwrap_or(f64::NAN) }, finished, took);
            }
            Event::Stopped { trial } => {
                self.trials.get_mut(trial).ok_or(unknown(trial))?.end = Some(End::Stopped);
            }
            Event::Failed { trial, steps, error } => {
                self.trials.get_mut(trial).ok_or(unknown(trial))?.end =
                    Some(End::Failed { steps, error });
            }
            Event::Repeated { trial, seed, steps, value } => {
                self.repeats.insert((trial, seed), Score { steps, value });
            }
            Event::Closed => self.is_closed = true,
            Event::Reopened => {
                self.is_closed = false;
                if self.has_no_score() {
                    self.trials.iter_mut().for_each(|trial| trial.end = None);
                }
            }
        }
        Ok(())
    }
}
