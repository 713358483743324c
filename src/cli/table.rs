//! Aligned columns of text.

use std::fmt::{self, Display};

use unicode_width::UnicodeWidthStr;

use crate::terminal::{self, broken, note, one_line};

pub(super) const WIDTH: usize = 80;
const GAP: &str = "  ";
/// Text is not wrapped to fewer columns than this.
const LEAST_ROOM: usize = 12;

/// Which edge of its column a cell keeps to.
#[derive(Clone, Copy)]
pub(super) enum Align {
    Left,
    Right,
}

pub(super) struct Table {
    aligns: Vec<Align>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Align)>) -> Self {
        let (titles, aligns): (Vec<_>, _) = columns.into_iter().unzip();
        let mut table = Self { aligns, rows: Vec::new() };
        table.row(titles);
        table
    }

    pub(super) fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| one_line(cell.as_ref()).into()).collect());
    }

    fn widths(&self) -> Vec<usize> {
        let width_of = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.width()).max().unwrap_or(0)
        };
        (0..self.aligns.len()).map(width_of).collect()
    }

    /// Of its longest line, at the most.
    pub(super) fn width(&self) -> usize {
        self.widths().iter().map(|width| width + GAP.len()).sum::<usize>().saturating_sub(GAP.len())
    }

    /// Has the cells of its last column go on in further lines, so that it fits `width`.
    pub(super) fn wrapping(mut self, width: usize) -> Self {
        let last = self.aligns.len() - 1;
        let room = (width + self.widths()[last]).saturating_sub(self.width()).max(LEAST_ROOM);
        for mut row in std::mem::take(&mut self.rows) {
            for line in broken(&std::mem::take(&mut row[last]), room) {
                row[last] = line;
                self.rows.push(std::mem::replace(&mut row, vec![String::new(); last + 1]));
            }
        }
        self
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths();
        for (index, row) in self.rows.iter().enumerate() {
            let cells = row.iter().zip(&widths).zip(&self.aligns).map(|((cell, width), align)| {
                let padding = " ".repeat(width - cell.width());
                match align {
                    Align::Left => format!("{cell}{padding}"),
                    Align::Right => format!("{padding}{cell}"),
                }
            });
            let line = cells.collect::<Vec<_>>().join(GAP);
            write!(f, "{}{}", if index == 0 { "" } else { "\n" }, line.trim_end())?;
        }
        Ok(())
    }
}

/// Says in one line which `keys` a table has no column for.
pub(super) fn mention_keys(which: &str, keys: &[impl AsRef<str>]) {
    let names = Vec::from_iter(keys.iter().map(AsRef::as_ref)).join(", ");
    let line = format!("{} more {which}: {names}", keys.len());
    note(shortened(&one_line(&line), terminal::width().into()));
}

/// With an ellipsis for its end, if it has more than `most` characters.
pub(super) fn shortened(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most - 1).chain(['…']).collect(),
        None => text.into(),
    }
}

/// `text` cut after each `separator`, and at each space of a part that would fill most of a line.
pub(super) fn phrases<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    let parts = text.split_inclusive(separator);
    parts.flat_map(|part| part.split_inclusive(move |c| c == ' ' && part.width() > WIDTH * 3 / 4))
}

/// `pieces` joined into lines that fit a terminal of 80 columns, unless one alone does not. Each brings
/// the space that follows it. The first line starts with `first`, and the others with `indent` spaces.
pub(super) fn wrapped(
    first: &str,
    indent: usize,
    pieces: impl IntoIterator<Item = impl AsRef<str>>,
) -> Vec<String> {
    let mut lines = vec![first.to_owned()];
    for (index, piece) in pieces.into_iter().enumerate() {
        let (piece, line) = (one_line(piece.as_ref()), lines.len() - 1);
        match index > 0 && lines[line].width() + piece.trim_end().width() > WIDTH {
            true => lines.push(format!("{:indent$}{piece}", "")),
            false => lines[line] += &piece,
        }
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}
