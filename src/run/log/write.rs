//! Writing a run's log.

use std::borrow::Cow;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::event::{EventLine, is_remark};
use super::header::MAX_DEPTH;
use super::overview::REMINDER_BYTES;
use super::{Header, LoggerBuilder, Overview, Status};
use crate::files::{self, Appender};
use crate::run::checkpoint::Owner;
use crate::run::liveness::{self, Heartbeat, Lock};
use crate::run::tensorboard::Board;
use crate::run::{LOG_FILE, NEW_CODE, Run, code, this_host};
use crate::secret::{self, Syntax};
use crate::terminal::warn;
use crate::{Error, Result, yaml};

/// The events that say how a run stands, which only the logger's own methods write.
const LIFECYCLE: [&str; 6] =
    ["started", "resumed", "continuing", "finished", "interrupted", "failed"];

/// Logs a training loop into a run's folder, where `rlkit logs` and `rlkit plot` read it.
///
/// Each event is one line, appended by one write, so the log is readable at every instant. While
/// the logger lives, the run counts as `running`; dropped without an end, it counts as `killed`.
///
/// ```
/// # let runs = tempfile::tempdir().unwrap();
/// let config = serde_json::json!({"seed": 0, "lr": 0.1});
/// let mut log = rlkit::Logger::builder("regression").runs_dir(runs.path()).config(&config).start()?;
/// for step in 1..=100 {
///     log.progress(step, &[("loss", 1.0 / step as f64)])?;
/// }
/// let path = log.dir().join("log.yaml");
/// log.finished(100)?;
/// assert!(std::fs::read_to_string(path).unwrap().contains("loss: 0.01}"));
/// # Ok::<(), rlkit::Error>(())
/// ```
pub struct Logger {
    owner: Owner,
    dir: PathBuf,
    log: Appender,
    board: Option<Board>,
    /// The last step logged.
    step: u64,
    /// The dotted config keys that resumes have changed.
    changes: Map<String, Value>,
    /// In a resumed run, the bytes logged since its pid, host and changes last were.
    since_reminder: Option<u64>,
    /// `None` only while the log is being replaced.
    heartbeat: Option<Heartbeat>,
}

impl Logger {
    /// Describes a new run called `name`.
    pub fn builder(name: impl Into<String>) -> LoggerBuilder {
        LoggerBuilder::new(name.into())
    }

    /// For a log that this process has just made. With a config for it, TensorBoard gets files too.
    pub(super) fn begin(
        owner: Owner,
        dir: PathBuf,
        log: Appender,
        tensorboard: Option<&Value>,
    ) -> Result<Self> {
        let heartbeat = claim_new(&dir, &log)?;
        let mut board = tensorboard.map(|_| Board::start(&dir, 0)).transpose()?;
        board
            .as_mut()
            .zip(tensorboard)
            .map_or(Ok(()), |(board, config)| board.hyperparameters(config))?;
        let mut logger = Self::new(owner, dir, log, heartbeat);
        logger.board = board;
        Ok(logger)
    }

    fn new(owner: Owner, dir: PathBuf, log: Appender, heartbeat: Heartbeat) -> Self {
        let (changes, heartbeat) = (Map::new(), Some(heartbeat));
        Self { owner, dir, log, board: None, step: 0, changes, since_reminder: None, heartbeat }
    }

    /// Takes over the run in `dir`: takes its lock and cuts off any torn tail. Nothing is logged
    /// until [`resumed`](Self::resumed). Also returns how the run stood, read under the lock.
    ///
    /// A live run is refused. `force` overrides that where only a fresh log says that it is live.
    pub(crate) fn resume(dir: &Path, force: bool) -> Result<(Self, Overview)> {
        secret::learn_variables();
        let run = Run::in_dir(dir);
        run.open()?;
        let mut log = Appender::open(&run.log)?;
        let (lock, locked) = liveness::claim(&run, log.file())?;
        let (mut overview, events_end) = Overview::from_file(&run, log.file(), None)?;
        let Header { id, started, pid, host, format, .. } = &overview.header;
        if *format == 0 {
            return Err(Error::input(format!("{} was not written by rlkit", run.log.display())));
        }
        let is_open = overview.status == Status::Running;
        if lock == Lock::Held
            || is_open && !force && liveness::is_alive(log.file(), lock, host.as_deref())
        {
            let (pid, host) = (pid.unwrap_or(0), host.as_deref().unwrap_or("an unknown host"));
            let advice = if lock == Lock::Held {
                "stop it first, or watch it with `rlkit logs show --follow`".into()
            } else {
                let seconds = liveness::FRESH.as_secs();
                format!(
                    "its log changed in the last {seconds} s; if you know that it is dead, add --force"
                )
            };
            return Err(Error::input(format!("run {id} is still running, as pid {pid} on {host}"))
                .hint(advice));
        }
        if is_open {
            overview.status = Status::Killed;
        }
        mend(&mut log, &run, events_end)?;
        let heartbeat = Heartbeat::start(log.file(), locked)?;
        let owner = Owner { id: id.clone(), started: started.clone() };
        let mut logger = Self::new(owner, dir.into(), log, heartbeat);
        (logger.step, logger.changes) = (overview.steps, overview.changes.clone());
        Ok((logger, overview))
    }

