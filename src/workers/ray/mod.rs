//! Workers on a Ray cluster: this same binary, running the same round.

pub(crate) mod node;
mod relay;

use std::collections::HashSet;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::plan::{self, EnvInfo, Plan, device_of, open_environments};
use super::transport::{Budget, Commands};
use super::{Assembled, Failure, Setback, Transport, Worker, threads};
use crate::config::{Config, Device};
use crate::env::{Source, compiled, split_file};
use crate::halt::Halt;
use crate::policy::Traced;
use crate::run::checkpoint;
use crate::{Error, Result};
use relay::{Frame, Kind, Relay};

/// How often workers may be lost while they open, before that counts as a failure.
const MAX_FALSE_STARTS: usize = 3;

#[derive(Serialize, Deserialize)]
struct Opening {
    index: usize,
    config: Value,
    /// As the config's origin has it.
    layout: Option<Arc<Value>>,
    traced: Arc<checkpoint::Traced>,
    device: Device,
}

#[derive(Serialize, Deserialize)]
enum Request<C> {
    /// Make a new worker, in place of any that there is.
    Open(Opening),
    Execute(C),
    /// The answer to a `Claim`.
    Grant(usize),
}

#[derive(Serialize, Deserialize)]
enum Response<R> {
    Opened(Box<Result<EnvInfo>>),
    Executed(Result<R, Failure>),
    /// Asks for more steps of an asynchronous round.
    Claim,
}

impl<R> Response<R> {
    fn reply(self) -> Result<R, Failure> {
        match self {
            Self::Executed(result) => result,
            _ => unreachable!("a worker answers `Execute` with `Executed`"),
        }
    }
}

/// A worker, and its response or else why it was lost.
type Heard<R> = (usize, Result<Response<R>, String>);

/// Every worker's, or else why the first that was lost was.
type Responses<R> = Result<Vec<Response<R>>, String>;

/// The cluster's CPUs, which is how many workers it can hold.
pub(crate) fn capacity(address: &str) -> Result<usize> {
    Ok(Relay::connect(address)?.cpus)
}

pub(super) fn assemble<W: Worker>(
    config: Config,
    traced: Arc<Traced>,
    address: &str,
) -> Result<Assembled<W>> {
    // One environment here gives the spaces and the user's files, and most errors early.
    let mut probe = config.clone();
    (probe.workers.envs, probe.workers.processes) = (1, 1);
    let halt = Halt::default();
    let (_, env_info) = open_environments::<W>(0, &probe, &Source::default(), 0, &halt)?;
    let mut plan = Plan::new::<W>(config, Source::default(), env_info, &traced, 0, halt)?;
    let code = plan.env_info.code.as_ref();
    let files = code.and_then(|code| code["files"].as_object().cloned()).unwrap_or_default();

    let mut cluster = Cluster::<W> {
        worker: PhantomData,
        relay: Relay::connect(address)?,
        devices: match W::needs_device(&plan.model) {
            true => plan.config.parsed_devices()?,
            false => vec![Device::Cpu],
        },
        travelling_config: relocate(&plan.config, &files),
        config: plan.config.clone(),
        traced: checkpoint::Traced::of(&traced).into(),
        files,
        library: plan.env_info.library.clone().map(|path| (library_name(&plan.config), path)),
        busy: 0,
        lost: (0..plan.config.workers.count).collect(),
    };
    let remote_env = cluster.replace_the_lost()?;
    if remote_env.spec != plan.env_info.spec {
        return Err(Error::input("the environment has other spaces on Ray's nodes than here"));
    }
    let place = format!("workers run on Ray, in a cluster of {} CPUs", cluster.relay.cpus);
    plan.env_info.description =
        Some(remote_env.description.map_or(place.clone(), |python| format!("{place}\n{python}")));
    Ok((plan, Box::new(cluster), threads::pool(1)?))
}

