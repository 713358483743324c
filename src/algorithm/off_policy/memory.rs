//! Whether the learner can fit in memory, judged before it is made.

use indicatif::HumanBytes;

use super::{critics, learning, method};
use crate::Result;
use crate::nn::TILE;
use crate::nn::native::workspace_bytes;
use crate::replay::{MAX_CAPACITY, Shape};
use crate::terminal::grouped;
use crate::workers::Plan;
use crate::workers::memory::{PARAMETER_COPIES, limit};

/// The rest is for the environments, the segments that wait to be saved, and the system.
const USABLE: f64 = 0.9;
/// Copies of a batch's frame stacks: two as drawn, and those on their way into the networks.
const FRAME_STACK_COPIES: f64 = 6.0;

pub(super) fn check(Plan { config, model, .. }: &Plan, shape: &Shape) -> Result<()> {
    let (critic, critics) = (critics::architecture(config, &model.spec), method(config).critics);
    let networks = [(&model.architecture, 2), (&critic, critics)].map(|(layers, count)| {
        count as f64
            * (4.0 * PARAMETER_COPIES * layers.parameters() as f64
                + 2.0 * TILE as f64 * workspace_bytes(layers))
    });
    let networks = networks[0] + networks[1];
    let batch = model.spec.observation.element_bytes() as f64
        * FRAME_STACK_COPIES
        * model.architecture.inputs() as f64
        * learning(config).batch as f64;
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
        let keys = &keys[usize::from(critics == 0)..];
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
