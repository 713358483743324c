//! Aligned columns of text.

use std::fmt::{self, Display};

use unicode_width::UnicodeWidthStr;

use crate::terminal::{grouped, one_line};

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
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width_of = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.width()).max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.aligns.len()).map(width_of).collect();
        for (index, row) in self.rows.iter().enumerate() {
            let cells = row.iter().zip(&widths).zip(&self.aligns).map(|((cell, width), align)| {
                let padding = " ".repeat(width - cell.width());
                match align {
                    Align::Left => format!("{cell}{padding}"),
                    Align::Right => format!("{padding}{cell}"),
                }
            });
            let line = cells.collect::<Vec<_>>().join("  ");
            write!(f, "{}{}", if index == 0 { "" } else { "\n" }, line.trim_end())?;
        }
        Ok(())
    }
}

/// A number for people: four significant digits, and a whole number in full.
pub(super) fn figure(number: f64) -> String {
    let size = number.abs();
    if !number.is_finite() {
        number.to_string()
    } else if size >= 1e12 || size < 1e-4 && size > 0.0 {
        format!("{number:.3e}")
    } else if size >= 1000.0 || size.fract() == 0.0 {
        format!("{}{}", if number < 0.0 { "-" } else { "" }, grouped(size.round() as u64))
    } else {
        format!("{number:.*}", (3.0 - size.log10().floor()) as usize)
    }
}
