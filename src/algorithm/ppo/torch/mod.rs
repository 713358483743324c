//! PPO's loss on libtorch's device, with the round's samples there too. Nothing is read back while
//! learning, which is why this is not the loss of `slopes.rs`.

mod heads;
mod loss;

use std::ops::Range;

use tch::{Device, Kind, Tensor};

use super::actor_critic::ActorCritic;
use super::loss::{Losses, Objective};
use super::rollout::Rollout;
use crate::env::Observations;
use crate::math::distribution::Distribution;
use crate::nn::torch::timeline::Timeline;
use crate::nn::torch::transfer::{download, upload, upload_indices, upload_rows};
use crate::nn::torch::{Result, Site, Torch};
use crate::nn::{Network, Placement, Sequences};
use crate::policy::{Act, Model};
use heads::Heads;
use loss::{Choices, Likelihood, Terms, gaussian_constant};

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
    /// As [`Terms::add`] takes them.
    targets: Tensor,
    order: Tensor,
}

/// What `act` keeps of a rollout, where computing it again would be impossible or slow.
#[derive(Default)]
struct Recording {
    values: Vec<Tensor>,
    states: Vec<Tensor>,
}

struct OnDevice {
    network: Torch,
    heads: Heads,
    terms: Terms,
    device: Device,
    distribution: Distribution,
    choices: Option<Choices>,
    recording: Option<Recording>,
    samples: Samples,
    /// A copy of the free log deviations, once this rollout has needed them.
    log_std: Vec<f32>,
}

pub(super) fn open(
    model: &Model,
    value_scale: f64,
    placement: Placement,
) -> crate::Result<Box<dyn ActorCritic>> {
    let smaller = "lower `ppo.minibatch`, `workers.envs` or `workers.rollout`";
    let (site, distribution) =
        (Site { device: placement.device, smaller }, model.spec.action.distribution());
    let (network, device) = (Torch::new(&model.architecture, site, placement.envs)?, site.target());
    site.enter(|| {
        Ok(Box::new(OnDevice {
            network,
            heads: Heads::new(&model.rule, value_scale, device)?,
            terms: Terms::default(),
            device,
            choices: match &distribution {
                Distribution::Categorical(counts) => Some(Choices::new(counts, device)?),
                Distribution::Gaussian(_) => None,
            },
            distribution,
            recording: None,
            samples: Samples::default(),
            log_std: vec![],
        }) as _)
    })
}

impl Act for OnDevice {
    fn act(&mut self, seen: &Observations, starts: &[bool], out: &mut [f32]) -> crate::Result<()> {
        self.network.site.enter(|| tch::no_grad(|| self.sample(seen, starts, out)))
    }

    fn network(&mut self) -> &mut dyn Network {
        &mut self.network
    }
}

impl ActorCritic for OnDevice {
    fn begin_rollout(&mut self) {
        let Torch { graph, memory, .. } = &self.network;
        let records =
            memory.is_some() || (graph.trunks() == 1 && graph.architecture.input.has_pixels());
        self.recording = records.then(Recording::default);
        (self.samples, self.log_std) = Default::default();
    }

    fn load(&mut self, rollout: &mut Rollout) -> crate::Result<()> {
        self.network.site.enter(|| tch::no_grad(|| self.upload_samples(rollout)))
    }

    fn begin_epoch(&mut self, rollout: &Rollout) -> crate::Result<()> {
        self.network.site.enter(|| self.upload_targets(rollout))
    }

    fn differentiate(
        &mut self,
        rollout: &Rollout,
        minibatch: Range<usize>,
        objective: &Objective,
    ) -> crate::Result<()> {
        self.network.site.enter(|| self.backpropagate(rollout, minibatch, objective))
    }

    fn take_losses(&mut self) -> crate::Result<Losses> {
        self.network.site.enter(|| self.terms.take())
    }
}

