//! `rlkit ray-worker`: one worker on a node, obeying the driver over its stdin.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use super::relay::{Frame, Kind};
use super::{Opening, Request, Response};
use crate::config::Draft;
use crate::env::Source;
use crate::halt::Halt;
use crate::train::plan::{self, Plan};
use crate::train::protocol::Introduction;
use crate::train::worker::{Worker, open_environments};
use crate::{Error, Result};

struct Driver {
    socket: UnixStream,
    requests: Receiver<Vec<u8>>,
}

impl Driver {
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

    fn receive(&self) -> Result<Request<'static>> {
        rmp_serde::from_slice(&self.requests.recv().map_err(Error::failed)?).map_err(Error::failed)
    }

    fn send(&self, response: &Response) -> Result<()> {
        let payload = rmp_serde::to_vec_named(response).map_err(Error::failed)?;
        Frame { kind: Kind::Reply, worker: 0, payload }.write(&self.socket).map_err(Error::failed)
    }

    fn claim(&self) -> usize {
        match self.send(&Response::Claim).and_then(|()| self.receive()) {
            Ok(Request::Grant(steps)) => steps,
            _ => 0,
        }
    }
}

pub(crate) fn serve() -> Result<()> {
    let (driver, mut worker) = (Driver::connect()?, None);
    loop {
        let response = match (driver.receive()?, &mut worker) {
            (Request::Open(opening), slot) => {
                *slot = None;
                Response::Opened(open(&opening).map(|(worker, introduction)| {
                    *slot = Some(worker);
                    introduction
                }))
            }
            (Request::Obey(command), Some(worker)) => {
                Response::Obeyed(worker.obey(&command, Instant::now(), &mut || driver.claim()))
            }
            _ => return Err(Error::failed("the driver's request came out of turn")),
        };
        driver.send(&response)?;
    }
}

fn open(Opening { index, config, device }: &Opening) -> Result<(Worker, Introduction)> {
    let config = Draft::from_json(config, "the config")?.resolve(&[""; 0])?;
    plan::check_size(&config, 1)?;
    let halt = Halt::default();
    let (batch, introduction) = open_environments(*index, &config, &Source::default(), 1, &halt)?;
    let plan = Plan::new(config, Source::default(), introduction, 1, halt)?;
    plan.prepare(&[*device])?;
    Ok((Worker::new(*index, &plan, batch, *device)?, plan.introduction))
}
