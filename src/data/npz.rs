//! An `.npz` file with a row for each step, under rlkit's names or D4RL's.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use zip::ZipArchive;

use super::Steps;
use super::array::Array;
use super::builder::{Builder, Place, Task};
use crate::config::Config;
use crate::env::Outcome;
use crate::eval::dataset::About;
use crate::terminal::one_line;
use crate::{Error, Result};

/// What each array may be called.
const NAMES: [&[&str]; 7] = [
    &["observations"],
    &["actions"],
    &["next_observations"],
    &["rewards"],
    &["terminations", "terminals", "terminated"],
    &["truncations", "timeouts", "truncated"],
    &["action_masks"],
];

/// A position of its own in a file that others read too, since the arrays are read side by side.
#[derive(Clone)]
pub(super) struct Cursor<'a>(&'a File, u64);

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.1.checked_add_signed(offset),
            SeekFrom::End(offset) => self.0.metadata()?.len().checked_add_signed(offset),
        };
        self.1 = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.1)
    }
}

pub(super) fn open(file: &File) -> Result<(ZipArchive<Cursor<'_>>, About)> {
    let archive = ZipArchive::new(Cursor(file, 0)).map_err(|why| {
        Error::input(format!("it is no .npz file, or a damaged one: {why}"))
            .hint("numpy.savez writes one")
    })?;
    let about = About::read(archive.comment())?;
    Ok((archive, about))
}

pub(super) fn read(config: &Config, task: Task, archive: &ZipArchive<Cursor>) -> Result<Steps> {
    let (mut copies, mut arrays) = (NAMES.map(|_| archive.clone()), NAMES.map(|_| None));
    for ((copy, array), names) in copies.iter_mut().zip(&mut arrays).zip(NAMES) {
        let found = names
            .iter()
            .find_map(|name| Some((name, archive.index_for_name(&format!("{name}.npy"))?)));
        if let Some((name, index)) = found {
            let member = copy.by_index(index).map_err(Error::damaged)?;
            let length = member.size();
            *array = Some(Array::from_npy(name, member, length)?);
        }
    }
    let needs_values = config.replay_discount().is_some();
    let has_memory = config.model.lstm > 0 || config.env.context > 1;
    // Without these, the episodes that were cut short would pass for one.
    let needs_timeouts = arrays[2].is_none()
        && (needs_values || has_memory || config.starts_from_data() && arrays[3].is_some());
    let needed = [true, true, false, needs_values, needs_values, needs_timeouts];
    if let Some(missing) = (0..needed.len()).find(|&index| needed[index] && arrays[index].is_none())
    {
        let members = Vec::from_iter(
            archive.file_names().flatten().take(20).map(|name| name.replace(".npy", "")),
        );
        let (names, algorithm) = (NAMES[missing].join("` or `"), config.algorithm.name());
        let why =
            if missing > 3 { ", which is true where an episode ends in that way" } else { "" };
        return Err(Error::input(format!("{algorithm} needs an array `{names}`{why}"))
            .hint(format!("it has `{}`", one_line(&members.join("`, `")))));
    }
    let [Some(observations), Some(actions), next, rewards, terminations, truncations, masks] =
        &mut arrays[..]
    else {
        unreachable!("those two are needed")
    };
    let rows = observations.rows;
    for array in
        [&*next, rewards, terminations, truncations, masks].into_iter().flatten().chain([&*actions])
    {
        if array.rows != rows {
            return Err(Error::input(format!(
                "`observations` has {rows} rows, but `{}` has {}",
                array.name, array.rows
            ))
            .hint(
                "give each array a row for each step, and what that led to as `next_observations`",
            ));
        }
    }
    if rows == 0 {
        return Err(Error::input("it has no steps"));
    }
    if next.as_ref().is_some_and(|next| {
        (&next.shape, next.dtype.is_bytes()) != (&observations.shape, observations.dtype.is_bytes())
    }) {
        return Err(Error::input(
            "`next_observations` and `observations` differ in their shape or type",
        ));
    }

    let mut builder = Builder::new(config, task, rows as u64, observations, actions)?;
    // Where the data does not say what a step led to, that step is of use only for imitation.
    let cut_short = |builder: &mut Builder, next: &Option<Array>| match next {
        Some(next) => builder.see(next, None).map(|()| builder.arrive(Outcome::Truncated)),
        None if needs_values => Ok(()),
        None => {
            builder.arrive(Outcome::Terminated);
            Ok(())
        }
    };
    let (mut place, mut is_running) = (Place::default(), false);
    for row in 0..rows {
        let seen = observations.advance()?;
        let differs = |(a, b): (&f64, &f64)| *a as f32 != *b as f32 && !b.is_nan();
        if is_running && next.as_ref().is_some_and(|next| next.values.iter().zip(seen).any(differs))
        {
            // Steps have been left out, or shuffled.
            cut_short(&mut builder, next)?;
            is_running = false;
        }
        for array in [&mut *next, rewards, terminations, truncations, masks]
            .into_iter()
            .flatten()
            .chain([&mut *actions])
        {
            array.advance()?;
        }
        builder.place = Place { row: Some(row), ..place };
        builder.see(observations, masks.as_ref())?;
        if is_running {
            builder.arrive(Outcome::Running)
        } else {
            builder.begin()
        }
        builder.act(actions, rewards.as_ref())?;
        let is_set =
            |flags: &Option<Array>| flags.as_ref().map_or(Ok(false), |flags| builder.flag(flags));
        let (terminated, truncated) = (is_set(terminations)?, is_set(truncations)?);
        is_running = !terminated && !truncated;
        if terminated {
            builder.arrive(Outcome::Terminated);
        } else if truncated || row + 1 == rows {
            cut_short(&mut builder, next)?;
        }
        place = match is_running {
            true => Place { step: place.step + 1, ..place },
            false => Place { episode: place.episode + 1, ..Place::default() },
        };
    }
    arrays.into_iter().flatten().try_for_each(Array::finish)?;
    builder.finish()
}
