//! Returns and lengths of episodes, as they are played.

use super::Outcome;
use super::vec_env::Stepped;

/// One row's episode so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unfinished {
    pub total: f64,
    pub length: u64,
    /// The discounted return, whose deviation scales rewards.
    pub discounted: f64,
}

/// A whole one, in the task's own rewards. Both are means over the agents that took part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Episode {
    pub total: f64,
    pub length: f64,
}

impl Episode {
    /// Ends the episode of one environment's `agents`.
    #[inline]
    pub fn take(agents: &mut [Unfinished]) -> Self {
        let count = agents.iter().filter(|agent| agent.length > 0).count() as f64;
        let total: f64 = agents.iter_mut().map(|agent| std::mem::take(&mut agent.total)).sum();
        let length: u64 = agents.iter_mut().map(|agent| std::mem::take(&mut agent.length)).sum();
        Self { total: total / count, length: length as f64 / count }
    }
}

impl Stepped {
    /// Adds this step to each row's episode. `ended` hears of each that is over, and of whose it was.
    #[inline]
    pub fn tally(&self, rows: &mut [Unfinished], mut ended: impl FnMut(usize, Episode)) {
        let scores = if self.scores.is_empty() { &self.rewards } else { &self.scores };
        for (row, (episode, outcome)) in rows.iter_mut().zip(&self.outcomes).enumerate() {
            if !self.is_idle(row) {
                (episode.total, episode.length) = (episode.total + scores[row], episode.length + 1);
                if *outcome != Outcome::Running && self.ends.is_empty() {
                    ended(row, Episode::take(std::slice::from_mut(episode)));
                }
            }
        }
        for (env, _) in self.ends.iter().enumerate().filter(|(_, has_ended)| **has_ended) {
            ended(env, Episode::take(&mut rows[env * self.agents..][..self.agents]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env::{ActionSpace, ObservationSpace, Spec};

    #[test]
    fn a_return_is_the_mean_over_the_agents_that_took_part() {
        let spec = Spec::new(ObservationSpace::Vector(1), ActionSpace::Discrete(2), false);
        let mut stepped = Stepped::new(&Spec { agents: 3, ..spec }, 1, 0);
        let (mut rows, mut episodes) = (vec![Unfinished::default(); 3], vec![]);
        // The first agent leaves after one step, and the third never comes.
        for (rewards, idle, ends) in [
            ([4.0, 1.0, 0.0], [false, false, true], false),
            ([0.0, 2.0, 0.0], [true, false, true], true),
        ] {
            (stepped.rewards, stepped.idle, stepped.ends) =
                (rewards.into(), idle.into(), vec![ends]);
            stepped.outcomes[0] = Outcome::Terminated;
            stepped.tally(&mut rows, |env, episode| episodes.push((env, episode)));
        }
        assert_eq!(episodes, [(0, Episode { total: 3.5, length: 1.5 })]);
    }
}
