//! Learning curves: a specification and its data, drawn and packed.
//!
//! A figure is drawn from exactly what it packs, which is why it can be drawn again pixel for pixel.

pub(crate) mod axis;
mod canvas;
mod chart;
mod clip;
mod legend;
mod page;
pub(crate) mod panel;
mod pdf;
mod render;
pub(crate) mod statistics;
mod stored;
mod text;

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result};

pub(crate) const MAX_PANELS: usize = 100;
const SIDES: std::ops::RangeInclusive<u32> = 200..=8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Band {
    /// The interquartile mean and its 95% interval, as in a sweep's table
    Ci95,
    /// The mean plus and minus one standard deviation
    Std,
}

impl Band {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Ci95 => "interquartile mean and its 95% interval",
            Self::Std => "mean ± one standard deviation",
        }
    }
}

/// How a figure looks. All of it can be changed when it is drawn again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Style {
    pub title: Option<String>,
    pub x_label: Option<String>,
    /// For the first metrics.
    pub y_label: Vec<String>,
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
            y_label: Vec::new(),
            smooth: 0.0,
            band: Band::Ci95,
            size: [1600, 1000],
            x_limits: [None; 2],
            y_limits: [None; 2],
        }
    }
}

impl Style {
    /// In words, if there is any.
    pub fn smoothing(&self) -> Option<String> {
        match self.smooth {
            0.0 | 1.0 => None,
            weight @ ..1.0 => Some(format!("smoothed with weight {weight}")),
            points => Some(format!("smoothed over {points} points")),
        }
    }

    pub fn check(&self) -> Result<()> {
        let Self { size: [width, height], smooth, .. } = *self;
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
        for limits in [self.x_limits, self.y_limits] {
            check_limits(limits)
                .map_err(|problem| Error::input(format!("an axis's limits: {problem}")))?;
        }
        Ok(())
    }
}

/// It has a panel for each metric on each environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Figure {
    /// `step` or `seconds`; or `trial`, whose numbers the points have for their steps.
    pub x: String,
    /// The metrics.
    pub y: Vec<String>,
    #[serde(flatten)]
    pub style: Style,
    pub lines: Vec<Line>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
}

/// A level to hold the curves of the metric `y` against.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub label: String,
    pub value: f64,
    pub y: String,
    /// The only one that it is for.
    pub environment: Option<String>,
}

/// Runs that differ only by seed, and from one panel to the next by their environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Line {
    pub label: String,
    /// Each point is drawn by itself instead, and the runs may differ in anything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dots: bool,
    pub runs: Vec<Series>,
}

impl Line {
    /// Its label, with how many seeds it has in a panel.
    pub fn caption(&self) -> String {
        let seeds =
            |environment| self.runs.iter().filter(|run| run.environment == environment).count();
        let environments =
            HashSet::<_>::from_iter(self.runs.iter().map(|run| run.environment.clone()));
        let counts = Vec::from_iter(environments.into_iter().map(seeds));
        match counts.iter().min().zip(counts.iter().max()).filter(|_| !self.dots) {
            None | Some((_, 1)) => self.label.clone(),
            Some((least, most)) if least == most => format!("{} ({most} seeds)", self.label),
            Some((least, most)) => format!("{} ({least} to {most} seeds)", self.label),
        }
    }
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
    /// Which panels it is in, where a figure has some for each environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// For each of the figure's metrics.
    #[serde(skip)]
    pub points: Vec<Vec<Point>>,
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
        _ if !limits.iter().flatten().all(|end| end.abs() < panel::MAX_VALUE) => {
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
        self.check_panels()?;
        self.style.check()?;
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
        let labels = self.lines.iter().map(|line| &line.label);
        let texts =
            ([title, x_label].into_iter().flatten().chain(y_label).chain(&self.y).chain(labels))
                .chain(self.runs().flat_map(|run| &run.environment))
                .chain(self.references.iter().map(|reference| &reference.label));
        let characters = texts.flat_map(|text| text.chars());
        let missing: std::collections::BTreeSet<char> =
            characters.filter(|&c| !text::has_glyph(c)).collect();
        missing.into_iter().take(40).collect()
    }

    pub fn runs(&self) -> impl Iterator<Item = &Series> {
        self.lines.iter().flat_map(|line| &line.runs)
    }

    /// Those that have panels of their own, in order of first appearance. Never empty.
    pub fn environments(&self) -> Vec<Option<&str>> {
        let mut seen = HashSet::new();
        let all = self.runs().map(|run| run.environment.as_deref());
        let environments = Vec::from_iter(all.filter(|environment| seen.insert(*environment)));
        if environments.is_empty() { vec![None] } else { environments }
    }

    /// With these of its metrics, or without any given, as it is.
    pub fn with_only(mut self, metrics: &[String]) -> Result<Self> {
        let place = |metric| self.y.iter().position(|y| y == metric);
        let Some(places) = metrics.iter().map(place).collect::<Option<Vec<usize>>>() else {
            return Err(Error::input(format!("it holds only `{}`", self.y.join("`, `")))
                .hint("`rlkit plot curve` draws other metrics from the runs"));
        };
        if metrics.is_empty() || metrics == self.y {
            return Ok(self);
        }
        for run in self.lines.iter_mut().flat_map(|line| &mut line.runs) {
            run.points = places.iter().map(|&at| run.points[at].clone()).collect();
        }
        let caption = |&at: &usize| self.style.y_label.get(at).unwrap_or(&self.y[at]).clone();
        (self.style.y_label, self.y) = (places.iter().map(caption).collect(), metrics.into());
        self.style.size = self.natural_size();
        Ok(self)
    }

    pub fn check_panels(&self) -> Result<()> {
        match self.y.len() * self.environments().len() {
            1..=MAX_PANELS => Ok(()),
            panels => {
                Err(Error::input(format!("a figure has 1 to {MAX_PANELS} panels, not {panels}"))
                    .hint("there is one for each --y on each environment"))
            }
        }
    }
}
