//! `rlkit ray-worker`: one worker on a node, executing the commands that come over its stdin.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::relay::{Frame, Kind};
use super::{Opening, Request, Response};
use crate::config::{Config, Draft};
use crate::env::Source;
use crate::halt::Halt;
use crate::policy::new_graph;
use crate::workers::Worker;
use crate::workers::plan::{EnvInfo, Plan, check_size, open_environments};
use crate::{Error, Result};

struct Link {
    socket: UnixStream,
    requests: Receiver<Vec<u8>>,
}

impl Link {
    fn connect() -> Result<Self> {
        let stdin = || {
            std::io::stdin()
                .as_fd()
                .try_clone_to_owned()
                .map(UnixStream::from)
                .map_err(Error::failed)
        };
        let (socket, incoming, (sender, requests)) = (stdin()?, stdin()?, channel());
        // A thread of its own, so that even a worker in mid-round exits when its stdin closes.
        let listen = move || {
            while Frame::read(&incoming).is_ok_and(|frame| sender.send(frame.payload).is_ok()) {}
            signal_hook::low_level::exit(0)
        };
        std::thread::Builder::new().spawn(listen).map_err(|e| Error::starting("a thread", &e))?;
        Ok(Self { socket, requests })
    }

    fn receive<C: DeserializeOwned>(&self) -> Result<Request<C>> {
        rmp_serde::from_slice(&self.requests.recv().map_err(Error::failed)?).map_err(Error::failed)
    }

    fn send(&self, response: &Response<impl Serialize>) -> Result<()> {
        let payload = rmp_serde::to_vec_named(response).map_err(Error::failed)?;
        Frame { kind: Kind::Reply, worker: 0, payload }.write(&self.socket).map_err(Error::failed)
    }

    fn claim(&self) -> usize {
        match self.send(&Response::<()>::Claim).and_then(|()| self.receive::<()>()) {
            Ok(Request::Grant(steps)) => steps,
            _ => 0,
        }
    }
}

/// A process that the driver has told what to train.
pub(crate) struct Node {
    pub config: Config,
    link: Link,
    first: Opening,
}

fn out_of_turn() -> Error {
    Error::failed("the driver's request came out of turn")
}

impl Node {
    pub fn connect() -> Result<Self> {
        let link = Link::connect()?;
        let Request::<()>::Open(first) = link.receive()? else { return Err(out_of_turn()) };
        let mut config = Draft::from_json(&first.config, "the config")?.resolve(&[""; 0])?;
        config.origin.layout = first.layout.clone();
        Ok(Self { config, link, first })
    }

    pub fn serve<W: Worker>(self) -> Result<()> {
        let Self { config, link, first } = self;
        let (mut request, mut worker) = (Request::Open(first), None);
        loop {
            let response = match (request, &mut worker) {
                (Request::Open(opening), slot) => {
                    *slot = None;
                    let opened = open::<W>(config.clone(), &opening).map(|(worker, env_info)| {
                        *slot = Some(worker);
                        env_info
                    });
                    Response::Opened(opened.into())
                }
                (Request::Execute(command), Some(worker)) => {
                    Response::Executed(
                        worker.execute(command, Instant::now(), &mut || link.claim()),
                    )
                }
                _ => return Err(out_of_turn()),
            };
            link.send(&response)?;
            request = link.receive()?;
        }
    }
}

fn open<W: Worker>(
    config: Config,
    &Opening { index, device, ref traced, .. }: &Opening,
) -> Result<(W, EnvInfo)> {
    check_size::<W>(&config, 1)?;
    let halt = Halt::default();
    let (batch, env_info) = open_environments::<W>(index, &config, &Source::default(), 1, &halt)?;
    let traced = (**traced).clone().on(&new_graph(&config, &env_info.spec).frame_stack).into();
    let plan = Plan::new::<W>(config, Source::default(), env_info, &traced, 1, halt)?;
    plan.prepare(&[device])?;
    Ok((W::new(index, &plan, batch, device)?, plan.env_info))
}
