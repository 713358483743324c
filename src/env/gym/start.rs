//! Starting Python and having it make the environments.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::bounds::{Bounds, Limits, Part};
use super::channel::{Busy, Channel, Problem};
use super::journal::Journal;
use super::memory::{Memory, Offsets, anonymous_file};
use super::process::Process;
use super::{Bridge, Session};
use crate::config::Config;
use crate::env::batch::{Progress, Request, Warnings};
use crate::env::{ActionSpace, ObservationSpace, Spec, classic};
use crate::python::Interpreter;
use crate::terminal::{closest, one_line};
use crate::{Error, Result};

/// The least time that imports and constructors get, however short `env.timeout` is.
const STARTING_TIME: Duration = Duration::from_secs(600);

/// Python's answer to `open`.
#[derive(Deserialize)]
pub(super) struct Opened {
    observation: ObservationSpace,
    action: Actions,
    action_shape: Vec<usize>,
    action_start: Vec<i64>,
    action_whole: bool,
    masked: bool,
    pub observes_bytes: bool,
    offsets: Offsets,
    gymnasium: String,
    /// Whether an episode may take more than its seed and actions to replay.
    pub bookmarks: bool,
    bounds: Vec<Part>,
    pub step_limit: Option<u64>,
    warnings: Warnings,
    pub spaces: [String; 2],
    pub frame_rate: Option<f64>,
    pub code: Value,
}

/// [`ActionSpace`] in JSON, which writes an infinite bound as null.
#[derive(Deserialize)]
#[serde(untagged)]
enum Actions {
    Continuous {
        #[serde(rename = "Continuous")]
        bounds: Bounds,
    },
    Choices(ActionSpace),
}

impl Opened {
    fn spec(&self) -> Spec {
        let action = match &self.action {
            Actions::Continuous { bounds } => {
                let (low, high) = bounds.each().unzip();
                ActionSpace::Continuous { low, high }
            }
            Actions::Choices(space) => space.clone(),
        };
        Spec {
            action_shape: self.action_shape.clone(),
            action_start: self.action_start.clone(),
            action_whole: self.action_whole,
            ..Spec::new(self.observation, action, self.masked)
        }
    }
}

