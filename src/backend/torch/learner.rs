//! One copy of the network on its device, with the round's samples.

use std::ops::Range;

use tch::{Device, Kind, Tensor};

use super::Result;
use super::adam::Adam;
use super::loss::{Choices, Likelihood, Tally, gaussian_constant};
use super::network::Network;
use super::sequences::{Packed, Timeline};
use super::transfer::{Staging, download, overwrite, upload, upload_indices, upload_rows};
use crate::backend::{Architecture, BackendState, Rollout};
use crate::env::Observations;
use crate::math::distribution::Distribution;
use crate::ppo::loss::Objective;

/// Values are computed this many rows at a time, which bounds the memory that they take.
const VALUE_ROWS: i64 = 512;

/// A round's samples, a row each.
#[derive(Default)]
struct Samples {
    observations: Tensor,
    actions: Tensor,
    forbidden: Option<Tensor>,
    /// The recurrent state before each step and after the last: `[trunks, 2, rows, units]`.
    states: Option<Tensor>,
    /// As [`Tally::add`] takes them.
    targets: Tensor,
    order: Tensor,
}

/// What `act` keeps of a rollout, where computing it again would be impossible or slow.
#[derive(Default)]
struct Recording {
    values: Vec<Tensor>,
    states: Vec<Tensor>,
}

pub(super) struct Learner {
    pub weights: Tensor,
    pub gradient: Tensor,
    pub tally: Tally,
    network: Network,
    adam: Adam,
    device: Device,
    choices: Option<Choices>,
    /// The LSTMs' state: `[trunks, 2, envs, units]`.
    state: Option<Tensor>,
    recording: Option<Recording>,
    samples: Samples,
    staging: Staging,
    /// A copy of the free log deviations. Empty when they have changed.
    log_std: Vec<f32>,
}

impl Learner {
    pub fn new(architecture: &Architecture, device: Device, envs: usize) -> Result<Self> {
        let zeros = |shape: &[usize]| {
            let shape: Vec<i64> = shape.iter().map(|&side| side as i64).collect();
            Tensor::f_zeros(&shape[..], (Kind::Float, device))
        };
        let (weights, units) = (zeros(&[architecture.parameters()])?, architecture.model.lstm);
        Ok(Self {
            gradient: weights.f_zeros_like()?,
            tally: Tally::default(),
            network: Network::new(architecture, &weights)?,
            adam: Adam::new(&weights)?,
            choices: match &architecture.distribution {
                Distribution::Categorical(counts) => Some(Choices::new(counts, device)?),
                Distribution::Gaussian(_) => None,
            },
            state: (units > 0)
                .then(|| zeros(&[architecture.trunks().len(), 2, envs, units]))
                .transpose()?,
            recording: None,
            samples: Samples::default(),
            staging: Staging::default(),
            log_std: vec![],
            weights,
            device,
        })
    }

    pub fn begin_rollout(&mut self) {
        let Architecture { model, spec, .. } = &self.network.architecture;
        let records = model.lstm > 0 || (model.shared && spec.observation.is_image());
        self.recording = records.then(Recording::default);
        self.samples = Samples::default();
    }

