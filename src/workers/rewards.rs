//! Notices when clipping the normalised rewards changes the task.

use crate::config::Config;
use crate::policy::normalizer::RewardScale;

/// Of the sum of all rewards' sizes.
const MUCH: f64 = 0.1;
/// The scale settles as the policy finds its first large rewards. So it is judged only after this
/// share of the run, or this many steps.
const SETTLED: (f64, f64) = (0.25, 200_000.0);

/// For each power of two, the sum and the number of a worker's raw rewards of that size.
pub(crate) struct RewardSizes(Box<[(f64, f64); 256]>);

impl Default for RewardSizes {
    fn default() -> Self {
        Self(Box::new([(0.0, 0.0); 256]))
    }
}

impl RewardSizes {
    pub fn add(&mut self, rewards: &[f32]) {
        for reward in rewards {
            let (sum, count) = &mut self.0[usize::from((reward.to_bits() >> 23) as u8)];
            (*sum, *count) = (*sum + f64::from(reward.abs()), *count + 1.0);
        }
    }

    /// The share of them all that is beyond `limit`. Rewards of one size stay in proportion however
    /// much is cut off, so there it is none.
    fn share_beyond(&self, limit: f64) -> f64 {
        let used = || self.0.iter().filter(|(sum, _)| *sum > 0.0);
        let size = |(sum, count): &(f64, f64)| sum / count;
        match (used().next().map(size), used().next_back().map(size)) {
            (Some(least), Some(most)) if most > limit && most > 2.0 * least => {
                let beyond = used().map(|(sum, count)| (sum - count * limit).max(0.0));
                beyond.sum::<f64>() / used().map(|(sum, _)| sum).sum::<f64>()
            }
            _ => 0.0,
        }
    }

    /// As of `step`.
    pub fn warning(&self, scale: RewardScale, step: u64, config: &Config) -> Option<String> {
        let has_settled = step as f64 >= SETTLED.1.min(SETTLED.0 * config.steps as f64);
        let share = has_settled.then(|| self.share_beyond(scale.raw_limit().into()))?;
        (share >= MUCH).then(|| {
            format!(
                "`normalize.rewards` clips rewards at ±{:.1}, which removes {:.0}% of all reward, so \
                 rare large ones count for too little; consider normalize.rewards=false, with \
                 `model.value_scale` at the size of a return",
                scale.raw_limit(),
                100.0 * share
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_is_of_sizes_and_none_where_all_are_alike() {
        let mut sizes = RewardSizes::default();
        sizes.add(&[0.0, -70.0, 0.0]);
        assert_eq!(sizes.share_beyond(20.0), 0.0);
        sizes.add(&[1.0, 1.0, -3.0, 25.0]);
        assert_eq!([20.0, 70.0].map(|limit| sizes.share_beyond(limit)), [0.55, 0.0]);
    }
}
