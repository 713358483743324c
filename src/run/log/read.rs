//! Reading a whole log, in constant memory.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;

use super::event::{Event, PROGRESS_PREFIX, is_remark};
use super::header::{Code, Head};
use super::overview::Reading;
use super::{Overview, Status, legacy};
use crate::run::{Run, liveness, warn_once};
use crate::{Error, Result};

/// No event is this long, so a file without line breaks is refused in bounded memory.
const MAX_LINE_BYTES: usize = 64 << 20;

enum Source {
    File(File),
    /// A log of the Python script, turned into event lines.
    Memory(Vec<u8>),
}

/// A log as it was when opened, even if its run goes on.
pub(crate) struct Log {
    /// With the header's `code`.
    pub overview: Overview,
    source: Source,
    /// The bytes that hold events.
    start: u64,
    pub(super) end: u64,
    /// Where each `resumed` event is, and the lowest step that it or a later one went back to.
    resumes: Vec<(u64, u64)>,
}

impl Log {
    pub fn read(run: &Run) -> Result<Self> {
        Self::from_start(run, run.open()?, Code::Whole, &mut |_| {})
    }

    /// Visits each line of events on the way.
    pub(super) fn from_start(
        run: &Run,
        file: File,
        code: Code,
        visit: &mut dyn FnMut(&[u8]),
    ) -> Result<Self> {
        let lock = liveness::probe(run, &file);
        let (overview, source, start) = match Head::read(BufReader::new(&file), &run.log, code)? {
            Head::Versioned(header, start) => {
                (Overview::new(run, *header), Source::File(file), start)
            }
            Head::Foreign(text) => {
                let (overview, lines) = legacy::read(run, &text)?;
                (overview, Source::Memory(lines), 0)
            }
        };
        let mut log = Self { overview, source, start, end: start, resumes: vec![] };
        log.scan(lock, visit)?;
        Ok(log)
    }

    /// The same for the lines from `start` on, of a log whose earlier ones have given this `overview`.
    pub(super) fn from_offset(
        mut overview: Overview,
        file: File,
        start: u64,
        visit: &mut dyn FnMut(&[u8]),
    ) -> Result<Self> {
        // That is no word of the log's own, and has to be found out again.
        if overview.status == Status::Killed {
            overview.status = Status::Running;
        }
        let lock = liveness::probe(&overview.run, &file);
        let source = Source::File(file);
        let mut log = Self { overview, source, start, end: start, resumes: vec![] };
        log.scan(lock, visit)?;
        Ok(log)
    }

    /// Moves on to what the run has logged since: `events` then gives only that.
    pub fn advance(&mut self) -> Result<()> {
        let Source::File(file) = &self.source else { return Ok(()) };
        let lock = liveness::probe(&self.overview.run, file);
        self.start = self.end;
        self.scan(lock, &mut |_| {})
    }

    fn scan(&mut self, lock: liveness::Lock, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        let (mut overview, mut reading) = (self.overview.clone(), Reading::default());
        let mut resumes = Vec::new();
        let (end, torn) = self.lines(u64::MAX, |offset, line| {
            resumes.extend(reading.take(&mut overview, line).map(|step| (offset, step)));
            visit(line);
            Ok(())
        })?;
        reading.flush(&mut overview);
        for index in (1..resumes.len()).rev() {
            resumes[index - 1].1 = resumes[index - 1].1.min(resumes[index].1);
        }
        if let Source::File(file) = &self.source {
            overview.settle(file, lock);
        }
        // A live run may just be in the middle of a write.
        if torn && overview.status != Status::Running {
            warn_once(format!("{}: skipped a torn last line", overview.run.log.display()));
        }
        (self.overview, self.end, self.resumes) = (overview, end, resumes);
        Ok(())
    }

    /// Visits the events in order, without the progress and evaluations that a resume superseded.
    pub fn events(&self, mut visit: impl FnMut(&Event) -> Result<()>) -> Result<()> {
        self.select(|_| true, &mut visit)
    }

    /// Like `events`, for those called `name`.
    pub fn events_named(
        &self,
        name: &str,
        mut visit: impl FnMut(&Event) -> Result<()>,
    ) -> Result<()> {
        let wanted = |line: &[u8]| name == "progress" || !line.starts_with(PROGRESS_PREFIX);
        self.select(wanted, |event| if event.name() == name { visit(event) } else { Ok(()) })
    }

    /// Like `events`, for those whose lines are `wanted`. The others are not parsed.
    pub fn select(
        &self,
        wanted: impl Fn(&[u8]) -> bool,
        mut visit: impl FnMut(&Event) -> Result<()>,
    ) -> Result<()> {
        let mut resumes = self.resumes.iter().peekable();
        let mut damaged = 0;
        self.lines(self.end, |offset, line| {
            if !wanted(line) {
                return Ok(());
            }
            let Some(event) = Event::parse(line) else {
                damaged += 1;
                return Ok(());
            };
            while resumes.next_if(|(resume, _)| *resume <= offset).is_some() {}
            let superseded = resumes.peek().is_some_and(|(_, step)| {
                event.step() > Some(*step) && matches!(event.name(), "progress" | "eval")
            });
            if superseded { Ok(()) } else { visit(&event) }
        })?;
        if damaged > 0 {
            let path = self.overview.run.log.display();
            warn_once(format!("{path}: skipped {damaged} torn or damaged line(s)"));
        }
        Ok(())
    }

    /// Visits each line but blanks and comments, with its offset. Returns where the last one ends,
    /// and whether a torn one follows.
    fn lines(
        &self,
        end: u64,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<(u64, bool)> {
        let path = &self.overview.run.log;
        let mut buffer = vec![0; 128 << 10];
        let (mut offset, mut filled) = (self.start, 0);
        loop {
            let position = offset + filled as u64;
            let room = (end - position).min((buffer.len() - filled) as u64) as usize;
            let read = self.source.read_at(&mut buffer[filled..][..room], position);
            let read = read.map_err(|error| Error::reading(path, error))?;
            if read == 0 {
                // An editor may have dropped the last line break.
                let rest = buffer[..filled].trim_ascii_end();
                if Event::parse(rest).is_none() {
                    return Ok((offset, !is_remark(rest)));
                }
                return visit(offset, rest).map(|()| (position, false));
            }
            filled += read;
            let mut start = 0;
            for line_end in memchr::memchr_iter(b'\n', &buffer[..filled]) {
                let line = buffer[start..line_end].trim_ascii();
                if !is_remark(line) && line != b"..." {
                    visit(offset + start as u64, line)?;
                }
                start = line_end + 1;
            }
            buffer.copy_within(start..filled, 0);
            (offset, filled) = (offset + start as u64, filled - start);
            if filled >= MAX_LINE_BYTES {
                return Err(super::header::damaged(path, "it has a line of more than 64 MiB"));
            }
            if filled == buffer.len() {
                buffer.resize(2 * filled, 0);
            }
        }
    }
}

impl Source {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read_at(buffer, offset),
            Self::Memory(bytes) => (&bytes[offset as usize..]).read(buffer),
        }
    }
}
