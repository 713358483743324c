//! Whether the learner can fit in memory, judged before it is made.

use indicatif::HumanBytes;

use super::method::{Networks, POLICY, ends, learning, method};
use crate::Result;
use crate::memory::limit;
use crate::nn::graph::Network;
use crate::nn::native::{TILE, shards, workspace_bytes};
use crate::policy::Model;
use crate::replay::{MAX_CAPACITY, Shape};
use crate::terminal::grouped;
use crate::workers::Plan;
use crate::workers::memory::PARAMETER_COPIES;

/// The rest is for the environments, the segments that wait to be saved, and the system.
const USABLE: f64 = 0.9;
/// A shard's gradient, and its thread's copies of the weights for going forward and backward.
const SHARD_COPIES: f64 = 3.0;

/// Of these networks, learning from so many `samples` whose returns have so many `ends`.
fn learner_bytes<'a>(
    model: &Model,
    networks: impl Iterator<Item = &'a Network>,
    samples: usize,
    ends: usize,
) -> f64 {
    let bytes = |network: &Network| {
        let shards = shards(network, samples) as f64;
        4.0 * (PARAMETER_COPIES + SHARD_COPIES * shards) * network.parameters() as f64
            + shards.max(2.0) * TILE as f64 * workspace_bytes(network)
    };
    // A sample's first frame stack and one for each step, with as many again on their way to a device.
    let frame_stacks = 2 * (1 + ends) * samples;
    let batch = (model.spec.observation.element_bytes() * frame_stacks) as f64
        * model.network.frame_stack.width() as f64;
    networks.map(bytes).sum::<f64>() + batch
}

/// For an algorithm that learns from data alone, in batches of so many `samples`.
pub(in crate::algorithm) fn check_without_buffer(
    Plan { config, model, .. }: &Plan,
    samples: usize,
) -> Result<()> {
    let networks = match crate::algorithm::of(config).off_policy {
        Some(_) => Networks::of(config, model),
        None => Networks(vec![]).with(POLICY, model.network.clone()),
    };
    let needed = learner_bytes(model, networks.trained(), samples, 1);
    let Some(limit) = limit().filter(|&limit| needed > USABLE * limit as f64) else {
        return Ok(());
    };
    let (needed, limit) = (HumanBytes(needed as u64), HumanBytes(limit));
    let keys =
        ["model.hidden", "model.critic.hidden", &format!("{}.batch", config.algorithm.name())];
    let problem =
        format!("the learner cannot fit in memory: it needs about {needed}, and there is {limit}");
    Err(config
        .refuse(&keys, problem)
        .hint(format!("make the networks smaller, or lower `{}`", keys[2])))
}

pub(super) fn check(Plan { config, model, data, .. }: &Plan, shape: &Shape) -> Result<()> {
    let learner = learner_bytes(
        model,
        Networks::of(config, model).trained(),
        learning(config).batch,
        ends(config),
    );
    let data = data
        .as_ref()
        .map_or(0, |data| data.steps.replay.len() * data.steps.replay.shape().bytes_per_row());
    let besides = learner + data as f64;
    let limit = limit().unwrap_or(u64::MAX);
    let room = USABLE * limit as f64 - besides;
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
        let least = besides + (config.observations_in_a_round() * shape.bytes_per_row()) as f64;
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
