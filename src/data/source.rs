//! From `data.source` to its steps.

use std::fs::File;
use std::io::Seek;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use rand::RngExt;
use serde_json::{Value, json};

use super::builder::Task;
use super::{Data, RECORDING, Steps, minari, npz};
use crate::config::Config;
use crate::digest::sha256_of_readers;
use crate::env::vec_env::{Request, VecEnv, remind};
use crate::env::{ActionEntry, Source, Spec, folders};
use crate::eval::{Controller, Dataset, Match, Player, Progress, Spectator, Transition, play};
use crate::math::random::{Purpose, stream};
use crate::policy::mismatch;
use crate::run::checkpoint::stored::DataMark;
use crate::run::code;
use crate::terminal::{Reminder, one_line};
use crate::{Error, Result};

const KINDS: &str =
    "it takes an .npz file, a Minari dataset's folder or id, or a controller as FILE.py:function";

/// Data on disk.
enum Stored {
    Npz(PathBuf),
    Minari(PathBuf),
}

impl Stored {
    fn find(config: &Config, name: &str) -> Result<Self> {
        let in_home =
            name.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        let folders = folders(config).into_iter().map(PathBuf::from).chain(minari::home());
        let mut paths = in_home.into_iter().chain(folders.map(|folder| folder.join(name)));
        let found = paths.find_map(|path| match path.is_file() {
            true => Some(Self::Npz(path)),
            false => minari::data_folder(&path).map(Self::Minari),
        });
        match found {
            Some(Self::Npz(_)) if !name.to_lowercase().ends_with(".npz") => {
                Err(Error::input("that kind of file is no data").hint(KINDS))
            }
            Some(found) => Ok(found),
            None if name.to_lowercase().ends_with(".npz") => {
                Err(Error::input("there is no such file")
                    .hint("say where it is, as data.source=FILE.npz"))
            }
            None => Err(Error::input("there is no such Minari dataset on this machine")
                .hint(KINDS)
                .hint("`minari download ID` fetches one")),
        }
    }

    fn sha256(&self) -> Result<String> {
        match self {
            Self::Npz(path) => sha256_of_readers([File::open(path)]),
            Self::Minari(folder) => minari::sha256(folder),
        }
        .map_err(Error::input)
    }
}

/// `None` without a `data.source`. What a controller did is read from the `dir` of a run that has kept it.
pub(crate) fn load(config: &Config, source: &Source, dir: Option<&Path>) -> Result<Option<Data>> {
    let Some(name) = &config.data.source else { return Ok(None) };
    let kept = dir.map(|dir| dir.join(RECORDING)).filter(|path| path.exists());
    let (stored, mut code, mut recording) = match (config.data.controller(), kept) {
        (None, _) => (
            Some(Stored::find(config, name).map_err(|error| blame(config, error))?),
            json!({"folders": folders(config)}),
            None,
        ),
        (Some(_), Some(kept)) => (Some(Stored::Npz(kept)), json!({}), None),
        (Some(name), None) => {
            let (file, code) = record(config, source, name)
                .map_err(|error| config.locate(&["data.source"], error))?;
            (None, code, Some(file))
        }
    };
    let task = environment(config, source)?;
    let read = || match (stored, &mut recording) {
        (Some(Stored::Minari(folder)), _) => {
            let dataset =
                minari::Dataset::open(config, &folder, task.as_ref().map(|task| &task.spec))?;
            let (task, sha256) = (
                agreed(task, Some(dataset.spec.clone()))?,
                minari::sha256(&folder).map_err(Error::input)?,
            );
            Ok((dataset.read(config, task)?, DataMark { sha256, seed: None }))
        }
        (Some(Stored::Npz(path)), _) => {
            read_npz(config, task, &File::open(path).map_err(Error::input)?)
        }
        (None, file) => read_npz(config, task, file.as_ref().expect("it has been recorded")),
    };
    let (steps, mark): (Steps, _) = read().map_err(|error| blame(config, error))?;
    (code["sha256"], code["steps"]) = (mark.sha256.as_str().into(), steps.count.into());
    (code["episodes"], code["return_mean"]) = (steps.episodes.into(), steps.return_mean().into());
    Ok(Some(Data { steps, mark, code, recording }))
}

fn blame(config: &Config, error: Error) -> Error {
    let name = one_line(config.data.source.as_deref().unwrap_or_default());
    config.locate(&["data.source"], error.at(format_args!("cannot use {name} (`data.source`)")))
}

fn read_npz(config: &Config, task: Option<Task>, mut file: &File) -> Result<(Steps, DataMark)> {
    let (archive, about) = npz::open(file)?;
    let steps = npz::read(config, agreed(task, about.spec)?, &archive)?;
    let sha256 = sha256_of_readers([file.rewind().map(|()| file)]).map_err(Error::input)?;
    Ok((steps, DataMark { sha256, seed: about.seed }))
}

