//! How much memory there is.

use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The least of the machine's memory, a container's or a cluster job's share of it, and `ulimit -v`.
pub(crate) fn limit() -> Option<u64> {
    // SAFETY: it only reports a number.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    let machine = u64::try_from(pages).ok()?.checked_mul(rustix::param::page_size() as u64)?;
    static CGROUP: LazyLock<Option<u64>> = LazyLock::new(cgroup_limit);
    CGROUP.into_iter().chain([machine]).chain(getrlimit(Resource::As).current).min()
}

fn cgroup_limit() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    Some(system.process(pid)?.cgroup_limits()?.total_memory)
}
