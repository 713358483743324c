//! One pair of axes: a metric, on one environment.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::Axis;
use super::canvas::SUBPIXELS;
use super::clip::Frame;
use super::page::{BAND_OPACITY, Drawn, INK, OVERHANG_OPACITY, Page, colour};
use super::statistics::{self, Aggregate, Points};
use super::{Figure, Line, Point, Reference, Series, text};

const GRID: RGBColor = RGBColor(0xE6, 0xE6, 0xE6);
const REFERENCE: RGBColor = RGBColor(0x55, 0x55, 0x55);
/// Larger values would overflow when squared, and are left out like infinite ones.
pub(super) const MAX_VALUE: f64 = 1e150;

pub(crate) struct Panel<'a> {
    figure: &'a Figure,
    pub y: &'a str,
    pub environment: Option<&'a str>,
    /// One for each of the figure's lines.
    pub aggregates: Vec<Aggregate>,
    pub references: Vec<&'a Reference>,
}

impl Figure {
    /// Each metric on each environment, with the environment changing fastest.
    pub fn panels(&self) -> Vec<Panel<'_>> {
        let environments = self.environments();
        let places = (0..self.y.len()).flat_map(|y| environments.iter().map(move |at| (y, *at)));
        places.map(|(metric, environment)| Panel::new(self, metric, environment)).collect()
    }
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

impl<'a> Panel<'a> {
    fn new(figure: &'a Figure, metric: usize, environment: Option<&'a str>) -> Self {
        let place = |point: &Point| {
            let x = if figure.x == "seconds" { point.seconds? } else { point.step };
            (x.abs() < MAX_VALUE && point.value.abs() < MAX_VALUE).then_some((x, point.value))
        };
        let prepare = |run: &Series| {
            let mut points: Points = run.points[metric].iter().filter_map(place).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            statistics::smooth(&mut points, figure.style.smooth);
            (!points.is_empty()).then_some(points)
        };
        let summarise = |line: &Line| {
            let runs = line.runs.iter().filter(|run| run.environment.as_deref() == environment);
            if line.dots {
                let dots = runs.flat_map(|run| &run.points[metric]).filter_map(place).collect();
                return Aggregate { dots, ..Aggregate::default() };
            }
            statistics::summarise(runs.filter_map(prepare).collect(), figure.style.band)
        };
        let y = figure.y[metric].as_str();
        let applies = |reference: &&Reference| {
            let is_here = |own: &str| environment.is_none_or(|environment| own == environment);
            reference.y == y
                && reference.value.abs() < MAX_VALUE
                && reference.environment.as_deref().is_none_or(is_here)
        };
        let references = figure.references.iter().filter(applies).collect();
        let aggregates = figure.lines.iter().map(summarise).collect();
        Self { figure, y, environment, aggregates, references }
    }

    /// Each stretch that is drawn as a line, and each dot.
    fn parts(&self) -> impl Iterator<Item = &[(f64, f64)]> + Clone {
        self.aggregates.iter().flat_map(|aggregate| {
            let curves = aggregate.overhangs.iter().chain([&aggregate.mean]).map(Vec::as_slice);
            curves.chain(aggregate.dots.chunks(1))
        })
    }

    /// With room for so many ticks.
    fn x_axis(&self, room: usize) -> Axis {
        let xs = self.parts().flatten().map(|point| point.0);
        let last = xs.clone().fold(0.0, f64::max);
        // A run's first line comes a little after step 0, which is still where the axis should start.
        let origin = xs.clone().any(|x| x < 0.25 * last).then_some(0.0);
        // Ten trials at least, so that no tick falls between two.
        let (padding, least) =
            if self.figure.x == "trial" { (0.02, Some(10.0)) } else { (0.0, None) };
        Axis::new(xs.chain(origin).chain(least), self.figure.style.x_limits, padding, room)
    }

    /// Whether single seeds go on for long enough to need explaining.
    pub fn has_overhang(&self) -> bool {
        let range = self.x_axis(0).range;
        let is_visible = |points: &Points| {
            points[points.len() - 1].0 - points[0].0 > 0.02 * (range.end - range.start)
        };
        self.aggregates.iter().flat_map(|aggregate| &aggregate.overhangs).any(is_visible)
    }

