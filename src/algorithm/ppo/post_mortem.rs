//! The batch that a worker failed on, as a file to look into.

use super::rollout::Rollout;
use crate::Result;
use crate::algorithm::post_mortem::PostMortem;
use crate::env::vec_env::Stepped;

/// The round's samples so far as `[steps, envs, numbers]`, and the last step's raw observations.
pub(super) fn batch(rollout: &Rollout, stepped: &Stepped) -> Result<Vec<u8>> {
    let mut file = PostMortem::of_steps(stepped);
    file.observations("observations", rollout.samples(), &rollout.observations);
    file.floats("actions", rollout.samples(), &rollout.actions);
    for (name, values) in [
        ("log_probs", &rollout.log_probs),
        ("rewards", &rollout.rewards),
        ("values", &rollout.values),
        ("advantages", &rollout.advantages),
        ("returns", &rollout.returns),
    ] {
        if !values.is_empty() {
            file.floats(name, values.len(), values);
        }
    }
    file.finish()
}
