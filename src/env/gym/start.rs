//! Starting Python and having it make the environments.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::bounds::{Limits, Part};
use super::channel::{Busy, Channel, Problem};
use super::child::Child;
use super::journal::Journal;
use super::memory::{Memory, Offsets, anonymous_file};
use super::process::Process;
use super::spaces::Spaces;
use super::{Bridge, Session, at_once};
use crate::config::Config;
use crate::env::vec_env::{Progress, Request, Warnings};
use crate::env::{check_has_secrets, classic, folders};
use crate::math::random::{Purpose, environment_seeds};
use crate::python::Interpreter;
use crate::terminal::{closest, one_line};
use crate::{Error, Result, host};

/// The least time that imports and constructors get, however short `env.timeout` is.
pub(super) const STARTING_TIME: Duration = Duration::from_secs(600);

/// What the environment has turned out to be.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    /// One with one agent, of which there are copies.
    Copies,
    /// PettingZoo's, of which there are copies too.
    Agents,
    /// All the environments at once.
    #[serde(rename = "batch")]
    VecEnv,
}

/// Python's answer to `open`.
#[derive(Deserialize)]
pub(super) struct Opened {
    pub kind: Kind,
    /// Whether the task's own rewards and ends are given beside those to learn from.
    pub scored: bool,
    spaces: Spaces,
    pub relabels: bool,
    pub observes_bytes: bool,
    offsets: Offsets,
    /// What steps them, as in `Gymnasium 1.4.0`.
    library: String,
    /// Whether an episode may take more than its seed and actions to replay.
    pub bookmarks: bool,
    bounds: Vec<Part>,
    pub step_limit: Option<u64>,
    warnings: Warnings,
    pub printed_spaces: [String; 2],
    pub frame_rate: Option<f64>,
    pub code: Value,
}

/// A Python process that is making its share of the environments.
struct Starter<'a> {
    request: &'a Request<'a>,
    envs: Range<usize>,
    session: Session,
    channel: Channel,
    file: File,
    settings: Value,
    /// When the first process was started, and how many seconds of the wait have been told of.
    began: Instant,
    told: u64,
}

fn cannot(cause: impl Display) -> Error {
    Error::failed(format!("cannot connect to Python: {cause}"))
}

fn timeout(config: &Config, session: Session) -> Option<Duration> {
    (session == Session::Background).then(|| Duration::from_secs_f64(config.env.timeout))
}

/// One for the whole run, so that what a module draws as it is imported is the same everywhere. It is
/// the first worker's own seed.
fn import_seed(config: &Config) -> i64 {
    Journal::default().next_seed(environment_seeds(config.seed, 0, Purpose::Environments, 1)[0])
}