/// What a compiled environment is called on the nodes. They get it built, so they need no compiler.
fn library_name(config: &Config) -> String {
    let name = Path::new(&config.env.id).file_name().unwrap_or_default().to_string_lossy();
    if compiled::is_source(&name) { format!("{name}.so") } else { name.into() }
}

/// The config with each file that it names pointing at the copy that goes to the nodes.
fn relocate(config: &Config, files: &Map<String, Value>) -> Value {
    let moved = |name: &str| {
        let (path, attribute) = split_file(name);
        let copies = files.keys().filter(|copy| Path::new(path).ends_with(copy));
        copies
            .max_by_key(|copy| copy.len())
            .map_or(name.into(), |copy| format!("{copy}{attribute}"))
    };
    let mut config = config.clone();
    config.env.id = match compiled::is_named_by(&config.env.id) {
        true => library_name(&config),
        false => moved(&config.env.id),
    };
    for wrapper in &mut config.env.wrappers {
        match wrapper {
            Value::String(name) => *name = moved(name),
            Value::Object(entry) => {
                *entry =
                    entry.iter().map(|(name, arguments)| (moved(name), arguments.clone())).collect()
            }
            _ => {}
        }
    }
    config.to_json()
}

/// The part of a GPU that a worker asks for. Ray places each request alone, so all must be equal for
/// the last to find room. It decides which GPU that is, and makes it the worker's `cuda:0`.
fn gpu_share(worker: usize, workers: usize, devices: &[Device]) -> f64 {
    if device_of(worker, devices) == Device::Cpu {
        return 0.0;
    }
    let dealt = (0..workers).map(|other| device_of(other, devices));
    let on_gpus: Vec<Device> = dealt.filter(|device| *device != Device::Cpu).collect();
    let gpus = on_gpus.iter().collect::<HashSet<_>>().len();
    // Ray counts in ten-thousandths; rounding up would leave the last worker no room.
    (10_000 / on_gpus.len().div_ceil(gpus)) as f64 / 10_000.0
}

struct Cluster<W> {
    worker: PhantomData<W>,
    relay: Relay,
    config: Config,
    travelling_config: Value,
    traced: Arc<checkpoint::Traced>,
    devices: Vec<Device>,
    files: Map<String, Value>,
    /// A compiled environment's name on the nodes, and its path here.
    library: Option<(String, PathBuf)>,
    /// How many have yet to answer a `post`.
    busy: usize,
    /// The workers that have no process.
    lost: Vec<usize>,
}

impl<W: Worker> Cluster<W> {
    fn send(&mut self, worker: usize, request: &Request<W::Command>) -> Result<()> {
        let payload = rmp_serde::to_vec_named(request).map_err(Error::failed)?;
        self.relay.send(&Frame { kind: Kind::Send, worker, payload })
    }

    /// Waits for whoever speaks next.
    fn listen(&mut self) -> Result<Heard<W::Reply>> {
        let frame = self.relay.receive()?;
        if frame.kind != Kind::Lost {
            let response = rmp_serde::from_slice(&frame.payload).map_err(Error::failed)?;
            return Ok((frame.worker, Ok(response)));
        }
        self.lost.push(frame.worker);
        let why = format!("lost worker {}: {}", frame.worker, frame.text().trim_end_matches('.'));
        Ok((frame.worker, Err(why)))
    }

    /// Sends each worker its request and waits for all.
    fn exchange(
        &mut self,
        request: impl Fn(usize) -> Request<W::Command>,
    ) -> Result<Responses<W::Reply>> {
        let (count, budget) = (self.config.workers.count, Budget::new(&self.config.workers));
        (0..count).try_for_each(|worker| self.send(worker, &request(worker)))?;
        let (mut responses, mut loss) = (vec![], None);
        while responses.len() + self.lost.len() < count {
            match self.listen()? {
                (_, Err(why)) => drop(loss.get_or_insert(why)),
                (worker, Ok(Response::Claim)) => {
                    let steps = if loss.is_none() { budget.claim() } else { 0 };
                    self.send(worker, &Request::Grant(steps))?
                }
                (worker, Ok(response)) => responses.push((worker, response)),
            }
        }
        responses.sort_by_key(|(worker, _)| *worker);
        Ok(loss.map_or(Ok(responses.into_iter().map(|(_, response)| response).collect()), Err))
    }

