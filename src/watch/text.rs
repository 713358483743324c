//! Text for the screen. All that comes from a log goes through [`span`], and so is never an escape.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::terminal::one_line;

/// No terminal is this wide, and a log's text can be megabytes.
const MAX_CHARACTERS: usize = 2000;

pub(super) fn span(text: &str) -> Span<'static> {
    let end = text.char_indices().nth(MAX_CHARACTERS).map_or(text.len(), |(at, _)| at);
    Span::raw(one_line(&text[..end]).into_owned())
}

/// With an ellipsis for its middle, since ids and names tend to differ at their ends.
pub(super) fn fitted(text: &str, room: usize) -> String {
    fn within(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        let fits =
            |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some();
        characters.take_while(fits).collect()
    }
    if text.width() <= room || room == 0 {
        return if room == 0 { String::new() } else { text.into() };
    }
    let (start, end) = (within(text.chars(), (room - 1) / 2), within(text.chars().rev(), room / 2));
    start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect()
}

/// `1234567` as `1.23M`.
pub(super) fn brief(number: f64) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) =
        units.into_iter().find(|(unit, _)| number >= 0.9995 * unit).unwrap_or((1.0, ""));
    let scaled = number / unit;
    let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
    format!("{scaled:.*}{suffix}", if number.fract() == 0.0 && unit == 1.0 { 0 } else { decimals })
}

/// Such as `45s`, `3m20s` or `2d04h`.
pub(super) fn duration(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds @ ..8_640_000 => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
        _ => "100d+".into(),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Column {
    Figure,
    Word,
    /// Is shortened where the table would not fit.
    Text,
}

/// The `rows` under these headings, in `width`. The row that is `selected` has a mark, and so stands
/// out without colours too.
pub(super) fn table(
    columns: &[(&str, Column)],
    rows: Vec<Vec<Span<'static>>>,
    width: u16,
    selected: Option<(usize, bool)>,
) -> Vec<Line<'static>> {
    let headings = Vec::from_iter(columns.iter().map(|(title, _)| span(title)));
    let rows = Vec::from_iter([headings].into_iter().chain(rows));
    let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let mut widths = Vec::from_iter((0..columns.len()).map(widest));
    let needed = widths.iter().sum::<usize>() + 2 * widths.len() - 1;
    let gap = if needed > usize::from(width) { 1 } else { 2 };
    for _ in usize::from(width)..needed - (2 - gap) * (widths.len() - 1) {
        let texts = (0..widths.len()).filter(|&at| columns[at].1 == Column::Text && widths[at] > 5);
        texts.max_by_key(|&at| widths[at]).into_iter().for_each(|at| widths[at] -= 1);
    }
    let line = |(index, row): (usize, Vec<Span<'static>>)| {
        let focused = selected.filter(|(at, _)| at + 1 == index).map(|(_, is_focused)| is_focused);
        let mut spans = vec![Span::raw(if focused == Some(true) { "▸" } else { " " })];
        for ((cell, &width), (_, column)) in row.into_iter().zip(&widths).zip(columns) {
            let text = fitted(&cell.content, width);
            let padding = width.saturating_sub(text.width());
            let before = if *column == Column::Figure { padding } else { 0 };
            let text = format!("{:before$}{text}{:2$}", "", "", padding - before + gap);
            spans.push(Span::styled(text, cell.style));
        }
        match focused {
            _ if index == 0 => Line::from(spans).bold().underlined(),
            Some(_) => Line::from(spans).bold(),
            None => Line::from(spans),
        }
    };
    rows.into_iter().enumerate().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_forms_by_hand() {
        let counts = [0.0, 2.5, 999.0, 999.6, 12_345.0, 999_999.0, 2.048e9];
        assert_eq!(counts.map(brief), ["0", "2.50", "999", "1.00k", "12.3k", "1.00M", "2.05B"]);
        assert_eq!(
            [0.2, 200.0, 7300.0, 187_200.0].map(duration),
            ["1s", "3m20s", "2h01m", "2d04h"]
        );
        assert_eq!([fitted("sweep-017", 6), fitted("中文中文中", 6)], ["sw…017", "中…中"]);
    }
}
