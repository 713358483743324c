//! Notices a new policy whose actions are mostly beyond their bounds, where all do the same.
//!
//! A trained one is left alone: going past a bound is how it pushes with full force.

use crate::config::Config;
use crate::policy::Model;

/// By how many standard errors more than half must be clipped. A lone bound takes just half.
const SURE: f64 = 3.5;

/// `actions` are those of the first round, as drawn.
pub(super) fn warning(actions: &[f32], model: &Model, config: &Config) -> Option<String> {
    let ((low, high), width) =
        (model.spec.action.bounds(), model.spec.action.distribution().width());
    let samples = (actions.len() / width) as f64;
    low.iter().zip(high).enumerate().find_map(|(index, (&low, &high))| {
        let (drawn, [least, most]) =
            (actions.iter().skip(index).step_by(width), model.rule.in_distribution_units(index, [low, high]));
        let share = drawn.filter(|x| !(least..=most).contains(x)).count() as f64 / samples;
        let is_most = share > 0.5 + SURE * 0.5 / samples.sqrt();
        let remedy = match config.normalize.actions {
            true => "`model.init_std` counts in half the distance between them, so set it to 1 or less",
            false => "set normalize.actions=true",
        };
        (is_most && low < high).then(|| {
            format!(
                "{:.0}% of the first actions are clipped to the bounds of action[{index}], {low} and \
                 {high}, so the policy can hardly explore; {remedy}",
                100.0 * share
            )
        })
    })
}
