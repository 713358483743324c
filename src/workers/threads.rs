//! Workers as tasks of a rayon pool. None waits for another, so any number of them runs on any
//! number of threads.

use std::time::Instant;

use rayon::ThreadPool;
use rayon::prelude::*;

use super::plan::{Plan, agree, check_size, device_of, open_environments};
use super::transport::{Budget, Commands};
use super::{Assembled, Failure, Setback, Transport, Worker};
use crate::config::{Config, Synchrony, WorkersConfig};
use crate::env::Source;
use crate::halt::Halt;
use crate::{Error, Result, parallel};

struct Threads<W> {
    workers: Vec<W>,
    config: WorkersConfig,
}

impl<W: Worker> Transport<W> for Threads<W> {
    fn call(&mut self, command: Commands<W>) -> Result<Vec<W::Reply>, Setback> {
        let budget = Budget::new(&self.config);
        let called = Instant::now();
        let obey = |(index, worker): (usize, &mut W)| {
            worker.obey(command(index), called, &mut || budget.claim())
        };
        let results: Vec<_> =
            self.workers.par_iter_mut().with_max_len(1).enumerate().map(obey).collect();
        // In worker order, so that the same failure is reported whichever came first.
        Ok(results.into_iter().collect::<Result<_, Failure>>()?)
    }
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

pub(super) fn assemble<W: Worker>(config: Config, source: Source) -> Result<Assembled<W>> {
    let (count, halt) = (config.workers.count, Halt::default());
    check_size::<W>(&config, count)?;
    let pool = pool(threads(&config, &source))?;
    let (plan, workers) = pool.install(|| {
        let opened: Vec<_> = (0..count)
            .into_par_iter()
            .map(|index| open_environments::<W>(index, &config, &source, count, &halt))
            .collect();
        let (batches, env_infos): (Vec<_>, Vec<_>) =
            opened.into_iter().collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let plan = Plan::new::<W>(config, source, agree(env_infos)?, count, halt)?;
        let devices = plan.config.parsed_devices()?;
        plan.prepare(&devices)?;
        let worker = |(index, batch)| W::new(index, &plan, batch, device_of(index, &devices));
        let workers = batches.into_par_iter().enumerate().map(worker).collect::<Result<_>>()?;
        Ok::<_, Error>((plan, workers))
    })?;
    let transport = Box::new(Threads { workers, config: plan.config.workers.clone() });
    Ok((plan, transport, pool))
}
