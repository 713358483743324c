//! Whether the learner can fit in memory, judged before it is made.

use indicatif::HumanBytes;

use super::method::{Named, Networks, ends, learning, method};
use crate::Result;
use crate::memory::limit;
use crate::nn::native::{TILE, shards, workspace_bytes};
use crate::replay::{MAX_CAPACITY, Shape};
use crate::terminal::grouped;
use crate::workers::Plan;
use crate::workers::memory::PARAMETER_COPIES;

/// The rest is for the environments, the segments that wait to be saved, and the system.
const USABLE: f64 = 0.9;
/// A shard's gradient, and its thread's copies of the weights for going forward and backward.
const SHARD_COPIES: f64 = 3.0;

pub(super) fn check(Plan { config, model, .. }: &Plan, shape: &Shape) -> Result<()> {
    let bytes = |Named { network, .. }: &Named| {
        let shards = shards(network, learning(config).batch) as f64;
        4.0 * (PARAMETER_COPIES + SHARD_COPIES * shards) * network.parameters() as f64
            + shards.max(2.0) * TILE as f64 * workspace_bytes(network)
    };
    let networks: f64 =
        Networks::of(config, model).0.iter().filter(|named| !named.is_target).map(bytes).sum();
    // A sample's first frame stack and one for each step, with as many again on their way to a device.
    let frame_stacks = 2 * (1 + ends(config));
    let batch = (model.spec.observation.element_bytes() * frame_stacks * learning(config).batch)
        as f64
        * model.network.frame_stack.width() as f64;
    let limit = limit().unwrap_or(u64::MAX);
    let room = USABLE * limit as f64 - networks - batch;
    let fitting = ((room / shape.bytes_per_row() as f64) as u64).min(MAX_CAPACITY);
    if shape.capacity <= fitting {
        return Ok(());
    }

    let needs = |bytes: f64| {
        format!("it needs about {}, and there is {}", HumanBytes(bytes as u64), HumanBytes(limit))
    };
    // Two digits of it, rounded down.
    let unit = 10u64.pow(fitting.max(10).ilog10() - 1);
    let fitting = fitting / unit * unit;
    if fitting < config.observations_in_a_round() {
        let batch_key = format!("{}.batch", config.algorithm.name());
        let keys = ["model.critic.hidden", "model.hidden", &batch_key, "workers.rollout"];
        let keys = &keys[usize::from(!method(config).continuous)..];
        let least =
            networks + batch + (config.observations_in_a_round() * shape.bytes_per_row()) as f64;
        let problem = format!("the learner cannot fit in memory: {}", needs(least));
        return Err(config.refuse(keys, problem).hint(format!("lower `{}`", keys.join("`, `"))));
    }
    let why = match fitting == MAX_CAPACITY {
        true => "no buffer holds more than four billion".into(),
        false => needs(shape.capacity as f64 * shape.bytes_per_row() as f64),
    };
    let problem = format!(
        "a replay buffer of {} observations cannot fit in memory: {why}",
        grouped(shape.capacity)
    );
    Err(config
        .refuse(&["replay.capacity"], problem)
        .hint(format!("replay.capacity={fitting} would fit")))
}
