//! Laying a figure out: its title, a grid of panels, and one legend for all.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::canvas::{SUBPIXELS, Scene};
use super::legend::{Legend, SAMPLE, Sample};
use super::page::{BAND_OPACITY, Drawn, INK, OVERHANG_OPACITY, Page};
use super::panel::Panel;
use super::{Figure, Line, Style};
use crate::{Error, Result};

/// Up to this many environments stand in one row, with a row for each metric.
const MAX_ABREAST: usize = 5;

impl Figure {
    /// Its columns and rows of panels.
    fn grid(&self) -> [usize; 2] {
        let (environments, metrics) = (self.environments().len(), self.y.len());
        let panels = environments * metrics;
        let columns = match panels {
            _ if environments > 1 && metrics > 1 && environments <= MAX_ABREAST => environments,
            ..=3 => panels,
            _ => (panels as f64).sqrt().ceil() as usize,
        };
        [columns, panels.div_ceil(columns)]
    }

    /// The pixels that suit its panels.
    pub fn natural_size(&self) -> [u32; 2] {
        match self.grid().map(|count| count as u32) {
            [1, 1] => Style::default().size,
            [columns, rows] => [800 * columns, 600 * rows + 120],
        }
    }
}

pub(super) fn draw(figure: &Figure) -> Result<Scene> {
    let mut scene = Scene { size: figure.style.size, shapes: Vec::new() };
    let [width, height] = figure.style.size.map(|side| side as f32 * SUBPIXELS);
    let em = match figure.grid().map(|count| count as f32) {
        [1.0, 1.0] => (width / 50.0).min(height / 27.0),
        [columns, rows] => (width / columns / 29.0).min(height / (18.0 * rows + 6.0)),
    };
    let page = Page { root: (&mut scene).into_drawing_area(), em };
    lay_out(&page, figure, width, height).map_err(Error::failed)?;
    drop(page);
    Ok(scene)
}

fn lay_out(page: &Page, figure: &Figure, width: f32, height: f32) -> Drawn {
    let (em, style, panels) = (page.em, &figure.style, figure.panels());
    let labels = Vec::from_iter(figure.lines.iter().map(Line::caption));
    let notes = notes(style, &panels);
    let legend = Legend::arrange(&labels, &notes, 0.92 * em, width - 2.0 * em, 0.3 * height);
    let legend_top = height - legend.height - 0.5 * em;
    if let Some(title) = &style.title {
        page.centred(title, page.font(1.15 * em), (width / 2.0, 1.4 * em), width - em)?;
    }
    let top = if style.title.is_some() { 1.6 * em } else { 0.0 };
    let [columns, rows] = figure.grid();
    let (across, down) = (width / columns as f32, (legend_top - top) / rows as f32);
    for (index, panel) in panels.iter().enumerate() {
        let (x, y) = ((index % columns) as f32 * across, top + (index / columns) as f32 * down);
        let metric = index * figure.y.len() / panels.len();
        let y_label = style.y_label.get(metric).map_or(panel.y, String::as_str);
        panel.draw(page, [x, y, x + across, y + down], y_label)?;
    }
    draw_legend(page, &legend, &figure.lines, legend_top)
}

/// What the legend says after the lines' own entries.
fn notes(style: &Style, panels: &[Panel]) -> Vec<(Sample, String)> {
    let mut aggregates = panels.iter().flat_map(|panel| &panel.aggregates);
    let has_band = aggregates.any(|aggregate| !aggregate.spread.is_empty());
    let has_overhang = panels.iter().any(Panel::has_overhang);
    let notes = [
        has_band.then(|| (Sample::Band, style.band.meaning().into())),
        has_overhang.then(|| (Sample::Overhang, "single seeds, where others have no data".into())),
        style.smoothing().map(|text| (Sample::None, text)),
    ];
    notes.into_iter().flatten().collect()
}

fn draw_legend(page: &Page, legend: &Legend, lines: &[Line], top: f32) -> Drawn {
    let font = page.font(legend.size).pos(Pos::new(HPos::Left, VPos::Center));
    for entry in &legend.entries {
        let at =
            |x: f32, down: f32| ((page.em + x) as i32, (top + entry.y + down * legend.size) as i32);
        let (start, end) = (entry.sample_x, entry.sample_x + SAMPLE * legend.size);
        let across = vec![at(start, 0.0), at(end, 0.0)];
        match entry.sample {
            Sample::Line(index) if lines[index].dots => {
                page.dot(at((start + end) / 2.0, 0.0), index)?
            }
            Sample::Line(index) => page.main_line(across, index)?,
            Sample::Overhang => page.line(across, page.pen(INK.mix(OVERHANG_OPACITY), 0.06), 0)?,
            Sample::Band => page.root.draw(&Rectangle::new(
                [at(start, -0.4), at(end, 0.4)],
                INK.mix(BAND_OPACITY).filled(),
            ))?,
            Sample::None => {}
        }
        page.root.draw_text(&entry.text, &font, at(entry.text_x, 0.0))?;
    }
    Ok(())
}
