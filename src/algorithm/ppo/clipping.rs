//! Notices a new policy whose actions are mostly beyond their bounds, where all do the same.
//!
//! A trained one is left alone: going past a bound is how it pushes with full force.

use crate::config::Config;
use crate::env::ActionSpace;

/// By how many standard errors more than half must be clipped. A lone bound at 0 takes just half.
const SURE: f64 = 3.5;

/// `actions` are those of the first round, as drawn.
pub(super) fn warning(actions: &[f32], space: &ActionSpace, config: &Config) -> Option<String> {
    let ActionSpace::Continuous { low, high } = space else { return None };
    let (width, samples) = (low.len(), (actions.len() / low.len()) as f64);
    low.iter().zip(high).enumerate().find_map(|(index, (&low, &high))| {
        let own = actions.iter().skip(index).step_by(width);
        let share = own.filter(|x| !(low..=high).contains(x)).count() as f64 / samples;
        let is_most = share > 0.5 + SURE * 0.5 / samples.sqrt();
        (is_most && low < high).then(|| describe(index, share, (low, high), config))
    })
}

fn describe(index: usize, share: f64, (low, high): (f32, f32), config: &Config) -> String {
    let remedy = match (high - low).is_finite() {
        false => "`model.squash` needs two bounds; give the space the other".into(),
        true => format!(
            "set {}model.init_std={}, or rescale the actions to -1 and 1",
            if config.model.squash { "" } else { "model.squash=true and " },
            format!("{:.1e}", (high - low) / 4.0).parse().unwrap_or(1.0)
        ),
    };
    format!(
        "{:.0}% of the first actions are clipped to the bounds of action[{index}], {low} and {high}, \
         so the policy can hardly explore; {remedy}",
        100.0 * share
    )
}
