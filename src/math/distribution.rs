//! Choosing actions from a policy's outputs, and their log-probabilities.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::random::Stream;

/// `ln sqrt(2π)`.
pub(crate) const LOG_SQRT_TAU: f32 = 0.918_938_5;

/// What the logit of a forbidden action is replaced with. Finite, so that `p ln p` is 0, not NaN.
pub(crate) const MASKED_LOGIT: f32 = -1e9;

/// How one row of policy outputs is read: a mean for each number, a log standard deviation for each,
/// and then the logits of each choice. All are independent.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Distribution {
    pub numbers: usize,
    /// How many options each has. A switch is a choice of two.
    pub choices: Vec<usize>,
}

impl Distribution {
    pub fn logits(&self) -> usize {
        self.choices.iter().sum()
    }

    /// Numbers in a row of policy outputs.
    pub fn outputs(&self) -> usize {
        2 * self.numbers + self.logits()
    }

    /// Numbers in an action. A choice is its index, from 0.
    #[inline]
    pub fn width(&self) -> usize {
        self.numbers + self.choices.len()
    }

    /// Draws an action and returns its log-probability.
    #[inline]
    pub fn sample(&self, outputs: &[f32], stream: &mut Stream, action: &mut [f32]) -> f32 {
        let (gaussian, logits) = outputs.split_at(2 * self.numbers);
        let ((means, log_stds), mut log_probability) = (gaussian.split_at(self.numbers), 0.0);
        for ((action, mean), log_std) in action.iter_mut().zip(means).zip(log_stds) {
            let noise: f32 = stream.sample(StandardNormal);
            *action = mean + log_std.exp() * noise;
            log_probability -= 0.5 * noise * noise + log_std + LOG_SQRT_TAU;
        }
        for (action, logits) in action[self.numbers..].iter_mut().zip(groups(logits, &self.choices))
        {
            let (index, log_p) = sample_index(logits, stream.random());
            *action = index as f32;
            log_probability += log_p;
        }
        log_probability
    }

    /// Where rows of `masks` allow no option of a choice, allows them all.
    pub fn relax(&self, mut masks: &mut [bool]) {
        for group in self.choices.iter().cycle().map_while(|&count| masks.split_off_mut(..count)) {
            if !group.contains(&true) {
                group.fill(true);
            }
        }
    }

    /// The means, and the likeliest choices.
    pub fn mode(&self, outputs: &[f32], action: &mut [f32]) {
        let (numbers, choices) = action.split_at_mut(self.numbers);
        numbers.copy_from_slice(&outputs[..self.numbers]);
        for (choice, logits) in
            choices.iter_mut().zip(groups(&outputs[2 * self.numbers..], &self.choices))
        {
            *choice = likeliest(logits) as f32;
        }
    }
}

/// Rules out the choices that `allowed` forbids, whose logits end a row of `outputs`. An empty mask
/// forbids none.
#[inline]
pub(crate) fn mask(outputs: &mut [f32], allowed: &[bool]) {
    for (logit, _) in
        outputs.iter_mut().rev().zip(allowed.iter().rev()).filter(|(_, allowed)| !**allowed)
    {
        *logit = MASKED_LOGIT;
    }
}

/// Splits a row into one slice for each choice.
pub(crate) fn groups<'a, T>(mut row: &'a [T], choices: &[usize]) -> impl Iterator<Item = &'a [T]> {
    choices.iter().map_while(move |&count| row.split_off(..count))
}

pub(crate) fn likeliest(logits: &[f32]) -> usize {
    (1..logits.len()).fold(0, |best, i| if logits[i] > logits[best] { i } else { best })
}

/// Inverts the softmax's cumulative distribution at `uniform`; gives the index and its `ln p`.
fn sample_index(logits: &[f32], uniform: f32) -> (usize, f32) {
    let best = likeliest(logits);
    let weight = |i: usize| if i == best { 1.0 } else { (logits[i] - logits[best]).exp() };
    let total: f32 = (0..logits.len()).map(weight).sum();
    let mut left = uniform * total;
    let passes = |i: &usize| {
        left -= weight(*i);
        left < 0.0
    };
    // The likeliest takes what is left over, so rounding can never pick a forbidden action.
    let index = (0..logits.len()).filter(|&i| i != best).find(passes).unwrap_or(best);
    (index, logits[index] - logits[best] - total.ln())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::moments::Moments;
    use crate::math::random::{Purpose, stream};

    #[test]
    fn choices_follow_their_probabilities_and_the_mask() {
        let distribution = Distribution { numbers: 0, choices: vec![4, 2] };
        let mut logits = [0.2, 5.0, 0.5, 0.3, 0.9, 0.1].map(f32::ln);
        mask(&mut logits, &[true, false, true, true, true, true]);
        let expected = [0.2f32, 0.0, 0.5, 0.3, 0.9, 0.1];
        let (mut random, mut action, mut seen) = (stream(0, 0, Purpose::Actions), [0.0; 2], [0; 6]);
        for _ in 0..40_000 {
            let log_p = distribution.sample(&logits, &mut random, &mut action);
            let (first, second) = (action[0] as usize, 4 + action[1] as usize);
            assert!((log_p.exp() - expected[first] * expected[second]).abs() < 1e-6);
            seen[first] += 1;
            seen[second] += 1;
        }
        assert_eq!(seen[1], 0);
        assert!(seen.iter().zip(expected).all(|(&n, p)| (n as f32 / 40_000.0 - p).abs() < 0.01));
        distribution.mode(&logits, &mut action);
        assert_eq!(action, [2.0, 0.0]);
    }

    #[test]
    fn gaussian_actions_have_their_mean_deviation_and_density() {
        let mut random = stream(0, 0, Purpose::Actions);
        let mut actions = vec![0.0; 40_000];
        for action in actions.chunks_mut(1) {
            let log_p = Distribution { numbers: 1, choices: vec![] }.sample(
                &[3.0, 2f32.ln()],
                &mut random,
                action,
            );
            let density =
                (-(action[0] - 3.0).powi(2) / 8.0).exp() / (8.0 * std::f32::consts::PI).sqrt();
            assert!((log_p.exp() - density).abs() < 1e-6);
        }
        let moments = Moments::of(&actions, 1);
        assert!((moments.mean[0] - 3.0).abs() < 0.04 && (moments.variance(0) - 4.0).abs() < 0.12);
    }
}