    /// Hires the missing workers, and has all of them open anew.
    fn replace_the_lost(&mut self) -> Result<EnvInfo> {
        let binary = std::env::current_exe().map_err(Error::failed)?;
        let (config, devices) = (self.travelling_config.clone(), self.devices.clone());
        let (layout, traced, mut false_starts) =
            (self.config.origin.layout.clone(), self.traced.clone(), 0);
        let responses = loop {
            let with_share =
                |worker| (worker, gpu_share(worker, self.config.workers.count, &devices));
            let workers: Vec<_> = self.lost.drain(..).map(with_share).collect();
            let order = json!({
                "workers": workers,
                "binary": binary.to_string_lossy(),
                "files": self.files,
                "library": self.library.as_ref().map(|(name, path)| (name, path.to_string_lossy())),
            });
            self.relay
                .ask(Kind::Hire, &order)
                .map_err(|error| error.at("cannot start a worker on Ray"))?;
            let open = |index| {
                let device = if device_of(index, &devices) == Device::Cpu {
                    Device::Cpu
                } else {
                    Device::Cuda(0)
                };
                Request::Open(Opening {
                    index,
                    config: config.clone(),
                    layout: layout.clone(),
                    traced: traced.clone(),
                    device,
                })
            };
            match self.exchange(open)? {
                Ok(responses) => break responses,
                Err(why) if false_starts == MAX_FALSE_STARTS => {
                    return Err(Error::failed(why).hint(
                        "the nodes need this machine's architecture and system libraries, and \
                         for a torch build the same PyTorch",
                    ));
                }
                Err(_) => false_starts += 1,
            }
        };
        let env_info = |(worker, response)| match response {
            Response::Opened(result) => {
                (*result).map_err(|error: Error| error.at(format_args!("worker {worker} on Ray")))
            }
            _ => unreachable!("a worker answers `Open` with `Opened`"),
        };
        plan::agree(responses.into_iter().enumerate().map(env_info).collect::<Result<_>>()?)
    }
}

impl<W: Worker> Transport<W> for Cluster<W> {
    fn call(&mut self, command: Commands<W>) -> Result<Vec<W::Reply>, Setback> {
        for _ in 0..std::mem::take(&mut self.busy) {
            drop(self.listen()?);
        }
        if !self.lost.is_empty() {
            self.replace_the_lost()?;
        }
        let responses =
            self.exchange(|worker| Request::Execute(command(worker)))?.map_err(Setback::Lost)?;
        Ok(responses.into_iter().map(Response::reply).collect::<Result<_, Failure>>()?)
    }

    fn post(&mut self, worker: usize, command: W::Command) -> Result<()> {
        self.busy += 1;
        self.send(worker, &Request::Execute(command))
    }

    fn receive(&mut self, wait: bool) -> Result<Option<(usize, W::Reply)>, Setback> {
        if !wait && !self.relay.has_news() {
            return Ok(None);
        }
        let (worker, response) = self.listen()?;
        self.busy -= 1;
        Ok(Some((worker, response.map_err(Setback::Lost)?.reply()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_ask_for_equal_parts_of_the_gpus() {
        let devices = [Device::Cuda(0), Device::Cuda(1), Device::Cpu];
        let shares: Vec<f64> = (0..7).map(|worker| gpu_share(worker, 7, &devices)).collect();
        assert_eq!(shares, [0.3333, 0.3333, 0.0, 0.3333, 0.3333, 0.0, 0.3333]);
        assert_eq!(gpu_share(1, 2, &devices), 1.0);
        assert_eq!(gpu_share(1, 4, &[Device::Cuda(0); 2]), 0.25);
    }
}
