//! A run in bounded memory, kept up to date from what is appended to its log.

use std::collections::{HashMap, VecDeque};
use std::time::SystemTime;

use super::log::Bookmark;
use super::log::event::{Event, PROGRESS_PREFIX};
use super::{Overview, Run};
use crate::Result;

/// The most points that a metric keeps, and the most metrics and warnings that a run does.
const MAX_POINTS: usize = 256;
const MAX_METRICS: usize = 500;
const MAX_WARNINGS: usize = 20;
/// Of the progress lines with the same keys that come in one go, this many are all read. Of the later
/// ones, ever fewer are, which still leaves some for each point.
const READ_IN_FULL: u64 = 8192;

#[derive(Clone)]
pub(crate) struct Summary {
    bookmark: Bookmark,
    figures: Figures,
}

#[derive(Clone, Default)]
struct Figures {
    /// Of the progress lines, and of the evaluations as `eval/KEY`.
    traces: Vec<(String, Trace)>,
    /// The latest, oldest first.
    warnings: VecDeque<String>,
}

/// One metric. Past [`MAX_POINTS`], neighbouring values become their mean.
#[derive(Clone, Default)]
pub(crate) struct Trace {
    points: Vec<Mean>,
    /// The steps that one point spans. At 0, each value has its own.
    width: f32,
    /// The value at the highest step, exactly, and that step.
    pub last: f64,
    last_step: u64,
}

#[derive(Clone, Copy)]
struct Mean {
    step: f32,
    value: f32,
    count: u32,
}

impl Summary {
    pub fn read(run: &Run) -> Result<Self> {
        let mut figures = Figures::default();
        let bookmark = figures.taking(|visit| Bookmark::new(run, visit))?;
        figures.traces.iter_mut().for_each(|(_, trace)| trace.points.shrink_to_fit());
        Ok(Self { bookmark, figures })
    }

    /// Whether [`update`](Self::update) could find anything new.
    pub fn is_stale(&self) -> bool {
        self.bookmark.is_stale()
    }

    pub fn update(&mut self) -> Result<()> {
        if !self.figures.taking(|visit| self.bookmark.advance(visit))? {
            *self = Self::read(&self.overview().run)?;
        }
        Ok(())
    }

    /// With only the hashes of its code.
    pub fn overview(&self) -> &Overview {
        &self.bookmark.overview
    }

    /// When its log was last written or touched.
    pub fn modified(&self) -> Option<SystemTime> {
        self.bookmark.modified
    }

    pub fn traces(&self) -> impl Iterator<Item = (&str, &Trace)> {
        self.figures.traces.iter().map(|(name, trace)| (name.as_str(), trace))
    }

    /// As elsewhere, a key of the evaluations needs no `eval/` if no progress line has it.
    pub fn trace(&self, metric: &str) -> Option<&Trace> {
        let exact = self.traces().find(|(name, _)| *name == metric);
        let evaluated =
            || self.traces().find(|(name, _)| name.strip_prefix("eval/") == Some(metric));
        exact.or_else(evaluated).map(|(_, trace)| trace)
    }

    pub fn warnings(&self) -> &VecDeque<String> {
        &self.figures.warnings
    }
}

impl Figures {
    /// Takes the lines that `read` visits.
    fn taking<T>(&mut self, read: impl FnOnce(&mut dyn FnMut(&[u8])) -> T) -> T {
        let mut sampler = Sampler::default();
        let result = read(&mut |line| {
            if line.starts_with(PROGRESS_PREFIX) && sampler.holds_back(line) {
                return;
            }
            let Some(event) = Event::parse(line) else { return };
            if event.name() == "resumed" {
                sampler.release(|line| Event::parse(line).iter().for_each(|held| self.take(held)));
            }
            self.take(&event);
        });
        sampler.release(|line| Event::parse(line).iter().for_each(|held| self.take(held)));
        result
    }

