//! What `data.source` names, read once, checked, and held as a replay buffer that never changes.

mod array;
mod builder;
mod minari;
mod npz;
mod playback;
mod source;

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use serde_json::Value;

pub(crate) use playback::playback;
pub(crate) use source::{has_changed, load, spaces};

use crate::env::Spec;
use crate::math::moments::Moments;
use crate::replay::{Minibatch, Replay, Returns};
use crate::run::checkpoint::stored::DataMark;
use crate::terminal::{figure, grouped};
use crate::{Result, files};

/// Where a run keeps what its controller has done.
const RECORDING: &str = "data.npz";
/// About so many of an observation's elements are read at once, in a pass over all steps.
const CHUNK: usize = 1 << 18;

pub(crate) struct Data {
    pub steps: Steps,
    pub mark: DataMark,
    /// The log's `code.data`.
    pub code: Value,
    /// If it has just been recorded from a controller.
    recording: Option<File>,
}

pub(crate) struct Steps {
    /// Its environment's, or else its own.
    pub spec: Spec,
    /// One episode after another, with actions in the environment's units.
    pub replay: Replay,
    count: u64,
    episodes: u64,
    /// Of its episodes, unless it has no rewards.
    pub returns: Option<Moments>,
    pub warnings: Vec<String>,
}

impl Data {
    /// Puts any recording into a run's folder. A resume reads that, and so needs no controller.
    pub fn keep_in(&self, dir: &Path) -> Result<()> {
        let Some(mut recording) = self.recording.as_ref() else { return Ok(()) };
        let copy = |file: &mut dyn io::Write| {
            recording.rewind().and_then(|()| io::copy(&mut recording, file)).map(drop)
        };
        files::write_in_folder(&dir.join(RECORDING), copy).map(drop)
    }
}

impl Steps {
    fn return_mean(&self) -> Option<f64> {
        self.returns.as_ref().map(|returns| returns.mean[0])
    }

    /// A line for the user.
    pub fn describe(&self) -> String {
        let (steps, episodes) = (grouped(self.count), grouped(self.episodes));
        let returns = self.return_mean().map_or(", without rewards".into(), |mean| {
            format!(", with a mean return of {}", figure(mean))
        });
        format!(
            "data: {steps} steps in {episodes} episode{}{returns}",
            if self.episodes == 1 { "" } else { "s" }
        )
    }

    /// Fills in the steps that `batch` has chosen. Each of the `units` is the `(centre, radius)` that one
    /// of an action's numbers is given in.
    pub fn fill(&self, returns: &Returns, units: &[(f32, f32)], batch: &mut Minibatch) {
        self.replay.fill(returns, batch);
        let width = batch.actions.len() / batch.len().max(1);
        for action in batch.actions.chunks_exact_mut(width.max(1)) {
            for (number, (centre, radius)) in action.iter_mut().zip(units) {
                *number = if *radius > 0.0 { (*number - centre) / radius } else { 0.0 };
            }
        }
    }

    /// Shows every step once, raw and in order.
    pub fn visit(&self, mut look: impl FnMut(&Minibatch)) {
        let (space, mut steps) = (
            self.spec.observation,
            (0..self.replay.len()).filter(|&step| self.replay.can_draw(step)),
        );
        let (mut batch, rows) =
            (Minibatch::new(space), CHUNK.div_ceil(space.size() * self.replay.shape().context));
        loop {
            batch.steps = steps.by_ref().take(rows).collect();
            if batch.len() == 0 {
                return;
            }
            self.replay.fill(&Returns::RAW, &mut batch);
            look(&batch);
        }
    }

    /// `(centre, radius)` for each of an action's numbers, which puts most of the recorded ones between -1 and 1.
    pub fn action_units(&self) -> Vec<(f32, f32)> {
        let distribution = self.spec.action.distribution();
        let mut moments = Moments::new(distribution.width());
        self.visit(|batch| moments.merge(&Moments::of(&batch.actions, distribution.width())));
        let units = |at: usize| {
            let (centre, radius) =
                (moments.mean[at] as f32, (2.0 * moments.variance(at).sqrt()) as f32);
            (
                centre,
                [radius, centre.abs()]
                    .into_iter()
                    .find(|size| *size > 1e-6 * centre.abs())
                    .unwrap_or(1.0),
            )
        };
        (0..distribution.numbers).map(units).collect()
    }
}
