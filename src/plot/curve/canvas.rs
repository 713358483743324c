//! A plotters backend that records shapes, for both PNG and SVG to be made from.
//!
//! plotters' own bitmap backend rounds to whole pixels and does not antialias thick lines. Here
//! its integer coordinates are fractions of a pixel.

use std::convert::Infallible;

use plotters_backend::text_anchor::{HPos, VPos};
use plotters_backend::{
    BackendColor, BackendCoord, BackendStyle, BackendTextStyle, DrawingBackend, DrawingErrorKind,
    FontTransform,
};
use tiny_skia::{Path, PathBuilder, Transform};

use super::text;

/// plotters' units in one pixel.
pub(super) const SUBPIXELS: f32 = 16.0;

type Drawn<T = ()> = Result<T, DrawingErrorKind<Infallible>>;

/// Shapes on white, in pixels.
pub(super) struct Scene {
    pub size: [u32; 2],
    pub shapes: Vec<(Shape, BackendColor)>,
}

pub(super) enum Shape {
    Fill(Path),
    /// With its width.
    Stroke(Path, f32),
    /// `place` takes the start of its baseline from the origin to where it belongs.
    Text {
        text: String,
        size: f32,
        place: Transform,
    },
}

impl Scene {
    fn add(&mut self, shape: Option<Shape>, colour: BackendColor) -> Drawn {
        self.shapes.extend(shape.filter(|_| colour.alpha > 0.0).map(|shape| (shape, colour)));
        Ok(())
    }
}

fn pixels((x, y): BackendCoord) -> (f32, f32) {
    (x as f32 / SUBPIXELS, y as f32 / SUBPIXELS)
}

fn polyline(points: impl IntoIterator<Item = BackendCoord>) -> Option<Path> {
    let mut path = PathBuilder::new();
    for (x, y) in points.into_iter().map(pixels) {
        if path.is_empty() { path.move_to(x, y) } else { path.line_to(x, y) }
    }
    path.finish()
}

impl DrawingBackend for &mut Scene {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        self.size.map(|side| side * SUBPIXELS as u32).into()
    }

    fn ensure_prepared(&mut self) -> Drawn {
        Ok(())
    }

    fn present(&mut self) -> Drawn {
        Ok(())
    }

    fn draw_pixel(&mut self, (x, y): BackendCoord, colour: BackendColor) -> Drawn {
        self.draw_rect((x, y), (x + 1, y + 1), &colour, true)
    }

    fn draw_line<S: BackendStyle>(
        &mut self,
        from: BackendCoord,
        to: BackendCoord,
        style: &S,
    ) -> Drawn {
        self.draw_path([from, to], style)
    }

    fn draw_rect<S: BackendStyle>(
        &mut self,
        from: BackendCoord,
        to: BackendCoord,
        style: &S,
        fill: bool,
    ) -> Drawn {
        let corners = [from, (to.0, from.1), to, (from.0, to.1), from];
        if fill { self.fill_polygon(corners, style) } else { self.draw_path(corners, style) }
    }

    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        points: I,
        style: &S,
    ) -> Drawn {
        let width = style.stroke_width() as f32 / SUBPIXELS;
        self.add(polyline(points).map(|path| Shape::Stroke(path, width)), style.color())
    }

    fn draw_circle<S: BackendStyle>(
        &mut self,
        centre: BackendCoord,
        radius: u32,
        style: &S,
        _fill: bool,
    ) -> Drawn {
        let (x, y) = pixels(centre);
        self.add(
            PathBuilder::from_circle(x, y, radius as f32 / SUBPIXELS).map(Shape::Fill),
            style.color(),
        )
    }

    fn fill_polygon<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        points: I,
        style: &S,
    ) -> Drawn {
        self.add(polyline(points).map(Shape::Fill), style.color())
    }

    fn draw_text<S: BackendTextStyle>(&mut self, text: &str, style: &S, at: BackendCoord) -> Drawn {
        let (size, (x, y)) = (style.size() as f32 / SUBPIXELS, pixels(at));
        let across = match style.anchor().h_pos {
            HPos::Left => 0.0,
            HPos::Center => 0.5,
            HPos::Right => 1.0,
        };
        let down = match style.anchor().v_pos {
            VPos::Top => 1.0,
            VPos::Center => 0.5,
            VPos::Bottom => 0.0,
        };
        let place = match style.transform() {
            FontTransform::Rotate270 => Transform::from_row(0.0, -1.0, 1.0, 0.0, x, y),
            _ => Transform::from_translate(x, y),
        };
        let place =
            place.pre_translate(-across * text::width(text, size), down * text::CAP_HEIGHT * size);
        self.add(Some(Shape::Text { text: text.into(), size, place }), style.color())
    }

    fn estimate_text_size<S: BackendTextStyle>(&self, text: &str, style: &S) -> Drawn<(u32, u32)> {
        Ok((text::width(text, style.size() as f32) as u32, style.size() as u32))
    }
}
