//! Laying a figure out, with plotters.

use std::convert::Infallible;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::Axis;
use super::canvas::{SUBPIXELS, Scene};
use super::clip::Frame;
use super::legend::{Legend, SAMPLE, Sample};
use super::statistics::{self, Aggregate, Points};
use super::{Band, Figure, Line, Point, Style, text};
use crate::{Error, Result};

/// Okabe and Ito's colours, which people with any common colour blindness tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0x00, 0x72, 0xB2),
    RGBColor(0xD5, 0x5E, 0x00),
    RGBColor(0x00, 0x9E, 0x73),
    RGBColor(0xCC, 0x79, 0xA7),
    RGBColor(0xE6, 0x9F, 0x00),
    RGBColor(0x56, 0xB4, 0xE9),
    RGBColor(0x00, 0x00, 0x00),
];
const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
const GRID: RGBColor = RGBColor(0xE6, 0xE6, 0xE6);
const BAND_OPACITY: f64 = 0.2;
const DOT_OPACITY: f64 = 0.8;
const OVERHANG_OPACITY: f64 = 0.55;
/// Larger values would overflow when squared, and are left out like infinite ones.
pub(super) const MAX_VALUE: f64 = 1e150;

type Area<'a> = DrawingArea<&'a mut Scene, Shift>;
type Drawn = std::result::Result<(), DrawingAreaErrorKind<Infallible>>;

pub(super) fn draw(figure: &Figure) -> Result<Scene> {
    let aggregates: Vec<Aggregate> =
        figure.lines.iter().map(|line| summarise(figure, line)).collect();
    let mut scene = Scene { size: figure.style.size, shapes: Vec::new() };
    let [width, height] = figure.style.size.map(|side| side as f32 * SUBPIXELS);
    let page = Page {
        root: (&mut scene).into_drawing_area(),
        width,
        height,
        em: (width / 50.0).min(height / 27.0),
    };
    page.draw(figure, &aggregates).map_err(Error::failed)?;
    drop(page);
    Ok(scene)
}

fn summarise(figure: &Figure, line: &Line) -> Aggregate {
    let place = |point: &Point| {
        let x = if figure.x == "seconds" { point.seconds? } else { point.step };
        (x.abs() < MAX_VALUE && point.value.abs() < MAX_VALUE).then_some((x, point.value))
    };
    if line.dots {
        let dots = line.runs.iter().flat_map(|run| &run.points).filter_map(place).collect();
        return Aggregate { dots, ..Aggregate::default() };
    }
    let prepare = |run: &super::Series| {
        let mut points: Points = run.points.iter().filter_map(place).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        statistics::smooth(&mut points, figure.style.smooth);
        (!points.is_empty()).then_some(points)
    };
    statistics::summarise(line.runs.iter().filter_map(prepare).collect(), figure.style.band)
}

/// What the legend says after the lines' own entries.
fn notes(figure: &Figure, aggregates: &[Aggregate], x: &Axis) -> Vec<(Sample, String)> {
    let band = match figure.style.band {
        Band::Ci95 => "interquartile mean and its 95% interval",
        Band::Std => "mean ± one standard deviation",
    };
    let smoothing = match figure.style.smooth {
        0.0 | 1.0 => None,
        weight @ ..1.0 => Some(format!("smoothed with weight {weight}")),
        points => Some(format!("smoothed over {points} points")),
    };
    let is_visible = |points: &Points| {
        points[points.len() - 1].0 - points[0].0 > 0.02 * (x.range.end - x.range.start)
    };
    let has_band = aggregates.iter().any(|aggregate| !aggregate.spread.is_empty());
    let has_overhang = aggregates.iter().flat_map(|aggregate| &aggregate.overhangs).any(is_visible);
    let notes = [
        has_band.then(|| (Sample::Band, band.into())),
        has_overhang.then(|| (Sample::Overhang, "single seeds, where others have no data".into())),
        smoothing.map(|text| (Sample::None, text)),
    ];
    notes.into_iter().flatten().collect()
}

/// The band's outline between two `x`: along its top, and back along its bottom.
fn band_outline(aggregate: &Aggregate, strip: &Frame, columns: usize) -> Points {
    let edge = |sign: f64| {
        let points = aggregate
            .mean
            .iter()
            .zip(&aggregate.spread)
            .map(|(&(x, y), spread)| (x, y + sign * spread));
        statistics::thin(strip.line(&Vec::from_iter(points)).concat(), columns)
    };
    edge(1.0).into_iter().chain(edge(-1.0).into_iter().rev()).collect()
}