    /// Logs that the run goes on from `step`, with these dotted config keys changed. The event's
    /// `changes` include those of earlier resumes.
    pub(crate) fn resumed(&mut self, step: u64, changes: Map<String, Value>) -> Result<()> {
        let concealed = secret::conceal(&changes.into());
        self.changes.extend(concealed.as_object().cloned().unwrap_or_default());
        self.log_process("resumed", step)?;
        self.board =
            Board::is_in(&self.dir).then(|| Board::start(&self.dir, step + 1)).transpose()?;
        Ok(())
    }

    /// Keeps the log and the run's other files together, if someone has moved or deleted the
    /// folder, or replaced the log, since the last call. Says what happened, if anything did.
    pub(crate) fn follow_folder(&mut self) -> Result<Option<String>> {
        let (expected, before) = (self.dir.join(LOG_FILE), self.dir.display().to_string());
        match self.log.whereabouts().filter(|now| now.ends_with(LOG_FILE)) {
            Some(now) if expected.canonicalize().is_ok_and(|path| path == now) => Ok(None),
            Some(now) => {
                self.dir = files::folder_of(&now).into();
                Ok(Some(format!("{before} was moved; the run goes on in {}", self.dir.display())))
            }
            None if self.log.is_at(&expected) => Ok(None),
            None => self.put_log_back().map(Some),
        }
    }

    /// Editors save by replacing the file, which would leave the run logging into a deleted one.
    fn put_log_back(&mut self) -> Result<String> {
        let (run, content) = (Run::in_dir(&self.dir), self.log.content(0)?);
        let taken_over =
            || Error::failed(format!("another process has taken over {}", self.dir.display()));
        self.heartbeat = None;
        let kept = match run.open() {
            Ok(other_file) if liveness::probe(&run, &other_file) == Lock::Held => {
                return Err(taken_over());
            }
            Ok(_) => Some(files::set_aside(&run.log)?),
            Err(_) => None,
        };
        files::create_folder(&self.dir)?;
        let log = Appender::create_locked(&run.log, &content)?.ok_or_else(taken_over)?;
        (self.heartbeat, self.log) = (Some(claim_new(&self.dir, &log)?), log);
        Ok(match kept {
            Some(kept) => format!("the log was replaced by what is now {}", kept.display()),
            None => format!("the log had vanished from {}, and is there again", self.dir.display()),
        })
    }

    /// In a process that has just been forked: lets go of its share in the run's lock, which would
    /// keep the run `running` after its own process has died. Lines can still be logged.
    pub(crate) fn leave_lock_to_parent(&self) {
        if let Some(heartbeat) = &self.heartbeat {
            let path = self.log.whereabouts().unwrap_or(self.dir.join(LOG_FILE));
            heartbeat.reopen_in_fork(self.log.file(), &path);
        }
    }

    /// What tells this run's checkpoints from any other's.
    pub(crate) fn owner(&self) -> &Owner {
        &self.owner
    }

    pub(crate) fn warning(&mut self, step: u64, message: &str) -> Result<()> {
        self.event("warning", step, &json!({"message": message}))
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        &self.owner.id
    }

    /// The run's folder, a good place for its other files.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Logs figures such as `[("loss", 0.3)]`. NaN and infinity are logged as such.
    pub fn progress(&mut self, step: u64, figures: &[(&str, f64)]) -> Result<()> {
        self.figures("progress", step, figures)
    }

    /// Like [`progress`](Self::progress), for an event of another name, such as `eval`.
    pub fn figures(&mut self, name: &str, step: u64, figures: &[(&str, f64)]) -> Result<()> {
        check_names(name, figures.iter().map(|(key, _)| *key))?;
        let figures = Vec::from_iter(figures.iter().map(|&(key, number)| (shown(key), number)));
        let mut line = EventLine::new(name, step);
        figures.iter().for_each(|(key, number)| line.figure(key, *number));
        self.append(line, step)?;
        self.chart(name, step, figures.iter().map(|(key, number)| (&**key, *number)))
    }

    /// Logs an event with any fields: a struct, a map, or `&()` for none. Secrets among them are
    /// left out.
    pub fn event(&mut self, name: &str, step: u64, fields: &impl Serialize) -> Result<()> {
        self.write_event(name, step, secret::redact(&to_value(fields)?))
    }

    /// Logs that the run goes on under other environment code.
    pub(crate) fn new_code(&mut self, step: u64, snapshot: Value) -> Result<()> {
        self.write_event(NEW_CODE, step, code::for_log(snapshot))
    }

