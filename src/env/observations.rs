//! Rows of observations: floats for vectors, bytes for whatever has an image.

use std::borrow::Cow;

use super::ObservationSpace;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Observations {
    Floats(Vec<f32>),
    Bytes(Vec<u8>),
}

impl Default for Observations {
    fn default() -> Self {
        Self::Floats(vec![])
    }
}

/// Evaluates `$body` with each named [`Observations`] bound to its vector, whichever the type.
macro_rules! each_type {
    (($($name:ident = $rows:expr),*) => $body:expr) => {{
        #[allow(unreachable_patterns, reason = "a single buffer cannot differ from itself")]
        match ($($rows,)*) {
            ($($crate::env::Observations::Floats($name),)*) => $body,
            ($($crate::env::Observations::Bytes($name),)*) => $body,
            _ => unreachable!("the observations of one environment have one type"),
        }
    }};
}
pub(crate) use each_type;

impl Observations {
    /// `rows` observations of zeros.
    pub fn zeros(space: ObservationSpace, rows: usize) -> Self {
        match space.has_pixels() {
            true => Self::Bytes(vec![0; rows * space.size()]),
            false => Self::Floats(vec![0.0; rows * space.size()]),
        }
    }

    /// The numbers of vector observations; none for images.
    #[cfg(test)]
    pub fn floats(&self) -> &[f32] {
        match self {
            Self::Floats(values) => values,
            Self::Bytes(_) => &[],
        }
    }

    /// Those of observations with pixels; none for vectors.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Floats(_) => &[],
            Self::Bytes(values) => values,
        }
    }

    /// All that is no pixel, [so many](ObservationSpace::numbers) for each observation.
    #[inline(always)]
    pub fn numbers(&self, space: ObservationSpace) -> Cow<'_, [f32]> {
        #[inline(never)]
        fn among(bytes: &[u8], space: ObservationSpace) -> Vec<f32> {
            bytes.chunks_exact(space.size()).flat_map(|row| space.numbers_in(row)).collect()
        }
        match self {
            Self::Floats(values) => values.into(),
            Self::Bytes(values) => among(values, space).into(),
        }
    }

    #[inline]
    pub fn floats_mut(&mut self) -> &mut [f32] {
        match self {
            Self::Floats(values) => values,
            Self::Bytes(_) => &mut [],
        }
    }

    /// Numbers in all rows together.
    #[inline]
    pub fn len(&self) -> usize {
        each_type!((values = self) => values.len())
    }

    #[inline]
    pub fn clear(&mut self) {
        each_type!((values = self) => values.clear());
    }

    /// Removes and returns the numbers from `start` on.
    pub fn split_off(&mut self, start: usize) -> Self {
        match self {
            Self::Floats(values) => Self::Floats(values.drain(start..).collect()),
            Self::Bytes(values) => Self::Bytes(values.drain(start..).collect()),
        }
    }

    pub fn reserve(&mut self, numbers: usize) {
        each_type!((values = self) => values.reserve_exact(numbers));
    }

    #[inline]
    pub fn extend(&mut self, other: &Self, range: std::ops::Range<usize>) {
        each_type!((to = self, from = other) => to.extend_from_slice(&from[range]));
    }
}
