//! Bringing Python environments back to a saved state, by playing their episodes again.

use serde_json::{Value, json};

use super::Bridge;
use super::journal::Journal;
use crate::Error;
use crate::env::batch::{Fault, Restored};
use crate::rope::Rope;

impl Bridge {
    pub(super) fn go_back(&mut self, state: &[u8], actions: &[Rope]) -> Result<Restored, Fault> {
        match rmp_serde::from_slice::<Vec<Journal>>(state) {
            Ok(journals) if journals.len() == self.seeds.len() => self.journals = journals,
            _ => return Ok(Restored::not("they were saved by another kind of environment")),
        }
        // Copies may save state that they share, of which the youngest episode has the latest.
        let mut order: Vec<usize> = (0..self.journals.len()).collect();
        order.sort_by_key(|&index| self.journals[index].marks.order);
        let mut failure = None;
        for &index in &order {
            failure = self.replay(index, actions.get(index))?;
            if failure.is_some() {
                break;
            }
            self.offer_seed(index);
        }
        let marks = |index: usize| &self.journals[index].marks;
        let given_up = order.iter().filter(|_| failure.is_some());
        let marks = json!({
            "generators": Vec::from_iter((0..order.len()).map(|index| &marks(index).generators)),
            "attributes": marks(0).attributes,
            "hooks": Vec::from_iter(given_up.map(|&index| (index, &marks(index).hooks))),
        });
        let (differing, _) = self.request(json!({"command": "replayed", "marks": marks}), &[])?;
        Ok(Restored {
            failure,
            differing: serde_json::from_value(differing).map_err(Error::failed)?,
        })
    }

    pub(super) fn observation_checksum(&self, index: usize) -> u32 {
        let space = self.spec.observation;
        let mut row = vec![0u8; space.size() * if space.is_image() { 1 } else { size_of::<f32>() }];
        self.memory.read(self.memory.at.observations, index * row.len(), &mut row);
        crc32fast::hash(&row)
    }

    /// Says why, if the episode did not come out as its journal has it.
    fn replay(&mut self, index: usize, saved: Option<&Rope>) -> Result<Option<String>, Fault> {
        let actions = self.journals[index].reopen(saved.map(Rope::to_vec).unwrap_or_default());
        let journal = &self.journals[index];
        if journal.too_long {
            return Ok(Some("an episode was too long to replay".into()));
        }
        let seed = journal.current_seed(self.seeds[index]);
        let episode = json!({"index": index, "seed": seed, "marks": journal.marks});
        let request = json!({"command": "replay", "episode": episode});
        match self.channel.request(&request, &actions, &self.memory) {
            Ok((Value::String(generator), _)) => {
                return Ok(Some(format!(
                    "their steps all draw from one generator, `{generator}`; use `self.np_random`"
                )));
            }
            Ok(_) => {}
            // Actions that were legal then may not be in an episode that went another way.
            Err(problem) if problem.key.is_some() => {
                let why = "the environment raised an exception when its episode was replayed";
                return Ok(Some(why.into()));
            }
            Err(problem) => return Err(self.fault(*problem)),
        }
        let (mut reward, mut outcome) = ([0.0f64], [0u8]);
        self.memory.read(self.memory.at.rewards, index, &mut reward);
        self.memory.read(self.memory.at.outcomes, index, &mut outcome);
        let same = (reward, outcome, self.observation_checksum(index))
            == ([journal.reward], [0], journal.observation);
        Ok((!same).then(|| {
            "replaying an episode from its seed and actions gave a different result".into()
        }))
    }
}
