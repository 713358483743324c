//! Every layer written naively in f64, straight from its definition, and a trial that holds a
//! backend to that.

use std::ops::Range;

use rand::RngExt;

use super::architecture::{LAYER_NORM_EPSILON, LEAKY_SLOPE};
use super::{Architecture, Columns, Input, Layer, Network, Operation, Pass, Reading, Rows, Wanted};
use crate::Result;
use crate::config::Activation;
use crate::env::{Image, Observations};
use crate::math::random::{Purpose, Stream, stream};

pub(crate) struct Reference<'a> {
    pub architecture: &'a Architecture,
    pub weights: Vec<f64>,
    pub readings: Vec<Reading>,
}

pub(crate) fn widened<T: Copy + Into<f64>>(values: &[T]) -> Vec<f64> {
    values.iter().map(|&x| x.into()).collect()
}

impl<'a> Reference<'a> {
    #[cfg(test)]
    pub fn new(architecture: &'a Architecture, weights: Vec<f64>) -> Self {
        Self { architecture, weights, readings: architecture.readings() }
    }

    /// A row of outputs for each row of an input, which are whole steps of `envs` environments. Only
    /// pixels are read from its `bytes`.
    pub fn outputs(
        &self,
        bytes: &[u8],
        numbers: &[f64],
        starts: &[bool],
        envs: usize,
    ) -> Vec<Vec<f64>> {
        let (layers, width) = (&self.architecture.layers, self.architecture.inputs());
        // Of each environment and layer: an LSTM's hidden and cell value for each unit.
        let mut memories = vec![vec![vec![]; layers.len()]; envs];
        let row = |index: usize| {
            let (count, mut results) = (self.architecture.numbers(), Vec::<Vec<f64>>::new());
            let numbers = &numbers[index * count..][..count];
            for (layer, memory) in layers.iter().zip(&mut memories[index % envs]) {
                if starts.get(index) == Some(&true) {
                    memory.clear();
                }
                let x = match (layer.source, &layer.operation) {
                    (Some(source), _) => results[source].clone(),
                    (None, Operation::Convolution { image, .. }) => {
                        self.pixels(&bytes[index * width..], *image)
                    }
                    (None, Operation::Join { tops, numbers: chosen }) => {
                        let tops = tops.iter().flat_map(|&top| &results[top]);
                        tops.chain(chosen.iter().flat_map(|own| &numbers[own.clone()]))
                            .copied()
                            .collect()
                    }
                    (None, _) => numbers.to_vec(),
                };
                results.push(self.apply(layer, &x, memory));
            }
            let outputs = layers.iter().zip(results).filter(|(layer, _)| !layer.columns.is_empty());
            outputs.flat_map(|(_, values)| values).collect()
        };
        (0..bytes.len().max(numbers.len()) / width).map(row).collect()
    }

    /// As channel, row, column.
    fn pixels(&self, row: &[u8], image: usize) -> Vec<f64> {
        let Architecture { input, frames, images, .. } = self.architecture;
        let Image { start, frames: stacked, height, width, channels, channels_first } =
            images[image];
        let Reading { channels: each, clip } = &self.readings[image];
        let area = height * width;
        let pixel = |index: usize| {
            let (frame, channel, place) =
                (index / area / channels, index / area % channels, index % area);
            let within =
                if channels_first { channel * area + place } else { place * channels + channel };
            let first = frame / stacked * input.size() + start + frame % stacked * channels * area;
            let ((mean, scale), clip) = (each[channel], f64::from(*clip));
            ((f64::from(row[first + within]) - f64::from(mean)) * f64::from(scale))
                .clamp(-clip, clip)
        };
        (0..frames * stacked * channels * area).map(pixel).collect()
    }

