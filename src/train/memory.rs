//! Whether a run can fit in memory, judged before anything large is allocated.

use indicatif::HumanBytes;

use crate::Result;
use crate::backend::{Architecture, native};
use crate::config::{Config, Synchrony};

/// Copies of the parameters for each worker: weights, their transpose, gradient and two moments in
/// the backend, and the states that are being merged, kept as the best and written out.
const PARAMETER_COPIES: f64 = 16.0;
/// A sample's reward, value, advantage, return and so on.
const SAMPLE_BYTES: f64 = 32.0;
/// A small environment with its saved states.
const ENVIRONMENT_BYTES: f64 = 600.0;

/// `resident` is how many of the workers live in this process.
pub(super) fn check(config: &Config, architecture: &Architecture, resident: usize) -> Result<()> {
    let (workers, resident) = (&config.workers, resident as f64);
    let element = if architecture.spec.observation.is_image() { 1.0 } else { 4.0 };
    let window = element * architecture.inputs() as f64;
    let sample = window
        + SAMPLE_BYTES
        + (4 * architecture.distribution.width() + architecture.spec.mask_width()) as f64;
    // An asynchronous worker's buffers grow to the most that it ever claimed.
    let slack = if workers.sync == Synchrony::Async { 2.0 } else { 1.0 };
    let each_environment =
        slack * workers.rollout as f64 * sample + 8.0 * window + ENVIRONMENT_BYTES;
    let rollout = resident * workers.envs as f64 * each_environment;
    let model = resident
        * (4.0 * PARAMETER_COPIES * architecture.parameters() as f64
            + native::workspace_bytes(architecture));

    let Some(limit) = limit().filter(|&limit| model + rollout > limit as f64) else {
        return Ok(());
    };
    let (what, keys): (_, &[&str]) = match model > rollout {
        true => ("the model", &["model.hidden", "model.lstm", "env.context", "workers.count"]),
        false => (
            "a round's samples",
            &["workers.rollout", "workers.envs", "env.context", "workers.count"],
        ),
    };
    let (needed, limit) = (HumanBytes((model + rollout) as u64), HumanBytes(limit));
    let problem =
        format!("{what} cannot fit in memory: the run needs about {needed}, and there is {limit}");
    Err(config.refuse(keys, problem).hint(format!("lower `{}`", keys.join("`, `"))))
}

/// The least of the machine's memory, a container's share of it, and `ulimit -v`.
fn limit() -> Option<u64> {
    let mut address_space = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: these only report numbers, one of them into a valid `rlimit`.
    let (pages, page) = unsafe {
        libc::getrlimit(libc::RLIMIT_AS, &mut address_space);
        (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE))
    };
    let machine = u64::try_from(pages).ok()?.checked_mul(u64::try_from(page).ok()?)?;
    let container = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .into_iter()
        .filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    container.chain([machine, address_space.rlim_cur]).min()
}
