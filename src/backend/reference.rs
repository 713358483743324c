//! A naive f64 network, and a small rollout on which to compare a backend with it.

use rand::RngExt;

use super::architecture::NATURE_CNN;
use super::{Architecture, Backend, Rollout, initial_weights};
use crate::Result;
use crate::env::{ObservationSpace, Observations, each_type};
use crate::math::random::{Purpose, Stream, stream};
use crate::ppo::loss::Objective;

pub const ENVS: usize = 2;
const STEPS: usize = 5;
/// Environment 1 also starts an episode at step 3.
const LATE_START: usize = 3 * ENVS + 1;

pub struct Naive<'a> {
    pub architecture: &'a Architecture,
    pub weights: Vec<f64>,
}

impl Naive<'_> {
    fn tensor(&self, name: String) -> &[f64] {
        &self.weights[self.architecture.tensor(&name).range.clone()]
    }

    fn linear(&self, name: &str, x: &[f64]) -> Vec<f64> {
        add_product(
            self.tensor(format!("{name}.bias")).to_vec(),
            x,
            self.tensor(format!("{name}.weight")),
        )
    }

    fn cnn(&self, trunk: &str, row: &[f64]) -> Vec<f64> {
        let ObservationSpace::Image { mut height, mut width, channels, channels_first } =
            self.architecture.spec.observation
        else {
            return row.to_vec();
        };
        let area = height * width;
        let pixel = |index: usize| {
            let (frame, channel, place) =
                (index / area / channels, index / area % channels, index % area);
            row[if channels_first { index } else { (frame * area + place) * channels + channel }]
                / 255.0
        };
        let mut x: Vec<f64> = (0..row.len()).map(pixel).collect();
        for (layer, (outputs, kernel, stride)) in NATURE_CNN.into_iter().enumerate() {
            let [weight, bias] =
                ["weight", "bias"].map(|part| self.tensor(format!("{trunk}.conv{layer}.{part}")));
            let (rows, columns) = ((height - kernel) / stride + 1, (width - kernel) / stride + 1);
            let taps = weight.len() / outputs;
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
                (bias[filter] + (0..taps).map(tap).sum::<f64>()).max(0.0)
            };
            x = (0..outputs * rows * columns).map(output).collect();
            (height, width) = (rows, columns);
        }
        self.linear(&format!("{trunk}.features"), &x).into_iter().map(|z| z.max(0.0)).collect()
    }

    /// `state` holds a hidden and a cell value for each unit.
    fn trunk(&self, trunk: &str, row: &[f64], state: &mut [(f64, f64)]) -> Vec<f64> {
        let x = self.linear(&format!("{trunk}.hidden0"), &self.cnn(trunk, row));
        let x: Vec<f64> = x.into_iter().map(f64::tanh).collect();
        if state.is_empty() {
            return x;
        }
        let (hidden, units): (Vec<f64>, _) =
            (state.iter().map(|unit| unit.0).collect(), state.len());
        let gates = add_product(
            self.linear(&format!("{trunk}.lstm"), &x),
            &hidden,
            self.tensor(format!("{trunk}.lstm.recurrent")),
        );
        for (unit, (hidden, cell)) in state.iter_mut().enumerate() {
            let gate = |index: usize| 1.0 / (1.0 + (-gates[index * units + unit]).exp());
            *cell = gate(1) * *cell + gate(0) * gates[2 * units + unit].tanh();
            *hidden = gate(3) * cell.tanh();
        }
        state.iter().map(|unit| unit.0).collect()
    }

    /// A head's outputs for each of `rows`, played in order from an episode's start.
    pub fn head(&self, head: &str, rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let trunk = if self.architecture.model.shared { "shared" } else { head };
        let mut states = vec![vec![(0.0, 0.0); self.architecture.model.lstm]; ENVS];
        let output = |(sample, row): (usize, &Vec<f64>)| {
            if sample == LATE_START {
                states[sample % ENVS].fill((0.0, 0.0));
            }
            self.linear(
                &format!("{head}.head"),
                &self.trunk(trunk, row, &mut states[sample % ENVS]),
            )
        };
        rows.iter().enumerate().map(output).collect()
    }

    /// The loss when every action is 0, every advantage 1, every return 0, and nothing is clipped.
    pub fn loss(&self, rows: &[Vec<f64>], old_log_probs: &[f32]) -> f64 {
        let sample = |((logits, value), &old): ((Vec<f64>, Vec<f64>), &f32)| {
            let probability = logits[0].exp() / logits.iter().map(|z| z.exp()).sum::<f64>();
            value[0].powi(2) - probability / f64::from(old).exp()
        };
        let samples = self.head("policy", rows).into_iter().zip(self.head("value", rows));
        samples.zip(old_log_probs).map(sample).sum::<f64>() / rows.len() as f64
    }
}

