//! Learning curves: a specification and its data, drawn and packed.
//!
//! A figure is drawn from exactly what it packs, which is why it can be drawn again pixel for pixel.

mod axis;
mod canvas;
mod chart;
mod clip;
mod legend;
mod pdf;
mod render;
mod statistics;
mod text;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Payload, Recipe, cell};
use crate::{Error, Result};

const SPEC_FILE: &str = "plot.json";
const DATA_FILE: &str = "data.csv";
const SIDES: std::ops::RangeInclusive<u32> = 200..=8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Band {
    /// The interquartile mean and its 95% interval, as in a sweep's table
    Ci95,
    /// The mean plus and minus one standard deviation
    Std,
}

/// How a figure looks. All of it can be changed when it is drawn again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Style {
    pub title: Option<String>,
    pub x_label: Option<String>,
    pub y_label: Option<String>,
    /// Below 1, the weight of an exponential average; from 1, the points in a moving one.
    pub smooth: f64,
    pub band: Band,
    /// Width and height in pixels.
    pub size: [u32; 2],
    #[serde(default)]
    pub x_limits: Limits,
    #[serde(default)]
    pub y_limits: Limits,
}

/// An axis's low and high end. One that is not given follows the data.
pub(crate) type Limits = [Option<f64>; 2];

impl Default for Style {
    fn default() -> Self {
        Self {
            title: None,
            x_label: None,
            y_label: None,
            smooth: 0.0,
            band: Band::Ci95,
            size: [1600, 1000],
            x_limits: [None; 2],
            y_limits: [None; 2],
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Figure {
    /// `step` or `seconds`; or `trial`, whose numbers the points have for their steps.
    pub x: String,
    pub y: String,
    #[serde(flatten)]
    pub style: Style,
    pub lines: Vec<Line>,
}

/// Runs that differ only by seed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Line {
    pub label: String,
    /// Each point is drawn by itself instead, and the runs may differ in anything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dots: bool,
    pub runs: Vec<Series>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Series {
    pub id: String,
    pub seed: Value,
    pub config: Value,
    /// The version and commit of the rlkit that ran it.
    pub rlkit: Value,
    /// Of the user's own repository.
    pub git_commit: Value,
    #[serde(skip)]
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Point {
    pub step: f64,
    pub seconds: Option<f64>,
    pub value: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Png,
    /// Larger, and several times sooner done.
    QuickPng,
    Svg,
    Pdf,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("png") => Ok(Self::Png),
            Some("svg") => Ok(Self::Svg),
            Some("pdf") => Ok(Self::Pdf),
            _ => Err(Error::input(format!(
                "cannot draw {}: rlkit draws .png, .svg and .pdf",
                path.display()
            ))),
        }
    }
}

pub(crate) fn check_limits(limits: Limits) -> Result<Limits, &'static str> {
    match limits {
        _ if !limits.iter().flatten().all(|end| end.abs() < chart::MAX_VALUE) => {
            Err("each must be below 1e150 in size")
        }
        [Some(low), Some(high)] if !axis::is_span(low, high) => {
            Err("the low one must lie below the high one")
        }
        _ => Ok(limits),
    }
}

impl Figure {
    /// The picture's file, with its payload.
    pub fn draw(&self, format: Format) -> Result<Vec<u8>> {
        let Style { size: [width, height], smooth, .. } = self.style;
        if !SIDES.contains(&width) || !SIDES.contains(&height) {
            let (least, most) = SIDES.into_inner();
            return Err(Error::input(format!(
                "the size {width}x{height} needs sides of {least} to {most} pixels"
            )));
        }
        let is_count = smooth >= 1.0 && smooth.fract() == 0.0;
        if !(0.0..1.0).contains(&smooth) && !is_count {
            return Err(Error::input(format!("cannot smooth by {smooth}"))
                .hint("give a weight from 0 to below 1, or a whole number of points"));
        }
        for limits in [self.style.x_limits, self.style.y_limits] {
            check_limits(limits)
                .map_err(|problem| Error::input(format!("an axis's limits: {problem}")))?;
        }
        let scene = chart::draw(self)?;
        let picture = match format {
            Format::Svg => render::svg(&scene).into_bytes(),
            Format::Pdf => pdf::draw(&scene)?,
            _ => render::png(&scene, format == Format::QuickPng)?,
        };
        super::embed(&picture, &self.to_payload()?)
    }