fn environment(config: &Config, source: &Source) -> Result<Option<Task>> {
    if config.env.id.is_empty() {
        return Ok(None);
    }
    let batch = source.open(&Request { training: false, ..Request::new(config, &[0]) })?;
    Ok(Some(Task { spec: batch.spec().clone(), limits: batch.limits() }))
}

/// The environment's, if any spaces that the data `carries` are the same; or else those.
fn agreed(environment: Option<Task>, carries: Option<Spec>) -> Result<Task> {
    let (task, carried) = match (environment, carries) {
        (Some(task), Some(carried)) => (task, carried),
        (Some(task), None) => return Ok(task),
        (None, Some(spec)) => return Ok(Task { spec: Spec { agents: 1, ..spec }, limits: None }),
        (None, None) => {
            return Err(Error::input("it does not carry its spaces, and `env.id` is missing")
                .hint("give --env ID"));
        }
    };
    // Whether pixels get a CNN is the run's own choice.
    let Spec { observation, .. } = task.spec;
    let has_same_forms = !carried.forms.is_empty() && carried.forms == task.spec.forms;
    let carried = if has_same_forms { Spec { observation, ..carried } } else { carried };
    let order = |spec: &Spec| {
        let observed = spec.entries.iter().map(|entry| entry.name.clone());
        Vec::from_iter(observed.chain(spec.action_entries.iter().map(ActionEntry::name)))
    };
    let (then, now) = (&carried, &task.spec);
    let problem = match mismatch(then, now) {
        Some(text) => text,
        None if order(then) != order(now) => {
            format!("entries come as {:?}, but this environment's as {:?}", order(then), order(now))
        }
        None if then.action.bounds() != now.action.bounds() => {
            format!(
                "actions have the bounds {:?}, but this environment's have {:?}",
                then.action.bounds(),
                now.action.bounds()
            )
        }
        None => return Ok(task),
    };
    Err(Error::input(format!("its {problem}"))
        .hint("give `env.kwargs` and `env.wrappers` as it was recorded with"))
}

/// The spaces of a run with this config, without reading any steps.
pub(crate) fn spaces(config: &Config) -> Result<Spec> {
    let name = config.data.source.as_ref().filter(|_| config.data.controller().is_none());
    let stored = name
        .map(|name| Stored::find(config, name))
        .transpose()
        .map_err(|error| blame(config, error))?;
    let carried = |stored| match stored {
        Stored::Npz(path) => Ok(npz::open(&File::open(path).map_err(Error::input)?)?.1.spec),
        Stored::Minari(folder) => Ok(Some(minari::Dataset::open(config, &folder, None)?.spec)),
    };
    match stored.filter(|_| config.env.id.is_empty()) {
        Some(stored) => carried(stored)
            .and_then(|spec| Ok(agreed(None, spec)?.spec))
            .map_err(|error| blame(config, error)),
        None => Ok(Source::default().open(&Request::new(config, &[0]))?.spec().clone()),
    }
}

/// Whether it is sure that `data.source` is no longer what a log's `code.data` has.
pub(crate) fn has_changed(config: &Config, logged: &Value) -> bool {
    match (config.data.controller(), &config.data.source) {
        (Some(name), _) => (logged["hash"].as_str()).is_some_and(|hash| {
            Controller::start(name, config, config.seed)
                .is_ok_and(|now| !code::is_same(hash, &now.code))
        }),
        (None, Some(name)) => (logged["sha256"].as_str()).is_some_and(|hash| {
            Stored::find(config, name)
                .and_then(|stored| stored.sha256())
                .is_ok_and(|now| now != hash)
        }),
        (None, None) => false,
    }
}

/// Plays episodes that no evaluation has. Gives them as an `.npz` file, and the controller's code.
fn record(config: &Config, source: &Source, name: &str) -> Result<(File, Value)> {
    let (seed, episodes) =
        (stream(config.seed, 0, Purpose::Recording).random(), config.data.episodes);
    let mut controller = Controller::start(name, config, seed)?;
    let mut dataset = Dataset::new(RECORDING.as_ref(), seed)?;
    let game = Match {
        snapshot: None,
        is_same_task: true,
        config,
        source,
        episodes,
        seed,
        halt: Default::default(),
        waiting: &remind,
    };
    let mut telling =
        Telling(Progress::new("recording", episodes), (!source.quiet).then(Reminder::new));
    play(&game, Player::Controller(&mut controller), &mut [&mut dataset, &mut telling])?;
    Ok((
        dataset.archive().map_err(|error| Error::writing(RECORDING.as_ref(), error))?,
        controller.code,
    ))
}

struct Telling(Progress, Option<Reminder>);

impl Spectator for Telling {
    fn step(&mut self, _: &mut dyn VecEnv, transition: &Transition) -> Result<ControlFlow<()>> {
        self.1
            .iter_mut()
            .zip(self.0.add(transition))
            .for_each(|(reminder, text)| reminder.offer(text));
        Ok(ControlFlow::Continue(()))
    }
}
