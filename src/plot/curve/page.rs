//! The strokes and the type that a figure is drawn with.

use std::convert::Infallible;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::canvas::Scene;
use super::text;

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
pub(super) const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
pub(super) const BAND_OPACITY: f64 = 0.2;
pub(super) const OVERHANG_OPACITY: f64 = 0.55;
const DOT_OPACITY: f64 = 0.8;

pub(super) type Drawn = Result<(), DrawingAreaErrorKind<Infallible>>;

pub(super) struct Page<'a> {
    pub root: DrawingArea<&'a mut Scene, Shift>,
    /// The size of ordinary text, which all other lengths follow.
    pub em: f32,
}

pub(super) fn colour(line: usize) -> RGBColor {
    COLOURS[line % COLOURS.len()]
}

impl Page<'_> {
    /// When the colours run out, they come round again with ever shorter dashes.
    pub fn main_line(&self, points: Vec<(i32, i32)>, index: usize) -> Drawn {
        self.line(points, self.pen(colour(index), 0.125), index / COLOURS.len())
    }

    pub fn dot(&self, centre: (i32, i32), index: usize) -> Drawn {
        let colour = colour(index).mix(DOT_OPACITY);
        self.root.draw(&Circle::new(centre, (0.24 * self.em) as i32, colour.filled()))
    }

    pub fn line(&self, points: Vec<(i32, i32)>, pen: ShapeStyle, dashing: usize) -> Drawn {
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

    pub fn centred(&self, words: &str, font: TextStyle, (x, y): (f32, f32), room: f32) -> Drawn {
        let words = text::fit(words, font.font.get_size() as f32, room);
        self.root.draw_text(
            &words,
            &font.pos(Pos::new(HPos::Center, VPos::Center)),
            (x as i32, y as i32),
        )
    }

    pub fn font(&self, size: f32) -> TextStyle<'static> {
        ("sans-serif", f64::from(size)).into_font().color(&INK)
    }

    pub fn pen(&self, colour: impl Color, ems: f32) -> ShapeStyle {
        colour.stroke_width((ems * self.em) as u32)
    }
}
