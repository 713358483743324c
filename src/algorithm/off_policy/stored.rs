//! The off-policy entries in a checkpoint's `training` tensor. The names of these fields are the format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::math::packed;
use crate::policy::all_finite;
use crate::replay::Position;
use crate::run::checkpoint::stored::{Collector, Moments, Optimiser, Stream};
use crate::workers::rewards::DiscountedReturns;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub learner: Learner,
    /// Empty until their environments have been reset.
    pub workers: Vec<Arc<Collector>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Learner {
    pub networks: Networks,
    pub replay: Position,
    pub counts: Counts,
    /// Of the discounted return.
    pub returns: Moments,
    #[serde(default)]
    pub largest_return: f64,
    pub random: Stream,
}

impl Learner {
    pub fn returns(&self) -> DiscountedReturns {
        DiscountedReturns { moments: self.returns.clone().into(), largest: self.largest_return }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Counts {
    /// The step at which the buffer was empty.
    pub filled_from: u64,
    pub updates: u64,
    /// Updates that the steps so far have earned, and that are yet to be made.
    pub owed: f64,
    /// The mean size of the TD errors in the last updates, as of the save.
    #[serde(default)]
    pub usual_error: f32,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Networks {
    /// Format 1, which is the same for every algorithm. Its lists have any entry for the policy, and
    /// then one for each critic.
    Listed {
        #[serde(rename = "judges")]
        critics: Critics,
        targets: Vec<Weights>,
        optimisers: Vec<Optimiser>,
    },
    Named(BTreeMap<String, Network>),
}

/// The policy's weights are the checkpoint's own tensors, and a target network has no optimiser.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::algorithm) struct Network {
    pub weights: Option<Weights>,
    pub optimiser: Option<Optimiser>,
}

/// Flat, in the order of their network's tensors.
#[derive(Serialize, Deserialize)]
pub(in crate::algorithm) struct Weights(#[serde(with = "packed")] pub Vec<f32>);

#[derive(Serialize, Deserialize)]
pub(super) struct Critics {
    critics: Vec<Weights>,
    temperature: Temperature,
}

/// Its logarithm, and Adam's state.
#[derive(Serialize, Deserialize)]
struct Temperature {
    log: f64,
    first: f64,
    second: f64,
    steps: u64,
}

impl Network {
    pub fn is_finite(&self) -> bool {
        let moments = self.optimiser.iter().map(|optimiser| &optimiser.second_moments);
        self.weights
            .iter()
            .map(|weights| &weights.0)
            .chain(moments)
            .all(|values| all_finite(values))
    }
}

impl Networks {
    /// Format 1 gives more networks than any one algorithm has.
    pub fn named(self) -> BTreeMap<String, Network> {
        let (Critics { critics, temperature }, mut targets, mut optimisers) = match self {
            Self::Named(networks) => return networks,
            Self::Listed { critics, targets, optimisers } => (critics, targets, optimisers),
        };
        let joined = |parts: Vec<Weights>| {
            Some(Weights(parts.into_iter().flat_map(|part| part.0).collect()))
        };
        let (critic_targets, policy) =
            (targets.split_off(targets.len() - critics.len()), optimisers.remove(0));
        let twins = optimisers.into_iter().reduce(|mut both, second| {
            both.first_moments.extend(second.first_moments);
            both.second_moments.extend(second.second_moments);
            both
        });
        let [log, first_moments, second_moments] =
            [temperature.log, temperature.first, temperature.second].map(|x| vec![x as f32]);
        let networks = [
            ("policy", None, Some(policy)),
            ("policy_target", targets.pop(), None),
            ("critics", joined(critics), twins),
            ("critics_target", joined(critic_targets), None),
            (
                "temperature",
                Some(Weights(log)),
                Some(Optimiser { adam_steps: temperature.steps, first_moments, second_moments }),
            ),
        ];
        networks
            .into_iter()
            .map(|(name, weights, optimiser)| (name.into(), Network { weights, optimiser }))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_gives_each_network_its_own_weights_and_moments() {
        let weights =
            |firsts: &[f32]| Vec::from_iter(firsts.iter().map(|&x| Weights(vec![x, x + 0.5])));
        let optimiser = |x: f32| Optimiser {
            adam_steps: x as u64,
            first_moments: vec![x],
            second_moments: vec![-x],
        };
        let temperature = Temperature { log: -3.0, first: 0.25, second: 0.125, steps: 7 };
        let listed = Networks::Listed {
            critics: Critics { critics: weights(&[1.0, 2.0]), temperature },
            targets: weights(&[3.0, 4.0, 5.0]),
            optimisers: [10.0, 20.0, 30.0].map(optimiser).into(),
        };
        let named = rmp_serde::from_slice::<Networks>(&rmp_serde::to_vec_named(&listed).unwrap())
            .unwrap()
            .named();
        let weights = |name: &str| &named[name].weights.as_ref().unwrap().0[..];
        let all = ["critics", "policy_target", "critics_target", "temperature"].map(weights);
        assert_eq!(all, [&[1.0, 1.5, 2.0, 2.5][..], &[3.0, 3.5], &[4.0, 4.5, 5.0, 5.5], &[-3.0]]);
        let optimisers = ["policy", "critics", "temperature"].map(|name| {
            let Optimiser { adam_steps, first_moments, second_moments } =
                named[name].optimiser.clone().unwrap();
            (adam_steps, [first_moments, second_moments].concat())
        });
        assert_eq!(
            optimisers,
            [(10, vec![10.0, -10.0]), (20, vec![20.0, 30.0, -20.0, -30.0]), (7, vec![0.25, 0.125])]
        );
    }
}
