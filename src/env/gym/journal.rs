//! What it takes to bring a Python environment back: its episode's seed and actions. Pickling is no
//! alternative, since it silently loses the state of MuJoCo and Atari environments.

use serde::{Deserialize, Serialize};

use crate::ppo::random::episode_seed;

/// The journal is saved every round, so that of an endless episode has to stop somewhere.
const MAX_STEPS: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;

/// One environment's episode so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Journal {
    /// Episodes started, this one included.
    episodes: u64,
    /// Little-endian f32, a row for each step.
    #[serde(with = "serde_bytes")]
    pub actions: Vec<u8>,
    /// Whether the episode outgrew the limits, and its actions were dropped.
    pub too_long: bool,
    /// The sum of its rewards, which a replay must match.
    pub reward: f64,
    /// A checksum of the latest observation, which a replay must match.
    pub observation: u32,
    /// Where an episode that began without a seed began; see python/bridge/atari.py.
    pub bookmark: Option<String>,
}

impl Journal {
    pub fn begin_episode(&mut self) {
        self.episodes += 1;
        self.actions.clear();
        (self.too_long, self.reward) = (false, 0.0);
    }

    pub fn record(&mut self, action: &[f32], reward: f64) {
        self.reward += reward;
        self.too_long |= self.actions.len() >= MAX_BYTES.min(MAX_STEPS * size_of_val(action));
        match self.too_long {
            true => self.actions = vec![],
            false => self.actions.extend(action.iter().flat_map(|number| number.to_le_bytes())),
        }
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
