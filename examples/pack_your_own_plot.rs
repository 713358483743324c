//! Wraps any plotters function so that its figures carry their data and source.
//!
//! ```sh
//! cargo run --example pack_your_own_plot
//! rlkit plot unpack decay.png
//! ```

use std::error::Error;
use std::io::Cursor;

use plotters::coord::Shift;
use plotters::prelude::*;
use rlkit::plot::{self, Payload};
use serde::Serialize;

type Outcome = Result<(), Box<dyn Error>>;
type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;

/// Draws `data` with `draw`, and saves the picture with `data` and this file inside it.
fn packed<T: Serialize + ?Sized>(path: &str, data: &T, draw: fn(&Area, &T) -> Outcome) -> Outcome {
    let mut pixels = image::RgbImage::new(640, 400);
    let size = pixels.dimensions();
    draw(&BitMapBackend::with_buffer(&mut pixels, size).into_drawing_area(), data)?;
    let mut png = Cursor::new(Vec::new());
    pixels.write_to(&mut png, image::ImageFormat::Png)?;

    let payload = Payload::new()
        .with_source("pack_your_own_plot.rs", include_str!("pack_your_own_plot.rs"))
        .with_data("data.json", serde_json::to_vec(data)?);
    rlkit::files::write(path, plot::embed(png.get_ref(), &payload)?)?;
    Ok(())
}

/// An ordinary plotters function, which knows nothing of rlkit.
fn line_chart(area: &Area, points: &[(f64, f64)]) -> Outcome {
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(area)
        .margin(15)
        .set_left_and_bottom_label_area_size(40)
        .build_cartesian_2d(0.0..10.0, -1.0..1.0)?;
    chart.configure_mesh().draw()?;
    chart.draw_series(LineSeries::new(points.iter().copied(), &BLUE))?;
    Ok(())
}

fn main() -> Outcome {
    let font = include_bytes!("../src/plot/font/DejaVuSans-subset.ttf");
    plotters::style::register_font("sans-serif", FontStyle::Normal, font)
        .map_err(|_| "bad font")?;

    let times = (0..=200).map(|index| f64::from(index) / 20.0);
    let points: Vec<(f64, f64)> = times.map(|t| (t, (-t / 3.0).exp() * (3.0 * t).cos())).collect();
    packed("decay.png", &points[..], line_chart)?;

    for file in plot::unpack("decay.png")?.data() {
        println!("decay.png carries {}, {} bytes", file.name().display(), file.content().len());
    }
    Ok(())
}
