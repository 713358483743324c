//! A Python process that runs the bridge for something other than stepping environments.

use std::os::unix::net::UnixStream;
use std::time::Instant;

use serde_json::Value;

use super::channel::{Busy, Channel};
use super::memory::anonymous_file;
use super::process::Process;
use super::start::STARTING_TIME;
use crate::config::Config;
use crate::env::vec_env::remind;
use crate::halt::Halt;
use crate::python::Interpreter;
use crate::terminal::one_line;
use crate::{Error, Result};

pub(crate) struct Errand {
    channel: Channel,
    /// As in `tracing`.
    doing: &'static str,
    began: Instant,
    /// How many seconds of the wait have been told of.
    told: u64,
}

impl Errand {
    /// For a Python that has these `packages`.
    pub fn start(doing: &'static str, packages: &str) -> Result<Self> {
        let (python, exhausted) = (Interpreter::find(), |error| Error::starting("Python", &error));
        let (socket, child_end) = UnixStream::pair().map_err(exhausted)?;
        let no_python = |cause: String| {
            let (path, source) = (python.path.display(), python.source);
            Error::input(format!("{path} (from {source}) does not run: {cause}"))
                .hint(format!("set RLKIT_PYTHON to a Python, 3.10 or newer, that has {packages}"))
        };
        let process = Process::start(
            &python.path,
            child_end,
            &anonymous_file().map_err(exhausted)?,
            false,
            false,
        );
        let process = process.map_err(|error| no_python(error.to_string()))?;
        let channel = Channel::connect(socket, process, Some(STARTING_TIME), Halt::default());
        Ok(Self {
            channel: channel.map_err(|problem| no_python(problem.message))?,
            doing,
            began: Instant::now(),
            told: 0,
        })
    }

    /// An error is placed at any key of `config` that Python blames.
    pub fn ask(
        &mut self,
        config: &Config,
        request: &Value,
        payload: &[u8],
    ) -> Result<(Value, Vec<u8>)> {
        let Self { channel, doing: errand, began, told } = self;
        let mut beat = |busy: Option<&Busy>| {
            let seconds = began.elapsed().as_secs();
            if let Some(Busy { doing, hint }) =
                busy.filter(|_| std::mem::replace(told, seconds) < seconds)
            {
                remind(
                    seconds,
                    format!("{errand}, {seconds} s: {}\n  {hint}", one_line(doing)).trim_end(),
                );
            }
        };
        channel.starting(request, payload, &mut beat).map_err(|mut problem| {
            match problem.key.take() {
                Some(key) => config.locate(&[&key], problem.into_error()),
                None => problem.into_error(),
            }
        })
    }
}
