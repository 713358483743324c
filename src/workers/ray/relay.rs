//! The Python process through which the driver reaches Ray, and the frames that it speaks.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

use crate::python::{Interpreter, ignore_stop_signals, isolated};
use crate::terminal::note;
use crate::{Error, Result};

const SCRIPT: &str = include_str!("../../../python/ray_relay.py");
const CLOSING_TIME: Duration = Duration::from_secs(4);

/// Keep in step with python/ray_relay.py.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Connect,
    Hire,
    Send,
    Done,
    Reply,
    Lost,
    Note,
    Refused,
}

pub(super) struct Frame {
    pub kind: Kind,
    pub worker: usize,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn write(&self, mut socket: &UnixStream) -> io::Result<()> {
        let (worker, length) =
            ((self.worker as u32).to_le_bytes(), (self.payload.len() as u64).to_le_bytes());
        socket.write_all(&[&[self.kind as u8][..], &worker, &length].concat())?;
        socket.write_all(&self.payload)
    }

    pub fn read(mut socket: &UnixStream) -> io::Result<Self> {
        use Kind::*;
        let mut header = [0; 13];
        socket.read_exact(&mut header)?;
        let [kind, a, b, c, d, length @ ..] = header;
        let kinds = [Connect, Hire, Send, Done, Reply, Lost, Note, Refused];
        let kind = *kinds.get(usize::from(kind)).ok_or(io::ErrorKind::InvalidData)?;
        let (length, mut payload) = (u64::from_le_bytes(length), vec![]);
        if socket.take(length).read_to_end(&mut payload)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self { kind, worker: u32::from_le_bytes([a, b, c, d]) as usize, payload })
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.payload).into_owned()
    }
}

/// It exits when the socket closes, and Ray then ends its actors: nothing outlives the driver.
pub(super) struct Relay {
    python: Child,
    socket: UnixStream,
    /// In the whole cluster.
    pub cpus: usize,
}

fn broken(error: io::Error) -> Error {
    Error::failed(format!("lost the connection to Ray: {error}"))
}

impl Relay {
    pub fn connect(address: &str) -> Result<Self> {
        let interpreter = Interpreter::find();
        let start = || {
            let (socket, child_end) = UnixStream::pair()?;
            let mut command = Command::new(&interpreter.path);
            command.args(["-u", "-c", &isolated(SCRIPT)]).stdin(OwnedFd::from(child_end));
            command.stdout(io::stderr().as_fd().try_clone_to_owned()?);
            io::Result::Ok(Self {
                python: ignore_stop_signals(&mut command).spawn()?,
                socket,
                cpus: 0,
            })
        };
        let mut relay = start().map_err(|error| {
            let problem = format!(
                "--ray needs a Python with Ray, and {} does not start: {error}",
                interpreter.path.display()
            );
            Error::input(problem).hint("set RLKIT_PYTHON, or activate its environment")
        })?;
        let cpus = relay.ask(Kind::Connect, &json!({"address": address})).map_err(|error| {
            Error::input(format!("cannot join the Ray cluster at `{address}`: {error}"))
                .hint("rlkit never starts one; start yours with `ray start --head`")
        })?;
        relay.cpus = cpus.as_u64().unwrap_or(0) as usize;
        Ok(relay)
    }

    /// Has the relay do something itself, and waits for its answer.
    pub fn ask(&mut self, kind: Kind, arguments: &Value) -> Result<Value> {
        self.send(&Frame { kind, worker: 0, payload: arguments.to_string().into() })?;
        let answer = self.receive()?;
        match answer.kind {
            Kind::Done => serde_json::from_slice(&answer.payload).map_err(Error::failed),
            _ => Err(Error::failed(answer.text())),
        }
    }

    pub fn send(&mut self, frame: &Frame) -> Result<()> {
        frame.write(&self.socket).map_err(broken)
    }

    /// Whether a frame has begun to arrive.
    pub fn has_news(&self) -> bool {
        let socket = PollFd::new(&self.socket, PollFlags::IN);
        poll(&mut [socket], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    pub fn receive(&mut self) -> Result<Frame> {
        loop {
            match Frame::read(&self.socket).map_err(broken)? {
                frame if frame.kind == Kind::Note => note(frame.text()),
                frame => return Ok(frame),
            }
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let deadline = Instant::now() + CLOSING_TIME;
        while matches!(self.python.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        let _ = self.python.kill().and_then(|()| self.python.wait());
    }
}
