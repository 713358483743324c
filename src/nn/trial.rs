//! A program with random weights and inputs, which holds a backend to the reference.

use std::ops::Range;

use rand::RngExt;

use super::executor::{Executor, Feed, Field, Rows};
use super::graph::op::{LayerKind, Op};
use super::graph::{Network, PixelScale, Program};
use super::init::initial_weights;
use super::reference::{Reference, Values, widened};
use crate::Result;
use crate::math::random::{Purpose, Stream, stream};

/// A field's numbers.
#[derive(Clone)]
pub(crate) enum Data {
    Floats(Vec<f32>),
    Flags(Vec<bool>),
    Bytes(Vec<u8>),
}

#[derive(Clone)]
pub(crate) struct Trial {
    pub networks: Vec<Network>,
    pub program: Program,
    pub weights: Vec<Vec<f32>>,
    pub pixel_scales: Vec<PixelScale>,
    pub data: Vec<Data>,
    pub scalars: Vec<f32>,
    /// Every row, last first.
    rows: Vec<u32>,
    /// Parts of those, or else none.
    sequences: Vec<Range<usize>>,
}

/// What a program gives.
#[derive(Debug, PartialEq)]
pub(crate) struct Answers {
    /// Its output, row by row, and then its sums.
    pub results: Vec<f32>,
    /// That of each network that learns.
    pub gradients: Vec<Vec<f32>>,
}

impl Trial {
    /// A program with an LSTM and no output gets sequences of up to five rows.
    pub fn new(networks: Vec<Network>, program: Program, rows: usize, seed: u64) -> Self {
        let mut random = stream(seed, 1, Purpose::Weights);
        let weights = networks.iter().map(|network| random_weights(network, &mut random)).collect();
        let data = random_data(&program, &networks[0], rows, &mut random);
        // Each channel has its own, and a clip that some pixels reach.
        let mut pixel_scales = networks[0].frame_stack.pixel_scales();
        for PixelScale { channels, clip } in &mut pixel_scales {
            channels.fill_with(|| {
                (random.random_range(50.0..150.0), random.random_range(0.004..0.008))
            });
            *clip = 0.7;
        }
        let (mut sequences, mut first) = (vec![], 0);
        while first < rows && program.output.is_none() && networks[0].lstm_units().is_some() {
            let end = rows.min(first + 5 - sequences.len() % 3);
            sequences.push(std::mem::replace(&mut first, end)..end);
        }
        sequences.sort_by_key(|part| std::cmp::Reverse(part.len()));
        let (scalars, rows) = (vec![0.7, -1.3, 0.2], (0..rows as u32).rev().collect());
        Self { networks, program, weights, pixel_scales, data, scalars, rows, sequences }
    }

    pub fn with_feed<T>(&self, work: impl FnOnce(&Feed) -> T) -> T {
        let fields = Vec::from_iter(self.data.iter().map(|data| match data {
            Data::Floats(values) => Field::Floats(values),
            Data::Flags(flags) => Field::Flags(flags),
            Data::Bytes(bytes) => Field::Bytes(bytes),
        }));
        let rows = match &self.sequences[..] {
            [] => Rows::Chosen(&self.rows),
            parts => Rows::Sequences { rows: &self.rows, parts },
        };
        work(&Feed { fields: &fields, rows, scalars: &self.scalars, is_resident: false })
    }

    /// Gives an executor of its networks its weights.
    pub fn load(&self, executor: &mut dyn Executor) -> Result<()> {
        executor.set_pixel_scales(&self.pixel_scales)?;
        self.weights
            .iter()
            .enumerate()
            .try_for_each(|(network, weights)| executor.set_weights(network, weights))
    }

    /// With the weights that `executor` has.
    pub fn run(&self, executor: &mut dyn Executor) -> Result<Answers> {
        let program = executor.compile(&self.program)?;
        self.with_feed(|feed| executor.run(program, feed))?;
        let mut results = executor.take_output(program)?.to_vec();
        results.extend(executor.take_sums(program)?.iter().map(|&sum| sum as f32));
        let gradients = self.program.learners.iter().map(|&network| executor.gradient(network));
        Ok(Answers { results, gradients: gradients.collect::<Result<_>>()? })
    }

    fn values(&self, weights: Vec<Vec<f64>>, frozen: Option<&Values>) -> Values {
        let Self { networks, pixel_scales, program, .. } = self;
        self.with_feed(|feed| {
            Reference { networks, weights, pixel_scales, program, feed }.values(frozen)
        })
    }

    fn wide_weights(&self) -> Vec<Vec<f64>> {
        self.weights.iter().map(|weights| widened(weights)).collect()
    }

