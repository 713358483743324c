//! A policy's network, learning from batches of recorded steps.

use std::ops::Range;
use std::sync::Arc;

use rand::RngExt;

use super::loss::Imitation;
use crate::Result;
use crate::data::Data;
use crate::math::random::Stream;
use crate::nn::graph::{Goals, Graph};
use crate::nn::{self, Adam, Executor, Feed, Field, Placement, ProgramId, Rows};
use crate::policy::normalizer::Frozen;
use crate::policy::{MEMORY, Model, OBSERVATION, Policy, STARTS};
use crate::replay::{Minibatch, Replay, Returns};
use crate::workers::Plan;

const ADAM_EPSILON: f32 = 1e-8;
/// An LSTM learns from at least so many sequences at once, each of up to so many steps.
const LEAST_SEQUENCES: usize = 8;
const SEQUENCE: u64 = 64;

pub(in crate::algorithm) struct Cloner {
    pub executor: Box<dyn Executor>,
    /// Whether it also fits the deviations of the policy's numbers.
    pub fits_deviation: bool,
    program: ProgramId,
    model: Arc<Model>,
    data: Arc<Data>,
    samples: usize,
    units: Vec<(f32, f32)>,
    normalizer: Option<Frozen>,
    batch: Minibatch,
    /// For an LSTM, the batch's sequences, and each of its rows in turn. Each starts from a state of zeros.
    sequences: Vec<Range<usize>>,
    rows: Vec<u32>,
    zeros: Vec<f32>,
    /// How many samples the loss's sum covers.
    unread: usize,
}

impl Cloner {
    /// For batches of so many `samples`. No deviation is to be less than `noise`.
    pub fn new(
        plan @ Plan { config, model, .. }: &Plan,
        samples: usize,
        noise: f64,
    ) -> Result<Self> {
        let (spec, graph) = (&model.spec, Graph::new(model.network.frame_stack.clone()));
        let memory = graph.input(MEMORY, model.memory_width(false));
        let policy =
            model.call(&graph, graph.observation(OBSERVATION), graph.input(STARTS, 1), memory);
        let allowed = spec.masked.then(|| graph.input(3, spec.mask_width()));
        let imitation = Imitation::new(
            model,
            &policy,
            graph.input(4, spec.action.distribution().width()),
            allowed,
        );
        let loss = imitation.loss + graph.scalar(0) * imitation.of_deviation(noise as f32);
        let goals =
            Goals { sums: vec![imitation.loss], loss: Some((loss, vec![0])), ..Goals::default() };

        let device = config.parsed_devices()?[0];
        plan.prepare(&[device])?;
        let mut executor =
            nn::open(&[&model.network], Placement { is_sharded: true, ..plan.placement(device) })?;
        Ok(Self {
            program: executor.compile(&graph.program(goals))?,
            executor,
            fits_deviation: true,
            model: model.clone(),
            data: plan.data.clone().expect("there is data to clone"),
            samples,
            units: model.rule.units_of_parameters(),
            normalizer: None,
            batch: Minibatch::new(spec.observation),
            sequences: vec![],
            rows: vec![],
            zeros: vec![],
            unread: 0,
        })
    }

    pub fn load(&mut self, Policy { weights, normalizer, .. }: &Policy) -> Result<()> {
        let Model { spec, network, .. } = &*self.model;
        if let Some(normalizer) = normalizer {
            self.normalizer = normalizer.freeze(spec.observation, network.frame_stack.frames);
            normalizer.scale_pixels(spec, &mut *self.executor)?;
        }
        self.executor.set_weights(0, weights)
    }

    /// Samples a batch, and learns from it.
    pub fn update(&mut self, lr: f64, random: &mut Stream) -> Result<()> {
        let Self { batch, sequences, rows, zeros, .. } = self;
        let (data, memory) = (&self.data.steps, self.model.memory_width(false));
        batch.steps.clear();
        sequences.clear();
        if memory == 0 {
            batch.steps.resize_with(self.samples, || data.replay.any_step(random));
        }
        while batch.len() < self.samples || memory > 0 && sequences.len() < LEAST_SEQUENCES {
            let first = batch.len();
            batch.steps.extend(sequence(&data.replay, random));
            sequences.push(first..batch.len());
        }
        sequences.sort_unstable_by_key(|part| (std::cmp::Reverse(part.len()), part.start));
        data.fill(&Returns::RAW, &self.units, batch);
        self.normalizer.iter().for_each(|normalizer| normalizer.apply(&mut batch.observations, 0));
        self.unread += batch.len();

        rows.extend(rows.len() as u32..batch.len() as u32);
        zeros.resize(batch.len() * memory.max(1), 0.0);
        let fields = [
            (&batch.observations).into(),
            Field::Floats(&zeros[..batch.len()]),
            Field::Floats(&zeros[..batch.len() * memory]),
            Field::Flags(&batch.masks),
            Field::Floats(&batch.actions),
        ];
        let mut feed =
            Feed { scalars: &[self.fits_deviation.into()], ..Feed::new(&fields, batch.len()) };
        if memory > 0 {
            feed.rows = Rows::Sequences { rows: &rows[..batch.len()], parts: sequences };
        }
        self.executor.run(self.program, &feed)?;
        self.executor.step(
            0,
            &Adam { lr: lr as f32, epsilon: ADAM_EPSILON, max_grad_norm: None },
            None,
        )
    }

    /// The sum of the losses since the last call, and how many those are.
    pub fn take_loss(&mut self) -> Result<(f64, usize)> {
        Ok((self.executor.take_sums(self.program)?[0], std::mem::take(&mut self.unread)))
    }
}

/// Steps that follow each other, around any one. They begin with their episode if that is near.
fn sequence(replay: &Replay, random: &mut Stream) -> impl Iterator<Item = u64> {
    let step = replay.any_step(random);
    let before =
        (step.saturating_sub(SEQUENCE)..step).rev().take_while(|&at| replay.can_draw(at)).count()
            as u64;
    let first = step - if before < SEQUENCE { before } else { random.random_range(0..SEQUENCE) };
    (first..first + SEQUENCE).take_while(|&at| replay.can_draw(at))
}
