//! Requests to Python and its replies, over a socket.
//!
//! After one line of JSON with the bridge's source, each side sends frames in turn. A step is the
//! single byte `s`, answered by `k`. Anything else, and every failure, is the byte `m`, two
//! little-endian u64 lengths, that much JSON, and that many raw bytes. While it
//! starts, Python may say what it is busy with any number of times before its reply.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::memory::Memory;
use super::process::Process;
use crate::halt::Halt;

macro_rules! modules {
    ($($name:literal),*) => {
        [("rlkit_bridge", ""), ("rlkit_bridge.tracing", ""), $((
            concat!("rlkit_bridge.", $name),
            include_str!(concat!("../../../python/rlkit/_bridge/", $name, ".py")),
        )),*]
    };
}

const MODULES: &[(&str, &str)] = &modules![
    "action_layout",
    "actions",
    "agents",
    "arguments",
    "atari",
    "attributes",
    "autoreset",
    "batch_goals",
    "carried",
    "columns",
    "control",
    "copies",
    "entries",
    "finder",
    "generators",
    "goals",
    "hooks",
    "imports",
    "kinds",
    "loading",
    "metrics",
    "minari_episodes",
    "mjlab",
    "mujoco_batch",
    "mujoco_globals",
    "mujoco_tasks",
    "normalizers",
    "package",
    "pinned",
    "plain",
    "precision",
    "problems",
    "reach",
    "registry",
    "remote",
    "renewal",
    "replay",
    "robot",
    "rows",
    "scores",
    "sent",
    "serve",
    "shown",
    "simulations",
    "snapshot",
    "spaces",
    "spin_wait",
    "starting",
    "streams",
    "suspects",
    "team",
    "tracing/batch",
    "tracing/elementwise",
    "tracing/graph",
    "tracing/ids",
    "tracing/job",
    "tracing/layers",
    "tracing/observations",
    "tracing/recorder",
    "tracing/refusals",
    "tracing/scaling",
    "tracing/structure",
    "tracing/trace",
    "tracing/values",
    "values",
    "vector"
];

/// How often a wait looks at the clock, and at whether Python still lives. The end of the socket
/// is not enough, since an environment's own children may hold it open.
const HEARTBEAT: Duration = Duration::from_millis(100);

/// For each environment's `close`.
const CLOSING_TIME: Duration = Duration::from_secs(30);

/// What went wrong, as python/rlkit/_bridge/problems.py reports it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Problem {
    pub message: String,
    pub hint: String,
    /// Whether the config or the environment's interface is at fault, rather than a mishap.
    pub input: bool,
    /// The config key to point at.
    pub key: Option<String>,
    /// If `env.id` is unknown, the ids that are known.
    pub known: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Ok(Value),
    Error(Problem),
    /// Null in the debugger.
    Busy(Option<Busy>),
}

/// What Python is doing, and what to do if it is the user's to cut short.
#[derive(Deserialize)]
pub(super) struct Busy {
    pub doing: String,
    pub hint: String,
}

/// One wait for a reply.
struct Wait<'a> {
    memory: Option<&'a Memory>,
    /// Called at each heartbeat.
    beat: &'a mut dyn FnMut(Option<&Busy>),
    busy: Option<Busy>,
    /// The last sign of progress, and the time since.
    progress: Option<[i64; 2]>,
    stalled: Duration,
}

impl<'a> Wait<'a> {
    fn new(memory: Option<&'a Memory>, beat: &'a mut dyn FnMut(Option<&Busy>)) -> Self {
        Self { memory, beat, busy: None, progress: None, stalled: Duration::ZERO }
    }
}

pub(super) type Reply = Result<(Value, Vec<u8>), Box<Problem>>;

pub(super) struct Channel {
    // Dropped before the process, which then has its cue to leave.
    socket: UnixStream,
    process: Process,
    /// How long one environment may work without a sign of progress.
    pub timeout: Option<Duration>,
    halt: Halt,
    /// Whether a step has begun whose reply has not been waited for.
    is_stepping: bool,
}

impl Channel {
    /// Sends the bridge's source, and waits until it runs.
    pub fn connect(
        socket: UnixStream,
        process: Process,
        timeout: Option<Duration>,
        halt: Halt,
    ) -> Result<Self, Box<Problem>> {
        let mut channel = Self { socket, process, timeout, halt, is_stepping: false };
        let sources: Map<_, _> =
            MODULES.iter().map(|&(k, v)| (k.replace('/', "."), v.into())).collect();
        channel.socket.set_read_timeout(Some(HEARTBEAT)).map_err(|_| channel.died())?;
        channel.exchange(
            format!("{}\n", Value::from(sources)).as_bytes(),
            Wait::new(None, &mut |_| ()),
        )?;
        Ok(channel)
    }

    pub fn begin_step(&mut self) -> Result<(), Box<Problem>> {
        self.socket.write_all(b"s").map_err(|_| self.died())?;
        self.is_stepping = true;
        Ok(())
    }