    fn apply(&self, layer: &Layer, x: &[f64], memory: &mut Vec<(f64, f64)>) -> Vec<f64> {
        let tensor = |index: usize| &self.weights[layer.tensors[index].range.clone()];
        let linear = || add_product(tensor(1).to_vec(), x, tensor(0));
        match layer.operation {
            Operation::Convolution { kernel, stride, .. } => {
                let ([channels, height, width], [filters, rows, columns]) =
                    (layer.input, layer.output);
                let (taps, weight) = (channels * kernel * kernel, tensor(0));
                let output = |index: usize| {
                    let (filter, top, left) = (
                        index / rows / columns,
                        index / columns % rows * stride,
                        index % columns * stride,
                    );
                    let tap = |tap: usize| {
                        let (channel, down, right) =
                            (tap / kernel / kernel, tap / kernel % kernel, tap % kernel);
                        weight[filter * taps + tap]
                            * x[(channel * height + top + down) * width + left + right]
                    };
                    (tensor(1)[filter] + (0..taps).map(tap).sum::<f64>()).max(0.0)
                };
                (0..filters * rows * columns).map(output).collect()
            }
            Operation::Dense { activation, .. } => {
                let activate = |z: f64| match activation {
                    Activation::Tanh => z.tanh(),
                    Activation::Relu => z.max(0.0),
                    Activation::LeakyRelu => z.max(f64::from(LEAKY_SLOPE) * z),
                    Activation::Elu => {
                        if z > 0.0 {
                            z
                        } else {
                            z.exp_m1()
                        }
                    }
                    Activation::Silu => z / (1.0 + (-z).exp()),
                };
                linear().into_iter().map(activate).collect()
            }
            Operation::Norm => {
                let mean = x.iter().sum::<f64>() / x.len() as f64;
                let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64;
                let deviation = (variance + f64::from(LAYER_NORM_EPSILON)).sqrt();
                (0..x.len())
                    .map(|i| tensor(0)[i] * (x[i] - mean) / deviation + tensor(1)[i])
                    .collect()
            }
            Operation::Lstm { units } => {
                memory.resize(units, (0.0, 0.0));
                let hidden: Vec<f64> = memory.iter().map(|unit| unit.0).collect();
                let gates = add_product(linear(), &hidden, tensor(2));
                for (unit, (hidden, cell)) in memory.iter_mut().enumerate() {
                    let gate = |index: usize| 1.0 / (1.0 + (-gates[index * units + unit]).exp());
                    *cell = gate(1) * *cell + gate(0) * gates[2 * units + unit].tanh();
                    *hidden = gate(3) * cell.tanh();
                }
                memory.iter().map(|unit| unit.0).collect()
            }
            Operation::Join { .. } => x.to_vec(),
            Operation::Head { .. } => linear(),
            Operation::Constant { .. } => tensor(0).to_vec(),
        }
    }
}

fn add_product(mut sums: Vec<f64>, x: &[f64], matrix: &[f64]) -> Vec<f64> {
    for (x, row) in x.iter().zip(matrix.chunks(sums.len())) {
        sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += x * weight);
    }
    sums
}

/// Random weights and inputs, and a loss that is a random weighted sum of the outputs.
pub(crate) struct Trial<'a> {
    pub architecture: &'a Architecture,
    pub weights: Vec<f32>,
    pub readings: Vec<Reading>,
    pub inputs: Observations,
    /// Those of `inputs` that are no pixels.
    pub numbers: Vec<f32>,
    pub starts: Vec<bool>,
    pub envs: usize,
    pub slopes: Columns,
}

/// What a network made of a trial, row by row.
pub(crate) struct Answers {
    pub outputs: Vec<f32>,
    /// By the weights, and then by the numbers of the input.
    pub gradient: Vec<f32>,
}

impl<'a> Trial<'a> {
    /// The last environment also starts an episode at step 3.
    pub fn new(architecture: &'a Architecture, envs: usize, steps: usize, seed: u64) -> Self {
        let (rows, mut random) = (envs * steps, stream(seed, 1, Purpose::Weights));
        // No bias or gain may be at a value that hides a mistake, nor a head close to zero.
        let mut weights = super::initial_weights(architecture, seed);
        for layer in &architecture.layers {
            let is_plain = |shape: &[usize]| shape.len() == 1 || !layer.columns.is_empty();
            for tensor in layer.tensors.iter().filter(|tensor| is_plain(&tensor.shape)) {
                weights[tensor.range.clone()]
                    .iter_mut()
                    .for_each(|w| *w += random.random_range(-0.3..0.3));
            }
        }
        let mut draw = |_| random.random_range(-2.0..2.0);
        let numbers: Vec<f32> = (0..rows * architecture.numbers()).map(&mut draw).collect();
        let mut inputs = Observations::Floats(numbers.clone());
        if architecture.input.has_pixels() {
            let (mut bytes, mut left) = (vec![], numbers.iter());
            let Architecture { input, frames, extra, .. } = *architecture;
            let frame = (input.numbers(), input.size() - size_of::<f32>() * input.numbers());
            let row = [vec![frame; frames], vec![(extra, 0)]].concat();
            for (numbers, pixels) in row.repeat(rows) {
                bytes.extend(left.by_ref().take(numbers).flat_map(|x| x.to_le_bytes()));
                bytes.extend((0..pixels).map(|_| random.random::<u8>()));
            }
            inputs = Observations::Bytes(bytes);
        }
        let mut slopes = Columns::zeros(architecture.outputs(), rows);
        slopes.fill_with(|| random.random_range(-1.0..1.0));
        let starts = (0..rows).map(|row| row < envs || row == 4 * envs - 1).collect();
        // Each channel has its own, and a clip that some pixels reach.
        let mut readings = architecture.readings();
        for Reading { channels, clip } in &mut readings {
            channels.fill_with(|| {
                (random.random_range(50.0..150.0), random.random_range(0.004..0.008))
            });
            *clip = 0.7;
        }
        Self { architecture, weights, readings, inputs, numbers, starts, envs, slopes }
    }

