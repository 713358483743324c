//! Where a run stands, from the head and tail of its log alone.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;

use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::event::{Event, PROGRESS_PREFIX};
use super::header::{Code, Head, Header};
use super::legacy;
use crate::run::liveness::{self, Lock};
use crate::run::{NEW_CODE, Run};
use crate::yaml::flow;
use crate::{Error, Result};

/// A resumed run repeats its pid, host and changes before any line that would start more than this
/// many bytes after it last gave them. So a log's tail tells all, however long the log is.
pub(super) const REMINDER_BYTES: u64 = 32 << 10;

/// How a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// Its process is alive.
    Running,
    /// It took all its steps.
    Finished,
    /// A signal stopped it.
    Interrupted,
    /// An error stopped it.
    Failed,
    /// Died without a last word.
    Killed,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Overview {
    pub run: Run,
    /// With the pid, host and config as of the last resume.
    pub header: Header,
    pub status: Status,
    pub steps: u64,
    /// The dotted config keys that resumes have changed.
    pub changes: Map<String, Value>,
    /// What those keys were when the run began.
    originals: Map<String, Value>,
    /// Why it failed, if it did.
    pub error: Option<String>,
    /// The last progress event, unless a resume has superseded it.
    pub latest: Map<String, Value>,
    /// The last `return` near the log's end; a line has none if no episode ended in its time.
    pub last_return: Option<f64>,
}

impl Overview {
    /// Takes the same short time for any length of log. The header's `code` is left null.
    pub fn read(run: &Run) -> Result<Self> {
        let file = run.open()?;
        let lock = liveness::probe(run, &file);
        Ok(Self::from_file(run, &file, Some(lock))?.0)
    }

    /// `lock` is a probe made before reading, or `None` for the lock's holder. Also returns where
    /// the last whole event ends.
    pub(super) fn from_file(run: &Run, file: &File, lock: Option<Lock>) -> Result<(Self, u64)> {
        let (header, read) = match Head::read(BufReader::new(file), &run.log, Code::None)? {
            Head::Versioned(header, read) => (*header, read),
            Head::Foreign(text) => return Ok((legacy::read(run, &text)?.0, 0)),
        };
        let mut overview = Self::new(run, header);
        let (tail, offset) = tail(file, read).map_err(|error| Error::reading(&run.log, error))?;
        let mut reading = Reading::default();
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &tail).chain([tail.len()]) {
            if tail[start..].starts_with(b"- ") {
                reading.take(&mut overview, tail[start..end].trim_ascii_end());
            }
            start = end + 1;
        }
        reading.flush(&mut overview);
        let logged_return = |line| {
            let event = Event::parse(<[u8]>::trim_ascii_end(line))?;
            event.number("return").filter(|_| event.step() <= Some(overview.steps))
        };
        overview.last_return = tail
            .rsplit(|&byte| byte == b'\n')
            .filter(|line| memmem::find(line, b" return: ").is_some())
            .find_map(logged_return);
        if let Some(lock) = lock {
            overview.settle(file, lock);
        }
        Ok((overview, offset + whole_length(&tail) as u64))
    }

    pub(super) fn new(run: &Run, header: Header) -> Self {
        let (changes, originals, latest) = Default::default();
        let status = Status::Running;
        Self {
            run: run.clone(),
            header,
            status,
            steps: 0,
            changes,
            originals,
            error: None,
            latest,
            last_return: None,
        }
    }

    /// Finds out whether a run with no last word is alive. The lock is probed before and after
    /// reading, since the run may have ended or been resumed meanwhile.
    pub(super) fn settle(&mut self, file: &File, before: Lock) {
        if self.status == Status::Running && before != Lock::Held {
            let lock = liveness::probe(&self.run, file);
            let alive = liveness::is_alive(file, lock, self.header.host.as_deref());
            self.status = if alive { Status::Running } else { Status::Killed };
        }
    }

    /// Whether `rlkit train` wrote it, and not a program's own loop.
    pub fn is_of_training(&self) -> bool {
        self.header.config.pointer("/env/id").is_some() && self.header.format > 0
    }

    pub fn seed(&self) -> Option<&Value> {
        self.header.config.get("seed").filter(|seed| !seed.is_null())
    }

    /// Of each version of the environment's code that the run has trained on, in order. The run
    /// must have been read with its code.
    pub fn environment_hashes(&self) -> impl Iterator<Item = &str> {
        let snapshot = self.header.code.as_object().into_iter().flatten();
        let versions = snapshot.filter(|(key, _)| key.starts_with("environment"));
        versions.filter_map(|(_, code)| code.get("hash")?.as_str())
    }

    /// The dotted keys that resumes have left changed, with the values that the run began with.
    pub fn began_with(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.originals.iter().filter(|(key, value)| self.changes.get(*key) != Some(value))
    }

    /// Those keys, as in `steps: 1000, then 5000`.
    pub fn describe_changes(&self) -> Vec<String> {
        let change = |(key, first): (&String, _)| {
            format!("{key}: {}, then {}", flow(first), flow(&self.changes[key]))
        };
        self.began_with().map(change).collect()
    }

    fn observe(&mut self, event: &Event) {
        match event.name() {
            "progress" => self.latest = event.to_json(),
            "finished" => self.status = Status::Finished,
            "interrupted" => self.status = Status::Interrupted,
            "failed" => {
                (self.status, self.error) = (Status::Failed, event.text("error").map(String::from));
            }
            "resumed" | "continuing" => self.observe_process(event),
            NEW_CODE => return self.observe_code(event),
            // Other events may speak of an earlier step, but only those above go back to one.
            _ => return self.steps = self.steps.max(event.step().unwrap_or(0)),
        }
        self.steps = event.step().unwrap_or(self.steps);
        if self.latest.get("step").and_then(Value::as_u64) > Some(self.steps) {
            self.latest.clear();
        }
    }

    fn observe_code(&mut self, event: &Event) {
        let (Value::Object(snapshot), mut code) = (&mut self.header.code, event.to_json()) else {
            return;
        };
        code.shift_remove("event");
        let versions = snapshot.keys().filter(|key| key.starts_with("environment")).count();
        snapshot.insert(format!("environment_{}", versions + 1), code.into());
    }

    fn observe_process(&mut self, event: &Event) {
        (self.status, self.error) = (Status::Running, None);
        self.header.pid = event.number("pid").map(|pid| pid as u32).or(self.header.pid);
        self.header.host = event.text("host").map(String::from).or(self.header.host.take());
        let Some(Value::Object(changes)) = event.get("changes").map(|field| field.to_json()) else {
            return;
        };
        for (key, value) in changes.into_iter().filter(|(key, _)| key.split('.').count() < 32) {
            let place = key.split('.').fold(&mut self.header.config, |parent, name| {
                if !parent.is_object() {
                    *parent = Map::new().into();
                }
                &mut parent[name]
            });
            self.originals.entry(&key).or_insert(std::mem::replace(place, value.clone()));
            self.changes.insert(key, value);
        }
    }
}

