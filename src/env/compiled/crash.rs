//! Calls into the user's code, and what happens when one of them crashes.
//!
//! The thread that has crashed never goes on: it says whose call it was, and sleeps in its signal
//! handler. A run's writer is another thread, so it can still save the last round and end the run.
//! Without such a [`Witness`], the handler prints the message and ends the process itself.
//!
//! The crash may have left the allocator locked, so nothing here allocates until it has been seen.

use std::cell::Cell;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, sigaction};

use crate::Error;

const SIGNALS: [(i32, &str); 6] = [
    (SIGSEGV, "crashed with a segmentation fault (SIGSEGV)"),
    (SIGBUS, "crashed with a bus error (SIGBUS)"),
    (SIGFPE, "crashed with an arithmetic error (SIGFPE)"),
    (SIGILL, "crashed with an illegal instruction (SIGILL)"),
    (SIGTRAP, "crashed with a trap (SIGTRAP)"),
    (SIGABRT, "aborted (SIGABRT)"),
];
const HINT: &str = "that is the environment's own code; to find the line, repeat the command after \
                    `gdb -ex run -ex backtrace --args`";
const ELSEWHERE: &str = "error: rlkit has crashed outside its calls to the compiled environment\n  \
                         a stray write, or a thread of the environment's own, can cause that; the \
                         checkpoints are whole\n";
const SAVING: &str =
    "trying for half a minute to save the last round; the checkpoints so far are whole\n";
/// How long a witness gets to save its run: before the user hears of the crash, and after.
const PROMPTLY: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(30);
const NAP: Duration = Duration::from_millis(20);
/// The handler needs a stack of its own, since the crash may be the overflow of the thread's.
const STACK_BYTES: usize = 64 << 10;

/// The first crash's message, and its length.
static MESSAGE: OnceLock<([u8; 1024], usize)> = OnceLock::new();
static WITNESSES: AtomicUsize = AtomicUsize::new(0);
static IS_REPORTED: AtomicBool = AtomicBool::new(false);
/// What each of `SIGNALS` did before.
static EARLIER: OnceLock<[sigaction; SIGNALS.len()]> = OnceLock::new();

thread_local! {
    /// Whoever is in the user's code on this thread.
    static CALLER: Cell<*const Caller> = const { Cell::new(std::ptr::null()) };
    static IS_PREPARED: Cell<bool> = const { Cell::new(false) };
}

/// One copy of an environment, as far as a call into it has to know.
pub(super) struct Caller {
    id: &'static str,
    /// As in `, for environment 3`.
    whose: String,
    function: Cell<&'static str>,
    /// The state behind `rand`; see runtime.c.
    pub random: Cell<u64>,
}

impl Caller {
    pub fn new(id: &'static str, whose: String, random: u64) -> Self {
        Self { id, whose, function: Cell::new(""), random: Cell::new(random) }
    }

    #[inline]
    pub fn call<T>(&self, function: &'static str, work: impl FnOnce() -> T) -> T {
        if !IS_PREPARED.replace(true) {
            prepare_thread();
        }
        self.function.set(function);
        CALLER.set(self);
        let result = work();
        CALLER.set(std::ptr::null());
        result
    }
}

fn with_caller<T>(work: impl FnOnce(&Caller) -> T) -> Option<T> {
    // SAFETY: the pointer is set only while `Caller::call` borrows what it points to.
    unsafe { CALLER.get().as_ref() }.map(work)
}

pub(super) extern "C" fn random_state() -> *mut u64 {
    with_caller(|caller| caller.random.as_ptr()).unwrap_or_default()
}

#[cold]
fn prepare_thread() {
    let memory = Vec::leak(vec![0u8; STACK_BYTES]);
    let stack =
        libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: STACK_BYTES };
    // SAFETY: the memory is never freed, or used for anything else.
    unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
    // SAFETY: the function lives as long as the process. Each thread that calls `exit` uses one up.
    unsafe { libc::atexit(on_exit) };
}

/// Installs the handlers, for good. A signal from outside the user's calls is passed on.
pub(super) fn watch() {
    static ONCE: Once = Once::new();
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that its flags say.
    ONCE.call_once(|| unsafe {
        let mut action: sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as extern "C" fn(i32) as usize;
        action.sa_flags = libc::SA_ONSTACK;
        EARLIER.get_or_init(|| {
            SIGNALS.map(|(signal, _)| {
                let mut earlier = std::mem::zeroed();
                sigaction(signal, &action, &mut earlier);
                earlier
            })
        });
    });
}

extern "C" fn on_signal(signal: i32) {
    let Some(index) = SIGNALS.iter().position(|(known, _)| *known == signal) else { return };
    with_caller(|caller| stop(caller, SIGNALS[index].1));
    if MESSAGE.get().is_some() && !IS_REPORTED.load(SeqCst) {
        report();
        signal_hook::low_level::exit(1);
    }
    say(ELSEWHERE.as_bytes());
    if let Some(earlier) = EARLIER.get() {
        // SAFETY: this puts back what was there. A fault then comes again, and `abort` goes on.
        unsafe { sigaction(signal, &earlier[index], std::ptr::null_mut()) };
    }
    if signal != SIGSEGV && signal != SIGBUS {
        let _ = signal_hook::low_level::raise(signal);
    }
}

/// Left alone, `exit(0)` in a step would look like a run that has finished.
extern "C" fn on_exit() {
    with_caller(|caller| stop(caller, "called exit()"));
}

fn stop(caller: &Caller, what: &str) {
    let mut text = [0; 1024];
    let (mut rest, function) = (&mut text[..], caller.function.get());
    let _ = write!(rest, "{} {what} in {function}{}\n  {HINT}", caller.id, caller.whose);
    let length = 1024 - rest.len();
    if MESSAGE.set((text, length)).is_ok() {
        let is_over_within = |time: Duration| {
            (0..time.as_millis() / NAP.as_millis()).any(|_| {
                std::thread::sleep(NAP);
                WITNESSES.load(SeqCst) == 0
            })
        };
        let is_prompt = is_over_within(PROMPTLY);
        if !IS_REPORTED.load(SeqCst) {
            report();
        }
        if !is_prompt {
            say(SAVING.as_bytes());
            is_over_within(PATIENCE);
        }
        if !IS_REPORTED.load(SeqCst) {
            signal_hook::low_level::exit(1);
        }
    }
    loop {
        std::thread::sleep(PATIENCE);
    }
}

fn report() {
    if let Some((text, length)) = MESSAGE.get() {
        [b"error: ", &text[..*length], b"\n"].into_iter().for_each(say);
    }
}

fn say(bytes: &[u8]) {
    let _ = rustix::io::write(std::io::stderr(), bytes);
}

/// The crash that this process has had, if any.
pub(crate) fn so_far() -> Option<Error> {
    MESSAGE.get().map(|(text, length)| Error::failed(String::from_utf8_lossy(&text[..*length])))
}

/// While one lives, a crash waits for it to end its run in good order.
pub(crate) struct Witness {
    is_late: bool,
    has_seen: bool,
}

impl Witness {
    pub fn new() -> Self {
        WITNESSES.fetch_add(1, SeqCst);
        Self { is_late: MESSAGE.get().is_some(), has_seen: false }
    }

    /// A crash since it was made, which is then the caller's to report.
    pub fn crash(&mut self) -> Option<Error> {
        so_far().filter(|_| !self.is_late).inspect(|_| self.has_seen = true)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        IS_REPORTED.fetch_or(self.has_seen, SeqCst);
        WITNESSES.fetch_sub(1, SeqCst);
    }
}