    fn take(&mut self, event: &Event) {
        let step = event.step().unwrap_or(0);
        match event.name() {
            "progress" => self.add("", step, event),
            "eval" => self.add("eval/", step, event),
            "resumed" => self.traces.retain_mut(|(_, trace)| trace.go_back(step)),
            "warning" => {
                self.warnings.extend(event.text("message").map(String::from));
                self.warnings.drain(..self.warnings.len().saturating_sub(MAX_WARNINGS));
            }
            _ => {}
        }
    }

    fn add(&mut self, prefix: &str, step: u64, event: &Event) {
        // Lines repeat their keys in one order, so the next trace is mostly the right one.
        let mut next = 0;
        // Comparing empty texts takes glibc's AVX-512 `memcmp` longer than all the rest of this.
        let is_prefix =
            |start: &str| if prefix.is_empty() { start.is_empty() } else { start == prefix };
        for (key, field) in event.fields.iter().filter(|(key, _)| key != "step") {
            let Some(value) = field.number() else { continue };
            let (count, traces) = (self.traces.len(), &mut self.traces);
            let is_its = |&at: &usize| traces[at].0.strip_suffix(&**key).is_some_and(is_prefix);
            let at = match (next..count).chain(0..next).find(is_its) {
                Some(at) => at,
                None if count == MAX_METRICS => continue,
                None => {
                    traces.push((format!("{prefix}{key}"), Trace::default()));
                    count
                }
            };
            traces[at].1.push(step, value);
            next = at + 1;
        }
    }
}

impl Trace {
    /// The finite ones, by step.
    pub fn points(&self) -> Vec<(f64, f64)> {
        let mut points =
            Vec::from_iter(self.points.iter().map(|mean| (mean.step.into(), mean.value.into())));
        points.sort_by(|a: &(f64, f64), b| a.0.total_cmp(&b.0));
        points
    }

    pub fn is_curve(&self) -> bool {
        self.points.len() > 1
    }

    fn push(&mut self, step: u64, value: f64) {
        if step >= self.last_step {
            (self.last, self.last_step) = (value, step);
        }
        if (value as f32).is_finite() {
            self.merge(Mean { step: step as f32, value: value as f32, count: 1 });
        }
        while self.points.len() > MAX_POINTS {
            let steps = self.points.iter().map(|mean| mean.step);
            let span = steps.clone().fold(0.0, f32::max) - steps.fold(f32::MAX, f32::min);
            self.width = (1.5 * self.width).max(1.5 * span / MAX_POINTS as f32).max(1.0);
            let mut points =
                std::mem::replace(&mut self.points, Vec::with_capacity(MAX_POINTS + 1));
            points.sort_by(|a, b| a.step.total_cmp(&b.step));
            points.into_iter().for_each(|mean| self.merge(mean));
        }
    }

    fn merge(&mut self, new: Mean) {
        let cell = |mean: &Mean| (mean.step / self.width) as u64;
        match self.points.last_mut().filter(|last| self.width > 0.0 && cell(last) == cell(&new)) {
            Some(last) => {
                last.count = last.count.saturating_add(new.count);
                let share = new.count as f32 / last.count as f32;
                last.step += share * (new.step - last.step);
                last.value += share * new.value - share * last.value;
            }
            None => self.points.push(new),
        }
    }

    /// Forgets what came after `step`. Says whether anything is left.
    fn go_back(&mut self, step: u64) -> bool {
        self.points.retain(|mean| mean.step <= step as f32);
        if let Some(mean) = self.points.last().filter(|_| self.last_step > step) {
            (self.last, self.last_step) = (mean.value.into(), step);
        }
        !self.points.is_empty()
    }
}

/// Chooses which of very many progress lines to parse, since a million would take seconds.
///
/// Lines with other keys are counted apart, so a metric that is seldom logged loses none of its values.
#[derive(Default)]
struct Sampler {
    lines: u64,
    /// By a checksum of their keys.
    kinds: HashMap<u32, Kind>,
}

#[derive(Default)]
struct Kind {
    count: u64,
    /// Its latest line if that was held back, and that line's number.
    held: Vec<u8>,
    number: u64,
}

