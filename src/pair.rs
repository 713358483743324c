//! Two pieces of work at once, for pieces so short that waking a thread for each would cost more
//! than it saves.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How long the second thread looks out for more work before it sleeps.
const PATIENCE: Duration = Duration::from_micros(300);
/// Looks between two offers of the core to whoever else needs it.
const SPINS: u32 = 256;

type Job<'a> = &'a mut (dyn FnMut() + Send);

/// On a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Desk {
    /// A [`Job`] that is on offer. Whoever swaps it out does it.
    offer: AtomicPtr<()>,
    /// Set by the second thread when it has done one.
    done: AtomicBool,
    closed: AtomicBool,
}

/// The calling thread, and perhaps a second. Work is only ever offered to that one: what it has not
/// begun, the caller does itself, so a busy machine costs no more than a single core would.
pub(crate) struct Pair {
    desk: Arc<Desk>,
    second: Option<JoinHandle<()>>,
    /// The desk holds one job at a time.
    turn: Mutex<()>,
}

impl Pair {
    /// Where the system allows no more threads, it does without.
    pub fn new(with_second: bool) -> Self {
        let desk = Arc::new(Desk::default());
        let (builder, theirs) = (std::thread::Builder::new().stack_size(8 << 20), desk.clone());
        let start = || builder.name("learner".into()).spawn(move || theirs.serve()).ok();
        Self { desk, second: with_second.then(start).flatten(), turn: Mutex::default() }
    }

    /// `ours` runs on this thread.
    pub fn join<A, B: Send>(
        &self,
        ours: impl FnOnce() -> A,
        theirs: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        let Some(thread) = &self.second else { return (ours(), theirs()) };
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut theirs, mut result) = (Some(theirs), None);
        let mut job: Job =
            &mut || result = theirs.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
        self.desk.offer.store((&raw mut job).cast(), Ordering::Release);
        thread.thread().unpark();
        let ours = catch_unwind(AssertUnwindSafe(ours));
        let Desk { offer, done, .. } = &*self.desk;
        if done.load(Ordering::Acquire)
            || offer.swap(std::ptr::null_mut(), Ordering::Acquire).is_null()
        {
            while !spin_until(|| done.load(Ordering::Acquire)) {}
            done.store(false, Ordering::Relaxed);
        } else {
            job();
        }
        match (ours, result.expect("one of the two has done it")) {
            (Ok(ours), Ok(theirs)) => (ours, theirs),
            (Err(panic), _) | (_, Err(panic)) => resume_unwind(panic),
        }
    }

    /// `work` on each of one or two parts. The first stays on this thread.
    pub fn each<T: Send, E: Send>(
        &self,
        parts: &mut [T],
        work: impl Fn(&mut T) -> Result<(), E> + Copy + Send,
    ) -> Result<(), E> {
        let [first, second] = parts else { return parts.iter_mut().try_for_each(work) };
        let (ours, theirs) = self.join(|| work(first), move || work(second));
        ours.and(theirs)
    }
}

/// Whether it came to hold within a few microseconds.
fn spin_until(holds: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if holds() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}

impl Desk {
    fn serve(&self) {
        let mut idle_since = None;
        while !self.closed.load(Ordering::Relaxed) {
            if !spin_until(|| !self.offer.load(Ordering::Relaxed).is_null()) {
                if idle_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    std::thread::park();
                    idle_since = None;
                }
                continue;
            }
            let job = self.offer.swap(std::ptr::null_mut(), Ordering::Acquire).cast::<Job>();
            // SAFETY: `join` offered this job and finds the offer gone, so it neither touches the job
            // nor returns until `done` is set. The job catches its own panics.
            if let Some(job) = unsafe { job.as_mut() } {
                job();
                self.done.store(true, Ordering::Release);
            }
            idle_since = None;
        }
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.desk.closed.store(true, Ordering::Relaxed);
        if let Some(second) = self.second.take() {
            second.thread().unpark();
            let _ = second.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn each_part_is_worked_on_once_whoever_does_it() {
        for with_second in [false, true] {
            let (pair, mut counts) = (Pair::new(with_second), [0, 1_000_000]);
            for _ in 0..20_000 {
                let add = |count: &mut u32| {
                    *count += 1;
                    Ok::<_, ()>(())
                };
                pair.each(&mut counts, add).unwrap();
            }
            assert_eq!(counts, [20_000, 1_020_000]);
        }
    }

    #[test]
    fn the_second_thread_wakes_and_its_errors_and_panics_come_back() {
        let (pair, both) = (Pair::new(true), Barrier::new(2));
        let work = |part: &mut u32| {
            both.wait();
            assert!(*part < 2);
            if *part == 0 { Ok(()) } else { Err(*part) }
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pair.each(&mut [0, 2], work))).is_err());
        std::thread::sleep(10 * PATIENCE);
        assert_eq!(pair.each(&mut [0, 1], work), Err(1));
    }
}