    /// With the weights that `network` has.
    pub fn run(&self, network: &mut dyn Network) -> Result<Answers> {
        let (rows, inputs) = (self.starts.len(), self.architecture.numbers());
        let by_row = |all: &Columns, columns: usize| -> Vec<f32> {
            (0..rows * columns).map(|at| all.column(at % columns)[at / columns]).collect()
        };
        network.set_readings(&self.readings)?;
        let (values, starts) = (&self.inputs, &self.starts[..]);
        let input = Input { starts, ..Input::new(values, Rows::Range(0..rows), Pass::Learn) };
        let outputs = by_row(network.forward(input)?, self.architecture.outputs());
        network.clear_gradient()?;
        let wanted = Wanted { weights: true, inputs: 0..inputs };
        let by_inputs = by_row(network.backward(&self.slopes, wanted)?, inputs);
        Ok(Answers { outputs, gradient: [network.gradient()?, by_inputs].concat() })
    }

    /// The parts of [`Answers::gradient`]: each tensor's, and the inputs'.
    pub fn parts(&self) -> Vec<Range<usize>> {
        let inputs = self.weights.len()..self.weights.len() + self.numbers.len();
        let tensors = self.architecture.tensors().map(|tensor| tensor.range.clone());
        tensors.chain([inputs]).filter(|part| !part.is_empty()).collect()
    }

    /// The right outputs, after adding `nudge` to the weights and inputs from `first` on.
    pub fn outputs(&self, first: usize, nudge: &[f64]) -> Vec<Vec<f64>> {
        let mut weights = [widened(&self.weights), widened(&self.numbers)].concat();
        weights[first..].iter_mut().zip(nudge).for_each(|(x, nudge)| *x += nudge);
        let inputs = weights.split_off(self.weights.len());
        Reference { architecture: self.architecture, weights, readings: self.readings.clone() }
            .outputs(self.inputs.bytes(), &inputs, &self.starts, self.envs)
    }

    /// How far `gradient` is from a finite difference along a random direction in `part`, relative
    /// to its norm there.
    pub fn slope_error(&self, gradient: &[f32], part: Range<usize>, random: &mut Stream) -> f64 {
        const STEP: f64 = 1e-9;
        let signs: Vec<f64> =
            part.clone().map(|_| if random.random() { 1.0 } else { -1.0 }).collect();
        let [above, below] = [STEP, -STEP].map(|step| {
            let nudge: Vec<f64> = signs.iter().map(|sign| sign * step).collect();
            let rows = self.outputs(part.start, &nudge).into_iter().enumerate();
            let slope = |row: usize, column| f64::from(self.slopes.column(column)[row]);
            let terms = rows
                .flat_map(|(row, ys)| ys.into_iter().enumerate().map(move |(c, y)| (row, c, y)));
            terms.map(|(row, column, y)| y * slope(row, column)).sum::<f64>()
        });
        let gradient = widened(&gradient[part]);
        let claimed: f64 = gradient.iter().zip(&signs).map(|(g, sign)| g * sign).sum();
        (claimed - (above - below) / (2.0 * STEP)).abs()
            / gradient.iter().map(|g| g * g).sum::<f64>().sqrt()
    }
}