impl<'a> Starter<'a> {
    /// Starts it, and has it import the environment's code.
    fn new(
        request: &'a Request,
        envs: Range<usize>,
        python: &Interpreter,
        session: Session,
    ) -> Result<Self> {
        let (Request { config, seeds, progress, .. }, began) = (request, Instant::now());
        let (attached, render) =
            (session != Session::Background, request.render && envs.start == 0);
        let exhausted = |error: io::Error| Error::starting("Python", &error);
        let file = anonymous_file().map_err(exhausted)?;
        let (socket, child_end) = UnixStream::pair().map_err(exhausted)?;
        let no_python = |cause: &dyn Display| {
            let (path, source) = (python.path.display(), python.source);
            let problem = Problem {
                message: format!(
                    "it is not built in, and {path} (from {source}) does not run: {cause}"
                ),
                hint: "set RLKIT_PYTHON to a Python, 3.10 or newer, that has Gymnasium".into(),
                input: true,
                known: Some(vec![]),
                key: None,
            };
            explain(config, problem)
        };
        let process = Process::start(&python.path, child_end, &file, attached, render);
        let process = process.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => no_python(&error),
            _ if error.raw_os_error() == Some(libc::ENOEXEC) => no_python(&error),
            _ => exhausted(error),
        })?;
        let patience = timeout(config, session).map(|timeout| timeout.max(STARTING_TIME));
        let channel = Channel::connect(socket, process, patience, request.halt.clone())
            .map_err(|problem| no_python(&problem.message))?;

        let may_relabel = request.training && config.learning().is_some();
        let settings = json!({
            "working_folder": config.origin.working_folder.as_deref().map(Path::to_string_lossy),
            "first": request.first + envs.start,
            "count": envs.len(),
            "in_all": seeds.len(),
            "run": [progress.step, progress.total],
            "training": request.training,
            "breakpoints": session != Session::Repeat,
            "env": config.env,
            "info": config.log.info,
            "images": config.model.images,
            "layout": request.layout,
            "least_side": config.model.cnn.least_image_side(),
            "folders": folders(config),
            "pinned": config.origin.pinned.as_deref(),
            "sent": host::get().and_then(|host| host.environments.get(&config.env.id)),
            "seed": Journal::default().next_seed(seeds[0]),
            "import_seed": import_seed(config),
            "final_masks": config.learning().is_some(),
            "her": may_relabel.then_some(config.replay.her),
            "render": render,
            "shows": request.shows_observations,
            "attached": attached,
            "pdb": session == Session::PostMortem,
            "streams": null,
            "masked": null,
        });
        let mut starter = Self { request, envs, session, channel, file, settings, began, told: 0 };
        starter.ask("import", starter.envs.start == 0)?;
        // It may be large, and has been read.
        starter.settings["sent"].take();
        Ok(starter)
    }

    /// Of several that work at once, only one `speaks` of the wait.
    fn ask(&mut self, command: &str, speaks: bool) -> Result<Value> {
        let Self { request: Request { config, waiting, .. }, began, told, session, .. } = self;
        let mut beat = |busy: Option<&Busy>| {
            let seconds = began.elapsed().as_secs();
            // With the terminal, Python may be in the debugger unless it says otherwise.
            let may_speak = speaks && (busy.is_some() || *session == Session::Background);
            if std::mem::replace(told, seconds) < seconds && may_speak {
                waiting(seconds, &describe_wait(config, seconds, busy));
            }
        };
        self.settings["command"] = command.into();
        let reply = self.channel.starting(&self.settings, &[], &mut beat);
        reply.map(|(value, _)| value).map_err(|problem| explain(config, *problem))
    }

    /// Makes its environments with the random `streams` as the process before left them, and gives
    /// those as it leaves them.
    fn make(&mut self, streams: Value) -> Result<Value> {
        self.settings["streams"] = streams;
        let first = serde_json::from_value(self.ask("load", true)?).map_err(cannot)?;
        Option::into_iter(first).try_for_each(self.request.admit)?;
        self.ask("make", true)
    }

    /// Unless it is told whether there are masks, it resets an environment to find out.
    fn open(&mut self, streams: Value, masked: Option<bool>) -> Result<Opened> {
        (self.settings["streams"], self.settings["masked"]) = (streams, masked.into());
        self.channel.timeout = timeout(self.request.config, self.session);
        serde_json::from_value(self.ask("open", true)?).map_err(cannot)
    }

    fn finish(self, opened: &Opened) -> Result<Child> {
        let Self { request, envs, channel, file, .. } = self;
        let (spec, Progress { step, total }) = (opened.spaces.spec(), request.progress);
        let mut memory = Memory::map(&file, opened.offsets).map_err(cannot)?;
        memory.write(memory.at.run, 0, &[step as i64, total as i64]);
        let copies = if opened.kind == Kind::VecEnv { 1 } else { envs.len() };
        Ok(Child {
            seeds: request.seeds[envs.start..][..copies].to_vec(),
            journals: vec![Journal::default(); copies],
            bytes: vec![0; envs.len() * spec.agents * spec.mask_width().max(1)],
            kind: opened.kind,
            channel,
            memory,
            spec,
            envs,
        })
    }
}

