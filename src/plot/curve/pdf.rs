//! A scene as a PDF of one page. Text is outlines, so there is no font to embed or to go missing.

use std::fmt::Write;

use lopdf::{Dictionary, Document, Object, Stream, dictionary};
use plotters_backend::BackendColor;
use tiny_skia::{Path, PathSegment, Point};

use super::canvas::{Scene, Shape};
use super::text;
use crate::{Error, Result};

/// At 200 pixels an inch.
const POINTS_PER_PIXEL: f32 = 0.36;

pub(super) fn draw(scene: &Scene) -> Result<Vec<u8>> {
    let [width, height] = scene.size.map(|side| side as f32 * POINTS_PER_PIXEL);
    let (scale, mut opacities) = (POINTS_PER_PIXEL, Dictionary::new());
    let mut content =
        format!("1 g 0 0 {width} {height} re f {scale} 0 0 -{scale} 0 {height} cm 2 j\n");
    for (shape, BackendColor { rgb: (red, green, blue), alpha }) in &scene.shapes {
        let [red, green, blue] = [red, green, blue].map(|part| f32::from(*part) / 255.0);
        let (colour, opacity) =
            (format!("{red:.3} {green:.3} {blue:.3}"), format!("A{:.0}", alpha * 100.0));
        opacities.set(opacity.as_str(), dictionary! {"CA" => *alpha as f32, "ca" => *alpha as f32});
        let painted = match shape {
            Shape::Fill(path) => format!("{colour} rg {}f", operators(path)),
            Shape::Stroke(path, width) => format!("{colour} RG {width} w {}S", operators(path)),
            Shape::Text { text, size, place } => {
                let Some(path) = text::outline(text, *size).and_then(|path| path.transform(*place))
                else {
                    continue;
                };
                format!("{colour} rg {}f", operators(&path))
            }
        };
        let _ = writeln!(content, "/{opacity} gs {painted}");
    }

    let mut pdf = Document::with_version("1.5");
    let (pages, content) =
        (pdf.new_object_id(), pdf.add_object(Stream::new(Dictionary::new(), content.into())));
    let page = pdf.add_object(dictionary! {
        "Type" => "Page",
        "Parent" => pages,
        "MediaBox" => Vec::from([0.0, 0.0, width, height].map(Object::from)),
        "Resources" => dictionary! {"ExtGState" => opacities},
        "Contents" => content,
    });
    pdf.set_object(
        pages,
        dictionary! {"Type" => "Pages", "Kids" => vec![page.into()], "Count" => 1},
    );
    let catalog = pdf.add_object(dictionary! {"Type" => "Catalog", "Pages" => pages});
    pdf.trailer.set("Root", catalog);
    pdf.compress();
    let mut file = Vec::new();
    pdf.save_to(&mut file).map_err(Error::failed)?;
    Ok(file)
}

fn operators(path: &Path) -> String {
    let (mut text, mut pen) = (String::new(), Point::zero());
    for segment in path.segments() {
        // A PDF has only cubic curves.
        let towards = |end: Point, control: Point| {
            Point::from_xy((end.x + 2.0 * control.x) / 3.0, (end.y + 2.0 * control.y) / 3.0)
        };
        let (operator, points) = match segment {
            PathSegment::MoveTo(to) => ("m ", &[to][..]),
            PathSegment::LineTo(to) => ("l ", &[to][..]),
            PathSegment::QuadTo(control, to) => {
                ("c ", &[towards(pen, control), towards(to, control), to][..])
            }
            PathSegment::CubicTo(first, second, to) => ("c ", &[first, second, to][..]),
            PathSegment::Close => ("h ", &[][..]),
        };
        for &point in points {
            let _ = write!(text, "{:.2} {:.2} ", point.x, point.y);
            pen = point;
        }
        text += operator;
    }
    text
}