impl Sampler {
    fn holds_back(&mut self, line: &[u8]) -> bool {
        self.lines += 1;
        if self.lines <= READ_IN_FULL {
            return false;
        }
        let kind = self.kinds.entry(key_checksum(line)).or_default();
        kind.count += 1;
        // A regular stride could fall in step with something in the data.
        let chance = self.lines.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let is_held = (chance * kind.count) >> 32 >= READ_IN_FULL;
        kind.held.clear();
        kind.held.extend_from_slice(if is_held { line } else { &[] });
        kind.number = self.lines;
        is_held
    }

    /// Visits the latest line of each kind, if it was held back.
    fn release(&mut self, mut visit: impl FnMut(&[u8])) {
        let mut kinds = Vec::from_iter(self.kinds.values_mut());
        kinds.sort_by_key(|kind| kind.number);
        kinds.into_iter().for_each(|kind| visit(&std::mem::take(&mut kind.held)));
    }
}

/// Of each key's last character and of the letters that no number has, in a loop that vectorises.
fn key_checksum(line: &[u8]) -> u32 {
    let weight = |(&byte, &next): (&u8, &u8)| {
        let letter = if byte > b'9' && byte != b'e' { byte } else { 0 };
        u16::from(letter.wrapping_add(if next == b':' { byte.rotate_left(3) } else { 0 }))
    };
    line.iter().zip(&line[1..]).map(weight).fold(0, u16::wrapping_add).into()
}

#[cfg(test)]
mod tests {
    use serde_json::Map;

    use super::*;
    use crate::{Logger, Status};

    #[test]
    fn a_long_log_keeps_its_shape_its_last_values_and_all_of_a_rare_metric() {
        let runs = tempfile::tempdir().unwrap();
        let mut log = Logger::builder("long").runs_dir(runs.path()).start().unwrap();
        for step in 1..=100_000 {
            log.progress(step, &[("loss", 3.0 * step as f64 + 0.1)]).unwrap();
            if step % 1000 == 0 {
                log.progress(step, &[("rare", step as f64)]).unwrap();
            }
        }
        let summary = Summary::read(&Run::in_dir(log.dir())).unwrap();
        let (loss, rare) = (summary.trace("loss").unwrap(), summary.trace("rare").unwrap());
        assert_eq!(
            rare.points(),
            Vec::from_iter((1..=100).map(|k| (1e3 * k as f64, 1e3 * k as f64)))
        );
        assert_eq!(loss.last, 300_000.1);
        let points = loss.points();
        assert!((128..=MAX_POINTS).contains(&points.len()));
        assert!(points.iter().all(|(step, value)| (value / step - 3.0).abs() < 1e-3));
        assert!(points.array_windows().all(|[a, b]| b.0 - a.0 < 1500.0));
    }

    #[test]
    fn only_what_was_appended_is_read_and_a_resume_takes_back_what_it_supersedes() {
        let runs = tempfile::tempdir().unwrap();
        let mut log = Logger::builder("live").runs_dir(runs.path()).start().unwrap();
        let run = Run::in_dir(log.dir());
        (1..=3).for_each(|step| log.progress(step, &[("loss", 7.0)]).unwrap());
        let mut summary = Summary::read(&run).unwrap();
        drop(log);
        // Reading from the start would find these.
        let text = std::fs::read_to_string(&run.log).unwrap();
        let file = std::fs::File::options().write(true).open(&run.log).unwrap();
        let at = text.find("loss: 7").unwrap() as u64;
        std::os::unix::fs::FileExt::write_all_at(&file, b"loss: 9", at).unwrap();
        summary.update().unwrap();
        assert_eq!((summary.overview().status, summary.is_stale()), (Status::Killed, false));

        let (mut log, _) = Logger::resume(run.dir(), false).unwrap();
        log.resumed(1, Map::new()).unwrap();
        log.progress(2, &[("loss", 5.0)]).unwrap();
        assert!(summary.is_stale());
        summary.update().unwrap();
        assert_eq!(summary.trace("loss").unwrap().points(), [(1.0, 7.0), (2.0, 5.0)]);
        assert_eq!(summary.overview().status, Status::Running);
    }
}
