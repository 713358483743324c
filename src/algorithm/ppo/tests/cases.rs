//! Models that between them use every option, and a batch of samples for each.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::reference::Reference;
use crate::algorithm::ppo::actor_critic::ActorCritic;
use crate::algorithm::ppo::loss::Objective;
use crate::algorithm::ppo::rollout::Rollout;
use crate::config::Config;
use crate::env::{ActionSpace, ObservationSpace, Observations, Outcome, Spec};
use crate::math::distribution::mask;
use crate::math::random::{Purpose, stream};
use crate::nn::{self, initial_weights};
use crate::policy::Model;

pub struct Case {
    pub name: String,
    pub config: Config,
    pub model: Model,
    pub weights: Vec<f32>,
    pub objective: Objective,
    pub envs: usize,
    pub steps: usize,
}

pub fn cases() -> Vec<Case> {
    let one = ActionSpace::symmetric(1, 2.0);
    let uneven = ActionSpace::Continuous {
        low: vec![-1.0, 0.0, f32::NEG_INFINITY],
        high: vec![3.0, 0.5, 1.0],
    };
    let choices = ActionSpace::MultiDiscrete(vec![3, 1, 5]);
    let everything = "{hidden: [19, 9], shared: true, layer_norm: true, activation: leaky_relu, \
                      squash: true, std: state, init_std: 0.7, value_scale: 3}";
    let table = [
        ("{hidden: [17, 5]}", 3, one.clone(), false, (1, 1)),
        ("{hidden: [7], activation: relu, init_std: 2}", 2, one.clone(), false, (151, 2)),
        ("{hidden: [70, 81, 3], activation: relu}", 20, ActionSpace::Discrete(2), false, (2, 4)),
        ("{hidden: [], squash: true}", 9, uneven.clone(), false, (3, 7)),
        ("{hidden: [], shared: true}", 2, ActionSpace::Discrete(19), true, (5, 3)),
        (everything, 5, uneven.clone(), false, (7, 5)),
        ("{hidden: [33, 6], layer_norm: true, std: state}", 4, uneven, false, (4, 4)),
        ("{hidden: [12], layer_norm: true, activation: relu}", 4, choices.clone(), false, (6, 3)),
        (
            "{hidden: [8, 8], activation: leaky_relu, shared: true, std: state}",
            6,
            choices,
            true,
            (9, 3),
        ),
        ("{hidden: [10], value_scale: 5}", 1, ActionSpace::MultiBinary(4), true, (2, 9)),
        (
            "{hidden: [13, 4], activation: silu, critic: {hidden: [5], layer_norm: true}}",
            12,
            ActionSpace::Discrete(3),
            false,
            (50, 2),
        ),
    ];
    let case =
        |(index, (model, inputs, action, masked, (envs, steps))): (usize, (&str, _, _, _, _))| {
            let config = Config::default().with(&[format!("model={model}")]).unwrap();
            let spec = Spec::new(ObservationSpace::Vector(inputs), action, masked);
            let (name, model) =
                (format!("{model} on {:?}", spec.action), Model::actor_critic(&config, &spec));
            let mut random = stream(index as u64, 1, Purpose::Weights);
            let mut weights = initial_weights(&model.architecture, index as u64);
            weights.iter_mut().for_each(|weight| *weight += random.random_range(-0.2..0.2));
            let objective = Objective {
                clip: 0.2,
                value_clip: (index % 2 == 1).then_some(0.2),
                value_coef: 0.4,
                entropy_coef: 0.05,
                kl_coef: if index % 3 == 0 { 0.0 } else { 0.7 },
                advantage_mean: 0.1,
                advantage_scale: 1.3,
            };
            Case { name, config, model, weights, objective, envs, steps }
        };
    table.into_iter().enumerate().map(case).collect()
}

impl Case {
    pub fn reference(&self) -> Reference<'_> {
        let weights = nn::reference::widened(&self.weights);
        let network = nn::reference::Reference::new(&self.model.architecture, weights);
        Reference { network, model: &self.model, keys: &self.config.model }
    }

    /// Acts on random observations and loads them. Gives the rollout and the policy's outputs.
    pub fn collect(&self, backend: &mut dyn ActorCritic) -> (Rollout, Vec<f32>) {
        let (spec, distribution) = (&self.model.spec, self.model.spec.action.distribution());
        let (inputs, mut random) =
            (self.model.architecture.inputs(), stream(0, 0, Purpose::Actions));
        let (mut rollout, mut all_outputs) = (Rollout::new(spec.observation, self.envs), vec![]);
        backend.network().set_weights(&self.weights).unwrap();
        backend.begin_rollout();
        for step in 0..=self.steps {
            let seen = (0..self.envs * inputs).map(|_| random.random_range(-1.5..1.5));
            let seen = Observations::Floats(seen.collect());
            if step == self.steps {
                rollout
                    .bootstraps
                    .extend((rollout.samples() - self.envs..rollout.samples()).map(|i| i as u32));
                rollout.bootstrap_observations = seen;
                break;
            }
            let (starts, mut outputs) =
                (vec![step == 0; self.envs], vec![f32::NAN; self.envs * distribution.outputs()]);
            backend.act(&seen, &starts, &mut outputs).unwrap();
            all_outputs.extend(&outputs);
            rollout.observations.extend(&seen, 0..seen.len());
            rollout.starts.extend(starts);
            for row in outputs.chunks_mut(distribution.outputs()) {
                // The choices of every masked case begin at, or span, these entries.
                let always = |i: usize| i.is_multiple_of(2) || i == 3;
                let allowed: Vec<bool> =
                    (0..spec.mask_width()).map(|i| always(i) || random.random_bool(0.4)).collect();
                mask(row, &allowed);
                let mut action = vec![0.0; distribution.width()];
                rollout.log_probs.push(distribution.sample(row, &mut random, &mut action));
                rollout.actions.extend(action);
                rollout.masks.extend(allowed);
                rollout.outcomes.push(Outcome::Running);
            }
        }
        // As if the policy had moved on since, so that some ratios are clipped on each side.
        rollout
            .log_probs
            .iter_mut()
            .for_each(|log_prob| *log_prob += random.random_range(-0.4..0.4));
        backend.load(&mut rollout).unwrap();
        (rollout, all_outputs)
    }

    /// Adds targets and an order, and begins an epoch.
    pub fn begin_epoch(&self, backend: &mut dyn ActorCritic, rollout: &mut Rollout) {
        let mut random = stream(0, 0, Purpose::Shuffle);
        for sample in 0..rollout.samples() {
            rollout.advantages.push(random.random_range(-1.0..1.0));
            rollout.returns.push(random.random_range(-1.0..1.0));
            rollout.values[sample] += random.random_range(-0.4..0.4);
            rollout.order.push(sample as u32);
        }
        rollout.order.shuffle(&mut random);
        backend.begin_epoch(rollout).unwrap();
    }
}