impl OnDevice {
    fn sample(&mut self, seen: &Observations, starts: &[bool], outputs: &mut [f32]) -> Result<()> {
        let (rows, mut trunks) = (self.network.stage(seen)?, 0..1);
        if let Some(recording) = &mut self.recording {
            recording.states.extend(self.network.memory.as_ref().map(Tensor::shallow_clone));
            trunks.end = self.network.graph.trunks();
        }
        let inputs = self.network.graph.inputs(&rows)?;
        let features = self.network.features((&inputs, starts), trunks, true)?;
        let graph = &self.network.graph;
        if let Some(recording) = &mut self.recording {
            recording.values.push(self.heads.values(graph, &features[features.len() - 1])?);
        }

        let (mut head, log_stds) = self.heads.policy(graph, &features[0])?;
        if let Some(log_stds) = log_stds {
            head = Tensor::f_cat(&[head, log_stds], 1)?;
        }
        let Some(log_std) = graph.constant(0) else {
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

    fn upload_samples(&mut self, rollout: &mut Rollout) -> Result<()> {
        let (device, count) = (self.device, rollout.samples() as i64);
        let inputs = self.network.graph.architecture.inputs();
        let Recording { values, mut states } = self.recording.take().unwrap_or_default();
        if count == 0 {
            return Ok(());
        }
        states.extend(self.network.memory.as_ref().map(Tensor::shallow_clone));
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
        let (graph, mut values) = (&self.network.graph, vec![]);
        for (index, rows) in rows.f_split(VALUE_ROWS, 0)?.iter().enumerate() {
            let count = rows.size()[0];
            let timeline = Timeline::new(&[count as usize], &[], self.device)?;
            let states = states
                .as_ref()
                .map(|all| all.f_narrow(2, index as i64 * VALUE_ROWS, count))
                .transpose()?;
            let memory = Some(&timeline).zip(states.as_ref());
            let (features, _) = graph.features(graph.trunks() - 1, &graph.inputs(rows)?, memory)?;
            values.push(self.heads.values(graph, &features)?);
        }
        download(&Tensor::f_cat(&values, 0)?)
    }

    fn upload_targets(&mut self, rollout: &Rollout) -> Result<()> {
        let constant = match self.distribution {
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

    fn backpropagate(
        &mut self,
        rollout: &Rollout,
        minibatch: Range<usize>,
        objective: &Objective,
    ) -> Result<()> {
        let Self { network: Torch { graph, gradient, .. }, heads, samples, device, .. } = self;
        let (indices, memory) = match &samples.states {
            None => {
                (samples.order.f_narrow(0, minibatch.start as i64, minibatch.len() as i64)?, None)
            }
            Some(states) => {
                let packed = Sequences::new(&rollout.runs(minibatch));
                let samples = packed.samples.iter().map(|&sample| sample as usize);
                let starts: Vec<bool> = samples.clone().map(|i| rollout.starts[i]).collect();
                let indices = upload_indices(samples, *device)?;
                let first =
                    states.f_index_select(2, &indices.f_narrow(0, 0, packed.widths[0] as i64)?)?;
                (indices, Some((Timeline::new(&packed.widths, &starts, *device)?, first)))
            }
        };
        let pick = |rows: &Tensor| rows.f_index_select(0, &indices);
        let memory = memory.as_ref().map(|(timeline, first)| (timeline, first));

        let input = graph.inputs(&pick(&samples.observations)?)?;
        let (mut features, _) = graph.features(0, &input, memory)?;
        let (head, log_stds) = heads.policy(graph, &features)?;
        if graph.trunks() > 1 {
            (features, _) = graph.features(1, &input, memory)?;
        }
        let actions = pick(&samples.actions)?;
        let likelihood = match (&self.choices, log_stds.as_ref().or(graph.constant(0))) {
            (Some(choices), _) => choices.likelihood(
                head,
                samples.forbidden.as_ref().map(pick).transpose()?,
                &actions,
            ),
            (None, Some(log_stds)) => Likelihood::gaussian(&head, log_stds, &actions),
            (None, None) => unreachable!("continuous actions have a deviation"),
        }?;
        let loss = self.terms.add(
            likelihood,
            &heads.values(graph, &features)?,
            &pick(&samples.targets)?,
            objective,
        )?;
        let gradients = Tensor::f_run_backward(&[loss], &graph.parameters, false, false)?;
        *gradient = Tensor::f_flatten_dense_tensors(&gradients)?;
        Ok(())
    }
}
