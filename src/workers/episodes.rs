//! What a worker reports of its episodes.

use serde::{Deserialize, Serialize};

use crate::env::episode::Unfinished;
use crate::env::vec_env::{Stepped, Warnings};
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
