//! What it takes to bring a Python environment back: its episode's seed and actions. Pickling is no
//! alternative, since it silently loses the state of MuJoCo and Atari environments.

use serde::{Deserialize, Serialize};

use crate::env::vec_env::NewActions;
use crate::math::random::episode_seed;

/// Every checkpoint holds the actions, so those of an endless episode have to stop somewhere.
const MAX_STEPS: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;

/// One environment's episode so far.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct Journal {
    /// Episodes started, this one included.
    episodes: u64,
    /// Those that no save has taken yet: little-endian f32, a row for each step.
    pub actions: Vec<u8>,
    /// The bytes of this episode's actions that saves have taken.
    taken: usize,
    /// Whether the episode outgrew the limits, and its actions were dropped.
    pub too_long: bool,
    /// The sum of its rewards, which a replay must match.
    pub reward: f64,
    /// A checksum of the latest observation, which a replay must match.
    pub observation: u32,
    pub marks: Marks,
}

/// What the seed and the actions leave out, as text that only Python reads.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Marks {
    /// Where an episode that began without a seed began; see python/rlkit/_bridge/atari.py.
    bookmark: Option<String>,
    /// The environment's own random generators, before the episode's reset and now; see
    /// python/rlkit/_bridge/generators.py.
    generators_at_start: Option<String>,
    pub generators: Option<String>,
    /// What `rlkit_save` gave and `rlkit_progress` was told before the episode's reset, and where
    /// that came among the batch's resets; see python/rlkit/_bridge/hooks.py.
    pub hooks: Option<String>,
    pub order: Option<u64>,
    /// The plain attributes that had changed by that reset, and those that the copies of a process
    /// share as they are now; see python/rlkit/_bridge/carried.py.
    pub carried: Option<String>,
    pub shared: Option<String>,
    /// The statistics of Gymnasium's normalising wrappers; see python/rlkit/_bridge/normalizers.py.
    pub statistics: Option<String>,
    /// For noticing what a resume has lost; see python/rlkit/_bridge/attributes.py.
    pub attributes: Option<String>,
    /// The whole state of an environment that is a batch; see python/rlkit/_bridge/vector.py.
    pub batch: Option<String>,
    /// The places of the agents whose steps are held; see python/rlkit/_bridge/agents.py.
    #[serde(default)]
    held: Vec<usize>,
}

impl Marks {
    /// The JSON that has the values of an environment's own attributes and methods.
    pub fn users_data(&mut self) -> impl Iterator<Item = &mut String> {
        let Self { hooks, carried, shared, attributes, batch, .. } = self;
        [hooks, carried, shared, attributes, batch].into_iter().flatten()
    }
}

/// A journal as checkpoints hold it. The names of its fields are the format.
#[derive(Serialize, Deserialize)]
struct Stored {
    episodes: u64,
    /// Only a checkpoint without an `actions` tensor has them here.
    #[serde(default, skip_serializing, with = "serde_bytes")]
    actions: Vec<u8>,
    too_long: bool,
    reward: f64,
    observation: u32,
    bookmark: Option<String>,
    generators_at_start: Option<String>,
    generators: Option<String>,
    hooks: Option<String>,
    order: Option<u64>,
    attributes: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    batch: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    carried: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shared: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    statistics: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    held: Vec<usize>,
}

impl From<Journal> for Stored {
    fn from(Journal { episodes, too_long, reward, observation, marks, .. }: Journal) -> Self {
        Self {
            episodes,
            actions: vec![],
            too_long,
            reward,
            observation,
            bookmark: marks.bookmark,
            generators_at_start: marks.generators_at_start,
            generators: marks.generators,
            hooks: marks.hooks,
            order: marks.order,
            attributes: marks.attributes,
            batch: marks.batch,
            carried: marks.carried,
            shared: marks.shared,
            statistics: marks.statistics,
            held: marks.held,
        }
    }
}

impl From<Stored> for Journal {
    fn from(stored: Stored) -> Self {
        let Stored { episodes, actions, too_long, reward, observation, .. } = stored;
        let marks = Marks {
            bookmark: stored.bookmark,
            generators_at_start: stored.generators_at_start,
            generators: stored.generators,
            hooks: stored.hooks,
            order: stored.order,
            carried: stored.carried,
            shared: stored.shared,
            statistics: stored.statistics,
            attributes: stored.attributes,
            batch: stored.batch,
            held: stored.held,
        };
        Self { episodes, actions, taken: 0, too_long, reward, observation, marks }
    }
}

impl Journal {
    pub fn begin_episode(&mut self) {
        self.episodes += 1;
        self.actions.clear();
        (self.taken, self.too_long, self.reward) = (0, false, 0.0);
    }

    pub fn record(&mut self, action: &[f32], reward: f64) {
        self.reward += reward;
        let limit = MAX_BYTES.min(MAX_STEPS * size_of_val(action));
        self.too_long |= self.taken + self.actions.len() >= limit;
        match self.too_long {
            true => (self.taken, self.actions) = (0, vec![]),
            false => self.actions.extend(action.iter().flat_map(|number| number.to_le_bytes())),
        }
    }

    /// Python sends an episode's `hooks` and `carried` only once, since they may be large.
    pub fn mark(&mut self, mut marks: Marks) {
        marks.hooks = marks.hooks.or(self.marks.hooks.take());
        marks.carried = marks.carried.or(self.marks.carried.take());
        self.marks = marks;
    }

    pub fn take_actions(&mut self) -> NewActions {
        let new =
            NewActions { continues: self.taken > 0, bytes: std::mem::take(&mut self.actions) };
        self.taken += new.bytes.len();
        new
    }

    /// Takes up the episode again after the `saved` actions. Gives all that it has had.
    pub fn reopen(&mut self, mut saved: Vec<u8>) -> Vec<u8> {
        self.taken = saved.len();
        saved.extend(&self.actions);
        saved
    }

    pub fn current_seed(&self, environment_seed: u64) -> i64 {
        python_seed(environment_seed, self.episodes.saturating_sub(1))
    }

    pub fn next_seed(&self, environment_seed: u64) -> i64 {
        python_seed(environment_seed, self.episodes)
    }
}

/// 31 bits, since environments pass their seed on to NumPy's legacy generator and to C.
fn python_seed(environment_seed: u64, episode: u64) -> i64 {
    (episode_seed(environment_seed, episode) >> 33) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_save_takes_only_the_new_actions_until_the_episode_is_too_long() {
        let mut journal = Journal::default();
        journal.begin_episode();
        for round in 0..MAX_STEPS / 50 {
            (0..50).for_each(|_| journal.record(&[0.5, 1.0], 0.0));
            let new = journal.take_actions();
            assert_eq!((new.continues, new.bytes.len()), (round > 0, 400));
        }
        journal.record(&[0.5, 1.0], 0.0);
        let new = journal.take_actions();
        assert!(journal.too_long && !new.continues && new.bytes.is_empty());
    }
}
