//! A scene as a PNG or an SVG.

use std::fmt::Write;

use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{ExtendedColorType, ImageEncoder};
use plotters_backend::BackendColor;
use tiny_skia::{FillRule, IntSize, LineJoin, Paint, Path, PathSegment, Pixmap, Stroke, Transform};

use super::canvas::{Scene, Shape};
use super::text;
use crate::{Error, Result};

pub(super) fn png(scene: &Scene, quick: bool) -> Result<Vec<u8>> {
    let [width, height] = scene.size;
    let white = vec![255; 4 * width as usize * height as usize];
    let pixmap = IntSize::from_wh(width, height).and_then(|size| Pixmap::from_vec(white, size));
    let mut pixmap = pixmap.ok_or_else(|| Error::failed("the picture has no area"))?;
    for (shape, BackendColor { rgb: (red, green, blue), alpha }) in &scene.shapes {
        let mut paint = Paint::default();
        paint.set_color_rgba8(*red, *green, *blue, (alpha * 255.0).round() as u8);
        match shape {
            Shape::Fill(path) => {
                pixmap.fill_path(path, &paint, FillRule::Winding, Transform::identity(), None)
            }
            Shape::Stroke(path, width) => {
                let stroke =
                    Stroke { width: *width, line_join: LineJoin::Bevel, ..Stroke::default() };
                pixmap.stroke_path(path, &paint, &stroke, Transform::identity(), None);
            }
            Shape::Text { text, size, place } => {
                if let Some(path) = text::outline(text, *size) {
                    pixmap.fill_path(&path, &paint, FillRule::Winding, *place, None);
                }
            }
        }
    }
    // Every pixel is opaque, and some journals' tools refuse an alpha channel.
    let mut pixels = pixmap.take();
    let count = pixels.len() / 4;
    for pixel in 0..count {
        let rgb = [pixels[4 * pixel], pixels[4 * pixel + 1], pixels[4 * pixel + 2]];
        pixels[3 * pixel..][..3].copy_from_slice(&rgb);
    }
    let compression = if quick { CompressionType::Fast } else { CompressionType::Default };
    let mut file = Vec::new();
    PngEncoder::new_with_quality(&mut file, compression, FilterType::Up)
        .write_image(&pixels[..3 * count], width, height, ExtendedColorType::Rgb8)
        .map_err(Error::failed)?;
    Ok(file)
}

pub(super) fn svg(scene: &Scene) -> String {
    let [width, height] = scene.size;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\">\n\
         <rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n"
    );
    for (shape, BackendColor { rgb: (red, green, blue), alpha }) in &scene.shapes {
        let opacity = if *alpha < 1.0 { format!(" opacity=\"{alpha}\"") } else { String::new() };
        let colour = format!("\"#{red:02x}{green:02x}{blue:02x}\"{opacity}");
        let _ = match shape {
            Shape::Fill(path) => writeln!(svg, "<path fill={colour} d=\"{}\"/>", path_data(path)),
            Shape::Stroke(path, width) => writeln!(
                svg,
                "<path fill=\"none\" stroke={colour} stroke-width=\"{width}\" stroke-linejoin=\"bevel\" d=\"{}\"/>",
                path_data(path)
            ),
            Shape::Text { text, size, place } => {
                writeln!(svg, "{}", text_element(text, *size, *place, &colour))
            }
        };
    }
    svg + "</svg>\n"
}

/// Outlines, which need no font. Text that the embedded font cannot draw is left to the viewer's.
fn text_element(text: &str, size: f32, place: Transform, colour: &str) -> String {
    let Transform { sx, ky, kx, sy, tx, ty } = place;
    let attributes =
        format!("fill={colour} transform=\"matrix({sx} {ky} {kx} {sy} {tx:.2} {ty:.2})\"");
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    match text::outline(text, size).filter(|_| text.chars().all(text::has_glyph)) {
        Some(path) => {
            format!("<path {attributes} d=\"{}\"><title>{escaped}</title></path>", path_data(&path))
        }
        None => format!(
            "<text {attributes} font-family=\"DejaVu Sans, sans-serif\" font-size=\"{size}\">{escaped}</text>"
        ),
    }
}

fn path_data(path: &Path) -> String {
    let mut data = String::new();
    for segment in path.segments() {
        let (letter, points) = match &segment {
            PathSegment::MoveTo(to) => ('M', &[to][..]),
            PathSegment::LineTo(to) => ('L', &[to][..]),
            PathSegment::QuadTo(control, to) => ('Q', &[control, to][..]),
            PathSegment::CubicTo(first, second, to) => ('C', &[first, second, to][..]),
            PathSegment::Close => ('Z', &[][..]),
        };
        data.push(letter);
        for point in points {
            let _ = write!(data, "{:.2} {:.2} ", point.x, point.y);
        }
    }
    data
}
