//! `trace.json`: each worker's phases, in Chrome's trace format.
//!
//! The file is valid JSON after every flush. It has one event a line, and a flush replaces only
//! the closing line, so a resume can go on with it.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::files::Appender;
use crate::{Error, Result};

const OPENING: &str = "{\"traceEvents\":[\n";
const CLOSING: &str = "]}\n";
const FLUSH_BYTES: usize = 64 << 10;

pub(crate) struct Trace {
    file: Appender,
    /// Where the closing line starts.
    end: u64,
    pending: String,
    named: HashSet<Option<usize>>,
}

impl Trace {
    /// Starts or continues the trace in a run's folder. Each process gets tracks of its own.
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join("trace.json");
        let file = Appender::open(&path)?;
        let length = file.length()?;
        let mut tail = vec![0; length.min(4096) as usize];
        let start = length - tail.len() as u64;
        file.file()
            .read_exact_at(&mut tail, start)
            .map_err(|error| Error::reading(&path, error))?;
        let events = tail.strip_suffix(CLOSING.as_bytes()).unwrap_or(&tail);
        let end = memchr::memmem::rfind(events, b"}\n").map_or(0, |at| start + at as u64 + 2);
        if end == 0 && !tail.starts_with(&OPENING.as_bytes()[..tail.len().min(OPENING.len())]) {
            // Something else has been put here. It is kept as a version.
            crate::files::write(&path, "")?;
            return Self::open(dir);
        }
        let name = json!({"name": "process_name", "ph": "M", "pid": std::process::id(), "args": {"name": "rlkit"}});
        let pending = format!("{}{name}\n", if end == 0 { OPENING } else { "," });
        let mut trace = Self { file, end, pending, named: HashSet::new() };
        trace.flush()?;
        Ok(trace)
    }

    /// Records a phase of a worker, or with `None` one of the driver. `start` is run time so far.
    pub fn span(
        &mut self,
        worker: Option<usize>,
        name: &str,
        start: Duration,
        duration: Duration,
    ) -> Result<()> {
        // Workers' tracks are their numbers, so the driver's has to be out of their way.
        let (pid, tid) = (std::process::id(), worker.unwrap_or(1_000_000));
        if self.named.insert(worker) {
            let name = worker.map_or("driver".into(), |worker| format!("worker {worker}"));
            self.push(json!({"name": "thread_name", "ph": "M", "pid": pid, "tid": tid, "args": {"name": name}}));
        }
        let [ts, dur] = [start, duration].map(|time| time.as_nanos() as f64 / 1000.0);
        self.push(json!({"name": name, "ph": "X", "pid": pid, "tid": tid, "ts": ts, "dur": dur}));
        if self.pending.len() < FLUSH_BYTES { Ok(()) } else { self.flush() }
    }

    fn push(&mut self, event: Value) {
        self.pending += &format!(",{event}\n");
    }

    /// Writes out the spans so far. Dropping the trace does too, but cannot report a failure.
    pub fn flush(&mut self) -> Result<()> {
        let spans = std::mem::take(&mut self.pending);
        self.file.cut_to(self.end)?;
        if let Err(error) = self.file.append(format!("{spans}{CLOSING}").as_bytes()) {
            let _ = self.file.append(CLOSING.as_bytes());
            return Err(error);
        }
        self.end += spans.len() as u64;
        Ok(())
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let _ = self.flush();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_goes_on_after_a_clean_stop_and_after_a_torn_write() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("trace.json");
        for (round, torn) in [(1, 0), (2, 9), (3, 0)] {
            let mut trace = Trace::open(dir.path()).unwrap();
            let start = Duration::from_millis(round);
            trace.span(Some(0), "collect", start, Duration::from_micros(5)).unwrap();
            drop(trace);
            let mut file = Appender::open(&path).unwrap();
            file.cut_to(file.length().unwrap() - torn).unwrap();
        }
        let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let starts: Vec<f64> = events.iter().filter_map(|event| event["ts"].as_f64()).collect();
        assert_eq!(starts, [1000.0, 3000.0]);
    }
}