    pub fn act(
        &mut self,
        observations: &Observations,
        starts: &[bool],
        outputs: &mut [f32],
    ) -> Result<()> {
        let Self { network, device, .. } = self;
        let rows = self.staging.fill(observations, network.architecture.inputs())?;
        let moved = device.is_cuda().then(|| rows.f_to_device(*device)).transpose()?;
        let rows = moved.as_ref().unwrap_or(rows);
        let pixels = network.pixels(rows)?;
        let input = pixels.as_ref().unwrap_or(rows);

        let timeline = self
            .state
            .as_ref()
            .map(|_| Timeline::new(&[starts.len()], starts, *device))
            .transpose()?;
        let memory = timeline.as_ref().zip(self.state.as_ref());
        let (features, policy_state) = network.features(0, input, memory)?;
        let mut halves: Vec<Tensor> = policy_state.into_iter().flatten().collect();
        if let Some(recording) = &mut self.recording {
            let (own, value_state) = match network.trunks() {
                1 => (features.shallow_clone(), None),
                _ => network.features(1, input, memory)?,
            };
            halves.extend(value_state.into_iter().flatten());
            recording.values.push(network.values(&own)?);
            recording.states.extend(self.state.as_ref().map(Tensor::shallow_clone));
        }
        if let Some(state) = &mut self.state {
            // Outside a rollout, the value trunk is left out.
            halves.resize_with(2 * network.trunks(), || state.get(0).get(0));
            *state = Tensor::f_stack(&halves, 0)?.f_view_as(state)?;
        }

        let (mut head, log_stds) = network.policy(&features)?;
        if let Some(log_stds) = log_stds {
            head = Tensor::f_cat(&[head, log_stds], 1)?;
        }
        let Some(log_std) = &network.log_std else {
            return head.f_copy_data(outputs, outputs.len());
        };
        if self.log_std.is_empty() {
            self.log_std = download(log_std)?;
        }
        let size = self.log_std.len();
        head.f_copy_data(outputs, outputs.len() / 2)?;
        for row in (0..outputs.len() / (2 * size)).rev() {
            outputs.copy_within(row * size..(row + 1) * size, 2 * row * size);
            outputs[(2 * row + 1) * size..][..size].copy_from_slice(&self.log_std);
        }
        Ok(())
    }

    pub fn load(&mut self, rollout: &mut Rollout) -> Result<()> {
        let (device, count) = (self.device, rollout.samples() as i64);
        let inputs = self.network.architecture.inputs();
        let Recording { values, mut states } = self.recording.take().unwrap_or_default();
        if count == 0 {
            return Ok(());
        }
        states.extend(self.state.as_ref().map(Tensor::shallow_clone));
        let actions = upload(&rollout.actions, &[count, -1], device)?;
        self.samples = Samples {
            observations: upload_rows(&rollout.observations, inputs, device)?,
            actions: match self.choices {
                Some(_) => actions.f_to_kind(Kind::Int64)?.f_unsqueeze(2)?,
                None => actions,
            },
            forbidden: match rollout.masks.is_empty() {
                true => None,
                false => Some(upload(&rollout.masks, &[count, -1], device)?.f_logical_not()?),
            },
            states: (!states.is_empty()).then(|| Tensor::f_cat(&states, 2)).transpose()?,
            ..Samples::default()
        };
        rollout.values = match values.is_empty() {
            true => self.values(&self.samples.observations, None)?,
            false => download(&Tensor::f_cat(&values, 0)?)?,
        };
        rollout.bootstrap_values.clear();
        if !rollout.bootstraps.is_empty() {
            let following = rollout.bootstraps.iter().map(|&sample| sample as usize + rollout.envs);
            let following = upload_indices(following, device)?;
            let states = self.samples.states.as_ref().map(|all| all.f_index_select(2, &following));
            let rows = upload_rows(&rollout.bootstrap_observations, inputs, device)?;
            rollout.bootstrap_values = self.values(&rows, states.transpose()?)?;
        }
        Ok(())
    }

    /// The value of each row, each from its own recurrent state.
    fn values(&self, rows: &Tensor, states: Option<Tensor>) -> Result<Vec<f32>> {
        let mut values = vec![];
        for (index, rows) in rows.f_split(VALUE_ROWS, 0)?.iter().enumerate() {
            let count = rows.size()[0];
            let timeline = Timeline::new(&[count as usize], &[], self.device)?;
            let states = states
                .as_ref()
                .map(|all| all.f_narrow(2, index as i64 * VALUE_ROWS, count))
                .transpose()?;
            let pixels = self.network.pixels(rows)?;
            let memory = Some(&timeline).zip(states.as_ref());
            let (features, _) = self.network.features(
                self.network.trunks() - 1,
                pixels.as_ref().unwrap_or(rows),
                memory,
            )?;
            values.push(self.network.values(&features)?);
        }
        download(&Tensor::f_cat(&values, 0)?)
    }

