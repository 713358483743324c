//! Models that between them use every option, and a batch of samples for each.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::reference::Reference;
use crate::algorithm::ppo::advantage::Standard;
use crate::algorithm::ppo::learn::Learner;
use crate::algorithm::ppo::rollout::{ESTIMATED, Rollout};
use crate::config::Config;
use crate::env::{ActionSpace, ObservationSpace, Observations, Outcome, Spec};
use crate::math::random::{Purpose, stream};
use crate::nn::Placement;
use crate::nn::initial_weights;
use crate::nn::reference::widened;
use crate::nn::tests::placements;
use crate::policy::{Actor, Model};
use crate::workers::Recorder;

pub const ADVANTAGES: Standard = Standard { mean: 0.1, scale: 1.3 };
pub const KL_COEF: f32 = 0.7;

pub struct Case {
    pub name: String,
    pub config: Config,
    pub model: Model,
    pub weights: Vec<f32>,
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
    let mixed =
        ActionSpace::Mixed { low: vec![-1.0, 0.0], high: vec![3.0, 0.5], counts: vec![2, 3] };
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
        ("{hidden: [9]}", 3, mixed.clone(), true, (6, 3)),
        (everything, 4, mixed, false, (5, 4)),
    ];
    let case = |(index, (model, inputs, action, masked, size)): (usize, (&str, _, _, _, _))| {
        let value_clip = if index % 2 == 1 { "0.2" } else { "null" };
        let penalty = if index % 3 == 0 { "" } else { "target_kl: 0.1, kl_mode: penalty" };
        let keys = format!(
            "{{model: {model}, ppo: {{value_clip: {value_clip}, value_coef: 0.4, entropy: 0.05, {penalty}}}}}"
        );
        Case::new(
            &keys,
            &Spec::new(ObservationSpace::Vector(inputs), action, masked),
            size,
            index as u64,
        )
    };
    table.into_iter().enumerate().map(case).collect()
}

impl Case {
    pub fn new(keys: &str, spec: &Spec, (envs, steps): (usize, usize), seed: u64) -> Self {
        let mut config = Config::from_yaml(keys).unwrap();
        (config.workers.envs, config.workers.rollout) = (envs, steps);
        let (model, mut random) = (
            Model::actor_critic(&config, spec, &Default::default()),
            stream(seed, 1, Purpose::Weights),
        );
        let mut weights = initial_weights(&model.network, seed);
        let spread = if spec.observation.has_pixels() { 0.05 } else { 0.2 };
        weights.iter_mut().for_each(|weight| *weight += random.random_range(-spread..spread));
        Self { name: format!("{keys} on {:?}", spec.action), config, model, weights, envs, steps }
    }

    pub fn reference(&self) -> Reference<'_> {
        Reference { weights: widened(&self.weights), model: &self.model, config: &self.config }
    }

    /// Every backend that can run here, and the native one beside Python.
    pub fn placements() -> impl Iterator<Item = Placement> {
        placements().into_iter().chain([Placement { beside_python: true, ..placements()[0] }])
    }

    pub fn learners(&self) -> impl Iterator<Item = Learner> {
        Self::placements().map(|placement| self.learner(placement))
    }

    pub fn learner(&self, placement: Placement) -> Learner {
        let mut learner =
            Learner::new(0, &self.config, &self.model, placement, Default::default()).unwrap();
        learner.runner.executor.set_weights(0, &self.weights).unwrap();
        learner.kl_coef = KL_COEF;
        learner
    }

    /// Acts on random observations, and estimates their values. The last environment starts another
    /// episode at step 3. Gives the parameters of each action's distribution.
    pub fn collect(&self, learner: &mut Learner) -> Vec<f32> {
        let (spec, mut random) = (&self.model.spec, stream(0, 0, Purpose::Actions));
        let (mut actor, mut parameters) = (Actor::new(spec, &self.model, self.envs), vec![]);
        let Learner { runner, rollout, .. } = learner;
        // The first step has to clear it.
        actor.memory = vec![0.5; self.envs * runner.memory];
        for step in 0..=self.steps {
            let state = &mut actor.state;
            match &mut state.context.frame_stacks {
                Observations::Floats(values) => values.fill_with(|| random.random_range(-1.5..1.5)),
                Observations::Bytes(bytes) => bytes.fill_with(|| random.random()),
            }
            if step == self.steps {
                break;
            }
            state.starts =
                (0..self.envs).map(|env| step == 0 || (step, env) == (3, self.envs - 1)).collect();
            // The choices of every masked case begin at, or span, these entries.
            let always = |i: usize| i.is_multiple_of(2) || i == 3;
            state.masks = (0..state.masks.len())
                .map(|i| always(i % spec.mask_width()) || random.random_bool(0.4))
                .collect();
            let width = runner.parameters + usize::from(runner.gives_values) + runner.memory;
            let (count, rows) = (
                runner.parameters,
                runner.run(&state.context.frame_stacks, &state.starts, &actor.memory).unwrap(),
            );
            parameters.extend(rows.chunks(width).flat_map(|row| &row[..count]));
            actor.act(runner, Some(&mut random)).unwrap();
            rollout.acted(&actor);
        }
        (rollout.outcomes, rollout.rewards) =
            (vec![Outcome::Running; rollout.samples()], vec![0.0; rollout.samples()]);
        rollout.finish(&actor);
        learner.estimate().unwrap();
        parameters
    }

    /// Adds targets and an order, as if the policy had moved on since, so that some ratios and values
    /// are clipped on each side.
    pub fn begin_epoch(&self, learner: &mut Learner) {
        let (rollout, mut random): (&mut Rollout, _) =
            (&mut learner.rollout, stream(0, 0, Purpose::Shuffle));
        for sample in 0..rollout.samples() {
            (rollout.advantages[sample], rollout.returns[sample]) =
                (random.random_range(-1.0..1.0), random.random_range(-1.0..1.0));
            rollout.values[sample] += random.random_range(-0.4..0.4);
            rollout.log_probs[sample] += random.random_range(-0.4..0.4);
            rollout.order.push(sample as u32);
        }
        rollout.order.shuffle(&mut random);
        learner.runner.executor.upload(&rollout.fields(), 0..ESTIMATED.end).unwrap();
    }
}
