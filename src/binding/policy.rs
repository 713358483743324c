//! `rlkit.load`.

use std::ops::Range;
use std::path::Path;

use serde_json::{Value, json};

use super::Predictor;
use crate::env::{Form, Image, is_in_process};
use crate::policy::{Model, Visible};
use crate::run::checkpoint::{Checkpoint, Which, store};
use crate::{Error, Result};

/// A policy, with all that it takes to make it again in another process.
pub struct Loaded(Checkpoint);

impl Loaded {
    /// One of a run's.
    pub fn find(runs_dir: &Path, run: &Path, checkpoint: &str) -> Result<Self> {
        let which: Which =
            checkpoint.parse().map_err(|why| Error::input(why).at(format!("`{checkpoint}`")))?;
        Ok(Self(store::find(runs_dir, run, which)?.1.for_acting()))
    }

    /// From [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        let name = Path::new("the pickled policy");
        Checkpoint::from_bytes(bytes, name).map(Self).map_err(|why| why.into_error(name))
    }

    /// A checkpoint that cannot be resumed.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.0.to_bytes()
    }

    /// Also says how its environment's values lie in the rows that it takes and gives.
    pub fn predictor(&self) -> (Predictor, Value) {
        predictor(&self.0)
    }
}

fn predictor(Checkpoint { label, config, policy, .. }: &Checkpoint) -> (Predictor, Value) {
    let (spec, network) = (&policy.model.spec, &policy.model.network);
    let description = json!({
        "env": config.env.id,
        "step": label.step,
        "weights_sha256": policy.weights_sha256(),
        "parts": parts(&policy.model),
        "has_forms": !spec.forms.is_empty() || is_in_process(config),
        "has_pixels": spec.observation.has_pixels(),
        "width": spec.observation.size(),
        "frames": network.frame_stack.frames,
        "units": network.lstm_units().unwrap_or(0),
        "masked": spec.masked,
        "actions": spec.action_arrays(),
    });
    let beside_python = !is_in_process(&config.for_evaluation());
    (Predictor::new(policy.clone(), beside_python), description)
}

/// Each array of an observation: its [`Form`], the byte of a row that it starts at, and whether the
/// policy sees it.
fn parts(Model { spec, network, .. }: &Model) -> Vec<Value> {
    let (visible, mut entries) = (Visible::of_head(network), spec.entries.iter());
    let describe = |(form, image, numbers): (Form, Option<Image>, Range<usize>)| {
        let start = image.map_or(size_of::<f32>() * numbers.start, |image| image.start);
        let seen =
            entries.next().is_none_or(|entry| visible.has(&network.frame_stack, entry, &numbers));
        json!({"form": form, "start": start, "image": image.is_some(), "seen": seen})
    };
    spec.arrays().into_iter().map(describe).collect()
}
