//! Ctrl+C and its relatives, turned into a request to stop.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use signal_hook::low_level::{emulate_default_handler, exit, register};

/// `timeout` and some shells deliver one Ctrl+C twice: to the process, then to its group.
const ECHO: Duration = Duration::from_millis(20);

static RECEIVED: AtomicI32 = AtomicI32::new(0);
static LISTENERS: AtomicUsize = AtomicUsize::new(0);

/// The first signal that arrived while someone was listening.
pub(crate) fn received() -> Option<i32> {
    Some(RECEIVED.load(SeqCst)).filter(|signal| *signal != 0)
}

/// While one lives, signals are noted for [`received`]. At other times they end the process as
/// they would have without rlkit.
pub(crate) struct Listener(());

impl Listener {
    pub fn start() -> Self {
        static INSTALL: Once = Once::new();
        LISTENERS.fetch_add(1, SeqCst);
        INSTALL.call_once(install);
        Self(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if LISTENERS.fetch_sub(1, SeqCst) == 1 {
            RECEIVED.store(0, SeqCst);
        }
    }
}

fn install() {
    // This fails if the program that calls rlkit has a handler of its own, which then stays.
    let _ = ctrlc::set_handler(|| {
        static FIRST: OnceLock<Instant> = OnceLock::new();
        let (repeated, first) = (received().is_some(), FIRST.get_or_init(Instant::now));
        if repeated && first.elapsed() > ECHO {
            // Every file is whole at every instant, so there is nothing to wait for.
            exit(128 + SIGINT);
        }
        note(SIGINT);
    });
    for signal in
        [SIGTERM, SIGUSR1, SIGHUP].into_iter().filter(|&signal| has_default_action(signal))
    {
        // SAFETY: `note` uses only atomics and `emulate_default_handler`, which are signal-safe.
        let _ = unsafe { register(signal, move || note(signal)) };
    }
}

fn note(signal: i32) {
    if LISTENERS.load(SeqCst) == 0 {
        let _ = emulate_default_handler(signal);
    }
    let _ = RECEIVED.compare_exchange(0, signal, SeqCst, SeqCst);
}

/// False under `nohup`, and where the calling program handles the signal itself.
fn has_default_action(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_DFL
    }
}
