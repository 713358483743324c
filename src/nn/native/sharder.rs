//! Cuts a run into shards, and spreads work over threads that spin rather than sleep: a shard takes
//! so little time that waking a thread for each would cost more than it saves.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::buffer::TILE;
use crate::nn::graph::op::{Id, LayerKind, Node, Op, needed_for, size};
use crate::nn::graph::places::Window;

pub(super) const MOST_SHARDS: usize = 16;
/// A run is halved from so many rows, and so many multiply-adds in its forward pass, on.
const LEAST_ROWS: usize = 32;
const LEAST_WORK: usize = 200_000;
/// Each shard has a gradient of its own to clear and to add up, even on one core. So there are more
/// than two only while each uses every weight this often.
const LEAST_USES: usize = 128;

/// How long a helper looks out for more work before it sleeps.
const PATIENCE: Duration = Duration::from_micros(300);
/// Looks between two offers of the core to whoever else needs it.
const SPINS: u32 = 256;

/// Of one row's forward pass.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub multiply_adds: usize,
    pub weights: usize,
    /// Whether anything but convolutions goes over images. Those keep a few samples in cache by themselves.
    pub has_passes: bool,
}

impl Cost {
    /// Of the nodes that `roots` need.
    pub fn of(nodes: &[Node], roots: impl IntoIterator<Item = Id>) -> Self {
        let mut cost = Self { multiply_adds: 1, weights: 1, has_passes: false };
        for id in needed_for(nodes, roots) {
            let node = &nodes[id];
            let inputs = match node.layer().map(|layer| layer.kind) {
                Some(LayerKind::Linear) if node.is_image() => nodes[node.inputs[0]].shape[0],
                Some(LayerKind::Linear) => nodes[node.inputs[0]].width(),
                Some(LayerKind::Convolution(Window { kernel, .. })) => {
                    size(&[nodes[node.inputs[0]].shape[0], kernel[0], kernel[1]])
                }
                _ => 0,
            };
            cost.multiply_adds = cost.multiply_adds.saturating_add(size(&[inputs, node.width()]));
            cost.weights = cost.weights.saturating_add(size(&[inputs, node.shape[0]]));
            let is_fused = matches!(node.op, Op::Pixels(_) | Op::Unary(_));
            let convolves =
                matches!(node.layer().map(|layer| layer.kind), Some(LayerKind::Convolution(_)));
            cost.has_passes |= node.is_image() && !is_fused && !convolves;
        }
        cost
    }

    /// The rows of a tile, if it is to have fewer than usual: enough to use each weight as often as a
    /// usual tile does, and so few that their images stay in cache from one step to the next.
    pub fn short_tile(self) -> Option<usize> {
        let rows = size(&[TILE, self.weights]).div_ceil(self.multiply_adds);
        self.has_passes.then(|| rows.next_multiple_of(4).min(TILE))
    }

    /// It depends on nothing but the program and its rows, and so the bits do not depend on the cores.
    pub fn shards(self, rows: usize) -> usize {
        let work = rows.saturating_mul(self.multiply_adds);
        if rows < LEAST_ROWS || work < LEAST_WORK {
            return 1;
        }
        let most = (work / self.weights / LEAST_USES).min(rows / 8).min(work / LEAST_WORK);
        1 << most.clamp(2, MOST_SHARDS).ilog2()
    }
}

type Job<'a> = &'a mut (dyn FnMut() + Send);

/// On a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    /// A [`Job`] that is on offer. Whoever swaps it out does it.
    offer: AtomicPtr<()>,
    /// Set by the helper when it has done one.
    done: AtomicBool,
    closed: AtomicBool,
}

struct Helper {
    mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<()>>,
}

/// The calling thread and its helpers. Work is only ever offered to a helper: what it has not begun,
/// the caller does itself, so a busy machine costs no more than a single core would.
#[derive(Default)]
pub(super) struct Sharder {
    helpers: Vec<Helper>,
}