    pub fn begin_epoch(&mut self, rollout: &Rollout) -> Result<()> {
        let constant = match self.network.architecture.distribution {
            Distribution::Gaussian(dimensions) => gaussian_constant(dimensions),
            Distribution::Categorical(_) => 0.0,
        };
        let Rollout { log_probs, advantages, returns, values, order, .. } = rollout;
        let row = |i: usize| [log_probs[i] - constant, advantages[i], returns[i], values[i]];
        let targets: Vec<[f32; 4]> = (0..rollout.samples()).map(row).collect();
        self.samples.targets =
            upload(targets.as_flattened(), &[targets.len() as i64, 4], self.device)?;
        self.samples.order =
            upload_indices(order.iter().map(|&sample| sample as usize), self.device)?;
        Ok(())
    }

    pub fn compute_gradient(
        &mut self,
        rollout: &Rollout,
        minibatch: Range<usize>,
        objective: &Objective,
    ) -> Result<()> {
        let Self { network, samples, device, .. } = self;
        let (indices, memory) = match &samples.states {
            None => {
                (samples.order.f_narrow(0, minibatch.start as i64, minibatch.len() as i64)?, None)
            }
            Some(states) => {
                let packed = Packed::new(&rollout.order[minibatch], rollout.envs);
                let starts: Vec<bool> = packed.samples.iter().map(|&i| rollout.starts[i]).collect();
                let indices = upload_indices(packed.samples.into_iter(), *device)?;
                let first =
                    states.f_index_select(2, &indices.f_narrow(0, 0, packed.widths[0] as i64)?)?;
                (indices, Some((Timeline::new(&packed.widths, &starts, *device)?, first)))
            }
        };
        let pick = |rows: &Tensor| rows.f_index_select(0, &indices);
        let memory = memory.as_ref().map(|(timeline, first)| (timeline, first));

        let rows = pick(&samples.observations)?;
        let input = network.pixels(&rows)?.unwrap_or(rows);
        let (mut features, _) = network.features(0, &input, memory)?;
        let (head, log_stds) = network.policy(&features)?;
        if network.trunks() > 1 {
            (features, _) = network.features(1, &input, memory)?;
        }
        let actions = pick(&samples.actions)?;
        let likelihood = match (&self.choices, log_stds.as_ref().or(network.log_std.as_ref())) {
            (Some(choices), _) => choices.likelihood(
                head,
                samples.forbidden.as_ref().map(pick).transpose()?,
                &actions,
            ),
            (None, Some(log_stds)) => Likelihood::gaussian(&head, log_stds, &actions),
            (None, None) => unreachable!("continuous actions have a deviation"),
        }?;
        let loss = self.tally.add(
            likelihood,
            &network.values(&features)?,
            &pick(&samples.targets)?,
            objective,
        )?;
        let gradients = Tensor::f_run_backward(&[loss], &network.parameters, false, false)?;
        self.gradient = Tensor::f_flatten_dense_tensors(&gradients)?;
        Ok(())
    }

    pub fn step(&mut self, lr: f32, max_grad_norm: Option<f32>) -> Result<()> {
        self.log_std.clear();
        self.adam.step(&mut self.weights, &self.gradient, lr, max_grad_norm)
    }

    pub fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.log_std.clear();
        overwrite(&mut self.weights, weights)
    }

    pub fn state(&self) -> Result<BackendState> {
        Ok(BackendState {
            adam_steps: self.adam.steps,
            first_moments: download(&self.adam.first_moments)?,
            second_moments: download(&self.adam.second_moments)?,
            recurrent: self.state.as_ref().map(download).transpose()?.unwrap_or_default(),
        })
    }

    pub fn set_state(&mut self, state: &BackendState) -> Result<()> {
        self.adam.steps = state.adam_steps;
        overwrite(&mut self.adam.first_moments, &state.first_moments)?;
        overwrite(&mut self.adam.second_moments, &state.second_moments)?;
        self.state.as_mut().map_or(Ok(()), |tensor| overwrite(tensor, &state.recurrent))
    }
}
