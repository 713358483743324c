//! Counting an evaluation's episodes.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::config::Config;
use crate::env::episode::{Episode, Unfinished};
use crate::env::vec_env::Stepped;
use crate::math::moments::Moments;
use crate::terminal::{grouped, one_line, warn};

/// An episode that lasts this long is taken never to end. Atari's own limit is 108,000 frames.
pub(crate) const MAX_EPISODE_STEPS: u64 = 200_000;

/// How a policy did over whole episodes, in the task's own rewards.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// How many were played.
    pub episodes: usize,
    /// The mean return.
    pub return_mean: f64,
    /// The standard deviation of the returns.
    pub return_std: f64,
    /// The mean number of steps.
    pub length_mean: f64,
    /// The mean of each `log.info` metric, over the episodes that reported it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub info: BTreeMap<String, f64>,
    /// How many episodes those were.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub info_episodes: BTreeMap<String, usize>,
    /// Each episode's, in an order that only the seed decides.
    #[serde(skip)]
    pub(crate) returns: Vec<f64>,
}

pub(super) struct Score {
    /// For each environment: the episodes left to play, and the steps of this one so far.
    playing: Vec<(usize, u64)>,
    rows: Vec<Unfinished>,
    pub counted: Vec<bool>,
    /// Each with its environment.
    returns: Vec<(usize, f64)>,
    steps: f64,
    info: Vec<Vec<f64>>,
    endless: bool,
}

impl Score {
    pub fn new(episodes: usize, envs: usize, stepped: &Stepped) -> Self {
        Self {
            playing: (0..envs)
                .map(|index| (episodes.saturating_sub(index).div_ceil(envs), 0))
                .collect(),
            rows: vec![Unfinished::default(); stepped.rewards.len()],
            counted: (0..envs).map(|index| index < episodes).collect(),
            returns: vec![],
            steps: 0.0,
            info: vec![vec![]; stepped.info_keys],
            endless: false,
        }
    }

    pub fn add(&mut self, stepped: &Stepped) {
        let Self { playing, rows, counted, returns, steps, info, endless } = self;
        let mut keep = |env: usize, Episode { total, length }| {
            returns.push((env, total));
            *steps += length;
        };
        playing.iter_mut().for_each(|(_, length)| *length += 1);
        stepped.tally(rows, |env, episode| {
            if counted[env] {
                let metrics = info.iter_mut().zip(stepped.info_of(env));
                metrics.filter(|(_, x)| !x.is_nan()).for_each(|(all, &x)| all.push(x));
                playing[env] = (playing[env].0 - 1, 0);
                keep(env, episode);
            }
        });
        for (env, (left, length)) in playing.iter_mut().enumerate() {
            if *left > 0 && *length == MAX_EPISODE_STEPS {
                (*left, *endless) = (0, true);
                keep(env, Episode::take(&mut rows[env * stepped.agents..][..stepped.agents]));
            }
            counted[env] = *left > 0;
        }
    }

    pub fn evaluation(mut self, config: &Config, info_keys: &[&str]) -> Evaluation {
        if self.endless {
            let limit = grouped(MAX_EPISODE_STEPS);
            warn(format_args!(
                "evaluation cut off episodes that had not ended after {limit} steps; `env.kwargs.max_episode_steps` sets a time limit"
            ));
        }
        let metrics = info_keys.iter().copied().zip(&self.info);
        let asked = metrics.clone().filter(|(key, _)| config.log.info.contains_key(*key));
        for (key, _) in asked.filter(|(_, values)| values.is_empty()) {
            warn(format_args!(
                "`log.info` has `{}`, but no evaluation episode gave a number for it",
                one_line(key)
            ));
        }
        self.returns.sort_by_key(|&(env, _)| env);
        let returns = Vec::from_iter(self.returns.iter().map(|&(_, total)| total));
        let (moments, episodes) = (Moments::of(&returns, 1), returns.len());
        let reported = metrics.filter(|(_, values)| !values.is_empty());
        Evaluation {
            episodes,
            returns,
            return_mean: moments.mean[0],
            return_std: moments.variance(0).sqrt(),
            length_mean: self.steps / episodes as f64,
            info_episodes: reported
                .clone()
                .map(|(key, values)| (key.into(), values.len()))
                .collect(),
            info: reported
                .map(|(key, values)| (key.into(), Moments::of(values, 1).mean[0]))
                .collect(),
        }
    }
}