    /// The right [`Answers::results`].
    pub fn results(&self) -> Vec<f64> {
        let values = self.values(self.wide_weights(), None);
        let sums = self.program.sums.iter().map(|&id| values.sum(id));
        self.program.output.iter().flat_map(|&id| values.of(id)).chain(sums).collect()
    }

    /// Each tensor that gets a gradient, as an index into [`Answers::gradients`] and a range of that.
    pub fn tensors(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let learners = self.program.learners.iter().enumerate();
        learners.flat_map(|(index, &network)| {
            self.networks[network]
                .tensors
                .iter()
                .filter(|tensor| !tensor.is_frozen)
                .map(move |tensor| (index, tensor.range.clone()))
        })
    }

    /// The loss's derivative along a random direction within each of its [tensors](Self::tensors), by finite
    /// differences.
    pub fn differences(&self) -> Vec<Difference> {
        const STEP: f64 = 1e-8;
        let (mut random, frozen) =
            (stream(0, 0, Purpose::Weights), self.values(self.wide_weights(), None));
        let difference = |(learner, range): (usize, Range<usize>)| {
            let signs =
                Vec::from_iter(range.clone().map(|_| if random.random() { 1.0 } else { -1.0 }));
            let [above, below] = [STEP, -STEP].map(|step| {
                let mut weights = self.wide_weights();
                let nudged = weights[self.program.learners[learner]][range.clone()].iter_mut();
                nudged.zip(&signs).for_each(|(weight, sign)| *weight += sign * step);
                self.values(weights, Some(&frozen)).sum(self.program.loss.expect("it has learners"))
            });
            Difference {
                learner,
                range,
                signs,
                derivative: (above - below) / (2.0 * STEP * self.rows.len() as f64),
            }
        };
        self.tensors().map(difference).collect()
    }
}

#[derive(Debug)]
pub(crate) struct Difference {
    learner: usize,
    pub range: Range<usize>,
    signs: Vec<f64>,
    derivative: f64,
}

impl Difference {
    /// How far these gradients are from it, relative to their norm in its tensor.
    pub fn error(&self, gradients: &[Vec<f32>]) -> f64 {
        /// Rounding leaves about a thousandth of this where the right gradient is zero.
        const LEAST_NORM: f64 = 1e-2;
        let gradient = widened(&gradients[self.learner][self.range.clone()]);
        let claimed: f64 = gradient.iter().zip(&self.signs).map(|(g, sign)| g * sign).sum();
        (claimed - self.derivative).abs()
            / gradient.iter().map(|g| g * g).sum::<f64>().sqrt().max(LEAST_NORM)
    }
}

/// No bias or gain may be at a value that hides a mistake, nor a head close to zero.
fn random_weights(network: &Network, random: &mut Stream) -> Vec<f32> {
    let mut weights = initial_weights(network, random.random());
    for tensor in &network.tensors {
        let values = &mut weights[tensor.range.clone()];
        if tensor.shape.len() == 1 || values.iter().all(|weight| weight.abs() < 0.02) {
            values.iter_mut().for_each(|weight| *weight += random.random_range(-0.3..0.3));
        }
    }
    weights
}

/// What an LSTM reads as its starts is flags, and every other input is floats.
fn random_data(
    program: &Program,
    network: &Network,
    rows: usize,
    random: &mut Stream,
) -> Vec<Data> {
    let (frame_stack, mut data) = (&network.frame_stack, vec![]);
    let is_starts = |id| {
        program.nodes.iter().any(|node| node.is_layer(LayerKind::Lstm) && node.inputs[3] == id)
    };
    let floats = |count: usize, random: &mut Stream| {
        Vec::from_iter((0..count).map(|_| random.random_range(-2.0f32..2.0)))
    };
    for (id, node) in program.nodes.iter().enumerate() {
        let (field, new) = match node.op {
            Op::Input(field) if is_starts(id) => {
                (field, Data::Flags((0..rows).map(|row| row % 7 == 3).collect()))
            }
            Op::Input(field) => (field, Data::Floats(floats(rows * node.width(), random))),
            Op::Observation { field, count } if frame_stack.space.has_pixels() => {
                let mut bytes = Vec::from_iter(
                    (0..rows * count * frame_stack.width()).map(|_| random.random::<u8>()),
                );
                for frame in bytes.chunks_mut(frame_stack.space.size()) {
                    let numbers = frame
                        .as_chunks_mut()
                        .0
                        .iter_mut()
                        .zip(floats(frame_stack.space.numbers(), random));
                    numbers.for_each(|(bytes, number)| *bytes = number.to_le_bytes());
                }
                (field, Data::Bytes(bytes))
            }
            Op::Observation { field, count } => {
                (field, Data::Floats(floats(rows * count * frame_stack.width(), random)))
            }
            _ => continue,
        };
        data.resize(data.len().max(field + 1), Data::Floats(vec![]));
        data[field] = new;
    }
    data
}
