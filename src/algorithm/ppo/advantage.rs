//! Generalised advantage estimation, and the scale of its results.

use serde::{Deserialize, Serialize};

use crate::env::Outcome;
use crate::math::moments::Moments;

/// The scale of advantages follows about this many rounds.
const REMEMBERED_ROUNDS: u64 = 16;

/// Steps of `envs` environments, interleaved: sample `t * envs + e` is step `t` of environment `e`.
pub(super) struct Trajectories<'a> {
    pub envs: usize,
    pub rewards: &'a [f32],
    pub outcomes: &'a [Outcome],
    /// As in [`Stepped`](crate::env::vec_env::Stepped).
    pub idle: &'a [bool],
    pub values: &'a [f32],
    /// In sample order, the value of the observation after each sample that has no successor here
    /// but did not terminate: the truncated ones, and those still running at the last step.
    pub bootstrap_values: &'a [f32],
}

/// `δ_t = r_t + γ V(s_t+1) - V(s_t)` and `A_t = δ_t + γ λ A_t+1`, within each episode.
/// `V(s_t+1)` is 0 after a termination. A sample that is idle but running shows the observation of the
/// one after it, and has its advantage.
pub(super) fn estimate(steps: &Trajectories, gamma: f32, lambda: f32, advantages: &mut [f32]) {
    let mut bootstraps = steps.bootstrap_values.iter().rev();
    for i in (0..advantages.len()).rev() {
        let next = i + steps.envs;
        let future = match steps.outcomes[i] {
            Outcome::Terminated => 0.0,
            Outcome::Running if next < advantages.len() => {
                steps.values[next] + lambda * advantages[next]
            }
            _ => *bootstraps.next().expect("a bootstrap value for each open end"),
        };
        advantages[i] = match steps.idle.get(i) == Some(&true) {
            true => advantages.get(next).copied().unwrap_or(0.0),
            false => steps.rewards[i] - steps.values[i] + gamma * future,
        };
    }
}

/// The variance of advantages over the last rounds. Against its own spread, a minibatch or a round
/// with a rare, large advantage would count for no more than one without, and the rare one would be lost.
/// The names of its fields are the checkpoint's format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Spread {
    variance: f64,
    rounds: u64,
}

/// A round's advantages count as `(advantage - mean) * scale`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Standard {
    pub mean: f32,
    pub scale: f32,
}

/// A lone advantage is not centred.
fn centre(round: &Moments) -> f64 {
    if round.count > 1 { round.mean[0] } else { 0.0 }
}

impl Spread {
    /// With a round that has these advantages counted in.
    pub fn after(self, round: &Moments) -> Self {
        if round.count == 0 {
            return self;
        }
        let (rounds, new) =
            (self.rounds + 1, round.variance(0) + (round.mean[0] - centre(round)).powi(2));
        let share = 1.0 / rounds.min(REMEMBERED_ROUNDS) as f64;
        Self { variance: self.variance + share * (new - self.variance), rounds }
    }

    /// For the round that follows those it knows.
    pub fn standard(self, round: &Moments) -> Standard {
        let scale = self.after(round).variance.sqrt().recip() as f32;
        Standard { mean: centre(round) as f32, scale: if scale.is_finite() { scale } else { 0.0 } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env::Outcome::*;

    #[test]
    fn by_hand_across_a_termination_and_a_truncation() {
        // With γ = λ = 0.5. The first environment terminates at its second step:
        //   A2 = 3 + 0.5·8 - 2 = 5,  A1 = 2 - 4 = -2,  A0 = (1 + 0.5·4 - 2) + 0.25·-2 = 0.5
        // The second is truncated at its first, in a state worth 10, and terminates at its last:
        //   A2 = 1 - 3 = -2,  A1 = (0 + 0.5·3 - 1) + 0.25·-2 = 0,  A0 = 1 + 0.5·10 - 2 = 4
        let steps = Trajectories {
            envs: 2,
            rewards: &[1.0, 1.0, 2.0, 0.0, 3.0, 1.0],
            outcomes: &[Running, Truncated, Terminated, Running, Running, Terminated],
            idle: &[],
            values: &[2.0, 2.0, 4.0, 1.0, 2.0, 3.0],
            bootstrap_values: &[10.0, 8.0],
        };
        let mut advantages = [f32::NAN; 6];
        estimate(&steps, 0.5, 0.5, &mut advantages);
        assert_eq!(advantages, [0.5, 4.0, -2.0, 0.0, 5.0, -2.0]);
    }

    #[test]
    fn a_wait_between_two_steps_changes_nothing() {
        // A1 = 3 + 0.5·8 - 4 = 3,  A0 = (1 + 0.5·4 - 2) + 0.25·3 = 1.75
        let steps = Trajectories {
            envs: 1,
            rewards: &[1.0, 0.0, 0.0, 3.0, 0.0],
            outcomes: &[Running; 5],
            idle: &[false, true, true, false, true],
            values: &[2.0, 4.0, 4.0, 4.0, 8.0],
            bootstrap_values: &[8.0],
        };
        let mut advantages = [f32::NAN; 5];
        estimate(&steps, 0.5, 0.5, &mut advantages);
        assert_eq!([advantages[0], advantages[3]], [1.75, 3.0]);
    }

    #[test]
    fn a_calm_round_is_measured_against_the_wild_one_before() {
        let [wild, calm] = [[-4.0, 10.0], [1.0, 3.0]].map(|round: [f32; 2]| Moments::of(&round, 1));
        assert_eq!(Spread::default().standard(&calm), Standard { mean: 2.0, scale: 1.0 });
        let before = Spread::default().after(&wild).after(&Moments::new(1));
        assert_eq!(before.standard(&calm), Standard { mean: 2.0, scale: 0.2 });
    }
}
