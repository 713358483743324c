//! How far a policy is from a recorded action.

use crate::nn::graph::distributions::{Parameters, categorical};
use crate::nn::graph::{Call, Value};
use crate::policy::Model;

/// Up to here an error counts by its square, and beyond by its size. Where a rule jumps from one action to
/// another, the mean of the two would be neither.
const SMALL_ERROR: f32 = 0.01;
/// Clipping makes the same of any mean beyond a bound. One this far out still explores what lies within.
const OVERSHOOT: f32 = 0.1;
/// A tanh never reaches a bound, so it aims for this share of the way there.
const REACH: f32 = 0.995;
/// The cost of going further into a tanh's flat ends. SAC's entropy and TD3's penalty would pull a clone out
/// of those so hard that it broke.
const SATURATION: f32 = 0.03;
/// A choice that is this close to certain is pushed no further, which leaves the others a chance.
const LEAST_SURPRISE: f32 = 0.005;

pub(in crate::algorithm) struct Imitation<'g> {
    pub loss: Value<'g>,
    /// Each number's error and log deviation.
    spread: Option<[Value<'g>; 2]>,
}

impl<'g> Imitation<'g> {
    /// `action` is in the [units](crate::policy::ActionRule::units_of_parameters) of the policy's outputs.
    pub fn new(
        model @ Model { spec, rule, .. }: &Model,
        policy: &Call<'g>,
        action: Value<'g>,
        allowed: Option<Value<'g>>,
    ) -> Self {
        let (distribution, numbers) = (spec.action.distribution(), rule.squash.len());
        let Parameters { gaussian, logits } = rule.parameters(policy).masked(allowed);
        let spread = gaussian
            .map(|[mean, log_std]| [mean - target(model, mean, action.slice(0..numbers)), log_std]);
        let of_numbers = spread.map(|[error, _]| {
            let small = error.abs().min(SMALL_ERROR);
            (small * (error.abs() - 0.5 * small)).sum() * (1.0 / SMALL_ERROR)
        });
        let of_choices = logits.map(|logits| {
            let chosen = action.slice(numbers..action.width());
            (-categorical(&distribution.choices, logits, chosen).log_prob).max(LEAST_SURPRISE)
        });
        let of_saturation = rule.squash.iter().any(Option::is_some).then(|| {
            let weights = rule.squash.iter().map(|squash| squash.map_or(0.0, |_| SATURATION));
            let depth = policy.output("head").slice(0..numbers).abs() - REACH.atanh();
            (depth.max(0.0) * action.graph.constants(Vec::from_iter(weights))).sum()
        });
        let loss =
            [of_numbers, of_choices, of_saturation].into_iter().flatten().reduce(|a, b| a + b);
        Self { loss: loss.expect("an action has some part"), spread }
    }

    /// A loss that makes each deviation the size of the errors, but no less than `least`.
    pub fn of_deviation(&self, least: f32) -> Value<'g> {
        self.spread.map_or(self.loss.graph.constant(0.0), |[error, log_std]| {
            let variance = error.square().detach() + least.max(SMALL_ERROR).powi(2);
            // A deviation that shares the trunk is not to take it over.
            0.1 * (log_std + 0.5 * variance * (-2.0 * log_std).exp()).sum()
        })
    }
}

/// What the `mean` is to be, for this `action` to come of it.
fn target<'g>(Model { spec, rule, .. }: &Model, mean: Value<'g>, action: Value<'g>) -> Value<'g> {
    let ((low, high), mut limits) = (spec.action.bounds(), [const { vec![] }; 4]);
    for (at, squash) in rule.squash.iter().enumerate() {
        let [low, high] = match rule.deviation.explores() {
            true => [-1.0, 1.0],
            false => rule
                .in_distribution_units(at, [low[at], high[at]])
                .map(|bound| bound.clamp(-1e30, 1e30)),
        };
        let radius = (high / 2.0 - low / 2.0).min(1.0);
        let (inside, outside) = match squash {
            Some(_) => ((1.0 - REACH) * radius, (REACH - 1.0) * radius),
            // An action at a bound may have been rounded on its way into these units.
            None => (1e-6 * radius, OVERSHOOT * radius),
        };
        for (row, limit) in
            limits.iter_mut().zip([low - outside, low + inside, high - inside, high + outside])
        {
            row.push(limit);
        }
    }
    let [lowest, low, high, highest] = limits.map(|row| mean.graph.constants(row));
    let (below, above) = (mean.max(lowest).min(low), mean.max(high).min(highest));
    low.greater(action).select(below, action.greater(high).select(above, action)).detach()
}
