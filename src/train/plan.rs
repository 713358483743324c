//! From a config to workers that are ready, refusing what cannot work before any file exists.

use rayon::ThreadPool;
use rayon::prelude::*;

use super::crew::{Crew, Threads};
use super::memory;
use super::protocol::Introduction;
use super::worker::{Worker, open_environments};
use crate::backend::architecture::MIN_IMAGE_SIDE;
use crate::backend::{self, Architecture, Kind};
use crate::config::{Config, Device, Synchrony};
use crate::env::{ObservationSpace, Source};
use crate::halt::Halt;
use crate::{Error, Result, parallel};

/// What is fixed for the length of a run.
pub(super) struct Plan {
    pub config: Config,
    pub source: Source,
    pub architecture: Architecture,
    pub kind: Kind,
    pub introduction: Introduction,
    pub halt: Halt,
}

impl Plan {
    /// `resident` is how many of the workers live in this process.
    pub fn new(
        mut config: Config,
        source: Source,
        introduction: Introduction,
        resident: usize,
        halt: Halt,
    ) -> Result<Self> {
        if let ObservationSpace::Image { height, width, .. } = introduction.spec.observation
            && height.min(width) < MIN_IMAGE_SIDE
        {
            let problem = format!(
                "the CNN needs images of at least {MIN_IMAGE_SIDE} pixels a side, found {width}x{height}"
            );
            return Err(config.refuse(&["env.id"], problem));
        }
        let architecture = Architecture::new(&config.model, &introduction.spec, config.env.context);
        memory::check(&config, &architecture, resident)?;
        let kind = Kind::for_training(&config, &architecture)?;
        if let Some(code) = &introduction.code {
            config.origin.pinned = Some(code["files"].clone().into());
            config.origin.folders =
                serde_json::from_value(code["folders"].clone()).unwrap_or_default();
        }
        Ok(Self { config, source, architecture, kind, introduction, halt })
    }

    /// Readies the backend for these devices.
    pub fn prepare(&self, devices: &[Device]) -> Result<()> {
        let keys = ["devices", "backend", "model.lstm", "env.id"];
        let blamed = if devices.iter().all(|device| *device == Device::Cpu) {
            &keys[1..]
        } else {
            &keys[..]
        };
        backend::prepare(self.kind, devices).map_err(|error| match self.kind {
            Kind::Torch => self.config.locate(blamed, error),
            Kind::Native => error,
        })
    }

    /// Whether the checkpoint at `step` is kept for good: the last, one `every` so many steps, and
    /// the start of a fine-tuning run, since its parent may be pruned, moved or trained further.
    pub fn is_milestone(&self, step: u64) -> bool {
        let before = step.saturating_sub(self.config.workers.round() as u64);
        step >= self.config.total_steps()
            || step == 0 && self.config.init_from.is_some()
            || self.config.checkpoint.every.is_some_and(|every| step / every > before / every)
    }
}

/// Refuses, before a single environment is made, a config too large for even the smallest one.
pub(super) fn check_size(config: &Config, resident: usize) -> Result<()> {
    memory::check_early(config, ObservationSpace::Vector(1), resident)
}

/// Workers are dealt out over the devices like cards.
pub(super) fn device_of(worker: usize, devices: &[Device]) -> Device {
    devices[worker % devices.len()]
}

/// A thread for each core, unless workers spend their time waiting: for Python, for a GPU or,
/// when asynchronous, for their turn. `RAYON_NUM_THREADS` stands in for the core count.
fn threads(config: &Config, source: &Source) -> usize {
    let asked = std::env::var_os("RAYON_NUM_THREADS").is_some();
    let computes =
        source.is_in_process(config) && config.devices.iter().all(|device| device == "cpu");
    match (config.workers.sync, asked) {
        (Synchrony::Async, _) => config.workers.count,
        (_, false) if !computes => config.workers.count,
        _ => config.workers.count.min(parallel::cores()),
    }
}

pub(super) fn pool(threads: usize) -> Result<ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(8 << 20);
    (builder.thread_name(|index| format!("worker-{index}")).build())
        .map_err(|error| Error::starting("the workers' threads", &error))
}

/// A plan, its workers, and the threads that its rounds run on.
pub(super) type Ready = (Plan, Box<dyn Crew>, ThreadPool);

pub(super) fn on_threads(config: Config, source: Source) -> Result<Ready> {
    let (count, halt) = (config.workers.count, Halt::default());
    check_size(&config, count)?;
    let pool = pool(threads(&config, &source))?;
    let (plan, workers) = pool.install(|| {
        let opened: Vec<_> = (0..count)
            .into_par_iter()
            .map(|index| open_environments(index, &config, &source, count, &halt))
            .collect();
        let (batches, introductions): (Vec<_>, Vec<_>) =
            opened.into_iter().collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let plan = Plan::new(config, source, agree(introductions)?, count, halt)?;
        let devices = plan.config.parsed_devices()?;
        plan.prepare(&devices)?;
        let worker = |(index, batch)| Worker::new(index, &plan, batch, device_of(index, &devices));
        let workers = batches.into_par_iter().enumerate().map(worker).collect::<Result<_>>()?;
        Ok::<_, Error>((plan, workers))
    })?;
    let crew = Box::new(Threads { workers, config: plan.config.workers.clone() });
    Ok((plan, crew, pool))
}

/// The first worker's introduction, if all have the same spaces.
pub(super) fn agree(mut introductions: Vec<Introduction>) -> Result<Introduction> {
    match introductions.iter().position(|other| other.spec != introductions[0].spec) {
        Some(worker) => Err(Error::input(format!(
            "worker {worker}'s environment has other spaces than worker 0's"
        ))),
        None => Ok(introductions.swap_remove(0)),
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
