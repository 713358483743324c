//! What a search tries for each algorithm, unless it is told otherwise.

use crate::config::{AlgorithmChoice, Config};

const GAMMAS: &str = "0.95,0.98,0.99,0.995,0.999";

/// As `--search` takes them. Sizes lie around the config's own, which its user has fitted to the
/// machine. Nothing here changes the network's shape or asks for more environments.
pub(super) fn space(config: &Config, has_continuous_actions: bool) -> Vec<String> {
    let around = |key: &str, size: usize, powers: std::ops::RangeInclusive<i32>| {
        let scaled = powers.map(|power| (size as f64 * 2f64.powi(power)).ceil().to_string());
        let mut sizes = Vec::from_iter(scaled);
        sizes.dedup();
        format!("{key}={}", sizes.join(","))
    };
    let name = config.algorithm.name();
    let mut arguments = Vec::from_iter(
        (config.algorithm != AlgorithmChoice::Bc).then(|| format!("{name}.gamma={GAMMAS}")),
    );
    let mut add = |more: &[&str]| arguments.extend(more.iter().map(|text| text.to_string()));
    if let Some(learning) = config.learning() {
        let rates = [0.5, 1.0, 2.0].map(|factor| (factor * learning.updates_per_step).to_string());
        add(&[
            &format!("{name}.lr=1e-4..1e-2:log"),
            &around(&format!("{name}.batch"), learning.batch, -1..=1),
            &format!("{name}.updates_per_step={}", rates.join(",")),
            "replay.n_step=1,3,5,10",
        ]);
    }
    add(config.algorithm.search());
    if config.algorithm == AlgorithmChoice::Ppo {
        // Steps are rounded up to whole rounds, so a long round would buy a trial more of them.
        let longest =
            (config.steps / 12 / config.workers.round() as u64).checked_ilog2().unwrap_or(0) as i32;
        add(&[
            &around("ppo.minibatch", config.ppo.minibatch, -1..=1),
            &around(
                "workers.rollout",
                config.workers.rollout,
                (longest - 1).min(0)..=longest.min(2),
            ),
            "model.activation=tanh,relu",
        ]);
        // A batch's size may be fixed.
        if !config.env.vector && config.workers.envs > 1 {
            add(&[&around("workers.envs", config.workers.envs, -2..=0)]);
        }
        if has_continuous_actions && config.starts_from_data() {
            add(&["data.noise=0.03..0.4:log"]);
        } else if has_continuous_actions {
            add(&["model.init_std=0.4..2:log"]);
        }
    }
    // Fine-tuning keeps its parent's model.
    arguments.retain(|argument| config.init_from.is_none() || !argument.starts_with("model."));
    arguments
}
