//! Gymnasium's spaces, as python/rlkit/_bridge/entries.py and actions.py describe them.

use serde::Deserialize;

use super::bounds::Bounds;
use crate::env::{ActionEntry, ActionSpace, Entry, Form, ObservationSpace, Spec};

#[derive(Deserialize)]
pub(crate) struct Spaces {
    observation: ObservationSpace,
    entries: Vec<Entry>,
    forms: Vec<Form>,
    action: Actions,
    action_entries: Vec<ActionEntry>,
    action_type: Option<String>,
    action_shape: Vec<usize>,
    action_start: Vec<i64>,
    action_whole: bool,
    masked: bool,
    agents: usize,
}

/// [`ActionSpace`] in JSON, which writes an infinite bound as null.
#[derive(Deserialize)]
#[serde(untagged)]
enum Actions {
    Continuous {
        #[serde(rename = "Continuous")]
        bounds: Bounds,
    },
    Mixed {
        #[serde(rename = "Mixed")]
        bounds: Bounds,
        counts: Vec<usize>,
    },
    Choices(ActionSpace),
}

impl Spaces {
    pub fn spec(&self) -> Spec {
        let action = match &self.action {
            Actions::Continuous { bounds } => {
                let (low, high) = bounds.each().unzip();
                ActionSpace::Continuous { low, high }
            }
            Actions::Mixed { bounds, counts } => {
                let (low, high) = bounds.each().unzip();
                ActionSpace::Mixed { low, high, counts: counts.clone() }
            }
            Actions::Choices(space) => space.clone(),
        };
        Spec {
            action_entries: self.action_entries.clone(),
            action_shape: self.action_shape.clone(),
            action_start: self.action_start.clone(),
            action_whole: self.action_whole,
            agents: self.agents,
            entries: self.entries.clone(),
            forms: self.forms.clone(),
            action_type: self.action_type.clone(),
            ..Spec::new(self.observation, action, self.masked)
        }
    }
}
