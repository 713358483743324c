//! Generalised advantage estimation.

use crate::env::Outcome;

/// Steps of `envs` environments, interleaved: sample `t * envs + e` is step `t` of environment `e`.
pub(super) struct Trajectories<'a> {
    pub envs: usize,
    pub rewards: &'a [f32],
    pub outcomes: &'a [Outcome],
    pub values: &'a [f32],
    /// In sample order, the value of the observation after each sample that has no successor here
    /// but did not terminate: the truncated ones, and those still running at the last step.
    pub bootstrap_values: &'a [f32],
}

/// `δ_t = r_t + γ V(s_t+1) - V(s_t)` and `A_t = δ_t + γ λ A_t+1`, within each episode.
/// `V(s_t+1)` is 0 after a termination.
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
        advantages[i] = steps.rewards[i] - steps.values[i] + gamma * future;
    }
}

/// Sums from which a minibatch's advantages are standardised, on one worker or across all.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Spread {
    pub count: usize,
    sum: f64,
    squares: f64,
}

impl Spread {
    pub fn of(advantages: impl Iterator<Item = f32>) -> Self {
        let one = |x: f64| Self { count: 1, sum: x, squares: x * x };
        advantages.map(|x| one(x.into())).fold(Self::default(), Self::plus)
    }

    pub fn plus(self, other: Self) -> Self {
        let (sum, squares) = (self.sum + other.sum, self.squares + other.squares);
        Self { count: self.count + other.count, sum, squares }
    }

    /// `(mean, 1 / (sample deviation + 1e-8))`. A lone advantage is left as it is.
    pub fn mean_and_scale(self) -> (f32, f32) {
        if self.count < 2 {
            return (0.0, 1.0);
        }
        let mean = self.sum / self.count as f64;
        let variance = (self.squares - mean * self.sum).max(0.0) / (self.count - 1) as f64;
        (mean as f32, (variance.sqrt() + 1e-8).recip() as f32)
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
            values: &[2.0, 2.0, 4.0, 1.0, 2.0, 3.0],
            bootstrap_values: &[10.0, 8.0],
        };
        let mut advantages = [f32::NAN; 6];
        estimate(&steps, 0.5, 0.5, &mut advantages);
        assert_eq!(advantages, [0.5, 4.0, -2.0, 0.0, 5.0, -2.0]);
    }

    #[test]
    fn spreads_add_up_to_the_sample_deviation() {
        let spread = Spread::of([1.0].into_iter()).plus(Spread::of([3.0, 5.0].into_iter()));
        assert_eq!(spread.mean_and_scale(), (3.0, 0.5));
    }
}
