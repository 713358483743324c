//! Bringing Python environments back to a saved state, by playing their episodes again.

use serde_json::{Value, json};

use super::child::Child;
use super::journal::Journal;
use super::start::Kind;
use super::{Bridge, at_once};
use crate::Error;
use crate::env::vec_env::{Fault, Restored};
use crate::rope::Rope;

const UNSAVED_BATCH: &str = "a batch cannot be replayed, so it needs `rlkit_save` and \
                             `rlkit_restore` for its whole state; the weights, optimiser and \
                             normaliser are kept";

impl Bridge {
    pub(super) fn go_back(&mut self, state: &[u8], actions: &[Rope]) -> Result<Restored, Fault> {
        let count: usize = self.children.iter().map(|child| child.journals.len()).sum();
        let mut saved = match rmp_serde::from_slice::<Vec<Journal>>(state) {
            Ok(journals) if journals.len() == count => journals.into_iter(),
            _ => return Ok(Restored::not("they were saved by another kind of environment")),
        };
        for child in &mut self.children {
            child.journals = saved.by_ref().take(child.journals.len()).collect();
        }
        if self.opened.kind == Kind::VecEnv {
            return self.children[0].restore_batch();
        }
        let failures = at_once(&mut self.children, |child| child.replay_all(actions));
        let failures = failures.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut restored =
            Restored { failure: failures.into_iter().flatten().next(), differing: vec![] };
        for child in &mut self.children {
            let differing = child.finish_replay(restored.failure.is_some())?;
            restored.differing.extend(differing.into_iter().filter(|_| child.envs.start == 0));
        }
        Ok(restored)
    }
}

impl Child {
    /// It has no episodes of its own to replay, so only `rlkit_restore` can bring it back.
    fn restore_batch(&mut self) -> Result<Restored, Fault> {
        let journal = &self.journals[0];
        let seed = journal.current_seed(self.seeds[0]);
        let request = json!({"command": "restore", "marks": journal.marks, "seed": seed});
        let (is_whole, _) = self.request(request, &[])?;
        Ok(if is_whole == true { Restored::default() } else { Restored::not(UNSAVED_BATCH) })
    }

    /// Copies may save state that they share, of which the youngest episode has the latest.
    fn oldest_first(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.journals.len()).collect();
        order.sort_by_key(|&index| self.journals[index].marks.order);
        order
    }

    /// `actions` are those of all processes. Says why, if an episode does not come back.
    fn replay_all(&mut self, actions: &[Rope]) -> Result<Option<String>, Fault> {
        for index in self.oldest_first() {
            if let Some(failure) = self.replay(index, actions.get(self.envs.start + index))? {
                return Ok(Some(failure));
            }
            self.offer_seed(index);
        }
        Ok(None)
    }

    /// Gives the attributes that are not as they were.
    fn finish_replay(&mut self, is_given_up: bool) -> Result<Vec<String>, Fault> {
        let marks = |index: usize| &self.journals[index].marks;
        let given_up = self.oldest_first().into_iter().filter(|_| is_given_up);
        let marks = json!({
            "generators": Vec::from_iter(self.journals.iter().map(|journal| &journal.marks.generators)),
            "attributes": marks(0).attributes,
            "shared": marks(0).shared,
            "given_up": Vec::from_iter(given_up.map(|index| (index, marks(index)))),
        });
        let (differing, _) = self.request(json!({"command": "replayed", "marks": marks}), &[])?;
        Ok(serde_json::from_value(differing).map_err(Error::failed)?)
    }

    /// Of the rows of all its agents.
    pub(super) fn observation_checksum(&self, index: usize) -> u32 {
        let space = self.spec.observation;
        let mut rows = vec![0u8; self.spec.agents * space.size() * space.element_bytes()];
        self.memory.read(self.memory.at.observations, index * rows.len(), &mut rows);
        crc32fast::hash(&rows)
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
        let (mut reward, mut has_ended) = ([0.0f64], [0u8]);
        self.memory.read(self.memory.at.rewards, index * self.spec.agents, &mut reward);
        self.memory.read(self.memory.at.ends, index, &mut has_ended);
        let same = (reward, has_ended, self.observation_checksum(index))
            == ([journal.reward], [0], journal.observation);
        Ok((!same).then(|| {
            "replaying an episode from its seed and actions gave a different result".into()
        }))
    }
}