struct Page<'a> {
    root: Area<'a>,
    width: f32,
    height: f32,
    /// The size of ordinary text, which all other lengths follow.
    em: f32,
}

impl Page<'_> {
    fn draw(&self, figure: &Figure, aggregates: &[Aggregate]) -> Drawn {
        let Self { width, height, em, .. } = *self;
        let columns = figure.style.size[0] as usize / 2;
        let Style { x_limits, y_limits, .. } = figure.style;
        let curves = aggregates
            .iter()
            .flat_map(|aggregate| aggregate.overhangs.iter().chain([&aggregate.mean]));
        let dots = aggregates.iter().flat_map(|aggregate| &aggregate.dots);
        let xs = curves.clone().flatten().chain(dots.clone()).map(|point| point.0);
        let last = xs.clone().fold(0.0, f64::max);
        // A run's first line comes a little after step 0, which is still where the axis should start.
        let origin = xs.clone().any(|x| x < 0.25 * last).then_some(0.0);
        // Ten trials at least, so that no tick falls between two.
        let (padding, least) = if figure.x == "trial" { (0.02, Some(10.0)) } else { (0.0, None) };
        let x = Axis::new(
            xs.clone().chain(origin).chain(least),
            x_limits,
            padding,
            (width / em / 5.5) as usize,
        );
        let strip = Frame { x: x.range.clone(), y: f64::MIN..f64::MAX };
        let bands: Vec<Points> =
            aggregates.iter().map(|aggregate| band_outline(aggregate, &strip, columns)).collect();
        let whole = curves.map(Vec::as_slice).chain(dots.map(std::slice::from_ref));
        let visible =
            whole.clone().flat_map(|part| strip.line(part)).chain(bands.clone()).flatten();

        let label = |line: &Line| match line.runs.len() {
            seeds if seeds == 1 || line.dots => line.label.clone(),
            seeds => format!("{} ({seeds} seeds)", line.label),
        };
        let labels: Vec<String> = figure.lines.iter().map(label).collect();
        let legend = Legend::arrange(
            &labels,
            &notes(figure, aggregates, &x),
            0.92 * em,
            width - 2.0 * em,
            0.3 * height,
        );
        let legend_top = height - legend.height - 0.5 * em;
        let top = if figure.style.title.is_some() { 2.8 * em } else { 1.2 * em };
        let bottom = legend_top - 3.7 * em;
        let room = ((bottom - top) / em / 2.2) as usize;
        let y = Axis::new(visible.map(|point| point.1), y_limits, 0.04, room);
        let widest = y.labels().map(|label| text::width(&label, 0.92 * em)).fold(0.0, f32::max);
        let (left, right) = ((widest + 3.2 * em).min(width / 2.0), width - 1.8 * em);

        let mut chart = ChartBuilder::on(&self.root)
            .margin_top(top as i32)
            .margin_right((width - right) as i32)
            .x_label_area_size((height - bottom) as i32)
            .y_label_area_size(left as i32)
            .build_cartesian_2d(x.range.clone(), y.range.clone())?;
        chart
            .configure_mesh()
            .x_labels(x.room)
            .y_labels(y.room)
            .x_label_formatter(&|tick| x.label(*tick))
            .y_label_formatter(&|tick| y.label(*tick))
            .label_style(self.font(0.92 * em))
            .max_light_lines(0)
            .bold_line_style(self.pen(GRID, 0.06))
            .axis_style(self.pen(INK, 0.06))
            .set_all_tick_mark_size((0.3 * em) as i32)
            .draw()?;

        let frame = Frame { x: x.range.clone(), y: y.range.clone() };
        let place = |points: Points| {
            points.iter().map(|point| chart.backend_coord(point)).collect::<Vec<_>>()
        };
        let parts = |points: &[(f64, f64)]| {
            let thinned = statistics::thin(strip.line(points).concat(), columns);
            frame.line(&thinned).into_iter().map(place)
        };
        for (index, (aggregate, band)) in aggregates.iter().zip(&bands).enumerate() {
            let colour = COLOURS[index % COLOURS.len()];
            self.root.draw(&Polygon::new(place(frame.area(band)), colour.mix(BAND_OPACITY)))?;
            // At a single x, a band is an error bar.
            let thin_lines = aggregate.overhangs.iter().chain((band.len() == 2).then_some(band));
            for points in thin_lines.flat_map(|points| parts(points)) {
                self.line(points, self.pen(colour.mix(OVERHANG_OPACITY), 0.06), 0)?;
            }
        }
        for (index, aggregate) in aggregates.iter().enumerate() {
            parts(&aggregate.mean).try_for_each(|points| self.main_line(points, index))?;
            let mut dots = aggregate.dots.chunks(1).flat_map(parts).flatten();
            dots.try_for_each(|centre| self.dot(centre, index))?;
        }

        self.captions(figure, [left, top, right, bottom])?;
        if whole.flat_map(parts).next().is_none() {
            let why =
                if xs.clone().next().is_none() { "logged yet" } else { "within these limits" };
            let middle = ((left + right) / 2.0, (top + bottom) / 2.0);
            self.centred(&format!("no {} {why}", figure.y), self.font(em), middle, right - left)?;
        }
        self.legend(&legend, &figure.lines, legend_top)
    }

    fn captions(&self, figure: &Figure, [left, top, right, bottom]: [f32; 4]) -> Drawn {
        let (style, em, middle) = (&figure.style, self.em, (left + right) / 2.0);
        if let Some(title) = &style.title {
            self.centred(
                title,
                self.font(1.15 * em),
                (middle, 1.4 * em),
                2.0 * (self.width - middle) - em,
            )?;
        }
        let x_label = style.x_label.as_deref().unwrap_or(if figure.x == "step" {
            "steps"
        } else {
            &figure.x
        });
        self.centred(x_label, self.font(em), (middle, bottom + 2.5 * em), right - left)?;
        let upright = self.font(em).transform(FontTransform::Rotate270);
        self.centred(
            style.y_label.as_ref().unwrap_or(&figure.y),
            upright,
            (1.2 * em, (top + bottom) / 2.0),
            bottom,
        )
    }

    fn legend(&self, legend: &Legend, lines: &[Line], top: f32) -> Drawn {
        let font = self.font(legend.size).pos(Pos::new(HPos::Left, VPos::Center));
        for entry in &legend.entries {
            let at = |x: f32, down: f32| {
                ((self.em + x) as i32, (top + entry.y + down * legend.size) as i32)
            };
            let (start, end) = (entry.sample_x, entry.sample_x + SAMPLE * legend.size);
            let across = vec![at(start, 0.0), at(end, 0.0)];
            match entry.sample {
                Sample::Line(index) if lines[index].dots => {
                    self.dot(at((start + end) / 2.0, 0.0), index)?
                }
                Sample::Line(index) => self.main_line(across, index)?,
                Sample::Overhang => {
                    self.line(across, self.pen(INK.mix(OVERHANG_OPACITY), 0.06), 0)?
                }
                Sample::Band => self.root.draw(&Rectangle::new(
                    [at(start, -0.4), at(end, 0.4)],
                    INK.mix(BAND_OPACITY).filled(),
                ))?,
                Sample::None => {}
            }
            self.root.draw_text(&entry.text, &font, at(entry.text_x, 0.0))?;
        }
        Ok(())
    }

    /// When the colours run out, they come round again with ever shorter dashes.
    fn main_line(&self, points: Vec<(i32, i32)>, index: usize) -> Drawn {
        self.line(points, self.pen(COLOURS[index % COLOURS.len()], 0.125), index / COLOURS.len())
    }

    fn dot(&self, centre: (i32, i32), index: usize) -> Drawn {
        let colour = COLOURS[index % COLOURS.len()].mix(DOT_OPACITY);
        self.root.draw(&Circle::new(centre, (0.24 * self.em) as i32, colour.filled()))
    }

    fn line(&self, points: Vec<(i32, i32)>, pen: ShapeStyle, dashing: usize) -> Drawn {
        match (&points[..], dashing) {
            ([only], _) => self.root.draw(&Circle::new(*only, 2 * pen.stroke_width, pen.filled())),
            (_, 0) => self.root.draw(&PathElement::new(points, pen)),
            _ => {
                let dash = (self.em * 0.7 / dashing.min(6) as f32) as i32;
                DashedLineSeries::new(points, dash, (0.25 * self.em) as i32, pen)
                    .into_iter()
                    .try_for_each(|dashes| self.root.draw(&dashes))
            }
        }
    }

    fn centred(&self, words: &str, font: TextStyle, (x, y): (f32, f32), room: f32) -> Drawn {
        let words = text::fit(words, font.font.get_size() as f32, room);
        self.root.draw_text(
            &words,
            &font.pos(Pos::new(HPos::Center, VPos::Center)),
            (x as i32, y as i32),
        )
    }

    fn font(&self, size: f32) -> TextStyle<'static> {
        ("sans-serif", f64::from(size)).into_font().color(&INK)
    }

    fn pen(&self, colour: impl Color, ems: f32) -> ShapeStyle {
        colour.stroke_width((ems * self.em) as u32)
    }
}
