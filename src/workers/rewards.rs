//! The unit that rewards are learnt in. All are divided by one number, so none counts for less.

use serde::{Deserialize, Serialize};

use crate::env::Outcome;
use crate::env::episode::Unfinished;
use crate::env::vec_env::taken;
use crate::math::moments::Moments;

/// No discounted return so far is more than this many units.
const MOST_UNITS: f64 = 10.0;

/// What is known of the discounted return `G ← γ G + r`, which starts each episode at 0.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct DiscountedReturns {
    pub moments: Moments,
    /// The largest size that it has had.
    pub largest: f64,
}

impl DiscountedReturns {
    /// At every step of a rollout, whose `outcomes` and `idle` are as in
    /// [`Stepped`](crate::env::vec_env::Stepped).
    pub fn of(
        episodes: &mut [Unfinished],
        rewards: &[f32],
        (outcomes, idle): (&[Outcome], &[bool]),
        gamma: f64,
        scratch: &mut Vec<f32>,
    ) -> Self {
        scratch.clear();
        for first in (0..rewards.len()).step_by(episodes.len()) {
            scratch.extend(episodes.iter_mut().zip(first..).map(|(episode, at)| {
                let discount = if idle.get(at) == Some(&true) { 1.0 } else { gamma };
                let value = discount * episode.discounted + f64::from(rewards[at]);
                episode.discounted = if outcomes[at] == Outcome::Running { value } else { 0.0 };
                value as f32
            }));
        }
        let largest = scratch.iter().fold(0.0, |largest, value| value.abs().max(largest));
        Self { moments: Moments::of(&taken(scratch, idle), 1), largest: largest.into() }
    }

    pub fn merge(&mut self, other: &Self) {
        self.moments.merge(&other.moments);
        self.largest = self.largest.max(other.largest);
    }

    /// What rewards are multiplied by. The unit is the standard deviation, unless that is small beside
    /// the largest return, as it is where rewards are rare or all alike.
    pub fn factor(&self) -> f32 {
        self.factor_for(0.0)
    }

    /// [`factor`](Self::factor), if a return of this `size` had been seen too.
    pub fn factor_for(&self, size: f64) -> f32 {
        let unit = self.moments.variance(0).sqrt().max(self.largest.max(size) / MOST_UNITS);
        if unit as f32 >= f32::MIN_POSITIVE { unit.recip() as f32 } else { 1.0 }
    }
}

/// A warning, if rewards from `least` to `most` differ by more than rounding, but not as f32.
pub(super) fn lost_in_f32((least, most): (f64, f64)) -> Option<String> {
    (most - least > 16.0 * f64::EPSILON * most.abs() && least as f32 == most as f32).then(|| {
        format!(
            "the rewards so far are from {least:e} to {most:e}, which are all the same in the float32 \
             that rlkit learns in; take away what they have in common, or scale them up"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env::Outcome::*;

    #[test]
    fn they_restart_with_each_episode_but_not_with_a_round_or_a_wait() {
        let (mut episodes, mut values) = ([Unfinished::default()], vec![]);
        let outcomes = [Running, Truncated, Running];
        DiscountedReturns::of(&mut episodes, &[4.0, 1.0, 2.0], (&outcomes, &[]), 0.5, &mut values);
        assert_eq!(values, [4.0, 3.0, 2.0]);
        let steps = (&[Running; 2][..], &[true, false][..]);
        let after = DiscountedReturns::of(&mut episodes, &[0.0, -7.0], steps, 0.5, &mut values);
        assert_eq!((after.moments.mean, after.largest), (vec![-6.0], 6.0));
    }

    #[test]
    fn the_factor_undoes_any_unit_of_usual_rare_and_constant_rewards() {
        let factor = |rewards: &[f32]| {
            let (episodes, ends) = (&mut [Unfinished::default()], vec![Terminated; rewards.len()]);
            DiscountedReturns::of(episodes, rewards, (&ends, &[]), 0.5, &mut vec![]).factor()
        };
        let rare = [&[0.0; 9999][..], &[-50.0]].concat();
        for (rewards, expected) in [(&[8.0, 12.0][..], 0.5), (&rare, 0.2), (&[4.0; 3], 2.5)] {
            for unit in [1e-20, 1e-7, 1.0, 1e7, 1e20] {
                let found = factor(&Vec::from_iter(rewards.iter().map(|reward| reward * unit)));
                assert!((found * unit / expected - 1.0).abs() < 1e-5, "{unit}: {found}");
            }
        }
        assert_eq!(factor(&[0.0; 3]), 1.0);
    }
}
