//! What a worker reports of its episodes.

use serde::{Deserialize, Serialize};

use crate::env::Outcome;
use crate::env::batch::{Stepped, Warnings, taken};
use crate::env::episode::Unfinished;
use crate::math::moments::Moments;
use crate::run::checkpoint::stored::Episode;

impl From<&Unfinished> for Episode {
    fn from(&Unfinished { total, length, discounted }: &Unfinished) -> Self {
        Self { total, length, discounted }
    }
}

impl From<Episode> for Unfinished {
    fn from(Episode { total, length, discounted }: Episode) -> Self {
        Self { total, length, discounted }
    }
}

/// The episodes that ended in some stretch of training.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Finished {
    /// In raw rewards.
    pub returns: Vec<f64>,
    /// The sum of their lengths.
    pub steps: f64,
    /// For each key of `log.info`: the sum of its metric, and how many episodes had one.
    pub info: Vec<(f64, u64)>,
    /// What has been noticed meanwhile.
    pub warnings: Warnings,
}

impl Finished {
    /// Counts one step of every environment.
    #[inline]
    pub fn count(&mut self, episodes: &mut [Unfinished], stepped: &Stepped) {
        stepped.tally(episodes, |env, episode| {
            self.returns.push(episode.total);
            self.steps += episode.length;
            let metrics = stepped.info_of(env).iter();
            self.add_info(metrics.map(|&x| if x.is_nan() { (0.0, 0) } else { (x, 1) }));
        });
    }

    pub fn merge(&mut self, other: &Self) {
        self.returns.extend(&other.returns);
        self.steps += other.steps;
        for (kind, text) in &other.warnings {
            self.warnings.entry(kind.clone()).or_insert_with(|| text.clone());
        }
        self.add_info(other.info.iter().copied());
    }

    fn add_info(&mut self, info: impl ExactSizeIterator<Item = (f64, u64)>) {
        self.info.resize(self.info.len().max(info.len()), (0.0, 0));
        for (total, (sum, count)) in self.info.iter_mut().zip(info) {
            *total = (total.0 + sum, total.1 + count);
        }
    }
}

/// The moments of `G ← γ G + r` at every step of a rollout, with `G` starting each episode at 0.
pub(crate) fn discounted_returns(
    episodes: &mut [Unfinished],
    rewards: &[f32],
    (outcomes, idle): (&[Outcome], &[bool]),
    gamma: f64,
    scratch: &mut Vec<f32>,
) -> Moments {
    scratch.clear();
    for (rewards, outcomes) in rewards.chunks(episodes.len()).zip(outcomes.chunks(episodes.len())) {
        scratch.extend(episodes.iter_mut().zip(rewards).zip(outcomes).map(
            |((episode, &reward), outcome)| {
                let value = gamma * episode.discounted + f64::from(reward);
                episode.discounted = if *outcome == Outcome::Running { value } else { 0.0 };
                value as f32
            },
        ));
    }
    Moments::of(&taken(scratch, idle), 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn discounted_returns_restart_with_each_episode_but_not_each_round() {
        let (mut episodes, mut values) = ([Unfinished::default()], vec![]);
        let outcomes = [Outcome::Running, Outcome::Truncated, Outcome::Running];
        discounted_returns(&mut episodes, &[4.0, 1.0, 2.0], (&outcomes, &[]), 0.5, &mut values);
        assert_eq!(values, [4.0, 3.0, 2.0]);
        discounted_returns(&mut episodes, &[7.0], (&outcomes[..1], &[]), 0.5, &mut values);
        assert_eq!(values, [8.0]);
    }
}