impl Bridge {
    pub fn start(request: &Request, session: Session) -> Result<Self> {
        let Request { config, seeds, render, admit, waiting, .. } = *request;
        let (began, Progress { step, total }) = (Instant::now(), request.progress);
        let cannot =
            |cause: &dyn Display| Error::failed(format!("cannot connect to Python: {cause}"));
        let exhausted = |error: io::Error| Error::starting("Python", &error);
        let file = anonymous_file().map_err(exhausted)?;
        let (socket, theirs) = UnixStream::pair().map_err(exhausted)?;
        let attached = session != Session::Background;
        let timeout = (!attached).then(|| Duration::from_secs_f64(config.env.timeout));

        let python = Interpreter::find();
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
        let process = Process::start(&python.path, theirs, &file, attached, render);
        let process = process.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => no_python(&error),
            _ if error.raw_os_error() == Some(libc::ENOEXEC) => no_python(&error),
            _ => exhausted(error),
        })?;
        let patience = timeout.map(|timeout| timeout.max(STARTING_TIME));
        let mut channel = Channel::connect(socket, process, patience, request.halt.clone())
            .map_err(|problem| no_python(&problem.message))?;

        let journals = vec![Journal::default(); seeds.len()];
        let working_folder = config.origin.working_folder.as_deref();
        let mut settings = json!({
            "working_folder": working_folder.map(Path::to_string_lossy),
            "first": request.first,
            "run": [step, total],
            "training": request.training,
            "breakpoints": session != Session::Repeat,
            "env": config.env,
            "info": config.log.info,
            "folders": folders(config),
            "pinned": config.origin.pinned.as_deref(),
            "count": seeds.len(),
            "seed": journals[0].next_seed(seeds[0]),
            "final_masks": config.learning().is_some(),
            "render": render,
            "attached": attached,
            "pdb": session == Session::PostMortem,
        });
        let mut told = 0;
        let mut ask = |channel: &mut Channel, command: &str| {
            let mut beat = |busy: Option<&Busy>| {
                let seconds = began.elapsed().as_secs();
                // With the terminal, Python may be in the debugger unless it says otherwise.
                if std::mem::replace(&mut told, seconds) < seconds && (busy.is_some() || !attached)
                {
                    waiting(seconds, &describe_wait(config, seconds, busy));
                }
            };
            settings["command"] = command.into();
            let reply = channel.starting(&settings, &mut beat);
            reply.map(|(value, _)| value).map_err(|problem| explain(config, *problem))
        };
        let first = ask(&mut channel, "load")?;
        admit(serde_json::from_value(first).map_err(|error| cannot(&error))?)?;
        ask(&mut channel, "make")?;
        channel.timeout = timeout;
        let opened = ask(&mut channel, "open")?;
        let mut opened: Opened = serde_json::from_value(opened).map_err(|error| cannot(&error))?;
        let spec = opened.spec();
        spec.check().map_err(|error| config.locate(&["env.id"], error))?;
        let executable = opened.code["python"].as_str().unwrap_or("Python");
        let mut description =
            format!("Gymnasium {} in {executable} (from {})", opened.gymnasium, python.source);
        if let Some(folder) = working_folder.map(Path::to_string_lossy) {
            description += &format!(", working in {}", one_line(&folder));
            opened.code["working_folder"] = folder.into();
        }
        let mut memory = Memory::map(&file, opened.offsets).map_err(|error| cannot(&error))?;
        memory.write(memory.at.run, 0, &[step as i64, total as i64]);
        let bounds = std::mem::take(&mut opened.bounds);
        Ok(Self {
            description,
            memory,
            limits: Limits::new(bounds, spec.observation.size(), seeds.len()),
            warnings: std::mem::take(&mut opened.warnings),
            bytes: vec![0; seeds.len() * spec.mask_width().max(1)],
            seeds: seeds.to_vec(),
            channel,
            journals,
            spec,
            opened,
        })
    }
}

fn describe_wait(config: &Config, seconds: u64, busy: Option<&Busy>) -> String {
    let doing = one_line(busy.map_or("waiting for Python", |busy| &busy.doing));
    let hint = busy.filter(|busy| !busy.hint.is_empty()).map(|busy| format!("\n  {}", busy.hint));
    let id = one_line(&config.env.id);
    format!("starting {id}, {seconds} s: {doing}{}", hint.unwrap_or_default())
}

/// Where the user's files are looked for: the working folder, then the config's, then wherever the
/// run looked when it began. While it trains those count even if they are gone: it has their files.
fn folders(config: &Config) -> Vec<String> {
    let beside_config = config.origin.path.as_deref().map(crate::files::folder_of);
    let earlier = config.origin.folders.iter().map(PathBuf::as_path);
    let mut folders = vec![];
    for folder in [Path::new(".")].into_iter().chain(beside_config).chain(earlier) {
        let is_pinned = config.origin.pinned.is_some() && folder.is_absolute();
        let found = folder.canonicalize().ok().or(is_pinned.then(|| folder.into()));
        let found = found.map(|path| path.to_string_lossy().into_owned());
        folders.extend(found.filter(|folder| !folders.contains(folder)));
    }
    folders
}

/// Says where in the config a problem of starting lies.
fn explain(config: &Config, mut problem: Problem) -> Error {
    let id = &config.env.id;
    let built_in = classic::ALL.iter().map(|(name, _)| *name);
    let key = problem.key.take().unwrap_or("env.id".into());
    match problem.known.take() {
        Some(_) if built_in.clone().any(|name| name == id) => {
            let cause = problem.message.replace("it is not built in, and ", "");
            problem.message =
                format!("`env.wrappers` and `log.info` need {id} from Gymnasium: {cause}");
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
