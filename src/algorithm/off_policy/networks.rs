//! All that an off-policy algorithm learns.

use std::sync::Arc;

use rand::RngExt;

use super::critics::{self, Critic, Critics};
use super::halves::Halves;
use super::stored;
use crate::config::{Config, Device};
use crate::math::random::{Purpose, stream};
use crate::nn::{self, Adam, Architecture, Network, Placement, initial_weights};
use crate::pair::Pair;
use crate::policy::normalizer::Frozen;
use crate::policy::{Model, Normalizer, all_finite};
use crate::{Result, parallel};

/// A smaller batch is not worth halving.
const LEAST_HALVED: usize = 32;

pub(super) struct Networks {
    pub policy: Halves,
    pub target_policy: Option<Halves>,
    pub critics: Critics,
    pub temperature: Temperature,
}

/// A number above zero, whose logarithm is learnt by Adam.
#[derive(Clone, Copy)]
pub(super) struct Temperature(stored::Temperature);

impl Temperature {
    pub fn value(&self) -> f32 {
        self.0.log.exp() as f32
    }

    /// `slope` is the loss's, at the logarithm.
    pub fn step(&mut self, slope: f32, adam: &Adam) {
        let (own, slope) = (&mut self.0, f64::from(slope));
        let [beta1, beta2] = [Adam::BETAS.0, Adam::BETAS.1].map(f64::from);
        own.steps += 1;
        own.first = beta1 * own.first + (1.0 - beta1) * slope;
        own.second = beta2 * own.second + (1.0 - beta2) * slope * slope;
        let unbiased = |moment: f64, beta: f64| moment / (1.0 - beta.powf(own.steps as f64));
        let root = unbiased(own.second, beta2).sqrt() + f64::from(adam.epsilon);
        own.log -= f64::from(adam.lr) * unbiased(own.first, beta1) / root;
    }
}

impl Networks {
    /// With their initial weights. Those that `learn` are spread over two cores; how they are split
    /// depends on the config alone.
    pub fn new(config: &Config, model: &Model, placement: Placement, learn: bool) -> Result<Self> {
        let (method, spread) = (super::method(config), learn && placement.device == Device::Cpu);
        let pair = Arc::new(Pair::new(spread && parallel::cores() > 1));
        let open = |architecture: &Architecture, weights: &[f32]| {
            let mut network = nn::open(architecture, placement)?;
            network.set_weights(weights).map(|()| network)
        };

        let weights = initial_weights(&model.architecture, config.seed);
        let copies = if spread && super::learning(config).batch >= LEAST_HALVED { 2 } else { 1 };
        let halves = || {
            let copies = (0..copies).map(|_| open(&model.architecture, &weights));
            Ok(Halves::new(
                copies.collect::<Result<_>>()?,
                model.architecture.outputs(),
                pair.clone(),
            ))
        };
        let critic = |index| {
            let layers = critics::architecture(config, &model.spec);
            let weights =
                initial_weights(&layers, stream(config.seed, index, Purpose::Critics).random());
            let scale = config.model.critic.action_scale as f32;
            Ok(Critic::new([open(&layers, &weights)?, open(&layers, &weights)?], &layers, scale))
        };
        let log = config.sac.alpha.ln();
        Ok(Self {
            policy: halves()?,
            target_policy: method.has_target_policy.then(halves).transpose()?,
            critics: Critics { all: (0..method.critics).map(critic).collect::<Result<_>>()?, pair },
            temperature: Temperature(stored::Temperature {
                log,
                first: 0.0,
                second: 0.0,
                steps: 0,
            }),
        })
    }

    /// Does `work`, and meanwhile what is left over from the last update.
    pub fn catch_up_during(&mut self, work: impl FnOnce()) -> Result<()> {
        let mut policies = [&mut self.policy].into_iter().chain(&mut self.target_policy);
        self.critics.pair.join(work, move || policies.try_for_each(Halves::catch_up)).1
    }

    /// What it takes to work out errors, apart from the policy's weights.
    pub fn judges(&mut self) -> Result<stored::Judges> {
        let critics =
            self.critics.all.iter_mut().map(|critic| critic.network.weights().map(Into::into));
        Ok(stored::Judges {
            critics: critics.collect::<Result<_>>()?,
            temperature: self.temperature.0,
        })
    }

    /// Gives the networks these weights, and their targets the same.
    pub fn adopt(&mut self, policy: &[f32], judges: &stored::Judges) -> Result<()> {
        let mut policies = [&mut self.policy].into_iter().chain(&mut self.target_policy);
        policies.try_for_each(|own| own.set_weights(policy))?;
        for (critic, weights) in self.critics.all.iter_mut().zip(&judges.critics) {
            critic.network.set_weights(&weights.0)?;
            critic.target.set_weights(&weights.0)?;
        }
        self.temperature.0.log = judges.temperature.log;
        Ok(())
    }

    /// Has them all read pixels as `normalizer` says, and gives it ready for a window's numbers.
    pub fn standardise(
        &mut self,
        normalizer: Option<&Normalizer>,
        model: &Model,
    ) -> Result<Option<Frozen>> {
        if let Some(readings) = normalizer.and_then(|own| own.readings(&model.spec)) {
            let policies = [&mut self.policy].into_iter().chain(&mut self.target_policy);
            let critics =
                self.critics.all.iter_mut().flat_map(|own| [&mut *own.network, &mut *own.target]);
            policies
                .flat_map(Halves::copies)
                .chain(critics)
                .try_for_each(|own| own.set_readings(&readings))?;
        }
        Ok(normalizer.and_then(|own| own.freeze(model.spec.observation, model.architecture.frames)))
    }

    fn optimised(&mut self) -> impl Iterator<Item = &mut dyn Network> {
        let critics = self.critics.all.iter_mut().map(|critic| &mut *critic.network);
        [self.policy.first()].into_iter().chain(critics)
    }

    /// Everything but the policy's weights, and whether all of it is finite.
    pub fn save(&mut self) -> Result<(stored::Networks, bool)> {
        let states: Vec<_> = self.optimised().map(|own| own.state()).collect::<Result<_>>()?;
        let policy = self.target_policy.iter_mut().map(|own| own.first().weights());
        let critics = self.critics.all.iter_mut().map(|critic| critic.target.weights());
        let targets =
            policy.chain(critics).map(|weights| weights.map(Into::into)).collect::<Result<_>>()?;
        let judges = self.judges()?;
        let finite = states.iter().all(|state| all_finite(&state.second_moments))
            && judges.critics.iter().all(|weights| all_finite(&weights.0));
        let optimisers = states.into_iter().map(Into::into).collect();
        Ok((stored::Networks { judges, targets, optimisers }, finite))
    }

    pub fn restore(&mut self, policy: &[f32], saved: stored::Networks) -> Result<()> {
        self.adopt(policy, &saved.judges)?;
        self.temperature.0 = saved.judges.temperature;
        let mut targets = saved.targets.iter();
        for (own, weights) in self.target_policy.iter_mut().zip(&mut targets) {
            own.set_weights(&weights.0)?;
        }
        for (critic, weights) in self.critics.all.iter_mut().zip(targets) {
            critic.target.set_weights(&weights.0)?;
        }
        self.optimised()
            .zip(saved.optimisers)
            .try_for_each(|(own, state)| own.set_state(&state.into()))
    }
}