    /// With its captions, between these edges of the page.
    pub(super) fn draw(&self, page: &Page, edges: [f32; 4], y_label: &str) -> Drawn {
        let ([left_edge, top_edge, right_edge, bottom_edge], em) = (edges, page.em);
        let (width, style) = (right_edge - left_edge, &self.figure.style);
        let columns = (width / SUBPIXELS) as usize / 2;
        let x = self.x_axis((width / em / 5.5) as usize);
        let strip = Frame { x: x.range.clone(), y: f64::MIN..f64::MAX };
        let outline = |aggregate| band_outline(aggregate, &strip, columns);
        let bands: Vec<Points> = self.aggregates.iter().map(outline).collect();
        let visible = self.parts().flat_map(|part| strip.line(part)).chain(bands.clone()).flatten();
        let levels = self.references.iter().map(|reference| reference.value);

        let top = top_edge + if self.environment.is_some() { 2.2 * em } else { 1.2 * em };
        let bottom = bottom_edge - 3.7 * em;
        let room = ((bottom - top) / em / 2.2) as usize;
        let y = Axis::new(visible.map(|point| point.1).chain(levels), style.y_limits, 0.04, room);
        // So that the axes of a grid line up, unless their labels are unusually long.
        let usual = (self.environment.is_some() || self.figure.y.len() > 1).then(|| "−0000".into());
        let labels = y.labels().chain(usual);
        let widest = labels.map(|label| text::width(&label, 0.92 * em)).fold(0.0, f32::max);
        let (left, right) =
            (left_edge + (widest + 3.2 * em).min(width / 2.0), right_edge - 1.8 * em);

        let (page_width, page_height) = page.root.dim_in_pixel();
        let mut chart = ChartBuilder::on(&page.root)
            .margin_top(top as i32)
            .margin_right(page_width as i32 - right as i32)
            .x_label_area_size(page_height as i32 - bottom as i32)
            .y_label_area_size(left as i32)
            .build_cartesian_2d(x.range.clone(), y.range.clone())?;
        chart
            .configure_mesh()
            .x_labels(x.room)
            .y_labels(y.room)
            .x_label_formatter(&|tick| x.label(*tick))
            .y_label_formatter(&|tick| y.label(*tick))
            .label_style(page.font(0.92 * em))
            .max_light_lines(0)
            .bold_line_style(page.pen(GRID, 0.06))
            .axis_style(page.pen(INK, 0.06))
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
        for (index, (aggregate, band)) in self.aggregates.iter().zip(&bands).enumerate() {
            let colour = colour(index);
            page.root.draw(&Polygon::new(place(frame.area(band)), colour.mix(BAND_OPACITY)))?;
            // At a single x, a band is an error bar.
            let thin_lines = aggregate.overhangs.iter().chain((band.len() == 2).then_some(band));
            for points in thin_lines.flat_map(|points| parts(points)) {
                page.line(points, page.pen(colour.mix(OVERHANG_OPACITY), 0.06), 0)?;
            }
        }
        for (index, aggregate) in self.aggregates.iter().enumerate() {
            parts(&aggregate.mean).try_for_each(|points| page.main_line(points, index))?;
            let mut dots = aggregate.dots.chunks(1).flat_map(parts).flatten();
            dots.try_for_each(|centre| page.dot(centre, index))?;
        }
        let height = |value: f64| {
            let is_within = (y.range.start..=y.range.end).contains(&value);
            is_within.then(|| chart.backend_coord(&(x.range.start, value)).1 as f32)
        };
        self.draw_references(page, [left, top, right, bottom], height)?;

        let (middle, centre) = ((left + right) / 2.0, (top + bottom) / 2.0);
        if let Some(environment) = self.environment {
            page.centred(environment, page.font(em), (middle, top - em), right - left)?;
        }
        let along = if self.figure.x == "step" { "steps" } else { &self.figure.x };
        let x_label = style.x_label.as_deref().unwrap_or(along);
        page.centred(x_label, page.font(em), (middle, bottom + 2.5 * em), right - left)?;
        let upright = page.font(em).transform(FontTransform::Rotate270);
        page.centred(y_label, upright, (left_edge + 1.2 * em, centre), bottom - top_edge)?;
        if self.parts().flat_map(parts).next().is_none() {
            let has_none = self.parts().flatten().next().is_none();
            let why = if has_none { "logged yet" } else { "within these limits" };
            let text = format!("no {} {why}", self.y);
            page.centred(&text, page.font(em), (middle, centre), right - left)?;
        }
        Ok(())
    }

    /// Each has its name at the end that learning curves tend to leave free: high ones on the left.
    fn draw_references(
        &self,
        page: &Page,
        [left, top, right, bottom]: [f32; 4],
        height: impl Fn(f64) -> Option<f32>,
    ) -> Drawn {
        let (size, mut taken) = (0.85 * page.em, Vec::<(bool, f32, f32)>::new());
        for Reference { label, value, .. } in &self.references {
            let Some(at) = height(*value) else { continue };
            let ends = [left, right].map(|x| (x as i32, at as i32));
            page.line(ends.into(), page.pen(REFERENCE, 0.07), 2)?;
            let (label, is_high) =
                (text::fit(label, size, right - left), at < (top + bottom) / 2.0);
            let y = if at - top < 1.3 * size { at + 0.75 * size } else { at - 0.75 * size };
            let neighbours =
                taken.iter().filter(|other| other.0 == is_high && (other.1 - y).abs() < size);
            let indent = neighbours.map(|other| other.2).fold(0.4 * size, f32::max);
            taken.push((is_high, y, indent + text::width(&label, size) + size));
            let (x, side) =
                if is_high { (left + indent, HPos::Left) } else { (right - indent, HPos::Right) };
            let font = page.font(size).color(&REFERENCE).pos(Pos::new(side, VPos::Center));
            page.root.draw_text(&label, &font, (x as i32, y as i32))?;
        }
        Ok(())
    }
}