impl Sharder {
    /// Does `work` on every part. The first stays on this thread, and each other always goes to the
    /// same helper, whose cache has what it worked on before.
    pub fn each<T: Send>(
        &mut self,
        mut parts: impl ExactSizeIterator<Item = T>,
        work: impl Fn(T) + Sync,
    ) {
        let Some(first) = parts.next() else { return };
        while self.helpers.len() < parts.len() {
            self.helpers.push(Helper::start());
        }
        offer(&self.helpers, first, &mut parts, &work);
    }
}

fn offer<T: Send>(
    helpers: &[Helper],
    first: T,
    others: &mut impl Iterator<Item = T>,
    work: &(impl Fn(T) + Sync),
) {
    match others.next() {
        None => work(first),
        Some(part) => helpers[0].join(|| offer(&helpers[1..], first, others, work), || work(part)),
    }
}

impl Helper {
    /// Where the system allows no more threads, it never takes an offer.
    fn start() -> Self {
        let mailbox = Arc::new(Mailbox::default());
        let (builder, served) = (std::thread::Builder::new().stack_size(8 << 20), mailbox.clone());
        Self { mailbox, thread: builder.name("learner".into()).spawn(move || served.serve()).ok() }
    }

    fn join(&self, local: impl FnOnce(), offered: impl FnOnce() + Send) {
        let Mailbox { offer, done, .. } = &*self.mailbox;
        let (mut offered, mut outcome) = (Some(offered), None);
        let mut job: Job =
            &mut || outcome = offered.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
        offer.store((&raw mut job).cast(), Ordering::Release);
        self.thread.iter().for_each(|helper| helper.thread().unpark());
        let local = catch_unwind(AssertUnwindSafe(local));
        if done.load(Ordering::Acquire)
            || offer.swap(std::ptr::null_mut(), Ordering::Acquire).is_null()
        {
            while !spin_until(|| done.load(Ordering::Acquire)) {}
            done.store(false, Ordering::Relaxed);
        } else {
            job();
        }
        local
            .and(outcome.expect("one of the two has done it"))
            .unwrap_or_else(|panic| resume_unwind(panic));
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

impl Mailbox {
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

impl Drop for Helper {
    fn drop(&mut self) {
        self.mailbox.closed.store(true, Ordering::Relaxed);
        if let Some(helper) = self.thread.take() {
            helper.thread().unpark();
            let _ = helper.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn each_part_is_worked_on_once_whoever_does_it() {
        let (mut sharder, mut counts) = (Sharder::default(), [0, 100_000, 200_000]);
        for round in 0..6_000 {
            sharder.each(counts[..1 + round % 3].iter_mut(), |count| *count += 1);
        }
        assert_eq!(counts, [6_000, 104_000, 202_000]);
    }

    #[test]
    fn helpers_wake_and_their_panics_come_back() {
        let (mut sharder, all) = (Sharder::default(), Barrier::new(3));
        let work = |part: &mut u32| {
            all.wait();
            assert!(*part < 3);
            *part += 10;
        };
        assert!(
            catch_unwind(AssertUnwindSafe(|| sharder.each([0, 3, 1].iter_mut(), work))).is_err()
        );
        std::thread::sleep(10 * PATIENCE);
        let mut parts = [0, 1, 2];
        sharder.each(parts.iter_mut(), work);
        assert_eq!(parts, [10, 11, 12]);
    }

    #[test]
    fn larger_updates_get_more_shards() {
        let mlp = Cost { multiply_adds: 70_000, weights: 70_000, has_passes: false };
        assert_eq!(
            [16, 32, 256, 512, 1024, 100_000].map(|rows| mlp.shards(rows)),
            [1, 2, 2, 4, 8, 16]
        );
        assert_eq!(Cost { multiply_adds: 100, weights: 100, has_passes: false }.shards(256), 1);
        assert_eq!(
            Cost { multiply_adds: 9_000_000, weights: 80_000, has_passes: false }.shards(32),
            4
        );
    }
}
