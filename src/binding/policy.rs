//! `rlkit.load`.

use std::path::Path;

use serde_json::{Value, json};

use super::Predictor;
use crate::env::{ActionSpace, Form, is_in_process};
use crate::math::distribution::Distribution;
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
    let is_continuous = matches!(spec.action, ActionSpace::Continuous { .. });
    let usual_type = if is_continuous && !spec.action_whole { "float32" } else { "int64" };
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
        "choices": match spec.action.distribution() {
            Distribution::Categorical(counts) => counts,
            Distribution::Gaussian(_) => vec![],
        },
        "switches": matches!(spec.action, ActionSpace::MultiBinary(_)),
        "action_shape": spec.action_shape,
        "action_start": spec.action_start,
        "action_type": spec.action_type.as_deref().unwrap_or(usual_type),
    });
    let beside_python = !is_in_process(&config.for_evaluation());
    (Predictor::new(policy.clone(), beside_python), description)
}

/// Each array of an observation: its [`Form`], the byte of a row that it starts at, and whether the
/// policy sees it.
fn parts(Model { spec, network, .. }: &Model) -> Vec<Value> {
    let plain = |path: Vec<String>, shape| Form { path, shape, counts: vec![], starts: vec![] };
    let visible = Visible::of_head(network);
    let mut parts: Vec<(Form, usize, bool, bool)> = match spec.observation.image() {
        Some(image) => vec![(plain(vec![], image.shape()), 0, true, true)],
        _ if spec.entries.is_empty() => {
            vec![(plain(vec![], vec![spec.observation.size()]), 0, false, true)]
        }
        _ => Vec::from_iter(spec.placed_entries().map(|(entry, numbers)| {
            let form =
                plain(entry.name.split('.').map(String::from).collect(), entry.shape.clone());
            let start = entry.image.map_or(size_of::<f32>() * numbers.start, |image| image.start);
            (form, start, entry.image.is_some(), visible.has(&network.frame_stack, entry, &numbers))
        })),
    };
    // A built-in environment has none, and nor has every checkpoint.
    parts.iter_mut().zip(&spec.forms).for_each(|(part, form)| part.0 = form.clone());
    let describe = |(form, start, image, seen)| json!({"form": form, "start": start, "image": image, "seen": seen});
    parts.into_iter().map(describe).collect()
}
