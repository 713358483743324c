//! An algorithm's networks on a backend, with its losses compiled.

use std::collections::BTreeMap;

use rand::RngExt;
use rand_distr::StandardNormal;

use super::method::{Losses, Named, Networks, POLICY, Step, ends, method};
use super::projection;
use super::scales::Scales;
use super::stored::{self, Weights};
use super::transitions::{Transitions, fields, scalars};
use crate::algorithm::imitation::Imitation;
use crate::config::Config;
use crate::data::Steps;
use crate::env::goals::GoalPart;
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::graph::{Goals, Graph};
use crate::nn::{self, Adam, Executor, Feed, Placement, ProgramId};
use crate::policy::normalizer::Frozen;
use crate::policy::{Model, Normalizer};
use crate::replay::{Minibatch, Replay, Returns};
use crate::{Error, Result};

pub(super) const ADAM_EPSILON: f32 = 1e-8;

pub(super) struct Updater {
    pub executor: Box<dyn Executor>,
    pub networks: Networks,
    /// The first also gives the TD errors as its output.
    steps: Vec<CompiledStep>,
    /// It gives them and learns nothing.
    td_errors: ProgramId,
    returns: Returns,
    goals: Vec<GoalPart>,
    normalizer: Option<Frozen>,
    pub batch: Minibatch,
    /// The steps of a run's data that are to follow those of `batch`.
    pub from_data: Minibatch,
    /// The units of the actions in both.
    units: Vec<(f32, f32)>,
    /// The share of the learning rate in each step after the first, which is the critics'.
    pub pace: f32,
    noise: Vec<f32>,
    noise_width: usize,
    scalars: [f32; 6],
}

struct CompiledStep {
    program: ProgramId,
    networks: Vec<usize>,
    every: usize,
    metrics: Vec<&'static str>,
    /// How many samples its sums cover.
    samples: usize,
}

impl Updater {
    /// With the initial weights.
    pub fn new(config: &Config, model: &Model, placement: Placement) -> Result<Self> {
        let networks = Networks::of(config, model);
        let named = Vec::from_iter(networks.0.iter().map(|named| (&*named.name, &named.network)));
        let mut executor = nn::open(&Vec::from_iter(named.iter().map(|pair| pair.1)), placement)?;
        let (graph, ends) = (Graph::new(model.network.frame_stack.clone()), ends(config));
        let batch = Transitions::new(&graph, named, model, ends);
        let (Losses { td_error, steps }, mut compiled) =
            ((method(config).losses)(config, &batch), vec![]);
        for Step { mut loss, networks: names, every, metrics } in steps {
            if config.starts_from_data() && names.contains(&POLICY) {
                let policy = batch.call(POLICY, &[batch.observation]);
                loss = loss
                    + batch.imitation
                        * Imitation::new(model, &policy, batch.action, batch.allowed).loss;
            }
            let networks = Vec::from_iter(names.iter().map(|name| networks.index(name)));
            let (metrics, sums) = metrics.into_iter().unzip();
            let output = compiled.is_empty().then_some(td_error);
            let goals = Goals { output, sums, loss: Some((loss, networks.clone())), acts: false };
            let program = executor.compile(&graph.program(goals))?;
            compiled.push(CompiledStep { program, networks, every, metrics, samples: 0 });
        }
        let (n_step, gamma) =
            (config.replay.n_step, config.replay_discount().expect("it learns values") as f32);
        let mut updater = Self {
            td_errors: executor.compile(&td_error.program())?,
            noise_width: batch.noise_width.get(),
            executor,
            networks,
            steps: compiled,
            returns: Returns { n_step, gamma, factor: 1.0, ends },
            goals: model.spec.goal_elements(),
            normalizer: None,
            batch: Minibatch::new(model.spec.observation),
            from_data: Minibatch::new(model.spec.observation),
            units: model.rule.units_of_parameters(),
            pace: 1.0,
            noise: vec![],
            scalars: [0.0; 6],
        };
        for index in updater.networks.learnt() {
            let seed = stream(config.seed, index, Purpose::Critics).random();
            let seed = if index == 0 { config.seed } else { seed };
            let Named { network, projection, .. } = &updater.networks.0[index];
            let mut weights = model.traced.initial_weights(network, seed);
            if let Some(projection) = projection {
                projection.apply(&mut weights);
            }
            updater.set_weights(index, &weights)?;
        }
        Ok(updater)
    }

    /// Its target gets them too.
    pub fn set_weights(&mut self, network: usize, weights: &[f32]) -> Result<()> {
        if let Some((update, _)) = self.networks.0[network].target {
            self.executor.set_weights(update.target, weights)?;
        }
        self.executor.set_weights(network, weights)
    }

    pub fn set_normalizer(&mut self, normalizer: Option<&Normalizer>, model: &Model) -> Result<()> {
        let Some(normalizer) = normalizer else { return Ok(()) };
        self.normalizer =
            normalizer.freeze(model.spec.observation, model.network.frame_stack.frames);
        normalizer.scale_pixels(&model.spec, &mut *self.executor)
    }

    /// Makes the steps that `batch` has chosen what the networks see.
    pub fn load(&mut self, replay: &Replay, scales: Scales, random: &mut Stream) -> Result<()> {
        self.load_both(replay, None, scales, random)
    }

