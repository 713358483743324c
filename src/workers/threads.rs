//! Workers as tasks of a rayon pool. None waits for another, so any number of them runs on any
//! number of threads.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use rayon::ThreadPool;
use rayon::prelude::*;

use super::plan::{Plan, agree, check_size, device_of, open_environments};
use super::transport::{Budget, Commands};
use super::{Assembled, Failure, Setback, Transport, Worker};
use crate::config::{Config, Synchrony, WorkersConfig};
use crate::env::Source;
use crate::halt::Halt;
use crate::policy::Traced;
use crate::{Error, Result, parallel};

/// A worker that has executed a `post`, with its number and its reply.
type Returned<W> = (usize, W, Result<<W as Worker>::Reply, Failure>);

struct Threads<W: Worker> {
    /// One that is busy with a `post` is away.
    workers: Vec<Option<W>>,
    returning: (Sender<Returned<W>>, Receiver<Returned<W>>),
    config: WorkersConfig,
}

impl<W: Worker> Threads<W> {
    fn gather_the_busy(&mut self) {
        while self.workers.iter().any(Option::is_none) {
            let _ = self.receive(true);
        }
    }
}

/// Environments close with their workers, and none may outlive the run.
impl<W: Worker> Drop for Threads<W> {
    fn drop(&mut self) {
        self.gather_the_busy();
    }
}

impl<W: Worker> Transport<W> for Threads<W> {
    fn call(&mut self, command: Commands<W>) -> Result<Vec<W::Reply>, Setback> {
        self.gather_the_busy();
        let budget = Budget::new(&self.config);
        let called = Instant::now();
        let execute = |(index, worker): (usize, &mut Option<W>)| {
            let worker = worker.as_mut().expect("all are back");
            worker.execute(command(index), called, &mut || budget.claim())
        };
        let results: Vec<_> =
            self.workers.par_iter_mut().with_max_len(1).enumerate().map(execute).collect();
        // In worker order, so that the same failure is reported whichever came first.
        Ok(results.into_iter().collect::<Result<_, Failure>>()?)
    }

    fn post(&mut self, index: usize, command: W::Command) -> Result<()> {
        let mut worker = self.workers[index].take().expect("it is idle");
        let (home, called) = (self.returning.0.clone(), Instant::now());
        rayon::spawn(move || {
            let reply = worker.execute(command, called, &mut || 0);
            let _ = home.send((index, worker, reply));
        });
        Ok(())
    }

    fn receive(&mut self, wait: bool) -> Result<Option<(usize, W::Reply)>, Setback> {
        let returned =
            if wait { self.returning.1.recv().ok() } else { self.returning.1.try_recv().ok() };
        let Some((index, worker, reply)) = returned else { return Ok(None) };
        self.workers[index] = Some(worker);
        Ok(Some((index, reply?)))
    }
}

/// A thread for each core, unless workers spend their time waiting: for Python, for a GPU or,
/// when asynchronous, for their turn, and then the driver has one too. `RAYON_NUM_THREADS` stands in
/// for the core count.
fn threads(config: &Config, source: &Source) -> usize {
    let asked = std::env::var_os("RAYON_NUM_THREADS").is_some();
    let computes =
        source.is_in_process(config) && config.devices.iter().all(|device| device == "cpu");
    match (config.workers.sync, asked) {
        (Synchrony::Async, _) => config.workers.count + 1,
        (_, false) if !computes => config.workers.count,
        _ => config.workers.count.min(parallel::cores()),
    }
}

pub(super) fn pool(threads: usize) -> Result<ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(8 << 20);
    (builder.thread_name(|index| format!("worker-{index}")).build())
        .map_err(|error| Error::starting("the workers' threads", &error))
}

pub(super) fn assemble<W: Worker>(
    config: Config,
    source: Source,
    traced: Arc<Traced>,
) -> Result<Assembled<W>> {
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
        let plan = Plan::new::<W>(config, source, agree(env_infos)?, &traced, count, halt)?;
        let devices = plan.config.parsed_devices()?;
        plan.prepare(&devices)?;
        let worker = |(index, batch)| W::new(index, &plan, batch, device_of(index, &devices));
        let workers: Vec<W> =
            batches.into_par_iter().enumerate().map(worker).collect::<Result<_>>()?;
        Ok::<_, Error>((plan, workers))
    })?;
    let (workers, config) = (workers.into_iter().map(Some).collect(), plan.config.workers.clone());
    let transport = Box::new(Threads { workers, returning: channel(), config });
    Ok((plan, transport, pool))
}
