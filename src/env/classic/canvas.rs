//! Just enough drawing for videos of the built-in environments.

use crate::env::Frame;

pub(super) type Colour = [u8; 3];
pub(super) const INK: Colour = [40, 44, 52];
pub(super) const GREY: Colour = [200, 204, 210];
pub(super) const BLUE: Colour = [0, 114, 178];
pub(super) const ORANGE: Colour = [230, 159, 0];

const WIDTH: usize = 480;
const HEIGHT: usize = 360;

/// A white picture of a part of the plane. The y axis points up.
pub(super) struct Canvas {
    pub frame: Frame,
    centre: [f64; 2],
    /// Pixels per unit.
    scale: f64,
}

impl Canvas {
    /// `width` is in the plane's units.
    pub fn new(centre: [f64; 2], width: f64) -> Self {
        let frame = Frame::new(WIDTH, HEIGHT, vec![255; 3 * WIDTH * HEIGHT]);
        Self { frame, centre, scale: WIDTH as f64 / width }
    }

    /// Paints all within `radius` of the segment, with smooth edges.
    pub fn line(&mut self, from: [f64; 2], to: [f64; 2], radius: f64, colour: Colour) {
        let [(ax, ay), (bx, by)] = [from, to].map(|[x, y]| {
            let (right, up) =
                ((x - self.centre[0]) * self.scale, (y - self.centre[1]) * self.scale);
            (WIDTH as f64 / 2.0 + right, HEIGHT as f64 / 2.0 - up)
        });
        let (dx, dy, reach) = (bx - ax, by - ay, radius * self.scale + 0.5);
        let span = |a: f64, b: f64, size: usize| {
            (a.min(b) - reach) as usize..size.min((a.max(b) + reach + 1.0) as usize)
        };
        for row in span(ay, by, HEIGHT) {
            for column in span(ax, bx, WIDTH) {
                let (x, y) = (column as f64 + 0.5 - ax, row as f64 + 0.5 - ay);
                let along = ((x * dx + y * dy) / (dx * dx + dy * dy).max(1e-9)).clamp(0.0, 1.0);
                // Eight shades keep a whole picture within a GIF's palette.
                let cover = ((reach - (x - along * dx).hypot(y - along * dy)).clamp(0.0, 1.0)
                    * 8.0)
                    .round()
                    / 8.0;
                let pixel = &mut self.frame.rgb[3 * (row * WIDTH + column)..][..3];
                for (old, new) in pixel.iter_mut().zip(colour) {
                    *old = (f64::from(*old) * (1.0 - cover) + f64::from(new) * cover).round() as u8;
                }
            }
        }
    }

    pub fn disc(&mut self, centre: [f64; 2], radius: f64, colour: Colour) {
        self.line(centre, centre, radius, colour);
    }

    /// A rod on a pin, `angle` clockwise from upright. Gives its far end.
    pub fn rod(
        &mut self,
        pin: [f64; 2],
        angle: f64,
        length: f64,
        radius: f64,
        colour: Colour,
    ) -> [f64; 2] {
        let end = [pin[0] + length * angle.sin(), pin[1] + length * angle.cos()];
        self.line(pin, end, radius, colour);
        self.disc(pin, radius / 2.0, INK);
        end
    }
}
