//! Ctrl+C and its relatives, turned into a request to stop.
//!
//! The handlers are there only while someone listens. Before and after, signals are the calling
//! program's own, which is why no crate installs them: each keeps its handler for good.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGTERM, SIGUSR1, sigaction, siginfo_t};

/// `timeout` and some shells deliver one Ctrl+C twice: to the process, then to its group.
const ECHO: Duration = Duration::from_millis(20);

/// How many signals have come, and the latest of them, each at its number modulo the length.
static COUNT: AtomicUsize = AtomicUsize::new(0);
static LATEST: [AtomicI32; 64] = [const { AtomicI32::new(0) }; 64];
/// When the first Ctrl+C since the newest listener came, in nanoseconds from `EPOCH`; or 0.
static INTERRUPTED: AtomicU64 = AtomicU64::new(0);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
/// The calling program's handler for Ctrl+C, and whether it takes a `siginfo_t`.
static HOST_HANDLER: (AtomicUsize, AtomicBool) =
    (AtomicUsize::new(SIG_DFL), AtomicBool::new(false));
/// How many listen, and what each signal that they have taken did before.
static TAKEN: Mutex<(usize, Vec<(i32, sigaction)>)> = Mutex::new((0, vec![]));

type Handler = extern "C" fn(i32, *mut siginfo_t, *mut c_void);

/// Sees the signals that have come since its listener started.
#[derive(Clone, Copy)]
pub(crate) struct Watch(usize);

impl Watch {
    /// The first of them.
    pub fn received(self) -> Option<i32> {
        (COUNT.load(SeqCst) > self.0).then(|| LATEST[self.0 % LATEST.len()].load(SeqCst))
    }
}

/// While one lives, signals are noted rather than ending the process.
pub(crate) struct Listener {
    pub watch: Watch,
}

impl Listener {
    pub fn start() -> Self {
        let (listeners, taken) = &mut *TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        let watch = Watch(COUNT.load(SeqCst));
        LazyLock::force(&EPOCH);
        INTERRUPTED.store(0, SeqCst);
        if *listeners == 0 {
            *taken = [SIGINT, SIGTERM, SIGUSR1, SIGHUP].into_iter().filter_map(take).collect();
        }
        *listeners += 1;
        Self { watch }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let (listeners, taken) = &mut *TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        *listeners -= 1;
        if *listeners == 0 {
            // A handler that the program has set meanwhile stays.
            let is_still_installed =
                |signal| exchange(signal, None).sa_sigaction == note as Handler as usize;
            for (signal, before) in
                taken.drain(..).filter(|(signal, _)| is_still_installed(*signal))
            {
                exchange(signal, Some(&before));
            }
        }
    }
}

/// Ctrl+C is always taken, and passed on to any handler. Another signal is left to `nohup`, or to
/// a program that handles it.
fn take(signal: i32) -> Option<(i32, sigaction)> {
    let before = exchange(signal, None);
    if signal == SIGINT && before.sa_sigaction != note as Handler as usize {
        HOST_HANDLER.1.store(before.sa_flags & libc::SA_SIGINFO != 0, SeqCst);
        HOST_HANDLER.0.store(before.sa_sigaction, SeqCst);
    } else if before.sa_sigaction != SIG_DFL {
        return None;
    }
    let mut replacement = before;
    (replacement.sa_sigaction, replacement.sa_flags) =
        (note as Handler as usize, libc::SA_SIGINFO | libc::SA_RESTART);
    exchange(signal, Some(&replacement));
    Some((signal, before))
}

/// Gives the signal's action, and sets a `new` one.
fn exchange(signal: i32, new: Option<&sigaction>) -> sigaction {
    // SAFETY: all zeros is a valid `sigaction`. A new one is `note`, or what was there before.
    unsafe {
        let mut old = std::mem::zeroed();
        sigaction(signal, new.map_or(std::ptr::null(), std::ptr::from_ref), &mut old);
        old
    }
}

/// It uses only atomics, the clock and `_exit`, which are safe in a signal handler.
extern "C" fn note(signal: i32, info: *mut siginfo_t, context: *mut c_void) {
    LATEST[COUNT.load(SeqCst) % LATEST.len()].store(signal, SeqCst);
    COUNT.fetch_add(1, SeqCst);
    if signal != SIGINT {
        return;
    }
    let now = EPOCH.elapsed().as_nanos() as u64 + 1;
    if let Err(first) = INTERRUPTED.compare_exchange(0, now, SeqCst, SeqCst)
        && Duration::from_nanos(now.saturating_sub(first)) > ECHO
    {
        // Every file is whole at every instant, so there is nothing to wait for.
        signal_hook::low_level::exit(128 + SIGINT);
    }
    // SAFETY: the address came from `sigaction`, with the flag that says which kind it is.
    unsafe {
        match (HOST_HANDLER.0.load(SeqCst), HOST_HANDLER.1.load(SeqCst)) {
            (SIG_DFL | SIG_IGN, _) => {}
            (handler, true) => {
                std::mem::transmute::<usize, Handler>(handler)(signal, info, context)
            }
            (handler, false) => std::mem::transmute::<usize, extern "C" fn(i32)>(handler)(signal),
        }
    }
}
