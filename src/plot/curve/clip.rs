//! Keeping lines and bands within the axes.

use std::ops::Range;

use super::statistics::Points;

/// What a chart shows of the plane.
pub(super) struct Frame {
    pub x: Range<f64>,
    pub y: Range<f64>,
}

impl Frame {
    /// The parts of a line that lie inside.
    pub fn line(&self, points: &[(f64, f64)]) -> Vec<Points> {
        let points = self.with_crossings(points);
        let inside = points.split(|&point| self.nearest(point) != point);
        inside.filter(|part| !part.is_empty()).map(Vec::from).collect()
    }

    /// An area's outline, which follows the frame's edge wherever it would leave it.
    pub fn area(&self, outline: &[(f64, f64)]) -> Points {
        self.with_crossings(outline).into_iter().map(|point| self.nearest(point)).collect()
    }

    fn nearest(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (x.clamp(self.x.start, self.x.end), y.clamp(self.y.start, self.y.end))
    }

    fn with_crossings(&self, points: &[(f64, f64)]) -> Points {
        let flipped = |points: Points| Vec::from_iter(points.into_iter().map(|(x, y)| (y, x)));
        let across = |points: Points, ends: &Range<f64>| cross(cross(points, ends.start), ends.end);
        flipped(across(flipped(across(points.into(), &self.x)), &self.y))
    }
}

/// Adds a point wherever the line crosses this `x`.
fn cross(points: Points, x: f64) -> Points {
    let mut refined = Vec::from_iter(points.first().copied());
    for &[(x0, y0), (x1, y1)] in points.array_windows() {
        if x0.min(x1) < x && x < x0.max(x1) {
            refined.push((x, y0 + (y1 - y0) * ((x - x0) / (x1 - x0))));
        }
        refined.push((x1, y1));
    }
    refined
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_cut_and_an_area_follows_the_edge() {
        let (frame, peak) =
            (Frame { x: 1.0..8.0, y: 0.0..2.0 }, [(0.0, 0.0), (4.0, 4.0), (8.0, 0.0)]);
        assert_eq!(frame.line(&peak), [[(1.0, 1.0), (2.0, 2.0)], [(6.0, 2.0), (8.0, 0.0)]]);
        assert_eq!(
            frame.area(&peak),
            [(1.0, 0.0), (1.0, 1.0), (2.0, 2.0), (4.0, 2.0), (6.0, 2.0), (8.0, 0.0)]
        );
    }
}