    /// The characters of its texts that the embedded font lacks.
    pub fn missing_characters(&self) -> String {
        let Style { title, x_label, y_label, .. } = &self.style;
        let texts = [title, x_label, y_label].into_iter().flatten().chain([&self.y]);
        let characters =
            texts.chain(self.lines.iter().map(|line| &line.label)).flat_map(|text| text.chars());
        let missing: std::collections::BTreeSet<char> =
            characters.filter(|&c| !text::has_glyph(c)).collect();
        missing.into_iter().take(40).collect()
    }

    fn runs(&self) -> impl Iterator<Item = &Series> {
        self.lines.iter().flat_map(|line| &line.runs)
    }

    fn to_payload(&self) -> Result<Payload> {
        let mut spec = serde_json::to_value(self).map_err(Error::failed)?;
        // The data's rows are the runs' points in turn, and these counts say whose is which.
        let counts: Vec<usize> = self.runs().map(|run| run.points.len()).collect();
        spec["rows"] = counts.into();
        spec["drawn_by"] = concat!("rlkit ", env!("CARGO_PKG_VERSION")).into();

        let mut csv = csv::Writer::from_writer(Vec::new());
        let metric =
            if ["run", "seed", "step", "seconds"].contains(&&*self.y) { "value" } else { &self.y };
        let along = if self.x == "trial" { "trial" } else { "step" };
        csv.write_record(["run", "seed", along, "seconds", &cell::escape(metric)])
            .map_err(Error::failed)?;
        for run in self.runs() {
            let (id, seed) = (cell::escape(&run.id), cell::of_json(&run.seed));
            for Point { step, seconds, value } in &run.points {
                let seconds = seconds.map(|seconds| seconds.to_string()).unwrap_or_default();
                let row = [&*id, &seed, &step.to_string(), &seconds, &format!("{value:?}")];
                csv.write_record(row).map_err(Error::failed)?;
            }
        }
        let mut payload = Payload::new()
            .with_source(SPEC_FILE, format!("{spec:#}\n"))
            .with_data(DATA_FILE, csv.into_inner().map_err(Error::failed)?);
        payload.recipe = Recipe::Curve;
        Ok(payload)
    }

    pub fn from_payload(payload: &Payload) -> Result<Self> {
        #[derive(Deserialize)]
        struct Counts {
            rows: Vec<usize>,
        }
        let file = |name: &str| {
            let found = payload.files().find(|file| file.name() == name);
            found
                .map(|file| file.content())
                .ok_or_else(|| Error::damaged(format!("it has no {name}")))
        };
        let bad_spec = |error| Error::damaged(format!("{SPEC_FILE}: {error}"));
        let mut figure: Self = serde_json::from_slice(file(SPEC_FILE)?).map_err(bad_spec)?;
        let Counts { rows } = serde_json::from_slice(file(SPEC_FILE)?).map_err(bad_spec)?;

        let mut reader = csv::Reader::from_reader(file(DATA_FILE)?);
        let mut records = reader.records();
        let mut next_point = || {
            let record = records.next()?.ok()?;
            let number = |column| record.get(column)?.parse().ok();
            Some(Point { step: number(2)?, seconds: number(3), value: number(4)? })
        };
        for (run, count) in figure.lines.iter_mut().flat_map(|line| &mut line.runs).zip(rows) {
            let points = (0..count).map(|_| next_point()).collect::<Option<_>>();
            run.points = points.ok_or_else(|| {
                Error::damaged(format!("{DATA_FILE} lacks rows of run {}", run.id))
            })?;
        }
        Ok(figure)
    }
}
