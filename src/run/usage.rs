//! What live runs take of this machine.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{Overview, Status, this_host};

/// The system counts CPU time in hundredths of a second, so a share needs about this long.
const LEAST_INTERVAL: Duration = Duration::from_millis(200);

/// Of a run, with the processes that it started.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Usage {
    /// 100 is one core.
    pub cpu_percent: f64,
    pub memory_bytes: u64,
}

pub(crate) struct Meter {
    system: Option<System>,
    host: String,
    /// When it last looked, and each process's CPU milliseconds until then.
    since: Instant,
    busy: HashMap<Pid, u64>,
}

impl Meter {
    pub fn start() -> Self {
        let (system, busy) = (System::new().ok(), HashMap::new());
        let mut meter = Self { system, host: this_host(), since: Instant::now(), busy };
        meter.look();
        meter
    }

    /// For each of the `runs` that is alive on this machine, since the last call or the start.
    pub fn measure(&mut self, runs: &[&Overview]) -> Vec<Option<Usage>> {
        let pid = |run: &&Overview| {
            let is_here = run.header.host.as_ref().is_none_or(|host| *host == self.host);
            run.header.pid.filter(|_| is_here && run.status == Status::Running).map(Pid::from_u32)
        };
        let pids = Vec::from_iter(runs.iter().map(pid));
        if pids.iter().all(Option::is_none) {
            return vec![None; runs.len()];
        }
        std::thread::sleep(LEAST_INTERVAL.saturating_sub(self.since.elapsed()));
        let (since, before) = (self.since, std::mem::take(&mut self.busy));
        self.look();
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        for process in self.system.iter().flat_map(|system| system.processes().values()) {
            children.entry(process.parent()).or_default().push(process);
        }
        let usage = |pid: Option<Pid>| {
            let (mut family, mut next) = (vec![self.system.as_ref()?.process(pid?)?], 0);
            while let Some(parent) = family.get(next).map(|process| process.pid()) {
                family.extend(children.get(&Some(parent)).into_iter().flatten());
                next += 1;
            }
            let gained = |pid| self.busy[&pid].saturating_sub(*before.get(&pid).unwrap_or(&0));
            let busy =
                Duration::from_millis(family.iter().map(|member| gained(member.pid())).sum());
            Some(Usage {
                cpu_percent: (100.0 * busy.div_duration_f64(self.since - since)).round(),
                memory_bytes: family.iter().map(|process| process.memory()).sum(),
            })
        };
        pids.into_iter().map(usage).collect()
    }

    fn look(&mut self) {
        let Some(system) = &mut self.system else { return };
        let kind = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, kind);
        let processes = system.processes().iter();
        self.busy =
            processes.map(|(pid, process)| (*pid, process.accumulated_cpu_time())).collect();
        self.since = Instant::now();
    }
}
