//! Text as outlines, from the embedded font.

use std::sync::LazyLock;

use ab_glyph::{Font, FontRef, GlyphId, OutlineCurve};
use tiny_skia::{Path, PathBuilder};

/// DejaVu Sans: Latin, Greek, Cyrillic and common mathematical signs.
static FONT: LazyLock<FontRef<'static>> = LazyLock::new(|| {
    FontRef::try_from_slice(include_bytes!("../font/DejaVuSans-subset.ttf"))
        .expect("the embedded font is valid")
});
/// The height of capitals and digits, as a share of the font's size.
pub(super) const CAP_HEIGHT: f32 = 0.73;

pub(super) fn has_glyph(c: char) -> bool {
    c.is_control() || FONT.glyph_id(c).0 != 0
}

/// One line of `text`, shortened with an ellipsis if it is wider than `room`.
pub(super) fn fit(text: &str, size: f32, room: f32) -> String {
    let plain =
        |c: char| if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { ' ' } else { c };
    let text: String = text.chars().take(500).map(plain).collect();
    if width(&text, size) <= room {
        return text;
    }
    let count = layout(&text).take_while(|(_, _, end)| (end * scale(size)) + size <= room).count();
    text.chars().take(count).chain(['…']).collect()
}

pub(super) fn width(text: &str, size: f32) -> f32 {
    layout(text).last().map_or(0.0, |(_, _, end)| end * scale(size))
}

/// Starting at the origin, on the baseline, with y growing downwards.
pub(super) fn outline(text: &str, size: f32) -> Option<Path> {
    let mut path = PathBuilder::new();
    for (glyph, start, _) in layout(text) {
        let mut pen = None;
        for curve in FONT.outline(glyph).map(|outline| outline.curves).unwrap_or_default() {
            let place =
                |point: ab_glyph::Point| ((start + point.x) * scale(size), -point.y * scale(size));
            let [from, control, to] = match curve {
                OutlineCurve::Line(from, to) => [from, to, to],
                // A TrueType font has no cubic curves.
                OutlineCurve::Quad(from, control, to)
                | OutlineCurve::Cubic(from, control, _, to) => [from, control, to],
            }
            .map(place);
            if pen.replace(to) != Some(from) {
                path.move_to(from.0, from.1);
            }
            if control == to {
                path.line_to(to.0, to.1)
            } else {
                path.quad_to(control.0, control.1, to.0, to.1)
            }
        }
    }
    path.finish()
}

fn scale(size: f32) -> f32 {
    size / FONT.units_per_em().unwrap_or(2048.0)
}

/// Each glyph, with where it starts and ends in the font's units.
fn layout(text: &str) -> impl Iterator<Item = (GlyphId, f32, f32)> {
    text.chars().scan((None, 0.0), |(previous, end), c| {
        let glyph = FONT.glyph_id(c);
        let start = *end
            + previous.replace(glyph).map_or(0.0, |previous| FONT.kern_unscaled(previous, glyph));
        *end = start + FONT.h_advance_unscaled(glyph);
        Some((glyph, start, *end))
    })
}
