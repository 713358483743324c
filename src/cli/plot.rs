//! `rlkit plot`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::eval::reference::{self, Against};
use super::files::report;
use super::table::{Align, Table};
use super::{Global, output};
use crate::plot::curve::{Band, Figure, Format, Limits, Style};
use crate::plot::script::Script;
use crate::plot::{self, PackedFile, Payload, Recipe};
use crate::run::group::Environments;
use crate::terminal::{grouped, note, warn};
use crate::{Error, Result, files, run, yaml};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Draw a logged metric, and pack its data into the figure
    Curve {
        /// Runs, sweeps or searches. Those that differ only by seed become one line with a band
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<PathBuf>,
        /// The figure to write: .png, .svg or .pdf
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// A key of the progress lines, or eval/KEY; repeat it for a panel each [default: return, or else loss]
        #[arg(long, value_name = "METRIC")]
        y: Vec<String>,
        /// Draw all environments on the same axes, rather than in a panel each
        #[arg(long)]
        overlay: bool,
        #[command(flatten)]
        against: Against,
        #[command(flatten)]
        options: Options,
    },
    /// Pack code and data into any PNG, JPEG, SVG, PDF or HTML page
    #[command(override_usage = "rlkit plot pack <IMAGE> [--source <FILE>...] [--data <FILE>...]")]
    Pack {
        /// The picture, which is kept as a version too
        image: PathBuf,
        /// The code that drew it, with the script to run first
        #[arg(long, value_name = "FILE", num_args = 1.., required_unless_present = "data")]
        source: Vec<PathBuf>,
        /// The data that it shows
        #[arg(long, value_name = "FILE", num_args = 1..)]
        data: Vec<PathBuf>,
    },
    /// List what a figure carries
    Show {
        /// A packed figure
        image: PathBuf,
    },
    /// Write out what a figure carries
    Unpack {
        /// A packed figure
        image: PathBuf,
        /// The folder to write into [default: the image's stem]
        #[arg(short, long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
    /// Draw a figure again from what it carries
    #[command(
        after_help = "Options that are left out keep the figure's own values, not the defaults."
    )]
    Redraw {
        /// A packed figure
        image: PathBuf,
        /// The figure to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// Run the figure's packed code, with all your rights, in a scratch folder
        #[arg(long)]
        run: bool,
        /// Only this one of the packed metrics; repeat it for more
        #[arg(long, value_name = "METRIC")]
        y: Vec<String>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Args, Default, PartialEq)]
struct Options {
    /// What runs along the bottom [default: step]
    #[arg(long, value_parser = ["step", "seconds"])]
    x: Option<String>,
    /// A weight below 1 for an exponential average, or a number of points for a moving one
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    smooth: Option<f64>,
    /// What the band around several seeds shows [default: ci95]
    #[arg(long)]
    band: Option<Band>,
    /// A title above the chart
    #[arg(long, allow_hyphen_values = true)]
    title: Option<String>,
    /// A line's name in the legend; repeat it for each line in order, or for each run. Equal labels merge
    #[arg(long)]
    label: Vec<String>,
    /// The caption of the x axis
    #[arg(long, value_name = "TEXT")]
    x_label: Option<String>,
    /// The caption of the y axis; repeat it for each --y
    #[arg(long, value_name = "TEXT")]
    y_label: Vec<String>,
    /// The ends of the x axis; one that is left out follows the data
    #[arg(long, visible_alias = "xlim", value_name = "LOW..HIGH", value_parser = limits, allow_hyphen_values = true)]
    x_limits: Option<Limits>,
    /// The same for the y axis
    #[arg(long, visible_alias = "ylim", value_name = "LOW..HIGH", value_parser = limits, allow_hyphen_values = true)]
    y_limits: Option<Limits>,
    /// Pixels; the text scales with them [default: 1600x1000, or about 800x600 a panel]
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = size)]
    size: Option<[u32; 2]>,
}

fn size(text: &str) -> Result<[u32; 2], &'static str> {
    let sides = text
        .split_once(['x', 'X', '×', ','])
        .map(|(width, height)| [width, height].map(|side| side.trim().parse()));
    match sides {
        Some([Ok(width), Ok(height)]) => Ok([width, height]),
        _ => Err("expected a width and a height in pixels, such as 1600x1000"),
    }
}

