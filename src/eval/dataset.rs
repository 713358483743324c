//! The played episodes as a NumPy .npz, a row for each step, for offline RL.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Spectator, Transition};
use crate::env::vec_env::VecEnv;
use crate::env::{ActionSpace, ObservationSpace, Observations, Outcome, Spec, each_type};
use crate::files::{self, Written};
use crate::policy::all_finite;
use crate::{Error, Result};

const NAMES: [&str; 6] =
    ["observations", "next_observations", "actions", "rewards", "terminations", "truncations"];

/// One agent's episode so far: the bytes of each array, in the order of [`NAMES`].
#[derive(Clone, Default)]
struct Episode {
    arrays: [Vec<u8>; 6],
    steps: usize,
}

pub(crate) struct Dataset {
    path: PathBuf,
    spec: Option<Spec>,
    playing: Vec<Episode>,
    /// Finished episodes wait on disk, an array in each file.
    spools: Vec<File>,
    rows: usize,
}

impl Dataset {
    pub fn new(path: &Path) -> Result<Self> {
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz")) {
            return Err(Error::input(format!(
                "a dataset's name must end in .npz, found {}",
                path.display()
            )));
        }
        let spools = NAMES.iter().map(|_| tempfile::tempfile()).collect::<io::Result<_>>();
        let spools = spools.map_err(|error| Error::writing(path, error))?;
        Ok(Self { path: path.into(), spec: None, playing: vec![], spools, rows: 0 })
    }

    fn end_episode(&mut self, index: usize) -> io::Result<()> {
        let Episode { arrays, steps } = std::mem::take(&mut self.playing[index]);
        self.rows += steps;
        self.spools.iter_mut().zip(arrays).try_for_each(|(spool, bytes)| spool.write_all(&bytes))
    }

    pub fn save(mut self) -> Result<Written> {
        files::write_with(self.path.clone(), |file| {
            // Evaluation cuts off an episode that never ends.
            for index in 0..self.playing.len() {
                if let [.., Some(truncated)] =
                    self.playing[index].arrays.each_mut().map(|a| a.last_mut())
                {
                    *truncated = 1;
                    self.end_episode(index)?;
                }
            }
            let mut archive = self.archive()?;
            archive.rewind()?;
            io::copy(&mut archive, file).map(drop)
        })
    }

    /// A ZIP is written out of order, so it needs a file of its own first.
    fn archive(&mut self) -> io::Result<File> {
        let spec = self.spec.as_ref().ok_or_else(|| io::Error::other("nothing was played"))?;
        let observation = match (spec.observation, spec.observation.image()) {
            (_, Some(image)) => ("|u1", image.shape()),
            (ObservationSpace::Mixed { numbers, pixels }, _) => ("<f4", vec![numbers + pixels]),
            (vector, _) => ("<f4", vec![vector.size()]),
        };
        let action = (if is_whole(spec) { "<i8" } else { "<f4" }, spec.action_shape.clone());
        let types = [
            observation.clone(),
            observation,
            action,
            ("<f8", vec![]),
            ("|b1", vec![]),
            ("|b1", vec![]),
        ];

        let mut zip = ZipWriter::new(BufWriter::new(tempfile::tempfile()?));
        let method = if spec.observation.has_pixels() {
            CompressionMethod::Deflated
        } else {
            CompressionMethod::Stored
        };
        let options = SimpleFileOptions::default().compression_method(method).large_file(true);
        for ((name, (element, shape)), spool) in NAMES.iter().zip(types).zip(&mut self.spools) {
            zip.start_file(format!("{name}.npy"), options)?;
            zip.write_all(&npy_header(element, self.rows, &shape))?;
            spool.rewind()?;
            io::copy(spool, &mut zip)?;
        }
        zip.finish()?.into_inner().map_err(io::IntoInnerError::into_error)
    }
}

fn is_whole(spec: &Spec) -> bool {
    spec.action_whole || !matches!(spec.action, ActionSpace::Continuous { .. })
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
        self.spec = Some(batch.spec().clone());
        Ok(())
    }

    fn step(&mut self, batch: &mut dyn VecEnv, transition: &Transition) -> Result<ControlFlow<()>> {
        let Transition { observations, actions, result, .. } = *transition;
        let (spec, width) = (batch.spec(), actions.len() / result.rewards.len());
        self.playing.resize_with(result.rewards.len(), Episode::default);
        for index in transition.rows() {
            let (episode, outcome) = (&mut self.playing[index], result.outcomes[index]);
            let [seen, next, done, rewards, terminations, truncations] = &mut episode.arrays;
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
            for (dimension, number) in actions[index * width..][..width].iter().enumerate() {
                let start = spec.action_start.get(dimension).unwrap_or(&0);
                match is_whole(spec) {
                    true => done.extend((number.round_ties_even() as i64 + start).to_le_bytes()),
                    false => done.extend(number.to_le_bytes()),
                }
            }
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
