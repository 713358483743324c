//! Choosing actions from outputs that are no distribution: Q values, or means with noise of their own.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::{ActionRule, Deviation};
use crate::math::distribution::{MASKED_LOGIT, likeliest};
use crate::math::random::Stream;

pub(crate) struct Explorer {
    /// For each environment, what stands for the rule's own `rate`.
    pub rates: Vec<f32>,
    /// Whether every action that is drawn is as likely as any other.
    pub at_random: bool,
    deviation: Deviation,
    /// The centre and the radius of each continuous dimension.
    bounds: Vec<(f32, f32)>,
}

impl Explorer {
    /// `None` for a rule that gives a distribution.
    pub fn new(ActionRule { squash, deviation, .. }: &ActionRule, envs: usize) -> Option<Self> {
        let rate = match *deviation {
            Deviation::Fixed { rate } | Deviation::Epsilon { rate } => rate,
            _ => 0.0,
        };
        deviation.explores().then(|| Self {
            rates: vec![rate; envs],
            at_random: false,
            deviation: *deviation,
            bounds: squash.iter().flatten().copied().collect(),
        })
    }

    /// Environment `index`'s action: drawn with `noise`, or without it the best. Forbidden choices
    /// have been masked in `outputs`.
    pub fn choose(
        &self,
        index: usize,
        outputs: &[f32],
        mut noise: Option<&mut Stream>,
        action: &mut [f32],
    ) {
        let rate = self.rates[index];
        if let Deviation::Epsilon { .. } = self.deviation {
            let rate = if self.at_random { 1.0 } else { rate };
            let random = noise.and_then(|noise| {
                (noise.random::<f32>() < rate).then(|| any_allowed(outputs, noise))
            });
            action[0] = random.flatten().unwrap_or_else(|| likeliest(outputs)) as f32;
            return;
        }
        let (means, spreads) = outputs.split_at(action.len());
        for (at, (action, (centre, radius))) in action.iter_mut().zip(&self.bounds).enumerate() {
            let normal = |noise: &mut Stream| noise.sample::<f32, _>(StandardNormal);
            let unit = match (noise.as_deref_mut(), self.deviation) {
                (None, _) => means[at].tanh(),
                (Some(noise), _) if self.at_random => noise.random_range(-1.0..1.0),
                (Some(noise), Deviation::Squashed { log_max }) => {
                    let deviation = log_max.exp() as f32 / (1.0 + (-spreads[at]).exp());
                    (means[at] + deviation * normal(noise)).tanh()
                }
                (Some(noise), _) => means[at].tanh() + rate * normal(noise),
            };
            *action = centre + radius * unit;
        }
    }
}

fn any_allowed(values: &[f32], noise: &mut Stream) -> Option<usize> {
    let mut allowed = (0..values.len()).filter(|&choice| values[choice] != MASKED_LOGIT);
    allowed.nth(noise.random_range(0..allowed.clone().count().max(1)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::moments::Moments;
    use crate::math::random::{Purpose, stream};

    /// 40,000 actions of the second environment, and then the best.
    fn draws(explorer: &Explorer, outputs: &[f32]) -> (Vec<f32>, f32) {
        let (mut noise, mut all, mut best) =
            (stream(0, 0, Purpose::Actions), vec![0.0; 40_000], [0.0]);
        all.chunks_mut(1).for_each(|action| explorer.choose(1, outputs, Some(&mut noise), action));
        explorer.choose(1, outputs, None, &mut best);
        (all, best[0])
    }

    #[test]
    fn choices_are_random_at_their_environments_rate_and_never_forbidden() {
        let rule = ActionRule {
            squash: vec![],
            deviation: Deviation::Epsilon { rate: 0.0 },
            units: vec![],
        };
        let mut explorer = Explorer::new(&rule, 2).unwrap();
        explorer.rates[1] = 0.3;
        for expected in [[0.1, 0.0, 0.8, 0.1], [1.0 / 3.0, 0.0, 1.0 / 3.0, 1.0 / 3.0]] {
            let (all, best) = draws(&explorer, &[1.0, MASKED_LOGIT, 3.0, 2.0]);
            for (choice, share) in expected.into_iter().enumerate() {
                let found = all.iter().filter(|&&x| x == choice as f32).count() as f64 / 4e4;
                assert!((found - share).abs() <= 0.05 * share, "{choice}: {found}");
            }
            assert_eq!(best, 2.0);
            explorer.at_random = true;
        }
    }

    #[test]
    fn noise_is_added_before_the_tanh_or_after_it() {
        let rule =
            |deviation| ActionRule { squash: vec![Some((1.0, 2.0))], deviation, units: vec![] };
        let assert_normal = |values: Vec<f32>, mean: f32, deviation: f64| {
            let moments = Moments::of(&values, 1);
            assert!((moments.mean[0] - f64::from(mean)).abs() < 0.01);
            assert!((moments.variance(0).sqrt() - deviation).abs() < 0.01);
        };
        let centre = 1.0 + 2.0 * 0.5f32.tanh();
        let (all, best) =
            draws(&Explorer::new(&rule(Deviation::Fixed { rate: 0.1 }), 2).unwrap(), &[0.5, 0.0]);
        assert_normal(all, centre, 0.2);
        let inside = Explorer::new(&rule(Deviation::Squashed { log_max: 0.0 }), 2).unwrap();
        let (all, also_best) = draws(&inside, &[0.5, 0.0]);
        assert_normal(all.iter().map(|x| ((x - 1.0) / 2.0).atanh()).collect(), 0.5, 0.5);
        assert_eq!([best, also_best], [centre; 2]);
    }
}
