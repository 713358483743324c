//! What follows from a config and its environment's spaces.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Meter, Worker, memory, unless_it_panics};
use crate::config::{CnnConfig, Config, Device, MAX_ROUND};
use crate::data::Data;
use crate::env::vec_env::{Request, VecEnv, Waiting, remind};
use crate::env::{ObservationSpace, Source, Spec};
use crate::halt::Halt;
use crate::math::random::{Purpose, environment_seeds};
use crate::nn::{Backend, Placement};
use crate::policy::{Model, Traced, check_visible};
use crate::{Error, Result};

/// What a worker says once its environments are open.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EnvInfo {
    pub spec: Spec,
    pub observes_bytes: bool,
    pub relabels: bool,
    pub step_limit: Option<u64>,
    pub code: Option<serde_json::Value>,
    /// As [`VecEnv::library`] gives it, on the machine that has opened them.
    #[serde(skip)]
    pub library: Option<PathBuf>,
    pub description: Option<String>,
}

impl EnvInfo {
    pub(super) fn of(batch: &dyn VecEnv) -> Self {
        Self {
            spec: batch.spec().clone(),
            observes_bytes: batch.observes_bytes(),
            relabels: batch.relabels(),
            step_limit: batch.step_limit(),
            code: batch.code(),
            library: batch.library(),
            description: batch.describe(),
        }
    }
}

pub(crate) type MakeModel = fn(&Config, &Spec, &Arc<Traced>) -> Model;

/// What is fixed for the length of a run.
pub(crate) struct Plan {
    pub config: Config,
    pub source: Source,
    pub model: Arc<Model>,
    pub backend: Backend,
    pub env_info: EnvInfo,
    /// Only where the run is driven, and not on another node.
    pub data: Option<Arc<Data>>,
    pub halt: Halt,
    pub meter: Meter,
}

impl Plan {
    /// `resident` is how many of the workers live in this process.
    pub(super) fn new<W: Worker>(
        config: Config,
        source: Source,
        env_info: EnvInfo,
        traced: &Arc<Traced>,
        resident: usize,
        halt: Halt,
    ) -> Result<Self> {
        W::admit(&config, &env_info.spec)?;
        let agents = env_info.spec.agents;
        if config.workers.round().saturating_mul(agents) > MAX_ROUND {
            let problem = format!("with {agents} agents, a round's samples cannot fit in memory");
            return Err(config.refuse(&["workers.rollout", "workers.envs"], problem));
        }
        let plan = Self::of_model(config, source, env_info, W::model, traced, halt)?;
        memory::check::<W>(&plan.config, &plan.model, resident)?;
        Ok(plan)
    }

    pub(super) fn of_model(
        mut config: Config,
        source: Source,
        env_info: EnvInfo,
        model: MakeModel,
        traced: &Arc<Traced>,
        halt: Halt,
    ) -> Result<Self> {
        check_visible(&config, &env_info.spec)?;
        traced.check(&config, &env_info.spec)?;
        let model = Arc::new(model(&config, &env_info.spec, traced));
        let backend = Backend::for_training(&config)?;
        if let Some(code) = &env_info.code {
            config.origin.pinned = Some(code["files"].clone().into());
            config.origin.folders =
                serde_json::from_value(code["folders"].clone()).unwrap_or_default();
        }
        let meter = Meter::new(config.workers.count);
        Ok(Self { config, source, model, backend, env_info, data: None, halt, meter })
    }

    /// The rows of one worker's batch: one for each agent of each environment.
    pub fn rows(&self) -> usize {
        self.config.workers.envs * self.model.spec.agents
    }

    /// The most samples that a round can have.
    pub fn round(&self) -> usize {
        self.config.workers.round() * self.model.spec.agents
    }

    pub fn placement(&self, device: Device) -> Placement {
        let precision = self.config.model.precision;
        Placement { precision, ..Placement::new(self.backend, device) }
    }

    /// What is set, but will not be as its user thinks.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let (model, mut all) = (&self.config.model, vec![]);
        if let Some(why) = self.backend.lacks(model.precision)? {
            all.push(format!("`model.precision` is bf16, but {why}; this run computes in f32"));
        }
        let (cnn, usual) = (&model.cnn, CnnConfig::default());
        if model.module.is_some() && (&cnn.layers, cnn.features) != (&usual.layers, usual.features)
        {
            all.push(
                "the layers of `model.cnn` have no effect: `model.module` takes their place".into(),
            );
        } else if !cnn.is_usual() && self.model.network.frame_stack.images.is_empty() {
            all.push(format!(
                "`model.cnn` has no effect: the observation is no Box of uint8, from 0 to 255 and at least \
                 {} pixels a side, and `model.images` names none",
                cnn.least_image_side()
            ));
        }
        Ok(all)
    }

    /// Readies the backend for these devices.
    pub fn prepare(&self, devices: &[Device]) -> Result<()> {
        let keys = ["devices", "backend"];
        let blamed = if devices.iter().all(|device| *device == Device::Cpu) {
            &keys[1..]
        } else {
            &keys[..]
        };
        self.backend.prepare(devices).map_err(|error| match self.backend {
            Backend::Torch => self.config.locate(blamed, error),
            Backend::Native => error,
        })
    }
}

/// A worker's environments, which come first because the network's shape follows from them.
/// `resident` is how many of the workers live in this process.
pub(crate) fn open_environments<W: Worker>(
    index: usize,
    config: &Config,
    source: &Source,
    resident: usize,
    halt: &Halt,
) -> Result<(Box<dyn VecEnv>, EnvInfo)> {
    let seeds = environment_seeds(config.seed, index, Purpose::Environments, config.workers.envs);
    let admit = &|observation| memory::check_early::<W>(config, observation, resident);
    // All workers start at once, so one speaks for them.
    let waiting: Waiting = if index == 0 { &remind } else { &|_, _| () };
    let first = index * config.workers.envs;
    let processes = config.workers.processes;
    let request = Request {
        first,
        processes,
        halt: halt.clone(),
        admit,
        waiting,
        ..Request::new(config, &seeds)
    };
    let batch = unless_it_panics(|| source.open(&request))??;
    let env_info = EnvInfo::of(&*batch);
    Ok((batch, env_info))
}

/// Refuses, before a single environment is made, a config too large for even the smallest one.
pub(super) fn check_size<W: Worker>(config: &Config, resident: usize) -> Result<()> {
    memory::check_early::<W>(config, ObservationSpace::Vector(1), resident)
}

/// Workers are dealt out over the devices like cards.
pub(super) fn device_of(worker: usize, devices: &[Device]) -> Device {
    devices[worker % devices.len()]
}

/// The first worker's, if all have the same spaces.
pub(super) fn agree(mut env_infos: Vec<EnvInfo>) -> Result<EnvInfo> {
    match env_infos.iter().position(|other| {
        (&other.spec, other.relabels) != (&env_infos[0].spec, env_infos[0].relabels)
    }) {
        Some(worker) => Err(Error::input(format!(
            "worker {worker}'s environment has other spaces than worker 0's"
        ))),
        None => Ok(env_infos.swap_remove(0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_are_dealt_out_over_the_devices() {
        let config = Config::from_yaml("devices: [cuda:1, cuda:0, cpu]").unwrap();
        let devices = config.parsed_devices().unwrap();
        let dealt: Vec<String> =
            (0..5).map(|worker| device_of(worker, &devices).to_string()).collect();
        assert_eq!(dealt, ["cuda:1", "cuda:0", "cpu", "cuda:1", "cuda:0"]);
    }
}