impl Bridge {
    /// Every copy is made and reset just as if all were in one process.
    pub fn start(request: &Request, session: Session) -> Result<Self> {
        let (config, python) = (request.config, Interpreter::find());
        check_is_here(config)?;
        check_has_secrets(config)?;
        let (envs, processes) = (request.seeds.len(), request.processes);
        let share = |index: usize| envs * index / processes..envs * (index + 1) / processes;
        let starters = at_once(&mut Vec::from_iter((0..processes).map(share)), |envs| {
            Starter::new(request, envs.clone(), &python, session)
        });
        let mut starters = starters.into_iter().collect::<Result<Vec<_>>>()?;
        let streams =
            starters.iter_mut().try_fold(Value::Null, |streams, starter| starter.make(streams))?;

        let (first, rest) = starters.split_first_mut().expect("there is a process");
        let mut opened = first.open(streams, None)?;
        let spec = opened.spaces.spec();
        spec.check().map_err(|error| config.locate(&["env.id"], error))?;
        let others = rest.iter_mut().map(|starter| starter.open(Value::Null, Some(spec.masked)));
        let others = others.collect::<Result<Vec<_>>>()?;
        if others.iter().any(|other| other.spaces.spec() != spec) {
            return Err(Error::input("the environment has other spaces in another process"));
        }
        if others
            .iter()
            .any(|other| (other.scored, other.relabels) != (opened.scored, opened.relabels))
        {
            return Err(Error::input("the environment has other wrappers in another process"));
        }
        let children = starters.into_iter().zip([&opened].into_iter().chain(&others));
        let children =
            children.map(|(starter, opened)| starter.finish(opened)).collect::<Result<_>>()?;

        let executable = opened.code["python"].as_str().unwrap_or("Python");
        let mut description = format!("{} in {executable}", opened.library);
        if host::get().is_none() {
            description += &format!(" (from {})", python.source);
        }
        if let Some(folder) = config.origin.working_folder.as_deref().map(Path::to_string_lossy) {
            description += &format!(", working in {}", one_line(&folder));
            opened.code["working_folder"] = folder.into();
        }
        let bounds = std::mem::take(&mut opened.bounds);
        Ok(Self {
            children,
            description,
            limits: Limits::new(bounds, spec.observation.numbers(), envs * spec.agents),
            warnings: std::mem::take(&mut opened.warnings),
            opened,
        })
    }
}

/// A run stores no code to execute, so what has no name to be found by has to be given again.
fn check_is_here(config: &Config) -> Result<()> {
    let id = &config.env.id;
    let is_sent = host::get().is_some_and(|host| host.environments.contains_key(id));
    if is_sent || !id.starts_with(host::PREFIX) {
        return Ok(());
    }
    let problem = format!("`{id}` was defined in the Python program that trained on it");
    Err(config.refuse(&["env.id"], problem).hint(match host::get() {
        Some(_) => "give it again, as env=",
        None => "give it again: as env= in Python, or here as env.id=FILE.py:NAME",
    }))
}

fn describe_wait(config: &Config, seconds: u64, busy: Option<&Busy>) -> String {
    let doing = one_line(busy.map_or("waiting for Python", |busy| &busy.doing));
    let hint = busy.filter(|busy| !busy.hint.is_empty()).map(|busy| format!("\n  {}", busy.hint));
    let id = one_line(&config.env.id);
    format!("starting {id}, {seconds} s: {doing}{}", hint.unwrap_or_default())
}

/// Says where in the config a problem of starting lies.
fn explain(config: &Config, mut problem: Problem) -> Error {
    let id = &config.env.id;
    let built_in = classic::ALL.iter().map(|(name, _)| *name);
    let key = problem.key.take().unwrap_or("env.id".into());
    match problem.known.take() {
        Some(_) if built_in.clone().any(|name| name == id) => {
            let cause = problem.message.replace("it is not built in, and ", "");
            problem.message = format!(
                "`env.wrappers`, `env.vector` and `log.info` need {id} from Gymnasium: {cause}"
            );
        }
        Some(known) => {
            let bare = id.strip_prefix("gym:").unwrap_or(id);
            let meant = closest(bare, known.iter().map(String::as_str).chain(built_in));
            problem.message = format!("unknown `env.id` `{id}`: {}", problem.message);
            if let Some(meant) = meant.filter(|meant| *meant != bare) {
                let remedy =
                    if known.is_empty() { format!("\n  {}", problem.hint) } else { String::new() };
                problem.hint = format!("did you mean `{meant}`?{remedy}");
            }
        }
        None => problem.message = format!("cannot use {id} (`{key}`): {}", problem.message),
    }
    config.locate(&[&key], problem.into_error())
}
