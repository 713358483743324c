//! Collecting steps, and carrying an algorithm's commands to its workers, on threads or on Ray.

mod collect;
pub(crate) mod episodes;
pub(crate) mod memory;
mod meter;
mod plan;
pub(crate) mod ray;
pub(crate) mod rewards;
mod survey;
mod threads;
mod transport;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use rayon::ThreadPool;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use collect::{Collector, Recorder};
pub(crate) use meter::Meter;
pub(crate) use plan::{MakeModel, Plan, open_environments};
pub(crate) use survey::Survey;
pub(crate) use transport::{Failure, Setback, Transport};

use crate::config::{Config, Device};
use crate::data::Data;
use crate::env::vec_env::{Request, VecEnv};
use crate::env::{Source, Spec};
use crate::halt::Halt;
use crate::policy::{Model, Traced};
use crate::{Error, Result};
use plan::EnvInfo;

/// Gives an asynchronous worker its next slice of the round's steps, or 0 when they are spent.
pub(crate) type Claim<'a> = &'a mut dyn FnMut() -> usize;

/// The part of an algorithm that runs beside each batch of environments.
pub(crate) trait Worker: Sized + Send + 'static {
    type Command: Serialize + DeserializeOwned + Send;
    type Reply: Serialize + DeserializeOwned + Send;

    /// Refuses an environment that it cannot learn.
    fn admit(_config: &Config, _spec: &Spec) -> Result<()> {
        Ok(())
    }

    /// Whether it computes on the device that it is dealt, rather than on the CPU.
    fn needs_device(_model: &Model) -> bool {
        true
    }

    /// The most rows that it sends through an LSTM at once, which takes sequences whole.
    fn recurrent_rows(config: &Config) -> usize {
        config.workers.envs
    }

    /// The policy that it acts with, in an environment of these spaces.
    fn model(config: &Config, spec: &Spec, traced: &Arc<Traced>) -> Model;

    fn new(index: usize, plan: &Plan, batch: Box<dyn VecEnv>, device: Device) -> Result<Self>;

    /// `called` is when the command was given. It must not panic.
    fn execute(
        &mut self,
        command: Self::Command,
        called: Instant,
        claim: Claim,
    ) -> Result<Self::Reply, Failure>;
}

/// What to make workers for.
pub(crate) struct Order<'a> {
    pub config: Config,
    pub source: Source,
    pub traced: Arc<Traced>,
    pub data: Option<Arc<Data>>,
    /// The address of the Ray cluster that they run on, if not on threads.
    pub ray: Option<&'a str>,
}

/// A plan, its workers, and the threads that its rounds run on.
pub(crate) type Assembled<W> = (Plan, Box<dyn Transport<W>>, ThreadPool);

/// Makes workers that are ready, refusing what cannot work before any file exists.
pub(crate) fn assemble<W: Worker>(
    Order { config, source, traced, data, ray }: Order,
) -> Result<Assembled<W>> {
    config.require_env()?;
    let (plan, transport, pool) = match ray {
        Some(address) => ray::assemble(config, traced, address),
        None => threads::assemble(config, source, traced),
    }?;
    Ok((Plan { data, ..plan }, transport, pool))
}

/// For an algorithm that has no workers, and needs of its environment only the spaces.
pub(crate) fn plan_alone(
    Order { config, source, traced, data, ray }: Order,
    model: MakeModel,
) -> Result<(Plan, ThreadPool)> {
    if ray.is_some() {
        let problem = format!("{} has no workers to run on Ray", config.algorithm.name());
        return Err(config.refuse(&["algorithm"], problem).hint("leave out --ray"));
    }
    let batch = unless_it_panics(|| source.open(&Request::new(&config, &[0])))??;
    let plan =
        Plan::of_model(config, source, EnvInfo::of(&*batch), model, &traced, Halt::default())?;
    Ok((Plan { data, ..plan }, threads::pool(1)?))
}

/// Turns a panic into an error, so that the run can still be saved.
pub(crate) fn unless_it_panics<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        Error::failed(format!(
            "panicked: {}",
            text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
        ))
    })
}
