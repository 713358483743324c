//! `rlkit logs show --follow`: a live run's events, in 80 columns.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use unicode_width::UnicodeWidthStr;

use crate::Result;
use crate::cli::table::{WIDTH, phrases, wrapped};
use crate::run::log::event::{Event, Field};
use crate::run::{Log, Status};
use crate::terminal::{figure, one_line};
use crate::yaml;

/// What a progress line shows first. Its other figures follow while there is room.
const LEADING: [&str; 5] = ["step", "return", "loss", "info/", "steps_per_second"];

/// Calls `visit` on each new event, until the run stops.
pub(super) fn events(log: &mut Log, mut visit: impl FnMut(&Event) -> Result<()>) -> Result<()> {
    while log.overview.status == Status::Running && wait_with_reader(Duration::from_millis(200)) {
        log.advance()?;
        log.events(&mut visit)?;
    }
    Ok(())
}

/// Waits, and says whether stdout is still open: `--follow | head` has to end.
fn wait_with_reader(time: Duration) -> bool {
    std::thread::sleep(time);
    let stdout = std::io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::OUT)];
    let _ = poll(&mut polled, Some(&Timespec::default()));
    !polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

/// An event's keys, each with its value.
pub(super) fn pairs(event: &Event) -> Vec<String> {
    let fields = event.fields.iter().filter(|(key, _)| key != "event");
    let spell = |field: &Field| match (field.number(), field.text()) {
        (Some(number), _) => figure(number),
        (_, Some(text)) => text.into(),
        _ => yaml::flow(&field.to_json()),
    };
    fields.map(|(key, field)| format!("{key} {}", spell(field))).collect()
}

/// Turns events into text. Progress is one line, whose figures stay in their columns.
#[derive(Default)]
pub(super) struct Lines {
    /// Each key that is shown, and the most room that it has taken.
    columns: Vec<(String, usize)>,
}

impl Lines {
    pub fn of(&mut self, event: &Event) -> String {
        if event.name() != "progress" {
            let (name, text) =
                (format!("{:<11} ", one_line(event.name())), pairs(event).join("  "));
            return wrapped(&name, 12, phrases(&text, "  ")).join("\n");
        }
        let keys = event.fields.iter().map(|(key, _)| key.as_ref()).filter(|key| *key != "event");
        let cells = Vec::from_iter(
            keys.zip(pairs(event).into_iter().map(|pair| one_line(&pair).into_owned())),
        );
        for (key, cell) in &cells {
            match self.columns.iter_mut().find(|(column, _)| column == key) {
                Some((_, width)) => *width = cell.width().max(*width),
                None => self.columns.push((key.to_string(), cell.width())),
            }
        }
        let leads = |key: &str| {
            LEADING.iter().position(|leading| {
                *leading == key || leading.ends_with('/') && key.starts_with(leading)
            })
        };
        self.columns.sort_by_key(|(key, _)| leads(key).unwrap_or(usize::MAX));
        let (mut line, mut used) = (String::new(), 0);
        for (key, width) in &self.columns {
            if used + width > WIDTH {
                break;
            }
            let cell = cells.iter().find(|(column, _)| column == key).map_or("", |(_, cell)| cell);
            line += &format!("{cell}{}", " ".repeat(width + 2 - cell.width()));
            used += width + 2;
        }
        line.trim_end().into()
    }
}