    fn write_event(&mut self, name: &str, step: u64, fields: Value) -> Result<()> {
        let fields = match fields {
            Value::Object(fields) => fields,
            Value::Null => Map::new(),
            other => {
                return Err(Error::input(format!("an event's fields must be a map, not {other}")));
            }
        };
        check_names(name, fields.keys().map(String::as_str))?;
        let mut line = EventLine::new(name, step);
        fields.iter().for_each(|(key, value)| line.field(key, value));
        self.append(line, step)?;
        let special = |value| yaml::number(yaml::NON_FINITE[yaml::non_finite(value)?]);
        let figures = fields.iter().map(|(key, value)| (key, value.as_f64().or(special(value))));
        self.chart(name, step, figures.filter_map(|(key, number)| Some((&**key, number?))))
    }

    /// Ends the run as `finished`.
    pub fn finished(mut self, step: u64) -> Result<()> {
        self.append(EventLine::new("finished", step), step)
    }

    /// Ends the run as `interrupted`.
    pub fn interrupted(mut self, step: u64) -> Result<()> {
        self.append(EventLine::new("interrupted", step), step)
    }

    /// Ends the run as `failed`, and says why.
    pub fn failed(mut self, step: u64, error: impl Display) -> Result<()> {
        self.log_failure(step, error)
    }

    fn log_failure(&mut self, step: u64, error: impl Display) -> Result<()> {
        let mut line = EventLine::new("failed", step);
        line.field("error", &secret::redact_text(&error.to_string(), Syntax::Text).into());
        self.append(line, step)
    }

    fn log_process(&mut self, name: &str, step: u64) -> Result<()> {
        let mut line = EventLine::new(name, step);
        line.field("pid", &std::process::id().into());
        line.field("host", &this_host().into());
        if !self.changes.is_empty() {
            line.field("changes", &self.changes.clone().into());
        }
        let line = line.finish();
        self.log.append_line(line.as_bytes())?;
        (self.step, self.since_reminder) = (step, Some(line.len() as u64));
        Ok(())
    }

    fn append(&mut self, line: EventLine, step: u64) -> Result<()> {
        if self.since_reminder > Some(REMINDER_BYTES) {
            self.log_process("continuing", self.step)?;
        }
        let line = line.finish();
        self.log.append_line(line.as_bytes())?;
        self.step = step;
        self.since_reminder = self.since_reminder.map(|bytes| bytes + line.len() as u64);
        Ok(())
    }

    /// TensorBoard gets progress under its own keys, and evaluations as `eval/KEY`.
    fn chart<'a>(
        &mut self,
        name: &str,
        step: u64,
        figures: impl Iterator<Item = (&'a str, f64)>,
    ) -> Result<()> {
        let (board, prefix) = match (&mut self.board, name) {
            (Some(board), "progress") => (board, ""),
            (Some(board), "eval") => (board, "eval/"),
            _ => return Ok(()),
        };
        board.scalars(step, figures.map(|(key, number)| (format!("{prefix}{key}"), number)))
    }
}

impl Drop for Logger {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.log_failure(self.step, "the program panicked");
        }
    }
}

/// A figure may be named after an address. Most names are plain, and are not looked into.
fn shown(key: &str) -> Cow<'_, str> {
    match key.contains([':', '=']) {
        true => secret::redact_text(key, Syntax::Text).into(),
        false => key.into(),
    }
}

/// For a log that this process has just made.
fn claim_new(dir: &Path, log: &Appender) -> Result<Heartbeat> {
    match liveness::claim(&Run::in_dir(dir), log.file())? {
        (Lock::Held, _) => Err(Error::input(format!("{} is still running", dir.display()))),
        (_, locked) => Heartbeat::start(log.file(), locked),
    }
}

/// Leaves only comments after the last event, so that the log is YAML again. What else was there is
/// a line that a crash tore, or a note without its `#`, so the log is kept as a version first.
fn mend(log: &mut Appender, run: &Run, events_end: u64) -> Result<()> {
    let rest = log.content(events_end)?;
    let lines = || rest.split_inclusive(|&byte| byte == b'\n');
    if lines().all(is_remark) {
        return Ok(());
    }
    files::keep_copy(&run.log)?;
    warn(format_args!("{}: cut off a torn last line", run.log.display()));
    log.cut_to(events_end)?;
    lines().filter(|line| is_remark(line)).try_for_each(|line| log.append_line(line))
}

pub(super) fn to_value(data: &impl Serialize) -> Result<Value> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    let value = yaml::to_value(data).map_err(|error| Error::input(error).at("cannot log this"))?;
    if depth(&value) > MAX_DEPTH / 2 {
        return Err(Error::input(format!("cannot log data nested over {} deep", MAX_DEPTH / 2)));
    }
    Ok(value)
}

fn check_names<'a>(event: &str, keys: impl Iterator<Item = &'a str>) -> Result<()> {
    if LIFECYCLE.contains(&event) {
        return Err(Error::input(format!("only the logger itself writes `{event}` events")));
    }
    let mut keys: Vec<&str> = keys.chain(["event", "step"]).collect();
    if let Some(long) = keys.iter().find(|key| key.len() > 160) {
        return Err(Error::input(format!("the key `{long}` is longer than 160 bytes")));
    }
    keys.sort_unstable();
    match keys.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => {
            Err(Error::input(format!("the `{event}` event would have `{}` twice", pair[0])))
        }
        None => Ok(()),
    }
}
