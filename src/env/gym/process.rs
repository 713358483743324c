//! The Python process: starting it, explaining its death, and making sure that it never outlives
//! rlkit.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::memory::anonymous_file;
use crate::python::{ignore_stop_signals, isolated};

const BOOT: &str = include_str!("../../../python/rlkit/_bridge/boot.py");

/// Waits for the end of its input, which comes when rlkit is gone, however that happened. A
/// separate process works on every system, and also while Python is stuck in native code.
const WATCHDOG: &str = r#"read -r line; kill -s KILL -- "$0""#;

/// Defaults for Python's variables. Workers already use every core, and a fixed hash seed keeps
/// the order of sets the same from run to run.
const VARIABLES: [(&str, &str); 6] = [
    ("OMP_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("MKL_NUM_THREADS", "1"),
    ("VECLIB_MAXIMUM_THREADS", "1"),
    ("PYTHONHASHSEED", "0"),
    ("PYGAME_HIDE_SUPPORT_PROMPT", "1"),
];

/// How long Python gets to leave by itself.
const LEAVING_TIME: Duration = Duration::from_secs(3);

pub(super) struct Process {
    python: Child,
    watchdog: Child,
    /// The process group of Python and all that it has started. An attached Python has none.
    group: Option<Pid>,
    /// Where Python's faulthandler writes.
    stacks: File,
}

impl Process {
    /// An `attached` process shares the terminal and its Ctrl+C.
    pub fn start(
        interpreter: &Path,
        socket: UnixStream,
        memory: &File,
        attached: bool,
        render: bool,
    ) -> io::Result<Self> {
        let stacks = anonymous_file()?;
        let descriptors: [OwnedFd; 3] =
            [socket.into(), memory.try_clone()?.into(), stacks.try_clone()?.into()];
        let mut command = Command::new(interpreter);
        command
            .args(["-u", "-c", &isolated(BOOT)])
            .args(descriptors.iter().map(|descriptor| descriptor.as_raw_fd().to_string()));
        // stdout is for results, so what an environment prints goes to stderr.
        command.stdout(io::stderr().as_fd().try_clone_to_owned()?);
        let is_set = |name| std::env::var_os(name).is_some();
        command.envs(VARIABLES.into_iter().filter(|(name, _)| !is_set(*name)));
        if render && cfg!(target_os = "linux") && !is_set("DISPLAY") && !is_set("MUJOCO_GL") {
            command.env("MUJOCO_GL", "egl");
        }
        if !attached {
            ignore_stop_signals(command.stdin(Stdio::null()));
        }
        let inherit = move || {
            descriptors
                .iter()
                .try_for_each(|descriptor| Ok(fcntl_setfd(descriptor, FdFlags::empty())?))
        };
        // SAFETY: the closure only calls `fcntl`, which is safe between fork and exec.
        let mut python = unsafe { command.pre_exec(inherit) }.spawn()?;

        let pid = Pid::from_child(&python);
        let group = (!attached).then_some(pid);
        let target = if attached { pid.as_raw_pid() } else { -pid.as_raw_pid() };
        let watchdog = ignore_stop_signals(&mut Command::new("/bin/sh"))
            .args(["-c", WATCHDOG, &target.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .inspect_err(|_| drop(python.kill().and_then(|()| python.wait())))?;
        Ok(Self { python, watchdog, group, stacks })
    }

    pub fn has_ended(&mut self) -> bool {
        self.wait(Duration::ZERO).is_some()
    }

    /// Says how Python ended, and in which function if it crashed.
    pub fn obituary(&mut self) -> String {
        let status = self.wait(LEAVING_TIME);
        self.kill();
        let how = match (status.and_then(|s| s.code()), status.and_then(|s| s.signal())) {
            (Some(code), _) => format!("exited with code {code}"),
            (_, Some(libc::SIGKILL)) => "was killed (SIGKILL), perhaps for lack of memory".into(),
            (_, Some(libc::SIGSEGV)) => "crashed with a segmentation fault (SIGSEGV)".into(),
            (_, Some(signal)) => format!("died of signal {signal} ({})", signal_name(signal)),
            _ => "closed its connection to rlkit".into(),
        };
        format!("the Python process {how}{}", self.stack())
    }

    /// Ends a Python that hangs, and says in which function.
    pub fn interrupt(&mut self) -> String {
        let _ = kill_process(Pid::from_child(&self.python), Signal::USR2);
        let began = Instant::now();
        while self.stacks.metadata().is_ok_and(|file| file.len() == 0)
            && began.elapsed() < LEAVING_TIME
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        // It writes a frame at a time.
        self.wait(Duration::from_millis(300));
        self.kill();
        self.stack()
    }

    /// The user's frames of what faulthandler wrote, as lines to append to a message.
    fn stack(&self) -> String {
        let mut text = vec![0; 1 << 16];
        let length = self.stacks.read_at(&mut text, 0).unwrap_or(0);
        let text = String::from_utf8_lossy(&text[..length]);
        let is_users =
            |line: &&str| line.starts_with("  File \"") && !line.starts_with("  File \"<");
        let frames: Vec<&str> = text.lines().filter(is_users).rev().collect();
        match frames.is_empty() {
            true => String::new(),
            false => format!("\nTraceback (most recent call last):\n{}", frames.join("\n")),
        }
    }

    fn wait(&mut self, patience: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + patience;
        loop {
            match self.python.try_wait() {
                Ok(None) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                status => return status.ok().flatten(),
            }
        }
    }

    /// Ends everything, once: afterwards the process id may belong to someone else.
    pub fn kill(&mut self) {
        if self.watchdog.stdin.is_none() {
            return;
        }
        if let Some(group) = self.group {
            let _ = kill_process_group(group, Signal::KILL);
        }
        for child in [&mut self.watchdog, &mut self.python] {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// The socket must be closed first, which is what asks Python to leave.
impl Drop for Process {
    fn drop(&mut self) {
        self.wait(LEAVING_TIME);
        self.kill();
    }
}

fn signal_name(signal: i32) -> String {
    // SAFETY: `strsignal` gives null or a C string that stays valid until this thread's next call.
    let name = unsafe { libc::strsignal(signal).as_ref().map(|name| CStr::from_ptr(name)) };
    name.map_or("unknown".into(), |name| name.to_string_lossy().into())
}
