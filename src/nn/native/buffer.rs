//! Memory for kernels: aligned to cache lines, with rows padded to whole vectors.

use std::ops::{Deref, DerefMut};

/// Floats in a cache line, and in the widest vector.
pub(super) const LINE: usize = 16;

/// The rows that a program usually takes at once: a multiple of the product's six rows and of the
/// widest vector.
pub(crate) const TILE: usize = 144;

/// A row's width with its padding, which always holds zeros.
pub(super) fn padded(width: usize) -> usize {
    width.next_multiple_of(LINE)
}

/// The distance between rows. Wide rows get an odd number of cache lines, or a walk down a column
/// would land in the same few cache sets again and again.
pub(super) fn stride(width: usize) -> usize {
    let lines = width.div_ceil(LINE);
    LINE * if lines > 4 { lines | 1 } else { lines }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([f32; LINE]);

#[derive(Clone, Default)]
pub(super) struct Buffer(Vec<CacheLine>);

impl Buffer {
    pub fn zeros(floats: usize) -> Self {
        Self(vec![CacheLine([0.0; LINE]); floats.div_ceil(LINE)])
    }

    /// Its first `floats`. Any that it did not have are zeros.
    #[inline]
    pub fn grow(&mut self, floats: usize) -> &mut [f32] {
        if self.len() < floats {
            self.0.resize(floats.div_ceil(LINE), CacheLine([0.0; LINE]));
        }
        &mut self[..floats]
    }
}

impl Deref for Buffer {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        // SAFETY: a `CacheLine` is exactly `LINE` initialised floats, with no padding.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() * LINE) }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len() * LINE) }
    }
}

/// A network's, with a count of their changes, so that copies in another order are made only when needed.
pub(super) struct Parameters {
    values: Buffer,
    version: u64,
}

impl Parameters {
    pub fn zeros(floats: usize) -> Self {
        Self { values: Buffer::zeros(floats), version: 1 }
    }

    pub fn change(&mut self) -> &mut [f32] {
        self.version += 1;
        &mut self.values
    }

    /// Whether a copy has to be made again, which the caller then does. A copy starts at version 0.
    #[inline]
    pub fn is_newer_than(&self, version: &mut u64) -> bool {
        std::mem::replace(version, self.version) != self.version
    }
}

impl Deref for Parameters {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.values
    }
}

/// The extent of a row-major matrix.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub rows: usize,
    /// Without padding.
    pub width: usize,
}

impl Shape {
    #[inline(always)]
    pub fn columns(self) -> usize {
        padded(self.width)
    }

    #[inline(always)]
    pub fn stride(self) -> usize {
        stride(self.width)
    }
}
