//! Starting Python: which one, and how to keep it apart from the user's folder and signals.

mod interpreter;

use std::os::unix::process::CommandExt;
use std::process::Command;

pub(crate) use interpreter::Interpreter;

/// A script for `python -c` that does not import from the working folder, where a user's
/// `signal.py` would otherwise stand in for Python's own.
pub(crate) fn isolated(script: &str) -> String {
    // A JSON string is a Python string too.
    format!(
        "import sys; sys.path[:] = filter(None, sys.path); exec({})",
        serde_json::Value::from(script)
    )
}

/// Makes a child deaf to the signals after which rlkit still needs it, from its first instruction.
pub(crate) fn ignore_stop_signals(command: &mut Command) -> &mut Command {
    let ignore = || {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGTTOU] {
            // SAFETY: ignoring a signal installs no handler.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: the closure only calls `signal`, which is safe between fork and exec.
    unsafe { command.process_group(0).pre_exec(ignore) }
}
