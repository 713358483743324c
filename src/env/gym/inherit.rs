//! Giving an evaluation's Python environments what outlasts training's episodes: a curriculum's
//! level, and the statistics of normalising wrappers.

use serde_json::json;

use super::journal::{Journal, Marks};
use super::{Bridge, at_once};
use crate::env::vec_env::{Fault, Trained};

/// Those of every copy, or of every worker's batch. There are none if training ran without Python.
fn marks(states: &[Vec<u8>]) -> Vec<Marks> {
    let of_worker = |state: &Vec<u8>| rmp_serde::from_slice::<Vec<Journal>>(state).ok();
    states.iter().filter_map(of_worker).flatten().map(|journal| journal.marks).collect()
}

/// Whether an evaluation is to take over the state of a whole batch.
pub(crate) fn has_batch_state(trained: &Trained) -> bool {
    trained.is_same_task && marks(&trained.states).iter().any(|marks| marks.batch.is_some())
}

impl Bridge {
    pub(super) fn take_over(&mut self, trained: &Trained) -> Result<(), Fault> {
        let normalizing = marks(trained.statistics.as_ref().unwrap_or(&trained.states));
        let marks = marks(&trained.states);
        let statistics =
            Vec::from_iter(normalizing.iter().filter_map(|saved| saved.statistics.as_ref()));
        let levels = marks.iter().filter(|_| trained.is_same_task).map(|saved| {
            let Marks { hooks, carried, batch, .. } = saved;
            json!({"hooks": hooks, "carried": carried, "batch": batch})
        });
        let levels = Vec::from_iter(levels);
        let in_all = self.children.last().map_or(0, |child| child.envs.end);
        let replies = at_once(&mut self.children, |child| {
            let places = child.envs.clone().map(|index| index * levels.len() / in_all);
            let from = json!({
                "statistics": statistics,
                "levels": levels,
                "places": Vec::from_iter(places),
            });
            child.request(json!({"command": "inherit", "from": from}), &[]).map(drop)
        });
        replies.into_iter().collect()
    }
}
