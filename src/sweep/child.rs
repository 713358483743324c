//! One run of a sweep, as a child process. The sweep holds its stdin, as a [host](crate::host) does.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

use crate::{Error, Result, host};

const MARK: &str = "_RLKIT_SWEEP_CHILD";
/// Of what a child prints, this much from the start and from the end is searched for warnings, and
/// the latter for its error.
const EXCERPT_BYTES: u64 = 16 << 10;

/// In a sweep's child, turns the end of stdin into SIGTERM. Elsewhere it does nothing.
pub(crate) fn stop_with_sweep() -> Result<()> {
    std::env::var_os(MARK).map_or(Ok(()), |_| host::stop_with_input())
}

pub(super) struct Child {
    process: std::process::Child,
    stderr: File,
    pub threads: usize,
}

pub(super) struct Ended {
    pub status: ExitStatus,
    pub warnings: Vec<String>,
    /// Its last error message, or else its last words.
    pub error: String,
}

impl Ended {
    pub fn was_signalled(&self) -> bool {
        self.status.code().is_none_or(|code| code > 128)
    }

    /// Whether it was turned down as bad input, rather than failing at work.
    pub fn was_refused(&self) -> bool {
        self.status.code() == Some(2)
    }
}

impl Child {
    /// Runs this binary with `arguments`, and sends `index` when that ends.
    pub fn start(
        arguments: &[OsString],
        threads: usize,
        index: usize,
        ended: Sender<usize>,
    ) -> Result<Self> {
        let start = || {
            let stderr = tempfile::tempfile()?;
            let mut command = Command::new(this_binary()?);
            let (greeting, (name, arguments)) = (host::relayed(), arguments.split_at(1));
            command
                .arg0("rlkit")
                .args(name)
                .args(greeting.as_ref().map(|_| "--relayed"))
                .args(arguments)
                .env(MARK, "1")
                .env("RAYON_NUM_THREADS", threads.to_string());
            if std::env::var_os("OMP_NUM_THREADS").is_none() {
                command.env("OMP_NUM_THREADS", threads.to_string());
            }
            // The thread comes first, so that no run is going by the time that it cannot be had.
            let (mut output, stdout) = io::pipe()?;
            let (began, has_begun) = mpsc::channel();
            thread::Builder::new().spawn(move || {
                if has_begun.recv().is_ok() {
                    let _ = io::copy(&mut output, &mut io::sink());
                    let _ = ended.send(index);
                }
            })?;
            let process =
                command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr.try_clone()?).spawn()?;
            let _ = began.send(());
            if let Some((mut stdin, greeting)) = process.stdin.as_ref().zip(greeting) {
                // A child that has ended already says why.
                let _ = stdin.write_all(greeting.as_bytes());
            }
            io::Result::Ok(Self { process, stderr, threads })
        };
        start().map_err(|error| Error::starting("a run", &error))
    }

    pub fn ask_to_stop(&mut self) {
        self.process.stdin = None;
    }

    pub fn wait(mut self) -> Result<Ended> {
        // Waiting would close stdin first, which a child that is about to exit takes for a signal.
        let _stdin = self.process.stdin.take();
        let status = self.process.wait().map_err(Error::failed)?;
        let length = self.stderr.metadata().map_or(0, |file| file.len());
        let [head, tail] = [0, length.saturating_sub(EXCERPT_BYTES)].map(|start| {
            let mut bytes = vec![0; length.min(EXCERPT_BYTES) as usize];
            let _ = self.stderr.read_exact_at(&mut bytes, start);
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let warnings = (head.lines().chain(tail.lines()))
            .filter_map(|line| line.strip_prefix("warning: "))
            .map(String::from)
            .collect();
        let error = match format!("\n{tail}").rsplit_once("\nerror: ") {
            Some((_, message)) => message.trim_end().into(),
            None => format!("{status}; its last words: {}", tail.lines().last().unwrap_or("none")),
        };
        Ok(Ended { status, warnings, error })
    }
}

/// On Linux this still works after a rebuild has replaced the file, so a sweep keeps one build.
fn this_binary() -> io::Result<PathBuf> {
    let running = Path::new("/proc/self/exe");
    let named = std::env::current_exe()?;
    Ok(if named.exists() || !running.exists() { named } else { running.into() })
}
