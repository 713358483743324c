//! The units that a minibatch is learnt in.

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::replay::ValueRange;
use crate::workers::rewards::DiscountedReturns;

/// What normalised rewards give the discounted return. At 1, the jitter that Adam's steps leave in Q
/// would drown the differences between actions.
const RETURN_DEVIATION: f32 = 10.0;
/// The support reaches this share of the values' range past each of its ends. That leaves room for a
/// better policy, for SAC's entropy, and for the spread that a target is given.
const MARGIN: f32 = 0.15;
/// Values within so many usual errors count as alike. Ending returns at every near tie would
/// leave them one step long, with which DQN learns far worse.
const LEEWAY: f32 = 2.0;

/// What the learner has seen of rewards and errors.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Statistics {
    pub returns: DiscountedReturns,
    /// Under the real goals, and under those from hindsight.
    pub values: ValueRange,
    pub hindsight_values: ValueRange,
    pub goal_value: f64,
    /// The mean size of the last TD errors.
    pub usual_error: f32,
}

#[derive(Clone, Copy)]
pub(super) struct Scales {
    /// What rewards are multiplied by. The others are in the units that this gives.
    pub reward_factor: f32,
    /// Values that are so close cannot be told apart yet.
    pub leeway: f32,
    /// The values of a categorical critic's first atom and of its last.
    pub support: (f32, f32),
    /// What a goal is worth once it is reached, or 0 without hindsight. DQN learns Q less this, so it starts
    /// hopeful. From 0, a goal that pays 1 and has not been reached would stay worth nothing.
    pub origin: f32,
    /// The share of the first learning rate that the schedule has left.
    pub lr_share: f32,
}

impl Statistics {
    pub fn scales(&self, config: &Config) -> Scales {
        let Self { returns, values, hindsight_values: hindsight, goal_value, usual_error } = self;
        let normalised = RETURN_DEVIATION * returns.factor_for(hindsight.size());
        let reward_factor = if config.normalize.rewards { normalised } else { 1.0 }
            / config.model.value_scale as f32;
        let ValueRange { least, most } = values.with(hindsight.least).with(hindsight.most);
        let [least, most] = [least, most].map(|value| (value * f64::from(reward_factor)) as f32);
        let margin = if least < most { MARGIN * (most - least) } else { 1.0 };
        Scales {
            reward_factor,
            leeway: LEEWAY * usual_error,
            support: (least - margin, most + margin),
            origin: (goal_value * f64::from(reward_factor)) as f32,
            lr_share: 1.0,
        }
    }
}
