//! The played episodes as a NumPy .npz, a row for each step, for offline RL.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Spectator, Transition};
use crate::env::flat::Column;
use crate::env::vec_env::VecEnv;
use crate::env::{ObservationSpace, Observations, Outcome, Spec, each_type};
use crate::files::{self, Written};
use crate::policy::all_finite;
use crate::run::checkpoint::stored::Spaces;
use crate::{Error, Result};

const FORMAT: u64 = 1;
/// The last is there only if the environment has masks.
const NAMES: [&str; 7] = [
    "observations",
    "next_observations",
    "actions",
    "rewards",
    "terminations",
    "truncations",
    "action_masks",
];

/// The archive's comment, as JSON. The names of its fields are the format.
#[derive(Serialize, Deserialize)]
struct Comment {
    rlkit_dataset: u64,
    seed: u64,
    /// A checkpoint's `spaces`, in base 64.
    spaces: Option<String>,
}

/// What a dataset says of itself.
#[derive(Default)]
pub(crate) struct About {
    pub spec: Option<Spec>,
    /// That of its episodes.
    pub seed: Option<u64>,
}

impl About {
    /// Another program's comment says nothing.
    pub fn read(comment: &[u8]) -> Result<Self> {
        let Ok(Comment { rlkit_dataset, seed, spaces }) = serde_json::from_slice(comment) else {
            return Ok(Self::default());
        };
        if rlkit_dataset > FORMAT {
            return Err(Error::input(format!(
                "it has format {rlkit_dataset}, and needs a newer rlkit"
            )));
        }
        let decode = |text: String| {
            let bytes = BASE64_STANDARD.decode(text).map_err(Error::damaged)?;
            let spec = Spec::from(rmp_serde::from_slice::<Spaces>(&bytes).map_err(Error::damaged)?);
            spec.check().map(|()| spec)
        };
        Ok(Self { spec: spaces.map(decode).transpose()?, seed: Some(seed) })
    }
}

/// The spaces are left out if a comment has no room for them.
fn comment(spec: &Spec, seed: u64) -> io::Result<String> {
    let spaces = rmp_serde::to_vec_named(&Spaces::from(spec.clone())).map_err(io::Error::other)?;
    let spaces = Some(BASE64_STANDARD.encode(spaces)).filter(|text| text.len() < 65_000);
    Ok(serde_json::to_string(&Comment { rlkit_dataset: FORMAT, seed, spaces })?)
}

/// One agent's episode so far: the bytes of each array, in the order of [`NAMES`].
#[derive(Clone, Default)]
struct Episode {
    arrays: [Vec<u8>; NAMES.len()],
    steps: usize,
}

pub(crate) struct Dataset {
    path: PathBuf,
    seed: u64,
    spec: Option<Spec>,
    columns: Vec<Column>,
    playing: Vec<Episode>,
    /// Finished episodes wait on disk, an array in each file.
    spools: Vec<File>,
    rows: usize,
}

impl Dataset {
    /// For the episodes of this `seed`.
    pub fn new(path: &Path, seed: u64) -> Result<Self> {
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz")) {
            return Err(Error::input(format!(
                "a dataset's name must end in .npz, found {}",
                path.display()
            )));
        }
        let spools = NAMES.iter().map(|_| tempfile::tempfile()).collect::<io::Result<_>>();
        let spools = spools.map_err(|error| Error::writing(path, error))?;
        Ok(Self {
            path: path.into(),
            seed,
            spec: None,
            columns: vec![],
            playing: vec![],
            spools,
            rows: 0,
        })
    }

    fn end_episode(&mut self, index: usize) -> io::Result<()> {
        let Episode { arrays, steps } = std::mem::take(&mut self.playing[index]);
        self.rows += steps;
        self.spools.iter_mut().zip(arrays).try_for_each(|(spool, bytes)| spool.write_all(&bytes))
    }

    pub fn save(mut self) -> Result<Written> {
        files::write_with(self.path.clone(), |file| io::copy(&mut self.archive()?, file).map(drop))
    }

    /// In a temporary file, since a ZIP is written out of order.
    pub fn archive(&mut self) -> io::Result<File> {
        // Evaluation cuts off an episode that never ends.
        for index in 0..self.playing.len() {
            let [.., truncations, _] = &mut self.playing[index].arrays;
            if let Some(truncated) = truncations.last_mut() {
                *truncated = 1;
                self.end_episode(index)?;
            }
        }
        let spec = self.spec.as_ref().ok_or_else(|| io::Error::other("nothing was played"))?;
        let observation = match (spec.observation, spec.observation.image()) {
            (_, Some(image)) => ("|u1", image.shape()),
            (ObservationSpace::Mixed { numbers, pixels }, _) => ("<f4", vec![numbers + pixels]),
            (vector, _) => ("<f4", vec![vector.size()]),
        };
        let action = (
            if self.columns.iter().all(Column::is_whole) { "<i8" } else { "<f4" },
            spec.action_shape.clone(),
        );
        let types = [
            observation.clone(),
            observation,
            action,
            ("<f8", vec![]),
            ("|b1", vec![]),
            ("|b1", vec![]),
            ("|b1", vec![spec.mask_width()]),
        ];

        let mut zip = ZipWriter::new(BufWriter::new(tempfile::tempfile()?));
        let method = if spec.observation.has_pixels() {
            CompressionMethod::Deflated
        } else {
            CompressionMethod::Stored
        };
        let options = SimpleFileOptions::default().compression_method(method).large_file(true);
        for ((name, (element, shape)), spool) in
            NAMES[..NAMES.len() - usize::from(!spec.masked)].iter().zip(types).zip(&mut self.spools)
        {
            zip.start_file(format!("{name}.npy"), options)?;
            zip.write_all(&npy_header(element, self.rows, &shape))?;
            spool.rewind()?;
            io::copy(spool, &mut zip)?;
        }
        zip.set_comment(comment(spec, self.seed)?)?;
        let mut file = zip.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind().map(|()| file)
    }
}

