//! Ending a run by the process's exit status, which Python does not tell its own exit handlers.

use rlkit::{Logger, Result};

fn end(log: Logger, step: u64, error: Option<String>) -> Result<()> {
    match error {
        Some(error) => log.failed(step, error),
        None => log.finished(step),
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn end_with_process(log: Logger, step: u64, error: Option<String>) -> Result<()> {
    use std::ffi::{c_int, c_void};

    type Ending = (Logger, u64, Option<String>);

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }

    extern "C" fn handler(status: c_int, ending: *mut c_void) {
        // SAFETY: this is the box that was handed over below, and glibc calls a handler once.
        let (log, step, error) = *unsafe { Box::from_raw(ending.cast::<Ending>()) };
        let error = error.unwrap_or(format!("SystemExit: {status}"));
        // Nobody is left to tell of a failure, and the run then counts as killed.
        let _ = end(log, step, (status != 0).then_some(error));
    }

    let ending: *mut Ending = Box::into_raw(Box::new((log, step, error)));
    // SAFETY: Python never unloads an extension, so the handler is still there at the exit.
    unsafe { on_exit(handler, ending.cast()) };
    Ok(())
}

/// Only glibc passes the status on.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn end_with_process(log: Logger, step: u64, error: Option<String>) -> Result<()> {
    end(log, step, error)
}