fn add_product(mut sums: Vec<f64>, x: &[f64], matrix: &[f64]) -> Vec<f64> {
    for (x, row) in x.iter().zip(matrix.chunks(sums.len())) {
        sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += x * weight);
    }
    sums
}

pub const OBJECTIVE: Objective = Objective {
    clip: 0.5,
    value_clip: None,
    value_coef: 1.0,
    entropy_coef: 0.0,
    kl_coef: 0.0,
    advantage_mean: 0.0,
    advantage_scale: 1.0,
};

pub fn random_rows(architecture: &Architecture, random: &mut Stream) -> Observations {
    let numbers = 0..ENVS * architecture.inputs();
    match architecture.spec.observation.is_image() {
        true => Observations::Bytes(numbers.map(|_| random.random()).collect()),
        false => Observations::Floats(numbers.map(|_| random.random_range(-2.0..2.0)).collect()),
    }
}

/// Plays and loads a rollout. Also gives its rows, the bootstrap rows included, and its logits.
pub fn collect(
    architecture: &Architecture,
    backend: &mut dyn Backend,
) -> Result<(Rollout, Vec<Vec<f64>>, Vec<f32>)> {
    let mut random = stream(0, 0, Purpose::Environments);
    let mut rollout = Rollout::new(architecture.spec.observation, ENVS);
    let (mut rows, mut logits) = (vec![], vec![0.0f32; STEPS * ENVS * 3]);
    // Leaves a recurrent state behind, which the first step must clear.
    backend.act(&random_rows(architecture, &mut random), &[true; ENVS], &mut [0.0; ENVS * 3])?;
    backend.begin_rollout();
    for step in 0..=STEPS {
        let seen = random_rows(architecture, &mut random);
        each_type!((seen = &seen) => {
            rows.extend(seen.chunks(architecture.inputs()).map(|row| row.iter().map(|&x| f64::from(x)).collect()));
        });
        if step == STEPS {
            rollout.bootstrap_observations = seen;
            break;
        }
        let starts: [bool; ENVS] =
            std::array::from_fn(|env| step == 0 || step * ENVS + env == LATE_START);
        backend.act(&seen, &starts, &mut logits[step * ENVS * 3..][..ENVS * 3])?;
        rollout.observations.extend(&seen, 0..seen.len());
        rollout.starts.extend(starts);
    }
    let samples = STEPS * ENVS;
    let log_prob = |row: &[f32]| row[0] - row.iter().map(|z| z.exp()).sum::<f32>().ln();
    rollout.log_probs = logits.chunks(3).map(log_prob).collect();
    (rollout.actions, rollout.returns) = (vec![0.0; samples], vec![0.0; samples]);
    rollout.advantages = vec![1.0; samples];
    rollout.bootstraps = (samples - ENVS..samples).map(|sample| sample as u32).collect();
    rollout.order = vec![1, 3, 5, 7, 9, 0, 2, 4, 6, 8];
    backend.load(&mut rollout)?;
    backend.begin_epoch(&rollout)?;
    Ok((rollout, rows, logits))
}

pub fn noisy_weights(architecture: &Architecture) -> Vec<f32> {
    let (mut weights, mut random) =
        (initial_weights(architecture, 0), stream(1, 0, Purpose::Weights));
    for tensor in
        architecture.tensors.iter().filter(|t| t.shape.len() == 1 || t.name.contains("head"))
    {
        weights[tensor.range.clone()].iter_mut().for_each(|w| *w += random.random_range(-0.3..0.3));
    }
    weights
}
