//! The windows of some images, as the rows of a matrix that is never written out.

use super::blocked::{Gathered, Offsets};
use super::buffer::Buffer;
use crate::nn::graph::places::Window;

/// How one sample lies: in planes of pixels, each with some channels side by side.
#[derive(Clone, Copy)]
pub(super) struct Planes {
    pub count: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    /// The distance between two pixels.
    pub pixel: usize,
}

impl Planes {
    pub fn size(self) -> usize {
        self.count * self.height * self.width * self.pixel
    }
}

#[derive(Clone)]
pub(super) struct Patches {
    pub planes: Planes,
    /// The same with any padding, which is what the offsets are into.
    pub bordered: Planes,
    /// Where in a sample each window starts, and each tap lies from there.
    pub windows: Vec<usize>,
    pub taps: Vec<usize>,
    /// Room for samples with their padding, which is never written.
    copies: Buffer,
}

impl Patches {
    pub fn new(planes: Planes, window @ Window { kernel, stride, padding }: Window) -> Self {
        let [height, width] = [planes.height + 2 * padding[0], planes.width + 2 * padding[1]];
        let ([_, rows, columns], area) =
            (window.output(0, [0, planes.height, planes.width]), kernel[0] * kernel[1]);
        let at =
            |plane, down: usize, right| ((plane * height + down) * width + right) * planes.pixel;
        let tap = |tap: usize| {
            let (plane, place) = (tap / planes.channels / area, tap / planes.channels % area);
            at(plane, place / kernel[1], place % kernel[1]) + tap % planes.channels
        };
        let window = |place: usize| at(0, place / columns * stride[0], place % columns * stride[1]);
        Self {
            planes,
            bordered: Planes { height, width, ..planes },
            windows: (0..rows * columns).map(window).collect(),
            taps: (0..planes.count * planes.channels * area).map(tap).collect(),
            copies: Buffer::default(),
        }
    }

    pub fn has_padding(&self) -> bool {
        self.bordered.size() > self.planes.size()
    }

    /// The floats in a row of pixels; and where each row of so many samples starts, once it has padding.
    pub fn rows(&self, samples: usize) -> (usize, impl Iterator<Item = usize> + use<>) {
        let (inner, outer) = (self.planes, self.bordered);
        let (top, left) = ((outer.height - inner.height) / 2, (outer.width - inner.width) / 2);
        let rows = (0..samples * inner.count).flat_map(move |plane| {
            (0..inner.height).map(move |row| plane * outer.height + top + row)
        });
        (inner.width * inner.pixel, rows.map(move |row| (row * outer.width + left) * inner.pixel))
    }

    pub fn windows_of(&self, samples: usize) -> Offsets<'_> {
        let (period, count) = (self.bordered.size(), samples * self.windows.len());
        Offsets { table: &self.windows, period, count }
    }

    /// A row for each window of the first `samples` in `values`, and a column for each tap.
    pub fn of<'a>(&'a mut self, mut values: &'a [f32], samples: usize) -> Gathered<'a> {
        if self.has_padding() {
            let ((length, starts), size) = (self.rows(samples), samples * self.bordered.size());
            let copies = self.copies.grow(size);
            for (start, row) in starts.zip(values.chunks_exact(length)) {
                copies[start..][..length].copy_from_slice(row);
            }
            values = &self.copies;
        }
        let depth = Offsets { table: &self.taps, period: 0, count: self.taps.len() };
        Gathered { values, rows: self.windows_of(samples), depth }
    }
}