/// Feeds lines to an overview. Of consecutive progress lines only the last is parsed.
#[derive(Default)]
pub(super) struct Reading {
    progress: Vec<u8>,
}

impl Reading {
    /// Returns the step of a `resumed` event.
    pub fn take(&mut self, overview: &mut Overview, line: &[u8]) -> Option<u64> {
        if line.starts_with(PROGRESS_PREFIX) && line.ends_with(b"}") {
            self.progress.clear();
            self.progress.extend_from_slice(line);
            return None;
        }
        self.flush(overview);
        let event = Event::parse(line)?;
        overview.observe(&event);
        event.step().filter(|_| event.name() == "resumed")
    }

    pub fn flush(&mut self, overview: &mut Overview) {
        if let Some(event) = Event::parse(&self.progress) {
            overview.observe(&event);
        }
        self.progress.clear();
    }
}

/// Whole lines from the end of the file, none before `floor`, that reach back past the last
/// reminder; and where they start.
fn tail(file: &File, floor: u64) -> io::Result<(Vec<u8>, u64)> {
    let length = file.metadata()?.len().max(floor);
    let mut window = REMINDER_BYTES + (8 << 10);
    loop {
        let start = length.saturating_sub(window).max(floor);
        let mut bytes = vec![0; (length - start) as usize];
        // A resume may cut the file meanwhile, so a short read is no error.
        let read = file.read_at(&mut bytes, start)?;
        bytes.truncate(read);
        if start == floor {
            return Ok((bytes, start));
        }
        let first = memchr::memchr(b'\n', &bytes).map_or(bytes.len(), |end| end + 1);
        let whole = &bytes[first..][..whole_length(&bytes[first..])];
        if last_line_start(whole) as u64 > REMINDER_BYTES {
            return Ok((bytes.split_off(first), start + first as u64));
        }
        window *= 4;
    }
}

fn last_line_start(lines: &[u8]) -> usize {
    memchr::memrchr(b'\n', lines.strip_suffix(b"\n").unwrap_or(lines)).map_or(0, |end| end + 1)
}

/// The length of `lines` up to the last event or, in a log with no events yet, the end of its
/// header. What follows are comments, or what a crash tore.
fn whole_length(mut lines: &[u8]) -> usize {
    while !lines.is_empty() {
        let (before, last) = lines.split_at(last_line_start(lines));
        let last = last.trim_ascii_end();
        if last.starts_with(b"events:") || Event::parse(last).is_some() {
            break;
        }
        lines = before;
    }
    lines.len()
}

impl Run {
    pub(in crate::run) fn open(&self) -> Result<File> {
        File::open(&self.log).map_err(|error| Error::reading(&self.log, error))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Logger;
    use crate::files::Appender;
    use crate::run::Log;

    #[test]
    fn the_tail_of_a_long_resumed_log_tells_what_the_whole_does() {
        let runs = tempfile::tempdir().unwrap();
        let log = Logger::builder("long")
            .runs_dir(runs.path())
            .config(&json!({"steps": 5}))
            .start()
            .unwrap();
        let run = Run::in_dir(log.dir());
        assert!(
            Logger::resume(run.dir(), true).err().unwrap().to_string().contains("still running")
        );
        drop(log);
        Appender::open(&run.log).unwrap().append(b"- {event: progr").unwrap();

        let (mut log, before) = Logger::resume(run.dir(), false).unwrap();
        assert_eq!(before.status, Status::Killed);
        log.resumed(0, Map::from_iter([("steps".into(), 9000.into())])).unwrap();
        for step in 1..=5000 {
            log.progress(step, &[("return", 0.5)]).unwrap();
            if step % 250 == 0 {
                let overview = Overview::read(&run).unwrap();
                assert_eq!((overview.status, overview.steps), (Status::Running, step));
                assert_eq!(overview.header.config, json!({"steps": 9000}));
            }
        }
        log.failed(5000, "x".repeat(100_000)).unwrap();
        for overview in [Overview::read(&run).unwrap(), Log::read(&run).unwrap().overview] {
            assert_eq!(
                (overview.status, overview.header.config),
                (Status::Failed, json!({"steps": 9000}))
            );
        }
        assert!(std::fs::read_to_string(&run.log).unwrap().contains("step: 0}\n- {event: resumed"));
    }
}
