//! Warns, once for each kind, of what is likely to ruin a run.

use std::collections::HashSet;

use super::state::State;
use crate::env::vec_env::Warnings;
use crate::eval::MAX_EPISODE_STEPS;
use crate::terminal::grouped;
use crate::workers::Plan;

/// Few episodes of a new policy last this long, unless they never end.
const LONG_EPISODE: u64 = 5000;
const ENDLESS: &str = "endless";

/// The kinds that have been given.
#[derive(Default)]
pub(super) struct Warned(HashSet<String>);

impl Warned {
    /// Those that are new, of what the workers have `found` and of what `state` shows.
    pub fn news(&mut self, mut found: Warnings, plan: &Plan, state: &State) -> Vec<String> {
        if !self.0.contains(ENDLESS) {
            found.extend(endless(plan, state).map(|text| (ENDLESS.into(), text)));
        }
        found.into_iter().filter_map(|(kind, text)| self.0.insert(kind).then_some(text)).collect()
    }
}

fn endless(plan @ Plan { config, env_info, source, .. }: &Plan, state: &State) -> Option<String> {
    let has_limit = env_info.step_limit.is_some_and(|limit| limit <= MAX_EPISODE_STEPS);
    if has_limit || config.is_offline() || !state.record.recent.is_empty() {
        return None;
    }
    let each = state.step() / (config.workers.count * plan.rows()) as u64;
    let remedy = match source.has_factory() {
        true => "have it truncate them",
        false => "set a limit with `env.kwargs.max_episode_steps`",
    };
    (each >= LONG_EPISODE || state.step() >= config.total_steps()).then(|| {
        format!(
            "no episode has ended in {} steps of each environment, so there is no return yet; if \
             they never end, {remedy}",
            grouped(each)
        )
    })
}