    pub fn end_step(&mut self, memory: &Memory) -> Reply {
        self.is_stepping = false;
        self.reply(Wait::new(Some(memory), &mut |_| ()))
    }

    pub fn request(&mut self, request: &Value, payload: &[u8], memory: &Memory) -> Reply {
        self.exchange(&frame(request, payload), Wait::new(Some(memory), &mut |_| ()))
    }

    /// A request from before there is any shared memory. `beat` is called while it lasts.
    pub fn starting(
        &mut self,
        request: &Value,
        payload: &[u8],
        beat: &mut dyn FnMut(Option<&Busy>),
    ) -> Reply {
        self.exchange(&frame(request, payload), Wait::new(None, beat))
    }

    fn exchange(&mut self, frame: &[u8], wait: Wait) -> Reply {
        self.socket.write_all(frame).map_err(|_| self.died())?;
        self.reply(wait)
    }

    fn reply(&mut self, mut wait: Wait) -> Reply {
        loop {
            let mut kind = [0];
            self.receive(&mut kind, &mut wait)?;
            if kind == *b"k" {
                return Ok((Value::Null, vec![]));
            }
            let mut lengths = [[0; 8]; 2];
            self.receive(lengths.as_flattened_mut(), &mut wait)?;
            let lengths = lengths.map(u64::from_le_bytes);
            if kind != *b"m" || lengths.iter().any(|&length| length > 1 << 32) {
                return Err(self.died());
            }
            let [mut text, mut payload] = lengths.map(|length| vec![0; length as usize]);
            self.receive(&mut text, &mut wait)?;
            self.receive(&mut payload, &mut wait)?;
            match serde_json::from_slice(&text) {
                Ok(Answer::Busy(busy)) => wait.busy = busy,
                Ok(Answer::Ok(value)) => return Ok((value, payload)),
                Ok(Answer::Error(problem)) => return Err(problem.into()),
                Err(error) => {
                    return Err(Problem::new(format!("Python's reply is garbled: {error}")));
                }
            }
        }
    }

    fn receive(&mut self, mut buffer: &mut [u8], wait: &mut Wait) -> Result<(), Box<Problem>> {
        while !buffer.is_empty() {
            let began = Instant::now();
            match self.socket.read(buffer) {
                Ok(count @ 1..) => buffer = &mut buffer[count..],
                Err(error) if is_pause(&error) && !self.process.has_ended() => {
                    if let Err(error) = self.halt.check() {
                        self.process.kill();
                        return Err(Problem::new(error.to_string()));
                    }
                    (wait.beat)(wait.busy.as_ref());
                    let now = wait.memory.map(Memory::progress);
                    // A job that was suspended has not hung, so no wait counts for more than a beat.
                    let stalled = wait.stalled + began.elapsed().min(HEARTBEAT);
                    wait.stalled = if now == wait.progress { stalled } else { Duration::ZERO };
                    wait.progress = now;
                    if let Some(limit) = self.timeout.filter(|limit| wait.stalled >= *limit) {
                        return Err(self.hung(limit, wait.busy.take()));
                    }
                }
                _ => return Err(self.died()),
            }
        }
        Ok(())
    }

    /// Has the environments closed, unless Python is gone or nobody waits for it any more.
    pub fn close(&mut self, memory: &Memory) -> Reply {
        if self.is_stepping {
            // Another process failed meanwhile, and that is the failure to report.
            self.timeout = self.timeout.map(|timeout| timeout.min(CLOSING_TIME));
            let _ = self.end_step(memory);
        }
        if self.has_ended() || self.halt.check().is_err() {
            return Ok((Value::Null, vec![]));
        }
        self.timeout = self.timeout.map(|_| CLOSING_TIME);
        self.request(&serde_json::json!({"command": "close"}), &[], memory)
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.has_ended()
    }

    fn died(&mut self) -> Box<Problem> {
        Problem::new(self.process.obituary())
    }

    fn hung(&mut self, limit: Duration, busy: Option<Busy>) -> Box<Problem> {
        let (seconds, stack) = (limit.as_secs_f64(), self.process.interrupt());
        let mut problem =
            Problem::new(format!("the environment hung: it timed out after {seconds} s{stack}"));
        let cause = busy.map(|busy| busy.hint).filter(|hint| !hint.is_empty());
        problem.hint = cause.unwrap_or("if it is only slow, raise `env.timeout`".into());
        problem
    }
}

impl Problem {
    fn new(message: String) -> Box<Self> {
        Box::new(Self { message, ..Self::default() })
    }

    pub fn into_error(self) -> crate::Error {
        let error =
            if self.input { crate::Error::input } else { crate::Error::failed }(self.message);
        if self.hint.is_empty() { error } else { error.hint(self.hint) }
    }
}

fn frame(request: &Value, payload: &[u8]) -> Vec<u8> {
    let text = request.to_string();
    let lengths = [text.len(), payload.len()].map(|length| (length as u64).to_le_bytes());
    [b"m", lengths.as_flattened(), text.as_bytes(), payload].concat()
}

fn is_pause(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}