fn limits(text: &str) -> Result<Limits, &'static str> {
    let end = |end: &str| {
        if end.trim().is_empty() { Some(None) } else { yaml::number(end.trim()).map(Some) }
    };
    match text
        .split_once("..")
        .or(text.split_once([',', ':']))
        .map(|(low, high)| [low, high].map(end))
    {
        // `0...5` could end at 5 or at a half.
        Some([Some(low), Some(high)]) if !text.contains("...") => {
            plot::curve::check_limits([low, high])
        }
        _ => Err("expected LOW..HIGH, such as -500..0, 1e5.. or ..200"),
    }
}

impl Options {
    fn apply(self, figure: &mut Figure) -> Result<()> {
        run::curve::relabel(figure, &self.label)?;
        if figure.x == "trial" && self.x.is_some() {
            return Err(Error::input(
                "this figure runs along a search's trials, so --x cannot change",
            ));
        }
        // Steps are no limits for seconds.
        let keeps_x = self.x.as_ref().is_none_or(|x| *x == figure.x);
        let old_x_limits = if keeps_x { figure.style.x_limits } else { [None; 2] };
        figure.x = self.x.unwrap_or_else(|| figure.x.clone());
        let lacks_seconds = |run: &&plot::curve::Series| {
            run.points.iter().flatten().any(|point| point.seconds.is_none())
        };
        if figure.x == "seconds"
            && let Some(run) = figure.lines.iter().flat_map(|line| &line.runs).find(lacks_seconds)
        {
            return Err(
                Error::input(format!("run {} did not log `seconds`", run.id)).hint("use --x step")
            );
        }
        let old = std::mem::take(&mut figure.style);
        figure.style = Style {
            title: self.title.or(old.title).filter(|title| !title.is_empty()),
            x_label: self.x_label.or(old.x_label),
            y_label: if self.y_label.is_empty() { old.y_label } else { self.y_label },
            smooth: self.smooth.unwrap_or(old.smooth),
            band: self.band.unwrap_or(old.band),
            size: self.size.unwrap_or(old.size),
            x_limits: self.x_limits.unwrap_or(old_x_limits),
            y_limits: self.y_limits.unwrap_or(old.y_limits),
        };
        Ok(())
    }
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let result = match arguments.action {
        Action::Curve { runs, output, y, overlay, against, mut options } => {
            Format::of(&output)?;
            let runs = run::find_many(&global.runs_dir, &runs)?;
            let environments = if overlay { Environments::Pooled } else { Environments::Apart };
            let labels = std::mem::take(&mut options.label);
            let mut figure = run::curve::of_runs(&runs, &y, &labels, environments)?;
            let levels = against.levels(&runs, &figure.y, &global.runs_dir)?;
            figure.references = reference::lines(&levels, &figure.y, &figure.y[0]);
            draw(figure, options, &output)?
        }
        Action::Pack { image, source, data } => pack(&image, &source, &data)?,
        Action::Show { image } => show(&open(&image)?, global)?,
        Action::Unpack { image, output } => {
            let dir = output.unwrap_or_else(|| image.file_stem().unwrap_or_default().into());
            unpack(&open(&image)?, &dir, global)?
        }
        Action::Redraw { image, output, run, y, options } => {
            let payload = open(&image)?;
            if payload.recipe == Recipe::Curve {
                let figure = Figure::from_payload(&payload).and_then(|figure| figure.with_only(&y));
                let figure = figure.map_err(|error| error.at(image.display()))?;
                draw(figure, options, &output)?
            } else if options != Options::default() || !y.is_empty() {
                return Err(Error::input(format!(
                    "rlkit did not draw {}, so it cannot change its options",
                    image.display()
                )));
            } else {
                rerun(&payload, &output, run).map_err(|error| error.at(image.display()))?
            }
        }
    };
    if global.json {
        output::json(&result)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn open(image: &Path) -> Result<Payload> {
    plot::unpack(image).inspect(|payload| payload.warnings.iter().for_each(warn))
}

fn draw(mut figure: Figure, options: Options, path: &Path) -> Result<Value> {
    options.apply(&mut figure)?;
    let (format, missing) = (Format::of(path)?, figure.missing_characters());
    if format != Format::Svg && !missing.is_empty() {
        warn(format_args!(
            "the embedded font has no {missing}; an .svg leaves those to its viewer's fonts"
        ));
    }
    save(path, &figure.draw(format)?)
}

fn save(path: &Path, picture: &[u8]) -> Result<Value> {
    let report = report(path, &files::write(path, picture)?);
    crate::host::routine(format_args!("drew {}", path.display()));
    Ok(report)
}

fn pack(image: &Path, sources: &[PathBuf], data: &[PathBuf]) -> Result<Value> {
    let total: u64 = sources
        .iter()
        .chain(data)
        .filter_map(|path| path.metadata().ok())
        .map(|file| file.len())
        .sum();
    if total > plot::MAX_BYTES as u64 {
        return Err(Error::input(format!(
            "the files have {} bytes, past the limit of {} MiB",
            grouped(total),
            plot::MAX_BYTES >> 20
        )));
    }
    let mut payload = Payload::new().for_picture(image);
    for path in sources {
        payload = payload.with_source(path, plot::read(path, plot::MAX_BYTES)?);
    }
    for path in data {
        payload = payload.with_data(path, plot::read(path, plot::MAX_BYTES)?);
    }
    let mut result = report(image, &plot::pack(image, &payload)?);
    // A script is run in a folder that has the packed files alone.
    for (given, packed) in data.iter().zip(payload.data()) {
        if given.canonicalize().ok() != packed.name().canonicalize().ok() {
            warn(format_args!(
                "{} is packed as {}, so a script that reads it by its old path cannot redraw the figure\n  \
                 pack from a folder that holds both, or have the script read the new name",
                given.display(),
                packed.name().display()
            ));
        }
    }
    let names: Vec<_> = payload.files().map(|file| file.name().to_string_lossy()).collect();
    note(format_args!("packed {} into {}", names.join(", "), image.display()));
    (result["sources"], result["data"]) = (listing(payload.sources()), listing(payload.data()));
    Ok(result)
}

fn listing(files: &[PackedFile]) -> Value {
    files
        .iter()
        .map(|file| json!({"name": file.name().to_string_lossy(), "bytes": file.content().len()}))
        .collect()
}

fn show(payload: &Payload, global: &Global) -> Result<Value> {
    if !global.json {
        let mut table =
            Table::new([("kind", Align::Left), ("bytes", Align::Right), ("name", Align::Left)]);
        for (kind, files) in [("source", payload.sources()), ("data", payload.data())] {
            for file in files {
                table.row([
                    kind,
                    &grouped(file.content().len() as u64),
                    &file.name().to_string_lossy(),
                ]);
            }
        }
        output::line(table)?;
    }
    Ok(
        json!({"recipe": payload.recipe, "sources": listing(payload.sources()), "data": listing(payload.data())}),
    )
}

fn unpack(payload: &Payload, dir: &Path, global: &Global) -> Result<Value> {
    let mut reports = Vec::new();
    for (path, written) in payload.write_to(dir)? {
        reports.push(report(&path, &written));
        if !global.json {
            output::line(path.display())?;
        }
    }
    Ok(json!({"dir": dir.to_string_lossy(), "files": reports}))
}

fn rerun(payload: &Payload, path: &Path, allowed: bool) -> Result<Value> {
    let extension =
        path.extension().ok_or_else(|| Error::input("-o needs an extension, such as .png"))?;
    let script = Script::of(payload, extension)?;
    if !allowed {
        return Err(Error::input(format!("drawing it again would run {}", script.description))
            .hint("read that code with `rlkit plot unpack`, and add --run if you trust it"));
    }
    note(format_args!("running {}", script.description));
    let picture = script.run()?;
    let packed = plot::embed(&picture, payload).unwrap_or_else(|error| {
        warn(format_args!("{} carries no payload: {error}", path.display()));
        picture
    });
    save(path, &packed)
}
