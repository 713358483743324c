//! Curves in braille dots, between axes.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::Line;
use ratatui::widgets::Widget;
use ratatui::widgets::canvas::{self, Canvas};
use unicode_width::UnicodeWidthStr;

use super::Watched;
use super::text::span;
use crate::plot::curve::axis::Axis;
use crate::plot::curve::statistics::{self, Points};

pub(super) struct Curve {
    pub points: Points,
    pub colour: Color,
    /// Stands at its end, and tells it apart without colours too.
    pub tag: String,
}

/// A run's values, smoothed. Empty if it has none.
pub(super) fn points(run: &Watched, metric: &str, smooth: f64) -> Points {
    let mut points = run.summary.trace(metric).map(|trace| trace.points()).unwrap_or_default();
    statistics::smooth(&mut points, smooth);
    points
}

/// At up to so many `places`, the interquartile mean of those `runs` that have come that far.
pub(super) fn middle(mut runs: Vec<Points>, places: usize) -> Points {
    runs.retain(|run| !run.is_empty());
    if runs.len() <= 1 {
        return runs.pop().unwrap_or_default();
    }
    let mut steps = Vec::from_iter(runs.iter().flatten().map(|point| point.0));
    steps.sort_unstable_by(f64::total_cmp);
    steps.dedup();
    let (last, count) = (steps.len() - 1, steps.len().min(places.max(2)));
    let mean_at = |place: usize| {
        let x = steps[place * last / (count - 1).max(1)];
        let covering = runs.iter().filter(|run| run[0].0 <= x && x <= run[run.len() - 1].0);
        let mut values = Vec::from_iter(covering.map(|run| statistics::interpolate(run, x)));
        (x, crate::math::interval::iqm(&mut values))
    };
    (0..count).map(mean_at).collect()
}

/// Later curves lie on top.
pub(super) fn draw(curves: &[Curve], metric: &str, area: Rect, buffer: &mut Buffer) {
    let all = || curves.iter().flat_map(|curve| &curve.points);
    if all().next().is_none() || area.height < 4 || area.width < 24 {
        let text = if all().next().is_none() {
            format!("no `{metric}` is logged yet")
        } else {
            String::new()
        };
        let middle = Rect { y: area.y + area.height / 2, height: area.height.min(1), ..area };
        return Line::from(span(&text).dim()).centered().render(middle, buffer);
    }
    let rows = area.height - 2;
    let y = Axis::new(all().map(|point| point.1), [None; 2], 0.02, usize::from(rows) / 2);
    let margin = y.labels().map(|label| label.width() as u16).max().unwrap_or(0).min(12) + 1;
    let plot = Rect::new(area.x + margin + 1, area.y, area.width - margin - 5, rows);
    let steps = all().map(|point| point.0).chain([0.0]);
    let x = Axis::new(steps, [None; 2], 0.0, usize::from(plot.width) / 10);
    // The cell that a value's dot is in, with so many dots to a cell.
    let cell = |share: f64, cells: u16, dots: u16| {
        (share * f64::from(cells * dots - 1)).round() as u16 / dots
    };
    let column = |step: f64| {
        plot.x + cell((step - x.range.start) / (x.range.end - x.range.start), plot.width, 2)
    };
    let row =
        |value: f64| plot.y + cell((y.range.end - value) / (y.range.end - y.range.start), rows, 4);

    let dim = Style::new().dim();
    (plot.top()..plot.bottom()).for_each(|at| buffer.set_string(plot.x - 1, at, "│", dim));
    buffer.set_string(
        plot.x - 1,
        plot.bottom(),
        format!("└{}", "─".repeat(plot.width.into())),
        dim,
    );
    for &tick in &y.ticks {
        let label = format!("{:>1$}┤", y.label(tick), usize::from(margin));
        buffer.set_stringn(area.x, row(tick), label, usize::from(margin) + 1, dim);
    }
    for &tick in &x.ticks {
        let (label, at) = (x.label(tick), column(tick));
        buffer.set_string(at, plot.bottom(), "┬", dim);
        let start = at.saturating_sub(label.width() as u16 / 2);
        buffer.set_stringn(start, plot.bottom() + 1, label, (area.right() - start).into(), dim);
    }

    let paint = |context: &mut canvas::Context| {
        for Curve { points, colour, .. } in curves {
            let ends = points.iter().zip(points.iter().skip(1).chain(points.last()));
            ends.for_each(|(a, b)| context.draw(&canvas::Line::new(a.0, a.1, b.0, b.1, *colour)));
        }
    };
    (Canvas::default().marker(Marker::Braille).paint(paint))
        .x_bounds([x.range.start, x.range.end])
        .y_bounds([y.range.start, y.range.end])
        .render(plot, buffer);
    let mut taken = Vec::new();
    for Curve { points, colour, tag } in curves.iter().rev().filter(|curve| !curve.tag.is_empty()) {
        let Some(&(step, value)) = points.last() else { continue };
        let (at, own) = (column(step) + 1, row(value));
        let is_free = |row: &u16| {
            (plot.top()..plot.bottom()).contains(row)
                && taken.iter().all(|other: &(u16, u16)| {
                    other.1 != *row || other.0.abs_diff(at) > tag.len() as u16
                })
        };
        if let Some(row) = [own, own + 1, own.wrapping_sub(1), own + 2].into_iter().find(is_free) {
            buffer.set_stringn(at, row, tag, 4, Style::new().fg(*colour).bold());
            taken.push((at, row));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_middle_goes_on_with_the_runs_that_have_come_that_far() {
        let runs = vec![vec![(0.0, 0.0), (4.0, 8.0)], vec![(0.0, 2.0), (2.0, 6.0)], vec![]];
        assert_eq!(super::middle(runs, 100), [(0.0, 1.0), (2.0, 5.0), (4.0, 8.0)]);
    }
}