/// Version 1.0 of the format: a Python dictionary, padded so that the data is aligned.
fn npy_header(element: &str, rows: usize, shape: &[usize]) -> Vec<u8> {
    let sides: String = [rows].iter().chain(shape).map(|side| format!("{side},")).collect();
    let text = format!("{{'descr': '{element}', 'fortran_order': False, 'shape': ({sides})}}");
    let length = (10 + text.len() + 1).next_multiple_of(64) - 10;
    let text = format!("{text:<width$}\n", width = length - 1);
    [b"\x93NUMPY\x01\x00", &(length as u16).to_le_bytes()[..], text.as_bytes()].concat()
}

/// A Dict is flattened into floats, its images too.
fn append_row(bytes: &mut Vec<u8>, rows: &Observations, index: usize, spec: &Spec) {
    let size = spec.observation.size();
    if let ObservationSpace::Mixed { .. } = spec.observation {
        let row = &rows.bytes()[index * size..];
        for (entry, numbers) in spec.placed_entries() {
            let pixels = entry.image.iter().flat_map(|image| &row[image.start..][..image.size()]);
            bytes.extend(pixels.flat_map(|&pixel| f32::from(pixel).to_le_bytes()));
            bytes.extend(&row[size_of::<f32>() * numbers.start..size_of::<f32>() * numbers.end]);
        }
        return;
    }
    each_type!((rows = rows) => bytes.extend(rows[index * size..][..size].iter().flat_map(|x| x.to_le_bytes())));
}

impl Spectator for Dataset {
    fn start(&mut self, batch: &mut dyn VecEnv) -> Result<()> {
        (self.spec, self.columns) = (Some(batch.spec().clone()), batch.spec().action_columns());
        Ok(())
    }

    fn step(&mut self, batch: &mut dyn VecEnv, transition: &Transition) -> Result<ControlFlow<()>> {
        let Transition { observations, masks, actions, result, .. } = *transition;
        let (spec, width) = (batch.spec(), actions.len() / result.rewards.len());
        let (is_whole, options) = (self.columns.iter().all(Column::is_whole), spec.mask_width());
        self.playing.resize_with(result.rewards.len(), Episode::default);
        for index in transition.rows() {
            let (episode, outcome) = (&mut self.playing[index], result.outcomes[index]);
            let [seen, next, done, rewards, terminations, truncations, allowed] =
                &mut episode.arrays;
            let following =
                if outcome == Outcome::Running { &result.observations } else { &result.finals };
            append_row(seen, observations, index, spec);
            let (start, size) = (next.len(), spec.observation.numbers());
            append_row(next, following, index, spec);
            // Only the observation of a terminated step may be such.
            if outcome == Outcome::Terminated
                && !all_finite(&following.numbers(spec.observation)[index * size..][..size])
            {
                next[start..].fill(0);
            }
            for value in self.columns.iter().map(|column| column.value(&actions[index * width..])) {
                match is_whole {
                    true => done.extend((value as i64).to_le_bytes()),
                    false => done.extend((value as f32).to_le_bytes()),
                }
            }
            allowed.extend(
                masks[index * options..][..options].iter().map(|&is_allowed| u8::from(is_allowed)),
            );
            rewards.extend(result.rewards[index].to_le_bytes());
            terminations.push((outcome == Outcome::Terminated).into());
            truncations.push((outcome == Outcome::Truncated).into());
            episode.steps += 1;
            if outcome != Outcome::Running {
                self.end_episode(index).map_err(|error| Error::writing(&self.path, error))?;
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
