//! A Minari dataset, which python/rlkit/_bridge/minari_episodes.py reads.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use super::Steps;
use super::array::Array;
use super::builder::{Builder, Place, Task};
use crate::config::Config;
use crate::digest::sha256_of_readers;
use crate::env::gym::{Errand, Spaces};
use crate::env::{Outcome, Spec};
use crate::{Error, Result};

const METADATA: &str = "metadata.json";

/// Where Minari keeps the datasets that have an id.
pub(super) fn home() -> Option<PathBuf> {
    let usual = || Some(std::env::home_dir()?.join(".minari/datasets"));
    std::env::var_os("MINARI_DATASETS_PATH").map(PathBuf::from).or_else(usual)
}

/// The one that has the files, if this is a dataset's folder or that one itself.
pub(super) fn data_folder(path: &Path) -> Option<PathBuf> {
    [path.join("data"), path.into()].into_iter().find(|folder| folder.join(METADATA).is_file())
}

/// Of its files in the order of their paths. A description may be edited, so the metadata is left out.
pub(super) fn sha256(folder: &Path) -> io::Result<String> {
    let (mut left, mut files) = (vec![folder.to_owned()], vec![]);
    while let Some(folder) = left.pop() {
        for entry in fs::read_dir(folder)? {
            let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
            if kind.is_dir() {
                left.push(path);
            } else if path
                .extension()
                .is_some_and(|it| ["hdf5", "arrow", "parquet"].iter().any(|known| it == *known))
            {
                files.push(path);
            }
        }
    }
    files.sort();
    sha256_of_readers(files.iter().map(File::open))
}

pub(super) struct Dataset {
    errand: Errand,
    pub spec: Spec,
    steps: u64,
}

#[derive(Deserialize)]
struct Opened {
    spaces: Spaces,
    steps: u64,
}

impl Dataset {
    /// Its entries are laid out as those of any `environment`.
    pub fn open(config: &Config, folder: &Path, environment: Option<&Spec>) -> Result<Self> {
        let request = json!({
            "command": "minari",
            "folder": folder.to_string_lossy(),
            "layout": environment.map(Spec::layout).as_ref().or(config.origin.layout.as_deref()),
            "images": config.model.images,
            "least_side": config.model.cnn.least_image_side(),
        });
        let mut errand = Errand::start("opening the dataset", "Minari")?;
        let Opened { spaces, steps } =
            serde_json::from_value(errand.ask(config, &request, &[])?.0).map_err(Error::failed)?;
        let spec = spaces.spec();
        spec.check().map(|()| Self { errand, spec, steps })
    }

    pub fn read(mut self, config: &Config, task: Task) -> Result<Steps> {
        let (mut task, mut builder, mut left) = (Some(task), None, self.steps);
        for episode in 0.. {
            let reply = self.errand.ask(config, &json!({"command": "next"}), &[]);
            let (headers, bytes) =
                reply.map_err(|error| error.at(format_args!("episode {episode}")))?;
            let mut arrays =
                arrays(serde_json::from_value(headers).map_err(Error::failed)?, &bytes)?;
            let [observations, actions, rewards, terminations, masks @ ..] = &mut arrays[..] else {
                break;
            };
            if let Some(task) = task.take() {
                builder = Some(Builder::new(config, task, self.steps, observations, actions)?);
            }
            let (builder, steps) =
                (builder.as_mut().expect("the first episode has made it"), actions.rows);
            left = left
                .checked_sub(steps as u64)
                .ok_or_else(|| Error::damaged("it has more steps than it says"))?;
            if observations.rows != steps + 1
                || terminations.rows != steps
                || masks.iter().any(|masks| masks.rows <= steps)
            {
                return Err(Error::input(format!(
                    "episode {episode} has {} observations for {steps} steps",
                    observations.rows
                )));
            }
            for step in 0..=steps {
                builder.place = Place { episode, step: step as u64, row: None };
                observations.advance()?;
                masks.iter_mut().try_for_each(|masks| masks.advance().map(drop))?;
                if step == steps && steps > 0 && builder.flag(terminations)? {
                    builder.arrive(Outcome::Terminated);
                    break;
                }
                builder.see(observations, masks.first())?;
                match step {
                    0 => builder.begin(),
                    _ => builder.arrive(if step < steps {
                        Outcome::Running
                    } else {
                        Outcome::Truncated
                    }),
                }
                if step < steps {
                    [&mut *actions, rewards, terminations]
                        .into_iter()
                        .try_for_each(|array| array.advance().map(drop))?;
                    builder.act(actions, Some(rewards))?;
                }
            }
        }
        builder.ok_or_else(|| Error::input("it has no episodes"))?.finish()
    }
}

/// From each one's name, type, shape and count of bytes.
fn arrays(
    headers: Vec<(String, String, Vec<usize>, usize)>,
    mut bytes: &[u8],
) -> Result<Vec<Array<'_>>> {
    let array = |(name, dtype, shape, length): (String, String, Vec<usize>, usize)| {
        let elements = bytes.split_off(..length).unwrap_or_default();
        Array::new(&name, &dtype, &shape, elements, elements.len() as u64)
    };
    headers.into_iter().map(array).collect()
}