    /// Those steps, and after them the ones that `from_data` has chosen, which are imitated with this weight.
    pub fn load_both(
        &mut self,
        replay: &Replay,
        data: Option<(&Steps, f32)>,
        scales: Scales,
        random: &mut Stream,
    ) -> Result<()> {
        let Self { returns, batch, from_data, .. } = self;
        returns.factor = scales.reward_factor;
        replay.fill(returns, batch);
        replay.replace_goals(&self.goals, batch);
        if let Some((data, weight)) = data {
            batch.imitation.clear();
            batch.imitation.resize(batch.len(), 0.0);
            data.fill(returns, &self.units, from_data);
            batch.append(from_data);
            batch.imitation.resize(batch.len(), weight);
        }
        self.normalize_and_upload(scales, random)
    }

    /// Where `batch` has chosen among the data's steps.
    pub fn load_data(&mut self, data: &Steps, scales: Scales, random: &mut Stream) -> Result<()> {
        self.returns.factor = scales.reward_factor;
        data.fill(&self.returns, &self.units, &mut self.batch);
        self.batch.weights.resize(self.batch.len(), 1.0);
        self.normalize_and_upload(scales, random)
    }

    fn normalize_and_upload(&mut self, scales: Scales, random: &mut Stream) -> Result<()> {
        if let Some(normalizer) = &self.normalizer {
            normalizer.apply(&mut self.batch.observations, 0);
            normalizer.apply(&mut self.batch.next_observations, 0);
        }
        self.upload(scales, random)
    }

    /// Of `batch` as it is, with new noise.
    pub fn upload(&mut self, scales: Scales, random: &mut Stream) -> Result<()> {
        self.scalars = scalars(scales);
        self.noise.resize(self.batch.len() * self.noise_width, 0.0);
        self.noise.fill_with(|| random.sample(StandardNormal));
        let fields = fields(&self.batch, &self.noise);
        self.executor.upload(&fields, 0..fields.len())
    }

    fn run(&mut self, program: ProgramId) -> Result<()> {
        let fields = fields(&self.batch, &self.noise);
        let feed = Feed::resident(&fields, self.batch.len());
        self.executor.run(program, &Feed { scalars: &self.scalars, ..feed })
    }

    /// Of the batch that is loaded.
    pub fn td_errors(&mut self) -> Result<&[f32]> {
        self.run(self.td_errors)?;
        self.executor.take_output(self.td_errors)
    }

    /// Learns from the batch that is loaded, and reads nothing back. `number` counts from 1.
    pub fn update(&mut self, number: u64, adam: &Adam) -> Result<()> {
        for step in 0..self.steps.len() {
            let pace = if step == 0 { 1.0 } else { self.pace };
            if pace == 0.0 || !number.is_multiple_of(self.steps[step].every as u64) {
                continue;
            }
            let adam = &Adam { lr: pace * adam.lr, ..*adam };
            self.run(self.steps[step].program)?;
            self.steps[step].samples += self.batch.len();
            for &network in &self.steps[step].networks {
                let target = self.networks.0[network].target;
                let due = target.filter(|&(_, every)| number.is_multiple_of(every));
                self.executor.step(network, adam, due.map(|(update, _)| update))?;
            }
        }
        if number.is_multiple_of(projection::EVERY) {
            self.project()?;
        }
        Ok(())
    }

    fn project(&mut self) -> Result<()> {
        for (index, named) in self.networks.0.iter().enumerate() {
            if let Some(projection) = &named.projection {
                let mut weights = self.executor.weights(index)?;
                projection.apply(&mut weights);
                self.executor.set_weights(index, &weights)?;
            }
        }
        Ok(())
    }

    /// Gives the TD errors of the updates since the last call, and shows each metric's sum and
    /// number of samples to `report`.
    pub fn take_results(
        &mut self,
        mut report: impl FnMut(&'static str, f64, usize),
    ) -> Result<&[f32]> {
        for step in self.steps.iter_mut().filter(|step| step.samples > 0) {
            let (sums, samples) =
                (self.executor.take_sums(step.program)?, std::mem::take(&mut step.samples));
            step.metrics.iter().zip(sums).for_each(|(name, &sum)| report(name, sum, samples));
        }
        self.executor.take_output(self.steps[0].program)
    }

    /// All but the policy's weights.
    pub fn save(&mut self) -> Result<BTreeMap<String, stored::Network>> {
        let (executor, mut saved) = (&mut self.executor, BTreeMap::new());
        for (index, Named { name, is_target, .. }) in self.networks.0.iter().enumerate() {
            let weights = (index > 0).then(|| executor.weights(index)).transpose()?.map(Weights);
            let optimiser = (!is_target).then(|| executor.optimiser(index)).transpose()?;
            saved.insert(
                name.clone(),
                stored::Network { weights, optimiser: optimiser.map(Into::into) },
            );
        }
        Ok(saved)
    }

    /// With `weights_only`, the optimisers stay as they are, and each target becomes its network.
    pub fn restore(
        &mut self,
        policy: &[f32],
        mut saved: BTreeMap<String, stored::Network>,
        weights_only: bool,
    ) -> Result<()> {
        for index in 0..self.networks.0.len() {
            let Named { name, network, is_target, .. } = &self.networks.0[index];
            let stored::Network { weights, optimiser } = saved.remove(name).unwrap_or_default();
            let weights = weights.as_ref().map_or(policy, |weights| &weights.0);
            if weights.len() != network.parameters() {
                let problem = format!("the checkpoint's `{name}` does not fit this run's model");
                return Err(Error::input(problem));
            }
            if !(weights_only && *is_target) {
                self.set_weights(index, weights)?;
            }
            if let Some(state) = optimiser.filter(|_| !weights_only) {
                self.executor.set_optimiser(index, &state.into())?;
            }
        }
        Ok(())
    }
}
