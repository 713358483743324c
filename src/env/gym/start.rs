//! Starting Python and having it make the environments.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::channel::{Channel, Problem};
use super::journal::Journal;
use super::memory::{Memory, Offsets, anonymous_file};
use super::process::Process;
use super::{Bridge, Session};
use crate::config::Config;
use crate::env::batch::Request;
use crate::env::{ActionSpace, ObservationSpace, Spec, classic};
use crate::python::Interpreter;
use crate::terminal::closest;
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

#[derive(Deserialize)]
struct Bounds {
    low: Vec<Option<f32>>,
    high: Vec<Option<f32>>,
}

impl Opened {
    fn spec(&self) -> Spec {
        let fill = |bound: &[Option<f32>], none| bound.iter().map(|x| x.unwrap_or(none)).collect();
        let action = match &self.action {
            Actions::Continuous { bounds } => ActionSpace::Continuous {
                low: fill(&bounds.low, f32::NEG_INFINITY),
                high: fill(&bounds.high, f32::INFINITY),
            },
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
        let Request { config, seeds, render, admit, .. } = *request;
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
        let mut settings = json!({
            "command": "load",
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
        let explained = |problem: Box<Problem>| explain(config, *problem);
        let (first, _) = channel.request(&settings, &[], None).map_err(explained)?;
        admit(serde_json::from_value(first).map_err(|error| cannot(&error))?)?;
        settings["command"] = "make".into();
        channel.request(&settings, &[], None).map_err(explained)?;
        (channel.timeout, settings["command"]) = (timeout, "open".into());
        let (opened, _) = channel.request(&settings, &[], None).map_err(explained)?;
        let opened: Opened = serde_json::from_value(opened).map_err(|error| cannot(&error))?;
        let spec = opened.spec();
        spec.check().map_err(|error| config.locate(&["env.id"], error))?;
        let executable = opened.code["python"].as_str().unwrap_or("Python");
        Ok(Self {
            description: format!(
                "Gymnasium {} in {executable} (from {})",
                opened.gymnasium, python.source
            ),
            memory: Memory::map(&file, opened.offsets).map_err(|error| cannot(&error))?,
            bytes: vec![0; seeds.len() * spec.mask_width().max(1)],
            seeds: seeds.to_vec(),
            channel,
            journals,
            spec,
            opened,
        })
    }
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
