//! Environments that are told a goal in each observation.

use std::ops::Range;

use super::Spec;
use crate::config::Config;

const ACHIEVED: &str = "achieved_goal";
const DESIRED: &str = "desired_goal";
/// The entry of `info` that is logged unasked.
pub(crate) const SUCCESS: &str = "is_success";

/// How many of its episode's steps each step relabels.
pub(crate) const RELABELLED: usize = 8;
/// The numbers that python/rlkit/_bridge/goals.py gives for a step. For each of those it has how many
/// steps back it is (or -1), its new reward and its end; and then whether the real goal was reached.
pub(crate) const HINDSIGHT_WIDTH: usize = 3 * RELABELLED + 1;

/// One array of a goal: where it lies in `achieved_goal`, and where in `desired_goal`.
pub(crate) struct GoalPart {
    pub achieved: Range<usize>,
    pub desired: Range<usize>,
}

impl Spec {
    pub fn has_goals(&self) -> bool {
        let has = |key: &str| self.entries.iter().any(|entry| entry.is_among(&[key.into()]));
        has(ACHIEVED) && has(DESIRED)
    }

    /// Among an observation's numbers. An image has none of those.
    pub fn goal_numbers(&self) -> Vec<GoalPart> {
        self.goal_parts(|numbers, _| numbers)
    }

    /// Among the elements of an observation, which are floats or bytes.
    pub fn goal_elements(&self) -> Vec<GoalPart> {
        let each = size_of::<f32>() / self.observation.element_bytes();
        self.goal_parts(|numbers, pixels| {
            pixels.unwrap_or(each * numbers.start..each * numbers.end)
        })
    }

    fn goal_parts(
        &self,
        place: impl Fn(Range<usize>, Option<Range<usize>>) -> Range<usize>,
    ) -> Vec<GoalPart> {
        let places = |key: &str| {
            let among = self.placed_entries().filter(|(entry, _)| entry.is_among(&[key.into()]));
            Vec::from_iter(among.map(|(entry, numbers)| {
                place(numbers, entry.image.map(|image| image.start..image.start + image.size()))
            }))
        };
        let pairs = places(ACHIEVED).into_iter().zip(places(DESIRED));
        pairs.map(|(achieved, desired)| GoalPart { achieved, desired }).collect()
    }

    /// The entries of `info` that become metrics, in the order that an environment reports them.
    pub fn info_keys<'a>(&self, config: &'a Config) -> Vec<&'a str> {
        let asked = config.log.info.keys().map(String::as_str);
        let mut keys = Vec::from_iter(asked.chain(self.has_goals().then_some(SUCCESS)));
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
