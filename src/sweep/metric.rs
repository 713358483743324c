//! What runs can be ranked by, as far as their configs tell before they start.

use std::collections::{BTreeSet, HashSet};

use crate::config::Config;
use crate::env::goals::SUCCESS;
use crate::terminal::{closest, shell_word};
use crate::train::metrics::{EVALUATION_KEYS, PROGRESS_KEYS};
use crate::{Error, Result, algorithm};

pub(crate) const EVALUATION: &str = "eval/return_mean";

/// For a metric with such a name, lower is better without being said.
pub(crate) fn is_loss(metric: &str) -> bool {
    metric.ends_with("loss")
}

pub(crate) fn is_of_evaluation(metric: &str) -> bool {
    metric.starts_with("eval/") || EVALUATION_KEYS.contains(&metric)
}

/// What some configs have their runs log.
#[derive(Default)]
pub(super) struct Logged {
    lacks_evaluation: bool,
    lacks_returns: bool,
    /// Whether a loss is weighted by values that its own run has learnt.
    weighs_loss: bool,
    of_algorithms: BTreeSet<&'static str>,
    info_keys: HashSet<String>,
}

impl Logged {
    pub fn add(&mut self, config: &Config) {
        self.lacks_evaluation |= !config.evaluates();
        self.lacks_returns |= config.is_offline();
        self.weighs_loss |= config.is_offline() && config.replay_discount().is_some();
        self.of_algorithms.extend(algorithm::of(config).metrics);
        self.info_keys.extend(config.log.info.keys().cloned());
    }

    /// Refuses a metric that the runs are sure not to log, so that a misspelling does not cost them.
    pub fn choose(&self, asked: Option<String>) -> Result<String> {
        if asked.is_none() && self.lacks_evaluation && self.weighs_loss {
            let problem = "without evaluations there is nothing to rank IQL by, since a lower loss is no better policy";
            return Err(Error::input(problem)
                .hint("give --env ID, with `eval.episodes` above 0; or --metric loss to go on all the same"));
        }
        let of_training = if self.lacks_returns { "loss" } else { "return" };
        let metric =
            asked.unwrap_or(if self.lacks_evaluation { of_training } else { EVALUATION }.into());
        if metric == "return" && self.lacks_returns {
            return Err(Error::input(
                "--metric return needs episodes, and learning from data alone plays none",
            )
            .hint(format!("use {EVALUATION}")));
        }
        if is_of_evaluation(&metric) && self.lacks_evaluation {
            return Err(Error::input(format!(
                "--metric {metric} needs evaluations, and `eval.episodes` is 0 or there is no environment"
            )));
        }
        self.check_name(&metric)?;
        match metric
            .split_once("info/")
            .filter(|(_, key)| *key != SUCCESS && !self.info_keys.contains(*key))
        {
            Some((_, key)) => {
                Err(Error::input(format!("--metric {metric} needs `{key}` in `log.info`"))
                    .hint(format!("add {}", shell_word(format!("log.info.{key}=last")))))
            }
            None => Ok(metric),
        }
    }

    pub fn check_name(&self, metric: &str) -> Result<()> {
        let progress: Vec<&str> =
            PROGRESS_KEYS.iter().chain(&self.of_algorithms).copied().collect();
        let key = metric.strip_prefix("eval/").unwrap_or(metric);
        if key.starts_with("info/") || EVALUATION_KEYS.contains(&key) || progress.contains(&metric)
        {
            return Ok(());
        }
        let error = Error::input(format!("unknown --metric `{metric}`"));
        Err(match closest(key, progress.iter().copied().chain(EVALUATION_KEYS)) {
            Some(meant) => error.hint(format!("did you mean `{meant}`?")),
            None => error.hint(format!(
                "there is: {}, {}, info/NAME",
                EVALUATION_KEYS.join(", "),
                progress.join(", ")
            )),
        })
    }
}

/// A warning, if `configs` vary the environment in which they are scored.
pub(super) fn unfair_ranking(metric: &str, configs: &[Config]) -> Option<String> {
    let task =
        |Config { env, .. }: &Config| (env.id.clone(), env.kwargs.clone(), env.wrappers.clone());
    let varies = |task: &dyn Fn(&Config) -> _| {
        configs.iter().any(|config| task(config) != task(&configs[0]))
    };
    let remedy = match is_of_evaluation(metric) {
        _ if !varies(&task) => return None,
        true if !varies(&|config| task(&config.for_evaluation())) => return None,
        true => "set what varies under `eval.env` too, to score all on one",
        false => "rank by eval/return_mean, with `eval.env` set to one",
    };
    Some(format!(
        "the groups are scored on different tasks, so the easiest may rank first; {remedy}"
    ))
}
